"""Writes that replace one version of a file, or none."""

import pytest

from tarloom.storage.folder import Folder
from tarloom.storage.retry import Conflict
from tarloom.storage.upload import ABSENT
from tests.servers.proxy import LOSE_ANSWER


@pytest.mark.parametrize("kind", ["local", "s3"])
def test_only_the_expected_version_is_replaced(kind, tmp_path, s3):
    folder = Folder(s3.url("out"), s3.options) if kind == "s3" else Folder(str(tmp_path))
    folder.write("a", b"first", ABSENT)
    first = folder.stat("a").version
    with pytest.raises(Conflict):
        folder.write("a", b"other", ABSENT)
    assert folder.read("a") == b"first"
    folder.write("a", b"second", first)
    assert folder.stat("a").version != first
    with pytest.raises(Conflict):
        folder.write("a", b"third", first)
    assert (folder.sizes(), folder.read("a")) == ({"a": 6}, b"second")


def test_gcs_is_sent_the_generation_and_its_refusal_is_a_conflict(gcs):
    """The emulator ignores conditions, so the proxy refuses in its place."""
    folder = Folder(gcs.url("out"), gcs.options)
    folder.write("a", b"first", ABSENT)
    first = folder.stat("a").version
    folder.write("a", b"second", first)
    assert [len(gcs.proxy.seen(rf"ifGenerationMatch={number}\b")) for number in (0, first)] == [1, 1]
    gcs.proxy.inject(412, "ifGenerationMatch=0")
    with pytest.raises(Conflict):
        folder.write("a", b"third", ABSENT)
    assert folder.read("a") == b"second"


def test_a_write_whose_answer_was_lost_is_no_conflict(s3):
    folder = Folder(s3.url("out"), s3.options)
    s3.proxy.inject(LOSE_ANSWER, s3.uploads, times=1)
    folder.write("a", b"mine", ABSENT)
    assert folder.read("a") == b"mine"
    assert len(s3.proxy.seen(s3.uploads)) == 2
