"""Erases removed samples from the files that no version lists: backups, and what a user has edited."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tarloom import columns
from tarloom.dataset.companions import layer_manifest, with_companions
from tarloom.dataset.folder import OutputFolder
from tarloom.dataset.index.layout import FOLDER as INDEX
from tarloom.dataset.manifest import MANIFEST, REPORT, Manifest, format_of, parse_manifest
from tarloom.dataset.ownership import BACKUPS
from tarloom.dataset.takedowns import Inheritance, Takedowns
from tarloom.dataset.traces import Traces
from tarloom.errors import DataError, TarloomError
from tarloom.formats.base import ShardReader, SpanReader
from tarloom.formats.card import CARD, OVERLAY
from tarloom.storage.folder import Folder
from tarloom.storage.read import checksum_of

_REJECTS = re.compile(r"(added/[0-9]+/)?rejects/")
_WITHOUT_VALUES = re.compile(r"(duplicates|removed|index|\.nv-meta)/|sizes\.json|shardindex|.*\.idx$")


def erase_outside_versions(output: OutputFolder, manifest: Manifest, traces: Traces, rewritten: set[str]) -> None:
    """Edit or delete what may show a removed sample. The commit has replaced or dropped `rewritten`."""
    folder, backups = output.folder, output.folder / BACKUPS
    editors: dict[str, Callable[[bytes], bytes]] = {
        REPORT: traces.in_report,
        CARD: traces.in_card,
        OVERLAY: traces.in_card,
    }
    for name, editor in editors.items():
        if (
            not traces.is_repair
            and (data := folder.read(name))
            and not output.files.is_recorded(name, checksum_of(data))
        ):
            _edit(folder, name, editor)
    if not (names := backups.sizes(deep=True)):
        return
    removed = Inheritance.of_output(folder, manifest, only_present=True).takedowns()
    editors[MANIFEST] = partial(_in_manifest_file, traces)
    untouched = {shard.path for shard in with_companions(manifest.shards)} - rewritten
    for backup in names:
        name = backup.rpartition(".")[0]
        if name in editors:
            _edit(backups, backup, editors[name])
        elif _REJECTS.match(name):
            _edit(backups, backup, partial(traces.in_rejects, removed=removed))
        elif name.startswith(f"{INDEX}/"):
            backups.delete([backup] if name in rewritten or name not in manifest.index_parts else [])
        elif not _WITHOUT_VALUES.match(name):
            holds = _holds_any(backups, backup, manifest, removed)
            if holds or (holds is None and name not in untouched):
                backups.delete([backup])


def _edit(folder: Folder, name: str, editor: Callable[[bytes], bytes]) -> None:
    data = folder.read(name) or b""
    if (edited := editor(data)) != data:
        folder.write(name, edited)


def _in_manifest_file(traces: Traces, data: bytes) -> bytes:
    """Keep the keys that a user has added."""
    with suppress(DataError):
        old = parse_manifest(data, MANIFEST)
        before, after = old.as_dict(), traces.in_manifest(old).as_dict()
        changed = {key: value for key, value in after.items() if value != before[key]}
        return json.dumps(json.loads(data) | changed, indent=1).encode() + b"\n" if changed else data
    return traces.blanked(data.decode(errors="replace")).encode()


def _holds_any(backups: Folder, name: str, manifest: Manifest, removed: Takedowns) -> bool | None:
    """Return whether the backup of a shard has a removed sample, or None if it is too damaged to tell."""
    blob, format = backups.stat(name), format_of(manifest)
    try:
        ids = _ids_in(format.open(blob, layer_manifest(manifest).fields)) if blob else []
    except TarloomError:
        return None
    return bool(removed.has_ids(format.original_ids(columns.from_texts(ids))).any()) if ids else None


def _ids_in(reader: ShardReader) -> list[str]:
    if isinstance(reader, SpanReader):
        return [reader.parse(reader.read(start, stop - start), start, start, stop)[0] for start, stop in reader.spans()]
    return list(reader.fetch(range(len(reader)), ()).ids)
