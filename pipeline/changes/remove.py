"""`remove`: takes samples out of a dataset."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow.compute as pc

from tarloom import columns
from tarloom.batches import Batch
from tarloom.changes.append import removed_ids
from tarloom.changes.claim import unfinished_changes
from tarloom.errors import ConfigError
from tarloom.hashing import fingerprint
from tarloom.model import Chunk
from tarloom.pipeline.changes.session import Changed, Session, Stage, for_dataset
from tarloom.pipeline.config import Config
from tarloom.pipeline.flags import Flags
from tarloom.pipeline.listing import Listing
from tarloom.pipeline.runners.runner import OptionsLike, Runner
from tarloom.samples.id_lists import entries_of
from tarloom.samples.stored_choice import condition_on
from tarloom.samples.stored_ids import listed_ids
from tarloom.samples.table_rows import id_batches
from tarloom.sources.side_files import side_files
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.tables.id_lists import Role, Spelling
from tarloom.transforms.changes.remove import RemoveSamples, Unwanted

Ids = str | os.PathLike[str] | Iterable[str]


def remove(
    output: str | os.PathLike[str],
    ids: Ids | None = None,
    *,
    where: str | None = None,
    options: OptionsLike = None,
    workers: int | None = None,
    dry_run: bool = False,
    take_over: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Remove samples from a dataset, and return its manifest. Ids that it does not have give a warning.

    `ids` is a list of ids, or the path of a file as for `drop_ids`. `where` is an expression, as in `filter`.
    The other arguments are those of `run`.
    """
    place = {"path": os.fspath(output), "storage_options": dict(storage_options or {})}
    config = Config.of({"input": {"paths": [os.fspath(output)]}, "output": place})
    with Runner(options, workers) as runner:
        flags = Flags(dry_run=dry_run, take_over=take_over, progress=progress)
        return remove_samples(config, ids, where, runner, flags).as_dict()


def remove_samples(config: Config, ids: Ids | None, where: str | None, runner: Runner, flags: Flags) -> Changed:
    """Remove samples from the config's output. With neither `ids` nor `where`, finish a removal that was stopped."""
    if ids is not None and where is not None:
        raise ConfigError("Give either ids (--ids) or where (--where), not both.")
    listed = None if ids is None else _read_entries(ids, config)
    session = Session.open("remove", _key(listed, where, config), config, runner, flags)
    if finished := session.finished_before():
        return finished
    old = session.old
    condition = None if where is None else condition_on(old.manifest, where)

    def graph(stage: Stage) -> None:
        file = None
        if listed is not None and not stage.change.is_planned():
            removed = (removed_ids(old.folder, name) for name in old.manifest.removed_lists)
            found = listed_ids(listed, old.folder, old.manifest, removed)
            file = stage.run_folder.write("ids", Batch.of(id=found).encode())
        stage.begin | RemoveSamples(stage.change, old, Unwanted(file, condition), stage.run_folder, stage.ledger)

    # The shards stand for the work, by which the runner chooses its workers.
    chunks = [Chunk.of(Blob(old.folder.url_of(shard.path), shard.bytes)) for shard in old.manifest.shards]
    listing = Listing(for_dataset(config, old.manifest), chunks, {})
    return session.run(listing, graph, replace(listing, chunks=[]))


def _read_entries(ids: Ids, config: Config) -> Batch:
    if isinstance(ids, str | os.PathLike):
        path, output = os.fspath(ids), config.output
        is_same_store = urls.scheme(path) == urls.scheme(output.path or "")
        files = side_files(path, output.storage_options if is_same_store else {}, "id list")
        parts = [batch for file in files for batch in id_batches(file)]
    else:
        texts = list(ids)
        if others := [id for id in texts if not isinstance(id, str)]:
            raise ConfigError(f"ids: an id is a str, not {type(others[0]).__name__}.")
        parts = [entries_of([Spelling(id, id, Role.KEY) for id in texts])]
    if not any(parts):
        raise ConfigError("The list of ids is empty.")
    return Batch.concat(parts)


def _key(entries: Batch | None, where: str | None, config: Config) -> str:
    """Hash what is asked for. A list counts by its entries, so it may be made again for a later try."""
    if entries is not None:
        unique = pc.unique(entries["entry"])
        offsets, data = columns.offsets_and_bytes(unique.take(pc.sort_indices(unique)))
        return fingerprint([hashlib.sha256(part.data).hexdigest() for part in (offsets, data)])
    if where is not None:
        return fingerprint(where.strip())
    for change in unfinished_changes(config.output):
        if change.kind == "remove" and change.is_planned():
            return change.key
    raise ConfigError("Say which samples to remove, with ids (--ids FILE) or where (--where EXPR).")
