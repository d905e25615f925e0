"""Finds the local modules that a module imports, and keeps a running process from using their old code."""

import ast
import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import pkgutil
import site
import sys
import sysconfig
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

_IMPORTING_CALLS = ("import_module", "__import__")

_known_states: dict[str, set[tuple[Path, str, int]]] = {}
"""For each module, its files and those of its imports when this process last made sure that it runs their code."""
_replaced: "WeakKeyDictionary[Any, tuple[str, str]]" = WeakKeyDictionary()
"""The module and name of each function and class that was loaded again."""


class Import(NamedTuple):
    name: str
    is_eager: bool
    """It runs when the module is imported, and not later in a function."""
    is_prefix: bool = False
    """The program computes the name, and only its beginning is known."""


@dataclass(frozen=True)
class Module:
    name: str
    path: Path
    source: bytes
    changed_ns: int
    imports: tuple[str, ...]
    eager_imports: tuple[str, ...]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source).hexdigest()

    @property
    def is_newer_than_process(self) -> bool:
        return self.changed_ns >= _process_start_ns()

    def compiled(self) -> CodeType:
        return compile(self.source, self.path, "exec", dont_inherit=True)


def local_modules(roots: Iterable[str], own_package: str = "") -> dict[str, Module]:
    """Return the roots and all local modules that they import, without running any.

    A module is local unless it came with Python, from pip or with tarloom. Those of `own_package` count even so.
    """
    found: dict[str, Module] = {}
    roots = set(roots)
    pending, seen = list(roots), set()
    while pending:
        name = pending.pop()
        if name in seen:
            continue
        seen.add(name)
        spec = _find(name)
        if spec is None or not (spec.has_location and spec.origin and os.path.isfile(spec.origin)):
            continue
        is_followed = is_local(name) or (name.partition(".")[0] == own_package and not _is_given(name))
        if is_followed or name in roots:
            found[name] = _read(name, spec, is_followed)
            pending += found[name].imports
    return found


def is_local(name: str) -> bool:
    spec = None if _is_given(name) else _find(name)
    return bool(spec and spec.has_location and spec.origin and not _is_installed(spec.origin))


def _is_given(name: str) -> bool:
    """Whether the module is part of tarloom or of Python. A local file may have the name of one of Python's."""
    top = name.partition(".")[0]
    spec = _find(top) if top in sys.stdlib_module_names else None
    return top == "tarloom" or bool(spec and (not spec.has_location or _is_installed(spec.origin or "")))


@cache
def _is_installed(file: str) -> bool:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    path = Path(file).resolve()
    return "site-packages" in path.parts or any(path.is_relative_to(Path(folder).resolve()) for folder in folders)


def _find(name: str) -> ModuleSpec | None:
    """Like `importlib.util.find_spec`, which would run the packages above the module."""
    if module := sys.modules.get(name):
        # A script has no spec, and a lazy module runs code for any attribute that it lacks.
        spec, file = (getattr(module, "__dict__", {}).get(key) for key in ("__spec__", "__file__"))
        return spec or (importlib.util.spec_from_loader(name, SourceFileLoader(name, file)) if file else None)
    package, _, last = name.rpartition(".")
    if not package:
        return importlib.util.find_spec(name) if name else None
    above = _find(package)
    if above is None or above.submodule_search_locations is None:
        return None
    # By its last name alone, since the spec of a namespace package asks for the imported package above it.
    return importlib.machinery.PathFinder.find_spec(last, list(above.submodule_search_locations))


def _read(name: str, spec: ModuleSpec, with_imports: bool) -> Module:
    path = Path(spec.origin or "")
    changed, source = path.stat().st_ctime_ns, path.read_bytes()
    if not with_imports or path.suffix in (".pyc", ".so"):
        return Module(name, path, source, changed, (), ())
    package = name if spec.submodule_search_locations is not None else name.rpartition(".")[0]
    names, eager = {package}, set()
    for each in _imports_in(source, (spec.parent if name == "__main__" else package) or ""):
        for imported in _names_with_prefix(each.name, path.parent) if each.is_prefix else [each.name]:
            parts = imported.split(".")
            names.update(".".join(parts[:count]) for count in range(1, len(parts) + 1))
            if each.is_eager:
                # In `from a import b`, b is a module or else a value of a.
                eager.add(imported if _find(imported) else imported.rpartition(".")[0])
    names.add(name.rpartition(".")[0])
    return Module(name, path, source, changed, tuple(sorted(names - {""})), tuple(sorted(eager)))


def _names_with_prefix(prefix: str, beside: Path) -> list[str]:
    """Return the modules that a computed name may stand for: those of its package, or those beside the importer."""
    package, dot, _ = prefix.rpartition(".")
    spec = _find(package) if package else None
    folders = list(spec.submodule_search_locations or ()) if spec else [str(beside)]
    names = (module.name for module in pkgutil.iter_modules(folders, package + dot) if module.name != "__main__")
    return [name for name in names if name.startswith(prefix)]


@lru_cache(maxsize=1024)
def _imports_in(source: bytes, package: str) -> tuple[Import, ...]:
    try:
        return tuple(_imports_below(ast.parse(source), package, is_eager=True))
    except (SyntaxError, ValueError):  # Python reports it, if the module is ever imported.
        return ()


def _imports_below(tree: ast.AST, package: str, is_eager: bool) -> Iterator[Import]:
    def absolute(name: str) -> str:
        with suppress(ImportError):
            return importlib.util.resolve_name(name, package)
        return name.lstrip(".")

    pending = [(tree, is_eager)]
    while pending:
        node, is_eager = pending.pop()
        if isinstance(node, ast.Import):
            yield from (Import(alias.name, is_eager) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = absolute("." * node.level + (node.module or ""))
            yield from (Import(f"{base}.{alias.name}", is_eager) for alias in node.names)
        elif isinstance(node, ast.Call) and node.args and _last_name(node.func) in _IMPORTING_CALLS:
            start, is_whole = _known_start(node.args[0])
            yield Import(f"{package}." if start == "." else absolute(start), is_eager, is_prefix=not is_whole)
        is_eager = is_eager and not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
        pending += [(child, is_eager) for child in ast.iter_child_nodes(node)]


def _last_name(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _known_start(node: ast.expr) -> tuple[str, bool]:
    """Return the text that an expression begins with, and whether that is all of it."""
    if isinstance(node, ast.Constant):
        return str(node.value), True
    if isinstance(node, ast.JoinedStr) and node.values:
        return _known_start(node.values[0])[0], False
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _known_start(node.left)[0], False
    return "", False


def forget_shadowed(modules: Mapping[str, Module]) -> bool:
    """Forget imported modules whose name now leads to another file, as after a job of another project.

    The modules that import them are forgotten too. Return whether there was any.
    """
    shadowed = set()
    for name in modules.keys() & sys.modules.keys() - {"__main__"}:
        spec = None if "." in name else importlib.machinery.PathFinder.find_spec(name)
        if spec and spec.origin and is_local(name) and not modules[name].path.samefile(spec.origin):
            shadowed.add(name)
    users = {name for name in modules if any(each.name in shadowed for each in _reached_from(name, modules))}
    for name in list(sys.modules):
        if name != "__main__" and (name in users or name.partition(".")[0] in shadowed):
            del sys.modules[name]
    return bool(shadowed)


def refresh(modules: Mapping[str, Module]) -> bool:
    """Reload the modules that this process may have imported before they, or their imports, were last edited.

    Return whether there was any.
    """
    states = {
        name: {(each.path, each.digest, each.changed_ns) for each in _reached_from(name, modules)} for name in modules
    }
    unknown = {name for name in modules if name != "__main__" and _known_states.get(name) != states[name]}
    for name in unknown:
        _drop_stale_bytecode(modules[name])
    newer = {name for name, module in modules.items() if module.is_newer_than_process}
    edited = {name for name in unknown if any(each.name in newer for each in _reached_from(name, modules))}
    stale = _imports_first(edited & sys.modules.keys(), modules)
    for name in stale:
        _reload(name)
    _known_states.update(states)
    return bool(stale)


def successor(function: Any) -> Any:
    """Return the function or class that its module now has under the same name, or else the given one."""
    if not _is_definition(function) or function not in _replaced:
        return function
    module, name = _replaced[function]
    return getattr(sys.modules.get(module), name, function)


def _is_definition(value: object) -> bool:
    return inspect.isfunction(value) or inspect.isclass(value)


def _reached_from(name: str, modules: Mapping[str, Module]) -> list[Module]:
    names = [name]
    for each in names:
        names += [other for other in modules[each].imports if other in modules and other not in names]
    return [modules[each] for each in names]


def _imports_first(names: Collection[str], modules: Mapping[str, Module]) -> list[str]:
    ordered, seen = [], set()

    def visit(name: str) -> None:
        if name in names and name not in seen:
            seen.add(name)
            for imported in modules[name].eager_imports:
                visit(imported)
            ordered.append(name)

    for name in sorted(names):
        visit(name)
    return ordered


def _drop_stale_bytecode(module: Module) -> None:
    """Python trusts a `.pyc` if the source has the same size and the same time in whole seconds."""
    if module.path.suffix == ".py":
        with suppress(OSError):
            cached = Path(importlib.util.cache_from_source(str(module.path)))
            if cached.stat().st_mtime_ns <= module.changed_ns:
                cached.unlink()


def _reload(name: str) -> None:
    """Run the module's source in an emptied namespace, so that what an edit deleted is gone."""
    module = sys.modules[name]
    spec, namespace = module.__spec__, vars(module)
    if spec is None or spec.loader is None:
        return
    before = dict(namespace)
    for key in before:
        if not key.startswith("__") and f"{name}.{key}" not in sys.modules:
            del namespace[key]
    try:
        spec.loader.exec_module(module)
    except BaseException:
        namespace.update(before)
        raise
    for key, old in before.items():
        if _is_definition(old) and (old.__module__, old.__qualname__) == (name, key):
            _replaced[old] = name, key


def _process_start_ns() -> int:
    """Return a time before this process began. Where the system does not tell, any file may be newer."""
    if sys.platform != "linux":
        return 0
    try:
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    except OSError:
        return 0
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return time.time_ns() - int((age + 0.02) * 1e9)  # Files get their times from a coarser clock.
