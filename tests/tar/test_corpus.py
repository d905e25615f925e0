import hashlib

import pytest

import tarloom
from tests.support import expected

ARCHIVES = expected("tar")


@pytest.mark.parametrize("path", ARCHIVES)
def test_public_archive_gives_its_answer(corpus, path):
    answer = ARCHIVES[path]
    if answer.get("damaged"):
        with pytest.raises(tarloom.DataError, match="damaged at offset"):
            tarloom.list_members(corpus / path)
        return
    if answer.get("no_end_marker"):
        with pytest.warns(tarloom.TarloomWarning, match="end marker"):
            members = tarloom.list_members(corpus / path, on_damage="salvage")
    else:
        members = tarloom.list_members(corpus / path)
    found = [{"name": m.name, "size": m.size, "sha256": hashlib.sha256(m.read()).hexdigest()} for m in members]
    assert found == answer["files"]
