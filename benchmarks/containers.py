"""Writes a chunk of a workload: as a tar, a gzipped tar, a zip, a folder or a Parquet file."""

import json
import shutil
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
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


def parquet_rows(path: Path, files: Files) -> None:
    """Write a row for each sample, as on the Hugging Face Hub. The keys of its JSON become columns."""
    rows: dict[str, dict[str, Any]] = {}
    for name, payload in files:
        id, _, ext = name.partition(".")
        row = rows.setdefault(id, {"id": id})
        if ext == "json":
            row |= json.loads(payload)
        elif ext == "jpg":
            row[ext] = {"bytes": payload, "path": name}
        else:
            row[ext] = payload.decode()
    table = pa.Table.from_pylist(list(rows.values()))
    has_pictures = "jpg" in table.column_names
    if has_pictures:
        features = {"info": {"features": {"jpg": {"_type": "Image"}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(features)})
    pq.write_table(table, path.with_suffix(".parquet"), row_group_size=100 if has_pictures else 50_000)
