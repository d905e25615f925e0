"""Evaluates `where` and a batch's budget on every sample of a dataset, once, when it is opened."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.columns import Ints
from tarloom.dataset.reader import Reader
from tarloom.errors import DataError
from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import MISSING
from tarloom.runtime.stats import Stats
from tarloom.samples.stored_choice import condition_on, holds
from tarloom.samples.stored_values import rows_with_values
from tarloom.samples.usage import check_usage, evaluate_setting
from tarloom.sources.settings import Needs
from tarloom.storage.read import in_order
from tarloom.wording import quote

_SHARDS_IN_FLIGHT = 4


class Choice(NamedTuple):
    counts: Ints
    """How many samples each shard gives."""
    rows: NDArray[np.uint32]
    """Their rows, shard after shard."""
    values: NDArray[np.float64]
    """What each takes of a budget, if there is one."""


def choose(reader: Reader, where: str | None, value: str | None) -> Choice:
    condition = None if where is None else condition_on(reader.manifest, where)
    cost = None if value is None else condition_on(reader.manifest, value, "batch_size")
    of_shard, numbers = partial(_of_shard, reader, condition, cost), range(len(reader.shards))
    counts, rows, values, total = [], [np.zeros(0, np.uint32)], [np.zeros(0)], Stats()
    for part, stats in (
        map(of_shard, numbers) if reader.folder.is_local else in_order(of_shard, numbers, _SHARDS_IN_FLIGHT)
    ):
        counts.append(len(part.rows))
        rows.append(part.rows)
        values.append(part.values)
        total.usage["where"].merge(stats.usage["where"])
    check_usage("where", total.usage["where"])
    return Choice(np.array(counts, np.int64), np.concatenate(rows), np.concatenate(values))


def _of_shard(
    reader: Reader, condition: Expression | None, cost: Expression | None, number: int
) -> tuple[Choice, Stats]:
    needs = Needs(frozenset(each.text for each in (condition, cost) if each))
    rows, values, stats = [np.zeros(0, np.uint32)], [np.zeros(0)], Stats()
    for samples in rows_with_values(reader, number, needs):
        chosen = samples.filter(holds(samples, condition, stats)) if condition else samples
        rows.append(chosen.numbers("position").astype(np.uint32))
        if cost and len(chosen):
            values.append(_costs(chosen, cost, stats))
    return Choice(np.array([sum(map(len, rows))]), np.concatenate(rows), np.concatenate(values)), stats


def _costs(samples: SampleBatch, cost: Expression, stats: Stats) -> NDArray[np.float64]:
    found = evaluate_setting(cost, samples, stats)
    found.raise_first_fault(samples)
    is_usable = [type(value) in (int, float) and 0 <= value < math.inf for value in found.values]
    if len(bad := np.flatnonzero(~columns.spread(is_usable, found.codes, bool))):
        id, value = columns.text(samples["id"][bad[0]].as_py()), found.values[found.codes[bad[0]]]
        what = "missing" if value is MISSING else quote(repr(value), 60)
        raise DataError(
            f"batch_size: in the sample {quote(id)}, {cost.text} is {what}, and not a number of at least 0. "
            "Leave such samples out with where."
        )
    return columns.spread(
        [value if ok else 0 for value, ok in zip(found.values, is_usable, strict=True)], found.codes, float
    )
