"""Runs each example as a script."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from tarloom import open_dataset
from tests.formats import readers
from tests.formats.support import reshard
from tests.support import npy, read_manifest, rejects, write_tar

EXAMPLES = Path(__file__).parent.parent / "examples"
wids = readers.wids


def run_example(name, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def track(number):
    return np.arange(8, dtype="f4").reshape(2, 4) * number


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom")
    write_tar(folder / "in/tracks.tar", {f"{n}.npy": npy(track(n)) for n in range(30)} | {"notes.md": ""})
    write_tar(folder / "in/scores.tar", {f"{n}.json": json.dumps({"score": n % 2}) for n in range(1, 30)})
    run_example("custom_pipeline.py", folder / "in", folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def tfrecord(tmp_path_factory):
    run_example("videos_to_tfrecord.py", output := tmp_path_factory.mktemp("videos"))
    return output


@pytest.fixture(scope="module")
def tar(tmp_path_factory):
    return reshard(tmp_path_factory.mktemp("tar"), {f"{n}.{ext}": str(n) for n in range(4) for ext in ("cls", "txt")})


def test_custom_pipeline(parquet):
    samples = {int(sample["id"]): sample["track"].tolist() for sample in open_dataset(parquet)}
    assert samples == {n: [[-2 * n] * 4, [2 * n] * 4] for n in range(1, 30, 2)}
    assert list(rejects(parquet)) == ["0"]
    members = {"read": 60, "written": 30, "rejected": 1, "filtered": 28, "skipped": 1}
    assert read_manifest(parquet)["counts"].items() >= {f"members_{fate}": n for fate, n in members.items()}.items()


def test_clip_windows(tmp_path):
    clips = {id: np.random.default_rng(0).random((frames, 4, 64, 64), "f4") for id, frames in (("1", 35), ("2", 9))}
    prompt = npy(np.ones((1, 77, 768), "f4"))
    members = {f"{kind}_{id}.npy": npy(clip) for id, clip in clips.items() for kind in ("vim", "vis")}
    members |= {f"txt_{id}.npy": prompt for id in clips} | {f"jso_{id}.json": '{"n": 1}' for id in clips}
    write_tar(tmp_path / "data/00000.tar", members)
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/chunk_list.json").write_text('["00000"]')

    run_example("clip_windows.py", tmp_path, tmp_path / "out", "--direct_num_workers=1")

    windows = list(open_dataset(tmp_path / "out"))
    assert [(each["id"], each["metadata"]["first_frame"]) for each in windows] == [("1_0", 0), ("1_1", 16)]
    assert npy(windows[1]["vidstd"]) == npy(clips["1"][16:32].astype("f2"))
    assert npy(windows[1]["prompt"]) == prompt
    counts = read_manifest(tmp_path / "out")["counts"]
    assert (counts["members_read"], counts["members_written"], counts["members_filtered"]) == (8, 4, 4)


def test_videos_to_tfrecord(tfrecord):
    assert sorted(path.name for path in tfrecord.glob("**/*.tfrecords*")) == [
        f"train.tfrecords-{n}-of-3" for n in range(3)
    ]
    assert read_manifest(tfrecord)["layout"] == "video"
    videos = [sample["video"] for sample in open_dataset(tfrecord)]
    assert [video.shape for video in videos] == [(frames, 16, 24, 3) for frames in range(4, 16)]
    assert videos[0][:, 0, :, 0].argmax(axis=1).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("reader", "kind", "fields"),
    [
        ("tarloom", "parquet", "meta track"),
        ("webdataset", "tar", "cls txt"),
        ("wids", "tar", ".cls .txt"),
        ("datasets", "tar", "cls txt"),
        ("datasets", "parquet", "meta track"),
        ("tensorflow", "tfrecord", "video"),
    ],
)
def test_read_output(request, wids, tmp_path, monkeypatch, capsys, reader, kind, fields):
    output = request.getfixturevalue(kind)
    if reader == "datasets":
        monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    capsys.readouterr()
    run_example("read_output.py", reader, output)
    wanted = [f"{sample['id']} {fields}" for sample in open_dataset(output, split="train")]
    assert capsys.readouterr().out.splitlines() == wanted != []
