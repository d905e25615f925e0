"""Where a job that stops before its shards leaves its rejects and its report."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from tarloom.dataset.files import STATE
from tarloom.dataset.folder import OutputFolder
from tarloom.dataset.manifest import MANIFEST, REPORT
from tarloom.storage.folder import Folder
from tarloom.storage.read import checksum_of
from tarloom.transaction.lock import Lock

STOPPED = f"{STATE}/stopped"


@dataclass(frozen=True)
class StoppedFiles:
    output: OutputFolder
    folder: Folder

    @classmethod
    def of(cls, output: OutputFolder, names: Collection[str]) -> Self:
        """Choose the output folder itself if nothing is in the way there. Nothing is locked."""
        aside = output.folder / STOPPED
        aside.clear()
        if output.folder.stat(MANIFEST) or Lock(output.folder).holder():
            return cls(output, aside)
        earlier = output.files.recorded_names(other_than=())
        if any(name != REPORT and not name.startswith("rejects/") for name in earlier):
            return cls(output, aside)
        unedited, edited = output.files.inspect(earlier.union(names), {})
        if edited.intersection(names):
            return cls(output, aside)
        output.folder.delete(unedited)
        return cls(output, output.folder)

    def write(self, name: str, data: bytes) -> None:
        if self.folder == self.output.folder:
            self.output.files.record(name, checksum_of(data))
        self.folder.write(name, data)
