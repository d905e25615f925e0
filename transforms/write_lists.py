"""The part of a write that lists the samples which are not written: `rejects/` and `duplicates/`."""

from collections.abc import Iterator

from apache_beam.pvalue import AsSingleton, PCollection

from tarloom.batches import Batch
from tarloom.runtime.shuffle import Keyed, partitions_of
from tarloom.samples.dedupe import duplicate_lines
from tarloom.samples.rejects import RejectBatch, published_lines
from tarloom.transaction.begin import WriteContext
from tarloom.transaction.steps import WrittenList, write_list
from tarloom.transforms.branch import Branch
from tarloom.transforms.shuffle import Gather, flatten, group_by_key
from tarloom.transforms.step import Step


def write_lists(output: str, context: AsSingleton, branch: Branch) -> PCollection[WrittenList]:
    """Write the files that the plan names. `output` is the URL of the dataset."""
    rejects = flatten("Rejects", [each for posting in branch.postings for each in posting.rejects])
    sent = branch.apply(rejects, "SendRejects", _SendRejectsFn(), Keyed, context)
    if parts := [each for posting in branch.postings for each in posting.duplicates]:
        duplicates = flatten("Duplicates", parts)
        sent += branch.apply(duplicates, "SendDuplicates", _SendDuplicatesFn(), Keyed, context)
    return branch.apply(group_by_key("File", *sent), "WriteRejects", _WriteFn(output), WrittenList, context)[0]


class _SendRejectsFn(Step):
    def process(self, rejects: RejectBatch, context: WriteContext) -> list[Keyed]:
        if not context.reject_files:
            return []  # There is nothing to commit.
        return self.send(rejects, partitions_of(rejects["id"], len(context.reject_files)))


class _SendDuplicatesFn(Step):
    def process(self, duplicates: Batch, context: WriteContext) -> list[Keyed]:
        if not context.duplicate_files:
            return []  # The job stops.
        files = partitions_of(duplicates["id"], len(context.duplicate_files))
        return self.send(duplicate_lines(duplicates), len(context.reject_files) + files)


class _WriteFn(Gather):
    sides = (Batch,)

    def __init__(self, output: str) -> None:
        self._output = output

    def gathered(self, rows: Batch, context: WriteContext) -> Iterator[WrittenList]:
        number, lines = int(self.key), rows["line"].to_pylist()
        if number < len(context.reject_files):
            lines = published_lines(lines, self._output)
        yield write_list(context, number, lines)
