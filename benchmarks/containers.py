"""Writes a chunk of a workload: as a tar, a gzipped tar, a zip or a folder."""

import shutil
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

from isal import igzip

from tarloom.tar.writer import END_MARKER, PADDINGS, HeaderBuilder

Files = Iterable[tuple[str, bytes]]
"""Names and payloads."""
Container = Callable[[Path, Files], None]
"""Takes a path without an ending."""


def tar(path: Path, files: Files) -> None:
    header = HeaderBuilder().header
    with path.with_suffix(".tar").open("wb", buffering=1 << 20) as out:
        for name, payload in files:
            out.writelines((header(name, len(payload)), payload, PADDINGS[len(payload) % 512]))
        out.write(END_MARKER)


def gzipped_tar(path: Path, files: Files) -> None:
    tar(path, files)
    plain = path.with_suffix(".tar")
    with plain.open("rb") as source, igzip.open(f"{plain}.gz", "wb", compresslevel=1) as packed:  # type: ignore[no-untyped-call]
        shutil.copyfileobj(source, packed)
    plain.unlink()


def stored_zip(path: Path, files: Files) -> None:
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        for name, payload in files:
            archive.writestr(zipfile.ZipInfo(name), payload)


def folder(path: Path, files: Files) -> None:
    path.mkdir(exist_ok=True)
    for name, payload in files:
        (path / name).write_bytes(payload)
