"""Takes a dataset from one manifest to the next. Every change ends in these steps, and each is safe to repeat.

1. `prepare` lists the planned files in the change's claim, and keeps a copy of the manifest.
2. Workers write shards, and leave receipts. Before one replaces a listed shard, the manifest is withdrawn.
3. `commit` writes the readers' index files and the report, and then the new manifest.
4. `clean_up` deletes what the new manifest no longer lists.
"""

import json
import posixpath
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

import tarloom
from tarloom.changes.traces import delete_backups, strip_previews
from tarloom.dataset.companions import with_companions
from tarloom.dataset.folder import OutputFolder, Receipt
from tarloom.dataset.manifest import (
    FORMAT_VERSION,
    REPORT,
    VERSION_WITH_COMPANIONS,
    Change,
    ChangeKind,
    Manifest,
    format_of,
)
from tarloom.dataset.ownership import PREVIOUS_MANIFEST
from tarloom.errors import DataError, TarloomError
from tarloom.formats.card import CARD
from tarloom.hashing import fingerprint
from tarloom.model import Shard
from tarloom.runtime.stats import Stats
from tarloom.sharding.commit import check_tasks
from tarloom.sharding.plan import Job, Outcome
from tarloom.specs import OutputSpec
from tarloom.storage.folder import Folder

_PLANNED = "planned"
NOTE = "note"
_KEPT_IF_EDITED = (CARD, REPORT)


@dataclass(frozen=True)
class Transaction:
    spec: OutputSpec
    kind: ChangeKind
    key: str
    """A hash of what is asked for."""
    base_job: str
    job: str
    attempt: str

    @classmethod
    def on(cls, spec: OutputSpec, base: Manifest, kind: ChangeKind, key: str) -> "Transaction":
        """Return a new try of a change."""
        return cls(spec, kind, key, base.job, fingerprint([base.job, kind, key]), uuid.uuid4().hex)

    @cached_property
    def output(self) -> OutputFolder:
        return OutputFolder(self.spec)

    @property
    def work(self) -> Folder:
        """Holds what a later try needs."""
        return self.output.state / f"changes/{self.job}"

    def base(self) -> Manifest:
        """Return the manifest from before the change."""
        for read in (self.output.manifest, self.output.previous_manifest):
            if (manifest := read()) and manifest.job == self.base_job:
                return manifest
        raise DataError(f"Another job has replaced the dataset in {self.output.folder}, so this change stopped.")

    def check_claim(self) -> None:
        self.output.check_claim(self.job, self.attempt)

    def is_planned(self) -> bool:
        return self.work.stat(_PLANNED) is not None

    def entry(self, **facts: Any) -> Change:
        """Return this change's entry in the history."""
        return Change(
            kind=self.kind, key=self.key, previous_job=self.base_job, tarloom_version=tarloom.__version__, **facts
        )

    def next_manifest(self, base: Manifest, entry: Change, lists: Sequence[str] = (), **changed: Any) -> Manifest:
        """Return the planned manifest. `lists` are new files beside the shards, and `changed` its other new values."""
        manifest = replace(base, job=self.job, history=[*base.history, entry], **changed)
        manifest.format_version = FORMAT_VERSION if manifest.own_fields is None else VERSION_WITH_COMPANIONS
        old_indexes = format_of(base).index_files(base.shards)
        derived = {*old_indexes, *base.index_parts, REPORT}
        # A card or a report that was in the first job's way is not this one's to write either.
        unlisted = {*old_indexes, REPORT}.difference(base.files)
        indexes = [name for name in (*format_of(manifest).index_files(manifest.shards), REPORT) if name not in unlisted]
        manifest.files = [
            *(name for name in base.files if name not in derived),
            *lists,
            *indexes,
            *manifest.index_parts,
        ]
        return manifest

    def prepare(self, planned: Manifest) -> None:
        """Make the folder ready for the workers."""
        output, files, base = self.output, self.output.files, self.base()
        self.check_claim()
        files.adopt(replacing=True)
        _, foreign = files.inspect(set(planned.all_files) - set(base.all_files))
        if foreign:
            raise files.refusal(foreign)
        output.state.write(PREVIOUS_MANIFEST, base.as_bytes())
        self.work.write(_PLANNED, b"")
        listed = files.names_in([f"claims/{self.job}"]).union(planned.all_files)
        output.state.write(f"claims/{self.job}", json.dumps(sorted(listed)).encode())
        output.state.delete([f"claims/attempts/{self.base_job}"])
        output.state.delete([f"claims/{self.base_job}"])

    def commit(self, planned: Manifest, receipts: Sequence[Receipt], job: Job) -> Manifest:
        """Commit the planned manifest, with the sizes and checksums that the receipts give."""
        manifest = self.output.manifest()
        if manifest is None or manifest.job != self.job:
            self.output.check_claim(self.job, self.attempt, alone=True)
            for task in check_tasks(self.output, job.inputs, receipts):
                task.run()
            manifest = replace(planned, shards=self._stored_shards(planned.shards, receipts))
            self._write_for_readers(manifest, job)
            self.output.commit(manifest, self.attempt)
        self.clean_up(manifest, job.staging)
        return manifest

    def _stored_shards(self, planned: list[Shard], receipts: Sequence[Receipt]) -> list[Shard]:
        shards = _with_written(planned, {receipt.shard.path: receipt.shard for receipt in receipts})
        for wanted, found_shard in zip(with_companions(planned), with_companions(shards), strict=True):
            if not found_shard.crc32c or found_shard.samples != wanted.samples:
                raise TarloomError(f"{wanted.path} was not written as planned, so nothing was committed.")
        return shards

    def _write_for_readers(self, manifest: Manifest, job: Job) -> None:
        files, entry = self.output.files, manifest.history[-1]
        _, edited = files.inspect(set(_KEPT_IF_EDITED).intersection(manifest.files))
        warnings = [f"{name} was edited, so it was left as it is and may be out of date" for name in sorted(edited)]
        if warnings:
            warnings[-1] += ". Move it away, and run tarloom run --repair for a new one"
        manifest.history = [*manifest.history[:-1], replace(entry, warnings=[*entry.warnings, *warnings])]
        write_for_readers(self.output, manifest, job)
        if self.kind == "remove":
            strip_previews(self.output.folder)

    def clean_up(self, manifest: Manifest, staging: Folder | None) -> None:
        output, base = self.output, self.output.previous_manifest()
        listed = output.files.names_in([f"claims/{self.job}"]).union(base.all_files if base else ())
        leftovers, _ = output.files.inspect(listed - set(manifest.all_files))
        output.folder.delete(leftovers)
        for name in sorted(set(_folders_above(leftovers)), reverse=True):
            (output.folder / name).remove_if_empty()
        if self.kind == "remove" or (self.kind == "repair" and "remove" in manifest.filtered):
            delete_backups(output.state)
        output.clean_up(manifest)
        for folder in {output.staging, staging or output.staging}:
            folder.clear()
        # The note goes last, since it is what brings a later try back here.
        self.work.delete(name for name in self.work.sizes(deep=True) if name != NOTE)
        self.work.clear()


def write_for_readers(output: OutputFolder, manifest: Manifest, job: Job) -> None:
    """Write the card, the readers' index files and the report. An edited card or report stays."""
    contents = format_of(manifest).index_files(manifest.shards)
    if job.report and REPORT in manifest.files:
        # Without the first job's stats, the report has no previews, which might show a removed sample.
        stats = Stats()
        stats.filtered.update(manifest.filtered)
        contents[REPORT] = job.report(Outcome(manifest, stats, str(output.folder), None, output.folder))
    for name, data in contents.items():
        if name in manifest.files:
            output.files.write(name, data, "keep" if name in _KEPT_IF_EDITED else "back up")


def _with_written(planned: list[Shard], written: Mapping[str, Shard]) -> list[Shard]:
    return [
        replace(written.get(shard.path, shard), companions=_with_written(shard.companions, written))
        for shard in planned
    ]


def _folders_above(names: Iterable[str]) -> Iterable[str]:
    for name in names:
        while name := posixpath.dirname(name):
            yield name
