import pytest

from tarloom.errors import DataError
from tarloom.tables.lists import read_chunk_list


@pytest.mark.parametrize("text", ['["007", 1.10, 2e3]', "# chunks\r\n007\r\n\r\n 1.10 \r\n2e3"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_chunk_names_keep_their_spelling(text, encoding):
    assert read_chunk_list(text.encode(encoding), "f") == ["007", "1.10", "2e3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no chunk"),
        ("[]", "names no chunk"),
        ('{"chunks": []}', "JSON object, not a list"),
        ('["a", null]', "entry 2: 'null' is no chunk name"),
        ('["a",]', "Remove the comma"),
        ('```json\n["a"]\n```', "not valid JSON"),
    ],
)
def test_bad_chunk_lists(text, message):
    with pytest.raises(DataError, match=message):
        read_chunk_list(text.encode(), "f")
