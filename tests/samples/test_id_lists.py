"""Which samples an id list names, in a job and in a removal."""

import pytest

from tarloom import columns, open_dataset
from tarloom.batches import SampleBatch
from tarloom.errors import DataError, TarloomWarning
from tarloom.model import Member, Sample
from tarloom.pipeline import remove
from tarloom.samples.id_lists import entries_of, list_claims, list_guesses, resolve
from tarloom.samples.loose_keys import claims_on_guesses
from tarloom.tables.id_lists import read_ids
from tests.pipeline.support import run_on
from tests.tables.support import source

IDS = [
    "img_1",
    "img_2",
    "x,y",
    "x",
    "00042",
    "1234",
    "7",
    "007",
    "cat/3",
    "dog/3",
    "train/cat/4",
    "é",
    "1234567890123456789",
]
SAMPLES = SampleBatch.from_samples(
    [Sample(id, [Member(id, "jpg", "jpg", 1, name=f"{id}.jpg", position=0)]) for id in IDS]
)


def named_by(text, name="l.csv"):
    entries = entries_of(list(read_ids(source(name, text))))
    found = resolve(entries, claims_on_guesses(list_guesses(entries), list_claims(SAMPLES)), "ids")
    return sorted(columns.to_texts(found.ids)), columns.to_texts(found.unknown)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("id\nimg_1.jpg\n./img_2.png", ["img_1", "img_2"]),
        ("C:\\data\\cat\\3.jpg\nhttps://host/img_1.jpg\ncat/4.jpg", ["cat/3", "img_1", "train/cat/4"]),
        ('42.0\n"1,234"\n7', ["00042", "1234", "7"]),
        ("007\ne\u0301", ["007", "é"]),
        ("x,y\nimg_1,urgent", ["img_1", "x,y"]),
        ("id,label,copy_of\nimg_1,7,img_2", ["img_1"]),
    ],
)
def test_entries_fit_as_keys_do(text, ids):
    assert named_by(text) == (ids, [])


def test_an_entry_that_fits_nothing_is_unknown():
    unknown = ["img_9", "bird/3.jpg", "/data/val/cat/4.jpg", "1234567890123456788"]
    assert named_by("id,label\n" + "".join(f"{id},7\n" for id in unknown)) == ([], unknown)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3.jpg", "fits several samples, such as 'cat/3', 'dog/3'"),
        *(
            (text, "nearly that of 'img_1'")
            for text in ("IMG_1", "'img_1'", "img_01", "img_1\u200b", "- img_1", "img_1.raw")
        ),
        *((text, "nearly that of 'img_1'") for text in ("https://host/i/img_1.jpg?w=64&h=64", "#img_1")),
        *((text, "a folder or a pattern") for text in ("cat/", "cat/*", "img_*", "*.jpg")),
        ("img_1,image", "in another place"),
        ("day2/cat/3", "nearly that of 'cat/3'"),
        ("1.234", "nearly that of '1234'"),
        *((text, "in another place") for text in ("<b>img_1</b>", "img_1\0", "\x1b[32mimg_1\x1b[0m")),
        ("/old/cat/4.jpg", "nearly that of 'train/cat/4'"),
        ("1234567890123450000", "nearly that of '1234567890123456789'"),
        *((text, "that a spreadsheet has made") for text in ("1.23457E+18", "3-Mar")),
        *(
            (text, "in another place")
            for text in ("DMCA,img_1", "img_1,img_2", "img_1 urgent", "id,photo\n9,img_1.jpg")
        ),
    ],
)
def test_a_doubt_is_an_error(text, message):
    with pytest.raises(DataError, match=message):
        named_by(text)


def ids_in(folder):
    return sorted(sample["id"] for sample in open_dataset(folder, decode=False))


def test_a_takedown_by_file_names(tmp_path):
    (tmp_path / "drop.csv").write_text("why,file\nDMCA,page_1.txt\n")
    names = [f"scans/page_{id}.txt" for id in ("1", "2", "3", "a/2", "b")]
    run_on(
        tmp_path, dict.fromkeys(names, ""), members={"pattern": "scans/page_{id}.{ext}"}, drop_ids=tmp_path / "drop.csv"
    )
    out = tmp_path / "out"
    with pytest.raises(DataError, match="nearly that of 'b'"):
        remove(out, ["2", "B"])
    assert ids_in(out) == ["2", "3", "a/2", "b"]
    remove(out, ["page_2.txt"])
    with pytest.warns(TarloomWarning, match="does not have 1 of the ids: '9'"):
        remove(out, ["2", "3.txt", "9"])  # The entry for a sample that is gone is known, and does not pass to a/2.
    assert ids_in(out) == ["a/2", "b"]
