"""Gives each sample its bucket. A shard holds one bucket of one split."""

import bisect
import contextlib
import json
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.columns import Ints
from tarloom.errors import DataError
from tarloom.expressions.evaluate import Evaluated
from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import MISSING
from tarloom.expressions.texts import NoValue, as_number
from tarloom.model import Fault, Rejection, Shard
from tarloom.names import key_text
from tarloom.runtime.stats import Stats
from tarloom.samples.usage import evaluate_setting
from tarloom.specs.buckets import MAX_BUCKETS, BucketSpec
from tarloom.wording import quote

BucketKey = str
"""A JSON list with a part for each entry of `bucket_by`: the value, or the number of its interval."""

_SETTING = "output.bucket_by"
_MAX_PART_LENGTH = 1000


class Bucketer:
    def __init__(self, specs: Sequence[BucketSpec]) -> None:
        self._specs = specs
        self._expressions = [Expression(spec.value, _SETTING) for spec in specs]
        self._seen: set[BucketKey] = set()

    def assign(self, samples: SampleBatch, stats: Stats) -> SampleBatch:
        """Add the column `bucket`. A sample whose value can name no bucket gets a fault."""
        part_columns = []
        for spec, expression in zip(self._specs, self._expressions, strict=True):
            codes, parts, faults = _parts_of(evaluate_setting(expression, samples, stats), spec, expression)
            samples = samples.with_faults_by_code(np.arange(len(samples)), codes, faults)
            part_columns.append(columns.from_texts(parts).take(codes))
        codes, combinations = columns.distinct(*part_columns)
        keys = [f"[{b','.join(parts).decode()}]" for parts in combinations]
        # One worker's count is enough to refuse, which spares the shuffle of a group for each sample.
        self._seen.update(keys[code] for code in np.unique(codes[~samples.is_faulty]).tolist())
        check_bucket_count(self._seen)
        return samples.with_columns(bucket=columns.from_texts(keys).take(codes))


def _parts_of(evaluated: Evaluated, spec: BucketSpec, value: Expression) -> tuple[Ints, list[str], dict[int, Fault]]:
    """Return a code for each sample, each code's part of a key, and the faults of the codes that have none."""
    codes, values, doubts = evaluated.codes, evaluated.values, evaluated.doubts
    reasons = {code: doubt for doubt, own in sorted(doubts.items()) for code in own}
    parts, faults = [""] * len(values), {}
    for code, found in enumerate(values):
        try:
            if found is MISSING or found is None:
                why = f": {reasons[code]}" if code in reasons and reasons[code] != f"{value.text} was missing" else ""
                raise Rejection("missing_field", f"to choose the bucket, found no value{why}")
            parts[code] = str(_interval_number(found, spec.edges)) if spec.edges else _as_json(found)
        except Rejection as rejection:
            faults[code] = Fault(rejection.fault.reason, f"expected {value.text} {rejection.fault.detail}")
    return codes, parts, faults | evaluated.faults


def _interval_number(value: Any, edges: list[float]) -> int:
    with contextlib.suppress(NoValue, ValueError):
        value = as_number(value)
    if type(value) not in (int, float) or (isinstance(value, float) and math.isnan(value)):
        raise Rejection("bad_payload", f"to be a number for its edges, found {_shown(value)}")
    return bisect.bisect_right(edges, value)


def _as_json(value: Any) -> str:
    text = json.dumps(_normalized(value))
    if len(text) > _MAX_PART_LENGTH:
        raise Rejection("too_large", f"to be short enough to name a bucket, found {_shown(value)}")
    return text


def _normalized(value: Any) -> Any:
    """Return the value in the one form that all equal values have, so that 7.0 is 7."""
    if isinstance(value, list | tuple):
        return list(map(_normalized, value))
    if isinstance(value, str):  # A receipt cannot hold text that is not Unicode, such as that of a Latin-1 name.
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict | complex) or (isinstance(value, float) and not math.isfinite(value)):
        raise Rejection("bad_payload", f"to be text, a finite number or a list for a bucket, found {_shown(value)}")
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value


def _shown(value: Any) -> str:
    return quote(value if isinstance(value, str) else repr(value), 60)


def check_bucket_count(keys: Collection[BucketKey]) -> None:
    if len(keys) > MAX_BUCKETS:
        raise DataError(
            f"output.bucket_by gives over {MAX_BUCKETS:,} buckets, and each needs shards of its own. "
            "Give it edges, as in {value: wav.duration, edges: [2, 5, 10]}, or a coarser value."
        )


def bucket_order(key: BucketKey) -> Any:
    """Sort numbers by size, then texts, then lists."""

    def rank(value: Any) -> tuple[int, Any]:
        if isinstance(value, list):
            return 4, list(map(rank, value))
        return (type(None), bool, int, str).index(int if type(value) is float else type(value)), value

    return rank(json.loads(key))


def bucket_label(key: BucketKey, specs: Sequence[BucketSpec]) -> Any:
    """Return the bucket as the manifest has it."""
    parts = zip(json.loads(key), specs, strict=True)
    labels = [_interval(part, spec.edges) if spec.edges else part for part, spec in parts]
    return labels if len(labels) > 1 else labels[0]


def _interval(number: int, edges: list[float]) -> str:
    low = f"[{key_text(edges[number - 1])}" if number else "(-inf"
    return f"{low}, {key_text(edges[number]) if number < len(edges) else 'inf'})"


def bucket_counts(shards: Iterable[Shard]) -> dict[str, int]:
    """Return the samples in each bucket, over all splits, by the bucket as text."""
    counts = Counter[str]()
    for shard in shards:
        if shard.bucket is not None:
            is_text = isinstance(shard.bucket, str)
            counts[shard.bucket if is_text else json.dumps(shard.bucket, ensure_ascii=False)] += shard.samples
    return counts
