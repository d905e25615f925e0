"""Whether a job is new to a dataset, finished, or in conflict with it."""

import pytest
from msgspec.structs import replace

from tarloom.dataset.manifest import Change, Input, Manifest
from tarloom.dataset.recipe import Recipe

A, B, C = (Input(f"../{name}.tar", 10, "1", place=name, role="input") for name in "abc")
CONFIG = {"filter": "x > 1", "map": {"function": "m:f"}, "splits": {"train": 0.9, "test": 0.1}}
FIRST = Manifest(format_version=3, format="webdataset", counts={}, shards=[], config=CONFIG, code="one", inputs=[A, B])
APPENDED = replace(
    FIRST, inputs=[A, B, replace(C, revision=1)], history=[Change(kind="append", config=CONFIG, code="one")]
)


@pytest.mark.parametrize("manifest", [FIRST, APPENDED], ids=["first", "appended"])
@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        (Recipe(CONFIG | {"filter": "x > 2"}, "one", [A, B]), 'filter is "x > 2"'),
        (
            Recipe(CONFIG | {"output": {"shuffle": 1}}, "one", [A, B]),
            "output.shuffle is 1, and the dataset's is not set",
        ),
        (Recipe(CONFIG | {"splits": {"test": 0.1, "train": 0.9}}, "one", [A, B]), "splits is"),
        (Recipe(CONFIG, "two", [A, B]), "the code of map"),
        (Recipe(CONFIG, "one", [A, replace(B, version="2")]), "another size, version or time"),
        (Recipe(CONFIG, "one", [A, B, replace(C, url="../d.tar", place="d")]), "has not read '../d.tar'"),
        (Recipe(CONFIG, "one", [A]), "other inputs"),
        (Recipe(CONFIG, "one", [B, A]), "other inputs"),
        (Recipe(CONFIG, "one", [A, replace(B, role="drop_ids")]), "other inputs"),
    ],
)
def test_another_job(manifest, recipe, cause):
    assert not recipe.has_made(manifest)
    assert cause in recipe.why_not(manifest)


@pytest.mark.parametrize("inputs", [[A, B], [C], [A, B, C]])
def test_the_first_job_an_append_and_one_job_over_both_are_finished(inputs):
    assert Recipe(CONFIG, "one", inputs).has_made(APPENDED)


def test_settings_that_change_no_sample_make_no_other_job():
    config = CONFIG | {"max_rejected": 1, "staging": {"path": "x"}, "output": {"path": "y", "fsync": True}}
    assert Recipe(config, "one", [A, B]).has_made(FIRST)
    assert Recipe(config, "one", [A, B]).id == Recipe(CONFIG, "one", [A, B]).id


def test_inputs_that_moved_with_the_output_are_the_same():
    assert Recipe(CONFIG, "one", [replace(each, place=f"new {each.place}") for each in (A, B)]).has_made(FIRST)


def test_code_that_a_release_did_not_record_is_taken_to_be_the_same():
    assert Recipe(CONFIG, "two", [A, B]).has_made(replace(FIRST, code=None))
