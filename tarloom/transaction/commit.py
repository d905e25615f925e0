"""The commit: check what was prepared, keep what earlier versions need, and replace `manifest.json` in one write."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import starmap

import msgspec
from msgspec.structs import replace

from tarloom.dataset import files, versions
from tarloom.dataset.files import STATE, File, Move, Publication, Unedited, locate, retired_name
from tarloom.dataset.folder import OutputFolder
from tarloom.dataset.manifest import MANIFEST, REPORT, Manifest
from tarloom.dataset.verify import count_fault
from tarloom.dataset.versions import Version, Versions
from tarloom.errors import DataError, TarloomError
from tarloom.hashing import fingerprint
from tarloom.model import Shard
from tarloom.runtime.stats import Stats
from tarloom.storage.folder import Folder
from tarloom.storage.read import check_unchanged, checksum_of
from tarloom.storage.retry import Conflict
from tarloom.storage.upload import ABSENT
from tarloom.transaction import readers_files
from tarloom.transaction.begin import Begun
from tarloom.transaction.draft import INCOMING, RECEIPTS, Draft, Prepared, Receipt
from tarloom.transaction.job import Job
from tarloom.transaction.lock import Lock
from tarloom.transaction.plan import Planner
from tarloom.transaction.stopped import STOPPED
from tarloom.transaction.tasks import Task, tasks_for
from tarloom.wording import printable, quote_some

REQUESTS = f"{STATE}/requests"
"""Where a driver may leave what its workers and a later try need to know."""
_SCRATCH = (INCOMING, RECEIPTS, REQUESTS, STOPPED, files.PUBLICATIONS)
_OF_OLD_RELEASES = tuple(f"{STATE}/{name}" for name in ("claims/attempts", "replaced", "changes"))


@dataclass
class Commit:
    """Run all of `checks`, and then call `write`. Each may be repeated."""

    draft: Draft
    planner: Planner
    job: Job
    begun: Begun
    receipts: Collection[Receipt]
    lists: Collection[Prepared]
    """The files of rejects and duplicates."""

    @property
    def _output(self) -> OutputFolder:
        return self.draft.output

    @cached_property
    def _manifest(self) -> Manifest:
        """The next version, with the sizes and checksums of its new files."""
        plan, written = self.begun.plan, {receipt.planned for receipt in self.receipts}
        for shard in (*plan.shards.values(), *(rewrite.shard for rewrite in plan.rewrites)):
            if (shard.path, shard.crc32c) not in written:
                raise TarloomError(f"{shard.path} was not written as planned, so nothing was committed.")
        manifest = self._filled_in(plan.manifest)
        checksums = manifest.checksums | {file.name: file.crc32c for file in self.lists}
        checksums |= {name: checksum_of(data) for name, data in plan.lists.items()}
        manifest.checksums = {name: checksums[name] for name in manifest.lists if name in checksums}
        try:
            manifest = self.planner.settle(self.begun.base, manifest, self.job)
            if (base := self.begun.base) and (fault := count_fault(manifest)) and not count_fault(base):
                raise DataError(f"Nothing was committed, since {self.planner.kind} planned wrong counts: {fault}.")
            return manifest
        except DataError:
            Lock(self._output.folder).release(self.draft.attempt)  # Another try would end in the same way.
            raise

    @property
    def _is_same_version(self) -> bool:
        """Whether it commits the base again, as a repair and `prune` do."""
        base = self.begun.base
        return base is not None and base.job == self._manifest.job and self.begun.plan.is_repair

    def _filled_in(self, manifest: Manifest) -> Manifest:
        written = {receipt.planned: receipt.shard for receipt in self.receipts}

        def fill(shard: Shard) -> Shard:
            found = written.get((shard.path, shard.crc32c), shard)
            if found.samples != shard.samples or not found.crc32c:
                raise TarloomError(f"{shard.path} was not written as planned, so nothing was committed.")
            return replace(
                shard,
                bytes=found.bytes,
                crc32c=found.crc32c,
                sample_index=found.sample_index,
                has_lineage=found.has_lineage,
                index_crc32c=found.index_crc32c if shard.index else "",
                energon_index_crc32c=found.energon_index_crc32c if shard.energon_index else "",
                companions=list(map(fill, shard.companions)),
            )

        return replace(manifest, shards=list(map(fill, manifest.shards)))

    @cached_property
    def _past(self) -> dict[int, Version] | None:
        """The earlier versions that stay, if the plan names them."""
        past = self.begun.plan.past
        if past is None:
            return None
        earlier = {number: version for number, version in past.items() if number < self._manifest.version}
        if self.begun.base and self._manifest.past == self.begun.base.past:
            return earlier
        return {number: old._replace(manifest=self._filled_in(old.manifest)) for number, old in earlier.items()}

    @cached_property
    def _public(self) -> set[File]:
        return set(self._manifest.data_files.items())

    @cached_property
    def _retired(self) -> set[File]:
        """The files that only earlier versions need. Without a `past` in the plan, those that the base alone has."""
        base = self.begun.base
        kept = [version.manifest for version in self._past.values()] if self._past is not None else [base]
        return {file for manifest in kept if manifest for file in manifest.data_files.items()} - self._public

    @cached_property
    def _copies(self) -> list[Prepared]:
        """The files that the next version takes from a kept one, or under a new name."""
        base, plan = self.begun.base, self.begun.plan
        at_hand = {(file.name, file.crc32c) for file in self._written}.union(base.data_files.items() if base else ())
        return [
            Prepared(name, f"{INCOMING}/{fingerprint([self.draft.attempt, name])}", crc, size=0)
            for name, crc in sorted(self._public - at_hand)
            if name not in plan.lists
        ]

    @property
    def _written(self) -> list[Prepared]:
        return [*(file for receipt in self.receipts for file in receipt.files), *self.lists]

    def checks(self) -> Iterator[Task]:
        """Yield the tasks that must succeed before the commit."""
        draft, folder, base = self.draft, self._output.folder, self.begun.base
        draft.check_lock()
        retiring = [
            (name, crc)
            for name, crc in (base.data_files.items() if base else ())
            if (name, crc) in self._retired and name in self.begun.unedited
        ]
        copies = [(self.begun.plan.renamed.get(file.name, file.name), file) for file in self._copies]
        yield from tasks_for(check_unchanged, self.job.inputs)
        yield from tasks_for(partial(_check_prepared, draft), [file for file in self._written if file.version])
        yield from tasks_for(partial(_retire, folder), retiring)
        yield from tasks_for(partial(_copy, folder), copies)

    def write(self, stats: Stats) -> Manifest:
        """Write the last small files, and then the manifest."""
        output, base, manifest = self._output, self.begun.base, self._manifest
        self.draft.check_lock()
        prepared = [*self._written, *self._copies]
        prepared += [self.draft.write_bytes(name, data) for name, data in self.begun.plan.lists.items()]
        prepared += [self.draft.write_bytes(name, data, private=True) for name, data in self.begun.plan.past_lists]
        prepared += self._write_for_readers(manifest, stats, prepared)
        self._store_records()
        data = manifest.as_bytes()
        publication = self._publication(manifest, data, prepared)
        name = files.publication_name(data)
        output.folder.write(name, msgspec.json.encode(publication))
        output.files.back_up_edited_manifest()
        output.files.record(MANIFEST, checksum_of(data))

        durable = dataclasses.replace(output.folder, fsync=True)
        durable.make_durable(self._to_sync(prepared, publication, name))
        self.draft.check_lock()
        try:
            (durable if base else output.folder).write(MANIFEST, data, self._expected_version())
        except Conflict:
            raise Lock(output.folder).lost() from None
        return manifest

    def _to_sync(self, prepared: list[Prepared], publication: Publication, name: str) -> set[str]:
        """Return the files to sync first. If data replaces other data, a power cut must not cost both."""
        output, manifest = self._output, self._manifest
        changed = {*publication.dropped, *(move.target for move in publication.moves)}
        is_replacing = self.begun.base and not changed.isdisjoint(self.begun.base.data_files)
        if not (output.folder.is_local and (output.folder.fsync or is_replacing)):
            return set()
        records = map(Versions(output.folder, manifest).record_name, range(1, manifest.version))
        names = [name, *records, *(file.place for file in prepared), *starmap(retired_name, self._retired)]
        return output.files.present([*names, *(manifest.all_files if output.folder.fsync else ())])

    def _expected_version(self) -> str | None:
        if self.draft.is_over():  # For the stores that have no conditional write.
            raise Lock(self._output.folder).lost()
        return self.draft.base_stamp[1] if self.draft.base_stamp else ABSENT

    def _write_for_readers(self, manifest: Manifest, stats: Stats, prepared: list[Prepared]) -> list[Prepared]:
        """Prepare the card, the report and the readers' indexes, and say in the manifest which were left alone."""
        begun, base, is_change = self.begun, self.begun.base, bool(manifest.history)
        is_same_version = self._is_same_version
        contents, warnings = readers_files.contents_of(manifest), []
        old_contents = readers_files.contents_of(base) if base and is_change else {}
        for name in sorted(begun.edited & readers_files.EDITABLE & set(manifest.files)):
            data = contents.pop(name, None)
            if not (base and name in base.files and (is_change or is_same_version)):
                manifest.files = [other for other in manifest.files if other != name]
                if not is_change:
                    warnings.append(f"{name} was there already and is not tarloom's, so it was left as it is")
            elif data is None or data != old_contents.get(name):
                warnings.append(f"{name} was edited, so it is out of date. Move it away, and run with --repair")
        if left := sorted(begun.edited - set(begun.plan.manifest.all_files)):
            warnings.append(f"not part of this dataset, but edited or not tarloom's: {quote_some(left)}")
        if is_change and not is_same_version:
            entry = manifest.history[-1]
            manifest.history = [*manifest.history[:-1], replace(entry, warnings=[*entry.warnings, *warnings])]
        elif not is_same_version:
            manifest.warnings = [*manifest.warnings, *warnings]

        is_report_due = REPORT not in begun.edited and not (is_same_version and REPORT in begun.unedited)
        if self.job.report and is_report_due:
            places = {file.name: file.place for file in prepared if (file.name, file.crc32c) in self._public}
            contents[REPORT] = readers_files.report_of(manifest, self.job.report, stats, self._output.folder, places)
        elif REPORT not in begun.edited and REPORT not in begun.unedited:
            manifest.files = [name for name in manifest.files if name != REPORT]
        return [self.draft.write_bytes(name, data) for name, data in contents.items()]

    def _store_records(self) -> None:
        """Store the records of the earlier versions that the folder lacks. That of the new one follows the commit."""
        base, manifest = self.begun.base, self._manifest
        if base is None:
            return
        records = Versions(self._output.folder, manifest)
        if manifest.past != base.past:
            for version in (self._past or {}).values():
                records.store(version)
        elif manifest.version > base.version and not self._output.folder.stat(records.record_name(base.version)):
            records.store(Version(base, None))

    def _publication(self, manifest: Manifest, data: bytes, prepared: list[Prepared]) -> Publication:
        output, begun = self._output, self.begun
        described = set(manifest.files) - set(manifest.lists)
        public = self._public | {(file.name, file.crc32c) for file in prepared if file.name in described}
        moves = {}
        for file in prepared:
            is_public = (file.name, file.crc32c) in public
            target = file.name if is_public else retired_name(file.name, file.crc32c)
            if file.place != target and (is_public or (file.name, file.crc32c) in self._retired):
                moves[target] = Move(file.place, target, file.crc32c, begun.unedited.get(target))

        listed = {MANIFEST, *manifest.all_files}
        abandoned, _ = output.files.inspect(output.files.recorded_names(listed.union(begun.unedited, begun.edited)), {})
        dropped: dict[str, Unedited] = {name: file for name, file in begun.unedited.items() if name not in listed}
        checksums = dict.fromkeys(listed, "") | dict(public) | {MANIFEST: checksum_of(data)}
        garbage = [*output.files.outdated_records(checksums), *self._outdated_state()]
        needed = {files.publication_name(data), *(move.source for move in moves.values())}
        return Publication(
            self.draft.attempt,
            None if self._is_same_version else datetime.now(UTC).isoformat(timespec="seconds"),
            list(moves.values()),
            dropped | abandoned,
            [name for name in garbage if name not in needed],
            msgspec.msgpack.encode(begun.plan.traces) if begun.plan.traces else None,
        )

    def _outdated_state(self) -> Iterator[str]:
        """Yield the private files that nothing needs after this commit."""
        folder, manifest = self._output.folder, self._manifest

        def below(name: str, deep: bool = True) -> list[str]:
            return [f"{name}/{each}" for each in (folder / name).sizes(deep=deep)]

        for name in _SCRATCH:
            yield from below(name)
        if old_claims := below(f"{STATE}/claims", deep=False):
            yield from (*old_claims, f"{STATE}/previous-manifest.json")
            yield from (each for name in _OF_OLD_RELEASES for each in below(name))
        records = Versions(folder, manifest)
        numbers = records.numbers() if self._past is None else [*self._past, manifest.version]
        yield from set(below(versions.RECORDS)) - set(map(records.record_name, numbers))
        if self._past is not None:
            yield from set(below(files.RETIRED)) - {retired_name(*file) for file in self._retired}
        else:
            yield from (retired_name(file.name, file.crc32c) for file in self._copies)


def _check_prepared(draft: Draft, file: Prepared) -> None:
    if not draft.is_intact(file):
        raise DataError(f"{draft.output.folder}/{file.name} changed after it was written. Run the command again.")


def _retire(folder: Folder, file: File) -> None:
    """Give a file its private name as well, so that readers of the base find it whenever it loses the public one."""
    folder.duplicate(file[0], retired_name(*file))


def _copy(folder: Folder, copy: tuple[str, Prepared]) -> None:
    old_name, file = copy
    blob = locate(folder, old_name, file.crc32c)
    if blob is None:
        raise DataError(f"{folder}/{printable(old_name)} is missing. Run its job again to repair it.")
    folder.duplicate(old_name if blob.url == blob.usual_url else retired_name(old_name, file.crc32c), file.place)
