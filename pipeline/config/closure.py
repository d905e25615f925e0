"""Describes a function that was given as an object: the values that it holds, and the modules that it uses."""

import dataclasses
import dis
import hashlib
import inspect
import io
from enum import Enum
from pathlib import PurePath
from types import CodeType, ModuleType
from typing import Any

from apache_beam.internal import cloudpickle_pickler
from apache_beam.internal.cloudpickle import cloudpickle

# By default a class of a script gets a random id, and a function holds the path of its file.
_CONFIG = dataclasses.replace(cloudpickle_pickler.DEFAULT_CONFIG, id_generator=None, filepath_interceptor=lambda _: "")
# Locks, absl's flags and the like, which only Beam's own function can pickle.
_SPECIAL_TYPES = ("lock", "RLock", "FlagValues", "EnumDescriptor", "TypeAliasType")


@dataclasses.dataclass
class Closure:
    digest: str = ""
    """The same in every process and folder."""
    modules: set[str] = dataclasses.field(default_factory=set)
    code: list[CodeType] = dataclasses.field(default_factory=list)
    """The code that workers get as it is in this process, since they cannot import it by name."""


def closure_of(function: object) -> Closure:
    closure, file = Closure(), io.BytesIO()
    _Pickler(file, closure).dump(function)  # type: ignore[no-untyped-call]
    closure.digest = hashlib.sha256(file.getvalue()).hexdigest()
    return closure


class _Pickler(cloudpickle.Pickler):
    """Visits what Beam would send to a worker. Its pickles are only hashed, and cannot be loaded."""

    def __init__(self, file: io.BytesIO, closure: Closure) -> None:
        super().__init__(file, config=_CONFIG)
        self._closure = closure

    def persistent_id(self, value: Any) -> Any:
        """Return what stands for a value whose pickle would vary, or None to pickle it as usual."""
        closure = self._closure
        if isinstance(value, ModuleType):
            closure.modules.add(value.__name__)
        elif inspect.isfunction(value) or inspect.isclass(value):
            closure.modules.add(value.__module__ or "")
        elif isinstance(value, CodeType):
            closure.code.append(value)
            closure.modules.update(_imports_of(value))
            counts = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable, counts]
        elif type(value) in (set, frozenset) and all(map(_is_plain, value)):
            return [type(value).__name__, sorted(map(repr, value))]  # The order of a set differs between processes.
        elif type(value).__name__ in _SPECIAL_TYPES:
            return [cloudpickle_pickler.dumps(value, config=_CONFIG)]
        return None


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | bytes | int | float | PurePath | Enum)


def _imports_of(code: CodeType) -> list[str]:
    names, module = [], ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            names.append(module := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            names.append(f"{module}.{instruction.argval}")
    return names
