"""Tells one dataset object from another, for the cache."""

import contextlib
import hashlib
import os
import pickle
import sys
import threading
from collections.abc import Sized
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from tarloom.pipeline.info.names import warn
from tarloom.wording import printable

_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_LONGEST_PATH = 1024
_NO_STATE = ("__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__annotations__")


def key_of(dataset: Sized) -> str | None:
    """A hash of the object's class, length and state, and of the versions of the files that its state names."""
    digest = hashlib.sha256()
    try:
        _StatePickler(SimpleNamespace(write=digest.update)).dump((os.getcwd(), len(dataset), dataset))
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        warn(
            f"Nothing is cached, since this {type(dataset).__name__} cannot be told from another: "
            f"{printable(str(error))}. Give it a __getstate__ that leaves that part out."
        )
        return None
    return digest.hexdigest()


class _StatePickler(pickle.Pickler):
    """Its pickles are only hashed, never loaded."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        self._described: set[int] = set()

    def persistent_id(self, thing: Any) -> Any:
        if isinstance(thing, str | os.PathLike):
            return _file_version(os.fspath(thing))
        if isinstance(thing, set | frozenset) and all(type(item) is str for item in thing):
            return sorted(thing)  # Their order differs from one process to the next.
        if isinstance(thing, type | FunctionType):
            return self._definition(thing)
        if isinstance(thing, CodeType):
            return [thing.co_code, thing.co_consts, thing.co_names]
        if isinstance(thing, staticmethod | classmethod | property):
            return [thing.fget if isinstance(thing, property) else thing.__func__]
        if isinstance(thing, ModuleType):
            return thing.__name__
        return "lock" if isinstance(thing, _LOCKS) else None

    def _definition(self, thing: type | FunctionType) -> list[Any]:
        name = f"{thing.__module__}:{thing.__qualname__}"
        if id(thing) in self._described:
            return [name]
        self._described.add(id(thing))
        file = getattr(sys.modules.get(thing.__module__), "__file__", None)
        if thing.__module__ != "__main__" and "<" not in name:
            return [name, file, thing.__bases__ if isinstance(thing, type) else ()]
        # In a script, a notebook or a function, one name can stand for many definitions.
        if isinstance(thing, type):
            own = {key: value for key, value in vars(thing).items() if key not in _NO_STATE}
            return [name, thing.__bases__, {key: value for key, value in own.items() if not _is_generated(key, value)}]
        cells = []
        for cell in thing.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is still empty.
                cells.append(cell.cell_contents)
        used = {word: thing.__globals__[word] for word in _words_in(thing.__code__) if word in thing.__globals__}
        return [name, thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, used]


def _is_generated(key: str, value: Any) -> bool:
    """Such as a dataclass's record of its fields."""
    return key.startswith("__") and not isinstance(value, FunctionType)


def _words_in(code: CodeType) -> list[str]:
    inner = (word for constant in code.co_consts if isinstance(constant, CodeType) for word in _words_in(constant))
    return [*code.co_names, *inner]


def _file_version(path: str | bytes) -> bytes | None:
    if not isinstance(path, str) or len(path) > _LONGEST_PATH or not ("/" in path or "." in path):
        return None
    if not os.path.isfile(path):
        return None
    found = os.stat(path)
    return b"%d %d %d %d %s" % (found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino, os.fsencode(path))
