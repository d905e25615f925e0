"""Lets one transaction at a time write to a folder.

The lock is one file, taken by a conditional write. It has no time-out: it stays after a crash, the same job takes it
again, and any other must be told to. Of two tries of one job, the later goes on.
"""

from dataclasses import dataclass

import msgspec
from msgspec import Struct

from tarloom.dataset.files import STATE
from tarloom.errors import DataError
from tarloom.storage.folder import Folder
from tarloom.storage.retry import Conflict
from tarloom.storage.upload import ABSENT

FIRST_RUN = "run"
_FILE = f"{STATE}/lock"


class Holder(Struct, frozen=True):
    job: str
    kind: str
    key: str = ""
    attempt: str = ""
    """Tells one try of the job from another."""


@dataclass(frozen=True)
class Lock:
    folder: Folder

    def holder(self) -> Holder | None:
        data = self.folder.read(_FILE)
        try:
            return None if data is None else msgspec.json.decode(data, type=Holder)
        except msgspec.DecodeError:
            return Holder("", "unknown")  # As after a power cut.

    def take(self, holder: Holder, previous: Holder | None) -> None:
        """Take the lock, unless someone other than `previous` has it by now."""
        stored = self.folder.stat(_FILE)
        found = self.holder()
        if found not in (None, previous, holder):
            raise self.lost()
        try:
            self.folder.write(_FILE, msgspec.json.encode(holder), stored.version if stored else ABSENT)
        except Conflict:
            raise self.lost() from None
        self.check(holder.attempt)  # Some stores take a condition and ignore it.

    def is_held_by(self, attempt: str) -> bool:
        holder = self.holder()
        return holder is not None and holder.attempt == attempt

    def check(self, attempt: str) -> None:
        if not self.is_held_by(attempt):
            raise self.lost()

    def release(self, attempt: str) -> None:
        if self.is_held_by(attempt):
            self.folder.delete([_FILE])

    def lost(self) -> DataError:
        return DataError(
            f"Another job has locked {self.folder}, or a later run of this one, so this one stopped. "
            "Run one job a folder."
        )

    def refusal(self, holder: Holder, has_dataset: bool) -> DataError:
        """Return the error for a job that finds the folder locked by another."""
        other = "job, with other inputs or settings" if holder.kind == FIRST_RUN else f"change ({holder.kind})"
        way_out = "give it up with --take-over" if has_dataset else "take the folder over with --overwrite"
        return DataError(
            f"{self.folder} is locked by another {other}, which is running or was stopped. Wait for it. "
            f"If it was stopped, run its command again, or {way_out}."
        )
