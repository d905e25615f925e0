"""Inspects datasets, Parquet and TFRecord, whose rows bring their own ids and fields."""

import tempfile
from collections.abc import Iterator, Sequence

from tarloom.fields.registry import FIELD_TYPES
from tarloom.inspection.chunk_groups import split_patterns
from tarloom.inspection.fields import describe_fields
from tarloom.inspection.findings import DatasetFindings, Tally
from tarloom.inspection.grouping import Grouping, Named, Seen, groups_of
from tarloom.inspection.split_settings import SPLIT_COLUMNS
from tarloom.inspection.summary import damage_of, extent_of, group_values, layout_of, notes_of, nothing_found
from tarloom.inspection.survey import Budget, ChunkSurvey, choose_chunks
from tarloom.model import Chunk
from tarloom.sources.record_scan import RecordScan
from tarloom.sources.settings import Needs, ScanSettings
from tarloom.specs import NamingSpec
from tarloom.storage.folder import Folder
from tarloom.wording import quote


def inspect_records(chunks: Sequence[Chunk], read_all: bool) -> DatasetFindings:
    chosen = chunks if read_all else choose_chunks(chunks)
    budget = Budget() if read_all else Budget.shared_by(chosen)
    surveys = [ChunkSurvey(chunk) for chunk in chosen]
    members = [named for survey in surveys for named in _read(survey, budget)]
    is_whole = len(chosen) == len(chunks) and all(survey.is_whole for survey in surveys)
    if not members:
        raise nothing_found(surveys, is_whole)

    # A naming rule would make a job read a dataset's shards as plain files.
    is_dataset = any(chunk.format == "dataset" for chunk in chunks)
    rule = NamingSpec(chunk_pattern=None if is_dataset else next(split_patterns(chunks), None))
    grouping, reason = Grouping.of_records(rule, members), "each row is a sample"
    if grouping.duplicates_across_chunks and not is_dataset:
        grouping = Grouping.of_records(rule.model_copy(update={"id_scope": "chunk"}), members)
        reason += ", and several files use the same ids, so their samples are kept apart"
    return DatasetFindings(
        has_records=True,
        extent=extent_of(chunks, surveys, grouping, is_whole),
        layout=layout_of(reason, grouping),
        groups=group_values(grouping),
        fields=describe_fields(grouping, has_records=True),
        are_all_fields_known=is_whole,
        duplicates=Tally.of([duplicate.seen.name for duplicate in grouping.duplicates]),
        damage=damage_of(surveys),
        notes=notes_of(surveys),
        doubts=list(_doubts(grouping)),
    )


def _read(survey: ChunkSurvey, budget: Budget) -> list[Named]:
    """Return the members of a chunk's first rows, as a job's scan gives them, and fill in its survey."""
    found, size, settings = [], 0, ScanSettings(required=Needs(types=frozenset(FIELD_TYPES)))
    with tempfile.TemporaryDirectory(prefix="tarloom-") as staging:
        scan = RecordScan(survey.chunk, settings, settings.required, Folder(staging), lambda done: None)
        for batch in scan.batches():
            for member in batch.to_members():
                seen = Seen(survey.chunk, member.name, member.size, member.facts)
                found.append(Named(seen, member.id, member.field, member.ext, member.groups))
                size += member.size
            # Some rows may come in several batches. All of them are there once the scan has counted no more.
            is_complete = len(found) == scan.stats.counts["members_read"] - scan.stats.counts["members_skipped"]
            if is_complete and budget.members and budget.unpacked:
                survey.is_whole = len(found) < budget.members and size < budget.unpacked
                if not survey.is_whole:
                    survey.share = min(1.0, size / survey.chunk.blob.size)
                    break
    survey.members = [named.seen for named in found]
    for note in scan.stats.notes:
        if note.kind == "damage":
            survey.damage.append(f"at offset {note.offset}: {note.detail}")
        else:
            survey.notes.append(note.detail)
    return found


def _doubts(grouping: Grouping) -> Iterator[str]:
    if grouping.duplicates:
        yield (
            f"Several rows have the id {quote(grouping.duplicates[0].id)}, and a job rejects such samples. "
            "Name a column of unique ids with --set input.id_column=NAME."
        )
    has_splits = any("split" in groups_of(sample) for sample in grouping.samples.values())
    if not has_splits and (columns := sorted(SPLIT_COLUMNS & grouping.fields.keys())):
        yield f"The column {quote(columns[0])} may hold the split. If so, name it in split_from."
