import gzip
import io
import pickle
import random
import sys
import time

import cbor2
import numpy as np
import pytest
from PIL import Image
from webdataset import tenbin, writer

from tarloom import ConfigError, DataError
from tarloom.fields.codec import decode_field, encode, has_encoder
from tarloom.fields.registry import type_by_extension
from tests.support import npy

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (9, 7, 3), np.uint8)
RGBA = RNG.integers(0, 256, (9, 7, 4), np.uint8)
GREY = RGB[:, :, 0]
ARRAY = RNG.random((2, 3), np.float32)
RECORD = {"a": [1, 2.5, None, True], "é": "ü"}


def decode(suffix, data, **options):
    return decode_field(suffix, type_by_extension(suffix), data, **options)


def cases(*groups):
    return [pytest.param(suffix, value, id=suffix) for suffixes, value in groups for suffix in suffixes.split()]


def theirs(suffix, value):
    return bytes(writer.encode_based_on_extension1(value, suffix, writer.default_handlers))


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


SHARED = (
    ("cls cls2 class count index inx id", -17),
    ("txt text transcript html htm", "é\n"),
    ("json jsn meta.JSON pyd pickle mp msgpack msg", RECORD),
    ("npy seg.npy", ARRAY),
    ("npy", np.asfortranarray(ARRAY).astype(">f8")),
    ("ten tenbin tb", [ARRAY, RGB]),
    ("png ppm tif tiff", RGB),
    ("png", GREY),
    ("bin", b"\0\xff"),
)
LOSSLESS = (
    *SHARED,
    ("cbor json.gz", RECORD),
    ("npz", {"file": ARRAY, "b": RGB}),
    ("ten", [np.zeros((0, 2)), np.array(3), ARRAY.T, ARRAY.astype(">f4")]),
    ("pgm bmp", GREY),
    ("pbm png", GREY > 127),
    ("png tiff webp", RGBA),
    ("png tiff", GREY.astype(np.uint16) * 200),
    ("npy.gz", ARRAY),
    ("bin.gz gz", b"abc"),
)


@pytest.mark.parametrize(
    ("suffix", "value"),
    cases(
        *SHARED,
        ("jpg jpeg img image", RGB),
        ("png jpg", Image.fromarray(RGB)),
        ("png", RGB / 255),
        ("png", RGB.astype(np.float32) / 255),
        ("png", np.array([[-0.0005, 1.0005]])),
        ("json png xyz", "as it is"),
        ("json png xyz", b"as it is"),
        ("cls", np.int32(4)),
    ),
)
def test_payloads_equal_webdatasets(suffix, value):
    assert encode(suffix, value) == theirs(suffix, value)
    assert gzip.decompress(encode(f"{suffix}.gz", value)) == theirs(suffix, value)


@pytest.mark.parametrize(("suffix", "value"), cases(*LOSSLESS))
def test_round_trip(suffix, value):
    np.testing.assert_equal(decode(suffix, memoryview(encode(suffix, value)), allow_pickle=True), value)


def test_other_libraries_agree_where_bytes_differ():
    arrays = {"a": ARRAY, "b": RGB}
    np.testing.assert_equal(dict(np.load(io.BytesIO(encode("npz", arrays)))), arrays)
    np.testing.assert_equal(decode("npz", theirs("npz", arrays)), arrays)
    np.testing.assert_equal(tenbin.decode_buffer(encode("ten", ARRAY.T.astype(">f4"))), [ARRAY.T])
    assert cbor2.loads(encode("cbor", RECORD)) == RECORD


def test_every_extension_of_webdataset_has_an_encoder():
    assert all(has_encoder(f"x.{extension}.gz") for extension in writer.default_handlers)
    assert not any(map(has_encoder, ["wav", "gz", "npy.bin", ""]))


def test_bytes_hold_no_time(monkeypatch):
    before = encode("npz.gz", {"a": ARRAY})
    monkeypatch.setattr(time, "time", lambda: 2e9)
    assert encode("npz.gz", {"a": ARRAY}) == before and before[4:8] == bytes(4)


@pytest.mark.parametrize("suffix", ["json", "mp", "cbor"])
def test_numpy_values_in_records(suffix):
    value = {"i": np.int64(3), "f": np.float32(0.5), "b": np.True_, "a": np.arange(2)}
    assert decode(suffix, encode(suffix, value)) == {"i": 3, "f": 0.5, "b": True, "a": [0, 1]}


def test_integers_of_any_type():
    assert {encode("cls", value) for value in (1, True, np.True_, np.uint8(1), np.array(1))} == {b"1"}


@pytest.mark.parametrize(
    ("suffix", "value"),
    cases(
        ("png", RGB * 1.0),
        ("png", np.full((2, 2), -0.1)),
        ("png", np.full((2, 2), np.nan)),
        ("png", GREY.astype(np.int32)),
        ("png", np.zeros((3, 8, 8), np.uint8)),
        ("jpg ppm bmp", RGBA),
        ("webp jpg", GREY.astype(np.uint16)),
        ("cls txt xyz npz", 1.5),
        ("json mp cbor npy ten png", object()),
        ("ten", np.zeros(2, np.uint32)),
        ("ten", np.zeros((1,) * 10)),
        ("txt", "\ud800"),
        ("pyd", lambda: 0),
    ),
)
def test_refused_values(suffix, value):
    with pytest.raises(DataError, match=f"cannot encode .* as '{suffix}'"):
        encode(suffix, value)


def test_arrays_are_writable():
    arrays = [decode("npy", npy(ARRAY)), decode("png", encode("png", RGB)), *decode("ten", encode("ten", ARRAY))]
    assert all(array.flags.writeable for array in [*arrays, decode("npz", encode("npz", {"a": ARRAY}))["a"]])


def test_palette_and_cmyk_images_become_colours():
    image = Image.new("P", (2, 1))
    image.putpalette([9, 8, 7])
    for format in ("png", "gif", "bmp"):
        assert decode(format, saved(image, format)).tolist() == [[[9, 8, 7]] * 2]
    assert decode("png", saved(image, "png", transparency=0)).tolist() == [[[9, 8, 7, 0]] * 2]
    assert decode("jpg", saved(Image.new("CMYK", (2, 1)), "jpeg")).shape == (1, 2, 3)


def test_nothing_is_unpickled_unless_asked():
    pickled, objects = pickle.dumps(RECORD), np.array([RECORD])
    assert [decode(suffix, pickled) for suffix in ("pyd", "pickle", "pth")] == [pickled] * 3
    assert decode("npy", npy(objects)) == npy(objects)
    assert decode("npy", npy(objects), allow_pickle=True)[0] == RECORD
    archive = encode("npz", {"o": objects})
    assert decode("npz", archive) == {"o": npy(objects)}
    assert decode("npz", encode("npz", decode("npz", archive)), allow_pickle=True)["o"][0] == RECORD


def assert_does_not_decode(suffix, data):
    """A payload that was checked is an error, and any other stays bytes."""
    assert decode_field(suffix, None, data, allow_pickle=True) == data
    if type := type_by_extension(suffix):
        with pytest.raises(DataError, match=f"does not decode as {type}|cut short|gzip"):
            decode_field(suffix, type, data)


@pytest.mark.parametrize("suffix", ["txt", "cls", "json", "npy", "npz", "ten", "mp", "cbor", "png", "pyd", "bin.gz"])
def test_garbage_does_not_decode(suffix):
    assert_does_not_decode(suffix, b"\x9b\xff\xfegarbage")


@pytest.mark.parametrize(
    ("suffix", "value"), cases(("npy ten npy.gz", ARRAY), ("npz", {"a": ARRAY}), ("json mp cbor", RECORD), ("ppm", RGB))
)
def test_cut_payloads_do_not_decode(suffix, value):
    data, rng = encode(suffix, value), random.Random(0)
    end = len(data) - (40 if suffix == "ten" else 0)  # The padding is not needed.
    for _ in range(30):
        assert_does_not_decode(suffix, data[: rng.randrange(1, end)])


@pytest.mark.parametrize(
    ("suffix", "module", "package"),
    [
        ("pth", "torch", "torch"),
        ("png", "PIL.Image", "pillow"),
        ("mp", "msgpack", "msgpack"),
        ("cbor", "cbor2", "cbor2"),
    ],
)
def test_a_missing_package_is_named(monkeypatch, suffix, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    for step in (lambda: encode(suffix, RGB), lambda: decode(suffix, b"x", allow_pickle=True)):
        with pytest.raises(ConfigError, match=f"pip install {package}"):
            step()
