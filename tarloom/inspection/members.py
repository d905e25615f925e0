"""Inspects archives and loose files: reads a part of them, infers the layout and describes it."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from tarloom.inspection import non_samples, table_sources
from tarloom.inspection.chunk_groups import with_groups_of_chunks
from tarloom.inspection.doubts import find_doubts
from tarloom.inspection.evidence import numbered_fields
from tarloom.inspection.fields import describe_fields
from tarloom.inspection.findings import DatasetFindings, Tally
from tarloom.inspection.grouping import Grouping, Seen
from tarloom.inspection.groups import with_lookahead
from tarloom.inspection.key_index import KeyIndex
from tarloom.inspection.readings import Reading, best_readings
from tarloom.inspection.rules import simplest_rule, without_names
from tarloom.inspection.split_settings import split_settings
from tarloom.inspection.summary import damage_of, extent_of, group_values, layout_of, notes_of, nothing_found
from tarloom.inspection.survey import ChunkSurvey, Survey, survey_chunks
from tarloom.inspection.tables import Tables
from tarloom.model import Chunk
from tarloom.specs import NamingSpec

_UNSEEN_FIELDS = "The part that was not read may hold other fields or tables, and so change the layout. Try --all."


def inspect_members(
    chunks: Sequence[Chunk], paths: list[str], options: dict[str, Any], read_all: bool
) -> DatasetFindings:
    found = survey_chunks(chunks, read_all=read_all)
    surveys, members, is_whole = found.chunks, found.members, found.is_whole
    if not members:
        raise nothing_found(surveys, is_whole)
    descriptions = non_samples.descriptions(members)
    named = [seen for seen in members if seen not in descriptions]

    def rule_of(reading: Reading) -> NamingSpec:
        rule = simplest_rule(reading, named, is_whole=is_whole)
        grouping = Grouping(rule, non_samples.sample_members(Grouping(rule, named)))
        without_samples = {survey.chunk for survey in surveys} - {seen.chunk for seen in grouping.members}
        rule = with_groups_of_chunks(grouping, [chunk for chunk in chunks if chunk not in without_samples] or chunks)
        return without_names(rule, grouping.fields.keys(), descriptions)

    def read_as(reading: Reading) -> tuple[Grouping, Tables]:
        everything = Grouping(rule_of(reading), named)
        return everything, _find_tables(everything, descriptions, found, paths, options, read_all)

    best, other, plain = best_readings(named, is_whole=is_whole)
    everything, tables = read_as(best)
    if best is not plain and any(non_samples.may_be_table(seen.name) for seen in everything.paired_members):
        apart, lists = read_as(plain)
        if _takes_lists_for_fields(everything, lists):
            best, other, everything, tables = plain, None, apart, lists
    joined = tables.members
    unused = non_samples.non_sample_fields(everything, joined)
    left_out = {member.seen for field in unused for member in everything.fields[field]} | set(everything.unmatched)
    left_out |= descriptions | {named.seen for named in everything.duplicates if named.field in unused}
    strays = [seen for seen in members if seen in left_out and seen not in joined]
    rule = everything.rule
    for piece in tables.pieces.values():
        rule = with_lookahead(rule, f"(?={piece.regex}|)")
    grouping = Grouping(rule, _complete_members(everything, surveys, left_out | joined))
    chunk_counts = (len({each.seen.chunk.url for each in sample.values()}) for sample in grouping.samples.values())
    are_all_fields_known = is_whole or (_are_interleaved(grouping, surveys) and not numbered_fields(grouping))
    fields, splits = describe_fields(grouping), split_settings(tables)

    findings = DatasetFindings(
        extent=extent_of(chunks, surveys, grouping, is_whole),
        nested=found.nested,
        layout=layout_of(best.evidence.reason, grouping),
        other_layout=layout_of(other.evidence.reason, Grouping(rule_of(other), named)) if other else None,
        samples_spanning_chunks=sum(count > 1 for count in chunk_counts),
        groups=group_values(grouping),
        fields=fields,
        are_all_fields_known=are_all_fields_known,
        tables=tables.findings,
        strays=Tally.of([seen.name for seen in strays]),
        duplicates=Tally.of([duplicate.seen.name for duplicate in grouping.duplicates]),
        junk=Tally.of([name for survey in surveys for name in survey.junk]),
        unreadable=Tally.of([name for survey in surveys for name in survey.unreadable]),
        damage=damage_of(surveys),
        notes=notes_of(surveys) + ([] if are_all_fields_known else [_UNSEEN_FIELDS]),
        settings=splits.settings,
    )
    has_splits = bool(
        tables.index.splits or splits.settings or any(t.rows.candidate.gives_splits for t in tables.joined)
    )
    findings.doubts = [*find_doubts(findings, grouping, strays, has_splits), *tables.doubts, *splits.doubts]
    if best.template is None and not is_whole:
        findings.doubts.append("The rules name the folders that were seen, and skip any others. Try --all.")
    return findings


def _find_tables(
    grouping: Grouping,
    descriptions: set[Seen],
    found: Survey,
    paths: list[str],
    options: dict[str, Any],
    read_all: bool,
) -> Tables:
    with ExitStack() as stack:
        lone = descriptions.union(non_samples.lone_files(grouping))
        in_order = (seen for seen in found.members if seen in lone)
        candidates = list(table_sources.find_in_chunks(in_order, found.members, found.budget, stack))
        index = KeyIndex(
            grouping, non_samples.non_sample_fields(grouping, {seen for c in candidates for seen in c.members})
        )
        candidates += table_sources.find_beside_chunks([survey.chunk for survey in found.chunks], paths, options, stack)
        tables = Tables(index, set(grouping.fields), found.is_whole, read_all)
        tables.examine(candidates)
    return tables


def _takes_lists_for_fields(grouping: Grouping, tables: Tables) -> bool:
    """Whether a rule pairs files with what is rather a table of samples, such as the transcripts of a chapter."""
    paired = set(grouping.paired_members)
    for table in tables.joined:
        candidate = table.rows.candidate
        is_delimited = non_samples.ending_of(candidate.files[0].place) in ("csv", "tsv")
        is_list = is_delimited or table.findings.samples_matched > len(candidate.readable)
        if is_list and 2 * len(paired.intersection(candidate.members)) > len(candidate.files):
            return True
    return False


def _complete_members(grouping: Grouping, surveys: Sequence[ChunkSurvey], left_out: set[Seen]) -> list[Seen]:
    """Return the members but for `left_out` and the last sample of a partly read chunk, which may be incomplete."""
    last = {survey.members[-1] for survey in surveys if not survey.is_whole and len(survey.members) > 20}
    cut = [each for each in grouping.samples.values() if any(named.seen in last for named in each.values())]
    left_out = left_out | {named.seen for each in cut for named in each.values()}
    return [seen for survey in surveys for seen in survey.members if seen not in left_out]


def _are_interleaved(grouping: Grouping, surveys: Sequence[ChunkSurvey]) -> bool:
    """Whether the part that was read likely shows every field. Not if a chunk holds one field after another."""
    field_of = {named.seen: field for field, members in grouping.fields.items() for named in members}
    for survey in surveys:
        fields = [field_of[seen] for seen in survey.members if seen in field_of]
        third = len(fields) // 3
        if not survey.is_whole and (len(set(fields)) < 2 or set(fields[:third]) != set(fields[-third:])):
            return False
    return bool(grouping.paired)
