"""An output folder and who may write to it.

Under `.tarloom/`, `claims/JOB` lists what a job writes, `replaced/` lists files that the next commit deletes if they
are still tarloom's, and `receipts/JOB/` vouches for each finished shard. A job writes its claim and then looks for
others, so of two jobs at least one sees the other, on any store with consistent listings. Of two runs of one job, the
one that `claims/attempts/JOB` names goes on: the later.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from tarloom.dataset.manifest import MANIFEST, Manifest, read_manifest
from tarloom.dataset.ownership import BACKUPS, PREVIOUS_MANIFEST, STATE, Ownership, checksum, checksum_of
from tarloom.dataset.ownership import Receipt as Receipt
from tarloom.errors import ConfigError, DataError
from tarloom.hashing import fingerprint
from tarloom.model import Shard
from tarloom.specs import OutputSpec
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.wording import quote_some


class Owners(NamedTuple):
    """The jobs that have committed or claimed a folder."""

    finished: str | None
    claims: frozenset[str]


class OutputFolder:
    """Claims, commits and cleans up an output folder."""

    def __init__(self, spec: OutputSpec) -> None:
        if spec.path is None:
            raise ConfigError("output.path is needed: give -o FOLDER, or set it in the config.")
        url = urls.absolute(spec.path)
        if urls.scheme(url) == "http":
            raise ConfigError(f"output.path: {urls.public(url)} can be read but not written. Use a folder or a bucket.")
        if urls.is_local(url) and os.path.isfile(url):
            raise ConfigError(f"output.path: {url} is a file. Give a folder.")
        self.folder = Folder(url, spec.storage_options, urls.join(url, f"{STATE}/tmp"), spec.fsync)
        self.state = self.folder / STATE
        self.staging = replace(self.state / "staging", fsync=False, scratch=None)
        self.files = Ownership(self.folder)

    def manifest(self) -> Manifest | None:
        return read_manifest(self.folder)

    def previous_manifest(self) -> Manifest | None:
        """Return the manifest that an unfinished job has withdrawn."""
        return read_manifest(self.state, PREVIOUS_MANIFEST)

    def backups(self) -> set[str]:
        return set((self.state / BACKUPS).sizes(deep=True))

    def owners(self) -> Owners:
        manifest = self.manifest()
        return Owners(manifest.job if manifest else None, frozenset(self.files.claims()))

    def has_conflicting_job(self, job: str) -> bool:
        """Whether another job has begun to take the folder over."""
        return bool(self.files.claims() - {job})

    def other_dataset_error(self, cause: str = "") -> DataError:
        return DataError(
            f"{self.folder} holds the dataset of another job: its inputs or settings differ.{cause} "
            "Choose another output.path, or replace it with --overwrite."
        )

    def check_free(self, job: str, overwrite: bool) -> None:
        """Refuse a folder that is another job's."""
        manifest = self.manifest()
        if overwrite:
            return
        if manifest and manifest.job != job:
            raise self.other_dataset_error()
        if self.has_conflicting_job(job):
            raise DataError(
                f"{self.folder} is claimed by another job, with other inputs or settings, that is running or was "
                "stopped. Choose another output.path, or take the folder over with --overwrite."
            )

    def check_takeover(
        self, job: str, files: Sequence[str], previous_owners: Owners | None, inputs: Iterable[Blob]
    ) -> None:
        """Raise if the job may not claim the folder. To overwrite, give its owners from when the job began."""
        self.check_free(job, overwrite=previous_owners is not None)
        finished, claims = self.owners()
        if previous_owners:
            has_new_claim = bool(claims - previous_owners.claims - {job})
            if has_new_claim or finished not in (None, previous_owners.finished, job):
                raise DataError(
                    f"Another job has written to {self.folder} since this one began, so this one stopped. "
                    "Run one job a folder."
                )
        self._refuse_to_replace_inputs(inputs, self.files.listed_names().union(files))

    def claim(self, job: str, attempt: str, files: Sequence[str], previous_owners: Owners | None) -> None:
        """Take the folder for the write stage, after `check_takeover`."""
        self.check_takeover(job, files, previous_owners, ())
        claims, previous = self.files.claims(), self.files.listed_names()
        if previous - set(files):
            self._record_replaced(previous)
        self.state.write(f"claims/{job}", json.dumps(files).encode())
        self.state.write(f"claims/attempts/{job}", attempt.encode())
        if previous_owners is not None:
            self._drop_claims(claims - {job})
        try:
            self.check_free(job, overwrite=previous_owners is not None)
            if self.has_conflicting_job(job):
                raise self._claim_lost()
        except DataError:
            if job not in claims:
                self._drop_claims([job])
            raise
        if (manifest := self.manifest()) and manifest.job != job:
            self.withdraw_manifest()

    def _drop_claims(self, jobs: Iterable[str]) -> None:
        for job in jobs:
            self.state.delete([f"claims/attempts/{job}"])
            self.state.delete([f"claims/{job}"])

    def withdraw_manifest(self) -> None:
        """Move the manifest aside. Call this before changing a shard that it lists."""
        if data := self.folder.read(MANIFEST):
            self.state.write(PREVIOUS_MANIFEST, data)
            self.folder.delete([MANIFEST])

    def _refuse_to_replace_inputs(self, inputs: Iterable[Blob], written: set[str]) -> None:
        root = urls.canonical(self.folder.url) + "/"
        names = {urls.canonical(blob.url).removeprefix(root) for whole in inputs for blob in whole.objects}
        if names & written:
            raise ConfigError(
                f"{quote_some(sorted(names & written))} in {self.folder} would be replaced, but the job reads them. "
                "Choose another output.path."
            )

    def _record_replaced(self, files: Iterable[str]) -> None:
        names = sorted(files)
        self.state.write(f"replaced/{fingerprint(names)}", json.dumps(names).encode())

    def _claim_lost(self) -> DataError:
        return DataError(
            f"Another job has claimed {self.folder}, or a later run of this one, so this one stopped. "
            "Run one job a folder."
        )

    def has_claim(self, job: str, attempt: str, *, alone: bool = False) -> bool:
        is_latest = self.state.read(f"claims/attempts/{job}") == attempt.encode()
        return is_latest and (not alone or self.files.claims() == {job})

    def check_claim(self, job: str, attempt: str, *, alone: bool = False) -> None:
        if not self.has_claim(job, attempt, alone=alone):
            raise self._claim_lost()

    def folder_for_stopped_job(self, files: Sequence[str]) -> Folder:
        """Return the folder for the rejects and the report of a job that writes no shard. Nothing is claimed."""
        side_folder = self.state / "stopped"
        side_folder.clear()
        if self.folder.stat(MANIFEST) or self.files.claims():
            return side_folder
        self.files.adopt(replacing=True)
        own, foreign = self.files.inspect(self.files.listed_names().union(files))
        if foreign.intersection(files):
            return side_folder
        self.folder.delete(own.keys() - set(files))
        self._record_replaced(files)
        return self.folder

    def write_receipt(self, job: str, number: int, receipt: Receipt) -> None:
        self.state.write(f"receipts/{job}/{number}", msgspec.json.encode(receipt))

    def receipt(self, job: str, number: int, planned: Shard) -> Receipt | None:
        """Return the receipt that an earlier try left for a shard of this name."""
        receipt = self.files.read_receipt(f"{job}/{number}")
        return receipt if receipt and receipt.shard.path == planned.path else None

    def reuse_receipt(self, receipt: Receipt, planned: Shard) -> Receipt | None:
        """Return the receipt for the planned shard, if the stored shard and other readers' indexes match it.

        A part of the dataset's index that does not match is left out of it, since references suffice to make that.
        """
        shard, part = receipt.shard, receipt.shard.sample_index
        is_wanted = part and planned.sample_index and part.version == planned.sample_index.version
        is_kept = part and is_wanted and self._has_checksum(part.path, part.crc32c)
        shard = msgspec.structs.replace(shard, sample_index=part if is_kept else None)
        if not planned.index:
            shard = msgspec.structs.replace(shard, index=None, index_crc32c="")
        elif not self._has_checksum(planned.index, shard.index_crc32c):
            return None
        if not planned.energon_index:
            shard = msgspec.structs.replace(shard, energon_index=None, energon_index_crc32c="")
        elif not self._has_checksum(planned.energon_index, shard.energon_index_crc32c):
            return None
        return self.check_receipt(Receipt(shard, receipt.version, receipt.digest))

    def _has_checksum(self, name: str, crc: str) -> bool:
        blob = self.folder.stat(name)
        return blob is not None and checksum(blob) == crc

    def check_receipt(self, receipt: Receipt) -> Receipt | None:
        """Return the receipt with the shard's current version, or None if the shard does not match it."""
        blob = self.folder.stat(receipt.shard.path)
        if blob is None or blob.size != receipt.shard.bytes:
            return None
        is_same = (receipt.version and blob.version == receipt.version) or checksum(blob) == receipt.shard.crc32c
        return Receipt(receipt.shard, blob.version, receipt.digest) if is_same else None

    def reopen(self, manifest: Manifest, bad: Iterable[str]) -> None:
        """Prepare a finished job to write these shards and other files again."""
        bad = set(bad)
        # A receipt would vouch for a shard that was damaged without a change of its version.
        numbers = [number for number, shard in enumerate(manifest.shards) if shard.path in bad]
        self.state.delete(f"receipts/{manifest.job}/{number}" for number in numbers)
        for name in bad.intersection(manifest.files):
            self.files.release(name)

    def commit(self, manifest: Manifest, attempt: str) -> None:
        data = manifest.as_bytes()
        if self.folder.fsync:
            self.folder.make_durable(self.files.present(manifest.all_files))
        self.files.record(MANIFEST, checksum_of(data))
        self.check_claim(manifest.job, attempt, alone=True)
        self.folder.write(MANIFEST, data)
        try:
            self.check_claim(manifest.job, attempt, alone=True)
        except DataError:
            if self.folder.read(MANIFEST) == data:
                self.folder.delete([MANIFEST])
            raise

    def clean_up(self, manifest: Manifest) -> None:
        """Delete what earlier jobs left. It runs after the commit, and is safe to repeat if it is interrupted."""
        lists = self.files.replaced_lists()
        leftovers, _ = self.files.inspect(self.files.names_in(lists) - set(manifest.all_files))
        self.folder.delete(leftovers)
        if lists:
            self.files.forget_all_but([MANIFEST, *manifest.all_files])
        self.state.delete([*lists, PREVIOUS_MANIFEST])
        receipts = self.state / "receipts"
        current = {f"{manifest.job}/{number}" for number in range(len(manifest.shards))}
        stale = receipts.sizes(deep=True).keys() - current
        receipts.delete(stale)
        emptied = {name.rpartition("/")[0] for name in [*leftovers, *(f"{STATE}/receipts/{name}" for name in stale)]}
        for name in sorted(emptied - {""}, reverse=True):
            (self.folder / name).remove_if_empty()
        for name in ("tmp", "stopped", "replaced"):
            (self.state / name).clear()
