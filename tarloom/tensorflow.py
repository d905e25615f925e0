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
from tarloom.formats.tfrecord.features import EXACT, empty_list_entry
from tarloom.formats.tfrecord.layouts import LAYOUTS, layout_field_name, layout_fields
from tarloom.formats.tfrecord.reader import TFRecordReader
from tarloom.model import FieldInfo, Shard
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.read import where_now

__all__ = ["load"]

_MAX_FOLDERS_UP = 8
_MAX_BATCH, _BATCH_BYTES, _BATCHES_IN_FLIGHT = 256, 1 << 20, 2
_DTYPES = {Storage.INT64: "int64", Storage.FLOAT64: "float64", Storage.BOOL: "bool"}


class _Feature(NamedTuple):
    name: str
    stored_as: str
    is_optional: bool
    dtype: str = "string"
    """Of the values that the record holds, once they are parsed."""
    tensor_dtype: str | None = None
    shape: Sequence[int | None] | None = None
    is_list: bool = False


def load(
    source: str | os.PathLike[str],
    *,
    split: str | None = None,
    version: VersionName | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Load an output folder, or one shard in it, as a `tf.data.Dataset` of dicts.

    A dict has `id` and each field: a tensor for an array, an int64 for an int or a class, a float64, a bool, and a
    string otherwise. A list has one more axis.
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
    as_it_is = tf.autograph.experimental.do_not_convert
    parse = as_it_is(lambda *own: _parse(tf, features, stored, own))
    samples = records.batch(_batch_size(manifest)).map(parse, num_parallel_calls=_BATCHES_IN_FLIGHT).unbatch()
    if tensors := [feature for feature in features if feature.tensor_dtype or feature.is_list]:
        parse_tensors = as_it_is(lambda sample: sample | {each.name: _tensor(tf, each, sample) for each in tensors})
        samples = samples.map(parse_tensors, num_parallel_calls=tf.data.AUTOTUNE)
    return samples


def _batch_size(manifest: Manifest) -> int:
    """Return how many records to parse at once, which is many times as fast for small ones."""
    unpacked = sum(field.bytes for field in manifest.fields.values()) // max(1, manifest.samples)
    largest = max(shard.bytes // max(1, shard.samples) for shard in manifest.shards)
    return max(1, min(_MAX_BATCH, _BATCH_BYTES // max(1, unpacked, largest)))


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
        for blob in blobs:
            yield from (record[:] for record in TFRecordReader(blob, {}, None, is_gzipped=is_gzipped).records())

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
    type = field_type(field.type)
    storage, is_list = type.item_type.storage, type.storage is Storage.LIST
    stored_as = name + EXACT if storage is Storage.FLOAT64 else name
    # Arrays of several dtypes stay serialized, since a tensor in a graph has one.
    dtype = field.dtype if storage is Storage.TENSOR and field.dtype in TENSOR_DTYPES else None
    if is_list and (field.shape is None or None in field.shape):  # Nor can arrays of several shapes be stacked.
        dtype = None
    return _Feature(name, stored_as, field.samples < total, _DTYPES.get(storage, "string"), dtype, field.shape, is_list)


def _parse(tf: Any, features: list[_Feature], stored: list[list[_Feature]], records: Sequence[Any]) -> dict[str, Any]:
    """Parse a batch of records and its companions', but for the arrays. `stored` has the features of each."""
    layers, samples = [], dict[str, Any]()
    for own, batch in zip(stored, records, strict=True):
        kinds = {
            feature.stored_as: tf.io.FixedLenFeature((), _dtype(tf, feature))
            if len(stored) == 1 and not (feature.is_optional or feature.is_list)
            else tf.io.RaggedFeature(_dtype(tf, feature))
            for feature in own
            if not feature.is_list
        }
        layers.append(tf.io.parse_example(batch, kinds))
    for feature in features:
        if feature.is_list:
            samples |= _lists(tf, feature, stored, records)
            continue
        found = [layer[feature.stored_as] for layer in layers if feature.stored_as in layer]
        if found and not isinstance(found[0], tf.RaggedTensor):
            samples[feature.name] = _as_values(tf, feature, found[0])
            continue
        count = tf.shape(records[0])[:1]
        values, is_present = tf.fill(count, _placeholder(tf, feature)), tf.zeros(count, tf.bool)
        # The latest value counts. One of another type has been replaced in every sample.
        for own in (each for each in found if each.dtype == values.dtype):
            has_value = own.row_lengths() > 0
            values = tf.tensor_scatter_nd_update(values, tf.where(has_value), own.flat_values)
            is_present |= has_value
        samples[feature.name] = _as_values(tf, feature, values)
        if feature.is_optional:
            samples[f"{feature.name}/present"] = is_present
    return samples


def _dtype(tf: Any, feature: _Feature) -> Any:
    return tf.int64 if feature.dtype in ("int64", "bool") else tf.string


def _as_values(tf: Any, feature: _Feature, stored: Any) -> Any:
    """Turn a batch's stored values into floats or bools."""
    if feature.dtype == "float64":
        return tf.io.decode_raw(stored, tf.float64, fixed_length=8)[:, 0]
    return stored != 0 if feature.dtype == "bool" else stored


def _lists(tf: Any, feature: _Feature, stored: list[list[_Feature]], records: Sequence[Any]) -> dict[str, Any]:
    """Parse one field of lists, of which the latest layer's counts."""
    count = tf.shape(records[0])[:1]
    values = tf.RaggedTensor.from_row_lengths(tf.zeros(0, _dtype(tf, feature)), tf.zeros(count, tf.int64))
    is_present, rows = tf.zeros(count, tf.bool), tf.range(count[0])
    # A parser gives no values for an empty list as for a missing one, so the feature's own bytes must tell.
    empty = empty_list_entry(feature.stored_as, feature.dtype)
    for own, batch in zip(stored, records, strict=True):
        if any((each.name, each.dtype, each.is_list) == (feature.name, feature.dtype, True) for each in own):
            found = tf.io.parse_example(
                batch, {feature.stored_as: tf.io.RaggedFeature(values.dtype, row_splits_dtype=tf.int64)}
            )[feature.stored_as]
            is_given = (found.row_lengths() > 0) | (tf.strings.split(batch, empty, 1).row_lengths() > 1)
            values = tf.gather(tf.concat([values, found], 0), rows + count[0] * tf.cast(is_given, tf.int32))
            is_present |= is_given
    return {feature.name: values} | ({f"{feature.name}/present": is_present} if feature.is_optional else {})


def _items(tf: Any, feature: _Feature, stored: Any) -> Any:
    """Return one sample's list as a tensor."""
    if feature.dtype == "float64":
        return tf.io.decode_raw(tf.strings.reduce_join(stored), tf.float64)
    if feature.tensor_dtype is None:
        return _as_values(tf, feature, stored)
    spec = tf.TensorSpec(feature.shape, feature.tensor_dtype)
    parse = tf.autograph.experimental.do_not_convert(
        lambda item: tf.ensure_shape(tf.io.parse_tensor(item, spec.dtype), spec.shape)
    )
    return tf.map_fn(parse, stored, fn_output_signature=spec)


def _tensor(tf: Any, feature: _Feature, sample: Mapping[str, Any]) -> Any:
    if feature.is_list:
        return _items(tf, feature, sample[feature.name])
    shape = [None, *feature.shape[1:]] if feature.is_optional and feature.shape else feature.shape
    return tf.ensure_shape(tf.io.parse_tensor(sample[feature.name], feature.tensor_dtype), shape)


def _placeholder(tf: Any, feature: _Feature) -> Any:
    """Return the stored value that stands for a missing field: 0, an empty string, or a tensor without rows."""
    if feature.tensor_dtype is None:
        return tf.zeros((), _dtype(tf, feature))
    shape = [0] if feature.shape is None else [size or 0 for size in feature.shape]
    if shape:
        shape[0] = 0
    return tf.io.serialize_tensor(tf.zeros(shape, feature.tensor_dtype))
