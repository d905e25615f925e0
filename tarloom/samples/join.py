"""Pairs table rows with samples: first by key, then by sample id. Neither side is ever held whole."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import MISSING
from tarloom.fields.json_depth import TOO_DEEP, is_too_deep
from tarloom.fields.texts import parse_json
from tarloom.hashing import raw
from tarloom.model import Facts, Fault, Member, Sample
from tarloom.names import clean_name, extension, key_text
from tarloom.payloads.content import Content, Span
from tarloom.runtime.stats import Stats
from tarloom.specs import TableSpec
from tarloom.storage.range_reader import RangeReader
from tarloom.storage.read import stream
from tarloom.tables.rows import read_rows
from tarloom.tables.source import TableSource
from tarloom.wording import quote, quote_some

ROWS, UNMATCHED_ROWS = "rows", "rows_without_sample"
MATCHED, UNMATCHED_SAMPLES = "samples_matched", "samples_without_row"
_BY_ID, _BY_NAME, _BY_NAME_PART = range(3)


class Row(Struct, array_like=True, gc=False):
    key: str
    order: tuple[int, int]
    """The position of its file, and its number there."""
    data: bytes
    split: str | None


class Claim(Struct, array_like=True, gc=False):
    """A key that would fit a sample. The lowest rank among a key's claims wins."""

    key: str
    rank: int
    sample_id: str


class Match(Struct, array_like=True, gc=False):
    sample_id: str
    rows: list[Row]
    rivals: list[str]
    """If the key fits several samples, a few of them."""


@contextmanager
def opened(file: Member) -> Iterator[TableSource]:
    """A table or list that lies in a chunk, or is a whole blob."""
    assert file.chunk is not None
    blob = file.chunk.blob
    place = f"{quote(file.name)} in {file.chunk.url}" if file.offset else file.chunk.url
    if not blob.ranged:
        with tempfile.NamedTemporaryFile(prefix="tarloom-") as copy:
            copy.writelines(stream(blob))
            copy.flush()
            yield TableSource(file.name, place, lambda: open(copy.name, "rb"))  # noqa: SIM115
        return
    span = Span(file.offset, file.size, file.extents)
    with RangeReader(blob) as range_reader:
        yield TableSource(file.name, place, lambda: Content(range_reader, span, 1 << 30).file())


def rows_of(file: Member, source: TableSource, spec: TableSpec, warn: Callable[[str], None]) -> Iterator[Row]:
    split = (file.groups or {}).get("split")
    for number, (key, row) in enumerate(read_rows(source, spec, warn)):
        # Under `id_scope: chunk`, a table inside a chunk speaks of that chunk alone.
        scoped = key and file.id + clean_name(key)
        yield Row(scoped, (file.position, number), raw(json.dumps(row, ensure_ascii=False)), split)


def claims_of(sample: Sample, match: Expression | None, is_scoped: bool) -> Iterator[Claim]:
    entries = sample.entries
    scope = f"{entries[0].chunk.name}/" if is_scoped and entries and entries[0].chunk else ""
    if match:
        value = match.value_in(sample)
        if value is not MISSING and (key := key_text(value)):
            yield Claim(scope + clean_name(key), _BY_ID, sample.id)
        return
    ranks = {sample.id: _BY_ID}
    for member in entries:
        ext = extension(member.name)
        for name in {member.name, member.name[: -len(ext) - 1] if ext else member.name}:
            ranks[scope + name] = min(_BY_NAME, ranks.get(scope + name, _BY_NAME))
            while "/" in name:
                name = name.partition("/")[2]
                ranks.setdefault(scope + name, _BY_NAME_PART)
    yield from (Claim(key, rank, sample.id) for key, rank in ranks.items())


def match_keys(
    rows: Iterable[Row], claims: Iterable[Claim], may_share: bool, topic: str, stats: Stats
) -> Iterator[Match]:
    """`may_share`: a row may serve several samples, as when it is joined on a value."""
    by_key: defaultdict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_key[row.key].append(row)
    claimed: set[str] = set()
    best: dict[str, tuple[int, list[str]]] = {}
    for claim in claims:
        if claim.key not in by_key:
            continue
        claimed.add(claim.key)
        if may_share:
            yield Match(claim.sample_id, by_key[claim.key], [])
        elif claim.key not in best or claim.rank < best[claim.key][0]:
            best[claim.key] = claim.rank, [claim.sample_id]
        elif claim.rank == best[claim.key][0]:
            best[claim.key][1].append(claim.sample_id)
    for key, (_, ids) in best.items():
        rivals = sorted(ids)[:3] if len(ids) > 1 else []
        yield from (Match(id, by_key[key][:1] if rivals else by_key[key], rivals) for id in ids)
    for key, found in by_key.items():
        stats.note(topic, ROWS, count=len(found))
        if key not in claimed:
            stats.note(topic, UNMATCHED_ROWS, key, len(found))


def attach(sample: Sample, matches: list[Match], spec: TableSpec, topic: str, stats: Stats) -> Sample:
    """The sample with its row as a field, or with a fault."""
    stats.note(topic, MATCHED if matches else UNMATCHED_SAMPLES, None if matches else sample.id)
    if sample.fault or not (matches or spec.required):
        return sample
    rows = sorted((row for match in matches for row in match.rows), key=lambda row: row.order)
    splits = sorted({split for split in (sample.split, *(row.split for row in rows)) if split})
    fault = _fault(sample, matches, rows, splits, spec)
    if fault:
        return replace(sample, fault=fault)
    data = b"[%s]" % b", ".join(row.data for row in rows) if spec.many else rows[0].data
    if is_too_deep(data):
        return replace(sample, fault=Fault("bad_payload", f"{spec.into}: {TOO_DEEP}"))
    value = parse_json(data) if data.isascii() else json.loads(data.decode(errors="surrogateescape"))
    member = Member.holding(sample.id, spec.into, "json", data, Facts("json", value=value))
    return replace(sample, members=[*sample.members, member], split=splits[0] if splits else None)


def _fault(sample: Sample, matches: list[Match], rows: list[Row], splits: list[str], spec: TableSpec) -> Fault | None:
    if not rows:
        return Fault("missing_row", f"{spec.into}: expected a row for {spec.match or 'this sample'}, found none")
    shared = min((match for match in matches if match.rivals), key=lambda match: match.rows[0].key, default=None)
    if shared:
        detail = f"expected the key {quote(shared.rows[0].key)} to fit one sample, found {quote_some(shared.rivals)}"
        return Fault("ambiguous_row", f"{spec.into}: {detail}")
    if not spec.many and (count := len({row.data for row in rows})) > 1:
        detail = f"expected one row for {quote(rows[0].key)}, found {count:,} different ones; many: true keeps them all"
        return Fault("ambiguous_row", f"{spec.into}: {detail}")
    if len(splits) > 1:
        return Fault("conflicting_group", f"{spec.into}: expected one split, found {quote_some(splits)}")
    if spec.into in sample.fields:
        return Fault("duplicate_field", f"expected one {quote(spec.into)}, found a member and a row; set another into")
    return None
