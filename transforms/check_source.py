"""Validation within one of a job's `sources`."""

from collections.abc import Iterator, Sequence

from tarloom.batches import SampleBatch
from tarloom.errors import ConfigError
from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import SOURCE, FieldPath
from tarloom.fields.spec import Fields
from tarloom.samples.mixing import with_source
from tarloom.samples.validate import Validator
from tarloom.transforms.account import Samples
from tarloom.transforms.branch import Branch
from tarloom.transforms.gather_lists import gather_lists
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.step import Step, Transform


class CheckSource(Transform[Samples, Samples]):
    """Gives samples their source, and a fault if they do not fit `fields`.

    They are rejected only after the sources are mixed, since the job's own id lists come before validation.
    """

    def __init__(self, name: str, fields: Fields, unused_keys: Sequence[str], ledger: Ledger) -> None:
        super().__init__()
        self._name, self._fields, self._unused_keys, self._ledger = name, fields, unused_keys, ledger

    def expand(self, samples: Samples) -> Samples:
        branch = Branch(samples, self._ledger)
        branch.posting.fields = self._fields
        paths = (path for text in branch.context.required.expressions for path in Expression(text).paths)
        check = _CheckFn(self._name, self._fields, self._unused_keys, any(path.names[0] == SOURCE for path in paths))
        batches = gather_lists(branch.input(SampleBatch), self._fields, None, branch)  # Only a job has sources.
        return branch.output(SampleBatch, *branch.apply(batches, "Check", check, SampleBatch))


class _CheckFn(Step):
    def __init__(self, name: str, fields: Fields, unused_keys: Sequence[str], is_name_read: bool) -> None:
        self._name, self._fields, self._unused_keys, self._is_name_read = name, fields, unused_keys, is_name_read

    def start(self) -> None:
        self._validator = Validator(self._fields)
        for key in self._unused_keys:
            self.stats.warn(f"The config of the source {self._name} has {key}, which a source does not take")

    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        if self._is_name_read and any(FieldPath((SOURCE,)).length_in(*kind) for kind in samples.members.kinds[1]):
            raise ConfigError(
                f"An expression reads source, which may mean the name {self._name} or a field of that source. "
                "Give the field another name under fields, as in origin: {from: source.txt}, or leave it out there."
            )
        yield from filter(None, self._validator.validate(with_source(samples, self._name), self.stats))
