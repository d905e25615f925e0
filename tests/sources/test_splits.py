"""A scan in splits gives what a whole scan gives."""

import gzip
import io
import os
import random
import tarfile

import pytest

from tarloom.model import Chunk
from tarloom.pipeline import run
from tarloom.sources import splits
from tarloom.sources.cache import Scanner
from tarloom.sources.settings import Needs, ScanSettings
from tarloom.storage.folder import Folder
from tarloom.storage.range_reader import RangeReader
from tarloom.storage.read import stat
from tests.sources.split_scans import described, scan_in_splits, scan_whole
from tests.support import shard_bytes, tar_bytes
from tests.test_fuzz import mutated, sparse_member, with_checksums

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "250")) // 10
SETTINGS = ScanSettings(table_globs=["*.csv"], optional=Needs(frozenset(["txt"])))


def entry(name, data=b"", format=tarfile.GNU_FORMAT, **attributes):
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for key, value in attributes.items():
        setattr(info, key, value)
    return info.tobuf(format) + data + bytes(-len(data) % 512)


def ordinary_entry(rng, number):
    name = rng.choice(["{}.txt", "d/{}.bin", "{}.1.txt", "é" * 70 + "{}.txt", "\udcff{}.txt", "._{}", "{}", "{}.csv"])
    format = rng.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    kind = rng.choice([tarfile.REGTYPE] * 12 + [tarfile.DIRTYPE, tarfile.FIFOTYPE, tarfile.LNKTYPE, tarfile.SYMTYPE])
    if kind != tarfile.REGTYPE:
        return entry(name.format(number), b"", format, type=kind, linkname=f"{rng.randrange(30)}.txt")
    data = b"x" * rng.choice([0, 1, 512, 513, 3000, 9000])
    return entry(name.format(number), data, format, mtime=rng.choice([0, 1.5]))


def misleading_entry(rng, number):
    inner = b"".join(ordinary_entry(rng, n) for n in range(rng.randrange(6)))
    return rng.choice(
        [
            entry(f"{number}.tar", inner + bytes(1024)),
            entry(f"{number}.tar", inner),  # Its last entry ends where the next true one starts.
            entry(f"{number}.tar", inner[:-512]),
            entry(f"{number}.bin", bytes(3000)),
            sparse_member(rng.choice(["0.1", "1.0"])),
            tarfile.TarInfo.create_pax_global_header({rng.choice(["comment", "comment", "path"]): "g.txt"}),
            entry("a.bin", b"", tarfile.PAX_FORMAT, pax_headers={"size": "1024"}) + bytes(1024),
            bytes(rng.choice([1024, 5120])),  # Another archive follows.
        ]
    )


def odd_archive(rng):
    makers = [ordinary_entry] * 3 + [misleading_entry]
    data = b"".join(rng.choice(makers)(rng, number) for number in range(rng.randint(1, 30)))
    data += rng.choice([b"", bytes(1024), bytes(1024), bytes(9216), bytes(1024) + b"trailing" * 300])
    at = rng.randrange(len(data)) & -512
    damaged = [data[: at + rng.choice([1, 512])], data[:at] + bytes(2048) + data[at + 2048 :], mutated(rng, data)]
    return rng.choice([data, data, data, *damaged, with_checksums(mutated(rng, data))])


def chunk_at(url):
    return Chunk.of(stat(str(url), {}), index=3)


@pytest.fixture
def scanner(tmp_path):
    return Scanner(SETTINGS, Folder(str(tmp_path / "staging")))


@pytest.mark.timeout(60 + ROUNDS)
def test_odd_and_damaged_archives(tmp_path, scanner):
    scanned_again, notes = 0, set()
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        (tmp_path / "x.tar").write_bytes(odd_archive(rng))
        chunk = chunk_at(tmp_path / "x.tar")
        members, result = scan_in_splits(scanner, chunk, rng.choice([512, 1536, 4096, 20_000]))
        assert described(members, result) == described(*scan_whole(scanner, chunk)), seed
        scanned_again += result.stats.counts["splits_scanned_again"]
        notes |= {note.kind for note in result.stats.notes}
    assert scanned_again
    assert notes == {"damage", "trailing"}


@pytest.mark.parametrize("split_size", [1536, 5000, 70_000])
def test_ordinary_archives_are_scanned_once(tmp_path, scanner, split_size):
    rng = random.Random(split_size)
    comment = tarfile.TarInfo.create_pax_global_header({"comment": "as git writes"})
    first = comment + b"".join(ordinary_entry(rng, number) for number in range(40)) + bytes(1024)
    small = {f"s{number}.txt": "x" for number in range(min(split_size // 100, 300))}  # For the dense parser.
    (tmp_path / "x.tar").write_bytes(first + tar_bytes(small))
    chunk = chunk_at(tmp_path / "x.tar")
    members, result = scan_in_splits(scanner, chunk, split_size)
    assert described(members, result) == described(*scan_whole(scanner, chunk))
    assert result.stats.counts["splits_scanned_again"] == 0


def test_the_cache_replays_splits(tmp_path, scanner, monkeypatch):
    rng = random.Random(1)
    makers = [
        ordinary_entry,
        ordinary_entry,
        lambda _, n: entry(f"{n}.tar", tar_bytes({f"{k}.txt": "a" for k in range(8)})),
    ]
    (tmp_path / "x.tar").write_bytes(b"".join(rng.choice(makers)(rng, number) for number in range(40)))
    caching, chunk = Scanner(SETTINGS, scanner.staging, Folder(str(tmp_path / "scans"))), chunk_at(tmp_path / "x.tar")
    assert scan_in_splits(caching, chunk, 4096)[1].stats.counts["splits_scanned_again"]
    moved = Chunk.of(chunk.blob, index=1)
    expected = described(*scan_whole(scanner, moved))
    monkeypatch.delattr("tarloom.sources.tar.TarSource.scan_split")
    assert described(*scan_in_splits(caching, moved, 4096)) == expected


def test_a_web_server(web, scanner):
    for seed in range(3):
        web.put(f"{seed}.tar", odd_archive(random.Random(seed)))
        chunk = chunk_at(web.url(f"{seed}.tar"))
        assert described(*scan_in_splits(scanner, chunk, 8192)) == described(*scan_whole(scanner, chunk))


def test_large_payloads_are_not_read_in_search_of_a_header(tmp_path, scanner, monkeypatch):
    size = 300 << 20
    with (tmp_path / "x.tar").open("wb") as file:
        for name in ("a.bin", "b.bin", "c.bin"):
            file.write(entry(name, size=size))
            file.seek(size, io.SEEK_CUR)
        file.write(tar_bytes({"d.txt": "d"}))
    chunk, sizes = chunk_at(tmp_path / "x.tar"), []
    read = RangeReader.read
    monkeypatch.setattr(RangeReader, "read", lambda self, at, size: sizes.append(size) or read(self, at, size))
    members, result = scan_in_splits(scanner, chunk, splits.SPLIT_SIZE)
    assert 0 < sum(sizes) < chunk.blob.size / 10
    assert described(members, result) == described(*scan_whole(scanner, chunk))
    assert result.stats.counts["splits_scanned_again"] == 0


def test_only_plain_archives_whose_headers_can_be_found_are_split(tmp_path):
    plain = tar_bytes({"a.txt": "a"})
    old = bytearray(plain[:148] + b" " * 8 + plain[156:257] + bytes(255))
    old[148:155] = b"%06o\0" % sum(old)
    found = []
    for data in (plain, gzip.compress(plain), old + plain[512:]):
        (tmp_path / "x.tar").write_bytes(data)
        found.append(len(splits.splits_of(chunk_at(tmp_path / "x.tar"))))
    assert found == [1, 0, 0]


def test_a_job_gives_the_same_dataset(tmp_path, monkeypatch):
    members = [(f"{number}.txt", str(number) * 300) for number in range(30)]
    members[5] = ("5.bin", tar_bytes({f"inner{number}.txt": "x" for number in range(9)}))
    members[2] = ("2.txt", {"type": tarfile.SYMTYPE, "linkname": "29.txt"})
    members[20] = ("20.v1.2.txt", {"type": tarfile.LNKTYPE, "linkname": "0.txt"})
    members[10], members[25] = ("a.csv", "id,n\n1,first\n"), ("b.csv", "id,n\n1,second\n")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/0.tar").write_bytes(tar_bytes({"small.txt": "x"})[:2048])
    (tmp_path / "in/1.tar").write_bytes(
        tar_bytes(members) + tar_bytes({"x.1.txt": "", "y.1.txt": "", "z.txt": ""})[:1100]
    )
    config = {
        "input": {"paths": tmp_path / "in", "on_damage": "salvage"},
        "members": {"pattern": "{id}.{field}"},
        "tables": [{"member": "*.csv", "many": True, "required": False}],
        "output": {"path": tmp_path / "out", "shard_samples": 10},
    }
    whole = run(config, workers=1), shard_bytes(tmp_path / "out")
    (tmp_path / "out").rename(tmp_path / "whole")
    monkeypatch.setattr(splits, "SPLIT_SIZE", 2048)
    stitched, stitch = [], splits.Stitcher.stitch
    monkeypatch.setattr(splits.Stitcher, "stitch", lambda *arguments: stitched.append(1) or stitch(*arguments))
    assert (run(config, workers=1), shard_bytes(tmp_path / "out")) == whole
    assert stitched == [1]
