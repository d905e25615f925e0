"""Finds the columns that the config names among those that a table has."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from tarloom.errors import DataError
from tarloom.specs import TableSpec
from tarloom.tables.format import Warnings
from tarloom.wording import quote, quote_some

_IGNORED = re.compile(r"^\s*#|[\s_\-\u200b\ufeff]+")
_MAX_LISTED = 30


def loose(name: str) -> str:
    """The same for names that differ only in letter case, blanks, `_`, `-` and a leading `#`."""
    return _IGNORED.sub("", unicodedata.normalize("NFKC", name)).casefold() or name


def key_column(spec: TableSpec) -> str:
    return spec.key or next((name for name in spec.types if loose(name) == "id"), "id")


def named_columns(spec: TableSpec) -> list[str]:
    return list(dict.fromkeys([key_column(spec), *spec.types]))


def respell(names: Sequence[str], spec: TableSpec, place: str) -> list[str]:
    """`names`, with the config's spelling for those that it names. An exact match wins over a loose one."""
    spelt, named = list(names), named_columns(spec)
    for wanted in named:
        if wanted in names:
            continue
        fitting = list(dict.fromkeys(name for name in names if loose(name) == loose(wanted) and name not in named))
        if len(fitting) > 1:
            raise DataError(
                f"{place}: {quote(wanted)} fits the columns {quote_some(fitting)}. Spell one of them exactly."
            )
        spelt = [wanted if name in fitting else name for name in spelt]
    return spelt


def settle(names: Sequence[str], spec: TableSpec, place: str, warnings: Warnings) -> list[str]:
    """Distinct names for a table's fixed columns, among them all that the config names."""
    spelt = respell(names, spec, place)
    for wanted in named_columns(spec):
        if wanted not in spelt:
            raise DataError(f"{place}: {lacking(wanted, names, spec)}")
    taken, seen = set(spelt), set()
    for at, name in enumerate(spelt):
        if name and name in seen:
            spelt[at] = unused(name, taken)
            taken.add(spelt[at])
            warnings.once("repeated", f"two columns are named {quote(name)}. The later is kept as {quote(spelt[at])}.")
        seen.add(name)
    return spelt


def unused(name: str, taken: set[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        candidate = f"{name}_{(number := number + 1)}"
    return candidate


def lacking(wanted: str, names: Iterable[str], spec: TableSpec) -> str:
    """The sentences that say that a column is not there."""
    known = [name for name in names if name]
    listing = f"The columns are {quote_some(known, _MAX_LISTED) or 'none'}."
    if wanted not in spec.types and spec.key is None:
        return f"no column is named id. {listing} Set key to the one that names the sample."
    by_loose = {loose(name): name for name in known}
    nearest = difflib.get_close_matches(loose(wanted), by_loose, n=1)
    hint = f" Did you mean {quote(by_loose[nearest[0]])}?" if nearest else ""
    setting = "key" if wanted == spec.key else "types"
    return f"there is no column {quote(wanted)}, which {setting} names. {listing}{hint}"
