"""What a scan looks for."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from tarloom.errors import ConfigError
from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import FieldPath
from tarloom.fields.probe import DECODED_IMAGE, Probe, is_gzipped, type_by_extension
from tarloom.hashing import fingerprint
from tarloom.specs import Fields, FieldSpec, Limits, NamingSpec
from tarloom.wording import quote


class Needs(NamedTuple):
    """What later steps need to know of payloads, beyond what `fields` declares."""

    expressions: frozenset[str] = frozenset()
    types: frozenset[str] = frozenset()
    """Undeclared members whose extension says one of these types are checked as such."""

    def union(self, other: "Needs") -> "Needs":
        return Needs(self.expressions | other.expressions, self.types | other.types)


def value_sources(spec: FieldSpec) -> list[Expression]:
    """The readings of `from` as a value in another field, such as `meta.label`."""
    found = []
    for source in spec.sources or () if spec.type in ("class", "text", "int", "json") else ():
        with contextlib.suppress(ConfigError):  # A member's field need not be a valid expression.
            found.append(Expression(source))
    return found


def fields_by_source(fields: Fields) -> dict[str, str]:
    """The configured field that each member field belongs to."""
    owners: dict[str, str] = {}
    for name, spec in fields.items():
        for source in spec.sources or [name]:
            other = owners.setdefault(source.lower(), name)
            if other != name and not value_sources(spec):
                raise ConfigError(f"fields: {quote(other)} and {quote(name)} both come from {quote(source)}")
    return owners


@dataclass(frozen=True)
class ScanSettings:
    naming: NamingSpec = field(default_factory=NamingSpec)
    fields: Fields = field(default_factory=dict)
    required: Needs = field(default_factory=Needs)
    """A payload that these cannot be read from rejects its sample."""
    optional: Needs = field(default_factory=Needs)
    """Like `required`, but a payload that cannot be read only leaves them missing."""
    table_globs: Sequence[str | None] = ()
    """By table; None for a table beside the chunks."""
    nested: bool = False
    limits: Limits = field(default_factory=Limits)

    @property
    def keeps_values(self) -> bool:
        """Whether members may carry values or table rows, and not only references."""
        has_sources = any(value_sources(spec) for spec in self.fields.values())
        return bool(self.required.expressions or self.optional.expressions or has_sources or any(self.table_globs))

    @cached_property
    def key(self) -> str:
        """Scans with equal keys differ only in how much they kept of payloads."""
        fields = {name: (spec.sources, spec.type, spec.finite, spec.decode) for name, spec in self.fields.items()}
        return fingerprint([self.naming.model_dump(), fields, self.table_globs, self.nested, self.limits.model_dump()])


class FieldRules:
    """Says which field a member belongs to, and what to find out about its payload."""

    def __init__(self, fields: Fields, needs: Needs, limits: Limits) -> None:
        self._fields, self._types, self._limits = fields, needs.types, limits
        self._owners: Mapping[str, str] = fields_by_source(fields)
        self._paths = _paths(needs.expressions, fields)
        self.probe = lru_cache(maxsize=10_000)(self._make_probe)

    def owner(self, field: str) -> str | None:
        """Return the configured field for the field that a name gives, or None if it is not wanted."""
        return self._owners.get(field) if self._fields else field

    def _make_probe(self, name: str, ext: str) -> Probe | None:
        spec = self._fields.get(name) or FieldSpec()
        lengths = ((path, path.length_in(name, ext)) for path in self._paths)
        wanted = [path.steps_after(length) for path, length in lengths if length]
        guessed = type_by_extension(ext)
        must_decode = (spec.type or guessed) == "image" and DECODED_IMAGE in self._types
        is_needed = (
            must_decode or guessed in self._types or any(steps != ("size",) or guessed == "json" for steps in wanted)
        )
        type = spec.type or (guessed if is_needed else None)
        if type is None:
            return None
        keys = sorted({steps[0] for steps in wanted if steps and isinstance(steps[0], str)})
        keeps_value = any(not steps or isinstance(steps[0], int) for steps in wanted)
        decode = spec.decode or must_decode
        return Probe(type, is_gzipped(ext), spec.finite, decode, keeps_value, tuple(keys), self._limits.parsed_member)


def _paths(texts: Iterable[str], fields: Fields) -> list[FieldPath]:
    found = [path for text in texts for path in Expression(text).paths]
    for name, spec in fields.items():
        sourced = (path for source in value_sources(spec) for path in source.paths)
        found += [path for path in sourced if not path.length_in(name)]
    return [path for path in found if not path.is_built_in]
