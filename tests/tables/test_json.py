import pytest

from tarloom.errors import DataError
from tarloom.names import key_text
from tests.tables.support import quiet, read

LINES = '{"ID": 7.0, "x": NaN}\r\n\r\n{"id": "a", "x": "\u2028"}\r\n{"x": NaN}'
LIST = '[{"ID": 7.0, "x": NaN},\n{"id": "a", "x": "\u2028"},\n{"x": NaN}]'
ROWS = [("7", {"id": 7.0, "x": None}), ("a", {"id": "a", "x": "\u2028"}), ("", {"x": None})]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"), [("t.jsonl", LINES), ("t.json", LINES), ("t", LINES), ("t.json", LIST), ("t.txt", LIST)]
)
def test_lists_and_lines(name, text, encoding):
    assert quiet(name, text.encode(encoding)) == ROWS


def test_rows_under_a_name():
    document = f'{{"info": {{}}, "images": {LIST}, "deep": {{"er": {LIST}}}}}'
    assert quiet("t.json", document, rows="images") == quiet("t.json", document, rows="deep.er") == ROWS
    with pytest.raises(DataError, match=r"no 'image', which rows names.*Did you mean 'images'\?"):
        read("t.json", document, rows="image")
    with pytest.raises(DataError, match=r"seem to lie under 'images'. Set rows"):
        read("t.json", document, key="id")
    with pytest.raises(DataError, match=r"'images' may be ids.*set many to true. Otherwise set rows"):
        read("t.json", document)


def test_an_object_keyed_by_id():
    text = '{"a": {"x": 1}, "id": "cat", "b": [1, 2], "a": {"x": 2}}'
    rows = [("a", {"x": 1}), ("id", {"value": "cat"}), ("b", {"value": [1, 2]}), ("a", {"x": 2})]
    assert quiet("t.json", text) == rows
    assert quiet("t.json", text, key="file") == [(key, {"file": key, **row}) for key, row in rows]


def test_a_key_inside_the_values_wins_over_the_names():
    assert quiet("t.json", '{"0": {"File": "a"}, "1": {}}', key="file") == [("a", {"file": "a"}), ("", {})]


def test_with_many_a_list_is_several_rows():
    assert quiet("t.json", '{"a": [{"x": 1}, 2]}', many=True) == [("a", {"x": 1}), ("a", {"value": 2})]


def test_one_object_with_the_key_is_one_row():
    assert quiet("t.json", '{"id": "a", "x": 1}\n', key="id") == [("a", {"id": "a", "x": 1})]


def test_columns_name_the_values_of_lists():
    assert quiet("t.json", '[["a", "1"]]', columns=["id", "x"], types={"x": "int"}) == [("a", {"id": "a", "x": 1})]


def test_a_name_with_two_values_is_an_error():
    assert quiet("t.jsonl", '{"id": 1, "x": 1, "x": 1}\n') == [("1", {"id": 1, "x": 1})]
    with pytest.raises(DataError, match="line 2: an object has 'consent' twice, as 'false' and 'true'"):
        read("t.jsonl", '{"id": 0}\n{"id": 1, "consent": false, "consent": true}\n')
    with pytest.raises(DataError, match="an object has 'x' twice"):
        read("t.json", '[{"id": 1, "x": 1, "x": 2}]')


def test_a_typed_column_may_be_absent_but_not_misspelt():
    rows, (warning,) = read("t.jsonl", '{"id": 1, "score": "1"}\n', types={"year": "int"})
    assert rows == [("1", {"id": 1, "score": "1"})] and "no column 'year'" in warning
    with pytest.raises(DataError, match="Did you mean 'score'"):
        read("t.jsonl", '{"id": 1, "score": "1"}\n', types={"scores": "int"})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.jsonl", '{"id": 1}\n\n{"id": ', "line 3, column 8: not valid JSON.*cut short"),
        ("t.json", '[{"id": 1},\n]', "Remove the comma"),
        ("t.json", "[{'id': 1}]", "double quotes"),
        ("t.json", '["a"]', "row 1: .* is no row"),
        ("t.json", "3", "is no table"),
        ("t.json", "[" * 100_000, "not valid JSON"),
        ("t.jsonl", '{"name": 1}', "no column is named id. The columns are 'name'"),
    ],
    ids=range(7),
)
def test_errors(name, text, message):
    with pytest.raises(DataError, match=message):
        read(name, text)


def test_key_text():
    values = ["007", 7, 7.0, -0.0, 1.5, 1e22, 1e-7, True, None, float("nan"), [1]]
    assert list(map(key_text, values)) == ["007", "7", "7", "0", "1.5", f"{10**22}", "0.0000001", "true", *[None] * 3]
