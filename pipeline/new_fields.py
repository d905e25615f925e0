"""`add_fields`: gives a dataset's samples new fields, from tables, a `map` or other archives."""

import os
from dataclasses import replace
from typing import Any

from apache_beam.pvalue import PBegin

from tarloom.dataset.manifest import Manifest
from tarloom.dataset.verify import bad_contents
from tarloom.errors import ConfigError
from tarloom.model import Chunk
from tarloom.operations.add_fields import AddFields
from tarloom.pipeline.config import Config
from tarloom.pipeline.config.added_fields import FieldsConfig
from tarloom.pipeline.config.file import ConfigLike, load_config
from tarloom.pipeline.driver import Driver, Request, Result, for_dataset
from tarloom.pipeline.flags import Flags
from tarloom.pipeline.graph import read_samples
from tarloom.pipeline.listing import Listing
from tarloom.pipeline.map_step import map_step
from tarloom.pipeline.runners.runner import OptionsLike, Runner
from tarloom.sources.dataset import dataset_chunks
from tarloom.sources.settings import Needs, value_sources
from tarloom.storage.blob import with_stamps
from tarloom.transforms import JoinTables, ValidateShapes
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.stored.samples import JoinInput, ReadOldRows, ReadOldSamples, WriteCompanions
from tarloom.transforms.stored.shards import OldSamples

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


def add_to_dataset(config: Config, runner: Runner, flags: Flags) -> Result:
    """Add the config's fields to the dataset at its `output.path`."""
    driver = Driver(config, runner, flags)
    old = driver.base()
    config, warnings = _without_idle_keys(config, old.manifest)
    listing = driver.list_inputs(config)
    request = Request(AddFields.kind, listing.job_id)
    if (finished := driver.finished_change(old.manifest, request)) and not _has_damaged_companions(old):
        return finished
    hidden = _replaced_at_once(config)
    chunks, stride = _dataset_chunks(old) if config.map else ([], 1)
    whole = replace(listing, chunks=[*chunks, *listing.chunks])

    def graph(begin: PBegin, whole: Listing, ledger: Ledger) -> None:
        if config.map:
            samples = begin | ReadOldSamples(whole.chunks[: len(chunks)], stride, hidden, ledger)
        else:
            sourced = (source.text for spec in config.fields.values() for source in value_sources(spec))
            samples = begin | ReadOldRows(old, Needs(config.needs.expressions.union(sourced)), hidden, ledger)
        if config.input:
            inputs = replace(whole, chunks=whole.chunks[len(chunks) :])
            samples = (samples, read_samples(begin, inputs, ledger)) | JoinInput(old, ledger)
        if config.tables:
            samples |= JoinTables(config.tables, ledger=ledger)
        samples, _ = samples | ValidateShapes(config.fields, ledger=ledger)
        if config.map:
            samples |= map_step(whole, ledger)
        samples | WriteCompanions(config.output, old, config.max_rejected, warnings, ledger)

    return driver.run(whole, graph, old.manifest, request)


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
    chunks = dataset_chunks(old.folder, old.manifest)
    counts = [1 + len(shard.companions) for shard in old.manifest.shards]
    indexes = [number * max(counts) + layer for number, count in enumerate(counts) for layer in range(count)]
    blobs = with_stamps([chunk.blob for chunk in chunks])
    return [c.replace(index=n, blob=blob) for c, n, blob in zip(chunks, indexes, blobs, strict=True)], max(counts)
