"""Tells whether a dataset has read an input as it is now."""

from collections.abc import Iterable

from tarloom.dataset.manifest import Input
from tarloom.storage.blob import Blob

Versions = set[tuple[str, int, str | None]]
"""The URL, size and version of some inputs."""


def versions_of(inputs: Iterable[Input]) -> Versions:
    return {(each.url, each.size, each.version) for each in inputs}


def is_among(blob: Blob, inputs: Versions) -> bool:
    return all((part.public_url, part.size, part.version) in inputs for part in blob.objects)
