"""Finds the column of a table that names samples, and decides whether the join is beyond doubt."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.errors import DataError
from tarloom.inspection.findings import TableFindings
from tarloom.inspection.grouping import Grouping
from tarloom.inspection.table_formats import Guess, guesses
from tarloom.inspection.table_sources import Candidate
from tarloom.model import Member, Sample
from tarloom.names import clean_name, key_text
from tarloom.samples.join import claims_of
from tarloom.specs import TableSpec
from tarloom.tables.columns import unique_name
from tarloom.tables.rows import read_rows

MAX_ROWS = 50_000
_MAX_COLUMNS = 40
_OBJECT_KEY = ""

Row = dict[str, Any]


class KeyIndex:
    """Finds the samples that a job would join a key to."""

    def __init__(self, grouping: Grouping, ignored_fields: set[str]) -> None:
        self.is_scoped = grouping.rule.id_scope == "chunk"
        self._samples = {id: sample for id, sample in grouping.samples.items() if sample.keys() - ignored_fields}

    def __len__(self) -> int:
        return len(self._samples)

    @cached_property
    def _claims(self) -> dict[str, list[tuple[int, str]]]:
        """The rank and sample id of each claim, by key."""
        samples = [
            Sample(id, [Member(id, m.field, m.ext, 0, m.seen.chunk, 0, m.seen.name, 0) for m in sample.values()])
            for id, sample in self._samples.items()
        ]
        found, claims = claims_of(SampleBatch.from_samples(samples), None, [self.is_scoped]), defaultdict(list)
        keys, ids = columns.to_texts(found["key"]), columns.to_texts(found["id"])
        for key, rank, id in zip(keys, found["rank"].to_pylist(), ids, strict=True):
            claims[key].append((rank, id))
        return claims

    def samples_of(self, key: str) -> set[str]:
        claims = self._claims.get(key, ())
        best = min((rank for rank, _ in claims), default=0)
        return {id for rank, id in claims if rank == best}

    def key_in(self, chunk_name: str | None, text: str) -> str:
        """Return the join key. With `id_scope: chunk`, a table inside a chunk applies only to that chunk."""
        return (f"{chunk_name}/" if self.is_scoped and chunk_name else "") + clean_name(text)


class _KeyedRow(NamedTuple):
    chunk_name: str | None
    key: str
    row: Row


@dataclass
class _Match:
    """How well one column names the samples."""

    guess: Guess
    column: str
    rows: list[Row]
    keys: list[str]
    hits: Counter[str]
    """The number of rows of each sample that has any."""
    is_ambiguous: bool


def examine_tables(
    candidates: Iterable[Candidate], index: KeyIndex, taken: set[str], *, is_whole: bool, max_rows: int | None
) -> list[tuple[Candidate, TableFindings]]:
    """Find each candidate's key column and settings. `taken` are the field names that `into` must avoid."""
    found = []
    taken = set(taken)
    for candidate in candidates:
        try:
            best = _best_match(candidate, index, max_rows)
            findings = _describe_table(candidate, best, index, is_whole, max_rows)
            findings.settings["into"] = into = _field_name(candidate.place, taken)
            taken.add(into)
        except DataError as error:
            findings = TableFindings(candidate.place, {candidate.setting: candidate.place}, None, 0, 0, 0, str(error))
        found.append((candidate, findings))
    return found


def _best_match(candidate: Candidate, index: KeyIndex, max_rows: int | None) -> _Match:
    """Return the settings and column whose keys fit the most samples, or raise `DataError`."""
    matches: list[_Match] = []
    errors = []
    for guess in guesses(candidate.sources[0][1]):
        try:
            matches += [match for match in _match_columns(candidate, guess, index, max_rows) if match.hits]
        except DataError as error:  # A wrong delimiter can make a good table unreadable.
            errors.append(error)
    if not matches:
        raise errors[0] if errors else DataError("no column names a sample that was read")
    return max(matches, key=lambda match: (len(match.hits), not match.is_ambiguous))


def _read_rows(candidate: Candidate, settings: dict[str, Any], max_rows: int | None) -> list[_KeyedRow]:
    spec = TableSpec.of({candidate.setting: candidate.place, **settings})
    rows = (
        _KeyedRow(chunk_name, *row)
        for chunk_name, source in candidate.sources
        for row in read_rows(source, spec, lambda warning: None)
    )
    return list(itertools.islice(rows, max_rows))


def _match_columns(candidate: Candidate, guess: Guess, index: KeyIndex, max_rows: int | None) -> Iterable[_Match]:
    lines = _read_rows(candidate, guess.settings, max_rows)
    rows = [line.row for line in lines]
    columns = [_OBJECT_KEY] if guess.is_keyed_object else [name for name in (rows or [{}])[0] if name]
    for column in columns[:_MAX_COLUMNS]:
        texts = (key_text(line.row.get(column)) or "" if column else line.key for line in lines)
        keys = [index.key_in(line.chunk_name, text) for line, text in zip(lines, texts, strict=True)]
        yield _match_column(guess, column, rows, keys, index)


def _match_column(guess: Guess, column: str, rows: list[Row], keys: list[str], index: KeyIndex) -> _Match:
    hits: Counter[str] = Counter()
    is_ambiguous = False
    for key, times in Counter(keys).items():
        if samples := index.samples_of(key):
            is_ambiguous |= len(samples) > 1
            hits[min(samples)] += times
    return _Match(guess, column, rows, keys, hits, is_ambiguous)


def _has_header(match: _Match, index: KeyIndex) -> bool:
    has_number = any(re.fullmatch(r"-?[\d.]+", str(cell)) for cell in match.rows[0].values())
    is_word = re.fullmatch(r"(?!.*\d\d)[^/.]+", match.rows[0][match.column])
    return bool(is_word) and not has_number and not index.samples_of(match.keys[0])


def _describe_table(
    candidate: Candidate, match: _Match, index: KeyIndex, is_whole: bool, max_rows: int | None
) -> TableFindings:
    """Describe the table as a job would read it."""
    settings = dict(match.guess.settings)
    if match.column:
        settings["key"] = match.column
    if "columns" in settings and _has_header(match, index):
        settings = {"key": match.rows[0][match.column]}
        lines = _read_rows(candidate, settings, max_rows)
        keys = [index.key_in(line.chunk_name, line.key) for line in lines]
        match = _match_column(match.guess, match.column, [line.row for line in lines], keys, index)

    rows_by_key: dict[str, Row] = {}
    if any(rows_by_key.setdefault(key, row) != row for key, row in zip(match.keys, match.rows, strict=True) if key):
        settings["many"] = True
    if len(match.hits) < len(index) or not is_whole:
        settings["required"] = False
    return TableFindings(
        place=candidate.place,
        settings={candidate.setting: candidate.place, **settings},
        key=settings.get("key"),
        rows_read=len(match.rows),
        rows_matched=match.hits.total(),
        samples_matched=len(match.hits),
        doubt=_doubt(match, len(index), is_whole),
    )


def _doubt(match: _Match, sample_count: int, is_whole: bool) -> str | None:
    """Return why the table should not be joined, or None."""
    distinct = set(match.keys)
    covered, used = len(match.hits) / sample_count, len(match.hits) / max(1, len(distinct))
    if match.is_ambiguous:
        return "some keys fit several samples"
    if match.guess.is_keyed_object:
        return "it has no key column; the names in the object are ids"
    if all(len(row) < 2 for row in match.rows):
        return "it is a list with no values; it may suit keep_ids or drop_ids"
    if all(re.fullmatch("0|[1-9][0-9]{0,4}", key) for key in distinct if key):
        return None if covered >= 0.9 and (used >= 0.9 or not is_whole) else "small numbers may match by chance"
    if covered >= 0.5 or used >= 0.5 or (not is_whole and len(match.hits) >= 10):
        return None
    return "few of its rows name a sample"


def _field_name(place: str, taken: set[str]) -> str:
    words = re.findall("[a-z]+[0-9]*", place.lower().removesuffix(".gz").rpartition("/")[2].rpartition(".")[0])
    return unique_name("_".join(words) or "meta", taken)
