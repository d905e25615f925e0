"""TFRecord output, as TensorFlow itself reads it."""

import gzip
import io
import json
import shutil
import sys
import tarfile

import numpy as np
import pytest
from PIL import Image

import tarloom.tensorflow
from tarloom import ConfigError, DataError, open_dataset
from tarloom.pipeline.cli.commands.verify import main as verify
from tests.formats import support
from tests.formats.support import IDS, assert_same, fields_of, image_bytes, mixed_output, pixels, reshard, values_of
from tests.support import npy, read_manifest, rejects


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def records(tf, *paths, compression=""):
    return list(tf.data.TFRecordDataset(list(map(str, paths)), compression_type=compression).as_numpy_iterator())


def examples(tf, output, compression=""):
    """Each record's features, found and parsed without tarloom."""
    found = records(tf, *sorted(output.glob("**/*.tfrecords*")), compression=compression)
    features = (tf.train.Example.FromString(record).features.feature for record in found)
    return [{name: only_value(feature) for name, feature in own.items()} for own in features]


def only_value(feature):
    (value,) = getattr(feature, feature.WhichOneof("kind")).value
    return value


def serialized(tf, array):
    return tf.io.serialize_tensor(array.astype(array.dtype.newbyteorder("="), order="C")).numpy()


def loaded(source, **options):
    return list(tarloom.tensorflow.load(source, **options).as_numpy_iterator())


@pytest.mark.parametrize("compress", [None, "gz"])
def test_a_feature_for_each_field(tf, tmp_path_factory, compress):
    found = examples(tf, mixed_output(tmp_path_factory, "tfrecord", compress), "GZIP" if compress else "")
    assert sorted(example["id"].decode() for example in found) == sorted(IDS)
    encoders = {"meta": lambda value: json.dumps(value).encode(), "caption": str.encode, "photo": image_bytes}
    encoders |= dict.fromkeys(("clip", "times", "mask"), lambda array: serialized(tf, array))
    for example in found:
        values = values_of(example.pop("id").decode())
        assert example == {name: encoders[name](value) if name in encoders else value for name, value in values.items()}


def test_arrays_are_what_serialize_tensor_gives(tf, tmp_path):
    arrays = support.odd_arrays([*support.DTYPES, "complex64", "complex128"])
    arrays["large"] = np.asfortranarray(pixels(0, 1100, 1000))
    members = {f"a.{name}.npy": npy(array) for name, array in arrays.items()}
    arrays = {f"{name}.npy": array for name, array in arrays.items()} | {"npy.gz": arrays["big_fortran"]}
    output = reshard(
        tmp_path, members | {"a.npy.gz": gzip.compress(npy(arrays["npy.gz"]))}, support.FIRST_DOT, format="tfrecord"
    )
    assert examples(tf, output) == [{"id": b"a"} | {name: serialized(tf, array) for name, array in arrays.items()}]
    assert_same(fields_of(loaded(output)[0]), arrays)
    assert_same(fields_of(open_dataset(output)[0]), arrays)


def test_names_and_the_glob_of_existing_loaders(tf, tmp_path):
    members = {f"{number}.cls": str(number) for number in range(25)}
    output = reshard(tmp_path, members, format="tfrecord", num_shards=10, dali_index=True)
    names = [f"train.tfrecords-{number:02d}-of-10" for number in range(10)]
    assert sorted(path.name for path in output.glob("**/*.tfrecords*")) == names
    for shard in read_manifest(output)["shards"]:
        sizes = [len(record) + 16 for record in records(tf, output / shard["path"])]
        lines = [f"{sum(sizes[:number])} {size}\n" for number, size in enumerate(sizes)]
        assert (output / shard["index"]).read_text() == "".join(lines)


def test_layout_video(tf, tmp_path):
    videos = {"a": pixels(1, 2, 4, 5, 3), "b": np.asfortranarray(pixels(2, 3, 6, 2, 1))}
    members = {f"{id}.npy": npy(video) for id, video in videos.items()} | {"b.cls": "7", "none.txt": ""}
    members |= {"float.npy": npy(np.zeros((1, 1, 1, 1))), "flat.npy": npy(pixels(0, 2, 2))}
    members |= {"two.npy": members["a.npy"], "two.more.npy": members["a.npy"]}
    output = reshard(tmp_path, members, {"max_rejected": 1}, format="tfrecord", layout="video")
    reasons = {"none": "missing_field", "float": "bad_dtype", "flat": "bad_shape", "two": "duplicate_field"}
    assert {id: reject["reason"] for id, reject in rejects(output).items()} == reasons

    sizes = ("frames", "height", "width", "depth")
    schema = {name: tf.io.FixedLenFeature([], tf.int64) for name in sizes}
    schema["raw_video"] = tf.io.FixedLenFeature([], tf.string)
    stored = records(tf, output / "train.tfrecords-0-of-1")
    for video, record, *ours in zip(videos.values(), stored, loaded(output), open_dataset(output), strict=True):
        parsed = tf.io.parse_single_example(record, schema)
        assert tuple(parsed[name] for name in sizes) == video.shape
        for found in (tf.io.parse_tensor(parsed["raw_video"], tf.uint8).numpy(), *(own["npy"] for own in ours)):
            np.testing.assert_array_equal(found, video, strict=True)
    verify(str(output), True, ())


def test_layout_image_from_arrays_jpeg_and_png(tf, tmp_path):
    jpeg, grey = image_bytes(pixels(1, 8, 9, 3), "jpeg"), pixels(3, 4, 5)
    images = {"a": np.array(Image.open(io.BytesIO(jpeg))), "b": pixels(2, 3, 2, 4), "c": grey[..., None]}
    images["d"] = pixels(4, 2, 2, 3)
    members = {"a.jpg": jpeg, "b.png": image_bytes(images["b"]), "c.png": image_bytes(grey), "d.npy": npy(images["d"])}
    output = reshard(
        tmp_path, members | {"cut.jpg": jpeg[:-40]}, {"max_rejected": 1}, format="tfrecord", layout="image"
    )
    assert {id: reject["reason"] for id, reject in rejects(output).items()} == {"cut": "bad_payload"}
    assert examples(tf, output) == [
        {"id": id.encode(), "raw_image": serialized(tf, image)}
        | dict(zip(("height", "width", "depth"), image.shape, strict=True))
        for id, image in images.items()
    ]
    for samples in (loaded(output), open_dataset(output)):
        for sample, image in zip(samples, images.values(), strict=True):
            assert_same(fields_of(sample), {"raw_image": image})
    verify(str(output), True, ())


def test_a_field_that_is_the_video_only_sometimes_stops_the_job(tmp_path):
    video, other = npy(pixels(0, 1, 1, 1, 3)), npy(np.zeros(2))
    with pytest.raises(DataError, match="holds the video in some samples"):
        members = {"a.x.npy": video, "a.y.npy": other, "b.x.npy": other, "b.y.npy": video}
        reshard(tmp_path, members, format="tfrecord", layout="video")


@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_what_a_typed_format_cannot_hold_is_rejected(tmp_path, format):
    members = {"fine.cls": str(-(2**63)), "wide.cls": str(2**63), "words.npy": npy(np.array(["a"]))}
    with open(chunk := tmp_path / "huge.tar", "wb") as file:  # Its payload is a hole, and is never read.
        info = tarfile.TarInfo("huge.bin")
        info.size = 2**31
        file.write(info.tobuf())
        file.truncate(512 + info.size + 1024)
    config = {"input": {"paths": [str(chunk), str(tmp_path / "in.tar")]}, "max_rejected": 1}
    output = reshard(tmp_path, members, config, format=format)
    chunk.unlink()
    reasons = {"huge": "too_large", "wide": "too_large", "words": "bad_dtype"}
    assert {id: reject["reason"] for id, reject in rejects(output).items()} == reasons
    assert [sample["cls"] for sample in open_dataset(output)] == [-(2**63)]


def test_a_length_that_looks_like_a_magic_number(tf, tmp_path):
    output = reshard(tmp_path, {"a.bin": bytes(65)}, format="tfrecord", compress="gz")
    assert gzip.decompress((output / "train.tfrecords-0-of-1").read_bytes())[:3] == b"\x5d\0\0"  # LZMA's.
    assert open_dataset(output)[0]["bin"] == bytes(65)
    assert read_manifest(output)["warnings"] == ["DALI cannot read compressed TFRecord shards"]


def test_only_the_helper_needs_tensorflow(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    output = reshard(tmp_path, {"a.npy": npy([1]), "b.npy": npy([2])}, format="tfrecord")
    assert [sample["npy"][0] for sample in open_dataset(output)] == [1, 2]
    with pytest.raises(ConfigError, match="pip install tensorflow"):
        loaded(output)


@pytest.mark.parametrize(("compress", "is_remote"), [("gz", False), (None, True), ("gz", True)])
def test_the_helper_parses_every_type(tf, tmp_path_factory, web, compress, is_remote):
    output = mixed_output(tmp_path_factory, "tfrecord", compress)
    dataset = tarloom.tensorflow.load(web.put_folder("out", output) if is_remote else output, split="*")
    assert len(dataset) == 12
    assert dataset.element_spec["clip"] == tf.TensorSpec([None, 2, 3], tf.float16)
    samples = list(dataset.as_numpy_iterator())
    assert [sample["id"].decode() for sample in samples] == [sample["id"] for sample in open_dataset(output)]
    stand_ins = {"mask": np.zeros((0, 2), "u1"), "caption": "", "score": 0}
    for sample in samples:
        values = values_of(sample["id"].decode())
        wanted = stand_ins | values | {f"{name}/present": name in values for name in stand_ins}
        wanted |= {"meta": json.dumps(values["meta"]).encode(), "photo": image_bytes(values["photo"])}
        assert_same(fields_of(sample), wanted | {"caption": wanted["caption"].encode()})
    assert sum(len(batch["id"]) for batch in dataset.padded_batch(5)) == 12


def test_the_helper_takes_a_split_or_a_shard(tf, tmp_path_factory, tmp_path):
    output = mixed_output(tmp_path_factory, "tfrecord")
    ids = [sample["id"].encode() for sample in open_dataset(output, split="validation")]
    assert [sample["id"] for sample in loaded(output, split="validation")] == ids
    with pytest.raises(ConfigError, match="has the splits 'train', 'validation'"):
        loaded(output)
    shard = min(output.glob("validation.tfrecords-*"))
    assert [sample["id"] for sample in loaded(shard)] == ids[:4]
    with pytest.raises(DataError, match="Keep a shard with its manifest"):
        loaded(shutil.copy(shard, tmp_path))
    with pytest.raises(ConfigError, match="holds parquet shards"):
        loaded(mixed_output(tmp_path_factory, "parquet"))


def test_the_helper_with_uneven_arrays_in_a_subfolder(tf, tmp_path):
    members = {"a.dtypes.npy": npy(np.int8(1)), "b.dtypes.npy": npy(np.float32(2))}
    members |= {"a.ranks.npy": npy(np.ones(2)), "b.ranks.npy": npy(np.ones((1, 2))), "a.one.npy": npy(np.int16(3))}
    output = reshard(tmp_path, members, support.FIRST_DOT, format="tfrecord", pattern="data/{split}/{index}.tfrecord")
    a, b = loaded(output / "data/train/0.tfrecord")
    assert b["dtypes.npy"] == serialized(tf, np.array(2, "f4"))
    assert (a["ranks.npy"].shape, b["ranks.npy"].shape) == ((2,), (1, 2))
    assert [(sample["one.npy"], sample["one.npy/present"]) for sample in (a, b)] == [(3, True), (0, False)]
    verify(str(output), True, ())


def test_a_field_named_id_stops_the_job(tmp_path):
    with pytest.raises(DataError, match=r"cannot be named 'id' in TFRecord output. .*from: id"):
        reshard(tmp_path, {"a.id": "1"}, format="tfrecord")
