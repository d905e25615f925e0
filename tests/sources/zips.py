"""Builds zips with `zipfile`, and scans inputs without Beam."""

import io
import zipfile

from tarloom.batches import MemberBatch
from tarloom.payloads.fetch import fetch_whole
from tarloom.runtime.stats import Stats
from tarloom.sources.cache import CachedScan, Scanner
from tarloom.sources.chunks import list_chunks
from tarloom.sources.settings import ScanSettings
from tarloom.specs import InputSpec
from tarloom.storage.folder import Folder


class _Pipe(io.BytesIO):
    def seek(self, *_):
        raise OSError("a pipe cannot seek")


def zip_bytes(members, method=zipfile.ZIP_STORED, *, streamed=False, comment=b""):
    """`members` maps a name or a `ZipInfo` to a payload. A `streamed` zip has its sizes after the payloads."""
    buffer = _Pipe() if streamed else io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = comment
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name) if isinstance(name, str) else name, data, method)
    return buffer.getvalue()


def write_files(folder, members):
    for name, data in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


def scan(path, work, source=None, **settings):
    """Return an input's members in one batch, and the stats. `work` holds staging and the cache."""
    scanner = Scanner(ScanSettings(**settings), Folder(str(work / "staging")), Folder(str(work / "cache")))
    scans = [CachedScan(scanner, chunk) for chunk in list_chunks(InputSpec.of({"paths": [path], **(source or {})}))]
    batches = [batch for each in scans for batch in each.batches()] or [MemberBatch.from_members([])]
    return MemberBatch.concat(batches), Stats.sum(each.result.stats for each in scans)


def payloads(members):
    return {member.name: bytes(data) for member, data in zip(members.to_members(), fetch_whole(members), strict=True)}
