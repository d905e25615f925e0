"""Finds the split that `split_from` names already at validation, since a rejected sample never gets as far."""

import numpy as np
import pyarrow.compute as pc

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.expressions.evaluate import evaluate
from tarloom.expressions.expression import Expression
from tarloom.fields.spec import Fields, FieldSpec
from tarloom.names import key_text
from tarloom.runtime.fates import Fates
from tarloom.sources.settings import value_sources
from tarloom.specs import SplitFrom


def with_foreseen_splits(samples: SampleBatch, split_from: SplitFrom, fields: Fields, fates: Fates) -> SampleBatch:
    """Return the samples with the split that `split_from` names. Those without a value keep theirs."""
    splits = samples["split"].cast(columns.BINARY)
    # A field that is made from another's value does not exist yet in a sample that is rejected.
    sources = value_sources(fields.get(split_from.value.lower()) or FieldSpec())
    for expression in reversed([Expression(split_from.value, "split_from"), *sources]):
        found = evaluate(expression, samples)
        texts = (key_text(value) or None for value in found.values)
        names = columns.from_texts(text and split_from.split_for(text) for text in texts).take(found.codes)
        splits = columns.replaced(splits, np.flatnonzero(columns.is_set(names)), names.drop_null())
    is_renamed = pc.not_equal(samples["split"].cast(columns.BINARY), splits).fill_null(False)
    fates.count(samples.filter(columns.to_mask(is_renamed)), "renamed")
    return samples.with_columns(split=splits)
