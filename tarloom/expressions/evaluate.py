"""Evaluates expressions on a batch of samples, from what the scan found.

An expression runs in Python once for each distinct combination of its inputs. Those come from JSON and have no fixed
type, so they keep Python's rules for comparing. A condition runs on columns wherever that gives the same answer.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.columns import Ints
from tarloom.expressions.expression import Expression, is_true
from tarloom.expressions.inputs import Input, input_at, members_at
from tarloom.expressions.paths import FieldPath
from tarloom.expressions.vectorized import truth_on_columns

__all__ = ["Evaluated", "evaluate", "evaluate_condition", "members_at"]


class Evaluated(NamedTuple):
    codes: Ints
    """For each sample, its place in the lists below."""
    values: list[Any]
    doubts: dict[str, list[int]]
    """The codes in which each part of the expression was missing or of the wrong type."""

    def each(self) -> list[Any]:
        """Return each sample's value."""
        return [self.values[code] for code in self.codes.tolist()]


def evaluate(expression: Expression, samples: SampleBatch) -> Evaluated:
    return _in_python(expression, _inputs(expression, samples), np.arange(len(samples)))


def evaluate_condition(expression: Expression, samples: SampleBatch) -> Evaluated:
    """Like `evaluate`, but each value is only whether the expression is true."""
    inputs = _inputs(expression, samples)
    truth, is_settled = truth_on_columns(expression.tree, inputs, len(samples))
    rest = _in_python(expression, inputs, np.flatnonzero(~is_settled))
    codes = len(rest.values) + truth.astype(np.int64)
    codes[~is_settled] = rest.codes
    return Evaluated(codes, [*map(is_true, rest.values), False, True], rest.doubts)


def _inputs(expression: Expression, samples: SampleBatch) -> dict[FieldPath, Input]:
    return {path: input_at(path, samples) for path in dict.fromkeys(expression.paths)}


def _in_python(expression: Expression, inputs: Mapping[FieldPath, Input], rows: Ints) -> Evaluated:
    codes, count = columns.codes_of(np.zeros(len(rows), np.int64), *(own[rows] for own, _ in inputs.values()))
    first = rows[columns.first_rows(codes, count)]
    by_path = {path: [values[code] for code in own[first].tolist()] for path, (own, values) in inputs.items()}
    found = Evaluated(codes, [], {})
    doubts: set[str] = set()

    def lookup(path: FieldPath) -> Any:
        return by_path[path][len(found.values)]

    for code in range(count):
        found.values.append(expression.evaluate(lookup, doubts))
        while doubts:
            found.doubts.setdefault(doubts.pop(), []).append(code)
    return found
