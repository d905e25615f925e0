"""Reads the items of one dataset, in waves: the next is fetched while one is given out."""

import itertools
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tarloom import columns
from tarloom.columns import Ints
from tarloom.dataset.companions import added_layers, layer_manifest
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.dataset.reader import Reader, shards_for_trainer
from tarloom.errors import TarloomWarning
from tarloom.formats.stored import StoredBatch
from tarloom.hashing import fingerprint
from tarloom.model import Shard
from tarloom.storage.cache import DiskCache
from tarloom.storage.folder import Folder
from tarloom.storage.threads import in_background
from tarloom.streaming.passes import SAMPLE_OVERHEAD, Batches, BatchPass, Lanes, Pass, Rows, SamplePass
from tarloom.streaming.settings import Settings
from tarloom.wording import plural

_WAVE_BYTES = 128 << 20
"""Of all readers together."""
_MIN_WAVE_BYTES = 16 << 20
"""Of one reader, so that it has several requests in flight."""
_MAX_WAVE_BYTES = 192 << 20
"""Of one reader. Only samples that are much larger than the others reach it."""
_CACHED_PAGES = 2048
"""Of the index. They cover a section of a `BlockOrder`."""
_MAX_SECONDS_TO_CLOSE = 4
"""PyTorch kills a worker that takes 5 seconds to end."""

Wave = tuple[Rows, StoredBatch]


class Source:
    """One version of a dataset, and its chosen samples. It holds nothing open, so it can be pickled and forked.

    In a mix, it has a `name`, a `place` and a `share` of the samples. With `has_batches`, its items are batches.
    """

    def __init__(
        self,
        folder: Folder,
        manifest: Manifest,
        settings: Settings,
        *,
        name: str | None,
        place: int,
        share: float,
        has_batches: bool,
    ) -> None:
        self._place = place  # The order must not rest on the name, which changes when a dataset is moved or pinned.
        if settings.cache_dir is not None:
            folder = replace(folder, cache=DiskCache(settings.cache_dir, settings.cache_size, manifest.data_files))
        self.folder, self.manifest, self._settings, self._name, self._share = folder, manifest, settings, name, share
        self._shards, self._has_batches = shards_for_trainer(manifest, settings.split), has_batches
        self._counts = np.array([shard.samples for shard in self._shards], np.int64)
        self._chosen_rows, self._budgeted = None, None
        reader, budget = self._reader(), settings.budget
        self._choose_lanes = self._lane_chooser(reader)
        self.lanes = self._choose_lanes(settings.readers)
        if settings.where is not None or budget:
            from tarloom.streaming.choice import choose  # A plain stream starts sooner without the expressions.

            self._counts, rows, values = choose(reader, settings.where, budget.value if budget else None)
            self._chosen_rows = None if settings.where is None else rows
            if budget:
                # Cut once, so that all epochs have equally many batches. Trainers ask for that number only once.
                size = max(1, int(budget.total * len(values) / (values.sum() or budget.total)))
                self._budgeted = Batches(self._shards, self._counts, self.lanes, size, self._seed("budget"))
                self._budgeted.cut_by_budget(values, self._counts, budget.total)
                _warn_if_over(int((values > budget.total).sum()))
        self.samples = int(self._counts.sum())
        self.items = len(self._batches(0)) if has_batches else self.samples

    def _reader(self) -> Reader:
        return Reader(self.folder, self.manifest, self._shards, cached_pages=_CACHED_PAGES)

    def _lane_chooser(self, reader: Reader) -> Callable[[int | None], Lanes]:
        size = sum(shard.bytes for shard in self._shards)
        samples = int(self._counts.sum())
        choose = partial(Lanes.choose, samples, size, share=self._share)
        if not samples:
            return choose
        if not format_of(self.manifest).has_spans:
            return partial(choose, least=max(1, reader.least_rows(0) * size // samples))
        if self.manifest.compress or not all(shard.sample_index for shard in self._shards):
            return partial(choose, least=max(1, size // len(self._shards)), on_disk=True)
        return choose

    def lanes_if_given(self, readers: int) -> int:
        """Return from how many places each reader would take its samples with this value of `readers`."""
        lanes = self._choose_lanes(readers)
        return (lanes.groups or lanes.number) // readers

    def _seed(self, purpose: object) -> str | None:
        return self._settings.seed(f"{purpose} {self._place}")

    def _batches(self, number: int) -> Batches:
        if self._budgeted is not None:
            return self._budgeted
        return Batches(self._shards, self._counts, self.lanes, self._settings.batch_size or 1, self._seed(number))

    def _pass(self, number: int) -> Pass:
        if self._has_batches:
            return BatchPass(self._batches(number), self.lanes, self._seed(number))
        return SamplePass(self._counts, self.lanes, self._seed(number))

    def order_id(self) -> str:
        """Return a hash of what this dataset adds to the order."""
        checksums = [shard.crc32c for shard in self._shards]
        return fingerprint([checksums, list(self.lanes), self._counts.tolist(), self.items])

    def read(self, numbers: Iterable[Ints], readers: int) -> Iterator[Any]:
        """Yield the items with these rising numbers, which count on from one pass to the next."""
        reader = self._reader()
        waves = _read_ahead(partial(self._fetch, reader), self._waves(numbers, readers))
        return itertools.chain.from_iterable(map(partial(self._items, reader), waves))

    def _waves(self, numbers: Iterable[Ints], readers: int) -> Iterator[Rows]:
        if not self.items:
            return
        sizes = self._sample_sizes()
        item_bytes = float(sizes @ self._counts) / self.items
        wave_bytes = max(_WAVE_BYTES, _MIN_WAVE_BYTES * readers) * self._share
        # A wave ends where the blocks of all lanes end, so that none is read in two parts.
        current = 0, self._pass(0)
        span = current[1].window * max(1, int(wave_bytes / (current[1].window * item_bytes)))
        # A lane that a wave left out would lose its row group or unpacked shard.
        least = self.lanes.number if self.lanes.is_sequential else 1
        for wave in _grouped(numbers, lambda own: own - own % self.items % span):
            if (number := int(wave[0]) // self.items) != current[0]:
                current = number, self._pass(number)
            rows = current[1].rows(wave % self.items)
            item_starts = columns.starts_of(rows.counts)
            byte_starts, first = columns.starts_of(sizes[rows.shards])[item_starts], 0
            while first < len(wave):
                fitting = int(byte_starts.searchsorted(byte_starts[first] + _MAX_WAVE_BYTES, "right")) - 1
                stop = min(len(wave), max(fitting, first + least))
                samples = slice(item_starts[first], item_starts[stop])
                yield Rows(rows.shards[samples], rows.rows[samples], rows.counts[first:stop])
                first = stop

    def _sample_sizes(self) -> Ints:
        fields = self._settings.fields
        added = added_layers(self.manifest, self._shards)
        layers = [(layer_manifest(self.manifest), self._shards)]
        layers += [layer for layer in added if fields is None or fields & layer.manifest.fields.keys()]
        return np.asarray(SAMPLE_OVERHEAD + np.sum([_sizes_in(*layer) for layer in layers], axis=0))

    def _fetch(self, reader: Reader, wanted: Rows) -> Wave:
        shards, rows, _ = wanted
        if self._chosen_rows is not None:
            rows = self._chosen_rows[columns.starts_of(self._counts)[shards] + rows].astype(np.int64)
        return wanted, reader.fetch(shards, rows, self._settings.fields)

    def _items(self, reader: Reader, wave: Wave) -> Iterator[Any]:
        rows, batch = wave
        decoders = reader.decoders(self._settings.allow_pickle) if self._settings.decode else None
        samples = reader.samples(batch, rows.shards.tolist(), decoders)
        if self._name is not None:
            samples = (sample | {"__source__": self._name} for sample in samples)
        if self._has_batches:
            return (list(itertools.islice(samples, count)) for count in rows.counts.tolist())
        return samples


def _warn_if_over(count: int) -> None:
    if count:
        message = f"batch_size: the total is too small for {plural(count, 'sample')}. Each is a batch of its own."
        warnings.warn(message, TarloomWarning, stacklevel=1)


def _sizes_in(manifest: Manifest, shards: Sequence[Shard]) -> Ints:
    """Estimate the memory that a sample of each shard takes."""
    sizes = np.array([shard.bytes // max(1, shard.samples) for shard in shards], np.int64)
    unpacked = sum(field.bytes for field in manifest.fields.values()) // max(1, manifest.counts["samples_written"])
    return np.maximum(sizes, unpacked) if manifest.compress else sizes


def _grouped(parts: Iterable[Ints], key_of: Callable[[Ints], Ints]) -> Iterator[Ints]:
    """Cut and join arrays, so that each holds one run of numbers with the same key."""

    def runs() -> Iterator[tuple[int, Ints]]:
        for part in parts:
            keys = key_of(part)
            for start, stop in itertools.pairwise(columns.run_starts(keys).tolist()):
                yield int(keys[start]), part[start:stop]

    return (np.concatenate([run for _, run in own]) for _, own in itertools.groupby(runs(), lambda run: run[0]))


def _read_ahead(fetch: Callable[[Rows], Wave], wanted: Iterator[Rows]) -> Iterator[Wave]:
    first = next(wanted, None)
    if first is None:
        return
    wave = fetch(first)
    for rows in wanted:
        following = in_background(partial(fetch, rows))
        try:
            yield wave
        except GeneratorExit:
            # A loader's worker ends right after this, and a fetch that it cut off would leave unpacked shards on disk.
            if not sys.is_finalizing():
                wait([following], _MAX_SECONDS_TO_CLOSE)
            raise
        wave = following.result()
    yield wave
