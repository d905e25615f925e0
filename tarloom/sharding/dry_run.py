"""A plan that is not carried out, as the workers hand it back to the driver."""

from typing import Self

import msgspec
from msgspec import Struct

from tarloom import packing
from tarloom.dataset.manifest import Manifest
from tarloom.errors import TarloomError
from tarloom.runtime.stats import Stats
from tarloom.storage.folder import Folder

_FILE = "plan"


class DryRun(Struct):
    manifest: Manifest
    stop: str | None
    staged_bytes: int
    """Unpacked chunks and the results of `map`."""
    shuffled_bytes: int
    """At most this much of small remote members moves in blocks."""

    @classmethod
    def of(cls, manifest: Manifest, stop: str | None, stats: Stats) -> Self:
        counts = stats.counts
        return cls(manifest, stop, counts["bytes_unpacked"] + counts["bytes_mapped"], counts["small_remote_bytes"])

    def store(self, folder: Folder) -> None:
        folder.write(_FILE, packing.pack(self))

    @classmethod
    def stored_in(cls, folder: Folder, *, is_required: bool) -> "DryRun | None":
        data = folder.read(_FILE)
        if data is None and is_required:
            raise TarloomError(f"The workers left no plan in {folder}. Set staging.path to a place that all can reach.")
        return None if data is None else msgspec.convert(packing.unpack(data), DryRun)
