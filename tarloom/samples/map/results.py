"""What the function made of a sample, in a form that does not depend on the job's output."""

import copy
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from tarloom.errors import DataError
from tarloom.fields.base import Edit
from tarloom.fields.codec import Encoded, encode_field, with_true_extension
from tarloom.fields.registry import LABEL_TYPES, field_type, type_by_extension
from tarloom.fields.results import is_same
from tarloom.model import is_list_type
from tarloom.samples.loading import SPLIT_KEY, Loaded
from tarloom.samples.values import NO_FIELDS, fields_in, id_text, payload_name
from tarloom.specs.map import MapOptions
from tarloom.wording import printable, quote

_IMMUTABLE = frozenset((str, bytes, int, float, bool, type(None)))


class NewMember(Struct, array_like=True, gc=False):
    """A value that the function added or changed."""

    field: str
    ext: str
    type: str | None
    name: str
    """The hash of the payload, or a class's label."""
    size: int = 0
    offset: int = 0
    payload: bytes | None = None
    """Until it is in a block, at `offset`."""


class Result(Struct, array_like=True, gc=False):
    """A sample that the function gave. An id or a split of None is the parent's."""

    id: str | None
    split: str | None
    members: list[NewMember | str]
    """A field's name stands for the parent's member."""


Outcome = list[Result] | str
"""A sample's results, which are none if it is dropped, or why it failed."""


def failure(error: BaseException) -> str:
    return printable(f"{type(error).__name__}: {error}"[:500])


def fresh(value: Any) -> Any:
    """Return a copy that the function may change. `deepcopy` alone takes ten times as long for a small JSON value."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict:
        return {key: fresh(item) for key, item in value.items()}
    return list(map(fresh, value)) if kind is list else copy.deepcopy(value)


def encode_results(sample: Loaded, returned: Any, options: MapOptions) -> list[Result]:
    """Encode what the function returned for a sample. Raise if that is no result, or a value cannot be encoded."""
    if returned is None:
        return []
    if not isinstance(returned, list):
        return [_encode_result(sample, returned, options)]
    results = [_encode_result(sample, values, options) for values in returned]
    for number, result in enumerate(results):
        result.id = result.id or f"{sample.id}_{number}"
    return results


def _encode_result(sample: Loaded, values: Any, options: MapOptions) -> Result:
    if not isinstance(values, Mapping):
        raise TypeError(f"expected the function to return a dict, found {type(values).__name__}")
    fields, split = fields_in(values), values.get(SPLIT_KEY)
    if not isinstance(split, str | None):
        raise TypeError(f"expected {SPLIT_KEY} to be text, found {type(split).__name__}")
    new_id = _new_id(sample.id, values.get("__key__"), None if "id" in sample.values else fields.pop("id", None))
    members: list[NewMember | str] = [name for name in sample.kinds if name not in sample.values and name not in fields]
    for field, value in fields.items():
        # A value that was left alone keeps its bytes, so a JPEG is not encoded twice, and JSON's null is not removed.
        if field in sample.values and is_same(value, sample.values[field]):
            members.append(field)
        elif value is not None:
            members.append(_encode_value(sample, field, value, options))
    if not members:
        raise DataError(NO_FIELDS)
    return Result(new_id, split or None, members)


def _new_id(old: str, key: Any, id: Any) -> str | None:
    """Return the id that a result's `__key__` or `id` gives, if it is another than its parent's."""
    new = {id_text(given) for given in (key, id) if given is not None and given != old} - {old}
    if len(new) > 1:
        raise DataError(f"expected one new id, found {quote(id_text(id))} in id and {quote(id_text(key))} in __key__")
    if "" in new:
        raise DataError("expected an id, found an empty one")
    return new.pop() if new else None


def _encode_value(sample: Loaded, field: str, value: Any, options: MapOptions) -> NewMember:
    old = sample.kinds.get(field)
    if old and old.type in LABEL_TYPES:
        label = value.decode().strip() if isinstance(value, bytes) and not options.decode else str(value)
        return NewMember(field, field_type(old.type).default_extension, old.type, label)
    if old is None:
        ext, type, payload = encode_field(field, value, edit=Edit(quality=options.jpeg_quality))
    elif isinstance(value, bytes) and not (options.decode or is_list_type(old.type or "")):
        # They are a payload as it is stored, gzipped or not.
        ext, type, payload = with_true_extension(
            Encoded(old.ext, old.type or type_by_extension(old.ext), value), old.type
        )
    else:
        original = sample.payloads.get(field) if options.decode or is_list_type(old.type or "") else None
        edit = Edit(
            original,
            options.jpeg_quality,
            options.drop_sound,
            sample.is_mask_in_colours(field),
            sample.values.get(field),
        )
        ext, type, payload = encode_field(field, value, old.ext, old.type, decoding=old.decoding, edit=edit)
    return NewMember(field, ext, type, payload_name(payload), len(payload), 0, payload)
