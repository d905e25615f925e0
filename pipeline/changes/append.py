"""`tarloom run --append`: which chunks are new, and whether the settings fit the dataset."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tarloom.dataset.index.values import fields_at
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.dataset.versions import is_among, versions_of
from tarloom.errors import ConfigError, DataError
from tarloom.model import Chunk
from tarloom.pipeline.changes.session import Changed, Session, Stage
from tarloom.pipeline.config import Config
from tarloom.pipeline.flags import Flags
from tarloom.pipeline.graph import chosen_samples
from tarloom.pipeline.listing import Listing
from tarloom.pipeline.map_step import map_step
from tarloom.pipeline.runners.runner import Runner
from tarloom.sources.keys import Key
from tarloom.transforms.changes.append import AppendShards, CheckNewIds
from tarloom.wording import bullets, plural, quote, quote_some

_MUST_AGREE = (
    "splits",
    "split_by",
    "split_from",
    "split_seed",
    "members.id_scope",
    "map",
    "output.pattern",
    "output.bucket_by",
)
_SHOULD_AGREE = ("fields", "filter", "dedupe", "sample", "output.shuffle")
_MAX_NAMED = 10
_START_ANEW = "Or run all chunks without --append, into a new folder or with --overwrite."


def append(listing: Listing, runner: Runner, flags: Flags) -> Changed:
    """Add the samples of the chunks that the dataset has not read."""
    config = listing.config
    session = Session.open("append", listing.job_id, config, runner, flags)
    old = session.old
    warnings = _check_settings(config, old.manifest)
    new = _new_chunks_of(listing, old.manifest)
    if not new.chunks:
        return session.finished_before() or Changed(old.manifest)

    def graph(stage: Stage) -> None:
        samples = chosen_samples(stage.begin, new, stage.ledger, old)
        if config.map:  # It may give other ids.
            samples = samples | map_step(new, stage.ledger) | CheckNewIds(old, stage.ledger)
        samples | AppendShards(stage.change, config.max_rejected, warnings, stage.ledger)

    return session.run(new, graph, new)


def only_chunks(listing: Listing, is_kept: Callable[[Chunk], bool]) -> Listing:
    """Leave out the other chunks, and the sources that are left without any."""
    narrowed = {name: only_chunks(source, is_kept) for name, source in listing.sources.items()}
    sources = {name: source for name, source in narrowed.items() if source.chunks}
    config = listing.config.model_copy(update={"sources": {name: listing.config.sources[name] for name in sources}})
    return replace(listing, chunks=list(filter(is_kept, listing.chunks)), sources=sources, config=config)


def _new_chunks_of(listing: Listing, manifest: Manifest) -> Listing:
    """Leave out the chunks that the dataset has read, and refuse those that have changed since."""
    read, read_urls = versions_of(manifest.inputs), {each.url for each in manifest.inputs}
    new = only_chunks(listing, lambda chunk: not is_among(chunk.blob, read))
    changed = dict.fromkeys(
        f"{chunk.url} (its files)" if chunk.blob.is_folder else chunk.url
        for chunk in new.chunks
        if any(part.public_url in read_urls for part in chunk.blob.objects)
    )
    if changed:
        raise DataError(
            f"{plural(len(changed), 'input')} changed in size or version since the dataset read "
            f"{'it' if len(changed) == 1 else 'them'}:{bullets(list(changed)[:_MAX_NAMED])}\n"
            f"Give only the new chunks as the input, and new loose files as a folder of their own. {_START_ANEW}"
        )
    return new


def _check_settings(config: Config, manifest: Manifest) -> list[str]:
    """Refuse settings under which new samples would not be like the old ones. Return warnings of the lesser ones."""
    if config.weights or (config.sample and config.sample.count):
        key = "The weights of sources" if config.weights else "sample.count"
        raise ConfigError(f"{key} must see all samples at once, so it does not go with --append. {_START_ANEW}")
    stored: dict[str, object] = {"format": manifest.format, "compress": manifest.compress, "layout": manifest.layout}
    stored |= manifest.reader_indexes
    pairs = {f"output.{key}": (getattr(config.output, key), old) for key, old in stored.items()}
    given, first = config.public(), manifest.config
    if first:  # A dataset from a user's own pipeline has none.
        pairs |= {key: (_value_at(given, key), _value_at(first, key)) for key in _MUST_AGREE}
    # As JSON, since the order of the splits counts.
    texts = {key: tuple(map(json.dumps, pair)) for key, pair in pairs.items()}
    if faults := [f"{key} is {new}, and the dataset's is {old}" for key, (new, old) in texts.items() if new != old]:
        raise ConfigError(
            f"These settings do not fit the dataset:{bullets(faults)}\n"
            f"Use the dataset's own, which are under config in its manifest.json. {_START_ANEW}"
        )
    _check_dedupe(config, manifest)
    differing = [key for key in _SHOULD_AGREE if first and _value_at(given, key) != _value_at(first, key)]
    warnings = [f"{key} is not as in the dataset's first job, and holds for the new samples alone" for key in differing]
    if added := sorted(manifest.fields.keys() - (manifest.own_fields or manifest.fields).keys()):
        warnings.append(f"add-fields gave the old samples {quote_some(added)}. Run it again for the new ones")
    if config.dedupe and config.map:
        warnings.append("dedupe compares the new samples before the map with the old ones after it")
    return warnings


def _value_at(config: Mapping[str, Any], key: str) -> Any:
    section, _, name = key.rpartition(".")
    return (config.get(section, {}) if section else config).get(name)


def _check_dedupe(config: Config, manifest: Manifest) -> None:
    fields = format_of(manifest).stored_fields(manifest.fields)
    for key in map(Key, config.dedupe or ()):
        is_field = any(key.names_field(name, ext) for name, field in fields.items() for ext in ("", *field.extensions))
        is_value = key.expression and all(path.is_built_in or fields_at(path, fields) for path in key.paths)
        if not (is_field or is_value):
            raise ConfigError(
                f"dedupe: the dataset does not hold {quote(key.text)}, so new samples cannot be compared with the old "
                f"ones. Leave dedupe out. {_START_ANEW}"
            )
