"""Tells the files that tarloom wrote, and that nobody has edited since, from all others in an output folder.

Before a file gets its name, a checksum record under `.tarloom/claims/files/` gives that name and the file's CRC-32C.
Records only add up, so after a kill at any point both the old and the new content are known. Lists of names, such as
claims, say where to look, and prove nothing.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from tarloom.dataset.manifest import MANIFEST, REPORT, Manifest, checksums_of, format_of, is_safe_name, read_manifest
from tarloom.errors import DataError
from tarloom.hashing import crc32c, fingerprint
from tarloom.model import Reject, Shard
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.read import in_order, stream
from tarloom.wording import quote_some

STATE = ".tarloom"
BACKUPS = "backups"
PREVIOUS_MANIFEST = "previous-manifest.json"
_MAX_IN_FLIGHT = 32

IfForeign = Literal["refuse", "keep", "back up"]
"""What to do with a file that is in the way and is not as tarloom wrote it."""


class Receipt(Struct):
    """The record of a finished shard, which lets a resumed job keep it."""

    shard: Shard
    version: str | None
    """The stored shard's version. While it is unchanged, the checksum need not be computed again."""
    digest: str = ""
    """A hash of the samples that the shard holds. The first release wrote none."""


def checksum(blob: Blob) -> str:
    crc = 0
    for piece in stream(blob):
        crc = crc32c(piece, crc)
    return f"{crc:08x}"


def checksum_of(data: bytes) -> str:
    return f"{crc32c(data):08x}"


class Ownership:
    """Keeps and consults the checksum records of one output folder."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._state = folder, folder / STATE
        self._records = self._state / "claims/files"

    def claims(self) -> set[str]:
        """Return the jobs that have claimed the folder."""
        return {name for name in (self._state / "claims").sizes() if not name.startswith(".")}

    def replaced_lists(self) -> list[str]:
        return [f"replaced/{name}" for name in (self._state / "replaced").sizes()]

    def names_in(self, lists: Iterable[str]) -> set[str]:
        """Return the files that these lists under `.tarloom/` name."""
        found: set[str] = set()
        for name in lists:
            try:
                names = msgspec.convert(json.loads(self._state.read(name) or b"[]"), list[str])
            except (ValueError, msgspec.ValidationError):
                raise DataError(f"{self._state}/{name} is damaged. Remove it, and any shards that are left.") from None
            found.update(filter(is_safe_name, names))
        return found

    def listed_names(self) -> set[str]:
        """Return the files that any job here has written or has planned to write."""
        names = self.names_in([*(f"claims/{job}" for job in self.claims()), *self.replaced_lists()])
        return names.union(*(manifest.all_files for manifest in self._manifests()))

    def written_names(self) -> set[str]:
        """Return the names that tarloom has given to files, whatever these hold now."""
        known = self._known_checksums(self._receipts())
        names = {name for name in self.listed_names() if fingerprint(name) in known}
        return names.union(*([MANIFEST, *manifest.all_files] for manifest in self._manifests()))

    def present(self, names: Iterable[str]) -> set[str]:
        wanted, found = set(names), set[str]()
        for folder in {name.rpartition("/")[0] for name in wanted}:
            listing = (self._folder / folder if folder else self._folder).sizes()
            found.update(f"{folder}/{name}".lstrip("/") for name in listing)
        return wanted & found

    def inspect(self, names: Iterable[str]) -> tuple[dict[str, Blob], set[str]]:
        """Sort those of `names` that exist into tarloom's unedited files and all others."""
        present = sorted(self.present(names))
        if not present:
            return {}, set()
        receipts = self._receipts()
        known = self._known_checksums(receipts)
        versions = {(each.shard.path, each.shard.bytes, each.version) for each in receipts if each.version}

        def check(name: str) -> tuple[Blob | None, bool]:
            blob, checksums = self._folder.stat(name), known.get(fingerprint(name))
            if blob is None or not checksums:
                return blob, False
            return blob, (name, blob.size, blob.version) in versions or checksum(blob) in checksums

        own, foreign = {}, set()
        for name, (blob, is_own) in zip(present, in_order(check, present, _MAX_IN_FLIGHT), strict=True):
            if blob and is_own:
                own[name] = blob
            elif blob:
                foreign.add(name)
        return own, foreign

    def record(self, name: str, crc: str) -> None:
        self._records.write(f"{fingerprint(name)}-{crc}", json.dumps(name).encode())

    def forget_all_but(self, names: Iterable[str]) -> None:
        keys = set(map(fingerprint, names))
        self._records.delete([record for record in self._records.sizes() if record.partition("-")[0] not in keys])

    def make_room(self, name: str, size: int, crc: str, if_foreign: IfForeign, own_version: str | None = None) -> bool:
        """Prepare for a file with this content. Return whether it must still be written.

        `own_version` is that of a file at this name that is known to be tarloom's.
        """
        blob = self._folder.stat(name)
        needs_writing = True
        if blob and not (own_version and blob.version == own_version):
            found = checksum(blob)
            if (blob.size, found) == (size, crc):
                needs_writing = False
            elif not self._records.stat(f"{fingerprint(name)}-{found}"):
                if if_foreign == "refuse":
                    raise self.refusal([name])
                if if_foreign == "keep":
                    return False
                self._back_up(name, blob, found)
        self.record(name, crc)
        return needs_writing

    def write(self, name: str, data: bytes, if_foreign: IfForeign) -> None:
        if self.make_room(name, len(data), checksum_of(data), if_foreign):
            self._folder.write(name, data)

    def refusal(self, names: Iterable[str]) -> DataError:
        return DataError(
            f"{self._folder} already holds {quote_some(sorted(names))}, which tarloom has no record of writing in "
            "that form and will not replace. Move them away, or choose another output.path."
        )

    def release(self, name: str) -> None:
        """Let tarloom replace this file, whatever it holds, and keep a backup of it."""
        if blob := self._folder.stat(name):
            crc = checksum(blob)
            self._back_up(name, blob, crc)
            self.record(name, crc)

    def _back_up(self, name: str, blob: Blob, crc: str) -> None:
        (self._state / BACKUPS).copy(blob, f"{name}.{crc}")

    def adopt(self, *, replacing: bool) -> None:
        """Make the records that a folder of the first release, or a copy without `.tarloom/`, lacks.

        No checksum of its report and rejects is known. If they are to be replaced, those that show no sign of an edit
        are backed up and count as tarloom's.
        """
        recorded = set(self._records.sizes())
        keys = {record.partition("-")[0] for record in recorded}
        unrecorded = self.present(name for name in self.listed_names() if fingerprint(name) not in keys)
        stated = self._stated_checksums(self._receipts() if unrecorded else [])
        missing = {(name, crc) for name, crc in stated if f"{fingerprint(name)}-{crc}" not in recorded}
        list(in_order(lambda pair: self.record(*pair), missing, _MAX_IN_FLIGHT))
        if replacing:
            for name in filter(self._looks_unedited, sorted(unrecorded)):
                self.release(name)
        if (data := self._folder.read(MANIFEST)) and (manifest := read_manifest(self._folder)):
            key = fingerprint(MANIFEST)
            if key in keys:
                is_own = f"{key}-{checksum_of(data)}" in recorded
            else:
                is_own = json.loads(data).keys() <= manifest.as_dict().keys()  # A user may have added keys.
            if not is_own:
                self.release(MANIFEST)

    def _looks_unedited(self, name: str) -> bool:
        if name == REPORT:
            report, manifest = self._folder.stat(name), self._folder.stat(MANIFEST)
            # A local version is a time, and the manifest is written last.
            if self._folder.is_local and report and manifest and int(report.version or 0) > int(manifest.version or 0):
                return False
            page = self._folder.read(name) or b""
            return b"<title>tarloom: " in page and page.rstrip().endswith(b"</html>")
        if name.startswith("rejects/"):
            with suppress(ValueError, msgspec.ValidationError):
                data = self._folder.read(name) or b""
                return data == reject_lines(msgspec.convert(json.loads(line), Reject) for line in data.splitlines())
        return False

    def _manifests(self) -> list[Manifest]:
        found = read_manifest(self._folder), read_manifest(self._state, PREVIOUS_MANIFEST)
        return [manifest for manifest in found if manifest]

    def read_receipt(self, name: str) -> Receipt | None:
        try:
            return msgspec.json.decode(self._state.read(f"receipts/{name}") or b"", type=Receipt)
        except msgspec.DecodeError:
            return None

    def _receipts(self) -> list[Receipt]:
        names = (self._state / "receipts").sizes(deep=True)
        return [receipt for receipt in in_order(self.read_receipt, names, _MAX_IN_FLIGHT) if receipt]

    def _stated_checksums(self, receipts: list[Receipt]) -> list[tuple[str, str]]:
        """Return each name and checksum that a manifest or a receipt gives."""
        pairs: list[tuple[str, str]] = []
        shards = [receipt.shard for receipt in receipts]
        for manifest in self._manifests():
            shards += manifest.shards
            files = format_of(manifest).index_files(manifest.shards)
            pairs += [(name, checksum_of(data)) for name, data in files.items() if name in manifest.files]
        return pairs + [pair for shard in shards for pair in checksums_of(shard)]

    def _known_checksums(self, receipts: list[Receipt]) -> dict[str, set[str]]:
        """Return the checksums that tarloom has written, by the fingerprint of the file's name."""
        known = defaultdict(set)
        for name, crc in self._stated_checksums(receipts):
            known[fingerprint(name)].add(crc)
        for record in self._records.sizes():
            key, _, crc = record.partition("-")
            known[key].add(crc)
        return known


def reject_lines(rejects: Iterable[Reject]) -> bytes:
    return "".join(sorted(json.dumps(msgspec.to_builtins(reject)) + "\n" for reject in rejects)).encode()
