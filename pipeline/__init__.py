"""The whole job, from a config. The names in `__all__` are public; the modules here are internal."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tarloom.pipeline.changes.add_fields import add_fields
    from tarloom.pipeline.changes.remove import remove
    from tarloom.pipeline.config import Config
    from tarloom.pipeline.job import run

__all__ = ["Config", "add_fields", "remove", "run"]

# Loaded on first use, so that `tarloom --help` does not wait for Beam.
_HOMES = {"Config": "config", "add_fields": "changes.add_fields", "remove": "changes.remove", "run": "job"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        from tarloom.pipeline.runners.process_state import preserve_process_state

        with preserve_process_state():  # Beam's import adds a root log handler.
            return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
