"""Finds the file that a TFRecord layout is to decode, in samples for which the scan found no array."""

import numpy as np

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.fields.probe import Probe
from tarloom.fields.registry import is_gzipped, suggested_type
from tarloom.fields.spec import FieldSpec
from tarloom.formats.tfrecord.layouts import fitting_members
from tarloom.model import Facts
from tarloom.samples.on_demand import with_payload_faults
from tarloom.sources.examine import examine_members
from tarloom.specs import Limits


def with_layout_arrays(samples: SampleBatch, layout: str, limits: Limits, unoriented: frozenset[str]) -> SampleBatch:
    """Decode the videos that the layout will store, to learn their exact sizes, and reject those that fail.

    This comes after the filters, so that only videos that are written are decoded. A file without a type is taken only
    if its sample has no other array. That also goes for images of an extension that implies no type.
    """
    members = samples.members
    (kind_codes, kinds), (facts_codes, facts) = members.kinds, members.facts
    is_typed = columns.spread([_has_type(each) for each in facts], facts_codes, bool)
    is_suggested = columns.spread([suggested_type(ext) == layout for _, ext in kinds], kind_codes, bool)
    lacks_array = samples.sums(fitting_members(members, layout)) == 0
    is_wanted = is_suggested & ~is_typed & lacks_array[samples.owners]
    if layout == "video":  # The scan has decoded the images.
        is_wanted |= is_typed & members.has_type(layout)
    rows = np.flatnonzero(is_wanted & ~samples.is_faulty[samples.owners] & columns.is_set(members["field"]))
    if not len(rows):
        return samples
    probes, untyped = [], FieldSpec()
    for row in rows.tolist():
        known, (name, ext) = facts[facts_codes[row]], kinds[kind_codes[row]]
        default = untyped.decoding(limits, is_unoriented=name in unoriented)
        decoding = known.decoding if known and _has_type(known) else default
        probes.append(Probe(layout, is_gzipped(ext), as_array=True, limit=limits.parsed_member, decoding=decoding))
    return with_payload_faults(samples.with_members(members.with_facts(rows, examine_members(members, rows, probes))))


def _has_type(facts: Facts | None) -> bool:
    return facts is not None and not (facts.decoding and facts.decoding.as_bytes)
