"""Examines the payloads of a batch of members."""

from collections.abc import Sequence

from tarloom import packing
from tarloom.batches import MemberBatch
from tarloom.columns import Ints
from tarloom.fields.probe import Probe
from tarloom.model import Facts
from tarloom.payloads.content import Span
from tarloom.storage.range_reader import RangeReader


def examine_members(
    members: MemberBatch, rows: Ints, probes: Sequence[Probe | None], reader: RangeReader | None = None
) -> list[Facts | None]:
    """Examine the payload in each of these rows with its probe. Without a `reader`, each is read on its own."""
    offsets, sizes, chunks = (members.numbers(name)[rows].tolist() for name in ("offset", "size", "chunk"))
    spans = map(Span, offsets, sizes, map(packing.unpack_extents, members["extents"].take(rows).to_pylist()))
    found: list[Facts | None] = []
    for probe, span, chunk in zip(probes, spans, chunks, strict=True):
        if probe is None:
            found.append(None)
        elif reader:
            found.append(probe.examine(reader, span))
        else:
            with RangeReader(members.chunks[chunk].blob) as own_reader:
                found.append(probe.examine(own_reader, span))
    return found
