import pytest

from tarloom import ConfigError
from tarloom.batches import SampleBatch
from tarloom.expressions.evaluate import evaluate, evaluate_condition
from tarloom.expressions.expression import Expression
from tarloom.model import Facts, Member, Sample

SAMPLE = Sample(
    "007",
    [
        Member("007", "video", "npy", 1000, facts=Facts("npy", "uint8", (16, 8, 8, 3))),
        Member("007", "meta", "json", 9, facts=Facts("json", value={"n": 2, "a b": [1, {"c": None}], "size": "XL"})),
        Member("007", "cls", "cls", 1, facts=Facts("int", value=3)),
        Member("007", "caption.txt", "txt", 5, facts=Facts("text", value="a cat")),
    ],
)
BATCH = SampleBatch.from_samples([SAMPLE])


@pytest.mark.parametrize(
    "text",
    [
        "id == '007' and split == 'train'",
        "8 < video.shape[0] <= 16 and video.shape[-1] == 3 and len(video.shape) == 4",
        "video.shape == [16, 8, 8, 3] and video.dtype == 'uint8' and video.size / 2 == 500",
        "meta['a b'][1].c == null and meta.size == 'XL'",
        "cls in (1, 3) and cls not in [2] and -cls % 2 == 1 and meta.n ** 3 // 3 == 2",
        "'cat' in caption and len(caption.txt) == 5",
        "meta.absent > 1 or not meta.absent",
        "min(video.shape[1:3]) == 8 and max(cls, meta.n, 1) == 3 and abs(meta.n - cls) == 1",
        "int(id) == 7 and float('0.5') * 2 == 1 and int(-2.7) == -2 and str(cls) + 'x' == '3x'",
        "id[:2] == '00' and id[::-1] == '700' and caption[-cls:] == 'cat' and video.shape[1:][-1] == 3",
        "video.shape[:2] == [16, 8] and video.shape[:2] in [[16, 8]] and meta['a b'][1:][0].c == null",
        "meta.size.lower() == lower(meta.size) == 'xl' and caption.txt.startswith('a ')",
        "caption.endswith(('dog', 'cat')) and not startswith(id, ['1', '7']) and id[1:].startswith('07')",
    ],
)
def test_true(text):
    assert evaluate(Expression(text), BATCH).each() == [True]


@pytest.mark.parametrize(
    "text",
    [
        "caption == 7",
        "caption != 7",
        "caption > 1",
        "str(id) == 7",
        "cls == 'cat'",
        "cls != [3]",
        "video > 1",
        "not video",
        "video[0] > 1",
        "meta.n.x > 1",
        "cls / 0 > 1",
        "caption * 10**9 == 'x'",
        "9**9**9 > 1",
        "int(caption) > 1",
        "max(caption, cls) > 1",
        "cls.lower() != 'a'",
        "id.startswith(0)",
        "cls[:1] != 1",
        "id[::0] != ''",
    ],
)
def test_a_value_that_an_operator_cannot_take_is_a_fault(text):
    found = evaluate_condition(Expression(text), BATCH)
    assert [fault.reason for fault in found.faults.values()] == ["bad_value"]
    assert found.with_faults(BATCH).is_faulty.all()


@pytest.mark.parametrize(
    "text",
    [
        "meta.absent != 1",
        "meta.absent not in [1]",
        "min(video.shape[9:]) > 1",
        "id[:1][5] != ''",
        "meta['a b'][1].c < 1",
    ],
)
def test_an_absent_value_makes_a_comparison_false_and_is_noted(text):
    found = evaluate_condition(Expression(text), BATCH)
    assert (found.each(), found.faults) == ([False], {})
    assert found.doubts


def verdict(text, tables, **values):
    members = [Member("a", "meta", "json", 9, facts=Facts("json", value=values))]
    members.append(Member("a", "txt", "txt", 9, facts=Facts("text", value=str(values["a"]))))
    found = evaluate_condition(Expression(text, tables=tables), SampleBatch.from_samples([Sample("a", members)]))
    return "reject" if found.faults else found.each()[0]


@pytest.mark.parametrize(
    ("text", "a", "b", "wanted"),
    [
        *(("meta.a", cell, "", False) for cell in ("FALSE", "false ", "no", "N", "0", "0.0", "", "NaN", None)),
        *(("meta.a", cell, "", True) for cell in ("TRUE", "Yes", "1", "0.5")),
        *(("not meta.a", cell, "", "reject") for cell in ("FALSCH", "NA")),
        ("meta.a", float("nan"), "", False),
        ("meta.a.lower()", "FALSE", "", False),
        ("meta.a == true and meta.b == false", "TRUE", "no", True),
        ("meta.a > 0.5 and meta.b < 1e-3", " 0.9", "9E-05", True),
        ("meta.a > 0.5", "0,9", "", "reject"),
        ("meta.a != 'NA' and meta.a > 0.5", "NA", "", False),
        ("meta.a != 'NA' and meta.a != '' and meta.a not in ['n/a'] and meta.a > 0.5", 0.9, "", True),
        ("meta.a > 0.5 or meta.a <= 0.5 or meta.a != 1 or float(meta.a) < 1 or meta.a < '2020'", "", "", False),
        ("meta.a > meta.b and min(meta.a, meta.b) == 200", "1000", "200", True),
        ("meta.a > meta.b", "NA", "200", "reject"),
        ("meta.a > meta.b", "2021-01-01", "2020-12-31", True),
        ("meta.a < '200'", "1000", "", True),
        ("meta.a + meta.b == 3 and meta.a + meta.b < 4 and meta.a + meta.b == '12'", "1", "2", True),
        ("meta.a * meta.b == 6 and -meta.a == -2 and meta.a + 1 == 3", "2", "3", True),
        ("meta.a in [1, 2] and meta.b not in [1, 2] and [meta.a, meta.b] == [2, 3]", "2.0", "3", True),
        ("meta.a in [1, 2]", "cat", "", "reject"),
        ("meta.a in ['dog', 2]", "cat", "", False),
        ("meta.a == 9007199254740993", "9007199254740992", "", False),
        ("meta.a == '3'", 3, "", True),
    ],
)
def test_a_cell_is_read_as_the_number_or_truth_that_it_spells(text, a, b, wanted):
    assert verdict(text, {"meta": []}, a=a, b=b) == wanted


def test_a_column_that_is_declared_as_text_stays_text():
    tables = {"meta": ["a"]}
    assert verdict("meta.a", tables, a="no") is True
    assert verdict("meta.a < meta.b", tables, a="1000", b="200") is True
    assert verdict("meta.a == 7", tables, a="007") == "reject"


def test_text_outside_a_table_may_be_prose():
    assert [verdict("meta.a", {}, a=text) for text in ("a cat", "FALSE", "0", "")] == [True, False, False, False]
    assert [verdict("txt", {}, a=text) for text in ("a cat", "FALSE", "no", "")] == [True, False, "reject", False]


@pytest.mark.parametrize("name", ["min", "max", "abs", "int", "float", "str", "lower", "startswith", "len", "source"])
def test_a_field_or_key_may_be_named_like_a_function(name):
    member = Member("a", name, "json", 9, facts=Facts("json", value={name: 4, "list": [{"__type": 5}]}))
    batch = SampleBatch.from_samples([Sample("a", [member])])
    found = evaluate(Expression(f"[{name}.{name}, len({name}), max({name}.{name}, 1), {name}.list[0].__type]"), batch)
    assert found.each() == [[4, 2, 4, 5]]


def test_source_is_the_name_of_the_source_where_there_is_one():
    member = Member("a", "source", "txt", 4, facts=Facts("text", value="mine"))
    batch = SampleBatch.from_samples([Sample("web/a", [member], source="web")])
    assert evaluate(Expression("[source, source[:1]]"), batch).each() == [["web", "w"]]


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "id.__class__",
        "id.upper()",
        "id[:1].__class__",
        "id.lower(1)",
        "id.startswith()",
        "min()",
        "int(id, base=2)",
        "max(*id)",
        "id.len()",
        "[x for x in id]",
        "lambda: 1",
        "meta[cls]",
        "cls = 1",
        "(" * 999,
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ConfigError, match=r"^filter: "):
        Expression(text)
