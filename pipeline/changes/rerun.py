"""`tarloom run` without `--append`, on a dataset that has been changed. It repairs, and undoes no change."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from tarloom.changes.claim import claimed, refusal, unfinished_changes
from tarloom.changes.indexes import bad_contents
from tarloom.changes.repair import repair_indexes
from tarloom.changes.transaction import Transaction, write_for_readers
from tarloom.dataset.companions import with_companions
from tarloom.dataset.folder import OutputFolder
from tarloom.dataset.manifest import Manifest
from tarloom.dataset.verify import bad_files, bad_shards
from tarloom.dataset.versions import is_among, versions_of
from tarloom.errors import ConfigError, DataError, TarloomWarning
from tarloom.pipeline.changes.append import only_chunks
from tarloom.pipeline.changes.session import Session, Stage
from tarloom.pipeline.flags import Flags
from tarloom.pipeline.graph import chosen_samples
from tarloom.pipeline.listing import Listing
from tarloom.pipeline.map_step import map_step
from tarloom.pipeline.report import render_report
from tarloom.pipeline.runners.runner import Runner
from tarloom.sharding.plan import Job
from tarloom.transforms.changes.repair import RepairShards
from tarloom.wording import quote_some

_KEY = "repair"
_PLACES = ("input", "sources", "output", "staging", "max_rejected")


def _has_written(listing: Listing, manifest: Manifest) -> bool:
    """Whether this job began the dataset or was appended to it, or has the settings and all inputs of both."""
    appends = {change.key for change in manifest.history if change.kind == "append"}
    if listing.job_id in appends or listing.is_job(replace(manifest, job=manifest.first_job)):
        return True
    # Each append may have been given its own chunks alone.
    given, read = listing.config.public(), versions_of(manifest.inputs)
    outputs = [config.get("output", {}) | {"path": None} for config in (given, manifest.config)]
    is_alike = _without_places(given) == _without_places(manifest.config) and outputs[0] == outputs[1]
    return bool(appends) and is_alike and all(is_among(blob, read) for blob in listing.blobs)


def rerun(listing: Listing, runner: Runner, flags: Flags) -> tuple[Manifest, set[str]]:
    """Write the files that are missing or damaged again. Return the manifest, and the paths of the bad shards."""
    spec = listing.config.output
    if any(change.kind != "repair" for change in unfinished_changes(spec)):
        raise refusal(spec, may_take_over=False)
    session = Session.open("repair", _KEY, listing.config, runner, flags)
    folder, before = session.old
    if not _has_written(listing, before):
        raise DataError(
            f"{folder} holds the dataset of another job: its inputs or settings differ."
            f"{listing.describe_changed(before)} Add new chunks with --append, choose another output.path, or replace "
            "it with --overwrite."
        )
    if keys := [f"output.{key}" for key, has in before.reader_indexes.items() if getattr(spec, key) != has]:
        raise ConfigError(
            f"{' and '.join(keys)} cannot be switched after a change. Use the dataset as the input of a new job."
        )
    checksums = flags.repair or bool(unfinished_changes(spec))
    bad = set(bad_shards(folder, before, checksums=checksums))
    suspects = [shard for shard in with_companions(before.shards) if shard.path in bad]
    damaged = bad_contents(folder, before, suspects, checksums=checksums)
    if companions := sorted(damaged.keys() - {shard.path for shard in before.shards}):
        raise DataError(
            f"{folder} has damaged companions, which this job did not write: {quote_some(companions)}. Restore them "
            "from a copy, or give all samples their fields again with tarloom add-fields."
        )
    for revision in sorted({shard.revision for shard in before.shards if shard.path in damaged}):
        numbers = [n for n, shard in enumerate(before.shards) if shard.path in damaged and shard.revision == revision]
        _repair_shards(session, _as_at(listing, before, revision, numbers), numbers)
        session = Session.open("repair", _KEY, listing.config, runner, flags)

    manifest, job = session.old.manifest, Job(report=render_report)
    if bad - damaged.keys() or unfinished_changes(spec):
        change = Transaction.on(spec, manifest, "repair", _KEY)
        with claimed(change, manifest, take_over=False):
            manifest = repair_indexes(change, bad - damaged.keys(), job)
    elif bad_files(folder, manifest, contents=flags.repair):
        write_for_readers(OutputFolder(spec), manifest, job)
    if lost := bad_files(folder, manifest, contents=False):
        _warn(f"After a change, these cannot be written again: {quote_some(lost)}.")
    if differing := [
        new.path for new, old in zip(manifest.shards, before.shards, strict=True) if new.crc32c != old.crc32c
    ]:
        _warn(f"{quote_some(differing)} hold the same ids as before, in other bytes.")
    return manifest, bad


def _repair_shards(session: Session, listing: Listing, numbers: list[int]) -> None:
    def graph(stage: Stage) -> None:
        samples = chosen_samples(stage.begin, listing, stage.ledger)
        if listing.config.map:
            samples |= map_step(listing, stage.ledger)
        samples | RepairShards(stage.change, session.old, numbers, stage.ledger)

    session.run(listing, graph, listing)


def _as_at(listing: Listing, manifest: Manifest, revision: int, numbers: list[int]) -> Listing:
    """Return the job that wrote some shards, without the steps that choose among samples: the index has chosen."""
    settings = manifest.history[revision - 1].config if revision else manifest.config
    inputs = versions_of(each for each in manifest.inputs if each.revision == revision)
    own = only_chunks(listing, lambda chunk: is_among(chunk.blob, inputs))
    if not own.chunks or _without_places(settings) != _without_places(listing.config.public()):
        paths = quote_some(manifest.shards[number].path for number in numbers)
        writer = f"change {revision} in the manifest's history" if revision else "the dataset's first job"
        raise DataError(f"{paths} came from {writer}. Run that command with --repair, and without --append.")
    sources = {name: source.model_copy(update={"weight": None}) for name, source in own.config.sources.items()}
    config = own.config.model_copy(update={"dedupe": None, "sample": None, "sources": sources})
    return dataclasses.replace(own, config=config)


def _without_places(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _PLACES}


def _warn(message: str) -> None:
    warnings.warn(message, TarloomWarning, stacklevel=1)
