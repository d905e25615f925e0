"""The kinds of storage that tarloom reads with its own checks. Any other fsspec URL gets the generic code.

To add one, write a module that defines `BACKEND`, and name it in `_MODULES`.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tarloom.storage import urls

if TYPE_CHECKING:
    from tarloom.storage.blob import Blob
    from tarloom.storage.download import Request
    from tarloom.storage.options import Options

# By `urls.scheme`. Imported on first use, since the modules build on `clients`, which looks them up here.
_MODULES = {"gs": "gcs", "hf": "hub", "http": "http", "s3": "s3"}


@dataclass(frozen=True)
class Backend:
    get: Callable[[Blob, str | None], Request]
    """Prepare one GET of a blob, given the value of its `Range` header."""
    make_client: Callable[[str, dict[str, Any], float], tuple[Any, str]] | None = None
    """Given a URL, the client's settings and a timeout, return the fsspec file system and the path within it."""
    stat: Callable[[str, Options], Blob | None] | None = None
    """Look up an object, in place of fsspec's `info`. Return None for a folder."""
    make_lister: Callable[[str, Options], tuple[Any, str]] | None = None
    """Return a file system and a path for `find` and `glob`, in place of the client's."""


def find_backend(url: str) -> Backend | None:
    name = _MODULES.get(urls.scheme(url))
    if name is None or url.startswith("hf://buckets/"):  # The Hub's buckets have no commits.
        return None
    backend: Backend = importlib.import_module(f"{__name__}.{name}").BACKEND
    return backend
