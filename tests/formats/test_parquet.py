"""Parquet output, as Hugging Face `datasets` reads it."""

import gzip
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from tarloom import DataError, open_dataset
from tarloom.formats import card
from tarloom.formats.parquet import row_groups
from tarloom.pipeline import run
from tarloom.pipeline.config.file import load_config
from tests.formats import support
from tests.formats.support import IDS, LABELS, assert_same, fields_of, image_bytes, mixed_output, reshard, values_of
from tests.support import npy, read_manifest, write_tar


@pytest.fixture(scope="module")
def hf():
    import datasets

    return datasets


@pytest.mark.parametrize("streaming", [False, True])
def test_features_splits_and_values(hf, tmp_path_factory, load_dataset, streaming):
    output = mixed_output(tmp_path_factory, "parquet")
    splits = load_dataset(output, streaming=streaming)
    assert list(splits) == ["train", "validation"]
    seen = []
    for split, dataset in splits.items():
        assert dataset.features == {
            "id": hf.Value("string"),
            "clip": hf.List(hf.Array2D((2, 3), "float16")),
            "times": hf.List(hf.Value("int32")),
            "mask": hf.Array2D((2, 2), "uint8"),
            "meta": hf.Value("string"),
            "caption": hf.Value("string"),
            "score": hf.Value("int64"),
            "label": hf.ClassLabel(names=LABELS),
            "photo": hf.Image(),
            "sound": hf.Audio(),
            "blob": hf.Value("binary"),
        }
        rows = list(dataset.cast_column("sound", hf.Audio(decode=False)))
        assert [row["id"] for row in rows] == [sample["id"] for sample in open_dataset(output, split=split)]
        for row in rows:
            seen.append(id := row.pop("id"))
            row |= {"meta": json.loads(row["meta"]), "photo": np.array(row["photo"]), "sound": row["sound"]["bytes"]}
            wanted = {"mask": None, "caption": None, "score": None} | values_of(id)
            np.testing.assert_equal(
                {name: np.array(row[name]).tolist() for name in ("clip", "times", "mask")},
                {name: np.array(wanted[name]).tolist() for name in ("clip", "times", "mask")},
            )
            others = wanted.keys() - {"clip", "times", "mask"}
            assert_same({name: row[name] for name in others}, {name: wanted[name] for name in others})
    assert sorted(seen) == sorted(IDS)


def test_tempofunk(hf, tmp_path, load_dataset):
    random, members, wanted = np.random.default_rng(0), {}, {}
    for id, frames in (("007", 2), ("8", 2)):  # The first size varies by the config, though not in these samples.
        shapes = {"txt": (1, 77, 768), "vim": (frames, 4, 64, 64), "vis": (frames, 4, 64, 64)}
        wanted[id] = arrays = {field: random.random(shape, "f4") for field, shape in shapes.items()}
        members |= {f"{field}_{id}.npy": npy(array) for field, array in arrays.items()} | {f"jso_{id}.json": "{}"}
    write_tar(tmp_path / "in/data/0.tar", members)
    (tmp_path / "in/lists").mkdir()
    (tmp_path / "in/lists/chunk_list.json").write_text('["0"]')
    run(load_config("tempofunk", [str(tmp_path / "in")], str(tmp_path / "out"), ["output.format=parquet"]))
    dataset = load_dataset(tmp_path / "out", split="train")
    latents = hf.Sequence(hf.Array3D((4, 64, 64), "float32"))
    texts = dict.fromkeys(("id", "metadata"), hf.Value("string"))
    assert dataset.features == texts | {
        "prompt": hf.Array3D((1, 77, 768), "float32"),
        "vidmean": latents,
        "vidstd": latents,
    }
    for row, (id, arrays) in zip(dataset.with_format("numpy"), wanted.items(), strict=True):
        fields = {"prompt": arrays["txt"], "vidmean": arrays["vim"], "vidstd": arrays["vis"]}
        assert_same(row, {"id": id, "metadata": "{}"} | fields)


def test_every_dtype_order_and_rank(hf, tmp_path, load_dataset):
    arrays = support.odd_arrays(support.DTYPES)
    ragged = {"ragged": np.arange(6).reshape(2, 3), "frames": np.ones((2, 1, 2), "f4"), "rows": np.ones((3, 2), "u1")}
    others = {"ragged": np.arange(4).reshape(1, 4), "frames": np.ones((0, 1, 2), "f4"), "rows": np.ones((1, 2), "u1")}
    samples = {"a": arrays | ragged, "b": others, "c": arrays}
    members = {f"{id}.{name}.npy": npy(array) for id, own in samples.items() for name, array in own.items()}
    output = reshard(tmp_path, members, support.FIRST_DOT, format="parquet", shard_samples=2)
    assert len({pq.read_schema(path).serialize().to_pybytes() for path in output.glob("*.parquet")}) == 1

    dataset = load_dataset(output, split="train")
    features = {name.removesuffix(".npy"): feature for name, feature in dataset.features.items()}
    wanted = {dtype: hf.Array2D((3, 4), dtype) for dtype in support.DTYPES} | {
        "fortran": hf.Array3D((2, 3, 4), "float32"),
        "rank4": hf.Array4D((1, 2, 3, 4), "int64"),
        "rank5": hf.Array5D((1, 2, 3, 2, 2), "int64"),
        "scalar": hf.Value("float32"),
        "vector": hf.List(hf.Value("uint64")),
        "ragged": hf.List(hf.List(hf.Value("int64"))),
        "rows": hf.List(hf.List(hf.Value("uint8"))),
        "frames": hf.List(hf.Array2D((1, 2), "float32")),
    }
    assert {name: features[name] for name in wanted} == wanted
    for row, ours, own in zip(dataset, open_dataset(output), samples.values(), strict=True):
        own = {f"{name}.npy": array for name, array in own.items()}
        assert fields_of(row) == dict.fromkeys(fields_of(row)) | {name: array.tolist() for name, array in own.items()}
        assert_same(fields_of(ours), own)


def test_undeclared_fields_are_typed_by_extension(hf, tmp_path, load_dataset):
    photo = support.pixels(0, 2, 2, 3)
    members = {"a.png": image_bytes(photo), "a.wav": support.wav_bytes(4), "a.cls": "3", "a.mp4": b"\xff"}
    members |= {"a.json.gz": gzip.compress(b"[1]"), "a.txt": "", "a.b.json": b"\xef\xbb\xbf2"}
    output = reshard(tmp_path, members, format="parquet")
    dataset = load_dataset(output, split="train")
    assert (dataset.features["png"], dataset.features["wav"]) == (hf.Image(), hf.Audio())
    (row,) = dataset.remove_columns("wav")
    plain = {"id": "a", "cls": 3, "mp4": b"\xff", "txt": "", "png": photo}
    assert_same(row, plain | {"json.gz": "[1]", "b.json": "2"})
    assert_same(open_dataset(output)[0], plain | {"__key__": "a", "json.gz": [1], "b.json": 2, "wav": members["a.wav"]})


@pytest.mark.parametrize(
    ("other", "message"), [(np.zeros(2, "f8"), r"mixed dtypes \(float32, float64\)"), (np.float32(0), "mixed ranks")]
)
def test_mixed_arrays_stop_the_job_at_planning(tmp_path, other, message):
    with pytest.raises(DataError, match=f"Field 'npy' has arrays of {message}"):
        reshard(tmp_path, {"a.npy": npy(np.zeros(2, "f4")), "b.npy": npy(other)}, format="parquet")
    assert not list(tmp_path.rglob("*.parquet"))


def test_row_groups_are_sized_by_bytes(tmp_path, monkeypatch, load_dataset):
    monkeypatch.setattr(row_groups, "ROW_GROUP_SIZE", 100_000)
    sizes = [45_000, 45_000, 200_000, *[9_000] * 12]
    members = {f"{number}.bin": bytes([number]) * size for number, size in enumerate(sizes)}
    output = reshard(tmp_path, members, format="parquet", compress="zst")
    metadata = pq.read_metadata(output / "train-000000.parquet")
    assert [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)] == [2, 1, 10, 2]
    assert metadata.row_group(0).column(1).compression == "ZSTD"
    assert [row["bin"] for row in load_dataset(output, split="train", streaming=True)] == list(members.values())
    dataset = open_dataset(output)
    assert [dataset[number]["bin"][0] for number in (14, 0, 2, 13, 3, 1)] == [14, 0, 2, 13, 3, 1]


def test_rows_that_are_wrapped_one_by_one_give_the_same_table(tmp_path_factory, tmp_path, monkeypatch):
    arrays = {"a.npy": npy(np.ones((2, 3, 2), ">f4")), "b.txt": b"none", "c.npy": npy(np.zeros((0, 3, 2), "f4"))}
    together = reshard(tmp_path_factory.mktemp("together"), arrays, format="parquet")
    monkeypatch.setattr(row_groups, "_MIN_OWN_CHUNK", 0)
    apart = reshard(tmp_path, arrays, format="parquet")
    tables = [pq.read_table(output / "train-000000.parquet") for output in (together, apart)]
    assert tables[0].equals(tables[1])
    assert tables[1]["npy"].to_pylist() == [np.ones((2, 3, 2)).tolist(), None, []]


def test_the_shared_read_buffer_changes_no_byte(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(row_groups, "ROW_GROUP_SIZE", 20_000)
    arrays = [np.full((2, 1000), number, "f4") for number in range(7)]
    members = {f"{number}.npy": npy(array) for number, array in enumerate(arrays)} | {"3.txt.gz": gzip.compress(b"a")}
    shared = reshard(tmp_path_factory.mktemp("shared"), members, format="parquet") / "train-000000.parquet"
    monkeypatch.setattr(row_groups, "_BUFFER_SIZE", 0)
    fresh = reshard(tmp_path_factory.mktemp("fresh"), members, format="parquet") / "train-000000.parquet"
    assert pq.read_metadata(shared).num_row_groups == 4
    assert pq.read_table(shared)["npy"].to_pylist() == [array.tolist() for array in arrays]
    assert shared.read_bytes() == fresh.read_bytes()


def test_gzip_is_the_codec_of_the_columns(tmp_path_factory):
    output = mixed_output(tmp_path_factory, "parquet", "gz")
    assert pq.read_metadata(output / "train-000000.parquet").row_group(0).column(1).compression == "GZIP"


def test_the_card_of_many_shards_and_odd_splits(tmp_path, load_dataset, monkeypatch):
    monkeypatch.setattr(card, "_MAX_LISTED", 5)
    counts = {"train": 12, "train-clean": 1, "dev.1": 2, "all": 1, "dev-1": 1}
    members = {f"{split}/{split}{n}.cls": str(n) for split, count in counts.items() for n in range(count)}
    config = {"members": {"pattern": "{split}/{id}.{ext}"}}
    output = reshard(tmp_path, members, config, format="parquet", shard_samples=1, pattern="{split}{index}.parquet")
    assert "train[0-9][0-9].parquet" in (output / "README.md").read_text()
    found = {split: len(set(dataset["id"])) for split, dataset in load_dataset(output).items()}
    assert found == {"train": 12, "train_clean": 1, "all_": 1, "dev_1": 1, "dev_1_": 2}
    assert read_manifest(output)["counts"]["samples_written"] == sum(found.values())


@pytest.mark.filterwarnings("ignore:The job now gives other bytes")
def test_a_shard_of_a_release_with_larger_row_groups_is_repaired(tmp_path, monkeypatch):
    members = {f"{number:02d}.bin": bytes([number]) * 1000 for number in range(20)}
    config = {"input": {"paths": write_tar(tmp_path / "in.tar", members)}}
    config["output"] = {"path": tmp_path / "out", "format": "parquet", "num_shards": 2}
    with monkeypatch.context() as patch:
        patch.setattr("tarloom.__version__", "0.2.0")
        run(config, workers=1)
    monkeypatch.setattr(row_groups, "ROW_GROUP_SIZE", 3000)
    (tmp_path / "out/train-000001.parquet").unlink()
    run(config, workers=1)
    rows = pq.read_table(sorted(tmp_path.glob("out/*.parquet"))).to_pylist()
    assert {f"{row['id']}.bin": row["bin"] for row in rows} == members
