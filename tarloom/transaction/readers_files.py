"""The files that are made from a manifest: the card, the report, and the indexes of other readers."""

from collections.abc import Mapping
from dataclasses import dataclass

from tarloom.dataset.manifest import REPORT, Manifest, format_of
from tarloom.formats.card import CARD
from tarloom.formats.energon import SETTINGS
from tarloom.runtime.stats import Stats
from tarloom.storage.folder import Folder
from tarloom.transaction.job import Outcome, Report

EDITABLE = frozenset({CARD, REPORT, SETTINGS})
"""Users are meant to edit these, and an edited one stays."""


@dataclass(frozen=True, repr=False)
class _WithPrepared(Folder):
    """A folder as it will be after the commit, as far as a report reads it."""

    places: Mapping[str, str] | None = None

    def url_of(self, name: str) -> str:
        return super().url_of((self.places or {}).get(name, name))


def contents_of(manifest: Manifest) -> dict[str, bytes]:
    files = format_of(manifest).index_files(manifest.shards)
    return {name: data for name, data in files.items() if name in manifest.files}


def report_of(manifest: Manifest, report: Report, stats: Stats, folder: Folder, places: Mapping[str, str]) -> bytes:
    """Render the report. `places` says where the prepared files lie."""
    if manifest.history:  # These stats are of one change alone, and their previews might show a removed sample.
        stats = Stats()
        stats.filtered.update(manifest.filtered)
    prepared = _WithPrepared(folder.url, folder.options, places=places)
    return report(Outcome(manifest, stats, str(folder), None, prepared))
