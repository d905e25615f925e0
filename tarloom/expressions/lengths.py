"""Stand-ins for values of which only the length is asked for, so that long texts need not cross a shuffle."""

from collections.abc import Collection
from typing import Any

_LENGTH = "\0length"

Places = Collection[str | None]
"""Keys of a JSON object. None is the whole value."""


def with_lengths(value: Any, places: Places) -> Any:
    """Return the value with a stand-in in each of these places."""
    if None in places:
        return _stand_in(value)
    if places and isinstance(value, dict):
        return {key: _stand_in(item) if key in places else item for key, item in value.items()}
    return value


def _stand_in(value: Any) -> Any:
    return {_LENGTH: len(value)} if isinstance(value, str | list | dict) else value


def is_stand_in(value: Any) -> bool:
    return type(value) is dict and _LENGTH in value


def length_of(value: Any) -> Any:
    """Like `len`, also for a stand-in."""
    return value[_LENGTH] if is_stand_in(value) else len(value)
