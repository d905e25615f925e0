"""Lets one change at a time work on a dataset.

A change is a job whose id follows from the dataset's and from what is asked. It claims the folder as any job does,
but before it reads. `.tarloom/changes/JOB/note` marks it as unfinished until its last file is cleaned up.
"""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
from msgspec import Struct

from tarloom.changes.transaction import NOTE, Transaction
from tarloom.dataset.folder import OutputFolder
from tarloom.dataset.manifest import MANIFEST, ChangeKind, Manifest, require_manifest
from tarloom.errors import DataError, StorageError
from tarloom.specs import OutputSpec
from tarloom.storage.folder import Folder

_TRIES, _MAX_WAIT = 4, 0.5


class Note(Struct):
    kind: ChangeKind
    key: str
    base_job: str


def unfinished_changes(spec: OutputSpec) -> list[Transaction]:
    """Return the changes that are running or were stopped."""
    output, found = OutputFolder(spec), []
    for job in sorted(output.files.claims()):
        with suppress(msgspec.DecodeError):  # A job that is no change has no note.
            note = msgspec.json.decode(output.state.read(f"changes/{job}/{NOTE}") or b"", type=Note)
            found.append(Transaction(spec, note.kind, note.key, note.base_job, job, attempt=""))
    return found


def last_committed(spec: OutputSpec) -> Manifest:
    """Return the dataset's manifest, also while a change has withdrawn it."""
    output = OutputFolder(spec)
    manifest = output.manifest() or (output.previous_manifest() if unfinished_changes(spec) else None)
    return manifest or require_manifest(output.folder)


def finish_committed(spec: OutputSpec, manifest: Manifest, key: str | None, staging: Folder | None) -> None:
    """Clean up after a change that was stopped just after its commit, if it has this key. None fits any."""
    for change in unfinished_changes(spec):
        if change.job == manifest.job and key in (None, change.key):
            change.clean_up(manifest, staging)


@contextmanager
def claimed(change: Transaction, base: Manifest, take_over: bool) -> Iterator[None]:
    """Claim the folder. A change that ends before it has planned any file gives it up again."""
    if take_over:
        _drop_others(change, base)
    _claim(change)
    try:
        if last_committed(change.spec).job != base.job:
            raise DataError(f"Another change to {change.output.folder} has just finished. Run this one again.")
        yield
    finally:
        with suppress(StorageError, DataError):  # What stopped the change is the error to show.
            change.check_claim()
            if not change.is_planned() and change.work.stat(NOTE):
                _release(change.output, change.job)


def _claim(change: Transaction) -> None:
    output, state = change.output, change.output.state
    for _ in range(_TRIES):
        # Two changes that start together see each other and both step back. Then one of them comes first.
        if not _conflicting_jobs(change):
            is_resumed = change.job in output.files.claims()
            if not is_resumed:
                change.work.clear()
            note = Note(change.kind, change.key, change.base_job)
            change.work.write(NOTE, msgspec.json.encode(note))
            if not is_resumed:
                state.write(f"claims/{change.job}", b"[]")
            state.write(f"claims/attempts/{change.job}", change.attempt.encode())
            if not _conflicting_jobs(change):
                return
            if not change.is_planned():
                _release(output, change.job)
        time.sleep(random.uniform(0, _MAX_WAIT))
    raise refusal(change.spec, change.job)


def _conflicting_jobs(change: Transaction) -> set[str]:
    """Return the other jobs at work. The claim of the job that wrote the dataset stays, and is no sign of that."""
    unfinished = {other.job for other in unfinished_changes(change.spec)}
    return (change.output.files.claims() - {change.base_job} | unfinished) - {change.job}


def refusal(spec: OutputSpec, own_job: str | None = None, *, may_take_over: bool = True) -> DataError:
    """Return the error for a folder that another job or change has claimed."""
    other = next((other for other in unfinished_changes(spec) if other.job != own_job), None)
    place = f"{OutputFolder(spec).folder} is claimed by another {f'change ({other.kind})' if other else 'job'}"
    way_out = ", or give it up with --take-over" if may_take_over else ""
    if other and other.kind == "remove" and other.is_planned():
        way_out = ", or run tarloom remove with neither --ids nor --where"
    return DataError(
        f"{place}, which is running or was stopped. Wait for it. If it was stopped, run its command again{way_out}."
    )


def _drop_others(change: Transaction, base: Manifest) -> None:
    """Give up the other changes, and delete the files that they have written."""
    output = change.output
    for other in unfinished_changes(change.spec):
        if other.job != change.job and other.kind == "remove" and other.is_planned():
            raise refusal(change.spec, change.job)  # It has replaced shards, so there is no way back.
    for job in sorted(_conflicting_jobs(change)):
        output.state.delete([f"claims/attempts/{job}"])  # From here on, its workers write nothing.
        if output.manifest() is None:
            output.folder.write(MANIFEST, base.as_bytes())
        own, _ = output.files.inspect(output.files.names_in([f"claims/{job}"]) - set(base.all_files))
        output.folder.delete(own)
        _release(output, job)


def _release(output: OutputFolder, job: str) -> None:
    output.state.delete([f"claims/attempts/{job}"])
    output.state.delete([f"claims/{job}"])
    (output.state / f"changes/{job}").clear()
