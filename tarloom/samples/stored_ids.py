"""Finds the samples of a written dataset that an id list names."""

import contextlib
import posixpath
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow.compute as pc

from tarloom import columns
from tarloom.batches import Batch, MemberBatch, SampleBatch
from tarloom.columns import Array
from tarloom.dataset.index import DatasetIndex
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.errors import ConfigError
from tarloom.hashing import raw
from tarloom.names import member_suffix
from tarloom.samples.id_lists import entries_of, list_claims, list_guesses, resolve
from tarloom.samples.loose_keys import claims_on_guesses
from tarloom.specs.naming import Naming, NamingSpec
from tarloom.storage.folder import Folder
from tarloom.storage.read import in_order
from tarloom.tables.id_lists import Role, Spelling

_THREADS = 8
_MIN_IDS_AT_ONCE = 1 << 16


def listed_ids(entries: Batch, folder: Folder, manifest: Manifest, removed: Iterable[Array]) -> Array:
    """Return the ids that the entries name, and the entries that name none, in order. Raise `DataError` for a doubt.

    `removed` are the ids of earlier removals. An entry for one of them must not pass to the next best sample.
    """
    format, roles = format_of(manifest), entries.numbers("role")
    is_plain = ~columns.to_mask(pc.is_in(entries["entry"], entries["entry"].filter(roles == Role.RIVAL)))
    is_plain &= (roles == Role.KEY) & columns.to_mask(pc.equal(entries["entry"], entries["text"]))
    # Most lists hold nothing but ids, as they came or as readers give them, and then one pass settles them.
    plain = entries["entry"].filter(is_plain)
    as_stored, is_there = format.stored_ids(plain), np.zeros(len(plain), np.bool_)
    for ids, _ in _stored_ids(folder, manifest, len(entries)) if len(plain) else ():
        is_there |= columns.to_mask(pc.or_(pc.is_in(plain, ids), pc.is_in(as_stored, ids)))
    found = [plain.filter(is_there)]
    if rest := entries.filter(~columns.to_mask(pc.is_in(entries["entry"], found[0]))):
        rest = Batch.concat([rest, *_by_naming_rules(rest, manifest)])
        guesses, suffixes = list_guesses(rest), _suffixes(rest["text"], manifest)
        parts = ((format.original_ids(ids), split) for ids, split in _stored_ids(folder, manifest, len(entries)))
        hits = [
            claims_on_guesses(guesses, list_claims(_as_samples(ids, split, suffixes)))
            for group in (parts, ((ids, None) for ids in removed if len(ids)))
            for ids, split in group
        ]
        found += resolve(rest, Batch.concat(hits), "ids")
    unique = pc.unique(columns.concat(found))
    if not len(unique):
        raise ConfigError("The list of ids is empty: it has only a header or comments.")
    return unique.take(pc.sort_indices(unique))


def _stored_ids(folder: Folder, manifest: Manifest, at_once: int) -> Iterator[tuple[Array, str | None]]:
    """Yield ids of one split, about as many at a time as the list has, so that the cost is the sum of the two."""
    splits = dict.fromkeys(shard.split for shard in manifest.shards)
    for split in splits:
        shards = [shard for shard in manifest.shards if shard.split == split]
        held: list[Array] = []
        count = 0
        parts = in_order(lambda shard: list(DatasetIndex(folder, manifest, [shard]).ids(0)), shards, _THREADS)
        for number, ids in enumerate(parts, 1):
            held += ids
            count += sum(map(len, ids))
            if count >= max(at_once, _MIN_IDS_AT_ONCE) or number == len(shards):
                yield columns.concat(held), split if len(splits) > 1 else None
                held, count = [], 0


def _suffixes(texts: Array, manifest: Manifest) -> list[str]:
    """Return what may follow an id and its dot in a file's name, as far as the list has such names."""
    known = {
        suffix
        for name, field in manifest.fields.items()
        for ext in field.extensions
        for suffix in (ext, member_suffix(name, ext))
    }
    return [suffix for suffix in sorted(known) if columns.contains(texts, raw(f".{suffix}")).any()] or ["bin"]


def _as_samples(ids: Array, split: str | None, suffixes: list[str]) -> SampleBatch:
    """Make samples with a member for each suffix. The index does not have the names that members had in the inputs."""
    owners = np.repeat(np.arange(len(ids)), len(suffixes))
    endings = columns.from_texts(suffixes).take(np.tile(np.arange(len(suffixes)), len(ids)))
    given = {"name": columns.joined(ids.take(owners), b".", endings), "position": owners}
    samples = SampleBatch.build(
        ids, np.arange(len(ids)), np.full(len(ids), len(suffixes)), MemberBatch.build(len(owners), given)
    )
    return samples.with_columns(split=columns.repeated(raw(split), len(ids))) if split else samples


def _by_naming_rules(entries: Batch, manifest: Manifest) -> Iterator[Batch]:
    """Yield the ids that the dataset's patterns read from file names, such as 7 from `scans/page_7.png`."""
    given = manifest.config.get("members") or {}
    rules = {key: given[key] for key in ("pattern", "regex") if given.get(key)}
    namings = []
    with contextlib.suppress(ConfigError):  # The id may have come from the chunk's name.
        namings.append(Naming(NamingSpec.of(rules, "members")).for_chunk("", ""))
        if isinstance(patterns := rules.get("pattern"), str | list):
            names = [posixpath.basename(each) for each in ([patterns] if isinstance(patterns, str) else patterns)]
            namings.append(Naming(NamingSpec.of({"pattern": names}, "members")).for_chunk("", ""))
    if not rules:
        return
    keys = entries.filter(entries.numbers("role") == Role.KEY)
    spellings = []
    for entry, text in zip(columns.to_texts(keys["entry"]), columns.to_texts(keys["text"]), strict=True):
        if parsed := next(filter(None, (naming.parse(text) for naming in namings)), None):
            spellings.append(Spelling(entry, parsed[0], Role.PARSED))
    if spellings:
        yield entries_of(spellings)
