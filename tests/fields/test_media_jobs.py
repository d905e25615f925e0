"""Whole jobs on pictures, sound and video."""

import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

import tarloom
from tarloom.pipeline import run
from tests.fields.media import audio, decoded, exif, noise, palette_image, ramp, saved, tiff, video
from tests.support import npy, read_manifest, rejects, shard_bytes, tarloom_command, write_tar, written

pytestmark = pytest.mark.slow

PHOTO = saved(noise((8, 16, 3)), "jpeg", exif=exif(6))
UPRIGHT = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(PHOTO))))
INDEXES = noise((16, 8)) % 3
BANDS = noise((8, 8, 5), "uint16")
PLANAR = tiff(np.moveaxis(BANDS, 2, 0), photometric="minisblack", planarconfig="separate")
CLIP = video(ramp(), turn=(90, False))


def job(tmp_path, members, output=None, name="out", **config):
    output = {"path": tmp_path / name, **(output or {})}
    run(
        {
            "input": {"paths": write_tar(tmp_path / f"{name}.tar", members)},
            "output": output,
            "max_rejected": 1,
            **config,
        }
    )
    return tmp_path / name


def features(output):
    schema = pq.read_schema(output / read_manifest(output)["shards"][0]["path"])
    found = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    return {name: feature.get("dtype", feature["_type"]) for name, feature in found.items() if name != "id"}


@pytest.mark.parametrize("format", ["webdataset", "tfrecord", "parquet"])
def test_checks_and_readers_agree(tmp_path, format):
    members = {
        "a.jpg": PHOTO,
        "a.png": saved(palette_image(INDEXES), "png"),
        "a.tif": PLANAR,
        "a.mp4": CLIP,
        "a.m4a": audio("ipod", "aac"),
        "a.txt": "a cat".encode("utf-8-sig"),
    }
    fields = {
        "jpg": {"orient": True, "shape": ["H", "W", 3]},
        "png": {"mode": "index", "shape": ["H", "W", 1]},
        "tif": {"type": "image", "dtype": "uint16"},
        "mp4": {"type": "video", "mode": "gray", "orient": True, "shape": [10, 48, 32, 1], "max_duration": 1},
        "m4a": {"type": "audio", "min_duration": 2},
        "txt": {"type": "text"},
    }
    output = job(tmp_path, members, {"format": format}, fields=fields)
    dataset = tarloom.open_dataset(output)
    expected = {"jpg": UPRIGHT, "png": INDEXES, "tif": BANDS, "m4a": members["a.m4a"], "txt": "a cat"}
    expected["mp4"] = decoded("video", CLIP, mode="gray", orient=True)
    np.testing.assert_equal(dataset[0], {"id": "a", "__key__": "a", **expected})
    info = dataset.getinfo(0)
    assert (info["jpg"].shape, info["mp4"].shape, info["mp4"]["fps"]) == ((16, 8, 3), (10, 48, 32, 1), 10)
    assert (output / "report.html").read_text().count("data:image/jpeg") == 4
    assert tarloom_command("verify", "--deep", output).returncode == 0
    if format == "parquet":
        kinds = {"jpg": "Image", "png": "Image", "tif": "binary", "mp4": "Video", "m4a": "Audio", "txt": "string"}
        assert features(output) == kinds


def test_an_untyped_tiff_column_is_an_image_only_if_pillow_reads_it(tmp_path):
    output = job(tmp_path, {"a.tif": PLANAR, "a.tiff": tiff(noise((4, 4, 3)))}, {"format": "parquet"})
    assert features(output) == {"tif": "binary", "tiff": "Image"}
    assert any("tif is a binary column" in line for line in read_manifest(output)["warnings"])
    np.testing.assert_equal(tarloom.open_dataset(output)[0]["tif"], BANDS)


def test_a_filter_does_not_change_how_untyped_files_are_stored(tmp_path):
    members = {"a.mp4": CLIP, "a.m4a": audio("ipod", "aac")}
    plain = job(tmp_path, members, {"format": "parquet"}, "plain")
    members |= {"b.mp4": video(ramp(3)), "b.m4a": members["a.m4a"]}
    filtered = job(tmp_path, members, {"format": "parquet"}, filter="mp4.duration >= 1 and m4a.duration == 2")
    assert shard_bytes(filtered) == shard_bytes(plain)
    assert tarloom.open_dataset(filtered)[0]["mp4"] == CLIP


def test_buckets_by_frames_and_rate(tmp_path):
    members = {"a.mp4": CLIP, "b.webm": video(ramp(4), "webm", fps=5, piped=True), "c.mp4": CLIP[:-99], "d.mp4": CLIP}
    fields = {"clip": {"from": ["mp4", "webm"], "decode": True}}
    output = job(tmp_path, members, {"bucket_by": ["clip.shape[0]", "clip.fps"], "shuffle": 1}, fields=fields)
    assert [(shard["bucket"], shard["samples"]) for shard in read_manifest(output)["shards"]] == [
        ([4, 5], 1),
        ([10, 10], 2),
    ]
    assert list(rejects(output)) == ["c"]


@pytest.mark.parametrize("keys", [None, {"type": "video", "orient": False}])
def test_a_video_layout_equals_that_of_the_decoded_frames(tmp_path, keys):
    clips = {"a.mp4": CLIP, "b.webm": video(ramp(4), "webm", piped=True)}
    arrays = {f"{name[0]}.npy": npy(decoded("video", data, orient=not keys)) for name, data in clips.items()}
    layout = {"format": "tfrecord", "layout": "video"}
    fields = {"clip": {"from": ["mp4", "webm"], **keys}} if keys else {}
    output = job(tmp_path, clips | {"c.mp4": CLIP[:-99]}, layout, fields=fields)
    assert shard_bytes(output) == shard_bytes(job(tmp_path, arrays, layout, "arrays"))
    assert rejects(output)["c"]["reason"] == "bad_payload"
    assert tarloom.open_dataset(output)[1]["clip" if keys else "raw_video"].shape == (4, 32, 48, 3)
    assert tarloom_command("verify", "--deep", output).returncode == 0


def test_loose_videos_give_a_layout_and_thumbnails(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.mp4").write_bytes(CLIP)
    output = {"path": tmp_path / "out", "format": "tfrecord", "layout": "video"}
    run({"input": {"paths": tmp_path / "in"}, "output": output})
    np.testing.assert_equal(tarloom.open_dataset(tmp_path / "out")[0]["mp4"], decoded("video", CLIP))
    assert "data:image/jpeg" in (tmp_path / "out/report.html").read_text()


def test_an_image_layout_heeds_mode_orient_and_limits(tmp_path):
    members = {"a.jpg": PHOTO, "b.jpg": saved(INDEXES, "png"), "c.jpg": PLANAR, "d.jpg": saved(noise((20, 20)), "png")}
    config = {"fields": {"jpg": {"mode": "rgb", "orient": True}}, "limits": {"decoded_pixels": 399}}
    output = job(tmp_path, members, {"format": "tfrecord", "layout": "image"}, **config)
    np.testing.assert_equal([each["jpg"] for each in tarloom.open_dataset(output)], [UPRIGHT, np.dstack([INDEXES] * 3)])
    assert {id: reject["reason"] for id, reject in rejects(output).items()} == {"c": "bad_shape", "d": "too_large"}


def invert(sample):
    return {name: 255 - value if isinstance(value, np.ndarray) else value for name, value in sample.items()}


@pytest.mark.parametrize("orient", [False, True])
def test_what_a_map_edits_stays_upright(tmp_path, orient):
    fields = {"jpg": {"type": "image", "orient": orient}, "mp4": {"type": "video", "orient": orient}}
    output = job(tmp_path, {"a.jpg": PHOTO, "a.mp4": CLIP}, fields=fields, map=f"{__name__}:invert")
    files = written(output)
    assert ImageOps.exif_transpose(Image.open(io.BytesIO(files["a.jpg"]))).size == (8, 16)
    frames = decoded("video", files["a.mp4"], orient=True)
    assert np.abs(frames.astype(int) - np.rot90(255 - ramp(), 1, (1, 2))).mean() < 6
    assert tarloom.open_dataset(output)[0]["jpg"].shape == ((16, 8, 3) if orient else (8, 16, 3))
