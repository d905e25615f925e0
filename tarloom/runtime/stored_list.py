"""Keeps long lists, such as that of a job's chunks, out of the graph. Dataflow takes a job of 10 MB at most."""

import pickle
import uuid
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from tarloom.errors import StorageError
from tarloom.runtime.workspace import Workspace
from tarloom.storage.folder import Folder

T = TypeVar("T")

MAX_ITEMS_IN_GRAPH = 16


def store_if_long(items: Sequence[T], workspace: Workspace) -> Sequence[T]:
    """Return the items in a form that is small when pickled, if the graph may be sent to a cluster."""
    if len(items) <= MAX_ITEMS_IN_GRAPH or workspace.lists is None:
        return items
    return StoredList(items, workspace.lists)


class StoredList(Sequence[T]):
    """A list in a file, which is read at the first use.

    The file is encrypted, and only this object has the key. So those who can open the folder neither learn the
    credentials and signed URLs of the inputs, nor can they hand the workers a pickle.
    """

    def __init__(self, items: Sequence[T], folder: Folder) -> None:
        from cryptography.fernet import Fernet

        self._folder, self._name, self._key = folder, uuid.uuid4().hex, Fernet.generate_key()
        self._items, self._rows = list(items), range(len(items))
        folder.write(self._name, Fernet(self._key).encrypt(zlib.compress(pickle.dumps(self._items), 1)))

    @cached_property
    def _items(self) -> list[T]:
        from cryptography.fernet import Fernet, InvalidToken

        try:
            packed = Fernet(self._key).decrypt(self._folder.read(self._name) or b"")
        except InvalidToken:
            raise StorageError(
                f"The job's list of inputs, {self._folder}/{self._name}, is missing or was changed. "
                "It is deleted when the job or its command ends. Submit the job again."
            ) from None
        items: list[T] = pickle.loads(zlib.decompress(packed))
        return items

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_items"}

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self._items[self._rows[index]]
        part = object.__new__(StoredList)  # It refers to the same file.
        vars(part).update(vars(self), _rows=self._rows[index])
        return part

    def __iter__(self) -> Iterator[T]:
        return map(self._items.__getitem__, self._rows)
