"""Random sequences of operations, with kills, open readers and other settings and code, against a dict a version."""

import copy
import gzip
import io
import os
import random
import shutil
import uuid
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq
import pytest

import tarloom
from tarloom import TarloomError, pipeline
from tarloom.dataset.reader import folder_at
from tarloom.dataset.versions import open_version
from tarloom.hashing import unit_hash
from tests.changes.support import (
    FORMATS,
    assert_sound,
    by_id,
    call,
    chunk,
    config,
    contents,
    files,
    killed,
    secret,
    table,
    write_chunk,
)

SEEDS = int(os.environ.get("MODEL_SEEDS", "2"))
OUTPUTS = {
    "webdataset": [{"dali_index": True}, {"compress": "gz", "shuffle": 3}],
    "tfrecord": [{"shuffle": 1, "dali_index": True}, {"compress": "gz"}],
    "parquet": [{}, {"shuffle": 2}],
}


@dataclass
class Reader:
    """A dataset and a stream that were opened earlier, and what they must give."""

    dataset: object
    stream: object
    first: dict
    fields: dict
    expected: dict
    may_fail: bool = False


class Model:
    """Each operation returns the call that makes it, and updates `versions`."""

    def __init__(self, folder, format, seed):
        self.folder, self.out, self.random = folder, folder / "out", random.Random(f"{format} {seed}")
        self.job = config(folder, format, OUTPUTS[format][seed % 2], splits={"train": 0.7, "test": 0.3}, max_rejected=1)
        self.module = f"model_steps_{uuid.uuid4().hex}"
        self.has_map = seed % 2 == 1
        if self.has_map:
            self.job["map"] = f"{self.module}:keep"
        self.write_code(self.module, "def keep(sample):\n    return sample\n")
        self.next, self.round, self.readers = 9, 0, []
        self.versions, self.tags, self.removed = {1: chunk(folder, range(9))}, {}, set()
        self.derived = None
        """The samples of a mix that was made of the dataset, if there is one."""

    def write_code(self, module, text):
        (self.folder / f"{module}.py").write_text(text)

    @property
    def samples(self):
        return self.versions[max(self.versions)]

    def _next_version(self, samples=None):
        self.versions[max(self.versions) + 1] = copy.deepcopy(self.samples if samples is None else samples)

    def _files_may_go(self):
        for reader in self.readers:
            reader.may_fail = True

    def some_ids(self, most):
        return self.random.sample(sorted(self.samples), self.random.randint(1, min(most, len(self.samples) - 1)))

    def _new_chunks(self, least=1):
        """Write a chunk that also has samples which were taken down, and return the others."""
        first, self.next = self.next, self.next + self.random.randint(least, least + 5)
        numbers = [*range(first, self.next), *(int(id[1:]) for id in sorted(self.removed))]
        new = chunk(self.folder, numbers, self.random.choice([None, "ant", "bee"]), name=f"from{first}")
        return {id: new[id] for id in new.keys() - self.removed}, [str(self.folder / f"in/from{first}.tar")]

    def append(self):
        new, paths = self._new_chunks()
        known = [int(id[1:]) for id in self.some_ids(2)]
        chunk(self.folder, known, "wrong", name=f"again{self.next}")
        job = self.job | {"input": {"paths": [*paths, str(self.folder / f"in/again{self.next}.tar")]}}
        job |= {"filter": f"json.n % {(divisor := self.random.choice([3, 1000]))} != 2"}
        job["output"] = job["output"] | {"shard_samples": self.random.choice([2, 4, 50])}
        names = open_version(folder_at(self.out, None))[1].fields
        job["fields"] = {name: spec for name, spec in job["fields"].items() if name in names}
        new = {id: {name: own[name] for name in job["fields"]} for id, own in new.items()}
        self._next_version(self.samples | {id: own for id, own in new.items() if own["json"]["n"] % divisor != 2})
        return "run", (job,), {"append": True}

    def remove_ids(self):
        only_earlier = sorted({id for samples in self.versions.values() for id in samples} - self.samples.keys())
        ids = [*self.some_ids(5), *only_earlier[:1]]
        ids.append(f"s{500 + len(self.removed)}")  # It has not come yet.
        return self._removal(ids, ids=ids)

    def remove_with_history(self):
        ids = self.some_ids(3)
        self._next_version({id: values for id, values in self.samples.items() if id not in ids})
        return "remove", (self.out, ids), {"keep_history": True}

    def remove_fields(self):
        names = {name for values in self.samples.values() for name in values} & {"caption", "count", "npy"}
        if not names:
            return self.append()
        name = self.random.choice(sorted(names))
        self._next_version({id: {k: v for k, v in own.items() if k != name} for id, own in self.samples.items()})
        return "remove", (self.out,), {"fields": name}

    def remove_where(self):
        rest = self.samples[self.some_ids(1)[0]]["json"]["n"] % 5
        ids = {id for samples in self.versions.values() for id, own in samples.items() if own["json"]["n"] % 5 == rest}
        return (
            self._removal(ids, where=f"json.n % 5 == {rest}") if len(self.samples.keys() - ids) > 1 else self.append()
        )

    def _removal(self, gone, **keywords):
        self.removed.update(gone)
        for number, samples in self.versions.items():
            self.versions[number] = {id: values for id, values in samples.items() if id not in gone}
        self._next_version()
        self._files_may_go()
        return "remove", (self.out,), keywords

    def _new_values(self):
        self.round += 1
        self._next_version()
        name, ids = self.random.choice(["txt", "caption"]), self.random.choice([self.some_ids(6), list(self.samples)])
        values = {id: secret(id, f"{name} {self.round}") for id in ids}
        for id, value in values.items():
            self.samples[id][name] = value
        return name, values

    def add_from_table(self):
        name, values = self._new_values()
        path = table(self.folder / f"{self.round}.jsonl", {id: {"text": text} for id, text in values.items()})
        tables = [{"path": path, "key": "id", "into": "row", "write": False, "required": False}]
        fields = {name: {"from": "row.text", "type": "text", "required": False}}
        return "add_fields", (self.out, {"tables": tables, "fields": fields}), {}

    def add_from_input(self):
        name, values = self._new_values()
        write_chunk(path := self.folder / f"{self.round}.tar", {id: {"txt": text} for id, text in values.items()})
        fields = {name: {"from": "txt", "type": "text", "required": False}}
        return "add_fields", (self.out, {"input": {"paths": [str(path)]}, "fields": fields}), {}

    def add_from_map(self):
        """The command is the same each time, and only its code differs."""
        self.round += 1
        self._next_version()
        for values in self.samples.values():
            values["count"] = values.get("count", 0) + self.round
        code = f"def count_up(sample):\n    return {{'count': sample.get('count', 0) + {self.round}}}\n"
        self.write_code(f"{self.module}_count", code)
        return "add_fields", (self.out, {"map": f"{self.module}_count:count_up"}), {}

    def restore(self):
        earlier = [number for number, samples in self.versions.items() if len(samples) > 1 and samples != self.samples]
        if not earlier:
            return self.append()
        number = self.random.choice(earlier)
        self._next_version(self.versions[number])
        name = next((name for name, tagged in self.tags.items() if tagged == number), number)
        return "restore", (f"{self.out}@{name}",), {}

    def prune(self):
        keep = self.random.randint(1, 3)
        kept = {*sorted(self.versions)[-keep:], *self.tags.values()}
        self.versions = {number: samples for number, samples in self.versions.items() if number in kept}
        self._files_may_go()
        return "prune", (self.out,), {"keep": keep}

    def overwrite(self):
        new, paths = self._new_chunks(least=5)
        job = self.job | {"input": {"paths": paths}}
        if self.tags:
            self.assert_refused("has tags", "run", (job,), {"overwrite": True})
        for name in self.tags:
            pipeline.tag(self.out, name, delete=True)
        self.versions, self.tags = {1: new}, {}
        self._files_may_go()
        return "run", (job,), {"overwrite": True}

    def assert_refused(self, message, *request):
        before = files(self.out, hidden=True)
        with pytest.raises(TarloomError, match=message):
            call(*request)
        assert files(self.out, hidden=True) == before

    def try_another_job(self):
        job = self.job | {"input": {"paths": self._new_chunks()[1]}}
        self.assert_refused("another job", "run", (self.job | {"sample": {"share": 0.5}},), {})
        self.assert_refused("split_seed", "run", (job | {"split_seed": 5},), {"append": True})
        if self.has_map:
            code = (self.folder / f"{self.module}.py").read_text()
            self.write_code(self.module, code.replace("sample\n", "sample | {'txt': 'edited'}\n"))
            self.assert_refused("was edited", "run", (job,), {"append": True})
            self.write_code(self.module, code)

    def tag(self):
        name, number = f"tag{len(self.tags)}", self.random.choice(sorted(self.versions))
        self.tags[name] = pipeline.tag(f"{self.out}@{number}", name)
        assert self.tags[name] == number

    def open_reader(self):
        number = self.random.choice([number for number, samples in self.versions.items() if samples])
        dataset = tarloom.open_dataset(self.out, version=number)
        stream = iter(tarloom.stream(f"{self.out}@{number}", split="*", shuffle=1))
        assert dataset.version == number and dataset[0]["id"] in self.versions[number]
        fields = open_version(folder_at(self.out, None), number)[1].fields
        self.readers.append(Reader(dataset, stream, next(stream), fields, copy.deepcopy(self.versions[number])))

    def derive(self):
        """Make a mix of the dataset, or bring it up to date."""
        mix = self.folder / "mix"
        if self.derived is None:
            sources = {"web": {"input": {"paths": [str(self.out)]}}}
            call("run", ({"sources": sources, "output": {"path": str(mix)}},), {})
            self.derived = copy.deepcopy(self.samples)
        elif self.derived.keys() - self.removed:
            call("remove", (mix,), {"removed_from": self.out})
            self.derived = {id: values for id, values in self.derived.items() if id not in self.removed}
            assert_no_trace(mix, self.removed)
        assert contents(mix) == {f"web/{id}": values for id, values in self.derived.items()}

    def change(self):
        for aside in (self.derive, self.tag, self.try_another_job, self.open_reader, self.open_reader):
            if self.random.random() < 0.3:
                aside()
        kinds = [self.remove_ids, self.remove_where, self.add_from_table, self.add_from_input, self.add_from_map]
        kinds += [self.remove_with_history, self.remove_fields]
        kinds += [self.append, self.append, self.restore, self.restore, self.prune]
        kinds += [self.overwrite] if self.random.random() < 0.5 else []
        return self.random.choice(kinds if len(self.samples) > 3 else [self.append])()


def all_versions(out):
    return {line["version"]: contents(f"{out}@{line['version']}") for line in pipeline.log(out)}


def assert_old_or_new(model, old, name):
    """After a kill, every version is as before the operation, or every version is as after it."""
    if name == "prune":  # Which of the versions that it gives up are still there is left open.
        assert {number: contents(model.out, version=number) for number in model.versions} == model.versions
    else:
        assert all_versions(model.out) in (old, model.versions)


def finish_after_kills(model, steps, name, arguments, keywords, old):
    """Make the change undisturbed, and again from the same start with a kill after each of `steps`."""
    out, saved = model.out, model.folder / "saved"
    out.rename(saved)
    shutil.copytree(saved, out)
    call(name, arguments, keywords)
    undisturbed = files(out)
    shutil.rmtree(out)
    saved.rename(out)
    for step in steps:
        killed(step, name, *arguments, **keywords)
        assert_old_or_new(model, old, name)
        assert_readers_keep_their_versions(model)
    call(name, arguments, keywords)
    assert files(out) == undisturbed


def assert_readers_keep_their_versions(model):
    for reader in list(model.readers):
        try:
            assert by_id(reader.dataset, reader.fields) == reader.expected
            if model.random.random() < 0.5:
                model.readers.remove(reader)
                assert by_id([reader.first, *reader.stream], reader.fields) == reader.expected
        except TarloomError as error:
            assert reader.may_fail and "A takedown, prune or --overwrite has deleted it" in str(error)


def assert_agrees(model):
    assert all_versions(model.out) == model.versions
    assert {name: line["version"] for line in pipeline.log(model.out) for name in line["tags"]} == model.tags
    assert_readers_keep_their_versions(model)
    manifest = assert_sound(model.out)
    if not any(change.dropped for change in manifest.history):
        assert manifest.counts["members_written"] == 4 * len(model.samples)
    for split in {shard.split for shard in manifest.shards}:
        assert {unit_hash(id) < 0.7 for id in contents(model.out, split=split)} == {split == "train"}
    assert_other_readers_agree(model, manifest)
    assert_no_trace(model.out, model.removed)


def assert_no_trace(out, removed):
    """No file has the text of a removed sample, whether it is compressed or not."""
    for name, data in files(out, hidden=True).items():
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        elif data.startswith(b"PAR1"):
            data += repr(pq.read_table(io.BytesIO(data)).to_pylist()).encode()
        assert not [id for id in removed if f" of {id}".encode() in data], name


def assert_other_readers_agree(model, manifest):
    """They see the shards without their companions."""
    import datasets
    import webdataset

    def plain(values):
        found = {name: values[name] for name in ("txt", "npy") if values.get(name) is not None}
        return {name: np.asarray(value).tolist() for name, value in found.items()}

    expected, classes = {id: plain(own) for id, own in model.samples.items()}, manifest.fields["cls"].classes
    if manifest.format == "webdataset":
        paths = [str(model.out / shard.path) for shard in manifest.shards]
        rows = list(webdataset.WebDataset(paths, shardshuffle=False).decode())
        assert len(rows) == len(expected) and {row["__key__"]: plain(row) for row in rows} == expected
        assert {row["__key__"]: classes[row["cls"]] for row in rows} == {
            id: own["cls"] for id, own in model.samples.items()
        }
    if manifest.format != "tfrecord":
        datasets.disable_progress_bars()
        splits = datasets.load_dataset(str(model.out), cache_dir=str(model.folder / "cache")).values()
        rows = [row | {"id": row.get("id") or row["__key__"]} for split in splits for row in split]
        assert len(rows) == len(expected) and {row["id"]: plain(row) for row in rows} == expected
        for split in splits if manifest.format == "parquet" else ():
            assert split.features["cls"].int2str(split["cls"]) == [model.samples[id]["cls"] for id in split["id"]]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A job finds its `map` there, in a process that is to be killed too.
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("format", FORMATS)
def test_random_changes_with_kills(folder, format, seed):
    model = Model(folder, format, seed)
    call("run", (model.job,), {})
    for _ in range(8):
        old, change = copy.deepcopy(model.versions), model.change()
        if model.random.random() < 0.4:
            finish_after_kills(model, [model.random.randrange(60)], *change, old)
        else:
            call(*change)
        assert_agrees(model)


def kill_everywhere(folder, format, kind, stride):
    """Kill one change at every `stride`th step, each time from the same start, until it gets through."""
    model = Model(folder, format, 0)
    call("run", (model.job,), {})
    call(*model.add_from_table())
    call(*model.append())
    if kind != "restore":
        call(*model.restore())
    old, (name, arguments, keywords) = copy.deepcopy(model.versions), getattr(model, kind)()
    shutil.copytree(model.out, folder / "start")
    call(name, arguments, keywords)
    undisturbed, step = files(model.out), 0
    while True:
        shutil.rmtree(model.out)
        shutil.copytree(folder / "start", model.out)
        if not killed(step := step + stride, name, *arguments, **keywords):
            return step
        assert_old_or_new(model, old, name)
        call(name, arguments, keywords)
        assert files(model.out) == undisturbed, step
        assert_agrees(model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "kind", "stride"),
    [
        ("webdataset", "remove_ids", 17),
        ("parquet", "remove_with_history", 11),
        ("parquet", "append", 11),
        ("tfrecord", "add_from_map", 13),
        ("tfrecord", "restore", 9),
        ("parquet", "overwrite", 13),
        ("webdataset", "prune", 4),
    ],
)
def test_kills_all_through_a_change(folder, format, kind, stride):
    stride = int(os.environ.get("MODEL_STRIDE", stride))
    assert kill_everywhere(folder, format, kind, stride) > 3 * stride
