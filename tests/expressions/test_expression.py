import pytest

from tarloom import ConfigError
from tarloom.batches import SampleBatch
from tarloom.expressions.evaluate import evaluate
from tarloom.expressions.expression import Expression, is_true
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
    assert is_true(*evaluate(Expression(text), BATCH).each())


@pytest.mark.parametrize(
    "text",
    [
        "meta.absent != 1",
        "meta.absent not in [1]",
        "id == 7",
        "id != 7",
        "id > 1",
        "cls / 0 > 1",
        "id * 10**9 == 'x'",
        "9**9**9 > 1",
        "int(caption) > 1",
        "max(id, cls) > 1",
        "min(video.shape[9:]) > 1",
        "cls.lower() != 'a'",
        "id.startswith(0)",
        "cls[:1] != 1",
        "id[::0] != ''",
        "id[:1][5] != ''",
    ],
)
def test_missing_and_mistyped_values_make_a_comparison_false_and_are_noted(text):
    found = evaluate(Expression(text), BATCH)
    assert not is_true(*found.each())
    assert found.doubts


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
