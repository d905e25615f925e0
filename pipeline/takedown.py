"""`remove`: takes samples out of a dataset."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import pyarrow.compute as pc
from apache_beam.pvalue import PBegin

from tarloom import columns
from tarloom.batches import Batch
from tarloom.columns import Array
from tarloom.dataset.folder import OutputFolder
from tarloom.dataset.index import DatasetIndex
from tarloom.dataset.manifest import format_of
from tarloom.dataset.versions import Versions, read_outline
from tarloom.errors import ConfigError, StorageError
from tarloom.hashing import fingerprint, raw
from tarloom.model import Chunk
from tarloom.operations.append import removed_ids
from tarloom.operations.remove import Remove
from tarloom.operations.selection import Unwanted, earlier_states
from tarloom.pipeline.config import Config
from tarloom.pipeline.driver import Driver, Request, Result, for_dataset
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
from tarloom.storage.folder import Folder
from tarloom.tables.id_lists import Role, Spelling
from tarloom.transaction.commit import REQUESTS
from tarloom.transaction.lock import Lock
from tarloom.transforms.ledger import Ledger, context_of
from tarloom.transforms.stored.select import RemoveSamples
from tarloom.transforms.stored.shards import OldSamples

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
    """Remove samples from every version of a dataset, and return its manifest. Unknown ids give a warning.

    `ids` is a list of ids, or the path of a file as for `drop_ids`. `where` is an expression, as in `filter`.
    The other arguments are those of `run`.
    """
    place = {"path": os.fspath(output), "storage_options": dict(storage_options or {})}
    config = Config.of({"input": {"paths": [os.fspath(output)]}, "output": place})
    with Runner(options, workers) as runner:
        flags = Flags(dry_run=dry_run, take_over=take_over, progress=progress)
        return remove_samples(config, ids, where, runner, flags).as_dict()


def remove_samples(config: Config, ids: Ids | None, where: str | None, runner: Runner, flags: Flags) -> Result:
    """Remove samples from the config's output. With neither `ids` nor `where`, finish a removal that was stopped."""
    if ids is not None and where is not None:
        raise ConfigError("Give either ids (--ids) or where (--where), not both.")
    entries, driver = None if ids is None else _read_entries(ids, config), Driver(config, runner, flags)
    old, requests = driver.base(), driver.output.folder / REQUESTS
    if entries is None and where is None:
        holder, last = Lock(old.folder).holder(), old.manifest.history[-1:]
        if not holder and last and last[0].kind == Remove.kind:
            return driver.finished(old.manifest, last[0])
        entries, where = _stored_request(requests, holder.key if holder and holder.kind == Remove.kind else None)
    request = Request(Remove.kind, _key(entries, where))
    if finished := driver.finished_change(old.manifest, request):
        return finished
    condition = None if where is None else condition_on(old.manifest, where)
    listed = None if entries is None else listed_ids(entries, *old, _ids_outside(old))
    # The shards stand for the work, by which the runner chooses its workers.
    chunks = [Chunk.of(Blob(old.folder.url_of(shard.path), shard.bytes)) for shard in old.manifest.shards]
    listing = Listing(for_dataset(config, old.manifest), chunks, {})

    def graph(begin: PBegin, listing: Listing, ledger: Ledger) -> None:
        mailbox = context_of(ledger).job.mailbox
        assert mailbox is not None
        ids_file = None if listed is None else mailbox.write("ids", Batch.of(id=listed).encode())
        begin | RemoveSamples(listing.config.output, old.outline, Unwanted(ids_file, condition), ledger)

    with nullcontext() if flags.dry_run else _remembered(driver.output, request.key, entries, where):
        return driver.run(listing, graph, old.manifest, request, scans=False)


@contextmanager
def _remembered(output: OutputFolder, key: str, entries: Batch | None, where: str | None) -> Iterator[None]:
    """Keep the request for as long as the removal is unfinished, so that `tarloom remove OUTPUT` can finish it."""
    requests, name = output.folder / REQUESTS, f"{key}.{'where' if entries is None else 'ids'}"
    requests.write(name, raw(where or "") if entries is None else entries.encode())
    try:
        yield
    finally:
        with suppress(StorageError):  # What stopped the removal is the error to show.
            holder = Lock(output.folder).holder()
            if holder is None or holder.key != key:
                requests.delete([name])
                requests.remove_if_empty()


def _stored_request(requests: Folder, key: str | None) -> tuple[Batch | None, str | None]:
    entries, where = (key and requests.read(f"{key}.{kind}") for kind in ("ids", "where"))
    if not (entries or where):
        raise ConfigError("Say which samples to remove, with ids (--ids FILE) or where (--where EXPR).")
    return Batch.decode(entries) if entries else None, columns.text(where) if where else None


def _ids_outside(old: OldSamples) -> Iterator[Array]:
    """Yield the ids that an entry may name though the dataset lacks them: removed ones, and those of old versions."""
    folder, head = old
    yield from (removed_ids(folder, name) for name in head.removed_lists)
    for states in earlier_states(Versions(folder, head)):
        shard, version = states[0]
        if version[0] != head.version:
            ids = DatasetIndex(folder, read_outline(folder, *version), [shard]).ids(0)
            yield from map(format_of(head).original_ids, ids)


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


def _key(entries: Batch | None, where: str | None) -> str:
    """Hash what is asked for. A list counts by its entries, so it may be made again for a later try."""
    if entries is not None:
        unique = pc.unique(entries["entry"])
        offsets, data = columns.offsets_and_bytes(unique.take(pc.sort_indices(unique)))
        return fingerprint([hashlib.sha256(part.data).hexdigest() for part in (offsets, data)])
    return fingerprint((where or "").strip())
