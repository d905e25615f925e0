"""Random sequences of changes, with kills, against a dict."""

import copy
import random
import shutil
import warnings

import pytest

from tarloom import pipeline
from tarloom.errors import DataError, TarloomWarning
from tarloom.hashing import unit_hash
from tests.changes.support import (
    FORMATS,
    assert_sound,
    chunk,
    config,
    contents,
    files,
    killed,
    secret,
    table,
    write_chunk,
)

OUTPUTS = {
    "webdataset": [{"dali_index": True}, {"compress": "gz", "shuffle": 3}],
    "tfrecord": [{"shuffle": 1, "dali_index": True}, {"compress": "gz"}],
    "parquet": [{}, {"shuffle": 2}],
}


class Model:
    """Each change returns the call that makes it, and updates `samples`."""

    def __init__(self, folder, format, seed):
        self.folder, self.out, self.random = folder, folder / "out", random.Random(f"{format} {seed}")
        self.job = config(folder, format, OUTPUTS[format][seed % 2], splits={"train": 0.7, "test": 0.3}, max_rejected=1)
        self.samples, self.removed, self.next, self.round = chunk(folder, range(9)), set(), 9, 0

    def some_ids(self, most):
        return self.random.sample(sorted(self.samples), self.random.randint(1, min(most, len(self.samples) - 1)))

    def append(self):
        first, self.next = self.next, self.next + self.random.randint(1, 6)
        new = chunk(self.folder, range(first, self.next), self.random.choice([None, "ant", "bee"]))
        known = [int(id[1:]) for id in [*self.some_ids(2), *sorted(self.removed)[:2]]]
        chunk(self.folder, known, "wrong", name=f"again{first}")
        self.samples |= new
        return "run", (self.job,), {"append": True}

    def remove_ids(self):
        return self._removal(ids := self.some_ids(5), ids=[*ids, "unknown"])

    def remove_where(self):
        rest = self.samples[self.some_ids(1)[0]]["json"]["n"] % 5
        ids = [id for id, values in self.samples.items() if values["json"]["n"] % 5 == rest]
        return self._removal(ids, where=f"json.n % 5 == {rest}") if len(ids) < len(self.samples) - 1 else self.append()

    def _removal(self, gone, **keywords):
        self.removed.update(gone)
        self.samples = {id: values for id, values in self.samples.items() if id not in gone}
        return "remove", (self.out,), keywords

    def _new_values(self):
        self.round += 1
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
        self.round += 1
        for values in self.samples.values():
            values["count"] = values.get("count", 0) + self.round
        return "add_fields", (self.out, {"map": {"function": f"{__name__}:count_up", "args": {"by": self.round}}}), {}

    def change(self):
        kinds = [self.remove_ids, self.remove_where, self.add_from_table, self.add_from_input, self.add_from_map]
        return self.random.choice([self.append, self.append, *kinds] if len(self.samples) > 3 else [self.append])()


def count_up(sample, by):
    return {"count": sample.get("count", 0) + by}


def call(name, arguments, keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TarloomWarning)
        getattr(pipeline, name)(*arguments, workers=1, **keywords)


def assert_old_or_new(out, old, new):
    try:
        assert contents(out) in (old, new)
    except DataError as error:
        assert "has no manifest.json" in str(error)


def finish_after_kills(model, steps, name, arguments, keywords, old):
    """Make the change undisturbed, and again from the same start with a kill after each of `steps`."""
    out, saved = model.out, model.folder / "saved"
    shutil.copytree(out, saved)
    call(name, arguments, keywords)
    undisturbed = files(out)
    shutil.rmtree(out)
    saved.rename(out)
    for step in steps:
        killed(step, name, *arguments, **keywords)
        assert_old_or_new(out, old, model.samples)
    call(name, arguments, keywords)
    assert files(out) == undisturbed


def assert_agrees(model):
    assert contents(model.out) == model.samples
    manifest = assert_sound(model.out)
    assert manifest.counts["members_written"] == 4 * len(model.samples)
    for split in {shard.split for shard in manifest.shards}:
        assert {unit_hash(id) < 0.7 for id in contents(model.out, split=split)} == {split == "train"}
    everything = b"".join(files(model.out, hidden=True).values())
    assert not [id for id in model.removed if f" of {id}".encode() in everything]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("format", FORMATS)
def test_random_changes_with_kills(tmp_path, format, seed):
    model = Model(tmp_path, format, seed)
    call("run", (model.job,), {})
    for _ in range(6):
        old, change = copy.deepcopy(model.samples), model.change()
        if model.random.random() < 0.5:
            finish_after_kills(model, [model.random.randrange(45)], *change, old)
        else:
            call(*change)
        assert_agrees(model)


def kill_everywhere(folder, format, kind, stride):
    """Kill one change at every `stride`th step, each time from the same start, until it gets through."""
    model = Model(folder, format, 0)
    call("run", (model.job,), {})
    call(*model.add_from_table())
    old, (name, arguments, keywords) = copy.deepcopy(model.samples), getattr(model, kind)()
    shutil.copytree(model.out, folder / "start")
    call(name, arguments, keywords)
    undisturbed, step = files(model.out), 0
    while True:
        shutil.rmtree(model.out)
        shutil.copytree(folder / "start", model.out)
        if not killed(step := step + stride, name, *arguments, **keywords):
            return step
        assert_old_or_new(model.out, old, model.samples)
        call(name, arguments, keywords)
        assert files(model.out) == undisturbed, step
        assert_agrees(model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "kind", "stride"),
    [("webdataset", "remove_ids", 7), ("parquet", "append", 9), ("tfrecord", "add_from_map", 13)],
)
def test_kills_all_through_a_change(tmp_path, format, kind, stride):
    assert kill_everywhere(tmp_path, format, kind, stride) > 3 * stride
