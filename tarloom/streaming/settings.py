"""Checks the arguments that `stream` and `StreamingDataset` share."""

import math
import numbers
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter, ValidationError

from tarloom.errors import ConfigError
from tarloom.specs.base import Size

Location = str | os.PathLike[str]
Output = Location | Mapping[str, float] | Mapping[os.PathLike[str], float]
"""A dataset, or several with their weights."""
Version = int | str | Mapping[str, int | str] | None
"""For a mix, by the names of its datasets."""
BatchSize = int | Mapping[str, Any] | None


class Budget(NamedTuple):
    """A batch ends where the sum of the expression `value` over its samples would exceed `total`."""

    value: str
    total: float


class Settings(NamedTuple):
    split: str | None
    shuffle: int | None
    where: str | None
    batch_size: int | None
    budget: Budget | None
    drop_last: bool
    readers: int | None
    fields: frozenset[str] | None
    decode: bool
    allow_pickle: bool
    cache_dir: str | None
    cache_size: int | None

    @classmethod
    def checked(
        cls,
        *,
        split: str | None,
        shuffle: int | None,
        where: str | None,
        batch_size: BatchSize,
        drop_last: bool | None,
        readers: int | None,
        fields: Iterable[str] | None,
        decode: bool,
        allow_pickle: bool,
        cache_dir: Location | None,
        cache_size: int | str | None,
    ) -> Self:
        if shuffle is True:
            raise ConfigError("Give shuffle a seed, such as 7, so that all ranks and a resumed run have one order.")
        shuffle = None if shuffle is None or shuffle is False else whole_number("shuffle", shuffle, None)
        if not isinstance(where, str | None):
            raise ConfigError(f'where is an expression, such as "meta.score > 0.3", not {where!r}.')
        if not isinstance(drop_last, bool | None):
            raise ConfigError(f"drop_last is True, False or None, not {drop_last!r}.")
        if cache_size is not None and cache_dir is None:
            raise ConfigError("cache_size needs cache_dir.")
        budget = _budget(batch_size) if isinstance(batch_size, Mapping) else None
        return cls(
            split=split,
            shuffle=shuffle,
            where=where,
            batch_size=None if budget or batch_size is None else whole_number("batch_size", batch_size, 1),
            budget=budget,
            drop_last=shuffle is not None if drop_last is None else drop_last,
            readers=None if readers is None else whole_number("readers", readers, 1),
            fields=None if fields is None else frozenset([fields] if isinstance(fields, str) else fields),
            decode=decode,
            allow_pickle=allow_pickle,
            cache_dir=None if cache_dir is None else os.fspath(cache_dir),
            cache_size=None if cache_size is None else _cache_size(cache_size),
        )

    def seed(self, purpose: str) -> str | None:
        return None if self.shuffle is None else f"stream {self.shuffle} {purpose}"


def _budget(given: Mapping[str, Any]) -> Budget:
    if given.keys() != {"value", "total"} or not isinstance(given["value"], str):
        raise ConfigError(f'As a budget, batch_size is like {{"value": "wav.duration", "total": 200}}, not {given!r}.')
    return Budget(given["value"], positive_number("The total of batch_size", given["total"]))


def _cache_size(given: int | str) -> int:
    try:
        return int(TypeAdapter(Size).validate_python(given))
    except ValidationError:
        raise ConfigError(f'cache_size is a number of bytes or a size such as "200GB", not {given!r}.') from None


def positive_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ConfigError(f"{name} must be a number over 0, not {value!r}.")
    return float(value)


def whole_number(name: str, value: Any, minimum: int | None = 0) -> int:
    """Check an argument. numpy's and PyTorch's integers pass too."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or (minimum is not None and number < minimum):
        at_least = "" if minimum is None else f" of at least {minimum}"
        raise ConfigError(f"{name} must be a whole number{at_least}, not {value!r}.")
    return number


def check_rank(rank: int, world_size: int) -> tuple[int, int]:
    rank, world_size = whole_number("rank", rank), whole_number("world_size", world_size, 1)
    if rank >= world_size:
        raise ConfigError(f"There is no rank {rank} with a world_size of {world_size}. Ranks count from 0.")
    return rank, world_size
