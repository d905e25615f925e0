"""Makes lists of numbered members, before they are validated."""

from collections.abc import Iterator

from apache_beam.pvalue import PCollection

from tarloom.batches import SampleBatch
from tarloom.fields.spec import Fields
from tarloom.samples.lists import with_lists
from tarloom.sources.settings import FieldRules
from tarloom.storage.folder import Folder
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger, own_staging
from tarloom.transforms.step import Step


def staging_for_lists(fields: Fields, ledger: Ledger | None) -> Folder | None:
    return own_staging(ledger) if any(spec.is_list for spec in fields.values()) else None


def gather_lists(
    samples: PCollection[SampleBatch], fields: Fields, spare_staging: Folder | None, branch: Branch
) -> PCollection[SampleBatch]:
    """`spare_staging` is from `staging_for_lists`, and is used if the job has none."""
    if not any(spec.is_list for spec in fields.values()):
        return samples
    staging = branch.context.workspace.staging or next(iter(branch.stagings), None)
    if staging is None:
        staging = branch.posting.staging = spare_staging
    assert staging is not None
    return branch.apply(samples, "GatherLists", _GatherFn(fields, staging, branch), SampleBatch)[0]


class _GatherFn(Step):
    def __init__(self, fields: Fields, staging: Folder, branch: Branch) -> None:
        context = branch.context
        self._fields, self._staging = fields, staging
        self._scanning = context.required.union(context.optional), context.limits, context.unoriented

    def start(self) -> None:
        self._rules = FieldRules(self._fields, *self._scanning)

    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        return with_lists(samples, self._fields, self._rules, self._staging)
