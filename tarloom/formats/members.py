"""Members as typed values, for formats that store features or columns rather than files."""

from collections.abc import Container, Iterable, Iterator

import numpy as np

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.columns import Ints, Mask
from tarloom.errors import DataError
from tarloom.fields.base import Storage
from tarloom.fields.registry import LABEL_TYPES, types_stored_as
from tarloom.formats.base import Faults, FieldInfos
from tarloom.hashing import Buffer
from tarloom.model import Fault
from tarloom.payloads.fetch import content_of, fetch_whole
from tarloom.runtime.stats import MAX_FIELDS
from tarloom.wording import printable, quote

_INT64 = range(-(2**63), 2**63)


def fetch_contents(members: MemberBatch) -> Iterator[Buffer]:
    """Yield each member's payload, unpacked if it was checked by its gzipped content."""
    return unpack_contents(members, fetch_whole(members))


def unpack_contents(members: MemberBatch, payloads: Iterator[Buffer]) -> Iterator[Buffer]:
    """Like `fetch_contents`, for payloads that are fetched already."""
    codes, facts = members.facts
    if all(each is None or each.size is None for each in facts):
        return payloads
    return map(content_of, (facts[code] for code in codes.tolist()), payloads)


def is_stored_as(members: MemberBatch, storage: Storage) -> Mask:
    return members.has_type(*types_stored_as(storage))


def int64_values(members: MemberBatch) -> Ints:
    """Return the value of each int member, and 0 for the others and for those that are too large."""
    rows, codes, values = _ints(members)
    numbers = np.zeros(len(members), np.int64)
    numbers[rows] = columns.spread([value if value in _INT64 else 0 for value in values], codes)
    return numbers


def _ints(members: MemberBatch) -> tuple[Ints, Ints, list[int]]:
    """Return the rows of the int members, a code for each, and the value of each code."""
    # A class label has no number until the plan is made.
    rows = np.flatnonzero(is_stored_as(members, Storage.INT64) & ~members.has_type(*LABEL_TYPES))
    return rows, *members.values(rows)


def value_faults(samples: SampleBatch, is_tensor: Mask, dtypes: Container[str], format_name: str) -> Faults:
    """Return a fault for each sample that has an int beyond int64, or a tensor whose dtype is not in `dtypes`."""
    members, found = samples.members, {}
    rows, codes, values = _ints(members)
    is_too_large = columns.spread([value not in _INT64 for value in values], codes, bool)
    for row, code in zip(rows[is_too_large].tolist(), codes[is_too_large].tolist(), strict=True):
        found[row] = "too_large", f"expected an int64, found {values[code]}"

    codes, facts = members.facts
    found_dtypes = [str(each and each.dtype) for each in facts]
    is_unsupported = columns.spread([dtype not in dtypes for dtype in found_dtypes], codes, bool)
    for row in np.flatnonzero(is_tensor & is_unsupported).tolist():
        dtype = printable(found_dtypes[codes[row]])
        found[row] = "bad_dtype", f"expected a dtype that {format_name} has, found {dtype}"

    faults: Faults = {}
    for row, (reason, detail) in sorted(found.items()):
        faults.setdefault(int(samples.owners[row]), Fault(reason, f"{field_name(members, row)}: {detail}"))
    return faults


def field_name(members: MemberBatch, row: int) -> str:
    """Return a member's field for a message."""
    return printable(columns.text(members["field"][row].as_py()))


def check_schema(fields: FieldInfos, reserved: Iterable[str], format_name: str) -> None:
    """Raise `DataError` unless the fields can make one schema for all samples."""
    if len(fields) > MAX_FIELDS:
        raise DataError(
            f"The samples have over {MAX_FIELDS:,} different fields. Check members.pattern, or list fields."
        )
    for name, field in fields.items():
        if name in reserved or not name.isprintable():
            raise DataError(
                f"A field cannot be named {quote(name)} in {format_name} output. "
                f"Rename it under fields, as in other_name: {{from: {printable(name)}}}."
            )
        if field.type == "mixed":
            raise DataError(
                f"Field {quote(name)} has members of several types ({', '.join(map(printable, field.extensions))}), "
                f"and {format_name} needs one. Give it a type under fields."
            )
