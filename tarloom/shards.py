"""The write stage: shards, rejects, and the commit."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tarloom.errors import DataError, TarloomError
from tarloom.formats import format_for
from tarloom.formats.base import FieldInfos, index_bytes
from tarloom.formats.card import CARD
from tarloom.hashing import crc32c
from tarloom.manifest import Manifest, Shard, shard_files
from tarloom.model import Facts, Member, Reject, Sample
from tarloom.output import OutputFolder, Owners, Receipt
from tarloom.plan import REPORT, Assignment, Brief, Job, Outcome, Plan, listed_inputs
from tarloom.specs import OutputSpec
from tarloom.storage.read import check_unchanged, in_order
from tarloom.storage.upload import Upload
from tarloom.tally import Tally

_CHECKS_IN_FLIGHT = 32

Runs = Callable[[], Iterable[list[Sample]]]
"""Gives a shard's samples in order, anew for each try."""


class Written(NamedTuple):
    number: int
    receipt: Receipt
    started: float
    ended: float


@dataclass
class ShardStore:
    """Writes one job's files into its output folder."""

    spec: OutputSpec

    def __post_init__(self) -> None:
        self.output = OutputFolder(self.spec)

    def prepare(self, plan: Plan, job: Job, ousted: Owners | None) -> None:
        """Claim the folder, or find a place for the rejects of a job that stops."""
        manifest = plan.manifest
        manifest.files += [REPORT] * bool(job.report)
        if plan.stop:
            plan.destination = self.output.place_for_stopped_job(manifest.files)
            return
        self.output.check_free(manifest.job, overwrite=ousted is not None)
        for name in sorted(self.output.foreign({CARD, REPORT}.intersection(manifest.files))):
            manifest.files.remove(name)
            manifest.warnings.append(f"{name} was there already and is not tarloom's, so it was left as it is")
        if not self.spec.compress and self.spec.format != "parquet":
            present = self.output.folder.sizes(deep=True) if self.output.folder.is_local else {}
            needed = sum(shard.bytes - present.get(shard.path, 0) for shard in manifest.shards)
            self.output.folder.require_space(needed, "The output", "choose another output.path")
        self.output.claim(manifest.job, manifest.all_files, ousted, job.inputs)
        plan.destination = self.output.folder

    def kept(self, brief: Brief, assignment: Assignment) -> Written | None:
        """The shard, if an earlier try finished it."""
        started = time.time()
        receipt = self.output.finished(brief.job, assignment.number, assignment.shard)
        return Written(assignment.number, receipt, started, time.time()) if receipt else None

    def write_shard(self, brief: Brief, assignment: Assignment, runs: Runs, reached: Callable[[int], None]) -> Written:
        """`reached` hears how many bytes are written."""
        number, planned, started = assignment.number, assignment.shard, time.time()

        def produce(upload: Upload) -> tuple[Shard, list[str]]:
            counts: list[int] = []

            def counted() -> Iterator[list[Sample]]:
                for run in _with_class_numbers(runs(), brief.fields):
                    counts.append(len(run))
                    yield run

            upload.on_progress = reached
            index = format_for(self.spec).write(counted(), brief.fields, upload)
            if sum(counts) != planned.samples:
                raise TarloomError(f"{planned.path} got {sum(counts):,} of its {planned.samples:,} samples.")
            self.output.check_claim(brief.job)
            return replace(planned, bytes=upload.size, crc32c=upload.crc32c), index

        shard, index = self.output.folder.publish(planned.path, produce, planned.bytes)
        if shard.index:
            data = index_bytes(index)
            self.output.folder.write(shard.index, data)
            shard.index_crc32c = f"{crc32c(data):08x}"
        stored = self.output.folder.stat(shard.path)
        # Asked again: had the folder changed hands, the version just seen might be the other job's.
        self.output.check_claim(brief.job)
        receipt = Receipt(shard, stored.version if stored else None)
        self.output.write_receipt(brief.job, number, receipt)
        return Written(number, receipt, started, time.time())

    def write_rejects(self, brief: Brief, number: int, rejects: Iterable[Reject]) -> int:
        lines = sorted(json.dumps(msgspec.to_builtins(reject)) + "\n" for reject in rejects)
        brief.destination.write(brief.reject_files[number], "".join(lines).encode())
        return len(lines)

    def finish(self, plan: Plan, job: Job, tally: Tally, written: Sequence[Written], rejects: int) -> Manifest:
        """Commit the dataset, or raise for a job that was stopped."""
        assert plan.destination is not None
        report = job.report
        manifest = replace(plan.manifest, config=job.config, inputs=listed_inputs(job))
        if not plan.stop:
            manifest.shards = self._confirmed_shards(plan, job, written, rejects)
            for name, data in format_for(self.spec).sidecars(manifest.shards).items():
                if name in manifest.files:
                    self.output.folder.write(name, data)
        for shard in written:
            tally.add_time("write", shard.started, shard.ended)
        # A commit that is repeated may find the staged payloads behind the previews gone.
        is_repeat = not plan.stop and self.output.manifest() == manifest and self.output.folder.stat(REPORT)
        if report and REPORT in manifest.files and not is_repeat:
            plan.destination.write(REPORT, report(Outcome(manifest, tally, str(self.output.folder), plan.stop)))
        if plan.stop:
            written_here = ["rejects/"] * bool(plan.reject_files) + [REPORT] * bool(report)
            see = f"\nSee {' and '.join(written_here)} in {plan.destination}." if written_here else ""
            raise DataError(f"{plan.stop}{see}")
        self.output.commit(manifest)
        for staging in {self.output.staging, job.staging or self.output.staging}:
            staging.clear()
        return manifest

    def _confirmed_shards(self, plan: Plan, job: Job, written: Sequence[Written], rejects: int) -> list[Shard]:
        receipts = [receipt for _, receipt in sorted({shard.number: shard.receipt for shard in written}.items())]
        shards, counts = [receipt.shard for receipt in receipts], plan.manifest.counts
        found = shard_files(shards), sum(shard.samples for shard in shards), rejects
        if found != (shard_files(plan.manifest.shards), counts["samples_written"], counts["samples_rejected"]):
            raise TarloomError(f"{found[1]:,} samples and {rejects:,} rejects were stored, which is not the plan.")
        self.output.check_claim(plan.manifest.job, alone=True)
        for _ in in_order(check_unchanged, job.inputs, _CHECKS_IN_FLIGHT):
            pass
        for shard, receipt in zip(shards, in_order(self.output.confirmed, receipts, _CHECKS_IN_FLIGHT), strict=True):
            if receipt is None:
                raise DataError(f"{self.output.folder}/{shard.path} changed after it was written. Run the job again.")
        return shards


def _with_class_numbers(runs: Iterable[list[Sample]], fields: FieldInfos) -> Iterator[list[Sample]]:
    numbers = {name: {label: n for n, label in enumerate(f.classes)} for name, f in fields.items() if f.classes}
    for run in runs:
        for sample in run if numbers else ():
            for place, member in enumerate(sample.members):
                if member.facts and member.facts.type == "class":
                    number = numbers[member.field][member.facts.value]
                    facts = Facts("int", value=number)
                    sample.members[place] = Member.holding(sample.id, member.field, "cls", b"%d" % number, facts)
        yield run
