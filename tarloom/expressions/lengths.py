"""Stand-ins for values of which only the length is asked for, so that long texts need not cross a shuffle."""

from collections.abc import Collection, Iterable
from typing import Any

from tarloom.expressions.paths import FieldPath

_LENGTH = "\0length"

Places = Collection[str | None]
"""Keys of a JSON object. None is the whole value."""


def length_places(paths: Iterable[FieldPath], field: str, ext: str, has_keys: bool) -> frozenset[str | None]:
    """Return the places in a field's value of which these paths read only the length."""
    measured: set[str | None] = set()
    read: set[str | None] = set()
    for path in paths:
        length = path.length_in(field, ext)
        steps = path.steps_after(length)
        key = steps[0] if steps and isinstance(steps[0], str) else None
        if length and (has_keys or key is None):  # Of a text, a name such as `size` reads no value.
            is_measured = path.is_length_enough and len(steps) == (0 if key is None else 1)
            (measured if is_measured else read).add(key)
    if None in measured | read:
        return frozenset(measured if measured == {None} and not read else ())
    return frozenset(measured - read)


def with_lengths(value: Any, places: Places) -> Any:
    """Return the value with a stand-in in each of these places."""
    if None in places:
        return _stand_in(value)
    if places and isinstance(value, dict):
        return {key: _stand_in(item) if key in places else item for key, item in value.items()}
    return value


def _stand_in(value: Any) -> Any:
    return {_LENGTH: len(value)} if isinstance(value, str | list | dict) else value


def length_of(value: Any) -> Any:
    """Like `len`, also for a stand-in."""
    return value[_LENGTH] if type(value) is dict and _LENGTH in value else len(value)
