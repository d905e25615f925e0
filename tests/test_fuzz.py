"""Any bytes give a result or one of tarloom's errors. FUZZ_ROUNDS sets the number of mutations for each seed."""

import gzip
import io
import lzma
import os
import random
import re
import tarfile
import tracemalloc
import zipfile
from contextlib import contextmanager, suppress
from unittest import mock

import numpy as np
import pytest

from tarloom import TarloomError, list_members
from tarloom.model import Chunk, Facts
from tarloom.sources.cache import Scanner
from tarloom.sources.settings import ScanSettings
from tarloom.sources.zip import dense
from tarloom.sources.zip.directory import read_with_zipfile
from tarloom.sources.zip.records import find_trailer
from tarloom.storage.folder import Folder
from tarloom.storage.range_reader import RangeReader
from tarloom.storage.read import stat
from tarloom.tar.header import Damage
from tests.fields.support import checked
from tests.sources.split_scans import described, scan_in_splits, scan_whole
from tests.sources.zips import zip_bytes
from tests.support import npy, tar_bytes

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "250"))
MAX_MEMORY = 64 << 20
TOKENS = [
    b"\0",
    b"\xff" * 12,
    b"\x80" + b"\x7f" * 11,
    b"77777777777",
    b"-1",
    b"9" * 30,
    b"/",
    b"(",
    b"'",
    b"[[[[",
    b"'|O'",
]
KINDS = b"0125SLKxXgDMV"

pytestmark = [pytest.mark.timeout(60 + ROUNDS // 10), pytest.mark.filterwarnings("ignore")]


def sparse_member(version):
    records = {
        "GNU.sparse.major": "1",
        "GNU.sparse.minor": "0",
        "GNU.sparse.realsize": "9000",
        "GNU.sparse.name": "s.bin",
    }
    data = b"1\n5000\n4\n".ljust(512, b"\0") + b"data"
    if version == "0.1":
        records, data = {"GNU.sparse.size": "9000", "GNU.sparse.numblocks": "1", "GNU.sparse.map": "5000,4"}, b"data"
    info = tarfile.TarInfo("s.bin")
    info.size, info.pax_headers = len(data), records
    return info.tobuf(tarfile.PAX_FORMAT) + data.ljust(-(-len(data) // 512) * 512, b"\0")


def archives():
    members = [
        ("a.txt", "text"),
        ("é" * 80 + ".bin", bytes(600)),
        ("link", {"type": tarfile.LNKTYPE, "linkname": "a.txt"}),
    ]
    plain = [tar_bytes(members, format) for format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)]
    return [data[:6144] for data in plain] + [sparse_member(version) + bytes(1024) for version in ("0.1", "1.0")]


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) or 1)
        if rng.random() < 0.5:  # The size, the type, or a number in an extended header.
            at = at // 512 * 512 + rng.choice([124, 156, 386, 483, rng.randrange(120)])
        new = rng.choice([rng.randbytes(1), rng.choice(TOKENS), bytes([rng.choice(KINDS)])])
        data[at : at + len(new)] = new
    return data[: rng.randrange(len(data))] if rng.random() < 0.1 else data


def with_checksums(data):
    """Or nearly every mutation would stop at the checksum."""
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return data


@contextmanager
def bounded_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MAX_MEMORY
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", range(4))
def test_archives(tmp_path, seed):
    rng, path, whole, outcomes = random.Random(seed), tmp_path / "x.tar", archives()[seed], set()
    packed = [gzip.compress(whole, mtime=0), lzma.compress(whole, preset=0)]
    with bounded_memory():
        for _ in range(ROUNDS):
            path.write_bytes(
                mutated(rng, rng.choice(packed)) if rng.random() < 0.1 else with_checksums(mutated(rng, whole))
            )
            try:
                for member in list_members(path):
                    if member.size < 1 << 20:
                        assert len(member.read()) == member.size
                outcomes.add("read")
            except TarloomError:
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("seed", range(4))
def test_archives_in_splits(tmp_path, seed):
    rng, path, whole = random.Random(seed), tmp_path / "x.tar", archives()[seed]
    scanner = Scanner(ScanSettings(), Folder(str(tmp_path / "staging")))
    for _ in range(ROUNDS // 10):
        path.write_bytes(archives()[0][:1024] + with_checksums(mutated(rng, whole + whole)))
        chunk = Chunk.of(stat(str(path), {}))
        found = scan_in_splits(scanner, chunk, rng.choice([512, 1024, 2560]))
        assert described(*found) == described(*scan_whole(scanner, chunk))


@pytest.mark.parametrize("seed", range(3))
def test_arrays(tmp_path, seed):
    rng, path, outcomes = random.Random(seed), tmp_path / "x.npy", set()
    whole = npy([np.zeros((2, 3), "f4"), np.zeros(2, [("a", "i2"), ("b", ">f8", 2)]), np.zeros((), "U3")][seed])
    with bounded_memory():
        for _ in range(ROUNDS):
            path.write_bytes(data := mutated(rng, whole))
            found = checked(path, "npy", type="npy", finite=rng.random() < 0.5)
            outcomes.add(type(found).__name__)
            if isinstance(found, Facts):
                assert np.load(io.BytesIO(data)).shape == found.shape
    assert outcomes == {"Facts", "Fault"}


def zips():
    members = {"a.txt": b"text", "é/b.bin": bytes(600), "PK\1\2.npz": zip_bytes({"c.npy": b"c"})}
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 100):
        wide = zip_bytes(members)
    methods = (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
    return members, [zip_bytes(members), wide, *(zip_bytes(members, method, streamed=True) for method in methods)]


def mutated_zip(rng, data):
    data = bytearray(data)
    records = [match.start() for match in re.finditer(b"PK", data)]
    for _ in range(rng.randint(1, 2)):
        at = rng.choice(records) + rng.randrange(64)
        new = rng.choice([rng.randbytes(1), rng.randbytes(4), b"\0", b"\xff" * rng.choice([2, 4, 8]), b"PK\1\2"])
        data[at : at + len(new)] = new
    return data[: rng.randrange(len(data))] if rng.random() < 0.1 else data


@pytest.mark.parametrize("seed", range(5))
def test_zips(tmp_path, seed):
    """A zip that is read gives only what was put in, and the dense parser agrees with `zipfile`."""
    rng, path, outcomes = random.Random(seed), tmp_path / "x.zip", set()
    members, archives = zips()
    for _ in range(ROUNDS // 4):
        path.write_bytes(data := mutated_zip(rng, archives[seed]))
        try:
            found = {member.name: member.read() for member in list_members(path)}
            # Nothing guards the attributes, which can make a file a link.
            assert found.items() <= members.items()
            outcomes.add("read" if found == members else "link")
        except TarloomError:
            outcomes.add("refused")
        with RangeReader(stat(str(path), {})) as reader, suppress(Damage):
            if (trailer := find_trailer(reader, 0, len(data))) and (entries := dense.read_entries(reader, 0, trailer)):
                assert entries.table.to_pydict() == read_with_zipfile(reader, 0, len(data)).table.to_pydict()
                outcomes.add("compared")
    assert outcomes >= {"read", "refused", "compared"}
