"""Where a transaction writes before its commit. No file that a reader could see is replaced or deleted here.

A file with a new name is written in place, on the condition that the name is still free. Any other gets a private name
under `.tarloom/incoming/`. A receipt lets a later try keep a finished shard.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from tarloom.dataset.files import STATE, Stamp, stamp_of
from tarloom.dataset.folder import OutputFolder
from tarloom.hashing import fingerprint
from tarloom.model import Shard
from tarloom.storage.blob import Blob
from tarloom.storage.read import checksum
from tarloom.storage.retry import Conflict
from tarloom.storage.upload import ABSENT, Upload
from tarloom.transaction.lock import Lock

T = TypeVar("T")

INCOMING = f"{STATE}/incoming"
RECEIPTS = f"{STATE}/receipts"


class Prepared(Struct):
    """A file that is whole, and waits for the commit."""

    name: str
    place: str
    """Its name, or the private one that it has for now."""
    crc32c: str
    size: int
    version: str | None = None


class Receipt(Struct):
    """The record of a finished shard."""

    planned: tuple[str, str]
    """The path and the checksum by which the plan knows it. A new shard has no checksum there."""
    shard: Shard
    files: list[Prepared]
    digest: str = ""
    """A hash of its samples, where two tries may give it others."""


class Stored(NamedTuple, Generic[T]):
    file: Prepared
    result: T


class _AlreadyThere(Exception):
    """Ends an upload whose bytes an earlier try has left at its name."""


@dataclass(frozen=True)
class Draft:
    """One try of a transaction, as its tasks know it."""

    output: OutputFolder
    job: str
    attempt: str
    base_stamp: Stamp

    def check_lock(self) -> None:
        Lock(self.output.folder).check(self.attempt)

    def is_over(self) -> bool:
        """Whether there has been a commit since this began. A runner that restarts may repeat a task even then."""
        return stamp_of(self.output.folder) != self.base_stamp

    def write(self, name: str, produce: Callable[[Upload], T], size: int = 0, *, private: bool = False) -> Stored[T]:
        """Write a file through `produce`. With `private`, it keeps off its name even if that is free."""
        occupant = None if private else self.output.folder.stat(name)
        if not (private or occupant):
            try:
                return self._write_at(name, name, produce, size, None)
            except Conflict:
                occupant = self.output.folder.stat(name)
        return self._write_at(f"{INCOMING}/{uuid.uuid4().hex}", name, produce, size, occupant)

    def write_bytes(self, name: str, data: bytes, *, private: bool = False) -> Prepared:
        return self.write(name, lambda upload: upload.write(data), private=private).file

    def _write_at(
        self, place: str, name: str, produce: Callable[[Upload], T], size: int, occupant: Blob | None
    ) -> Stored[T]:
        produced: list[Stored[T]] = []

        def produce_and_record(upload: Upload) -> None:
            result = produce(upload)
            produced[:] = [Stored(Prepared(name, place, upload.crc32c, upload.size), result)]
            self.check_lock()
            self.output.files.record(name, upload.crc32c)
            if occupant and occupant.size == upload.size and checksum(occupant) == upload.crc32c:
                raise _AlreadyThere

        try:
            self.output.folder.publish(place, produce_and_record, size, ABSENT if place == name else None)
        except _AlreadyThere:
            produced[0].file.place = name
        return produced[0]

    def note_version(self, file: Prepared) -> Blob | None:
        """Look up a large file's version, which spares later checks a read of it."""
        blob = self.output.folder.stat(file.place)
        if blob:
            file.version = blob.version
            self.output.files.record(file.name, file.crc32c, blob)
        return blob

    def is_intact(self, file: Prepared) -> bool:
        blob = self.output.folder.stat(file.place)
        if blob is None or blob.size != file.size:
            return False
        return bool(file.version and blob.version == file.version) or checksum(blob) == file.crc32c

    def write_receipt(self, receipt: Receipt) -> None:
        self.check_lock()
        self.output.folder.write(self._receipt_name(receipt.planned), msgspec.json.encode(receipt))

    def kept(self, planned: Shard) -> Receipt | None:
        """Return the receipt that an earlier try left for this shard, if its files are as they were written."""
        data = self.output.folder.read(self._receipt_name((planned.path, planned.crc32c)))
        try:
            receipt = msgspec.json.decode(data or b"", type=Receipt)
        except msgspec.DecodeError:
            return None
        has_indexes = (receipt.shard.index, receipt.shard.energon_index) == (planned.index, planned.energon_index)
        return receipt if has_indexes and all(map(self.is_intact, receipt.files)) else None

    def _receipt_name(self, planned: tuple[str, str]) -> str:
        return f"{RECEIPTS}/{self.job}/{fingerprint(planned)}"
