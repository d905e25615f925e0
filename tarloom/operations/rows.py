"""A shard's samples from the index, with the values that expressions and `dedupe` ask for."""

import io
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tarloom import columns, packing
from tarloom.batches import SampleBatch
from tarloom.dataset.index.values import with_labels
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.dataset.samples import SampleReader
from tarloom.dataset.versions import outline_of
from tarloom.fields.decodings import unoriented_fields
from tarloom.formats.base import Cell, FieldInfos, Stored
from tarloom.hashing import Buffer
from tarloom.model import Facts, Shard
from tarloom.samples.on_demand import probes_for
from tarloom.samples.stored_choice import facts_in_cell, lacks_number
from tarloom.sources.examine import content_hash
from tarloom.sources.keys import Key
from tarloom.sources.settings import Needs
from tarloom.storage.folder import Folder


class Outline(NamedTuple):
    """What a task for one shard needs to know of the dataset. It does not grow with the shards."""

    folder: Folder
    manifest: Manifest

    @classmethod
    def of(cls, folder: Folder, manifest: Manifest) -> "Outline":
        return cls(folder, outline_of(manifest))

    def reader(self, shard: Shard) -> SampleReader:
        """Return a reader whose shard 0 is this one."""
        return SampleReader(self.folder, self.manifest, [shard])

    def rows(self, shard: Shard, needs: Needs) -> Iterator[SampleBatch]:
        """Yield the shard's samples in order, with their original ids. A sample's `position` is its row.

        The shard is read only if the index lacks something that is needed. Members refer to no payload.
        """
        reader, format = self.reader(shard), format_of(self.manifest)
        fields = format.stored_fields(self.manifest.fields)
        has_needs = bool(needs.expressions or needs.hashes)
        for samples in reader.index.samples(0, with_facts=has_needs):
            if self.manifest.sources:
                samples = samples.with_columns(source=pc.list_element(pc.split_pattern(samples["id"], "/"), 0))
            if has_needs:
                samples = _with_values(
                    _with_classes(samples, fields), reader, needs, unoriented_fields(self.manifest.fields)
                )
            yield samples.with_columns(id=format.original_ids(samples["id"]))


def _with_classes(samples: SampleBatch, fields: FieldInfos) -> SampleBatch:
    members = with_labels(samples, fields).members
    for name in (name for name, field in fields.items() if field.classes):
        rows = np.flatnonzero(members.has_field(name))
        facts = columns.repeated(packing.pack_facts(Facts(fields[name].type)), len(rows))
        members = members.with_columns(facts=columns.replaced(members["facts"], rows, facts))
    return samples.with_members(members)


def _with_values(samples: SampleBatch, reader: SampleReader, needs: Needs, unoriented: frozenset[str]) -> SampleBatch:
    members, keys = samples.members, list(map(Key, needs.hashes))
    (probe_codes, probes), (kind_codes, kinds) = probes_for(members, needs, unoriented), members.kinds
    is_probed = columns.spread([probe is not None for probe in probes], probe_codes, bool)
    is_probed |= lacks_number(members, needs)
    is_hashed = columns.spread([any(key.names_field(*kind) for key in keys) for kind in kinds], kind_codes, bool)
    rows = np.flatnonzero(is_probed | is_hashed)
    if not len(rows):
        return samples
    first = int(samples.numbers("position")[0])
    stored = (cells for _, cells in reader.scan(0, first, first + len(samples)))
    counts = np.bincount(samples.owners[rows], minlength=len(samples)).tolist()
    owners = itertools.chain.from_iterable(map(itertools.repeat, stored, counts))
    probed, facts, hashes = [], [], []
    for row, cells in zip(rows.tolist(), owners, strict=True):
        cell, probe = cells[kinds[kind_codes[row]][0]], probes[probe_codes[row]]
        if is_probed[row]:
            probed.append(row)
            facts.append(facts_in_cell(cell, probe))
        if is_hashed[row]:
            hashes.append(content_hash(_payload(cell)))
    members = members.with_facts(np.array(probed, np.int64), facts)
    column = columns.replaced(pa.nulls(len(members)), np.flatnonzero(is_hashed), columns.binary(hashes))
    return samples.with_members(members.with_columns(hash=column))


def _payload(cell: Cell) -> Iterable[Buffer]:
    """Return the file that the cell was most likely made from."""
    if isinstance(cell, Stored):
        return cell.pieces()
    if isinstance(cell, int):
        return [b"%d" % cell]
    file = io.BytesIO()
    np.save(file, cell)
    return [file.getbuffer()]
