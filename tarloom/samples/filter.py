"""Keeps samples by an expression or by lists of ids."""

from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.columns import Array
from tarloom.expressions.evaluate import evaluate_condition
from tarloom.expressions.expression import Expression, is_true
from tarloom.expressions.inputs import is_sample_column
from tarloom.expressions.paths import FieldPath
from tarloom.runtime.stats import FieldUsage, Stats


def field_usage(paths: Iterable[FieldPath], samples: SampleBatch) -> FieldUsage:
    """Note which fields of an expression these samples have. One that no sample has is a mistake in it."""
    kinds, usage = [kind for kind in samples.members.kinds[1] if kind[0]], FieldUsage()
    for path in paths:
        if not is_sample_column(path, samples) and len(samples):
            usage.sightings[str(path)] = any(path.length_in(*kind) for kind in kinds)
    usage.fields = {field for field, _ in kinds}
    return usage


def filter_by_expression(samples: SampleBatch, expression: Expression, stats: Stats) -> SampleBatch:
    """Keep the samples for which the expression is true, and those with a fault, to be rejected."""
    stats.filter_usage.merge(field_usage(expression.paths, samples))
    found, is_faulty = evaluate_condition(expression, samples), samples.is_faulty
    counts = np.bincount(found.codes[~is_faulty], minlength=len(found.values))
    for doubt, codes in found.doubts.items():
        if count := int(counts[codes].sum()):
            stats.filter_doubts[doubt] += count
    is_kept = is_faulty | columns.spread(list(map(is_true, found.values)), found.codes, bool)
    stats.filter_out(samples.filter(~is_kept), "filter")
    return samples.filter(is_kept)


def filter_by_ids(samples: SampleBatch | None, lists: dict[str, Array], stats: Stats) -> SampleBatch | None:
    """Apply `drop_ids` and then `keep_ids`, as far as `lists` has them. All belong to one partition."""
    ids = samples["id"] if samples else columns.binary(())
    for key, listed in lists.items():
        unknown = pc.unique(listed.filter(pc.invert(pc.is_in(listed, ids))))
        if len(unknown):
            stats.unknown_ids[key].add_column(unknown)
    for key in ("drop_ids", "keep_ids"):
        if samples and key in lists:
            is_kept = columns.to_mask(pc.is_in(samples["id"], lists[key])) == (key == "keep_ids")
            stats.filter_out(samples.filter(~is_kept), key)
            samples = samples.filter(is_kept)
    return samples
