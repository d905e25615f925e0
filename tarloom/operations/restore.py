"""`restore`: makes an earlier version the latest one again. No sample is written."""

from dataclasses import dataclass

from tarloom.dataset.companions import with_companions
from tarloom.dataset.manifest import Change
from tarloom.dataset.verify import bad_contents
from tarloom.errors import DataError
from tarloom.transaction.plan import Plan, Planner, Situation
from tarloom.wording import bullets

_MAX_NAMED = 10


@dataclass(frozen=True)
class Restore(Planner):
    kind = "restore"

    version: int

    def plan(self, situation: Situation) -> Plan:
        base, old = situation.base, situation.versions.named(self.version)
        if not old.shards:
            raise DataError(f"Takedowns have left no sample in version {self.version} of {situation.folder}.")
        present = base.data_files
        returning = [file for file in with_companions(old.shards) if present.get(file.path) != file.crc32c]
        if faults := bad_contents(situation.folder, old, returning, checksums=True):
            raise DataError(
                f"Nothing was restored, since version {self.version} of {situation.folder} is damaged:"
                f"{bullets([f'{path}: {fault}' for path, fault in faults.items()][:_MAX_NAMED])}"
            )
        change = Change(kind=self.kind, samples=old.samples, restored=self.version)
        # What was taken down since then stays out of later appends too.
        lists = list(dict.fromkeys([*old.lists, *base.removed_lists]))
        checksums = old.checksums | {name: crc for name, crc in base.checksums.items() if name in base.removed_lists}
        files = [*lists, *(name for name in base.files if name not in base.lists)]
        return Plan(situation.next_version(change, source=old, files=files, checksums=checksums))
