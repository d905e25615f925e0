"""The inputs of the pinned jobs. A change to any byte here changes what the release would have given."""

import gzip
import io
import json
import os
import tarfile
import wave
from pathlib import Path

import numpy as np

from tests.release.store import FILES
from tests.support import npy, tar_bytes

HERE = "/proc/self/cwd"
"""Job ids hold absolute paths. This spelling of the working directory is the same in every run."""

# A job's id holds the hash of this text, so it is not a module that a formatter could touch.
MAP_MODULE = """
def change(sample):
    number = int(sample["id"][1:])
    if number % 7 == 3:
        return None
    if number == 5:
        raise ValueError("five")
    return sample | {"npy": sample["npy"] * 2, "twice.txt": sample["txt"] * 2, "number": number}
"""


def _gz(data):
    """Stored, not deflated, so that the size does not depend on the zlib at hand."""
    return gzip.compress(data, compresslevel=0, mtime=0)[:9] + b"\xff" + gzip.compress(data, 0, mtime=0)[10:]


def _ppm(number):
    return b"P6 3 2 255\n" + bytes(range(number, number + 18))


def _wav(frames):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(range(200)) * (frames // 100))
    return buffer.getvalue()


def _plain():
    """30 samples, whose members are spread over three chunks."""
    chunks = [{}, {}, {}]
    for n in range(30):
        meta = {"score": n / 30, "speaker": f"p{n % 7}", "part": n % 3, "uid": n % 4}
        chunks[n % 3][f"s{n:02d}.txt"] = f"text {n} " * (1 + n * 37 % 90)
        chunks[n * n % 3][f"s{n:02d}.json"] = json.dumps(meta)
        chunks[n // 10][f"s{n:02d}.npy"] = npy(np.arange((1 + n % 4) * 6, dtype="float32").reshape(-1, 2, 3) + n)
        chunks[2 - n % 3][f"s{n:02d}.cls"] = str(n % 5)
    return {
        "plain/a.tar": tar_bytes(chunks[0]),
        "plain/b.tar": tar_bytes(chunks[1], tarfile.PAX_FORMAT),
        "plain/c.tar.gz": _gz(tar_bytes(chunks[2], tarfile.USTAR_FORMAT)),
    }


def _odd():
    members = {
        "v1.2.txt": "dotted",
        "v1.2.JSON": "{}",
        f"{'long/' * 30}{'n' * 120}.txt": "long",
        "caf\udce9.txt": "not UTF-8",
        "café ☃.txt": "UTF-8",
        "./lead//ing.txt": "cleaned",
        "up/../down.txt": "dots",
        "hard.txt": {"type": tarfile.LNKTYPE, "linkname": "v1.2.txt"},
        "soft.txt": {"type": tarfile.SYMTYPE, "linkname": "v1.2.txt"},
        "lost.txt": {"type": tarfile.SYMTYPE, "linkname": "/nowhere"},
        "pipe.txt": {"type": tarfile.FIFOTYPE},
        "folder": {"type": tarfile.DIRTYPE},
        "._junk.txt": "junk",
        "README": "no field",
        "empty.txt": "",
        "packed.json.gz": _gz(b'{"a": [1, 2]}'),
        "packed.npy.gz": _gz(npy(np.arange(4, dtype="int16"))),
    }
    return {"odd/0.tar": tar_bytes(members)}


def _faulty():
    members = {}
    for n in range(10):
        members |= {f"{n}.npy": npy(np.full((2, 3), n, "float32")), f"{n}.json": f'{{"n": {n}}}', f"{n}.log": "x"}
    del members["1.json"]
    members["2.json"] = "{"
    members["3.npy"] = npy(np.zeros((2, 4), "float32"))
    members["4.npy"] = npy(np.zeros((2, 3), "uint8"))
    members["5.npy"] = members["5.npy"][:-4]
    members["6.npy"] = npy(np.full((2, 3), np.nan, "float32"))
    return {"faulty/0.tar": tar_bytes(members), "faulty/1.tar": tar_bytes({"7.json": '{"n": 70}'})}


def _others():
    photos = {
        f"top/{split}/{label}/{split}{label}{n}.ppm": _ppm(n + len(label))
        for split in ("train", "val")
        for label in ("owl", "cat", "horse")
        for n in range(2)
    }
    nested = {f"n{k}.tar": tar_bytes({f"n{k}_{n}.ppm": _ppm(k + n) for n in range(3)}) for k in range(2)}
    speech = {f"x/clips/c{n}.wav": _wav(400 * (n + 1)) for n in range(6)}
    speech["x/train.tsv"] = "path\tsentence\tage\n" + "".join(f'c{n}.wav\tsay "{n}\t{20 + n}\n' for n in range(4))
    speech["x/dev.tsv"] = "path\tsentence\tage\nc4.wav\tfour\t\nc9.wav\tnine\t9\n"
    videos = {f"{n}.npy": npy(np.full((n + 1, 2, 2, 3), n, "uint8")) for n in range(5)}
    whole = tar_bytes({f"{n}.txt": str(n) * 600 for n in range(6)})
    return {
        "photos/0.tar": tar_bytes(photos),
        "nested/0.tar": tar_bytes(nested),
        "speech/0.tar": tar_bytes(speech),
        "videos/0.tar": tar_bytes(videos),
        "twice/0.tar": tar_bytes([("a.txt", "1"), ("b.txt", "2"), ("a.txt", "3")]),
        "twice/1.tar": tar_bytes({"b.txt": "4", "c.txt": "5"}),
        "root/list.json": b'["targets.0", "features.0"]',
        "root/data/features.0.tar": tar_bytes({f"{n}.npy": npy([n, n]) for n in range(4)}),
        "root/data/targets.0.tar": tar_bytes({f"{n}.npy": npy(float(n)) for n in range(4)}),
        "pieces/x.tar.00": whole[:3000],
        "pieces/x.tar.01": whole[3000:],
        "cut/0.tar": whole[:5500],
        "side/rows.csv": b"id,label,weight\n" + b"".join(b"s%02d,k%d,%d.5\n" % (n, n % 3, n) for n in range(1, 33)),
        "side/notes.jsonl": b"".join(b'{"of": "s%02d", "note": %d}\n' % (n % 20, n) for n in range(45)),
        "side/users.json": json.dumps({str(n): {"name": f"user {n}"} for n in range(4)}).encode(),
        "side/keep.txt": b"".join(b"s%02d\n" % n for n in range(25)),
        "side/drop.txt": b"s03\r\ns04\r\n",
    }


FILES.update(_plain() | _odd() | _faulty() | _others())


def write_local(folder: Path):
    """Write the inputs that are read from disk, with fixed times, and the module for `map`."""
    for name in ("plain/a.tar", "plain/b.tar", "plain/c.tar.gz", "side/rows.csv"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(FILES[name])
        os.utime(folder / name, ns=(1_700_000_000_123_456_000,) * 2)
    (folder / "pinned_steps.py").write_text(MAP_MODULE)
