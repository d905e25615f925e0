"""Layouts: one uint8 array of each sample is stored as `raw_video` or `raw_image`, with its sizes as int features."""

import numpy as np

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.columns import Mask
from tarloom.fields.base import Storage
from tarloom.fields.registry import field_type
from tarloom.formats.base import Faults, FieldInfos
from tarloom.formats.members import field_name
from tarloom.model import Decoding, Facts, Fault
from tarloom.wording import printable

LAYOUTS = {"video": ("frames", "height", "width", "depth"), "image": ("height", "width", "depth")}
"""The feature for each axis."""


def _may_hold_array(type_name: str, decoding: Decoding | None, layout: str) -> bool:
    """An array may fill any layout, and a media file only the one that is named for its type."""
    is_bytes = decoding is not None and decoding.as_bytes
    return field_type(type_name).storage is Storage.TENSOR or (type_name == layout and not is_bytes)


def _arrays(facts: list[Facts | None], layout: str) -> list[Facts | None]:
    return [each if each and _may_hold_array(each.type, each.decoding, layout) else None for each in facts]


def layout_fields(fields: FieldInfos, layout: str | None) -> list[str]:
    """Return the fields that hold the layout's array. Each sample has one of them, such as jpg or png."""
    if layout is None:
        return []
    rank = len(LAYOUTS[layout])
    return [
        name
        for name, field in fields.items()
        if field.dtype == "uint8"
        and len(field.shape or ()) == rank
        and (field.type == "mixed" or _may_hold_array(field.type, field.decoding, layout))
    ]


def layout_field_name(fields: FieldInfos, layout: str) -> str:
    """Return what readers call that array. A record does not tell which of several fields it came from."""
    names = layout_fields(fields, layout)
    return names[0] if len(names) == 1 else f"raw_{layout}"


def fitting_members(members: MemberBatch, layout: str) -> Mask:
    """Return which members are uint8 arrays of the layout's rank."""
    rank, (codes, facts) = len(LAYOUTS[layout]), members.facts
    fits = [bool(each and each.dtype == "uint8" and len(each.shape or ()) == rank) for each in _arrays(facts, layout)]
    return columns.spread(fits, codes, bool)


def layout_members(samples: SampleBatch, layout: str | None) -> tuple[Mask, Faults]:
    """Return which members hold the layout's array, and a fault for each sample without exactly one."""
    members = samples.members
    if layout is None:
        return np.zeros(len(members), np.bool_), {}
    rank, (codes, facts) = len(LAYOUTS[layout]), members.facts
    arrays = _arrays(facts, layout)
    is_array = columns.spread([each is not None for each in arrays], codes, bool)
    has_rank = columns.spread([each is not None and len(each.shape or ()) == rank for each in arrays], codes, bool)
    fits = fitting_members(members, layout)

    faults = {}
    for sample in np.flatnonzero(samples.sums(fits) != 1).tolist():
        rows = range(samples.starts[sample], samples.starts[sample + 1])
        if fits[rows].any():
            reason = "duplicate_field"
        elif has_rank[rows].any():
            reason = "bad_dtype"
        elif is_array[rows].any():
            reason = "bad_shape"
        else:
            reason = "missing_field"
        found = [
            f"{field_name(members, row)} {printable(str(array.dtype))} {array.shape}"
            for row in rows
            if (array := arrays[codes[row]])
        ]
        detail = f"expected one uint8 array of rank {rank}, found {', '.join(found) or 'no array'}"
        faults[sample] = Fault(reason, detail)
    return fits, faults
