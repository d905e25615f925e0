"""Imports the function that `map` names, and hashes its code for the job id."""

import dataclasses
import functools
import hashlib
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tarloom.errors import ConfigError
from tarloom.pipeline.config.model import Config
from tarloom.specs.map import map_spec
from tarloom.wording import printable, quote


def allow_imports(config: Config) -> None:
    """Let `map` name a module beside the config or in the working directory."""
    if isinstance(_named(config), str):
        sys.path += [folder for folder in (config.folder, os.getcwd()) if folder and folder not in sys.path]
        importlib.invalidate_caches()


def function_of(config: Config) -> Callable[..., Any] | None:
    """Return the function that `map` names, importing its module."""
    named = _named(config)
    if not isinstance(named, str):
        return named
    module, _, name = named.partition(":")
    if not (module and name):
        raise ConfigError(f"map: write module:function, as in my_steps:resize, not {quote(named)}")
    allow_imports(config)
    try:
        function: Any = importlib.import_module(module)
        for part in name.split("."):
            function = getattr(function, part)
    except Exception as error:  # noqa: BLE001 - importing runs the user's code
        raise ConfigError(f"map: cannot load {quote(named)}: {type(error).__name__}: {printable(str(error))}") from None
    if not callable(function):
        raise ConfigError(f"map: {quote(named)} is no function")
    return function  # type: ignore[no-any-return]


def version_of(config: Config) -> str | None:
    """Hash the module that `map` names. If `map` is the function itself, hash its closure too."""
    if config.map is None:
        return None
    function = function_of(config)
    file = _file_of(_named_module(config))
    digest = hashlib.sha256(file.read_bytes() if file.is_file() else b"")
    if not isinstance(_named(config), str) or not file.is_file():
        from apache_beam.internal import cloudpickle_pickler

        # By default a class that is defined in a script gets a random id, and each run would be another job.
        config_without_ids = dataclasses.replace(cloudpickle_pickler.DEFAULT_CONFIG, id_generator=None)
        digest.update(cloudpickle_pickler.dumps(function, config=config_without_ids))
    return digest.hexdigest()


def definition_version(config: Config) -> str | None:
    """Hash the module that defines the function, if `map` reaches it through another: by an import or a partial."""
    function = function_of(config)
    if function is None:
        return None
    function = inspect.unwrap(function)
    while isinstance(function, functools.partial):
        function = inspect.unwrap(function.func)
    file = _file_of(getattr(function, "__module__", ""))
    if not file.is_file() or file == _file_of(_named_module(config)):
        return None
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _named(config: Config) -> str | Callable[..., Any] | None:
    return None if config.map is None else map_spec(config.map).function


def _named_module(config: Config) -> str:
    named = _named(config)
    return named.partition(":")[0] if isinstance(named, str) else getattr(named, "__module__", "")


def _file_of(module: str) -> Path:
    return Path(getattr(sys.modules.get(module), "__file__", None) or "")
