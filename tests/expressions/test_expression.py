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
    ],
)
def test_missing_and_mistyped_values_make_a_comparison_false_and_are_noted(text):
    found = evaluate(Expression(text), BATCH)
    assert not is_true(*found.each())
    assert found.doubts


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "id.__class__",
        "id.upper()",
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
