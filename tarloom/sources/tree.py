"""Lists all that lies below a folder, cheaply enough for millions of files."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tarloom.errors import ConfigError
from tarloom.storage import urls
from tarloom.storage.blob import Blob, from_listing
from tarloom.storage.clients import connect_for_listing, on_listing_error, url_of
from tarloom.storage.options import Options
from tarloom.storage.read import stat
from tarloom.storage.retry import request, storage_errors

_STATE = ".tarloom"


@dataclass
class Tree:
    """The files below a folder, by their paths from it. Links to folders are not followed."""

    url: str
    options: Options
    names: list[str] = field(default_factory=list)
    """Sorted."""
    linked_folders: list[str] = field(default_factory=list)
    outputs: set[str] = field(default_factory=set)
    """The URLs of the folders in it that a job has claimed."""
    _listed: dict[str, tuple[str, Mapping[str, Any]]] = field(default_factory=dict)
    """The URL of each remote file, and what the listing said of it."""

    @classmethod
    def of(cls, url: str, options: Options, output: str | None = None) -> Self:
        """List a folder, but for tarloom's own state and for `output`."""
        cls.refuse_output(url, output)
        tree, excluded = cls(url, options), urls.path_below(output, url) if output else None
        if urls.is_local(url):
            with storage_errors(url, {}):
                tree._walk(excluded)
        else:
            tree._find(excluded)
        tree.names.sort()
        return tree

    @staticmethod
    def refuse_output(url: str, output: str | None) -> None:
        if output and urls.canonical(url) == urls.canonical(output):
            raise ConfigError(f"{urls.public(url)} is both an input folder and the output. Choose another output.path.")

    def _walk(self, excluded: str | None) -> None:
        """fsspec's `find` takes many times as long, and rounds the times that it gives."""
        root = self.url.rstrip("/") + "/"
        for folder, folders, files in os.walk(root, onerror=on_listing_error):
            prefix = (folder.rstrip("/") + "/").removeprefix(root)
            if _STATE in folders and os.path.isdir(f"{root}{prefix}{_STATE}/claims"):
                self.outputs.add(folder.rstrip("/"))
            folders[:] = [name for name in folders if name != _STATE and prefix + name != excluded]
            self.linked_folders += [prefix + name for name in folders if os.path.islink(root + prefix + name)]
            self.names += [prefix + name for name in files]

    def _find(self, excluded: str | None) -> None:
        fs, path = connect_for_listing(self.url, self.options)
        root = urls.split_query(self.url)[0].rstrip("/") + "/"
        for found, info in request(lambda: fs.find(path, detail=True), self.url, self.options).items():
            child = url_of(found, self.url)
            name = urls.name_below(child, root)
            if f"/{_STATE}/claims/" in child:
                self.outputs.add(child.partition(f"/{_STATE}/")[0])
            is_file = info["type"] != "directory" and name and not name.endswith("/")
            if is_file and f"/{_STATE}/" not in f"/{name}/" and not (excluded and name.startswith(f"{excluded}/")):
                self._listed[name] = child, info
        self.names = list(self._listed)

    def blob(self, name: str) -> Blob:
        if urls.is_local(self.url):
            return stat(urls.join(self.url, name), self.options)
        url, info = self._listed[name]
        # A web page gives no sizes.
        return stat(url, self.options) if urls.scheme(url) == "http" else from_listing(url, info, self.options)
