"""A small dataset to change, and the checks that hold after every change."""

import json
import multiprocessing
import os
import signal
import warnings
from pathlib import Path

import numpy as np

import tarloom
from tarloom.dataset.files import retired_name
from tarloom.dataset.manifest import require_manifest
from tarloom.dataset.reader import folder_at
from tarloom.dataset.verify import Verification, verify
from tarloom.dataset.versions import Versions, open_version
from tarloom.transaction.readers_files import contents_of
from tests.support import npy, write_tar

FORMATS = ["webdataset", "tfrecord", "parquet"]
FIELDS = {"txt": {"type": "text"}, "npy": {"type": "npy"}, "json": {"type": "json"}, "cls": {"type": "class"}}


def secret(id, field="txt"):
    """A payload that no other sample has."""
    return f"<secret {field} of {id}>"


def sample(number, label=None):
    id = f"s{number:03d}"
    return id, {
        "txt": secret(id),
        "npy": [[number, 1, 2], [3, 4, 5]],
        "json": {"n": number},
        "cls": label or ["dog", "cat"][number % 2],
    }


def write_chunk(path, samples):
    members = {}
    for id, values in samples.items():
        for name, value in values.items():
            encode = {"npy": lambda rows: npy(np.array(rows, np.int32)), "json": json.dumps}.get(name, str)
            members[f"{id}.{name}"] = encode(value)
    write_tar(path, members)
    return samples


def chunk(folder, numbers, label=None, name=None):
    """Write a chunk of these samples into `folder/in`, and return them."""
    samples = dict(sample(number, label) for number in numbers)
    return write_chunk(folder / "in" / f"{name or min(samples)}.tar", samples)


def config(folder, format="webdataset", output=(), **keys):
    settings = {"path": str(folder / "out"), "format": format, "shard_samples": 4, **dict(output)}
    return {"input": {"paths": [str(folder / "in")]}, "fields": FIELDS, "output": settings, **keys}


def table(path, rows):
    path.write_text("".join(json.dumps({"id": id, **row}) + "\n" for id, row in rows.items()))
    return str(path)


def contents(output, **options):
    """Every sample by id, in order, with lists for arrays and labels for classes."""
    fields = open_version(folder_at(output, options.get("storage_options")), options.get("version"))[1].fields
    return by_id(tarloom.open_dataset(output, **options), fields)


def by_id(dataset, fields):
    samples = {}
    for values in dataset:
        assert values["id"] not in samples
        own = samples[values.pop("id")] = {}
        del values["__key__"]
        for name, value in values.items():
            classes = fields[name].classes
            own[name] = classes[value] if classes else value.tolist() if isinstance(value, np.ndarray) else value
    return samples


def files(output, hidden=False):
    """Every file's bytes. The report has times, and `.tarloom/` is private."""
    found = {str(path.relative_to(output)): path.read_bytes() for path in Path(output).rglob("*") if path.is_file()}
    return {k: data for k, data in found.items() if hidden or not k.startswith((".tarloom/", "report.html"))}


def stamps(output):
    paths = (path for path in Path(output).rglob("*") if path.is_file())
    return {str(path.relative_to(output)): (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def assert_sound(output, storage_options=None):
    """The folder passes `verify --deep`, and holds just the files that its manifest lists, all up to date."""
    folder = folder_at(output, storage_options)
    manifest = require_manifest(folder)
    assert verify(folder, manifest, deep=True) == Verification()
    for name, data in contents_of(manifest).items():
        assert folder.read(name) == data
    present = set(folder.sizes(deep=True))
    assert {name for name in present if not name.startswith(".tarloom/")} == {"manifest.json", *manifest.all_files}
    lasting = ("claims/files/", "versions/", "tags/", "retired/", "backups/")
    assert [name for name in present if name.startswith(".tarloom/") and not name[9:].startswith(lasting)] == []
    needed = set()
    for old, _ in Versions(folder, manifest).all().values():
        assert verify(folder, old, deep=True) == Verification()
        needed |= old.data_files.items() - manifest.data_files.items()
    assert {name for name in present if name.startswith(".tarloom/retired/")} == {retired_name(*f) for f in needed}
    return manifest


def _run_until(step, name, arguments, keywords):
    from tarloom.storage.folder import Folder
    from tarloom.storage.upload import Upload

    steps = iter(range(step, -1, -1))

    def counted(action, url_of):
        def wrapper(self, *arguments):
            if "/progress" not in url_of(self) and not next(steps, 0):
                os.kill(os.getpid(), signal.SIGKILL)
            return action(self, *arguments)

        return wrapper

    Upload.commit = counted(Upload.commit, lambda upload: upload.url)
    Folder.move = counted(Folder.move, lambda folder: folder.url)
    Folder.duplicate = counted(Folder.duplicate, lambda folder: folder.url)
    Folder.delete = counted(Folder.delete, lambda folder: folder.url)
    Folder.clear = counted(Folder.clear, lambda folder: folder.url)
    call(name, arguments, keywords)


def call(name, arguments, keywords):
    """Call a function of `tarloom.pipeline`, with any graph in this process."""
    from tarloom import pipeline

    workers = {"workers": 1} if name in ("run", "remove", "add_fields") else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tarloom.TarloomWarning)
        return getattr(pipeline, name)(*arguments, **workers, **keywords)


def killed(step, name, *arguments, **keywords):
    """Call a function of `tarloom.pipeline` in a process that gets SIGKILL after so many writes and deletions.

    Return False if it ended before that.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tarloom.pipeline.job", "tarloom.pipeline.new_fields", "pyarrow.parquet"])
    process = context.Process(target=_run_until, args=(step, name, arguments, keywords))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def shout(sample):
    return {"loud": sample["txt"].upper(), "size": np.full(2, len(sample["txt"]), np.int16)}
