"""Writes a list of shards as a brace pattern, as shells, webdataset and open_clip expand it."""

import re
from collections.abc import Sequence

_NUMBER = re.compile(r"([0-9]+)")


def brace_patterns(names: Sequence[str]) -> list[str]:
    """Return a pattern for each run of names that count up, such as `train-{000..011}.tar`."""
    patterns, first = [], 0
    while first < len(names):
        pieces = _NUMBER.split(names[first])
        length, place = max(((_run_length(names, first, at), at) for at in range(1, len(pieces), 2)), default=(1, 0))
        if length > 1:
            pieces[place] = f"{{{pieces[place]}..{_plus(pieces[place], length - 1)}}}"
        patterns.append("".join(pieces))
        first += length
    return patterns


def _plus(number: str, more: int) -> str:
    return str(int(number) + more).zfill(len(number))


def _run_length(names: Sequence[str], first: int, place: int) -> int:
    """Return how many names from `first` differ only in that the number at `place` counts up."""
    pieces, length = _NUMBER.split(names[first]), 1
    before, number, after = "".join(pieces[:place]), pieces[place], "".join(pieces[place + 1 :])
    while first + length < len(names) and names[first + length] == before + _plus(number, length) + after:
        if len(number) > 1 and number[0] == "0" and len(_plus(number, length)) > len(number):
            break  # A shell would pad all of the range to the longer number.
        length += 1
    return length
