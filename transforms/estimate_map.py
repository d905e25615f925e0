"""`MapSamples` in a dry run: maps a few samples, and estimates the results of the others."""

import itertools
from collections.abc import Iterable, Iterator

from apache_beam.pvalue import AsIter, PCollection

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.runtime.shuffle import Keyed
from tarloom.samples.loading import load
from tarloom.samples.map.apply import apply_results
from tarloom.samples.map.caller import Caller, Function, Replies
from tarloom.samples.map.checkpoints import Checkpoint, Checkpoints
from tarloom.samples.map.estimate import Trial, choose_trial
from tarloom.transforms.branch import Branch
from tarloom.transforms.shuffle import Gather, group_by_key
from tarloom.transforms.step import Step
from tarloom.wording import plural


def estimate_map(
    samples: PCollection[SampleBatch], function: Function, checkpoints: Checkpoints, branch: Branch
) -> PCollection[SampleBatch]:
    (sent,) = branch.apply(samples, "Choose", _ChooseFn(), Keyed)
    (trials,) = branch.apply(group_by_key("Trial", sent), "Try", _TryFn(function, checkpoints), Trial)
    estimate_fn = _EstimateFn(branch.context.required.types)
    return branch.apply(samples, "Estimate", estimate_fn, SampleBatch, AsIter(trials))[0]


class _ChooseFn(Step):
    def process(self, samples: SampleBatch) -> Iterator[Keyed]:
        yield self.send_whole("trial", choose_trial(samples))


class _TryFn(Gather):
    sides = (SampleBatch,)

    def __init__(self, function: Function, checkpoints: Checkpoints) -> None:
        self._function, self._checkpoints = function, checkpoints

    def gathered(self, chosen: SampleBatch) -> Iterator[Trial]:
        samples, options = choose_trial(chosen), self._function.options
        caller, replies, checkpoint = Caller.of(self._function), Replies(), Checkpoint()  # In one worker only.
        loaded = load(samples, options)
        while batch := list(itertools.islice(loaded, options.batch_size or 1)):
            caller.submit(batch, replies)
            checkpoint.outcomes += map(checkpoint.take_payloads, caller.wait(replies).outcomes)
        self._checkpoints.store("trial", 0, checkpoint)
        ids = columns.to_texts(samples["id"])
        self.stats.warn(f"Counts and sizes are estimates, since map ran on only {plural(len(ids), 'sample')}")
        for id, outcome in zip(ids, checkpoint.outcomes, strict=True):
            if isinstance(outcome, str):
                self.stats.warn("In the dry run, map failed for", f"{id}: {outcome}")
        yield Trial(samples, checkpoint)


class _EstimateFn(Step):
    def __init__(self, inferred_types: frozenset[str]) -> None:
        self._inferred_types = inferred_types

    def process(self, samples: SampleBatch, trials: Iterable[Trial]) -> Iterator[SampleBatch]:
        (trial,) = trials
        yield apply_results(samples, trial.estimate(samples), self._inferred_types, self.stats)
