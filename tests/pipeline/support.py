import numpy as np

from tarloom.pipeline import run
from tests.support import npy, write_tar


def run_on(folder, *chunks, output=None, source=None, flags=None, **config):
    """Write each chunk's members as a tar under `folder/in`, and run a job into `folder/out`."""
    for number, members in enumerate(chunks):
        write_tar(folder / f"in/{number}.tar", members)
    places = {"input": {"paths": folder / "in", **(source or {})}, "output": {"path": folder / "out", **(output or {})}}
    return run(places | config, **(flags or {}))


def clip(id, frames=2, folder="", **changed):
    """The members of one TempoFunk sample. A change of None leaves a member out."""
    payloads = {
        "txt": npy(np.zeros((1, 77, 768), "float32")),
        "vim": npy(np.zeros((frames, 4, 64, 64), "float32")),
        "vis": npy(np.ones((frames, 4, 64, 64), "float32")),
        "jso": b'{"frames": %d}' % frames,
    } | changed
    return {
        f"{folder}{typ}_{id}.{'json' if typ == 'jso' else 'npy'}": data
        for typ, data in payloads.items()
        if data is not None
    }


def texts(count, start=0):
    return {f"{number:03d}.txt": f"text {number}" for number in range(start, start + count)}
