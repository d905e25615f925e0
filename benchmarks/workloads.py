"""Seeded inputs for the benchmarks: python -m benchmarks.workloads KIND FOLDER [--scale X].

Chunks go to FOLDER/data. FOLDER/truth.json, written last, has the number of samples and a digest of all payloads.
"""

import argparse
import io
import json
import random
import shutil
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from isal import igzip

from tarloom.tar.writer import END_MARKER, PADDINGS, HeaderBuilder

File = tuple[str, str, bytes]
"""The sample's id, the member's name, and the payload."""
Chunks = Iterator[Iterator[File]]

_NPY_HEADER = 128


def digest_of(id: str, payload: bytes | memoryview) -> int:
    """Summed over members, this is the same for any order and naming. Of an array, only the values count."""
    content = payload[_NPY_HEADER:] if payload[:6] == b"\x93NUMPY" else payload
    return zlib.crc32(content, zlib.crc32(id.encode()))


def _pictures(scale: float, sizes: tuple[int, int] = (2_000, 14_000), per_chunk: int = 10_000) -> Chunks:
    """A WebDataset of jpg, json and txt. The pictures are random bytes."""
    rng, count = random.Random(0), max(2, round(100_000 * scale))

    def chunk(numbers: range) -> Iterator[File]:
        for number in numbers:
            id = f"{number:09d}"
            about = {"key": id, "width": rng.randint(64, 512), "score": round(rng.random(), 4)}
            yield id, f"{id}.jpg", rng.randbytes(rng.randint(*sizes))
            yield id, f"{id}.json", json.dumps(about).encode()
            yield id, f"{id}.txt", b"caption of picture %d" % number

    step = min(per_chunk, count // 2)
    return (chunk(range(first, min(first + step, count))) for first in range(0, count, step))


def _videos(scale: float, scattered: bool = False, per_chunk: int = 40, thinning: int = 1) -> Chunks:
    """TempoFunk's layout, with a chunk's members in random order. `thinning` divides the arrays' second size."""
    rng, values, count = random.Random(0), np.random.default_rng(0), max(4, round(640 * scale))
    frames = {str(1_000_000 + number): rng.randint(8, 36) for number in range(count)}
    contents: list[list[tuple[str, str]]] = [[] for _ in range(-(-count // per_chunk))]
    for number, id in enumerate(frames):
        for typ in ("txt", "vim", "vis", "jso"):
            contents[rng.randrange(len(contents)) if scattered else number % len(contents)].append((id, typ))

    def member(id: str, typ: str) -> File:
        if typ == "jso":
            return id, f"jso_{id}.json", json.dumps({"description": f"clip {id}", "frames": frames[id]}).encode()
        file, shape = io.BytesIO(), (1, 77, 768) if typ == "txt" else (frames[id], 4, 64, 64)
        np.save(file, values.random((*shape[:-1], shape[-1] // thinning), np.float32))
        return id, f"{typ}_{id}.npy", file.getvalue()

    return ((member(*pair) for pair in rng.sample(pairs, len(pairs))) for pairs in contents)


def _one_id(scale: float) -> Chunks:
    yield (("one", f"one.f{number}.txt", b"%d" % number) for number in range(round(100_000 * scale)))


KINDS: dict[str, Callable[[float], Chunks]] = {
    "small": _pictures,
    "large": _videos,
    "scattered": partial(_videos, scattered=True),
    "gzip": _videos,
    "one-chunk": partial(_videos, per_chunk=10**9),
    "thin": partial(_videos, thinning=10),
    "tiny": partial(_pictures, sizes=(10, 100)),
    "many-chunks": partial(_pictures, sizes=(10, 100), per_chunk=5),
    "one-id": _one_id,
}


def ensure(kind: str, folder: Path, scale: float = 1.0) -> Path:
    """Write the workload, unless it is there already."""
    if (folder / "truth.json").exists():
        return folder
    (folder / "data").mkdir(parents=True, exist_ok=True)
    header, ids, digest, names = HeaderBuilder().header, set(), 0, []
    for number, files in enumerate(KINDS[kind](scale)):
        names.append(f"{number:05d}")
        path = folder / f"data/{names[-1]}.tar"
        with path.open("wb") as tar:
            for id, name, payload in files:
                tar.writelines((header(name, len(payload)), payload, PADDINGS[len(payload) % 512]))
                ids.add(id)
                digest += digest_of(id, payload)
            tar.write(END_MARKER)
        if kind == "gzip":
            with path.open("rb") as plain, igzip.open(f"{path}.gz", "wb", compresslevel=1) as packed:  # type: ignore[no-untyped-call]
                shutil.copyfileobj(plain, packed)
            path.unlink()
    (folder / "lists").mkdir(exist_ok=True)
    (folder / "lists/chunk_list.json").write_text(json.dumps(names))
    (folder / "truth.json").write_text(json.dumps({"samples": len(ids), "digest": digest}))
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    ensure(**vars(parser.parse_args()))
