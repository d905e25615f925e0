"""The rules for a column of names, against those for one name."""

import random

import pytest

from tarloom import columns
from tarloom.names import clean_name, is_junk
from tarloom.sources.member_names import junk_names, parse_names
from tarloom.specs.naming import Naming, NamingSpec
from tarloom.tar.entries import clean_names

PARTS = ["a", "B", "É", "\udcff", "\n", " ", ".", ".", "/", "./", "._", ".gz", ".TXT", "__MACOSX/", ".DS_Store"]


@pytest.mark.parametrize("count", [0, 1, 2000])
@pytest.mark.parametrize("id_scope", ["global", "chunk"])
def test_random_names(count, id_scope):
    rng = random.Random(count)
    stored = ["".join(rng.choices(PARTS, k=rng.randrange(6))) for _ in range(count)]
    names = list(map(clean_name, stored))
    column = clean_names(columns.from_texts(stored))
    assert columns.to_texts(column) == names
    assert junk_names(column).tolist() == list(map(is_junk, names))

    naming = Naming(NamingSpec(id_scope=id_scope)).for_chunk("chunk", "chunk.tar")
    expected = list(map(naming.parse, names))
    is_match, found = parse_names(column, naming)
    assert is_match.tolist() == list(map(bool, expected))
    rows = zip(*(columns.to_texts(found[key]) for key in ("id", "field", "ext")), strict=True)
    assert list(rows) == [parsed[:3] for parsed in expected if parsed]
