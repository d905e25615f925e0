"""What every change does around its graph: find the dataset, claim it, run, and read the outcome."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from apache_beam.pvalue import PBegin

from tarloom.changes.claim import claimed, finish_committed, last_committed
from tarloom.changes.remove import describe_not_found
from tarloom.changes.transaction import Transaction
from tarloom.dataset.folder import OutputFolder
from tarloom.dataset.manifest import Change, ChangeKind, Manifest, require_manifest
from tarloom.errors import ConfigError, DataError, TarloomWarning
from tarloom.pipeline import work_folders
from tarloom.pipeline.cli.terminal import show_progress
from tarloom.pipeline.config import Config
from tarloom.pipeline.flags import Flags
from tarloom.pipeline.listing import Listing
from tarloom.pipeline.runners.runner import Runner
from tarloom.sharding.dry_run import DryRun
from tarloom.storage.folder import Folder
from tarloom.transforms.changes.old_samples import OldSamples
from tarloom.transforms.ledger import Ledger, ledger_with


class Changed(NamedTuple):
    manifest: Manifest
    """As it is now, or in a dry run as it would be."""
    entry: Change | None = None
    """What was done. None if there was nothing to do."""
    was_finished: bool = False
    dry_run: DryRun | None = None

    def as_dict(self) -> dict[str, Any]:
        """Return the manifest for a caller of the public functions, who gets what was not done as warnings."""
        if self.dry_run and self.dry_run.stop:
            raise DataError(self.dry_run.stop)
        if self.entry and self.entry.not_found:
            warnings.warn(describe_not_found(self.entry.not_found), TarloomWarning, stacklevel=3)
        return self.manifest.as_dict()


class Stage(NamedTuple):
    """What a change builds its graph from."""

    begin: PBegin
    change: Transaction
    ledger: Ledger
    run_folder: Folder


@dataclass(frozen=True)
class Session:
    kind: ChangeKind
    key: str
    old: OldSamples
    runner: Runner
    flags: Flags

    @classmethod
    def open(cls, kind: ChangeKind, key: str, config: Config, runner: Runner, flags: Flags) -> "Session":
        """Find the dataset, and finish this change if it was stopped after its commit."""
        if not runner.waits:
            raise ConfigError("A change cannot be made a template, since it is planned for the dataset as it is now.")
        folder = OutputFolder(config.output).folder
        manifest = require_manifest(folder) if flags.dry_run else last_committed(config.output)
        if not flags.dry_run:
            staging = work_folders.workspace_for(config, runner.is_local).staging
            finish_committed(config.output, manifest, None if flags.take_over else key, staging)
        return cls(kind, key, OldSamples(folder, manifest), runner, flags)

    def finished_before(self) -> Changed | None:
        """Return the outcome if this very change was the dataset's last."""
        manifest = self.old.manifest
        last = next((change for change in reversed(manifest.history) if change.kind != "repair"), None)
        if last and (last.kind, last.key) == (self.kind, self.key):
            return Changed(manifest, last, was_finished=True)
        return None

    def run(self, listing: Listing, graph: Callable[[Stage], object], scanned: Listing) -> Changed:
        """Run the graph. `listing` has all that it reads, and `scanned` what the progress counts as its scan."""
        config, runner, flags, base = listing.config, self.runner, self.flags, self.old.manifest
        change = Transaction.on(config.output, base, self.kind, self.key)
        with ExitStack() as stack:
            if not flags.dry_run:
                stack.enter_context(claimed(change, base, flags.take_over))
            folder = stack.enter_context(work_folders.run_folder(config, runner.is_local))
            if flags.dry_run:
                workspace = stack.enter_context(work_folders.passing_workspace(config, folder))
            else:
                workspace = work_folders.workspace_for(config, runner.is_local)
            workspace = work_folders.for_run(workspace, folder, runner.is_local, flags.cache_dir)
            context = work_folders.context_for(listing, workspace)
            job = replace(context.job, id=change.job, dry_run=folder if flags.dry_run else None)
            ledger = ledger_with(replace(context, job=job))
            with show_progress(workspace.progress if flags.progress else None, scanned):
                runner.run(lambda begin: graph(Stage(begin, change, ledger, folder)), listing, workspace)
            if flags.dry_run:
                plan = DryRun.stored_in(folder)
                return Changed(plan.manifest, plan.manifest.history[-1], dry_run=plan)
            manifest = last_committed(config.output)
            if manifest.job == base.job:  # It found nothing to change, and has left its plan to say so.
                return Changed(manifest, DryRun.stored_in(folder).manifest.history[-1])
        entries = (entry for entry in manifest.history if (entry.previous_job, entry.key) == (base.job, self.key))
        if (entry := next(entries, None)) is None:
            raise DataError(f"Another job has replaced the dataset in {self.old.folder}. Run one job a folder.")
        return Changed(manifest, entry)


def for_dataset(config: Config, manifest: Manifest, *, layout: bool = True) -> Config:
    """Return the config with the dataset's format, in place of any settings of its own for the shards."""
    settings = {key: getattr(config.output, key) for key in ("path", "storage_options")}
    settings |= {
        "format": manifest.format,
        "compress": manifest.compress,
        "layout": manifest.layout if layout else None,
    }
    settings["fsync"] = config.output.fsync or bool(manifest.config.get("output", {}).get("fsync"))
    return config.model_copy(update={"output": type(config.output).of(settings, "output")})
