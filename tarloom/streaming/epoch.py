"""Reads a share of an epoch, in waves: the next is fetched while one is given out."""

import itertools
import operator
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any

import numpy as np

from tarloom.columns import Ints
from tarloom.dataset.companions import added_layers, layer_manifest
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.dataset.reader import Reader, Values, folder_at, shards_for_trainer
from tarloom.dataset.versions import VersionName, open_version
from tarloom.errors import ConfigError, TarloomWarning
from tarloom.formats.stored import StoredBatch
from tarloom.hashing import fingerprint
from tarloom.model import Shard
from tarloom.storage.threads import in_background
from tarloom.streaming.order import Order, Rows
from tarloom.streaming.share import Remaining, Share
from tarloom.wording import quote_some

_WAVE_BYTES = 128 << 20
"""Of all readers together."""
_MIN_WAVE_BYTES = 16 << 20
"""Of one reader, so that it has several requests in flight."""
_MAX_WAVE_BYTES = 192 << 20
"""Of one reader. Only samples that are much larger than their shards say, or than the others, reach it."""
_SAMPLE_OVERHEAD = 512
_MAX_SECONDS_TO_CLOSE = 4
"""PyTorch kills a worker that takes 5 seconds to end."""

Wave = tuple[Rows, StoredBatch]


def is_sequential(manifest: Manifest, shards: Sequence[Shard]) -> bool:
    """Whether one sample costs a row group or a whole shard: in Parquet, with compression, or without an index."""
    has_ranges = format_of(manifest).has_spans and not manifest.compress
    return not (has_ranges and all(shard.sample_index for shard in shards))


def whole_number(name: str, value: Any, minimum: int | None = 0) -> int:
    """Check an argument. numpy's and PyTorch's integers pass too."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or (minimum is not None and number < minimum):
        at_least = "" if minimum is None else f" of at least {minimum}"
        raise ConfigError(f"{name} must be a whole number{at_least}, not {value!r}.")
    return number


def check_rank(rank: int, world_size: int) -> tuple[int, int]:
    rank, world_size = whole_number("rank", rank), whole_number("world_size", world_size, 1)
    if rank >= world_size:
        raise ConfigError(f"There is no rank {rank} with a world_size of {world_size}. Ranks count from 0.")
    return rank, world_size


class EpochReader:
    """A dataset and the settings that all its epochs share. It holds nothing open, so it can be pickled and forked."""

    def __init__(
        self,
        output: str | os.PathLike[str],
        *,
        split: str | None,
        version: VersionName | None,
        shuffle: int | None,
        decode: bool,
        fields: Iterable[str] | None,
        batch_size: int | None,
        allow_pickle: bool,
        storage_options: Mapping[str, Any] | None,
    ) -> None:
        if shuffle is True:
            raise ConfigError("Give shuffle a seed, such as 7, so that all ranks and a resumed run have one order.")
        self._shuffle = None if shuffle is None or shuffle is False else whole_number("shuffle", shuffle, None)
        self._batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        self._decode, self._allow_pickle = decode, allow_pickle
        self._folder, self._manifest = open_version(folder_at(output, storage_options), version)
        self._shards = shards_for_trainer(self._manifest, split)
        self._fields = None if fields is None else self._known_fields([fields] if isinstance(fields, str) else fields)
        has_buckets = any(shard.bucket is not None for shard in self._shards)
        self._item_size = (self._batch_size or 1) if has_buckets else 1
        self.items_per_batch = (self._batch_size or 1) // self._item_size
        self._items = len(self._order(0))

    @property
    def version(self) -> int:
        return self._manifest.version

    def _known_fields(self, fields: Iterable[str]) -> frozenset[str]:
        known, wanted = format_of(self._manifest).stored_fields(self._manifest.fields), frozenset(fields)
        if unknown := wanted - {*known, "id", "__key__"}:
            listed = quote_some(known, 20)
            raise ConfigError(f"The dataset has no field {quote_some(sorted(unknown))}. Its fields are {listed}.")
        return wanted

    def _order(self, epoch: int) -> Order:
        in_sequence = is_sequential(self._manifest, self._shards)
        return Order(
            self._shards, is_sequential=in_sequence, shuffle=self._shuffle, epoch=epoch, batch_size=self._item_size
        )

    def order_id(self) -> str:
        """Return a hash of what decides the order, other than the epoch."""
        checksums, in_sequence = [shard.crc32c for shard in self._shards], is_sequential(self._manifest, self._shards)
        return fingerprint([checksums, in_sequence, self._shuffle, self._item_size])

    def remaining(self, start: int) -> Remaining:
        """Return the items from the position `start`, which counts samples, and a bucket's short batch as full."""
        first, rest = divmod(whole_number("start", start), self._item_size)
        if rest:
            raise ConfigError(f"With buckets, start must be a multiple of batch_size, and {start:,} is not.")
        if first > self._items:
            raise ConfigError(
                f"start is {start:,}, but an epoch has {self._items * self._item_size:,} positions. "
                "Count them from the start of this epoch."
            )
        return Remaining(first, self._items)

    def length(self, remaining: Remaining, world_size: int) -> int:
        """Return how many samples or batches each rank gets."""
        return -(remaining.length // world_size // -self.items_per_batch)

    def warn_if_too_few(self, world_size: int) -> None:
        if self._items < world_size:
            items = "batches" if self._item_size > 1 else "samples"
            message = (
                f"An epoch has fewer {items} ({self._items}) than there are ranks ({world_size}), so none gets any."
            )
            warnings.warn(message, TarloomWarning, stacklevel=3)

    def read(self, epoch: int, share: Share, taken: int = 0) -> Iterator[Any]:
        """Yield the samples or batches of a share, without its first `taken` items."""
        reader = Reader(self._folder, self._manifest, self._shards)
        waves = _read_ahead(self._waves(reader, self._order(epoch), share, taken))
        if self._item_size > 1:
            return itertools.chain.from_iterable(map(partial(self._batches, reader), waves))
        samples = itertools.chain.from_iterable(map(partial(self._samples, reader), waves))
        if self._batch_size is None:
            return samples
        return iter(lambda: list(itertools.islice(samples, self._batch_size)), [])

    def _waves(self, reader: Reader, order: Order, share: Share, taken: int) -> Iterator[Wave]:
        layers = [(layer_manifest(self._manifest), self._shards)] + [
            layer
            for layer in added_layers(self._manifest, self._shards)
            if self._fields is None or self._fields & layer.manifest.fields.keys()
        ]
        sizes = _SAMPLE_OVERHEAD + np.sum([_sample_sizes(*layer) for layer in layers], axis=0)
        mean_size = np.average(sizes, weights=[shard.samples for shard in self._shards]) if self._items else 1
        # A wave ends where the blocks of all lanes end, so that none is read in two parts.
        readers, one_block_each = share.world_size * share.workers, order.lanes * order.block
        wave_bytes = max(_WAVE_BYTES, _MIN_WAVE_BYTES * readers)
        span = one_block_each * max(1, int(wave_bytes / (one_block_each * order.batch_size * mean_size)))
        while taken < share.length:
            positions = share.positions(taken, taken + span // readers + 1)
            positions = positions[: np.searchsorted(positions // span, positions[0] // span, "right")]
            rows = order.rows(positions)
            item_ends = sizes[rows.shards].cumsum()[rows.counts.cumsum() - 1]
            # A lane that a wave left out would lose its row group or unpacked shard.
            fitting = max(int(item_ends.searchsorted(_MAX_WAVE_BYTES)), order.lanes if order.is_sequential else 1)
            if fitting < len(positions):
                rows = order.rows(positions[:fitting])
            yield rows, reader.fetch(rows.shards, rows.rows, self._fields)
            taken += len(rows.counts)

    def _batches(self, reader: Reader, wave: Wave) -> Iterator[list[Values]]:
        samples = self._samples(reader, wave)
        return (list(itertools.islice(samples, count)) for count in wave[0].counts.tolist())

    def _samples(self, reader: Reader, wave: Wave) -> Iterator[Values]:
        rows, batch = wave
        return reader.samples(
            batch, rows.shards.tolist(), reader.decoders(self._allow_pickle) if self._decode else None
        )


def _sample_sizes(manifest: Manifest, shards: Sequence[Shard]) -> Ints:
    """Estimate the memory that a sample of each shard takes."""
    sizes = np.array([shard.bytes // max(1, shard.samples) for shard in shards], np.int64)
    unpacked = sum(field.bytes for field in manifest.fields.values()) // max(1, manifest.counts["samples_written"])
    return np.maximum(sizes, unpacked) if manifest.compress else sizes


def _read_ahead(waves: Iterator[Wave]) -> Iterator[Wave]:
    wave = next(waves, None)
    while wave:
        following = in_background(partial(next, waves, None))
        try:
            yield wave
        except GeneratorExit:
            # A loader's worker ends right after this, and a fetch that it cut off would leave unpacked shards on disk.
            if not sys.is_finalizing():
                wait([following], _MAX_SECONDS_TO_CLOSE)
            raise
        wave = following.result()
