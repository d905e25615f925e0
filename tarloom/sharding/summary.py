"""Fills the stats with what is written, and turns the finished stats into the manifest's terms."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter

from tarloom.dataset.manifest import Kind, TableReport
from tarloom.fields.probe import is_gzipped, type_by_extension
from tarloom.model import DEFAULT_SPLIT, FieldInfo, Member
from tarloom.payloads.fetch import is_remote
from tarloom.runtime.stats import MAX_FIELDS, MAX_PREVIEWS, FieldSummary, Stats, histogram_bin
from tarloom.samples import join
from tarloom.samples.splits import WRITTEN_BY_SPLIT, split_warnings
from tarloom.sharding.boundaries import Sized
from tarloom.sharding.payload_shuffle import SMALL
from tarloom.specs import Fields
from tarloom.wording import plural, quote_some

SAMPLE_SIZE = "sample size"


def count_written(items: Sequence[Sized], stats: Stats, counts_remote_bytes: bool) -> None:
    samples = [item.sample for item in items]
    stats.counts["samples_written"] += len(samples)
    stats.topics[WRITTEN_BY_SPLIT].update([sample.split or DEFAULT_SPLIT for sample in samples])
    for size, count in Counter([item.size for item in items]).items():
        stats.histograms[SAMPLE_SIZE][histogram_bin(size)] += count
    bounded = [sample for sample in samples if len(sample.members) <= MAX_FIELDS]
    stats.add_previews(heapq.nsmallest(MAX_PREVIEWS, bounded, key=attrgetter("position")))
    by_field = defaultdict(list)
    for sample in samples:
        for member in sample.members:
            by_field[member.field].append(member)
    stats.counts["members_written"] += sum(len(sample.entries) for sample in samples)
    stats.add_fields({field: _summarise(own) for field, own in by_field.items()})
    if counts_remote_bytes:
        small = (member for own in by_field.values() for member in own if member.size < SMALL)
        stats.counts["small_remote_bytes"] += sum(member.size for member in small if is_remote(member))


def _summarise(members: list[Member]) -> FieldSummary:
    facts = [member.facts for member in members if member.facts]
    summary = FieldSummary(
        len(members), sum([m.size for m in members]), {f.type for f in facts}, {m.ext for m in members}
    )
    if len(facts) < len(members):
        summary.types.add("")
    if summary.types & {"npy", "image", "audio"}:
        summary.dtypes = {f.dtype for f in facts if f.dtype}
        for shape in {f.shape for f in facts if f.shape is not None}:
            summary.add_shape(shape)
    if "class" in summary.types:
        summary.labels = {f.value for f in facts if f.type == "class"}
        summary.exts = {"cls"}
    return summary


def field_infos(stats: Stats, declared: Fields) -> dict[str, FieldInfo]:
    """In the config's order, and then by name."""
    names = [name for name in declared if name in stats.fields] + sorted(set(stats.fields) - set(declared))
    return {name: _field_info(stats.fields[name], declared[name].shape if name in declared else None) for name in names}


def _field_info(summary: FieldSummary, declared_shape: Sequence[int | str | None] | None) -> FieldInfo:
    is_checked = "" not in summary.types
    types = summary.types - {""}
    if not is_checked:  # A map's new values may be checked, beside unchanged members of the same type that are not.
        guessed = {None if is_gzipped(ext) else type_by_extension(ext) for ext in summary.exts}
        types |= {(guessed.pop() if len(guessed) == 1 else None) or "bytes"}
    info = FieldInfo(
        min(types) if len(types) == 1 else "mixed", is_checked, sorted(summary.exts), summary.samples, summary.size
    )
    if not is_checked:
        return info
    info.dtype = ", ".join(sorted(summary.dtypes)) or None
    if len(summary.shapes) == 1:
        (shape,) = summary.shapes.values()
        # A size that the config lets vary does so in the schema too, even if these samples agree on it.
        wanted = declared_shape if declared_shape is not None and len(declared_shape) == len(shape) else shape
        info.shape = [size if isinstance(given, int) else None for size, given in zip(shape, wanted, strict=True)]
    if summary.labels:
        are_numbers = all(re.fullmatch(r"-?[0-9]{1,18}", label) for label in summary.labels)
        info.classes = sorted(summary.labels, key=lambda label: (int(label) if are_numbers else 0, label))
    return info


def kind_of(stats: Stats, topic: str, kind: str) -> Kind:
    return Kind(stats.topics[topic][kind], stats.examples.get((topic, kind), []))


def table_topic(into: str) -> str:
    return f"table {into}"


def table_reports(stats: Stats) -> list[TableReport]:
    return [
        TableReport(
            topic.removeprefix(table_topic("")),
            counts[join.ROWS],
            counts[join.MATCHED],
            kind_of(stats, topic, join.UNMATCHED_ROWS),
            kind_of(stats, topic, join.UNMATCHED_SAMPLES),
        )
        for topic, counts in sorted(stats.topics.items())
        if topic.startswith(table_topic(""))
    ]


def warnings_of(stats: Stats, declared: Fields) -> list[str]:
    lines = []
    for message in sorted(stats.topics["warnings"]):
        examples = stats.examples.get(("warnings", message))
        lines.append(f"{message}: {quote_some(examples[:3])}" if examples else message)
    for doubt, count in sorted(stats.topics["filter"].items()):
        lines.append(f"In the filter, {doubt} in {plural(count, 'sample')}, which made the comparison false")
    for key, count in sorted(stats.topics["unknown ids"].items()):
        some = quote_some(stats.examples["unknown ids", key][:3])
        lines.append(f"{key} lists {plural(count, 'id')} that no sample has, such as {some}")
    for value, count in sorted(stats.topics["split by hash"].items()):
        some = quote_some(stats.examples["split by hash", value][:3])
        lines.append(f"split_from: {value} is missing in {plural(count, 'sample')}, so splits chose for {some}")
    lines += split_warnings(stats)
    for table in table_reports(stats):
        if table.samples_without_row.count and not table.samples_matched:
            lines.append(f"No sample has a row in the table {table.into}. Check its key")
    if stats.counts["samples_written"] and len(stats.fields) <= MAX_FIELDS:
        absent = (name for name in declared if name not in stats.fields)
        lines += [f"No sample that is written has the field {name}. Check its name and its from" for name in absent]
    return lines
