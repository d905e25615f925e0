"""For a dry run: a few samples are mapped, and the others are taken to fare as those did."""

from dataclasses import dataclass, replace

import numpy as np

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.samples.loading import kinds_of
from tarloom.samples.map.checkpoints import Checkpoint
from tarloom.samples.map.results import Outcome, Result

TRIAL_SIZE = 16


def choose_trial(samples: SampleBatch) -> SampleBatch:
    """Return the few samples with the lowest hashes: an even draw, whose result is the same if it is made in parts."""
    return samples.take(np.argsort(columns.hashes(samples["id"]), kind="stable")[:TRIAL_SIZE])


@dataclass(frozen=True)
class Trial:
    ids: list[str]
    checkpoint: Checkpoint

    def estimate(self, samples: SampleBatch) -> Checkpoint:
        """Return an outcome for each sample: its own if it was in the trial, and else one like another's."""
        known = dict(zip(self.ids, self.checkpoint.outcomes, strict=True))
        # One failure among so few would stand for more than `max_rejected`. It counts for all only if all failed.
        models: list[Outcome] = [outcome for outcome in known.values() if not isinstance(outcome, str)]
        models = models or self.checkpoint.outcomes
        fields, starts = [kind.field for kind in kinds_of(samples.members)], samples.starts.tolist()
        choices = (columns.mixed(columns.hashes(samples["id"])) % np.uint64(len(models))).tolist()
        outcomes = []
        for row, (id, choice) in enumerate(zip(columns.to_texts(samples["id"]), choices, strict=True)):
            own = [field for field in fields[starts[row] : starts[row + 1]] if field]
            # That a few were all dropped does not show that nothing would be written.
            model = models[choice] if any(models) else [Result(None, None, [*own])]
            outcomes.append(_like(known[id], None, own) if id in known else _like(model, id, own))
        return replace(self.checkpoint, outcomes=outcomes)


def _like(model: Outcome, id: str | None, fields: list[str]) -> Outcome:
    """Return the outcome for a sample with these fields. With its `id`, new ids are made from that."""
    if isinstance(model, str):
        return model
    results = []
    for number, result in enumerate(model):
        members = [member for member in result.members if not isinstance(member, str) or member in fields]
        results.append(Result(f"{id}_{number}" if id and result.id else result.id, result.split, members or [*fields]))
    return results
