"""The write stage: shards and rejects."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.dataset.folder import OutputFolder, Owners, Receipt
from tarloom.dataset.index import PartWriter, planned_part
from tarloom.dataset.manifest import REPORT, Manifest
from tarloom.dataset.ownership import IfForeign, checksum_of
from tarloom.errors import DataError, TarloomError
from tarloom.fields.registry import LABEL_TYPES
from tarloom.formats import energon, format_for
from tarloom.formats.base import FieldInfos
from tarloom.formats.card import CARD
from tarloom.formats.dali import index_bytes
from tarloom.model import Shard
from tarloom.sharding.digest import ShardDigest, digest_of
from tarloom.sharding.plan import Assignment, Job, Plan, WriteContext
from tarloom.specs import OutputSpec
from tarloom.storage.upload import Upload
from tarloom.wording import quote_some

Segments = Callable[[], Iterable[SampleBatch]]
"""Gives a shard's samples in order, anew for each try."""
Redirect = Callable[[Iterable[SampleBatch]], Iterable[SampleBatch]]
"""Points samples at copies of their payloads."""


class Written(NamedTuple):
    number: int
    receipt: Receipt
    started: float
    ended: float


class _Produced(NamedTuple):
    receipt: Receipt
    dali_lines: list[str]
    part: PartWriter


class _AlreadyStored(Exception):
    """Ends an upload whose bytes are at its name already."""

    def __init__(self, produced: _Produced) -> None:
        self.produced = produced


@dataclass
class ShardStore:
    """Writes one job's files into its output folder."""

    spec: OutputSpec

    def __post_init__(self) -> None:
        self.output = OutputFolder(self.spec)

    def prepare(self, plan: Plan, job: Job, previous_owners: Owners | None, attempt: str) -> None:
        """Claim the folder, or find a place for the rejects of a job that stops."""
        manifest, output = plan.manifest, self.output
        if job.report:
            manifest.files.append(REPORT)
        if plan.stop:
            plan.destination = output.folder_for_stopped_job(manifest.files)
            return
        manifest.files += job.copied_files
        output.check_takeover(manifest.job, manifest.all_files, previous_owners, job.inputs)
        finished = output.manifest() or output.previous_manifest()
        if finished and finished.job != manifest.job:
            finished = None
        is_alike = finished is not None and _outline(finished) == _outline(manifest)
        # A repair leaves a finished shard of an earlier release without its part of the index, and so its entry as is.
        unindexed = {shard.path for shard in finished.shards if not shard.sample_index} if finished and is_alike else ()
        for shard in manifest.shards:
            if shard.path not in unindexed:
                shard.sample_index = planned_part(shard.path)
        manifest.files += manifest.index_parts
        output.files.adopt(replacing=not is_alike)
        self._settle_foreign_files(plan, finished.all_files if finished else [])
        if not self.spec.compress and format_for(self.spec).has_exact_sizes:
            present = output.folder.sizes(deep=True) if output.folder.is_local else {}
            needed = sum(shard.bytes - present.get(shard.path, 0) for shard in manifest.shards)
            output.folder.require_space(needed, "The output", "choose another output.path")
        plan.destination, plan.attempt, plan.was_claimed = output.folder, attempt, bool(output.files.claims())
        output.claim(manifest.job, attempt, manifest.all_files, previous_owners)
        if finished:
            manifest.tarloom_version = finished.tarloom_version  # It says how the job's id was made.
            plan.committed = {shard.path: shard for shard in finished.shards}
            plan.is_same_plan = is_alike and job.is_repeatable
            if not is_alike:
                output.withdraw_manifest()

    def _settle_foreign_files(self, plan: Plan, committed: list[str]) -> None:
        """Refuse or warn of files that are not as tarloom wrote them, before the folder changes."""
        manifest, files = plan.manifest, self.output.files
        planned = set(manifest.all_files)
        # What this job may have written is checked when it is written again, where equal bytes settle the matter.
        resumed = (files.names_in([f"claims/{manifest.job}"]) - {CARD, REPORT}).union(committed) & planned
        own, foreign = files.inspect((files.listed_names() | planned) - resumed)
        if taken := (foreign & planned) - {CARD, REPORT}:
            raise files.refusal(taken)
        for name in sorted(foreign & planned):
            manifest.files.remove(name)
            manifest.warnings.append(f"{name} was there already and is not tarloom's, so it was left as it is")
        if left := sorted(foreign - planned):
            manifest.warnings.append(f"not part of this dataset, but edited or not tarloom's: {quote_some(left)}")
        plan.replaces = {name: blob.version for name, blob in own.items() if name in planned}

    def kept(self, context: WriteContext, assignment: Assignment, segments: Segments) -> Written | None:
        """Return the shard if an earlier try finished it with these samples."""
        started, committed = time.time(), assignment.committed
        receipt = self.output.receipt(context.job, assignment.number, assignment.shard)
        if context.is_same_plan and committed:
            if not receipt or receipt.shard != committed:
                receipt = Receipt(committed, None)
        elif not (receipt and receipt.digest and receipt.digest == digest_of(segments(), context.fields)):
            return None
        receipt = self.output.reuse_receipt(receipt, assignment.shard)
        if receipt is None:
            return None
        if assignment.shard.sample_index and not receipt.shard.sample_index:
            part = PartWriter(format_for(self.spec), context.fields)
            for samples in segments():
                part.add(_with_class_numbers(samples, context.fields))
            self.output.check_claim(context.job, context.attempt)
            self._write_index_part(receipt.shard, part, "back up")
            self.output.write_receipt(context.job, assignment.number, receipt)
        return Written(assignment.number, receipt, started, time.time())

    def _write_index_part(self, shard: Shard, part: PartWriter, if_foreign: IfForeign) -> None:
        """Store a finished shard's part of the index, and note it in `shard`."""
        data, planned = part.finish(shard.crc32c), planned_part(shard.path)
        self.output.files.write(planned.path, data, if_foreign)
        shard.sample_index = replace(planned, bytes=len(data), crc32c=checksum_of(data))

    def write_shard(
        self,
        context: WriteContext,
        assignment: Assignment,
        segments: Segments,
        on_progress: Callable[[int], None],
        redirect: Redirect = iter,
    ) -> Written:
        """Write one shard and its receipt, calling `on_progress` with the bytes so far."""
        number, planned, started, output = assignment.number, assignment.shard, time.time(), self.output
        # Damage cannot be told from an edit. So a shard that this job wrote is mended, and what was there is kept.
        was_written = assignment.committed or output.receipt(context.job, number, planned)
        if_foreign: IfForeign = "back up" if was_written else "refuse"

        def produce(upload: Upload) -> _Produced:
            digest, upload.on_progress = ShardDigest(context.fields), on_progress
            samples = (_with_class_numbers(each, context.fields) for each in redirect(digest.watch(segments())))
            part = PartWriter(format_for(self.spec), context.fields)
            dali_lines = format_for(self.spec).write(part.watch(samples), context.fields, upload)
            if digest.samples != planned.samples:
                raise TarloomError(f"{planned.path} got {digest.samples:,} of its {planned.samples:,} samples.")
            receipt = Receipt(replace(planned, bytes=upload.size, crc32c=upload.crc32c), None, digest.hexdigest())
            is_new = output.files.make_room(planned.path, upload.size, upload.crc32c, if_foreign, assignment.replaces)
            output.check_claim(context.job, context.attempt)
            if assignment.committed and assignment.committed.crc32c != upload.crc32c:
                output.withdraw_manifest()
            if not is_new:
                raise _AlreadyStored(_Produced(receipt, dali_lines, part))
            return _Produced(receipt, dali_lines, part)

        try:
            receipt, dali_lines, part = output.folder.publish(planned.path, produce, planned.bytes)
        except _AlreadyStored as found:
            receipt, dali_lines, part = found.produced
        shard = receipt.shard
        if shard.index:
            data = index_bytes(dali_lines)
            output.files.write(shard.index, data, if_foreign)
            shard.index_crc32c = checksum_of(data)
        if shard.energon_index:
            data = energon.offsets_bytes(part.spans())
            output.files.write(shard.energon_index, data, if_foreign)
            shard.energon_index_crc32c = checksum_of(data)
        if shard.sample_index:
            self._write_index_part(shard, part, if_foreign)
        stored = output.folder.stat(shard.path)
        try:
            # Asked again: had the folder changed hands, the version just seen might be the other job's.
            output.check_claim(context.job, context.attempt)
        except DataError:
            self._withdraw_if_spoilt(shard.path)
            raise
        receipt.version = stored.version if stored else None
        output.write_receipt(context.job, number, receipt)
        return Written(number, receipt, started, time.time())

    def _withdraw_if_spoilt(self, path: str) -> None:
        """Withdraw the manifest if a late write, by a try that has lost the folder, replaced one of its shards."""
        manifest = self.output.manifest()
        if manifest and any(
            s.path == path and not self.output.check_receipt(Receipt(s, None)) for s in manifest.shards
        ):
            self.output.withdraw_manifest()

    def write_list(self, context: WriteContext, number: int, lines: list[bytes]) -> int:
        """Write one file of rejects or of duplicates."""
        self.write_file(context, context.list_files[number], b"".join(sorted(lines)))
        return len(lines)

    def write_file(self, context: WriteContext, name: str, data: bytes) -> None:
        """Write a file other than a shard and its index."""
        if context.destination != self.output.folder:
            context.destination.write(name, data)
            return
        if context.attempt:
            self.output.check_claim(context.job, context.attempt)
        if name in (CARD, REPORT) or context.is_same_plan:
            self.output.files.write(name, data, "keep")
        else:
            self.output.files.write(name, data, "back up" if context.was_finished else "refuse")


def _outline(manifest: Manifest) -> object:
    """Return what a plan and its finished manifest have in common."""
    shards = [(shard.path, shard.split, shard.samples) for shard in manifest.shards]
    return shards, manifest.counts, manifest.rejected, manifest.fields


def _with_class_numbers(samples: SampleBatch, fields: FieldInfos) -> SampleBatch:
    """Replace each class label by a member that holds its number."""
    for name, field in fields.items():
        if not field.classes:
            continue
        numbers = {label: b"%d" % number for number, label in enumerate(field.classes)}
        is_label = samples.members.has_field(name) & samples.members.has_type(*LABEL_TYPES)
        codes, labels = samples.members.values(np.flatnonzero(is_label))
        owners, data = samples.owners[is_label], columns.binary(numbers[label] for label in labels).take(codes)
        numbered = MemberBatch.holding(samples["id"].take(owners), name, "cls", "int", data)
        samples = samples.keeping_members(~is_label).adding_members(owners, numbered)
    return samples
