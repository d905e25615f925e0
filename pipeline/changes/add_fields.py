"""`add_fields`: gives a dataset's samples new fields, from tables, a `map` or other archives."""

import os
from dataclasses import replace
from typing import Any

from tarloom.changes.claim import last_committed
from tarloom.changes.indexes import bad_contents
from tarloom.dataset.manifest import Manifest
from tarloom.errors import ConfigError
from tarloom.model import Chunk
from tarloom.pipeline.changes.session import Changed, Session, Stage, for_dataset
from tarloom.pipeline.config import Config
from tarloom.pipeline.config.added_fields import FieldsConfig
from tarloom.pipeline.config.file import ConfigLike, load_config
from tarloom.pipeline.flags import Flags
from tarloom.pipeline.graph import read_samples
from tarloom.pipeline.listing import Listing
from tarloom.pipeline.map_step import map_step
from tarloom.pipeline.runners.runner import OptionsLike, Runner
from tarloom.sources.dataset import DatasetSource
from tarloom.sources.settings import Needs, value_sources
from tarloom.specs import InputSpec
from tarloom.storage import urls
from tarloom.storage.blob import with_stamps
from tarloom.transforms import JoinTables, ValidateShapes
from tarloom.transforms.changes.add_fields import JoinInput, ReadOldRows, ReadOldSamples, WriteCompanions
from tarloom.transforms.changes.old_samples import OldSamples

_USED_KEYS = {"input", "members", "fields", "tables", "map", "max_rejected", "staging", "limits", "output"}
_USED_OUTPUT_KEYS = {"path", "storage_options", "fsync"}


def add_fields(
    output: str | os.PathLike[str],
    config: ConfigLike,
    options: OptionsLike = None,
    *,
    workers: int | None = None,
    dry_run: bool = False,
    take_over: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Add fields to a dataset, or replace some, and return its manifest. No shard is written again.

    `config` has `tables`, `map` or `input`, and may have `fields`. The other arguments are those of `run`.
    """
    loaded = load_config(config, output=os.fspath(output), kind=FieldsConfig)
    loaded = loaded.model_copy(update={"output": loaded.output.model_copy(update={"path": os.fspath(output)})})
    cache = os.fspath(cache_dir) if cache_dir else None
    with Runner(options, workers) as runner:
        flags = Flags(dry_run=dry_run, cache_dir=cache, progress=progress, take_over=take_over)
        return add_to_dataset(loaded, runner, flags).as_dict()


def add_to_dataset(config: Config, runner: Runner, flags: Flags) -> Changed:
    """Add the config's fields to the dataset at its `output.path`."""
    manifest = last_committed(config.output)
    config, warnings = _without_idle_keys(config, manifest)
    listing = Listing.of(config, ignored=[urls.absolute(flags.cache_dir)] if flags.cache_dir else [])
    session = Session.open("add-fields", listing.job_id, config, runner, flags)
    if (finished := session.finished_before()) and not _has_damaged_companions(session.old):
        return finished
    old, hidden = session.old, _replaced_at_once(config)
    chunks, stride = _dataset_chunks(old) if config.map else ([], 1)
    whole = replace(listing, chunks=[*chunks, *listing.chunks])

    def graph(stage: Stage) -> None:
        begin, ledger = stage.begin, stage.ledger
        if config.map:
            samples = begin | ReadOldSamples(chunks, stride, hidden, ledger)
        else:
            sourced = (source.text for spec in config.fields.values() for source in value_sources(spec))
            samples = begin | ReadOldRows(old, Needs(config.needs.expressions.union(sourced)), hidden, ledger)
        if config.input:
            samples = (samples, read_samples(begin, listing, ledger)) | JoinInput(old, ledger)
        if config.tables:
            samples |= JoinTables(config.tables, ledger=ledger)
        samples, _ = samples | ValidateShapes(config.fields, ledger=ledger)
        if config.map:
            samples |= map_step(whole, ledger)
        samples | WriteCompanions(stage.change, old, config.max_rejected, warnings, ledger)

    return session.run(whole, graph, whole)


def _has_damaged_companions(old: OldSamples) -> bool:
    companions = [companion for shard in old.manifest.shards for companion in shard.companions[-1:]]
    return bool(bad_contents(*old, companions, checksums=True))


def _without_idle_keys(config: Config, manifest: Manifest) -> tuple[Config, list[str]]:
    """Return the config as it applies to this dataset, and a warning for each setting that does not."""
    if config.sources:
        raise ConfigError("add-fields takes one input, not sources. Run it once for each.")
    given, stored = config.public(), {"format": manifest.format, "compress": manifest.compress}
    idle = sorted(given.keys() - _USED_KEYS)
    idle_output = [
        f"output.{key}"
        for key, value in given.get("output", {}).items()
        if key not in _USED_OUTPUT_KEYS and stored.get(key) != value
    ]
    defaults = {key: Config.model_fields[key].get_default(call_default_factory=True) for key in idle}
    if "members" in given and not config.input:
        idle.append("members")
    used = for_dataset(config.model_copy(update=defaults), manifest, layout=False)
    return used, [f"{key} has no effect on add-fields" for key in (*idle, *idle_output)]


def _replaced_at_once(config: Config) -> set[str]:
    """Return the fields whose old members must make way for tables and `fields`. A `map` replaces by its results."""
    is_new = {name: not config.map or bool(config.input or spec.sources) for name, spec in config.fields.items()}
    return {table.into for table in config.tables}.union(filter(is_new.get, is_new))


def _dataset_chunks(old: OldSamples) -> tuple[list[Chunk], int]:
    """Return the dataset as a source, and how many chunks each shard has room for."""
    spec = InputSpec.of({"paths": [old.folder.url], "format": DatasetSource.name})
    chunks = DatasetSource.list_folder(old.folder, spec) or []
    counts = [1 + len(shard.companions) for shard in old.manifest.shards]
    indexes = [number * max(counts) + layer for number, count in enumerate(counts) for layer in range(count)]
    blobs = with_stamps([chunk.blob for chunk in chunks])
    return [c.replace(index=n, blob=blob) for c, n, blob in zip(chunks, indexes, blobs, strict=True)], max(counts)
