"""Holds the facts of a payload against its field's dtype, shape and other keys."""

from collections.abc import Sequence
from typing import Any

from tarloom.model import Facts, Rejection
from tarloom.specs import ArraySpec, FieldSpec
from tarloom.wording import printable, quote, quote_some

Sizes = dict[str, tuple[int, str]]
"""Each named size of a sample, and the field that set it."""


def has_constraints(spec: FieldSpec) -> bool:
    return bool(spec.dtype) or spec.shape is not None or spec.type in ("npz", "audio")


def check_constraints(name: str, spec: FieldSpec, facts: Facts, sizes: Sizes) -> None:
    """Raise `Rejection` if the facts do not fit the spec. Named sizes are checked against `sizes`, or added to it."""
    if facts.type == "npz":
        for array, about in facts.value.items():
            _check_array(f"{name}[{quote(array)}]", spec, about["dtype"], about["shape"], sizes)
        for array, array_spec in (spec.arrays or {}).items():
            if array not in facts.value:
                raise Rejection(
                    "bad_payload", f"{name}: expected array {quote(array)}, found {quote_some(facts.value)}"
                )
            about = facts.value[array]
            _check_array(f"{name}[{quote(array)}]", array_spec, about["dtype"], about["shape"], sizes)
    elif facts.type == "audio":
        _check_audio(name, spec, facts.value)
    else:
        _check_array(name, spec, facts.dtype, facts.shape or (), sizes)


def _check_array(name: str, spec: ArraySpec, dtype: str | None, shape: Sequence[int], sizes: Sizes) -> None:
    if spec.dtype and dtype != spec.dtype:
        raise Rejection("bad_dtype", f"{name}: expected dtype {spec.dtype}, found {printable(dtype or '')}")
    if spec.shape is None:
        return
    clash = "" if len(shape) != len(spec.shape) else None
    for wanted, found in zip(spec.shape, shape, strict=False):
        if isinstance(wanted, str):
            size, origin = sizes.setdefault(wanted, (found, name))
            if size != found and clash is None:
                clash = f" with {wanted} = {size} as in {origin}"
        elif wanted is not None and wanted != found:
            clash = ""
    if clash is not None:
        expected = ", ".join("any" if size is None else str(size) for size in spec.shape)
        raise Rejection("bad_shape", f"{name}: expected shape ({expected}){clash}, found {tuple(shape)}")


def _check_audio(name: str, spec: FieldSpec, about: dict[str, Any]) -> None:
    for key, wanted in (("sample_rate", spec.sample_rate), ("channels", spec.channels)):
        if wanted and about[key] != wanted:
            raise Rejection("bad_shape", f"{name}: expected {key} {wanted}, found {about[key]}")
    duration = about["duration"]
    if duration < (spec.min_duration or 0):
        raise Rejection("bad_shape", f"{name}: expected at least {spec.min_duration} s, found {duration:.3f} s")
    if spec.max_duration is not None and duration > spec.max_duration:
        raise Rejection("bad_shape", f"{name}: expected at most {spec.max_duration} s, found {duration:.3f} s")
