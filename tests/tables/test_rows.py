import json
import random
import tarfile

import pytest

from tarloom.errors import DataError
from tests.tables.support import quiet, read

PAIR = {"columns": ["id", "value"]}


@pytest.mark.parametrize(
    ("path", "settings", "count", "first"),
    [
        ("lhotse-shar/cuts.000000.jsonl.gz", {}, 2, "24a97854-afcd-492f-85b7-0870994e9829"),
        ("tfds/caltech_birds2011/images.txt", PAIR, 10, "1"),
        ("tfds/caltech_birds2011/image_class_labels.txt", PAIR, 10, "1"),
        ("tfds/caltech_birds2011/train_test_split.txt", PAIR, 10, "1"),
        ("tfds/places365_small/places365_train_standard.txt", PAIR, 2, "/a/airfield/00001.jpg"),
        ("tfds/open_images_v4/validation-annotations-bbox.csv", {"key": "ImageID"}, 67, None),
        ("tfds/open_images_v4/validation-human-labels.csv", {"key": "ImageID"}, 55, "0dc1abba5cc81c9f"),
        ("tfds/i_naturalist2017/train2017.json", {"rows": "images"}, 4, "1"),
        ("tfds/i_naturalist2017/val2017.json", {"rows": "images", "key": "file_name"}, 3, None),
        ("torchgeo/bigearthnet-v2/metadata.parquet", {"key": "s1_name"}, 4, None),
    ],
)
def test_public_tables(corpus, path, settings, count, first):
    keys = [key for key, _ in quiet(path, (corpus / "datasets" / path).read_bytes(), **settings)]
    assert len(keys) == count and all(keys)
    assert first in (None, keys[0])


def test_libritts(corpus):
    with tarfile.open(corpus / "datasets/tfds/libritts/dev-clean.tar.gz") as tar:
        speakers = tar.extractfile("LibriTTS/speakers.tsv").read()
        chapter = tar.extractfile("LibriTTS/dev-clean/12/02/12_02.trans.tsv").read()
    rows = quiet("speakers.tsv", speakers, key="reader")
    assert rows[0] == ("11", {"reader": "11", "GENDER": "F", "SUBSET NAME": "dev-clean", "column_4": "Wolverine"})
    named = quiet("speakers.tsv", speakers, key="reader", columns=["reader", "gender", "subset", "name"])
    assert named[0] == ("11", {"reader": "11", "gender": "F", "subset": "dev-clean", "name": "Wolverine"})
    assert quiet("12_02.trans.tsv", chapter, columns=["id", "text", "normalized"])[0][0] == "12_02_0000_000"


def test_any_input_gives_json_rows_or_a_data_error():
    rng = random.Random(3)
    parts = [*'\n\n\n\r,,;\t |"#{}[]:1é\0', "id", "id", "x", '"id"', '{"id":', "sep=", "NaN", "\ufeff", "id,x\n"]
    choices = [{}, {"key": "x"}, PAIR, {"columns": ["id"]}, {"types": {"x": "int"}}, {"rows": "id"}, {"delimiter": " "}]
    accepted = 0
    for _ in range(5000):
        text = "".join(rng.choices(parts, k=rng.randrange(14)))
        try:
            rows, _ = read(rng.choice(["t.csv", "t.tsv", "t.txt", "t.json", "t.jsonl"]), text, **rng.choice(choices))
        except DataError:
            continue
        assert json.loads(json.dumps(rows, allow_nan=False)) == [[key, row] for key, row in rows]
        accepted += bool(rows)
    assert accepted > 500
