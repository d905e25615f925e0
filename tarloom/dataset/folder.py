"""An output folder, and the places of its private state."""

import os
from dataclasses import replace

from tarloom.dataset.files import STATE
from tarloom.dataset.manifest import Manifest, read_manifest
from tarloom.dataset.ownership import Ownership
from tarloom.errors import ConfigError
from tarloom.specs import OutputSpec
from tarloom.storage import urls
from tarloom.storage.folder import Folder


class OutputFolder:
    def __init__(self, spec: OutputSpec) -> None:
        if spec.path is None:
            raise ConfigError("output.path is needed: give -o FOLDER, or set it in the config.")
        url = urls.absolute(spec.path)
        if urls.scheme(url) == "http":
            raise ConfigError(f"output.path: {urls.public(url)} can be read but not written. Use a folder or a bucket.")
        if urls.is_local(url) and os.path.isfile(url):
            raise ConfigError(f"output.path: {url} is a file. Give a folder.")
        self.folder = Folder(url, spec.storage_options, urls.join(url, f"{STATE}/tmp"), spec.fsync)
        self.state = self.folder / STATE
        self.staging = replace(self.state / "staging", fsync=False, scratch=None)
        self.files = Ownership(self.folder)

    def manifest(self) -> Manifest | None:
        return read_manifest(self.folder)
