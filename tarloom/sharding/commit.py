"""The commit, in steps whose requests can be spread over workers: check, write the manifest, tidy up."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Protocol, TypeVar

from msgspec.structs import replace

from tarloom.dataset.folder import OutputFolder, Receipt
from tarloom.dataset.manifest import REPORT, Manifest, shard_files
from tarloom.errors import DataError, TarloomError
from tarloom.formats import format_for
from tarloom.runtime.stats import Stats
from tarloom.runtime.workspace import release_staging
from tarloom.sharding.plan import Job, Outcome, Plan, listed_inputs
from tarloom.sharding.write import ShardStore, Written
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.read import check_unchanged, in_order, read

T = TypeVar("T")

_REQUESTS_PER_TASK = 1000
_CHECKS_IN_FLIGHT = 32


class Task(Protocol):
    def run(self) -> None: ...


class _CheckInputs(NamedTuple):
    blobs: list[Blob]

    def run(self) -> None:
        list(in_order(check_unchanged, self.blobs, _CHECKS_IN_FLIGHT))


class _CheckShards(NamedTuple):
    output: OutputFolder
    receipts: list[Receipt]

    def run(self) -> None:
        checked = in_order(self.output.check_receipt, self.receipts, _CHECKS_IN_FLIGHT)
        for receipt, found in zip(self.receipts, checked, strict=True):
            if found is None:
                path = receipt.shard.path
                raise DataError(f"{self.output.folder}/{path} changed after it was written. Run the command again.")


class Claim(NamedTuple):
    """One try's claim on its output folder.

    Once the manifest is there, a change or another job may begin. That one then owns the folder, and tidies it up.
    """

    output: OutputFolder
    job: str
    attempt: str

    def holds(self) -> bool:
        return self.output.has_claim(self.job, self.attempt, alone=True)


class _RecheckShards(NamedTuple):
    claim: Claim
    receipts: list[Receipt]

    def run(self) -> None:
        try:
            _CheckShards(self.claim.output, self.receipts).run()
        except DataError:
            if self.claim.holds():
                self.claim.output.withdraw_manifest()
                raise


class _Delete(NamedTuple):
    claim: Claim
    folder: Folder
    names: list[str]

    def run(self) -> None:
        if self.claim.holds():
            self.folder.delete(self.names)


def _in_tasks(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while own := list(islice(rest, _REQUESTS_PER_TASK)):
        yield own


def check_tasks(output: OutputFolder, inputs: Iterable[Blob], receipts: Iterable[Receipt]) -> Iterator[Task]:
    """Yield tasks that raise if an input or a shard has changed."""
    yield from map(_CheckInputs, _in_tasks(inputs))
    yield from (_CheckShards(output, own) for own in _in_tasks(receipts))


def _receipts(written: Iterable[Written]) -> list[Receipt]:
    """Return one for each shard, in the plan's order."""
    return [receipt for _, receipt in sorted({shard.number: shard.receipt for shard in written}.items())]


@dataclass(frozen=True)
class Commit:
    """The steps of one job's commit. Call them in their order, and run all tasks of one before the next."""

    store: ShardStore
    job: Job

    def checks(self, plan: Plan, written: Iterable[Written], lines: int) -> Iterator[Task]:
        """Compare what was stored with the plan, and yield the tasks which find that no file has changed since."""
        if plan.stop:
            return
        receipts, counts = _receipts(written), plan.manifest.counts
        shards = [receipt.shard for receipt in receipts]
        found = shard_files(shards), sum(shard.samples for shard in shards), lines
        listed = counts["samples_rejected"] + plan.manifest.filtered.get("dedupe", 0)
        if found != (shard_files(plan.manifest.shards), counts["samples_written"], listed):
            raise TarloomError(
                f"{found[1]:,} samples and {lines:,} rejects and duplicates were stored, which is not the plan."
            )
        self.store.output.check_claim(plan.manifest.job, plan.attempt, alone=True)
        yield from check_tasks(self.store.output, self.job.inputs, receipts)

    def write_manifest(self, plan: Plan, stats: Stats, written: Sequence[Written]) -> Manifest:
        """Commit the dataset, or raise for a job that was stopped."""
        store, output, report, context = self.store, self.store.output, self.job.report, plan.write_context()
        manifest = replace(plan.manifest, config=self.job.config, inputs=listed_inputs(self.job))
        if not plan.stop:
            manifest.shards = [receipt.shard for receipt in _receipts(written)]
            for name, data in format_for(store.spec).index_files(manifest.shards).items():
                if name in manifest.files:
                    store.write_file(context, name, data)
            for name, blob in self.job.copied_files.items():
                store.write_file(context, name, read(blob, 0, blob.size))
        for shard in written:
            stats.add_time("write", shard.started, shard.ended)
        # A commit that is repeated may find the staged payloads behind the previews gone.
        is_repeat = not plan.stop and output.manifest() == manifest and output.folder.stat(REPORT)
        if report and REPORT in manifest.files and not is_repeat:
            outcome = Outcome(manifest, stats, str(output.folder), plan.stop, output.folder)
            store.write_file(context, REPORT, report(outcome))
        if plan.stop:
            written_here = [name for name, is_there in (("rejects/", plan.reject_files), (REPORT, report)) if is_there]
            see = f"\nSee {' and '.join(written_here)} in {plan.destination}." if written_here else ""
            raise DataError(f"{plan.stop}{see}")
        output.commit(manifest, plan.attempt)
        return manifest

    def claim(self, plan: Plan) -> Claim:
        return Claim(self.store.output, plan.manifest.job, plan.attempt)

    def tidying(self, plan: Plan, written: Iterable[Written]) -> Iterator[Task]:
        claim = self.claim(plan)
        if plan.was_claimed:  # An earlier try that is still running may have replaced a shard just now.
            yield from (_RecheckShards(claim, own) for own in _in_tasks(_receipts(written)))
        for staging in self._stagings():
            if not staging.is_local:
                yield from (_Delete(claim, staging, names) for names in _in_tasks(staging.sizes(deep=True)))

    def clean_up(self, claim: Claim, manifest: Manifest) -> None:
        if claim.holds():
            self.store.output.clean_up(manifest)
            for staging in self._stagings():
                staging.clear()
        for staging in self.job.shared_stagings:
            release_staging(staging, self.store.output.folder.url)

    def _stagings(self) -> set[Folder]:
        return {self.store.output.staging, self.job.staging or self.store.output.staging}
