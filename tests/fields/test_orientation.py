"""New datasets are upright, and those that state no `orient` stay as they are stored."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import tarloom
from tarloom import ConfigError
from tarloom.fields.codec import encode
from tarloom.fields.decodings import ORIENTED, common_decoding, decoded_alike, unoriented_fields
from tarloom.fields.spec import FieldSpec
from tarloom.model import Decoding, FieldInfo
from tarloom.pipeline import run
from tests.fields.media import CountingReader, decoded, examined, exif, noise, ramp, saved, video
from tests.support import read_manifest, write_tar

PHOTO = saved(noise((8, 16, 3)), "jpeg", exif=exif(6))
CLIP = video(ramp(), turn=(90, False))


def job(source, output, format=None, **config):
    run({"input": {"paths": source}, "output": {"path": output, **(format or {})}, **config})
    return tarloom.open_dataset(output)


def forget_orient(folder):
    """Make the manifest say what one of 0.2.0 says."""
    manifest = read_manifest(folder)
    for field in manifest["fields"].values():
        field.pop("decoding", None)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def measure(sample):
    return sample | {"height": len(sample["jpg"]), "small.png": sample["jpg"][::2, ::2]}


@pytest.mark.parametrize("format", ["webdataset", "tfrecord", "parquet"])
def test_unlisted_fields_are_upright_in_filters_maps_and_readers(tmp_path, format):
    source = write_tar(tmp_path / "in.tar", {"a.jpg": PHOTO, "a.mp4": CLIP})
    config = {"filter": "jpg.shape[0] == 16 and mp4.shape[1] == 48", "map": f"{__name__}:measure"}
    dataset = job(source, tmp_path / "out", {"format": format}, **config)
    (sample,) = dataset
    assert (sample["jpg"].shape, sample["small.png"].shape, sample["height"]) == ((16, 8, 3), (8, 4, 3), 16)
    assert dataset.getinfo(0)["jpg"].shape == (16, 8, 3)
    forget_orient(tmp_path / "out")
    assert tarloom.open_dataset(tmp_path / "out")[0]["jpg"].shape == (8, 16, 3)


@pytest.mark.slow
def test_a_copy_keeps_a_stated_orient_and_is_otherwise_upright(tmp_path):
    source, first = write_tar(tmp_path / "in.tar", {"a.jpg": PHOTO}), tmp_path / "first"
    assert job(source, first, fields={"jpg": {"orient": False}})[0]["jpg"].shape == (8, 16, 3)
    assert job(first, tmp_path / "copy")[0]["jpg"].shape == (8, 16, 3)
    assert job(first, tmp_path / "typed", fields={"jpg": {"type": "image"}})[0]["jpg"].shape == (8, 16, 3)
    forget_orient(first)
    assert job(first, tmp_path / "new")[0]["jpg"].shape == (16, 8, 3)
    assert read_manifest(tmp_path / "new")["fields"]["jpg"]["shape"] == [16, 8, 3]


def test_a_png_is_decoded_only_for_a_tag_behind_its_pixels():
    data, chunk = saved(noise((900, 1200, 3)), "png", compress_level=0), b"eXIf" + exif(6).tobytes()[6:]
    assert examined("image", data, reader=(reader := CountingReader(data))).shape == (900, 1200, 3)
    assert reader.bytes_read < len(data) / 5
    late = data[:-12] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[-12:]
    assert examined("image", late).shape == decoded("image", late).shape == (1200, 900, 3)


@pytest.mark.parametrize("ext", ["png", "webp", "bmp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_pillow_image_stays_upright(ext, orientation):
    data = saved(noise((4, 6, 3)), "png", exif=exif(orientation))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert np.array_equal(decoded("image", encode(ext, Image.open(io.BytesIO(data)).copy())), expected)


def test_a_field_has_one_decoding():
    for other in (Decoding(orient=False), Decoding("gray", True)):
        with pytest.raises(ConfigError, match="differ in the"):
            common_decoding("jpg", [ORIENTED, other])
    assert common_decoding("jpg", [ORIENTED, Decoding(orient=True, max_pixels=5)]) == ORIENTED


def test_a_change_must_decode_as_the_dataset_does():
    old, new = (FieldInfo("image", True, ["jpg"], 1, 1, decoding=each) for each in (None, ORIENTED))
    stored = FieldInfo("image", True, ["jpg"], 1, 1, decoding=Decoding(orient=False))
    clip, text = FieldInfo("bytes", False, ["mp4"], 1, 1), FieldInfo("text", True, ["txt"], 1, 1)
    assert unoriented_fields({"a": old, "b": new, "c": stored, "d": clip, "e": text}) == {"a", "d"}
    assert decoded_alike(old, old, None)
    assert not decoded_alike(old, new, FieldSpec.of({"orient": True}))
    assert not decoded_alike(stored, new, None)
