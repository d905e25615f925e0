"""What JSON documents and JSON Lines share: parsing, and turning objects into records."""

import functools
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from tarloom.errors import DataError
from tarloom.fields.json_depth import cut_too_deep
from tarloom.specs import TableSpec
from tarloom.tables.cells import finite_or_null
from tarloom.tables.columns import key_column, lacking, named_columns, respell
from tarloom.tables.format import Record, Warnings
from tarloom.wording import quote

_MAX_NAMES = 1000


class RepeatingObject(dict[str, Any]):
    """An object that has a name twice. `pairs` holds what a dict loses."""

    pairs: list[tuple[str, Any]]


class JsonParser:
    """The standard library's parser, because Python writes NaN into JSON and the faster parsers refuse that."""

    def __init__(self, place: str, warnings: Warnings, outer_levels: int = 1) -> None:
        """`outer_levels` is the most lists and objects that lie around a cell, its row included."""
        self._place, self._warnings, self._outer_levels = place, warnings, outer_levels
        finite = finite_or_null(warnings)
        self._decoder = json.JSONDecoder(parse_float=finite, parse_constant=finite, object_pairs_hook=self._object)
        self.repeating: list[RepeatingObject] = []

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(made := dict(pairs)) < len(pairs):
            made = RepeatingObject(pairs)
            made.pairs = pairs
            self.repeating.append(made)
        return made

    def parse(self, text: str, first_line: int = 1, advice: str = "") -> Any:
        self.repeating.clear()
        try:
            return self._decoder.decode(cut_too_deep(text, self._outer_levels))
        except json.JSONDecodeError as error:
            raise DataError(explain_json_error(error, self._place, first_line) + advice) from None
        except ValueError:
            problem = "the JSON holds a number of thousands of digits"
            raise DataError(f"{self._place}, from line {first_line:,}: {problem}. Store that value as text.") from None

    def warn_of_repeats(self, spared: object = None) -> None:
        for made in self.repeating:
            if made is not spared and "repeated" not in self._warnings.given:
                name = Counter(name for name, _ in made.pairs).most_common(1)[0][0]
                self._warnings.once("repeated", f"an object has {quote(name)} twice. Its last value is used.")


def explain_json_error(error: json.JSONDecodeError, place: str, first_line: int = 1) -> str:
    rest = error.doc[error.pos : error.pos + 30].strip()
    if not rest:
        cause = "It ends too early, so it may be cut short"
    elif rest[0] in "]}" and error.doc[: error.pos].rstrip().endswith(","):
        cause = "Remove the comma before the closing bracket"
    elif rest[0] in "/#":
        cause = "Remove the comment, which JSON does not allow"
    elif rest[0] in "'\u2018\u201c\u201d":
        cause = 'Put text in straight double quotes (")'
    else:
        cause = f"Mend it at {quote(rest)}"
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    return (
        f"{place}, line {first_line + error.lineno - 1:,}, column {error.colno:,}: not valid JSON ({problem}). {cause}."
    )


class Speller:
    """Gives each object's names the config's spelling, and remembers which names came."""

    def __init__(self, spec: TableSpec, place: str) -> None:
        self._spec = spec
        self._named = named_columns(spec)
        self.seen: dict[str, None] = {}

        @functools.lru_cache(maxsize=256)
        def spelling(names: tuple[str, ...]) -> list[str] | None:
            spelt = respell(names, spec, place)
            self.seen.update((name, None) for name in spelt if len(self.seen) < _MAX_NAMES or name in self._named)
            return None if tuple(spelt) == names else spelt

        self._spelling = spelling

    def respelt(self, row: dict[str, Any]) -> dict[str, Any]:
        names = self._spelling(tuple(row))
        return dict(zip(names, row.values(), strict=True)) if names else row

    def warn_of_unused_types(self, warnings: Warnings) -> None:
        for name in self._spec.types:
            if self.seen and name not in self.seen:
                warnings.once("types", lacking(name, self.seen, self._spec))


def object_records(
    items: Iterable[tuple[int, Any]], unit: Literal["line", "row"], spec: TableSpec, place: str, warnings: Warnings
) -> Iterator[Record]:
    """Objects may differ in their names, so only the end shows that none has the key."""
    speller, key = Speller(spec, place), key_column(spec)
    for number, item in items:
        if isinstance(item, list) and spec.columns and len(item) == len(spec.columns):
            item = dict(zip(spec.columns, item, strict=True))
        if not isinstance(item, dict):
            found = quote(json.dumps(item, ensure_ascii=False), 60)
            raise DataError(
                f"{place}, {unit} {number:,}: {found} is no row. "
                'Write an object such as {"id": "a"}, or a list with one value for each name in columns.'
            )
        row = speller.respelt(item)
        yield Record(unit, number, row.get(key), row)
    if speller.seen and key not in speller.seen:
        raise DataError(f"{place}: {lacking(key, speller.seen, spec)}")
    speller.warn_of_unused_types(warnings)
