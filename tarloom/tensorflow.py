"""TFRecord output as a parsed `tf.data.Dataset`. Needs the extra `tensorflow`."""

import functools
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tarloom.dataset.companions import Layer, added_layers, layer_manifest
from tarloom.dataset.manifest import MANIFEST, Manifest
from tarloom.dataset.reader import folder_at, shards_for_trainer, shards_of
from tarloom.dataset.shards import stat_shard
from tarloom.dataset.versions import VersionName, find_version
from tarloom.errors import ConfigError, DataError, require
from tarloom.fields.base import Storage
from tarloom.fields.registry import field_type
from tarloom.formats.tfrecord import TFRecord
from tarloom.formats.tfrecord.example import TENSOR_DTYPES
from tarloom.formats.tfrecord.layouts import LAYOUTS, layout_field_name, layout_fields
from tarloom.formats.tfrecord.records import records_in
from tarloom.model import FieldInfo, Shard
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.read import where_now

__all__ = ["load"]

_MAX_FOLDERS_UP = 8


class _Feature(NamedTuple):
    name: str
    stored_as: str
    is_optional: bool
    is_int: bool = False
    tensor_dtype: str | None = None
    shape: Sequence[int | None] | None = None


def load(
    source: str | os.PathLike[str],
    *,
    split: str | None = None,
    version: VersionName | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Load an output folder, or one shard in it, as a `tf.data.Dataset` of dicts.

    A dict has `id` and each field: a tensor for an array, an int64 for an int or a class, and a string otherwise.
    A field that some samples lack is empty or 0 in those, and comes with the bool `NAME/present`.
    A folder with several splits needs `split`, which may be "*" for all. `version` is as in `open_dataset`.
    """
    tf = require("tensorflow", "tensorflow", "tarloom.tensorflow")
    folder, manifest, shards = _find_shards(folder_at(source, storage_options), split, version)
    if manifest.format != TFRecord.name:
        raise ConfigError(f"{folder} holds {manifest.format} shards, not TFRecord. Use tarloom.open_dataset.")
    if len(shards) > 1:  # One shard, as when `source` names it, has one split.
        shards = shards_for_trainer(manifest, split)
    runs = (list(run) for _, run in itertools.groupby(shards, lambda shard: [c.revision for c in shard.companions]))
    samples = functools.reduce(tf.data.Dataset.concatenate, (_samples(tf, folder, manifest, run) for run in runs))
    return samples.apply(tf.data.experimental.assert_cardinality(sum(shard.samples for shard in shards)))


def _samples(tf: Any, folder: Folder, manifest: Manifest, shards: list[Shard]) -> Any:
    """Return the samples of shards that have companions from the same changes."""
    layers = [Layer(layer_manifest(manifest), shards), *added_layers(manifest, shards)]
    blobs = ([stat_shard(folder, shard) for shard in layer.shards] for layer in layers)
    records = tf.data.Dataset.zip(tuple(_records(tf, own, is_gzipped=bool(manifest.compress)) for own in blobs))
    features, stored = _features(manifest), [_features(layer.manifest) for layer in layers]
    # AutoGraph has no control flow to convert here, and would only cost time.
    parse = tf.autograph.experimental.do_not_convert(lambda *own: _parse(tf, features, stored, own))
    return records.map(parse, num_parallel_calls=tf.data.AUTOTUNE)


def _find_shards(place: Folder, split: str | None, version: VersionName | None) -> tuple[Folder, Manifest, list[Shard]]:
    """Return the folder, manifest and shards for the path of an output folder or of one shard."""
    if not os.path.isfile(place.url):
        folder, whole = find_version(place, version)
        if whole:
            return folder, whole, shards_of(whole, split)
    parts = place.url.split("/")
    root_parts = 0 if place.is_local else 2  # A URL's scheme and the gap in its two slashes.
    for depth in range(1, min(_MAX_FOLDERS_UP, len(parts) - root_parts)):
        folder = Folder("/".join(parts[:-depth]) or "/", place.options)
        if manifest := find_version(folder, version)[1]:
            name = "/".join(parts[-depth:])
            if shards := [shard for shard in shards_of(manifest, split) if shard.path == name]:
                return folder, manifest, shards
            break
    raise DataError(
        f"{place} has no {MANIFEST}, and none above it lists it as a shard{f' of {split}' if split else ''}. "
        "Keep a shard with its manifest, which has the dtypes and shapes."
    )


def _records(tf: Any, blobs: list[Blob], is_gzipped: bool) -> Any:
    """Return a `tf.data.Dataset` of serialized Examples."""
    if all(blob.is_local for blob in blobs):
        # Each is looked up when its turn comes, since a later version may have moved it by then.
        paths = tf.data.Dataset.from_generator(
            lambda: (where_now(blob).url for blob in blobs), output_signature=tf.TensorSpec((), tf.string)
        )
        return tf.data.TFRecordDataset(paths, compression_type="GZIP" if is_gzipped else "")

    # TensorFlow's own file systems know neither storage_options nor most of fsspec's stores.
    def generate() -> Iterator[bytes]:
        return (bytes(record) for blob in blobs for record in records_in(blob, is_gzipped=is_gzipped))

    return tf.data.Dataset.from_generator(generate, output_signature=tf.TensorSpec((), tf.string))


def _features(manifest: Manifest) -> list[_Feature]:
    total = sum(shard.samples for shard in manifest.shards)
    in_layout = layout_fields(manifest.fields, manifest.layout)
    features = [_Feature("id", "id", is_optional=False)]
    if layout := manifest.layout:
        shape = manifest.fields[in_layout[0]].shape if len(in_layout) == 1 else [None] * len(LAYOUTS[layout])
        name = layout_field_name(manifest.fields, layout)
        features.append(_Feature(name, f"raw_{layout}", is_optional=False, tensor_dtype="uint8", shape=shape))
    return features + [_feature(name, field, total) for name, field in manifest.fields.items() if name not in in_layout]


def _feature(name: str, field: FieldInfo, total: int) -> _Feature:
    storage = field_type(field.type).storage
    # Arrays of several dtypes stay serialized, since a tensor in a graph has one.
    dtype = field.dtype if storage is Storage.TENSOR and field.dtype in TENSOR_DTYPES else None
    return _Feature(name, name, field.samples < total, storage is Storage.INT64, dtype, field.shape)


def _parse(tf: Any, features: list[_Feature], stored: list[list[_Feature]], records: Sequence[Any]) -> dict[str, Any]:
    """Parse a sample's record and those in its companions. `stored` has the features of each."""
    layers, sample = [], {}
    for own, record in zip(stored, records, strict=True):
        kinds = {feature.stored_as: tf.io.VarLenFeature(tf.int64 if feature.is_int else tf.string) for feature in own}
        layers.append(tf.io.parse_single_example(record, kinds))
    for feature in features:
        dtype, shape = tf.int64 if feature.is_int else tf.string, feature.shape
        found = [layer[feature.stored_as].values for layer in reversed(layers) if feature.stored_as in layer]
        # The latest value comes first. One of another type has been replaced in every sample.
        values = tf.concat([each for each in found if each.dtype == dtype] or [tf.zeros(0, dtype)], 0)
        if feature.is_optional:
            sample[f"{feature.name}/present"] = tf.size(values) > 0
            if shape:
                shape = [None, *shape[1:]]
            values = tf.concat([values, [_placeholder(tf, feature)]], 0)
        sample[feature.name] = values[0]
        if feature.tensor_dtype:
            sample[feature.name] = tf.ensure_shape(tf.io.parse_tensor(values[0], feature.tensor_dtype), shape)
    return sample


def _placeholder(tf: Any, feature: _Feature) -> Any:
    """Return the stored value that stands for a missing field: 0, an empty string, or a tensor without rows."""
    if feature.tensor_dtype is None:
        return tf.zeros((), tf.int64 if feature.is_int else tf.string)
    shape = [0] if feature.shape is None else [size or 0 for size in feature.shape]
    if shape:
        shape[0] = 0
    return tf.io.serialize_tensor(tf.zeros(shape, feature.tensor_dtype))
