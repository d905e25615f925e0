"""Runs a job from start to end."""

import os
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

from tarloom.changes.claim import unfinished_changes
from tarloom.dataset.folder import OutputFolder
from tarloom.dataset.manifest import Manifest, require_manifest
from tarloom.dataset.ownership import BACKUPS
from tarloom.dataset.verify import bad_files, bad_shards
from tarloom.errors import ConfigError, DataError, StorageError, TarloomWarning
from tarloom.pipeline import work_folders
from tarloom.pipeline.changes.append import append
from tarloom.pipeline.changes.rerun import rerun
from tarloom.pipeline.changes.session import Changed
from tarloom.pipeline.cli.terminal import show_progress
from tarloom.pipeline.config import Config
from tarloom.pipeline.config.file import ConfigLike, load_config
from tarloom.pipeline.flags import Flags
from tarloom.pipeline.graph import resharded
from tarloom.pipeline.listing import Listing
from tarloom.pipeline.runners.runner import OptionsLike, Runner
from tarloom.sharding.dry_run import DryRun
from tarloom.storage import urls
from tarloom.transforms.ledger import ledger_with
from tarloom.wording import quote_some


@dataclass(frozen=True)
class Result:
    manifest: Manifest | None
    """None if the runner only wrote a template."""
    dry_run: DryRun | None = None
    was_finished: bool = False
    repaired: frozenset[str] = frozenset()
    """The shards of a finished job that were written again."""
    inputs: Sequence[str] = ()
    """What was taken of each input."""
    appended: Changed | None = None


def run(
    config: ConfigLike,
    options: OptionsLike = None,
    *,
    workers: int | None = None,
    overwrite: bool = False,
    repair: bool = False,
    append: bool = False,
    take_over: bool = False,
    dry_run: bool = False,
    max_chunks: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Run the whole job and return its manifest.

    `config` is a dict, a file or a shipped config's name. `options` are Beam's, as `PipelineOptions`, flags or a dict.
    The other arguments are the flags of `tarloom run`. A dry run returns the planned manifest.
    """
    cache = os.fspath(cache_dir) if cache_dir else None
    flags = Flags(overwrite, repair, dry_run, max_chunks, cache, progress, append, take_over)
    with Runner(options, workers) as runner:
        result = run_job(load_config(config), runner, flags)
    if result.dry_run and result.dry_run.stop:
        raise DataError(result.dry_run.stop)
    return result.manifest.as_dict() if result.manifest else {}


def run_job(config: Config, runner: Runner, flags: Flags) -> Result:
    if flags.take_over and not flags.append:
        raise ConfigError("--take-over goes with --append. To replace a dataset, use --overwrite.")
    if flags.append and (flags.overwrite or flags.repair):
        raise ConfigError("--append goes with neither --overwrite nor --repair.")
    if flags.append and _has_dataset(config):
        appended = append(_list_inputs(config, flags), runner, flags)
        return Result(appended.manifest, appended.dry_run, appended=appended)
    if flags.dry_run:
        listing = _list_inputs(config, flags)
        plan = dry_run_of(listing, runner, flags)
        return Result(plan.manifest, plan, inputs=listing.summaries)
    output = OutputFolder(config.output)
    listing = _list_inputs(config, flags)
    workspace = work_folders.workspace_for(config, runner.is_local)
    finished = output.manifest()
    if not flags.overwrite and ((finished and finished.history) or unfinished_changes(config.output)):
        manifest, repaired = rerun(listing, runner, flags)
        return Result(manifest, was_finished=not repaired, repaired=frozenset(repaired), inputs=listing.summaries)
    if finished and "remove" in finished.filtered:
        _warn("--overwrite starts anew, so removed samples come back unless drop_ids lists them.")
    # A folder keeps the id that it was finished under, also while a repair has withdrawn its manifest.
    earlier = finished or output.previous_manifest()
    is_same_job = earlier is not None and listing.is_job(earlier)
    job_id = earlier.job if earlier and is_same_job else listing.job_id
    if finished and not is_same_job:  # The first release could give another job this very id.
        if not flags.overwrite:
            raise output.other_dataset_error(listing.describe_changed(finished))
        finished = None
    output.check_free(job_id, flags.overwrite)

    bad: set[str] = set()
    backups = output.backups()
    if finished:
        bad = set(bad_shards(output.folder, finished, checksums=flags.repair))
        lacks_index = any(getattr(config.output, key) != has for key, has in finished.reader_indexes.items())
        lacks_files = bad_files(output.folder, finished, contents=flags.repair)
        if not (bad or lacks_index or lacks_files) and not output.has_conflicting_job(job_id):
            # The last run may have been cut off just after its commit. The dataset is whole even if this fails, as it
            # does on a read-only disk.
            with suppress(StorageError):
                output.clean_up(finished)
                if workspace.staging:
                    workspace.staging.clear()
            return Result(finished, was_finished=True, inputs=listing.summaries)
        output.reopen(finished, bad.union(lacks_files))

    with work_folders.run_folder(config, runner.is_local) as folder:
        workspace = work_folders.for_run(workspace, folder, runner.is_local, flags.cache_dir)
        context = work_folders.context_for(
            listing, workspace if runner.waits else replace(workspace, progress=None, lists=output.state / "template")
        )
        job = replace(context.job, id=job_id, is_repeatable=context.job.is_repeatable and is_same_job)
        ledger = ledger_with(replace(context, job=job))
        with show_progress(workspace.progress if flags.progress else None, listing):
            runner.run(lambda begin: resharded(begin, listing, ledger, flags.overwrite), listing, workspace)
    if not runner.waits:
        return Result(None)
    manifest = require_manifest(output.folder)
    if manifest.job != job_id:
        raise DataError(f"Another job has replaced the dataset in {output.folder}. Run one job a folder.")
    if new := sorted(output.backups() - backups):
        _warn(f"Replaced files that may have been edited. Copies are in {output.state}/{BACKUPS}: {quote_some(new)}.")
    if finished:
        before = {(shard.path, shard.crc32c) for shard in finished.shards}
        if changed := [shard.path for shard in manifest.shards if (shard.path, shard.crc32c) not in before]:
            _warn(f"The job now gives other bytes than when it was finished, so {quote_some(changed)} changed.")
            bad.update(changed)
    return Result(manifest, repaired=frozenset(bad), inputs=listing.summaries)


def _has_dataset(config: Config) -> bool:
    output = OutputFolder(config.output)
    if output.manifest() or unfinished_changes(config.output):
        return True
    _warn(f"{output.folder} has no dataset to append to, so this job writes one.")
    return False


def _list_inputs(config: Config, flags: Flags) -> Listing:
    return Listing.of(config, flags.max_chunks, [urls.absolute(flags.cache_dir)] if flags.cache_dir else [])


def _warn(message: str) -> None:
    warnings.warn(message, TarloomWarning, stacklevel=1)


def dry_run_of(listing: Listing, runner: Runner, flags: Flags) -> DryRun:
    config = listing.config
    with ExitStack() as stack:
        folder = stack.enter_context(work_folders.run_folder(config, runner.is_local))
        workspace = stack.enter_context(work_folders.passing_workspace(config, folder))
        workspace = work_folders.for_run(workspace, folder, runner.is_local, flags.cache_dir)
        if config.output.path is None:  # A plan needs no place.
            output = config.output.model_copy(update={"path": folder.url})
            listing = replace(listing, config=config.model_copy(update={"output": output}))
        context = work_folders.context_for(listing, workspace)
        ledger = ledger_with(replace(context, job=replace(context.job, dry_run=folder)))
        with show_progress(workspace.progress if flags.progress else None, listing):
            runner.run(lambda begin: resharded(begin, listing, ledger, overwrite=False), listing, workspace)
        return DryRun.stored_in(folder)
