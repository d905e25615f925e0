"""What paths give: the rules of `input.format: auto`, and lists joined by `::`."""

import gzip
import warnings

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tarloom import ConfigError, DataError, TarloomWarning
from tarloom.sharding.preflight import check_scan
from tarloom.sources.chunks import list_input
from tarloom.sources.locate import expand_braces
from tarloom.specs import InputSpec, Limits
from tests.sources.zips import payloads, scan, write_files, zip_bytes
from tests.support import npy, tar_bytes

TAR, ZIP = tar_bytes({"a.txt": "a"}), zip_bytes({"a.txt": "a"})
PHOTOS = {f"cat/{n}.jpg": "photo" for n in range(3)}
NOTES = {"README.md": "", "LICENSE": "", ".gitattributes": "", "labels.csv": ""}
LARGE = zip_bytes({"a.bin": bytes(2 << 20)})


def parquet_bytes():
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"id": ["a"], "text": ["b"]}), sink)
    return sink.getvalue().to_pybytes()


PARQUET = parquet_bytes()


def listed(path, **source):
    return list_input(InputSpec.of({"paths": [path], **source}))


@pytest.mark.parametrize(
    ("files", "source", "taken", "passed_over"),
    [
        ({"a.tar": TAR, "b.zip": ZIP, **NOTES}, {}, "1 tar archive", 5),
        ({"a.tar": TAR, "b.zip": ZIP}, {"format": "zip"}, "1 zip archive", 1),
        ({"a.tar": TAR, **PHOTOS}, {"format": "files"}, "4 loose files", 0),
        ({"a.zip": ZIP, "deep/b.ZIP": ZIP, **NOTES}, {}, "2 zip archives", 4),
        ({"a.zip": LARGE, "preview.png": "picture"}, {}, "1 zip archive", 1),
        ({"backup.zip": ZIP, **PHOTOS}, {}, "4 loose files", 0),
        ({"backup.zip": LARGE, **{f"{n}.txt": "" for n in range(20)}}, {}, "21 loose files", 0),
        ({"a.zip": ZIP, "a.jpg": "", "b.zip": ZIP, "b.jpg": ""}, {}, "4 loose files", 0),
        ({"data/0.parquet": PARQUET, "data/1.parquet": PARQUET, **NOTES}, {}, "2 Parquet files", 4),
        ({"metadata.parquet": PARQUET, **PHOTOS}, {}, "4 loose files", 0),
        ({"a.zip": ZIP, "train.parquet": PARQUET, "test.parquet": PARQUET}, {}, "1 zip archive", 2),
        ({"0.tar": TAR, "0.parquet": PARQUET, "0_stats.json": ""}, {}, "1 tar archive", 2),
        ({"a.tfrecord-00000-of-00001": "", "features.json": ""}, {}, "1 TFRecord file", 1),
        ({"000000_0": PARQUET, "_SUCCESS": ""}, {"format": "parquet"}, "1 Parquet file", 1),
        ({"a.npz": ZIP, "b.npz": ZIP}, {}, "2 loose files", 0),
        ({"._a.tar": "", ".cache/a.zip": ZIP, **PHOTOS}, {}, "4 loose files", 1),
    ],
)
def test_what_a_folder_gives(tmp_path, files, source, taken, passed_over):
    with warnings.catch_warnings(action="error"):
        found = listed(write_files(tmp_path, files), **source)
    assert found.summary.startswith(f"{taken} (")
    assert len(found.passed_over) == passed_over


def test_the_summary_names_what_was_passed_over(tmp_path):
    write_files(tmp_path, {"old.tar": TAR, **PHOTOS})
    with pytest.warns(TarloomWarning, match=r"gives .old\.tar., and not its 3 other files.*set input\.format"):
        summary = listed(tmp_path).summary
    assert summary == """1 tar archive (10.2 kB); passed over 3 files: 'cat/0.jpg', 'cat/1.jpg', 'cat/2.jpg'"""


@pytest.mark.parametrize(
    ("files", "taken"),
    [
        ({"part-0": TAR, "part-1": gzip.compress(TAR)}, "2 tar archives"),
        ({"0.bin": "broken", "1.bin": TAR}, "2 tar archives"),
        ({"0.tar": PARQUET}, "1 Parquet file"),
        ({"0.bin": ZIP}, "1 zip archive"),
        ({"a/0.zip": ZIP, "b/0.zip": ZIP}, "2 zip archives"),
        ({"0.npz": ZIP, "0.npy.gz": gzip.compress(npy(1))}, "2 loose files"),
        (PHOTOS, "3 loose files"),
    ],
)
def test_what_a_glob_gives(tmp_path, files, taken):
    assert listed(f"{write_files(tmp_path, files)}/*").summary.startswith(f"{taken} (")


def test_nothing_to_take(tmp_path):
    with pytest.raises(DataError, match="Found no archive and no other input file"):
        listed(tmp_path)
    with pytest.raises(DataError, match=r"Found no zip archive in .* Passed over: .cat/0\.jpg"):
        listed(write_files(tmp_path, PHOTOS), format="zip")
    with pytest.raises(ConfigError, match=r"does not go with input\.format: files"):
        listed(tmp_path, format="files", chunk_list="list.txt", chunk_path="{chunk}")


@pytest.mark.parametrize(
    ("files", "source", "warning"),
    [({"a.7z": ""}, {}, "does not unpack"), ({"a.zip": ZIP}, {"id_column": "name"}, "id_column has no effect")],
)
def test_warnings(tmp_path, files, source, warning):
    with pytest.warns(TarloomWarning, match=warning):
        listed(write_files(tmp_path, files), **source)


@pytest.mark.parametrize(
    ("name", "data", "is_damage"),
    [
        ("a.tar", b"7z\xbc\xaf\x27\x1c" + bytes(600), False),
        ("a.tar.gz", gzip.compress(npy(1)), False),
        ("a.jpg", b"\xff\xd8\xff\xe0" + bytes(600), False),
        ("a.csv", b"id,label\n" * 100, False),
        ("a.tar", b"id,label\n" * 100, True),
        ("a.zip", b"<!DOCTYPE html>", True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sound_file_of_another_kind_is_not_called_damaged(tmp_path, name, data, is_damage):
    _, stats = scan(write_files(tmp_path, {name: data}) / name, tmp_path)
    with pytest.raises(DataError, match="is damaged" if is_damage else "cannot be read as an archive") as raised:
        check_scan(stats)
    assert ("damage" in str(raised.value).replace(str(tmp_path), "")) == is_damage


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("a/{0..1}.tar::b/{8..9}.tar", ["a/0.tar", "a/1.tar", "b/8.tar", "b/9.tar"]),
        ("gs://a/x.tar::s3://b/y.tar", ["gs://a/x.tar", "s3://b/y.tar"]),
        ("simplecache::s3://b/{0,1}.tar::c.tar", ["simplecache::s3://b/0.tar", "simplecache::s3://b/1.tar", "c.tar"]),
        ("zip://a.tar::filecache::gs://b/x.zip", ["zip://a.tar::filecache::gs://b/x.zip"]),
        ("http://[::1]:80/a.tar::http://[fe80::2]/b.tar", ["http://[::1]:80/a.tar", "http://[fe80::2]/b.tar"]),
    ],
)
def test_lists(path, expected):
    assert expand_braces(path, Limits()) == expected


def test_lists_and_chains_are_read(tmp_path):
    write_files(tmp_path, {"a::b.tar": TAR, "c.zip": zip_bytes({"in.tar": tar_bytes({"c.txt": "c"})})})
    assert payloads(scan(tmp_path / "a::b.tar", tmp_path)[0]) == {"a.txt": b"a"}
    assert payloads(scan(f"zip://in.tar::{tmp_path}/c.zip", tmp_path)[0]) == {"c.txt": b"c"}
