"""Probes payloads after the scan, for a step whose needs the scan was not told."""

from msgspec.structs import replace

from tarloom.fields.probe import Probe, examined
from tarloom.model import Fault, Member, Sample
from tarloom.sources.settings import FieldRules, Needs
from tarloom.specs import FieldSpec, Limits
from tarloom.wording import printable


class LateProber:
    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._probes: dict[tuple[str, str, str | None], Probe | None] = {}

    def completed(self, sample: Sample) -> Sample:
        """The sample with the facts that are needed, and with a fault if a payload does not give them."""
        members = [self._completed(member) for member in sample.members]
        faults = (
            Fault(member.facts.fault.reason, f"{printable(member.field)}: {member.facts.fault.detail}")
            for member in members
            if member.facts and member.facts.fault
        )
        return replace(sample, members=members, fault=sample.fault or next(faults, None))

    def _completed(self, member: Member) -> Member:
        type = member.facts.type if member.facts else None
        key = member.field, member.ext, type
        if key not in self._probes:
            fields = {member.field: FieldSpec.of({"type": type})} if type else {}
            self._probes[key] = FieldRules(fields, self._needs, Limits()).probe(member.field, member.ext)
        probe = self._probes[key]
        if not probe or member.chunk is None or (type and not (probe.keeps_value or probe.keys or probe.decode)):
            return member
        found = examined(member, probe)
        old, new = member.facts, found.facts
        if old and new and old.type == "json" and isinstance(old.value, dict) and isinstance(new.value, dict):
            new.value = old.value | new.value  # Keys that were kept for another step.
        return member if old and old.fault else found
