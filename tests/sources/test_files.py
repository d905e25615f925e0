"""Loose files: listing, grouping, reading, and noticing changes."""

import hashlib
import os
import pickle
import random
import threading

import numpy as np
import pytest

from tarloom import StorageError
from tarloom.fields.probe import Probe
from tarloom.fields.spec import field_specs
from tarloom.payloads import fetch
from tarloom.sources import files
from tarloom.sources.chunks import list_chunks, list_input
from tarloom.sources.examine import examine_members
from tarloom.sources.settings import Needs
from tarloom.specs import InputSpec
from tarloom.storage.folder import Folder
from tests.sources.zips import payloads, scan, write_files, zip_bytes
from tests.support import npy

RNG = random.Random(0)
MEMBERS = {
    name: RNG.randbytes(size)
    for name, size in [("a b/1%41.bin", 3000), ("a b/é.txt", 0), ("b/2.bin", 1), ("b/2.txt", 513), ("c.bin", 70)]
}


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(files, "GROUP_FILES", 2)


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "in", MEMBERS)


def chunks_of(*paths, **source):
    return list_chunks(InputSpec.of({"paths": paths, **source}))


def test_files_are_named_by_their_paths_in_order(folder, tmp_path, small_groups, monkeypatch):
    monkeypatch.setattr(fetch, "_LOCAL_PIECE", 1024)
    monkeypatch.setattr(fetch, "_REMOTE_PIECE", 512)
    members, stats = scan(folder, tmp_path)
    assert list(payloads(members).items()) == list(MEMBERS.items())
    assert [member.id for member in members.to_members()] == ["a b/1%41", "a b/é", "b/2", "b/2", "c"]
    assert [(chunk.name, chunk.blob.file_count) for chunk in chunks_of(folder)] == [("in", 2), ("in", 2), ("in", 1)]
    assert stats.counts["members_read"] == 5


def test_the_start_of_a_file_can_be_read(folder, tmp_path):
    first = scan(folder, tmp_path)[0].slice(0, 1)
    assert payloads(first.with_columns(size=np.array([9]))) == {"a b/1%41.bin": MEMBERS["a b/1%41.bin"][:9]}


def test_a_name_that_is_not_utf8(tmp_path):
    odd = {os.fsdecode(b"\xff/\xfe.txt"): b"odd"}
    assert payloads(scan(write_files(tmp_path / "in\udcfd", odd), tmp_path)[0]) == odd


def test_remote_files(store, tmp_path, small_groups):
    for name, data in MEMBERS.items():
        store.put(f"in/{name}", data)
    members, _ = scan(store.url("in/"), tmp_path, {"storage_options": store.options})
    assert list(payloads(members).items()) == list(MEMBERS.items())
    assert {chunk.name for chunk in members.chunks} == {"in"}
    store.put("in/c.bin", bytes(70))
    with pytest.raises(StorageError, match=r"c\.bin changed"):
        payloads(members)


def test_chunks_stay_few_and_small(tmp_path, small_groups, monkeypatch):
    monkeypatch.setattr(files, "_MAX_GROUPS", 4)
    chunks = chunks_of(write_files(tmp_path, {f"{n}.txt": "" for n in range(200)}))
    assert [chunk.blob.file_count for chunk in chunks] == [51, 50, 50, 49]
    listed = pickle.loads(pickle.dumps(files.with_files(chunks[1])))
    assert len(files.files_of(listed)) == 50
    assert max(len(listed.token), len(pickle.dumps(listed.replace())), len(pickle.dumps(chunks[0]))) < 800


@pytest.mark.parametrize(
    ("path", "format", "expected"),
    [
        ("in/*/*.bin", "auto", ["a b/1%41.bin", "b/2.bin"]),
        ("in/[b]", "auto", ["b/2.bin", "b/2.txt"]),
        ("in/b/2.{txt,bin}", "files", ["2.bin", "2.txt"]),
        ("in/{b,c.bin}", "files", ["c.bin", "2.bin", "2.txt"]),
        ("in/c.bin", "files", ["c.bin"]),
        ("in/{b,a b}", "files", ["1%41.bin", "é.txt", "2.bin", "2.txt"]),
    ],
)
def test_a_worker_lists_what_the_driver_did(folder, tmp_path, path, format, expected):
    chunks = chunks_of(f"{tmp_path}/{path}", format=format)
    files._recent.clear()
    assert [name.decode() for chunk in chunks for name in files.files_of(chunk)["name"].to_pylist()] == expected


def test_a_file_is_given_once(folder):
    assert sum(chunk.blob.file_count for chunk in chunks_of(folder / "b", folder, f"{folder}/*.bin", folder)) == 5


def test_what_is_passed_over(folder, tmp_path):
    write_files(
        folder,
        {".git/x.pack": "", "out/0.tar": "", "b/._2.bin": "", "labels.csv": "", "b/2.csv": "", "stage/x.bin": ""},
    )
    (folder / "linked.bin").symlink_to("c.bin")
    (folder / "again").symlink_to("b")
    os.mkfifo(folder / "pipe.bin")
    ignored = [f"{folder}/*.csv", f"{folder}/stage"]
    listed = list_input(InputSpec.of({"paths": [folder]}), output=str(folder / "out"), ignored=ignored)
    assert listed.passed_over == [".git/x.pack", "again", "labels.csv", "pipe.bin", "stage/x.bin"]
    files._recent.clear()
    names = {name.decode() for name in files.files_of(listed.chunks[0])["name"].to_pylist()}
    assert names == {*MEMBERS, "linked.bin", "b/._2.bin", "b/2.csv"}


def test_an_earlier_output_among_the_files_is_passed_over(folder):
    write_files(folder, {"old/.tarloom/claims/0": "", "old/README.md": "", "old/train-0.bin": ""})
    assert list_input(InputSpec.of({"paths": [folder]})).passed_over == ["old/README.md", "old/train-0.bin"]


def test_remote_files_are_read_many_at_a_time(web, tmp_path):
    web.put_folder("in", write_files(tmp_path / "in", {f"{n}.npy": npy(n) for n in range(8)}))
    members, _ = scan(web.url("in/"), tmp_path, {"storage_options": {"retry_seconds": 0}})
    everyone, admit = threading.Barrier(8, timeout=20), web.proxy.admit

    def wait_for_the_others(request):
        everyone.wait()
        return admit(request)

    web.proxy.admit = wait_for_the_others
    assert len(payloads(members)) == 8
    assert [facts.shape for facts in examine_members(members, np.arange(8), [Probe("npy")] * 8)] == [()] * 8
    assert not everyone.broken


def test_files_on_another_back_end(ftp, tmp_path):
    Folder(f"{ftp}/in").write("a/b.txt", b"b")
    assert payloads(scan(f"{ftp}/in", tmp_path)[0]) == {"a/b.txt": b"b"}


def rewrite(path, keeps_time=False):
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(0, before.st_mtime_ns + (not keeps_time)))


CHANGES = {
    "rewritten": rewrite,
    "removed": lambda path: path.unlink(),
    "grown": lambda path: path.write_bytes(bytes(600)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(folder, tmp_path, change):
    (before,), (members, _) = chunks_of(folder), scan(folder, tmp_path)
    CHANGES[change](folder / "b/2.txt")
    with pytest.raises(StorageError, match=r"b/2\.txt changed"):
        payloads(members)
    assert chunks_of(folder)[0].blob.identity != before.blob.identity
    files._recent.clear()
    with pytest.raises(StorageError, match="in changed since the job listed it"):
        files.files_of(before)


def test_the_cache_serves_the_groups_that_have_not_changed(folder, tmp_path, small_groups):
    def hashed():
        members, stats = scan(folder, tmp_path, required=Needs(hashes=frozenset(["bin"])))
        return members["hash"][-1].as_py(), stats.counts["chunks_from_cache"]

    first = hashlib.sha256(MEMBERS["c.bin"]).digest()[:16]
    assert [hashed(), hashed()] == [(first, 0), (first, 3)]
    rewrite(folder / "c.bin", keeps_time=True)
    assert hashed() == (hashlib.sha256(bytes(70)).digest()[:16], 2)


def test_payloads_are_examined(tmp_path):
    write_files(tmp_path / "in", {"a.npy": npy([1, 2]), "b.npy": "no array"})
    good, bad = scan(tmp_path / "in", tmp_path, fields=field_specs({"npy": {"type": "npy"}}))[0].to_members()
    assert (good.facts.shape, bad.facts.fault.reason) == ((2,), "bad_payload")


def test_archives_among_loose_files(tmp_path):
    write_files(tmp_path / "in", {"a.txt": "a", "b.zip": zip_bytes({"c.txt": "c"})})
    members, _ = scan(tmp_path / "in", tmp_path, {"format": "files"}, nested=True)
    assert payloads(members) == {"a.txt": b"a", "b.zip/c.txt": b"c"}
