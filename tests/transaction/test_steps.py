"""What a whole transaction costs, and that a runner may repeat it."""

import apache_beam as beam
import pytest

from tarloom.pipeline import add_fields, remove, run
from tests.changes.support import assert_sound, chunk, config, contents, files


@pytest.mark.parametrize("operation", ["run", "append", "remove", "add-fields"])
@pytest.mark.slow
def test_a_graph_that_runs_again_after_its_commit_changes_nothing(tmp_path, monkeypatch, operation):
    out, job, states = tmp_path / "out", config(tmp_path), []
    model = chunk(tmp_path, range(6))
    if operation != "run":
        run(job, workers=1)
    runner = type(beam.Pipeline("FnApiRunner").runner)
    real = runner.run_via_runner_api

    def twice(*arguments):
        for _ in range(2):
            result = real(*arguments)
            states.append(files(out))
        return result

    monkeypatch.setattr(runner, "run_via_runner_api", twice)
    if operation == "remove":
        del model["s001"]
        remove(out, ["s001"], workers=1)
    elif operation == "add-fields":
        add_fields(out, {"map": "tests.changes.support:shout"}, workers=1)
    else:
        model |= chunk(tmp_path, [6])
        run(job, append=operation == "append", workers=1)
    first, second = states
    assert first == second
    assert list(contents(out)) == list(model)
    assert assert_sound(out).version == (1 if operation == "run" else 2)


@pytest.mark.slow
def test_an_append_asks_nothing_of_an_old_shard_but_its_ids(tmp_path, s3):
    def requests_beside(shards):
        folder = tmp_path / str(shards)
        job = config(folder, output={"path": s3.url(folder.name), "storage_options": s3.options, "shard_samples": 1})
        chunk(folder, range(shards))
        run(job, workers=1)
        chunk(folder, [99])
        s3.proxy.reset()
        run(job, append=True, workers=1)
        index_reads = len(s3.proxy.seen(r"^GET \S*/\.index/"))
        return index_reads, len(s3.proxy.log) - index_reads

    (many_reads, many_others), (few_reads, few_others) = requests_beside(12), requests_beside(2)
    assert many_reads - few_reads <= 4 * 10  # For the ids, and for the report of at most 200 shards.
    assert few_reads <= 14
    assert many_others <= few_others + 4
