import pytest

from tarloom import DataError, columns
from tarloom.fields.spec import field_specs
from tarloom.sources.dotted_names import DotCensus
from tests.pipeline.support import run_on
from tests.sources.zips import scan
from tests.support import write_tar, written

IMAGES = [f"{n:03d}.{k}.jpg" for n in range(1, 30) for k in range(1 + n % 4)]
PHOTOS = [f"{name}.jpg" for name in ("ann", "bob", "eve")]


def check(tmp_path, names):
    census, (members, _) = DotCensus(), scan(write_tar(tmp_path / "a.tar", dict.fromkeys(names, "")), tmp_path)
    census.add(members)
    census.check()
    return set(census.dotted)


@pytest.mark.parametrize(
    "names",
    [
        IMAGES,
        [f"{n:03d}.json" for n in range(30)] + IMAGES,
        ["e1b2.json", *(f"e1b2.{k}.jpg" for k in range(40))],
        ["0.left.jpg", "0.right.jpg", "1.left.jpg"],
        [f"{id}.{name}.npy" for id in "abcdefghijk" for name in ("big", "bool")] + ["a.pass2.npy"],
        ["0.query.txt", "0.answer.txt"],
        [f"{id}.{side}.png" for id in ("ann", "bob") for side in ("front", "back")],
        ["ann.t1.nii.gz", "ann.flair.nii.gz", "bob.t1.nii.gz", "bob.flair.nii.gz"],
        [f"{n}.band{k}.tif" for n in range(5) for k in range(30)],
    ],
)
def test_fields_with_dots_are_read(tmp_path, names):
    assert check(tmp_path, names) >= {names[-1].partition(".")[2]}


@pytest.mark.parametrize(
    "names",
    [
        [f"{label}.{n}.jpg" for label in ("cat", "dog", "hen") for n in range(5)],
        [f"{id}.{ext}" for id in ("first.person", "first.other", "second.person") for ext in ("jpg", "txt")],
        ["README.md", "v1.2.wav", "v1.2.txt", "v1.3.wav", "v1.3.txt"],
        [f"{1617000000 + n // 3}.{n * 104729 % 10**6:06d}.png" for n in range(30)],
        [f"img{n // 2}_jpg.rf.{n * 104729:x}.jpg" for n in range(1, 7)],
        [f"{book}.{verse}.{ext}" for book in range(4) for verse in range(3) for ext in ("wav", "txt")],
        [*PHOTOS, "St. Louis 1.jpg", "St. Louis 2.jpg"],
        [*PHOTOS, "j.doe.jpg"],
        [f"{id}.front.jpg" for id in [*"abcdefghijk", "j.doe"]],
        [f"{id}.lee.jpg" for id in "abcdefghijk"] + [f"a.{name}.jpg" for name in ("cox", "day", "fox")],
    ],
)
def test_ids_with_dots_stop_the_job(tmp_path, names):
    with pytest.raises(DataError, match=r'several dots.*"\{id\}\.\{ext\}".*"\{id\}\.\{field\}"'):
        check(tmp_path, names)


def test_fields_does_not_skip_a_file_for_the_dot_in_its_id(tmp_path):
    def names_with(other):
        path = write_tar(tmp_path / f"{other}.tar", dict.fromkeys([*PHOTOS, other], ""))
        return columns.to_texts(scan(path, tmp_path, fields=field_specs({"jpg": {}}))[0]["name"])

    assert names_with("ann.small.jpg") == names_with("j.doe.txt") == PHOTOS
    with pytest.raises(DataError, match="several dots"):
        names_with("j.doe.jpg")


def test_each_reading_has_its_pattern(tmp_path):
    chunks = [{f"cat.{n}.txt": "x"} for n in range(2)]
    with pytest.raises(DataError, match="several dots"):
        run_on(tmp_path, *chunks)
    assert not (tmp_path / "out/manifest.json").exists()
    for rule, count in (("{id}.{ext}", 2), ("{id}.{field}", 1)):
        manifest = run_on(tmp_path, members={"pattern": rule}, flags={"overwrite": True})
        assert manifest["counts"]["samples_written"] == count
    assert list(written(tmp_path / "out")) == ["cat.0.txt", "cat.1.txt"]
