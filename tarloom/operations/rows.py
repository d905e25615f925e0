"""The dataset that a change builds on, as a task for one of its shards knows it."""

from collections.abc import Iterator
from typing import NamedTuple

from tarloom.batches import SampleBatch
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.dataset.reader import Reader
from tarloom.dataset.versions import outline_of
from tarloom.model import Shard
from tarloom.samples.stored_values import rows_with_values
from tarloom.sources.settings import Needs
from tarloom.storage.folder import Folder


class Outline(NamedTuple):
    """A version without its list of shards, so that it does not grow with them."""

    folder: Folder
    manifest: Manifest

    @classmethod
    def of(cls, folder: Folder, manifest: Manifest) -> "Outline":
        return cls(folder, outline_of(manifest))

    def reader(self, shard: Shard) -> Reader:
        """Return a reader whose shard 0 is this one."""
        return Reader(self.folder, self.manifest, [shard])

    def rows(self, shard: Shard, needs: Needs) -> Iterator[SampleBatch]:
        """Like `rows_with_values`, with the ids as the job's inputs had them."""
        original_ids = format_of(self.manifest).original_ids
        for samples in rows_with_values(self.reader(shard), 0, needs):
            yield samples.with_columns(id=original_ids(samples["id"]))
