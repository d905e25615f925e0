"""Inputs and archives as a job meets them."""

import bz2
import gzip
import lzma
import shutil
import tarfile
from collections import namedtuple

import pytest

from tarloom import ConfigError, DataError, StorageError
from tarloom.pipeline import run
from tarloom.sources.chunks import list_chunks
from tarloom.specs import InputSpec, Limits
from tarloom.storage.compression import zstd
from tests.pipeline.support import run_on, texts
from tests.support import tar_bytes, write_tar, written


def run_files(folder, files, source=None, **config):
    for name, data in files.items():
        (folder / name).write_bytes(data)
    paths = [folder / name for name in files]
    return run({"input": {"paths": paths, **(source or {})}, "output": {"path": folder / "out"}, **config})


def skips(manifest):
    return {reason: kind["count"] for reason, kind in manifest["skipped"].items()}


def test_compression_is_known_by_content(tmp_path):
    skippable = b"\x50\x2a\x4d\x18\x02\0\0\0hi"
    packers = [
        lambda data: data,
        lambda data: gzip.compress(data[:700]) + gzip.compress(data[700:]),
        bz2.compress,
        lzma.compress,
        lambda data: lzma.compress(data, lzma.FORMAT_ALONE),
        lambda data: skippable + zstd.compress(data[:700]) + skippable + zstd.compress(data[700:]),
    ]
    run_files(tmp_path, {f"{n}.tar.gz": pack(tar_bytes(texts(2, 2 * n))) for n, pack in enumerate(packers)})
    assert written(tmp_path / "out") == {name: text.encode() for name, text in texts(12).items()}
    assert not (tmp_path / "out/.tarloom/staging").exists()


def test_links_specials_and_junk(tmp_path):
    members = [
        ("d/early.txt", {"type": tarfile.SYMTYPE, "linkname": "../a.txt"}),
        ("a.txt", "real"),
        ("hard.txt", {"type": tarfile.LNKTYPE, "linkname": "./a.txt"}),
        ("out.txt", {"type": tarfile.SYMTYPE, "linkname": "/etc/passwd"}),
        ("loop.txt", {"type": tarfile.SYMTYPE, "linkname": "loop.txt"}),
        ("fifo.txt", {"type": tarfile.FIFOTYPE}),
        ("d", {"type": tarfile.DIRTYPE}),
        *[(name, "junk") for name in ("._a.txt", "d/.DS_Store", "__MACOSX/t.csv", "._t.csv")],
        ("t.csv", "id\na\n"),
    ]
    manifest = run_on(tmp_path, members, tables=[{"member": "**/*.csv", "required": False}])
    payloads = {name: data for name, data in written(tmp_path / "out").items() if name.endswith(".txt")}
    assert list(payloads.items()) == [(name, b"real") for name in ("d/early.txt", "a.txt", "hard.txt")]
    assert skips(manifest) == {"junk": 4, "link": 2, "special": 1, "table": 1}
    assert manifest["counts"]["members_read"] == 11


WHOLE = tar_bytes(texts(3))
PACKED = gzip.compress(WHOLE)
DAMAGED = {
    "cut.tar": (WHOLE[:1540], "offset 1024: the archive is cut short", 1),
    "header.tar": (WHOLE[:2050] + b"?" + WHOLE[2051:], "offset 2048: a header's checksum is wrong", 2),
    "unended.tar": (WHOLE[:3072], "offset 3072: the end marker is missing", 3),
    "crc.tar.gz": (PACKED[:-8] + bytes(4) + PACKED[-4:], "the gzip stream is corrupt", None),
    "zero.tar": (b"", "offset 0: the file is empty", 0),
    "zip.tar": (b"PK\3\4" + b"?" * 600, "the zip has no directory at its end", 0),
    "page.tar": (b"<!DOCTYPE html><title>404</title>", "it is an HTML page", 0),
    "lfs.tar": (b"version https://git-lfs.github.com/spec/v1\n", "it is a Git LFS pointer", 0),
}


def test_every_damaged_chunk_is_listed_and_nothing_is_written(tmp_path):
    with pytest.raises(DataError, match="8 chunks are damaged") as raised:
        run_files(tmp_path, {"good.tar": WHOLE} | {name: data for name, (data, _, _) in DAMAGED.items()})
    lines = str(raised.value).splitlines()
    for name, (_, cause, _) in DAMAGED.items():
        assert [line for line in lines if f"/{name} " in line and cause in line]
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".tarloom"]


def test_salvage_keeps_the_whole_members_before_the_damage(tmp_path):
    cases = {name: case for name, case in DAMAGED.items() if case[2] is not None}
    files = {name: data for name, (data, _, _) in cases.items()}
    manifest = run_files(tmp_path, files, {"on_damage": "salvage"}, members={"id_scope": "chunk"})
    kept = {f"{name[:-4]}/{member}" for name, (_, _, count) in cases.items() for member in texts(count)}
    assert set(written(tmp_path / "out")) == kept
    notes = {note["chunk"].rpartition("/")[2]: (note["kind"], note["offset"]) for note in manifest["notes"]}
    assert notes.keys() == cases.keys()
    assert notes["header.tar"] == ("damage", 2048)


def test_what_follows_the_end_marker(tmp_path):
    files = {
        "both.tar": WHOLE + tar_bytes(texts(1, 3)),
        "empty.tar": bytes(10240),
        "signed.tar": tar_bytes(texts(1, 4)) + b"sig",
    }
    manifest = run_files(tmp_path, files)
    assert list(written(tmp_path / "out")) == list(texts(5))
    assert [(note["kind"], note["offset"]) for note in manifest["notes"]] == [("empty", 0), ("trailing", 10240)]


def test_nested_archives(tmp_path):
    inner = {"b.tgz": gzip.compress(tar_bytes({"c.tar": tar_bytes(texts(1))})), "a.tar": tar_bytes(texts(1))}
    manifest = run_on(tmp_path, inner, source={"nested": True})
    assert list(written(tmp_path / "out")) == ["b.tgz/c.tar/000.txt", "a.tar/000.txt"]
    assert skips(manifest) == {"nested_archive": 3}
    with pytest.raises(DataError, match=r"limits\.nesting_depth"):
        run_on(tmp_path, source={"nested": True}, limits={"nesting_depth": 1}, flags={"dry_run": True})


@pytest.mark.parametrize("endings", [(".00", ".01", ".02"), ("aa", "ab", "ac")])
def test_pieces(tmp_path, endings):
    pieces = {f"x.tar.gz{ending}": PACKED[n * 60 : (n + 1) * 60 if n < 2 else None] for n, ending in enumerate(endings)}
    with pytest.raises(ConfigError, match=r"input\.join_parts"):
        run_files(tmp_path, pieces)
    with pytest.raises(DataError, match=r"A piece of .* is missing"):
        run_files(tmp_path, dict([*pieces.items()][::2]), {"join_parts": True})
    run_files(tmp_path, pieces, {"join_parts": True})
    assert list(written(tmp_path / "out")) == list(texts(3))


@pytest.mark.parametrize(
    ("data", "limits"),
    [(PACKED, {"unpacked_chunk": 5000}), (tar_bytes({"x" * 5000 + ".txt": ""}), {"extended_header": "1kB"})],
    ids=["unpacked_chunk", "extended_header"],
)
def test_limits(tmp_path, data, limits):
    with pytest.raises(DataError, match=f"limits.{next(iter(limits))}"):
        run_files(tmp_path, {"x.tar": data}, limits=limits)


def test_a_disk_too_small_to_unpack_on(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(10))
    with pytest.raises(StorageError, match=r"Unpacking .*x\.tgz needs at least .* has 10 B free.*staging\.path"):
        run_files(tmp_path, {"x.tgz": PACKED})


def listed(*paths, output=None):
    return [chunk.name for chunk in list_chunks(InputSpec.of({"paths": paths}), Limits(), output)]


def test_inputs_are_sorted_and_read_once(tmp_path):
    for name in ("a/009.tar", "a/010.tar", "a/deep/z.tgz", "a/out/old.tar", "a/notes.txt", "b/odd.bin"):
        write_tar(tmp_path / name, {})
    (tmp_path / "link.tar").symlink_to(tmp_path / "a/009.tar")
    assert listed(tmp_path / "a", output=str(tmp_path / "a/out")) == ["009", "010", "z"]
    assert listed(f"{tmp_path}/b/*", f"{tmp_path}/a/{{010..009}}.tar", tmp_path / "link.tar") == [
        "009",
        "010",
        "odd.bin",
    ]


def test_missing_inputs_are_all_listed(tmp_path):
    write_tar(tmp_path / "01.tar", {})
    with pytest.raises(StorageError, match=r"(?s)3 inputs not found.*00\.tar.*02\.tar.*\*\.tgz"):
        listed(f"{tmp_path}/{{00..02}}.tar", f"{tmp_path}/*.tgz")
    with pytest.raises(ConfigError, match=r"limits\.brace_expansion"):
        listed("{0..99999999999}.tar")
