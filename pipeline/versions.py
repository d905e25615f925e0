"""`log`, `tag`, `restore` and `prune`. They read no sample, so they run in this process and need no Beam."""

import os
from collections.abc import Mapping
from typing import Any

from tarloom.dataset.companions import with_companions
from tarloom.dataset.folder import OutputFolder
from tarloom.dataset.manifest import Manifest, no_dataset, require_manifest
from tarloom.dataset.reader import folder_at
from tarloom.dataset.versions import TAGS, VersionName, Versions, check_tag, open_version, split_version
from tarloom.errors import ConfigError, DataError
from tarloom.operations.prune import Prune
from tarloom.operations.repair import Repair
from tarloom.operations.restore import Restore
from tarloom.specs import OutputSpec
from tarloom.storage import urls
from tarloom.storage.folder import Folder
from tarloom.storage.retry import Conflict
from tarloom.storage.upload import ABSENT
from tarloom.transaction.job import Job, Outcome
from tarloom.transaction.lock import FIRST_RUN, Lock
from tarloom.transaction.plan import Planner
from tarloom.transaction.publish import finish_publication
from tarloom.transaction.steps import Transaction
from tarloom.wording import quote

Path = str | os.PathLike[str]
Options = Mapping[str, Any] | None


def log(output: Path, *, storage_options: Options = None) -> list[dict[str, Any]]:
    """Return a dict for each version that is kept, oldest first.

    It has `version`, `time`, `kind`, `samples` and `tags`. `bytes` is the size of its shards, and `extra_bytes` that of
    those which no later version has.
    """
    folder, chosen = open_version(folder_at(output, storage_options))
    if urls.scheme(folder.url) == "http":
        raise ConfigError(f"A web server gives no listing, so the versions of {folder} cannot be listed.")
    versions = Versions(folder, require_manifest(folder))
    tags, lines, counted = versions.tags(), [], set(_sizes(versions.head))
    for number, (manifest, time) in reversed(versions.all().items()):
        sizes = _sizes(manifest)
        line = {
            "version": number,
            "time": time,
            "kind": manifest.history[-1].kind if manifest.history else FIRST_RUN,
            "samples": manifest.samples,
            "tags": [name for name in tags if tags[name] == number],
            "bytes": sum(sizes.values()),
            "extra_bytes": sum(sizes[file] for file in sizes.keys() - counted),
        }
        counted.update(sizes)
        if number <= chosen.version:
            lines.append(line)
    return lines[::-1]


def _sizes(manifest: Manifest) -> dict[tuple[str, str], int]:
    return {(shard.path, shard.crc32c): shard.bytes for shard in with_companions(manifest.shards)}


def tag(
    output: Path,
    name: str,
    *,
    version: VersionName | None = None,
    delete: bool = False,
    storage_options: Options = None,
) -> int:
    """Name a version, by default the latest, or with `delete` take the name away. Return the version's number.

    `prune` keeps a version that has a tag, and `--overwrite` is refused while there is one.
    """
    check_tag(name)
    folder, manifest = open_version(folder_at(output, storage_options), version)
    folder, file = _output_at(folder).folder, f"{TAGS}/{name}"
    tagged = Versions(folder, manifest).tagged(name)
    if delete:
        if tagged is None:
            raise DataError(f"{folder} has no tag {quote(name)}.")
        folder.delete([file])
        return tagged
    if tagged == manifest.version:
        return tagged
    try:
        if tagged is not None:
            raise Conflict
        folder.write(file, b"%d" % manifest.version, ABSENT)
    except Conflict:
        raise DataError(
            f"{folder} has the tag {quote(name)} on another version. Take it away with --delete first."
        ) from None
    try:
        _check_is_kept(folder, manifest)
    except DataError:
        folder.delete([file])
        raise
    return manifest.version


def _check_is_kept(folder: Folder, manifest: Manifest) -> None:
    """Make sure that nothing deletes a version which was just tagged. Those who would look for tags under the lock."""
    holder = Lock(folder).holder()
    if holder and holder.kind in (FIRST_RUN, Prune.kind):
        raise Lock(folder).refusal(holder, has_dataset=True)
    if open_version(folder, manifest.version)[1].job != manifest.job:
        raise DataError(f"Another job has just replaced the dataset in {folder}.")


def restore(
    output: Path, version: VersionName | None = None, *, take_over: bool = False, storage_options: Options = None
) -> dict[str, Any]:
    """Commit a new version with the samples and fields of an earlier one, and return its manifest.

    Give the version as `OUTPUT@VERSION` or as `version`. Samples that were taken down do not come back.
    """
    return restore_version(folder_at(output, storage_options), version, take_over)[1].as_dict()


def restore_version(named: Folder, version: VersionName | None, take_over: bool) -> tuple[Manifest, Manifest]:
    """Return the manifests before and after."""
    folder, wanted = open_version(named, version)
    if version is None and folder == named:
        raise ConfigError(f"Say which version to restore, as in {folder}@1. See tarloom log.")
    output = _output_at(folder)
    base = _require_latest(output, take_over)
    is_restored = base.history and base.history[-1].restored == wanted.version
    if wanted.version == base.version or is_restored:
        return base, base
    return base, change_here(output, base, Restore(wanted.version), str(wanted.version))


def prune(output: Path, *, keep: int = 1, take_over: bool = False, storage_options: Options = None) -> list[int]:
    """Give up the versions that have no tag and are not among the last `keep`. Return their numbers."""
    if isinstance(keep, bool) or not isinstance(keep, int) or keep < 1:
        raise ConfigError(f"keep is a number of versions, 1 or more, not {keep!r}.")
    target = _output_at(folder_at(output, storage_options))
    base = _require_latest(target, take_over)
    before = Versions(target.folder, base).numbers()
    change_here(target, base, Prune(keep))
    return sorted(set(before) - set(Versions(target.folder, base).numbers()))


def latest_version(output: OutputFolder, *, take_over: bool = False) -> Manifest | None:
    """Return the version that a write builds on, once it is published. `take_over` gives up a stopped change."""
    if (version := split_version(output.folder)[1]) is not None:
        raise ConfigError(
            f"Only the latest version can be changed. Leave @{version} out, or restore that version first."
        )
    finish_publication(output)
    head = output.manifest()
    if head and take_over and Lock(output.folder).holder():
        # Any commit deletes the files that no version lists, and this one changes nothing else.
        return change_here(output, head, Repair(), take_over=True)
    return head


def _require_latest(output: OutputFolder, take_over: bool) -> Manifest:
    head = latest_version(output, take_over=take_over)
    if head is None:
        raise no_dataset(output.folder)
    return head


def change_here(
    output: OutputFolder, base: Manifest, planner: Planner, key: str = "", *, take_over: bool = False
) -> Manifest:
    """Carry out a change that needs no graph, and return the manifest. `key` tells it from others of its kind."""
    job = Job(report=_report, take_over=take_over).changing(base, planner.kind, key)
    return Transaction(output, planner, job).run_here()


def _report(outcome: Outcome) -> bytes:
    from tarloom.pipeline.report import render_report  # `log` and `tag` need not wait for its imports.

    return render_report(outcome)


def _output_at(folder: Folder) -> OutputFolder:
    return OutputFolder(OutputSpec.of({"path": folder.url, "storage_options": dict(folder.options)}, "output"))
