import io
import os
import random
import shutil
import subprocess
import tarfile

import pytest

from tarloom.tar.writer import END_MARKER, PADDINGS, HeaderBuilder, member_size

NAMES = [
    "a.txt",
    "n" * 100,
    "n" * 101,
    "d/" * 200 + "a",
    "é.txt",
    "日本" * 80,
    "bad\udcff.txt",
    "\udce9" * 150,
    "a b=c",
]
HUGE_SIZES = [8**11 - 1, 8**11, 10**12]


def member(name, data):
    return HeaderBuilder().header(name, len(data)) + data + PADDINGS[len(data) % 512]


def parse(data):
    with tarfile.open(fileobj=io.BytesIO(data + END_MARKER), encoding="utf-8") as tar:
        return [(info.name, tar.extractfile(info).read()) for info in tar]


@pytest.fixture(scope="module")
def gnu_tar():
    if not shutil.which("tar") or b"GNU" not in subprocess.run(["tar", "--version"], capture_output=True).stdout:
        pytest.skip("needs GNU tar")
    return lambda *arguments: (
        subprocess.run(
            ["tar", "--quoting-style=literal", *arguments],
            capture_output=True,
            check=True,
            env=os.environ | {"LC_ALL": "C.UTF-8"},
        ).stdout
    )


def test_plain_headers_equal_tarfiles_ustar():
    rng = random.Random(0)
    for _ in range(300):
        info = tarfile.TarInfo("".join(rng.choices("az~/._ 09", k=rng.randint(0, 99))) + "x")
        info.size, info.mode, info.mtime = (
            rng.randrange(8 ** rng.randint(1, 11)),
            rng.randrange(4096),
            rng.randrange(8**11),
        )
        info.uname, info.gname = "u" * rng.randint(0, 31), "é" * rng.randint(0, 15)
        builder = HeaderBuilder(info.uname, info.gname, info.mode, info.mtime)
        assert builder.header(info.name, info.size) == info.tobuf(tarfile.USTAR_FORMAT, "utf-8")


def test_names_of_every_length_read_back_and_take_the_planned_bytes():
    # The lengths cross those at which a PAX record's own length gains a digit, and its body a block.
    names = NAMES + [start + "n" * length for start in ("a", "é") for length in range(1030)]
    members = [(name, bytes([n % 251]) * (n % 1100)) for n, name in enumerate(names)]
    packed = [member(name, data) for name, data in members]
    assert [member_size(name, len(data)) for name, data in members] == list(map(len, packed))
    assert parse(b"".join(packed)) == members


def test_gnu_tar_reads_long_and_undecodable_names(tmp_path, gnu_tar):
    (path := tmp_path / "a.tar").write_bytes(b"".join(member(name, b"x") for name in NAMES) + END_MARKER)
    assert gnu_tar("-tf", path).splitlines() == [name.encode("utf-8", "surrogateescape") for name in NAMES]
    assert gnu_tar("-xOf", path) == b"x" * len(NAMES)


def write_with_hole(path, name, size):
    """The payload is a hole, so the file takes no room. The next member is found only if the size is right."""
    with open(path, "wb") as file:
        file.write(HeaderBuilder().header(name, size))
        file.seek(member_size(name, size))
        file.write(member("next", b"x") + END_MARKER)
    return path


@pytest.mark.parametrize("name", ["big", "é" * 200])
@pytest.mark.parametrize("size", HUGE_SIZES)
def test_tarfile_reads_huge_sizes(tmp_path, name, size):
    with tarfile.open(write_with_hole(tmp_path / "a.tar", name, size), encoding="utf-8") as tar:
        assert [(info.name, info.size) for info in tar] == [(name, size), ("next", 1)]
        assert ("size" in tar.getmember(name).pax_headers) == (size >= 8**11)


@pytest.mark.parametrize("size", HUGE_SIZES)
def test_gnu_tar_reads_huge_sizes(tmp_path, gnu_tar, size):
    lines = gnu_tar("-tvf", write_with_hole(tmp_path / "a.tar", "big", size)).splitlines()
    assert [(line.split()[-1], int(line.split()[2])) for line in lines] == [(b"big", size), (b"next", 1)]
