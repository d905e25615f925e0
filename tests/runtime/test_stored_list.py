import pickle

import pytest

from tarloom.errors import StorageError
from tarloom.runtime.stored_list import MAX_ITEMS_IN_GRAPH, store_if_long
from tarloom.runtime.workspace import Workspace
from tarloom.storage.folder import Folder

URLS = [f"https://localhost/{number}.tar?signature={number**5}" for number in range(1000)]


@pytest.fixture
def workspace(tmp_path):
    return Workspace(lists=Folder(str(tmp_path / "lists")))


def test_a_long_list_is_small_when_pickled_also_after_its_use(workspace):
    stored = store_if_long(URLS, workspace)
    assert (list(stored), len(stored), stored[7]) == (URLS, 1000, URLS[7])

    pickled = pickle.dumps(stored)

    assert len(pickled) < 1000
    assert list(pickle.loads(pickled)) == URLS


def test_nothing_is_stored_for_a_short_list_or_the_local_runner(workspace, tmp_path):
    short = URLS[:MAX_ITEMS_IN_GRAPH]
    assert store_if_long(short, workspace) is short
    assert store_if_long(URLS, Workspace()) is URLS
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_missing", [True, False])
def test_a_missing_or_replaced_file_is_an_error(workspace, tmp_path, is_missing):
    stored = pickle.loads(pickle.dumps(store_if_long(URLS, workspace)))  # As a worker gets it.
    (file,) = (tmp_path / "lists").iterdir()
    file.unlink()
    if not is_missing:
        store_if_long(URLS[::-1], workspace)
        next((tmp_path / "lists").iterdir()).rename(file)

    with pytest.raises(StorageError, match=f"{file}, is missing or was changed"):
        list(stored)
