"""The last step of a transaction: move the prepared files into place, and delete what was dropped.

All of it follows from the stored `Publication`, so anyone who finds it unfinished may repeat it.
"""

import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

import msgspec

from tarloom.dataset.files import STATE, Move, Publication, Unedited, publication_name, read_publication
from tarloom.dataset.folder import OutputFolder
from tarloom.dataset.manifest import MANIFEST, Manifest, parse_manifest
from tarloom.dataset.traces import Traces
from tarloom.dataset.versions import Version, Versions
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.read import checksum
from tarloom.storage.retry import NotFound
from tarloom.transaction.erase import erase_outside_versions
from tarloom.transaction.lock import Lock
from tarloom.transaction.tasks import Task, tasks_for


@dataclass(frozen=True)
class Publisher:
    """Run all of `tasks`, and then call `finish`."""

    output: OutputFolder
    manifest: bytes
    publication: Publication

    @classmethod
    def find(cls, output: OutputFolder) -> Self | None:
        """Return the publisher of the latest commit, if that is not published yet."""
        manifest = output.folder.read(MANIFEST)
        publication = manifest and read_publication(output.folder, manifest)
        return cls(output, manifest, publication) if manifest and publication else None

    def tasks(self, stagings: Iterable[Folder] = ()) -> Iterator[Task]:
        output, publication = self.output, self.publication
        # Once someone has finished it, the next transaction may be using these names.
        is_due = partial(_exists, output.folder, publication_name(self.manifest))
        yield from tasks_for(partial(_move, output), publication.moves, is_due)
        yield from tasks_for(partial(_drop, output.folder), publication.dropped.items(), is_due)
        yield from tasks_for(partial(_delete, output.folder), publication.garbage, is_due)
        for staging in stagings:
            if not staging.is_local:
                yield from tasks_for(partial(_delete, staging), staging.sizes(deep=True), is_due)

    def finish(self, stagings: Iterable[Folder] = ()) -> None:
        folder, publication, name = self.output.folder, self.publication, publication_name(self.manifest)
        if not _exists(folder, name):
            return
        manifest = parse_manifest(self.manifest, f"{folder}/{MANIFEST}")
        self._store_record(manifest)
        if publication.traces:
            traces = msgspec.msgpack.decode(publication.traces, type=Traces)
            rewritten = {*publication.dropped, *(move.target for move in publication.moves)}
            erase_outside_versions(self.output, manifest, traces, set() if traces.is_repair else rewritten)
        for staging in (*stagings, self.output.state / "tmp"):
            staging.clear()
        Lock(folder).release(publication.attempt)
        folder.delete([name])
        deleted = [name, *publication.dropped, *publication.garbage, *(move.source for move in publication.moves)]
        for emptied in sorted(set(_folders_above(deleted)) - {STATE}, reverse=True):
            (folder / emptied).remove_if_empty()

    def _store_record(self, manifest: Manifest) -> None:
        versions = Versions(self.output.folder, manifest)
        earlier = None if self.publication.time else versions.find(manifest.version)
        versions.store(Version(manifest, earlier.time if earlier else self.publication.time))


def finish_publication(output: OutputFolder) -> None:
    """Publish the latest commit in this process, if its job was stopped before it had."""
    if publisher := Publisher.find(output):
        for task in publisher.tasks():
            task.run()
        publisher.finish()


def _exists(folder: Folder, name: str) -> bool:
    return folder.stat(name) is not None


def _delete(folder: Folder, name: str) -> None:
    folder.delete([name])


def _is_still(blob: Blob, unedited: Unedited | None) -> bool:
    return unedited is not None and bool(unedited.version) and blob.version == unedited.version


def _move(output: OutputFolder, move: Move) -> None:
    folder, is_public = output.folder, not move.target.startswith(f"{STATE}/")
    if not _exists(folder, move.source):
        return
    occupant = folder.stat(move.target) if is_public else None
    if occupant and not _is_still(occupant, move.replaces):
        found = checksum(occupant)
        is_known = found in (move.crc32c, move.replaces and move.replaces.crc32c)
        if not (is_known or output.files.is_recorded(move.target, found)):
            output.files.back_up(move.target, occupant, found)
    with suppress(NotFound):  # Someone else has been faster.
        folder.move(move.source, move.target)
        if is_public and not folder.is_local:  # Only a rename keeps a file's version.
            output.files.record(move.target, move.crc32c, folder.stat(move.target))


def _drop(folder: Folder, dropped: tuple[str, Unedited]) -> None:
    name, unedited = dropped
    blob = folder.stat(name)
    if blob and (_is_still(blob, unedited) or checksum(blob) == unedited.crc32c):
        folder.delete([name])


def _folders_above(names: Iterable[str]) -> Iterator[str]:
    for name in names:
        while name := posixpath.dirname(name):
            yield name
