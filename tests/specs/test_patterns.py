import random

import pytest

from tarloom.specs.naming import compile_pattern
from tarloom.specs.patterns import Pattern

PARTS = ["{id}", "{id}", "{field}", "{id2}", "{ext}", "*", "**", "**/", "_", ".", "/", "a", "_a", ".gz"]
PIECES = ["a", "a", "b", "_", "_", ".", "/", ".gz", ".GZ", "\n"]


def test_matching_by_hand_gives_the_groups_of_the_regex():
    draw, matched = random.Random(1), 0
    for _ in range(600):
        pattern = compile_pattern("".join(draw.choices(PARTS, k=draw.randint(1, 5))), "pattern")
        for _ in range(40):
            name = "".join(draw.choices(PIECES, k=draw.randint(0, 8)))
            wanted, found = pattern._regex.fullmatch(name), pattern.fullmatch_linear(name)
            assert (found and found.groupdict()) == (wanted and wanted.groupdict()), (pattern.pattern, name)
            matched += bool(wanted)
    assert matched > 1000


@pytest.mark.parametrize(
    "text", ["{id}_{field}_{id2}.{ext}", "**/{id}*_*_*_{field}.{ext}", "{id}{field}{id2}{id3}.{ext}"]
)
def test_a_long_name_does_not_backtrack(text):
    pattern = compile_pattern(text, "pattern")
    assert pattern.fullmatch("a_" * 10_000 + "x") is None  # The regex would take hours.
    assert pattern.fullmatch("a_" * 10_000 + "x.txt")["id"] == "a"


def test_an_ordinary_long_name_takes_the_regex(monkeypatch):
    monkeypatch.delattr(Pattern, "fullmatch_linear")
    assert compile_pattern("{id}_{field}_{id2}.{ext}", "").fullmatch("folder/" * 100 + "a_b_c.txt")["field"] == "b"
