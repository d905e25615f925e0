"""The keys by which `dedupe` knows a dataset's samples. The index has them, if the same `dedupe` let them in."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from tarloom import columns
from tarloom.batches import Batch, SampleBatch
from tarloom.batches.lineage import Lineage, changed_lineages, lineages_in
from tarloom.dataset.index.values import fields_at
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.errors import ConfigError
from tarloom.fields.base import Storage
from tarloom.fields.registry import field_type
from tarloom.formats.tfrecord.layouts import layout_fields
from tarloom.model import Shard
from tarloom.operations.rows import Outline
from tarloom.runtime.stats import FieldUsage
from tarloom.samples.dedupe import content_keys, setting_of, with_stored_rank
from tarloom.sources.keys import Key
from tarloom.sources.settings import Needs
from tarloom.wording import quote


class StoredKeys(NamedTuple):
    keys: Sequence[Key]
    obstacle: str | None
    """Why the shards cannot give the keys that the index lacks."""

    @classmethod
    def of(cls, manifest: Manifest, texts: Sequence[str]) -> Self:
        keys = list(map(Key, texts))
        return cls(keys, next(filter(None, (_obstacle(manifest, key) for key in keys)), None))

    def are_in(self, samples: SampleBatch) -> bool:
        setting = setting_of(self.keys)
        return all(any(key.setting == setting for key in own.keys) for own in lineages_in(samples["lineage"]))

    def from_shard(self, dataset: Outline, shard: Shard) -> Iterator[SampleBatch]:
        """Yield a shard's samples, with the keys of their stored values in their lineage."""
        for samples in dataset.rows(shard, Needs(hashes=frozenset(key.text for key in self.keys))):
            settings, digests = [setting_of(self.keys)] * len(samples), content_keys(self.keys, samples, FieldUsage())
            lineage = changed_lineages(samples["lineage"], Lineage.compared, settings, digests.to_pylist())
            yield samples.with_columns(lineage=lineage)

    def rows(self, dataset: Outline, shard: Shard) -> Iterator[Batch]:
        """Yield each `key` of a shard's samples, with the `id` that the sample had when it was compared."""
        batches, setting = list(dataset.rows(shard, Needs())), setting_of(self.keys)
        if not all(map(self.are_in, batches)):
            if self.obstacle:
                raise ConfigError(
                    f"dedupe: the index of {dataset.folder} has no keys for this setting, and {self.obstacle}, so new "
                    "samples cannot be compared with the old ones. Run all chunks without --append, into a new folder "
                    "or with --overwrite."
                )
            batches = list(self.from_shard(dataset, shard))
        for samples in batches:
            pairs = zip(samples["id"].to_pylist(), lineages_in(samples["lineage"]), strict=True)
            found = [
                (k.digest, own.id_at(k, id)) for id, own in pairs for k in own.keys if k.setting == setting and k.digest
            ]
            if found:
                digests, ids = map(columns.binary, zip(*found, strict=True))
                yield with_stored_rank(Batch.of(key=digests, position=np.full(len(found), -1), id=ids), shard.split)


def _obstacle(manifest: Manifest, key: Key) -> str | None:
    format = format_of(manifest)
    stored = format.stored_fields(manifest.fields)
    payloads = [
        name
        for name, field in manifest.fields.items()
        if any(key.names_field(name, ext) for ext in ("", *field.extensions))
    ]
    is_value = key.expression and all(path.is_built_in or fields_at(path, stored) for path in key.paths)
    if not (payloads or is_value):
        return f"the dataset does not hold {quote(key.text)}"
    if "map" in manifest.config:
        return f"its map may have changed {quote(key.text)}"
    for name in payloads if manifest.format != "webdataset" else ():
        field = manifest.fields[name]
        is_converted = field.checked and field_type(field.type).storage in (Storage.TENSOR, Storage.INT64)
        is_unpacked = any(ext.endswith("gz") for ext in field.extensions)
        if (
            (is_converted and not field.classes)
            or is_unpacked
            or name in layout_fields(manifest.fields, manifest.layout)
        ):
            return f"{manifest.format} stores {quote(name)} in other bytes than it came in"
    return None
