"""Notes which names of an expression the samples have. One that no sample has is a mistake in it."""

from collections.abc import Collection, Iterable

import numpy as np

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.errors import ConfigError
from tarloom.expressions.evaluate import Evaluated, evaluate
from tarloom.expressions.expression import Expression
from tarloom.expressions.inputs import is_sample_column, members_at
from tarloom.expressions.paths import FieldPath
from tarloom.model import Fault
from tarloom.names import key_text
from tarloom.runtime.stats import FieldUsage, Stats
from tarloom.wording import quote, quote_some, suggestion


def evaluate_setting(expression: Expression, samples: SampleBatch, stats: Stats) -> Evaluated:
    """Evaluate a job's expression, and note its names under its setting."""
    found = evaluate(expression, samples)
    stats.usage[expression.key].merge(field_usage(expression.paths, samples, found.seen))
    return found


def evaluate_keys(expression: Expression, samples: SampleBatch, stats: Stats) -> Evaluated:
    """Like `evaluate_setting`, but each value is a key as text, or None. A list or an object is a fault."""
    found = evaluate_setting(expression, samples, stats)
    for code, value in enumerate(found.values):
        if isinstance(value, list | tuple | dict):
            detail = f"expected text or a number in {expression.text}, found {quote(repr(value), 60)}"
            found.faults[code] = Fault("bad_value", f"{expression.key}: {detail}")
    return found._replace(values=[key_text(value) or None for value in found.values])


def field_usage(paths: Iterable[FieldPath], samples: SampleBatch, seen: Collection[FieldPath]) -> FieldUsage:
    """`seen` are the paths that some of these samples have. Samples with faults do not show that one is lacking."""
    usage = FieldUsage(fields={field for field, _ in samples.members.kinds[1] if field})
    has_sound = not samples.is_faulty.all()
    for path in paths:
        if path in seen:
            usage.sightings[str(path)] = 1
        elif has_sound and not (is_sample_column(path, samples) and not path.names[1:]):
            usage.sightings[str(path)] += 0
            usage.keys |= _keys_beside(path, samples)
    return usage


def _keys_beside(path: FieldPath, samples: SampleBatch) -> set[str]:
    """Return the paths of the keys that the path's field is known to have in one sample."""
    rows, lengths = members_at(path, samples)
    first = np.flatnonzero(rows >= 0)[:1]
    if not len(first):
        return set()
    field, (_, (value,)) = ".".join(path.names[: lengths[first[0]]]), samples.members.values(rows[first])
    # Of a member in a chunk, the scan has kept only the keys that expressions name.
    is_whole = isinstance(value, dict) and columns.is_set(samples.members["data"])[rows[first[0]]]
    return {f"{field}.{key}" for key in value} if is_whole else set()


def has_field_of(path: str, fields: Iterable[str]) -> bool:
    """Return whether the path starts at one of these fields."""
    start = FieldPath(tuple(path.partition("[")[0].split(".")))
    return any(start.length_in(field, field.rpartition(".")[2]) for field in fields)


def check_usage(setting: str, usage: FieldUsage) -> None:
    """Raise if no sample has one of the paths."""
    if not usage.unknown_paths:
        return
    path, fields, keys = usage.unknown_paths[0], sorted(usage.fields), sorted(usage.keys)
    if not has_field_of(path, fields):
        raise ConfigError(
            f"{setting}: no sample has the field in {quote(path)}.{suggestion(path.split('.')[0], fields)} "
            f"The fields are {quote_some(fields, 20)}."
        )
    known = f"{suggestion(path, keys)} There are {quote_some(keys, 20)}." if keys else " Check its keys."
    raise ConfigError(f"{setting}: no sample has {quote(path)}.{known}")
