"""Holds a sample against its field specs, from the facts of the scan."""

import json
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from tarloom.expressions.paths import MISSING
from tarloom.fields.probe import examined, usual_extension
from tarloom.fields.texts import parse_int
from tarloom.hashing import raw
from tarloom.model import Facts, Member, Rejection, Sample
from tarloom.sources.settings import FieldRules, Needs, value_sources
from tarloom.specs import ArraySpec, Fields, FieldSpec, Limits
from tarloom.wording import printable, quote, quote_some

Sizes = dict[str, tuple[int, str]]
"""Each named size of a sample, and the field that set it."""


class Validator:
    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._rules = FieldRules(fields, Needs(), Limits())
        self._sources = {name: value_sources(spec) for name, spec in fields.items()}
        self._constrained = {
            name
            for name, spec in fields.items()
            if spec.dtype or spec.shape is not None or spec.type in ("npz", "audio")
        }

    def validate(self, sample: Sample, sizes: Sizes) -> Sample:
        """The sample with all of its fields, or a `Rejection`. Its named sizes are put into `sizes`."""
        if sample.fault:
            raise Rejection(sample.fault.reason, sample.fault.detail)
        members = {member.field: member for member in sample.members} if self._fields else {}
        for name, spec in self._fields.items():
            member = members.get(name)
            if member is None or (spec.type and (member.facts is None or member.facts.type != spec.type)):
                sample = self._completed(sample, name, spec)
                members = sample.fields
        for member in sample.members:
            if member.facts and member.facts.fault:
                raise Rejection(member.facts.fault.reason, f"{printable(member.field)}: {member.facts.fault.detail}")
        for name in self._fields if self._constrained else ():
            if name in self._constrained and name in members:
                facts = members[name].facts
                assert facts is not None
                _check(name, self._fields[name], facts, sizes)
        return sample

    def _completed(self, sample: Sample, name: str, spec: FieldSpec) -> Sample:
        """The sample with a field that the scan did not give as `spec` wants it."""
        members = sample.fields
        sources = [source.lower() for source in spec.sources or () if source.lower() not in self._fields]
        old = members.get(name) or next((members[s] for s in sources if s in members and members[s].chunk), None)
        try:
            new = self._examined(old, name, spec) if old else self._derived(sample, name, spec)
        except Rejection as rejection:
            raise Rejection(rejection.fault.reason, f"{name}: {rejection.fault.detail}") from None
        if new:
            return replace(sample, members=[*(member for member in sample.members if member is not old), new])
        if spec.required:
            source = f" (from {' or '.join(spec.sources)})" if spec.sources else ""
            raise Rejection(
                "missing_field", f"expected field {quote(name)}{source}, found {quote_some(sorted(members))}"
            )
        return sample

    def _examined(self, member: Member, name: str, spec: FieldSpec) -> Member:
        if member.chunk is None:
            return _holding(member.id, name, spec.type, member.facts.value) if member.facts and spec.type else member
        # The slow way, for members that were exploded without `fields`.
        probe = self._rules.probe(name, member.ext)
        return replace(examined(member, probe) if probe else member, field=name)

    def _derived(self, sample: Sample, name: str, spec: FieldSpec) -> Member | None:
        values = (source.value_in(sample) for source in self._sources[name])
        value = next((value for value in values if value is not MISSING and value is not None), None)
        return None if value is None or spec.type is None else _holding(sample.id, name, spec.type, value)


def _holding(id: str, field: str, type: str, value: Any) -> Member:
    """A member made from a label or from a value in another field."""
    if type not in ("class", "text", "int", "json", "bytes"):
        raise Rejection("bad_payload", f"expected {type}, found a label or a table's row")
    text = value if isinstance(value, str) and type != "json" else json.dumps(value, ensure_ascii=False)
    if type == "int":
        value = parse_int(text)
    elif type != "json":
        value = text
    return Member.holding(
        id, field, "cls" if type == "class" else usual_extension(type), raw(text), Facts(type, value=value)
    )


def _check(name: str, spec: FieldSpec, facts: Facts, sizes: Sizes) -> None:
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
