"""One transaction at a time holds a folder."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tarloom.errors import DataError
from tarloom.storage.folder import Folder
from tarloom.transaction.lock import Holder, Lock


def test_of_changes_that_start_together_one_gets_the_folder(tmp_path):
    for number in range(30):
        lock, together = Lock(Folder(str(tmp_path / str(number)))), threading.Barrier(4)

        def take(name, lock=lock, together=together):
            together.wait()
            lock.take(Holder(name, "remove", attempt=name), None)

        with ThreadPoolExecutor(4) as pool:
            errors = {name: future.exception() for name, future in [(n, pool.submit(take, n)) for n in "abcd"]}
        assert [name for name, error in errors.items() if not isinstance(error, DataError)] == [lock.holder().job]


def test_the_later_try_of_a_job_gets_the_lock_and_the_earlier_cannot_release_it(tmp_path):
    lock, first, second = (
        Lock(Folder(str(tmp_path))),
        Holder("job", "run", attempt="1"),
        Holder("job", "run", attempt="2"),
    )
    lock.take(first, None)
    lock.take(second, first)
    with pytest.raises(DataError, match="a later run of this one"):
        lock.check("1")
    lock.release("1")
    assert lock.holder() == second
    lock.release("2")
    assert lock.holder() is None
