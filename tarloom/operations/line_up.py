"""Puts one shard's new members into files: a companion for new fields, and the shard itself for those that it holds."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.columns import Ints, Mask
from tarloom.dataset.companions import PLACEHOLDER, is_overlaid, layer_manifest
from tarloom.dataset.index.values import fields_at
from tarloom.dataset.manifest import format_of, limits_of
from tarloom.errors import DataError, TarloomError
from tarloom.expressions.expression import Expression
from tarloom.formats import format_for
from tarloom.formats.base import Format
from tarloom.model import Shard
from tarloom.operations.fields import FieldTotals
from tarloom.operations.rows import Outline
from tarloom.runtime.stats import Stats
from tarloom.samples.on_demand import probe_in_parts
from tarloom.sharding.buckets import Bucketer, bucket_label
from tarloom.sources.settings import Needs
from tarloom.specs import OutputSpec
from tarloom.specs.buckets import BucketSpec
from tarloom.wording import quote, quote_some

_RESHARD = "Give the dataset to tarloom run as its input instead, with the same tables or map."


class Piece(NamedTuple):
    """The samples of a shard that stay together. There is one for each bucket that they now belong to."""

    bucket: Any
    samples: int
    size: int | None
    """Of its shard, or None if that is not written."""
    added_size: int | None
    """Likewise, of its companion."""


@dataclass
class LinedUp:
    """What the plan needs to know of one shard."""

    number: int
    pieces: list[Piece] = field(default_factory=list)
    """The first keeps the shard's name."""
    given: list[str] = field(default_factory=list)
    replaced: FieldTotals = field(default_factory=FieldTotals)
    """The old members that make way."""
    kept_companions: list[str] = field(default_factory=list)
    own_before: FieldTotals = field(default_factory=FieldTotals)
    """If the shard is written again, its members before and after that."""
    own_after: FieldTotals = field(default_factory=FieldTotals)
    added: FieldTotals = field(default_factory=FieldTotals)
    """The members in its new companions."""

    @property
    def is_rewritten(self) -> bool:
        return any(piece.size is not None for piece in self.pieces)


def file_key(number: int, piece: int, *, is_companion: bool) -> str:
    return f"{number}/{piece}/{'added' if is_companion else 'own'}"


class ShardEditor:
    """Lines up the members of one shard. `files` then has the samples of each file to write, by `file_key`."""

    def __init__(self, dataset: Outline, number: int, shard: Shard, buckets: Sequence[BucketSpec]) -> None:
        self._dataset, self._shard, self._buckets = dataset, shard, buckets
        self._format, self._index = format_of(dataset.manifest), dataset.reader(shard).index
        self._own_fields = self._format.stored_fields(layer_manifest(dataset.manifest).fields).keys()
        self.found = LinedUp(number, kept_companions=[each.path for each in shard.companions])
        self.files: dict[str, SampleBatch] = {}

    def edit(self, new: SampleBatch | None, old: SampleBatch | None, dropped: Collection[str] = ()) -> None:
        """Give samples their `new` members, and take away the `dropped` fields.

        `old` are all of the shard's samples with their payloads. They are needed only for a field that the shards hold.
        """
        if not (new or dropped):
            return
        indexed = SampleBatch.concat(list(self._index.samples(0, with_facts=False)))
        new = self._in_rows(indexed, new)
        self.found.given = sorted({name for name, _ in new.members.kinds[1]})
        is_gone = is_overlaid(indexed, new) | _has_fields(indexed, dropped)
        self.found.replaced = FieldTotals.of(indexed.members.filter(is_gone))
        left = set(FieldTotals.of(indexed.members.filter(~is_gone)).samples) - self._own_fields
        changed = self._own_fields & {*self.found.given, *dropped}
        if changed:
            assert old is not None
            self._rewrite(new, self._in_rows(indexed, old), changed, dropped)
            return
        # A companion is of no more use when all of its fields have been replaced in the whole shard.
        left |= self._own_fields
        self.found.kept_companions = [each.path for each in self._shard.companions if left & self._fields_in(each)]
        self.found.pieces = [Piece(self._shard.bucket, len(new), None, self._add_companion(0, new))]

    def _fields_in(self, companion: Shard) -> set[str]:
        return set(layer_manifest(self._dataset.manifest, companion).fields)

    def _in_rows(self, indexed: SampleBatch, samples: SampleBatch | None) -> SampleBatch:
        """Return a sample for each of the shard's, in its order, with the members that it has in `samples`."""
        ids, zeros = self._format.original_ids(indexed["id"]), np.zeros(len(indexed), np.int64)
        whole = SampleBatch.build(ids, np.arange(len(indexed)), zeros, MemberBatch.from_members([]))
        digests = columns.hashes(ids).copy()
        if samples:
            found = pc.index_in(self._format.stored_ids(samples["id"]), indexed["id"])
            if found.null_count:
                raise self._mismatch()
            rows = found.to_numpy().astype(np.int64)
            whole = whole.adding_members(rows[samples.owners], samples.members)
            digests[rows] ^= samples.numbers("digest")
        return whole.with_columns(digest=digests, lineage=indexed["lineage"], old_count=indexed["count"])

    def _mismatch(self) -> TarloomError:
        return TarloomError(f"{self._shard.path} does not have the samples that its index lists. Run tarloom verify.")

    def _rewrite(self, new: SampleBatch, old: SampleBatch, changed: Collection[str], dropped: Collection[str]) -> None:
        if not np.array_equal(old.numbers("count"), old.numbers("old_count")):
            raise self._mismatch()
        old = self._as_stored(old.keeping_members(~(is_overlaid(old, new) | _has_fields(old, dropped))))
        whole = old.adding_members(new.owners, new.members).with_columns(digest=new["digest"])
        labels, codes = self._buckets_of(whole, new, changed)
        # Its companions stay, unless they would hide the new values or no longer have its rows.
        old_fields = set().union(*map(self._fields_in, self._shard.companions))
        is_merged = len(labels) > 1 or not old_fields.isdisjoint([*self._own_fields, *dropped])
        if is_merged:
            self.found.kept_companions = []
        for samples in self._index.own_samples(0, with_facts=False):
            self.found.own_before.merge(FieldTotals.of(samples.members))
        for number, label in enumerate(labels):
            piece = whole.filter(codes == number)
            own, added = piece.keeping_members(_has_fields(piece, self._own_fields)), piece if is_merged else new
            self.found.own_after.merge(FieldTotals.of(own.members))
            size = self._add_file(file_key(self.found.number, number, is_companion=False), own, self._format)
            added = added.keeping_members(~_has_fields(added, self._own_fields))
            self.found.pieces.append(Piece(label, len(piece), size, self._add_companion(number, added)))

    def _as_stored(self, old: SampleBatch) -> SampleBatch:
        """Forget what was found out about unchecked fields, which must not change how they are stored."""
        fields = self._format.stored_fields(self._dataset.manifest.fields)
        rows = np.flatnonzero(_has_fields(old, [name for name, info in fields.items() if not info.checked]))
        unset = {key: columns.replaced(old.members[key], rows, pa.nulls(len(rows))) for key in ("facts", "value")}
        return old.with_members(old.members.with_columns(**unset))

    def _add_companion(self, piece: int, samples: SampleBatch) -> int | None:
        if not len(samples.members):
            return None
        self.found.added.merge(FieldTotals.of(samples.members))
        if not self._format.holds_empty_samples and len(empty := np.flatnonzero(samples.numbers("count") == 0)):
            ids, data = samples["id"].take(empty), columns.repeated(b"", len(empty))
            samples = samples.adding_members(empty, MemberBatch.holding(ids, PLACEHOLDER, PLACEHOLDER, "bytes", data))
        format = format_for(OutputSpec.of({"format": self._format.name}))
        key = file_key(self.found.number, piece, is_companion=True)
        return self._add_file(key, samples.with_columns(lineage=pa.nulls(len(samples))), format)

    def _add_file(self, key: str, samples: SampleBatch, format: Format) -> int:
        """Note a file's samples, and return its size."""
        sizes, faults = format.measure(samples, Stats())
        for row, fault in faults.items():
            id = columns.text(samples["id"][row].as_py())
            raise DataError(f"{self._shard.path} cannot hold {quote(id)} with its new fields: {fault.detail}")
        self.files[key] = samples.without("old_count")
        return int(sizes.sum())

    def _buckets_of(self, whole: SampleBatch, new: SampleBatch, changed: Collection[str]) -> tuple[list[Any], Ints]:
        """Return the buckets that the samples belong to now, and each one's place among them. The largest is first."""
        bucket, codes = self._shard.bucket, np.zeros(len(whole), np.int64)
        if bucket is None:
            return [None], codes
        if not self._buckets:
            raise DataError(
                f"The dataset has buckets but does not say by which value, so new values of {quote_some(changed)} "
                f"might not fit them. {_RESHARD}"
            )
        rows = np.flatnonzero(new.sums(_has_fields(new, changed)))
        parts = [list(bucket) if len(self._buckets) > 1 else [bucket] for _ in rows]
        for place, spec in enumerate(self._buckets):
            if self._depends_on(spec, changed):
                for own, label in zip(parts, self._labels(whole.take(rows), spec), strict=True):
                    own[place] = label
        labels = [bucket] * len(whole)
        for row, own in zip(rows.tolist(), parts, strict=True):
            labels[row] = own if len(own) > 1 else own[0]
        by_text, texts = {repr(label): label for label in labels}, list(map(repr, labels))
        places = {text: place for place, (text, _) in enumerate(Counter(texts).most_common())}
        return [by_text[text] for text in places], np.array([places[text] for text in texts], np.int64)

    def _depends_on(self, spec: BucketSpec, changed: Collection[str]) -> bool:
        fields = self._dataset.manifest.fields
        named = [fields_at(path, fields) for path in Expression(spec.value).paths if not path.is_built_in]
        if all(own.keys().isdisjoint(changed) for own in named):
            return False
        if not all(named):
            raise DataError(f"The buckets are by {quote(spec.value)}, not all of which the dataset holds. {_RESHARD}")
        return True

    def _labels(self, samples: SampleBatch, spec: BucketSpec) -> list[Any]:
        samples = samples.with_columns(split=columns.from_texts([self._shard.split] * len(samples)))
        if self._dataset.manifest.sources:
            samples = samples.with_columns(source=pc.list_element(pc.split_pattern(samples["id"], "/"), 0))
        bucketer, labels = Bucketer([spec]), []
        for part in probe_in_parts(samples, Needs(frozenset([spec.value])), limits_of(self._dataset.manifest)):
            assigned = bucketer.assign(part, Stats())
            for sample in assigned.filter(assigned.is_faulty).to_samples():
                assert sample.fault is not None
                raise DataError(f"With its new values, {quote(sample.id)} has no bucket: {sample.fault.detail}.")
            labels += [bucket_label(key, [spec]) for key in columns.to_texts(assigned["bucket"])]
        return labels


def _has_fields(samples: SampleBatch, names: Collection[str]) -> Mask:
    codes, kinds = samples.members.kinds
    return columns.spread([name in names for name, _ in kinds], codes, bool)
