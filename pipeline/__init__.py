"""The whole job, from a config. The names in `__all__` are public; the modules here are internal."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tarloom.pipeline.config import Config
    from tarloom.pipeline.job import run
    from tarloom.pipeline.new_fields import add_fields
    from tarloom.pipeline.takedown import remove
    from tarloom.pipeline.versions import log, prune, restore, tag

__all__ = ["Config", "add_fields", "log", "prune", "remove", "restore", "run", "tag"]

# Loaded on first use, so that `tarloom --help` does not wait for Beam.
_HOMES = {"Config": "config", "add_fields": "new_fields", "remove": "takedown", "run": "job"}
_HOMES |= dict.fromkeys(("log", "prune", "restore", "tag"), "versions")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        from tarloom.pipeline.runners.process_state import preserve_process_state

        with preserve_process_state():  # Beam's import adds a root log handler.
            return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
