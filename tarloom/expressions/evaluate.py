"""Evaluates expressions on a batch of samples, from what the scan found.

Columns are gathered with Arrow, and the expression runs once for each distinct combination of its inputs. Those come
from JSON and have no fixed type, so they keep Python's rules for comparing.
"""

from typing import Any, NamedTuple

import numpy as np

from tarloom import columns, packing
from tarloom.batches import SampleBatch
from tarloom.columns import Ints
from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import MISSING, FieldPath
from tarloom.model import DEFAULT_SPLIT


class Evaluated(NamedTuple):
    codes: Ints
    """For each sample, its place in the lists below."""
    values: list[Any]
    doubts: dict[str, list[int]]
    """The codes in which each part of the expression was missing or of the wrong type."""

    def each(self) -> list[Any]:
        """Return each sample's value."""
        return [self.values[code] for code in self.codes.tolist()]


def members_at(path: FieldPath, samples: SampleBatch) -> tuple[Ints, Ints]:
    """Return the row of the member that the path starts at in each sample, or -1, and how many names spell it."""
    codes, kinds = samples.members.kinds
    lengths = [path.length_in(*kind) for kind in kinds]
    rows, found = np.full(len(samples), -1), np.zeros(len(samples), np.int64)
    for length in sorted(set(lengths) - {0}):
        own = samples.first_member(columns.spread(lengths, codes) == length)
        rows[own >= 0], found[own >= 0] = own[own >= 0], length
    return rows, found


def _values_at(path: FieldPath, samples: SampleBatch) -> tuple[Ints, list[Any]]:
    if path.is_built_in:
        codes, found = columns.distinct(samples[path.names[0]])
        default = DEFAULT_SPLIT if path.names[0] == "split" else ""
        return codes, [path.value_in_text(columns.text(text) if text else default) for (text,) in found]
    rows, lengths = members_at(path, samples)
    sizes = columns.at(samples.members.numbers("size"), rows, 0) * ("size" in path.names)
    parts = (columns.taken(samples.members[name], rows) for name in ("facts", "value", "data"))
    codes, found = columns.distinct(lengths, sizes, *parts)
    return codes, [
        path.value_in_member(length, size, packing.unpack_facts_with_value(facts, value, data)) if length else MISSING
        for length, size, facts, value, data in found
    ]


def evaluate(expression: Expression, samples: SampleBatch) -> Evaluated:
    paths = list(dict.fromkeys(expression.paths))
    inputs = [_values_at(path, samples) for path in paths]
    codes, count = columns.codes_of(np.zeros(len(samples), np.int64), *(own for own, _ in inputs))
    rows = columns.first_rows(codes, count)
    by_path = {
        path: [values[code] for code in own[rows].tolist()] for path, (own, values) in zip(paths, inputs, strict=True)
    }
    found = Evaluated(codes, [], {})
    doubts: set[str] = set()

    def lookup(path: FieldPath) -> Any:
        return by_path[path][len(found.values)]

    for code in range(count):
        found.values.append(expression.evaluate(lookup, doubts))
        while doubts:
            found.doubts.setdefault(doubts.pop(), []).append(code)
    return found
