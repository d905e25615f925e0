"""Removes the copies of payloads that lie outside the shards: previews in an edited report, and backups."""

import re

from tarloom.dataset.manifest import MANIFEST, REPORT
from tarloom.dataset.ownership import BACKUPS
from tarloom.formats.card import CARD
from tarloom.storage.folder import Folder

_PREVIEWS = re.compile(rb'<section id="previews">.*?</section>', re.DOTALL)
_WITHOUT_PAYLOADS = (MANIFEST, CARD, "rejects/", "duplicates/", "sizes.json", "shardindex")


def strip_previews(folder: Folder) -> None:
    """Cut the previews out of a report that could not be replaced. Its owner's edits stay."""
    page = folder.read(REPORT) or b""
    if _PREVIEWS.search(page):
        folder.write(REPORT, _PREVIEWS.sub(b"", page))


def delete_backups(state: Folder) -> None:
    """Delete the backups that may hold payloads. Nothing tells which samples a damaged shard or an old report has."""
    backups = state / BACKUPS
    backups.delete(name for name in backups.sizes(deep=True) if not name.startswith(_WITHOUT_PAYLOADS))
