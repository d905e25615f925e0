"""Spares tarloom's own command the imports that it has no use for. A user's process is never changed in this way."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _Hider:
    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in self._names:
            raise ModuleNotFoundError(name, name=name)


@contextmanager
def hidden(*names: str) -> Iterator[None]:
    """Let these packages seem not to be installed."""
    sys.meta_path.insert(0, hider := _Hider(names))
    try:
        yield
    finally:
        sys.meta_path.remove(hider)


def keep_pandas_from_pyarrow() -> None:
    """pyarrow looks for pandas once, at its first array, and that import takes a fifth of a second."""
    with hidden("pandas"):
        importlib.import_module("pyarrow").array([])
