"""An output folder and who may write to it.

Under `.tarloom/`, `claims/JOB` lists what a job writes, `replaced/` lists tarloom's files that the next commit may
delete, and `receipts/JOB/` vouches for each finished shard. A job writes its claim and then looks for others, so of
two jobs at least one sees the other, on any store with consistent listings.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
from msgspec import Struct

from tarloom.errors import ConfigError, DataError
from tarloom.hashing import crc32c, fingerprint
from tarloom.manifest import MANIFEST, Manifest, Shard, is_safe_name, read_manifest
from tarloom.specs import OutputSpec
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.read import stream
from tarloom.wording import quote_some

STATE = ".tarloom"


class Receipt(Struct):
    shard: Shard
    version: str | None
    """The stored shard's. While it holds, the checksum need not be taken again."""


class Owners(NamedTuple):
    """The jobs that have a hand on a folder."""

    finished: str | None
    claims: frozenset[str]


def checksum(blob: Blob) -> str:
    crc = 0
    for piece in stream(blob):
        crc = crc32c(piece, crc)
    return f"{crc:08x}"


class OutputFolder:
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

    def manifest(self) -> Manifest | None:
        return read_manifest(self.folder)

    def _claims(self) -> set[str]:
        return {name for name in (self.state / "claims").sizes() if not name.startswith(".")}

    def owners(self) -> Owners:
        manifest = self.manifest()
        return Owners(manifest.job if manifest else None, frozenset(self._claims()))

    def has_rival(self, job: str) -> bool:
        """Whether another job has begun to take the folder over."""
        return bool(self._claims() - {job})

    def check_free(self, job: str, overwrite: bool) -> None:
        """Refuse a folder that is another job's."""
        manifest = self.manifest()
        if overwrite:
            return
        if manifest and manifest.job != job:
            raise DataError(
                f"{self.folder} holds the dataset of another job: its inputs or settings differ. "
                "Choose another output.path, or replace it with --overwrite."
            )
        if self.has_rival(job):
            raise DataError(
                f"{self.folder} is claimed by another job, with other inputs or settings, that is running or was "
                "stopped. Choose another output.path, or take the folder over with --overwrite."
            )

    def _listed(self, names: Iterable[str]) -> set[str]:
        """The files that these records list."""
        found: set[str] = set()
        for name in names:
            try:
                found.update(
                    filter(is_safe_name, msgspec.convert(json.loads(self.state.read(name) or b"[]"), list[str]))
                )
            except (ValueError, msgspec.ValidationError):
                raise DataError(f"{self.state}/{name} is damaged. Remove it, and any shards that are left.") from None
        return found

    def _replaced_records(self) -> list[str]:
        return [f"replaced/{name}" for name in (self.state / "replaced").sizes()]

    def foreign(self, names: Iterable[str]) -> set[str]:
        """Those of `names` that are there and that tarloom did not write."""
        wanted, manifest = set(names), self.manifest()
        folders = {name.rpartition("/")[0] for name in wanted}
        present = {
            f"{f}/{name}".lstrip("/") for f in folders for name in (self.folder / f if f else self.folder).sizes()
        }
        # Listed last: a job's claim is there before any of its files.
        own = self._listed([*(f"claims/{job}" for job in self._claims()), *self._replaced_records()])
        return (present & wanted) - own - set(manifest.all_files if manifest else ())

    def claim(self, job: str, files: Sequence[str], ousted: Owners | None, inputs: Iterable[Blob]) -> None:
        """Take the folder for the write stage. To overwrite, `ousted` has its owners when the job began."""
        overwrite = ousted is not None
        self.check_free(job, overwrite)
        manifest, claims = self.manifest(), self._claims()
        if ousted and (claims - ousted.claims - {job} or (manifest and manifest.job not in (ousted.finished, job))):
            raise DataError(
                f"Another job has written to {self.folder} since this one began, so this one stopped. "
                "Run one job a folder."
            )
        previous = self._listed([*(f"claims/{other}" for other in claims), *self._replaced_records()])
        previous.update(manifest.all_files if manifest else ())
        self._protect(inputs, previous.union(files))
        if taken := self.foreign(files):
            raise DataError(
                f"{self.folder} already holds {quote_some(sorted(taken))}, which tarloom has no record of writing "
                "and will not replace. Move them away, or choose another output.path."
            )
        if previous - set(files):
            self._record_replaced(previous)
        self.state.write(f"claims/{job}", json.dumps(files).encode())
        if overwrite:
            self.state.delete(f"claims/{other}" for other in claims - {job})
        try:
            self.check_free(job, overwrite)
            self.check_claim(job, alone=True)
        except DataError:
            if job not in claims:
                self.state.delete([f"claims/{job}"])
            raise
        if manifest and manifest.job != job:
            self.state.write("previous-manifest.json", manifest.as_bytes())
            self.folder.delete([MANIFEST])

    def _protect(self, inputs: Iterable[Blob], touched: set[str]) -> None:
        root = urls.canonical(self.folder.url) + "/"
        names = {urls.canonical(blob.url).removeprefix(root) for whole in inputs for blob in whole.objects}
        if names & touched:
            raise ConfigError(
                f"{quote_some(sorted(names & touched))} in {self.folder} would be replaced, but the job reads them. "
                "Choose another output.path."
            )

    def _record_replaced(self, files: Iterable[str]) -> None:
        names = sorted(files)
        self.state.write(f"replaced/{fingerprint(names)}", json.dumps(names).encode())

    def check_claim(self, job: str, *, alone: bool = False) -> None:
        if not (self._claims() == {job} if alone else self.state.stat(f"claims/{job}")):
            raise DataError(f"Another job has claimed {self.folder}, so this one stopped. Run one job a folder.")

    def place_for_stopped_job(self, files: Sequence[str]) -> Folder:
        """Where the rejects and the report of a job that writes no shard go. The folder is not claimed."""
        aside = self.state / "stopped"
        aside.clear()
        if self.folder.stat(MANIFEST) or self._claims() or self.foreign(files):
            return aside
        self.folder.delete(self._listed(self._replaced_records()) - set(files))
        self._record_replaced(files)
        return self.folder

    def write_receipt(self, job: str, number: int, receipt: Receipt) -> None:
        self.state.write(f"receipts/{job}/{number}", msgspec.json.encode(receipt))

    def finished(self, job: str, number: int, planned: Shard) -> Receipt | None:
        """The shard's receipt, if the stored shard still matches it."""
        try:
            receipt = msgspec.json.decode(self.state.read(f"receipts/{job}/{number}") or b"", type=Receipt)
        except msgspec.DecodeError:
            return None
        if (receipt.shard.path, receipt.shard.samples) != (planned.path, planned.samples):
            return None
        if planned.index and not (receipt.shard.index and self.folder.stat(planned.index)):
            return None
        if not planned.index:
            receipt.shard.index, receipt.shard.index_crc32c = None, ""
        return self.confirmed(receipt)

    def confirmed(self, receipt: Receipt) -> Receipt | None:
        """The receipt with the shard's present version, or None if the shard is not what the receipt says."""
        blob = self.folder.stat(receipt.shard.path)
        if blob is None or blob.size != receipt.shard.bytes:
            return None
        is_same = (receipt.version and blob.version == receipt.version) or checksum(blob) == receipt.shard.crc32c
        return Receipt(receipt.shard, blob.version) if is_same else None

    def reopen(self, manifest: Manifest, bad: set[str]) -> None:
        """Prepare a finished job to write its `bad` shards again, and only those."""
        present = (self.state / f"receipts/{manifest.job}").sizes()
        for number, shard in enumerate(manifest.shards):
            if shard.path in bad:
                self.state.delete([f"receipts/{manifest.job}/{number}"])
            elif str(number) not in present:
                self.write_receipt(manifest.job, number, Receipt(shard, None))

    def commit(self, manifest: Manifest) -> None:
        self.folder.make_durable(manifest.all_files)
        self.check_claim(manifest.job, alone=True)
        self.folder.write(MANIFEST, manifest.as_bytes())
        try:
            self.check_claim(manifest.job, alone=True)
        except DataError:
            if (stored := self.manifest()) and stored.job == manifest.job:
                self.folder.delete([MANIFEST])
            raise
        self.tidy(manifest)

    def tidy(self, manifest: Manifest) -> None:
        """Delete what earlier jobs left. It is safe to repeat, and follows the manifest in case it is cut off."""
        records = self._replaced_records()
        leftovers = self._listed(records) - set(manifest.all_files)
        self.folder.delete(leftovers)
        self.state.delete([*records, "previous-manifest.json"])
        receipts = self.state / "receipts"
        stale = [name for name in receipts.sizes(deep=True) if not name.startswith(f"{manifest.job}/")]
        receipts.delete(stale)
        emptied = {name.rpartition("/")[0] for name in [*leftovers, *(f"{STATE}/receipts/{name}" for name in stale)]}
        for name in sorted(emptied - {""}, reverse=True):
            (self.folder / name).remove_if_empty()
        for name in ("tmp", "stopped", "replaced"):
            (self.state / name).clear()
