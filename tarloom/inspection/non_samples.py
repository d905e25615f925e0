"""Tells the files that describe a dataset, such as its tables and its README, from its samples."""

import re

from tarloom.inspection.evidence import is_split_name
from tarloom.inspection.grouping import Grouping, Seen
from tarloom.inspection.templates import stem_of
from tarloom.names import extension

TABLE_ENDINGS = frozenset(("csv", "tsv", "tab", "txt", "json", "jsonl", "ndjson", "parquet", "lst", "list"))
_DOCUMENT_ENDINGS = TABLE_ENDINGS | {
    "",
    "md",
    "rst",
    "pdf",
    "html",
    "py",
    "sh",
    "yaml",
    "yml",
    "xml",
    "log",
    "db",
    "ini",
}


def ending_of(name: str) -> str:
    return extension(name).removesuffix(".gz")


def lone_files(grouping: Grouping) -> list[Seen]:
    """Return the files outside the main field that share a sample with no other. Any of them may be a table."""
    main = _main_field(grouping)
    alone = (sample for sample in grouping.samples.values() if len(sample) == 1 and main not in sample)
    return [*grouping.unmatched, *(named.seen for sample in alone for named in sample.values())]


def non_sample_fields(grouping: Grouping, tables: set[Seen]) -> set[str]:
    """Return the fields that are never part of a sample: those of tables, and small ones of documentation."""
    main = _main_field(grouping)
    excluded = set()
    for field, members in grouping.fields.items():
        # Lists such as train.txt, kept in several folders, pair with each other but never with the main field.
        if any(main in grouping.samples[named.id] for named in members):
            continue
        unexplained = sum(not _is_split_list(named.seen.name) for named in members)
        is_small = unexplained <= max(3, len(grouping.fields[main]) / 20)
        is_document = all(ending_of(named.seen.name) in _DOCUMENT_ENDINGS for named in members)
        if (is_small and is_document) or all(named.seen in tables for named in members):
            excluded.add(field)
    return excluded


def sample_members(grouping: Grouping) -> list[Seen]:
    """Return the members that a rule has to fit, judged before any table is read."""
    endings = {field: ending_of(members[0].seen.name) for field, members in grouping.fields.items()}
    # A plain .txt or .json may be anything, but a .csv or a .trans.txt that stands alone is a table.
    fields = [
        f for f, ending in endings.items() if ending in TABLE_ENDINGS and (f != ending or f not in ("txt", "json"))
    ]
    excluded = non_sample_fields(grouping, {named.seen for field in fields for named in grouping.fields[field]})
    return [named.seen for field, members in grouping.fields.items() if field not in excluded for named in members]


def _is_split_list(name: str) -> bool:
    return is_split_name(stem_of(name).rpartition("_")[2])


def _main_field(grouping: Grouping) -> str:
    def weight(field: str) -> float:
        members = grouping.fields[field]
        is_document = ending_of(members[0].seen.name) in _DOCUMENT_ENDINGS and not grouping.paired[field]
        return len(members) / (5 if is_document else 1)

    return max(grouping.fields, key=weight, default="")


def is_documentation(name: str) -> bool:
    """Whether the file is a README, a licence or the like."""
    return bool(re.search(r"(?:^|/)(?:readme|licen[cs]e|copying|changelog|citation)(?:\.(?:txt|md|rst))?$", name, re.I))
