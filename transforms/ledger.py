"""The public handle that ties the transforms of one job together, and the context behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tarloom.fields.decodings import unoriented_fields
from tarloom.model import FieldInfo
from tarloom.runtime.workspace import Workspace, temporary_folder
from tarloom.sources.settings import Needs
from tarloom.sources.side_files import TableFile, side_files
from tarloom.specs import Limits
from tarloom.storage.folder import Folder
from tarloom.transaction.job import Job


@dataclass(frozen=True)
class JobContext:
    """What is known of a job before its graph is built. A user's own pipeline has the defaults."""

    job: Job = field(default_factory=Job)
    workspace: Workspace = field(default_factory=Workspace)
    side_files: Mapping[str, Sequence[TableFile]] = field(default_factory=dict)
    """Tables and id lists that are listed already, by their path in the config."""
    required: Needs = field(default_factory=Needs)
    """What the scan must find out for later steps."""
    optional: Needs = field(default_factory=Needs)
    reads_payloads: bool = True
    may_be_remote: bool = True
    has_user_steps: bool = True
    """If not, no step can ask for `Member` or `Sample` objects, and transforms hand on their batches as they are."""
    limits: Limits = field(default_factory=Limits)
    unoriented: frozenset[str] = frozenset()
    """The `unoriented_fields` of the dataset that the job changes."""

    def changing(self, fields: Mapping[str, FieldInfo], has_map: bool) -> "JobContext":
        """Return the context for a change to a dataset with these fields. It decodes as the dataset's readers do."""
        unoriented = unoriented_fields(fields)
        # Only a checked picture says how it is decoded, and a `map` would get any other upright.
        needs = Needs(types=frozenset(["image"] if has_map and unoriented else []))
        return replace(self, unoriented=unoriented, optional=self.optional.union(needs))


class Ledger:
    """Give one ledger to every transform of a job, and the manifest has all counts, skips and rejects.

    Each `WriteShards` accounts for the transforms that lead to it. A ledger has no public attributes.
    """

    def __init__(self) -> None:
        self._context = JobContext()

    def __reduce__(self) -> Any:
        raise TypeError("A Ledger belongs to the graph. Do not use it inside a DoFn.")


def ledger_with(context: JobContext) -> Ledger:
    ledger = Ledger()
    ledger._context = context
    return ledger


def context_of(ledger: Ledger) -> JobContext:
    return ledger._context


def listed_files(
    ledger: Ledger | None, path: str, options: Mapping[str, Any] | None, what: str, *, may_lack: bool = False
) -> Sequence[TableFile]:
    """Return the files of a table or an id list, as the job has listed them. For a user's pipeline, list them now."""
    listed = context_of(ledger).side_files.get(path) if ledger else None
    return side_files(path, dict(options or {}), what, may_lack=may_lack) if listed is None else listed


def own_staging(ledger: Ledger | None) -> Folder | None:
    """Make a local staging folder for a transform in a user's pipeline. A job has one already."""
    return None if ledger and context_of(ledger).workspace.staging else temporary_folder()
