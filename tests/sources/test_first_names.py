import pytest

from tarloom.runtime.stats import Stats
from tarloom.sources.first_names import CUT_IDS, NUMBERED_FIELDS, FirstName, note_first_names

IMAGES = [f"{n:03d}.{k}.jpg" for n in range(1, 30) for k in range(1 + n % 4)]


@pytest.mark.parametrize(
    ("names", "warnings"),
    [
        ([f"{n:03d}.json" for n in range(30)] + IMAGES, set()),
        (["0a7f.json", *(f"e1b2.{k}.jpg" for k in range(40))], set()),
        (IMAGES, {NUMBERED_FIELDS}),
        (["README.md", "v1.2.wav", "v1.2.txt", "v1.3.wav", "v1.3.txt"], {CUT_IDS}),
        ([f"{label}.{n}.jpg" for label in ("cat", "dog", "hen") for n in range(50)], {CUT_IDS}),
    ],
)
def test_no_pattern_is_advised_that_would_break_samples_apart(names, warnings):
    first_names, stats = {}, Stats()
    for name in names:
        first_names.setdefault(name.partition(".")[2], FirstName(name, name.rpartition(".")[2]))
    stats.counts["members_read"] = len(names)
    note_first_names(first_names, True, stats)
    assert set(stats.warnings) == warnings
