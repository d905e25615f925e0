"""After `kill -9` at any step of any operation, readers get one whole version, and the same command finishes."""

import itertools
import os
import shutil

import pytest

import tarloom
from tarloom.pipeline import run
from tests.changes.support import assert_sound, call, chunk, config, contents, killed

STRIDE = 1 if int(os.environ.get("CHAOS_ROUNDS", "2")) >= 100 else 7
SHOUT = {"map": "tests.changes.support:shout"}


def operations(folder):
    out = str(folder / "out")
    return {
        "append": ("run", [config(folder)], {"append": True}),
        "overwrite": ("run", [config(folder, output={"shuffle": 1})], {"overwrite": True}),
        "remove": ("remove", [out, ["s001", "s005"]], {}),
        "add-fields": ("add_fields", [out, SHOUT], {}),
        "restore": ("restore", [out, 1], {}),
        "prune": ("prune", [out], {}),
    }


def state(out):
    samples = contents(out)
    assert sorted(sample["id"] for sample in tarloom.stream(out)) == sorted(samples)
    return tarloom.open_dataset(out).version, list(samples.items())


@pytest.mark.slow
@pytest.mark.timeout(3000)
@pytest.mark.parametrize("operation", ["append", "overwrite", "remove", "add-fields", "restore", "prune"])
def test_a_kill_at_each_step(tmp_path, operation):
    """A short run takes every seventh step."""
    out, base, copy = tmp_path / "out", tmp_path / "base", tmp_path / "copy"
    chunk(tmp_path, range(3))
    run(config(tmp_path), workers=1)
    chunk(tmp_path, range(3, 6))
    run(config(tmp_path), append=True, workers=1)
    if operation == "prune":
        call("restore", [out, 1], {})
    chunk(tmp_path, range(6, 8))
    name, arguments, keywords = operations(tmp_path)[operation]
    before = state(out)
    shutil.copytree(out, base)
    call(name, arguments, keywords)
    after = state(out)

    for step in itertools.count(1, STRIDE):
        shutil.rmtree(out)
        shutil.copytree(base, out)
        if not killed(step, name, *arguments, **keywords):
            break
        found = state(out)
        assert found in (before, after), step
        run({"input": {"paths": out}, "output": {"path": copy}}, workers=1)
        assert [(sample["id"], sample["txt"]) for sample in tarloom.open_dataset(copy)] == [
            (id, values["txt"]) for id, values in found[1]
        ]
        shutil.rmtree(copy)
        call(name, arguments, keywords)
        assert state(out) == after, step
        assert_sound(out)
    assert step > 7
