"""The naming rules, which give a member's id and field from its name."""

import re
from typing import Literal, Self

from pydantic import model_validator

from tarloom.errors import ConfigError
from tarloom.names import clean_name, extension
from tarloom.specs.base import Spec, Texts
from tarloom.specs.patterns import Pattern, compile_regex
from tarloom.wording import quote

WEBDATASET_RULE = r"(?P<id>(?:.*/)?[^./]+)\.(?P<field>[^/]+)"
_RESERVED_GROUPS = frozenset(("id", "id2", "id3", "field", "ext"))

Rule = Pattern | re.Pattern[str]
Parsed = tuple[str, str, str, dict[str, str] | None]
"""Id, field, extension, and the split and labels if the rule has any."""


class NamingSpec(Spec):
    """How a member's name gives its id and field."""

    pattern: Texts | None = None
    regex: Texts | None = None
    chunk_pattern: Texts | None = None
    id_scope: Literal["global", "chunk"] = "global"

    @model_validator(mode="after")
    def _check_rules_compile(self) -> Self:
        Naming(self)
        return self


def compile_pattern(pattern: str, key: str) -> Pattern:
    """Compile the pattern of a config's `key`. A group that stands twice must match the same text."""
    return Pattern(clean_name(pattern), key)


def _first_match(rules: list[Rule], name: str) -> dict[str, str] | None:
    """Return the non-empty groups of the first rule that matches the name."""
    for rule in rules:
        if match := rule.fullmatch(name):
            return {group: text for group, text in match.groupdict().items() if text}
    return None


class Naming:
    """The naming rules of a job, compiled."""

    def __init__(self, spec: NamingSpec) -> None:
        if spec.pattern and spec.regex:
            raise ConfigError("give either pattern or regex, not both")
        rules: list[Rule] = [compile_pattern(pattern, "pattern") for pattern in spec.pattern or ()]
        rules += [compile_regex(regex, "regex") for regex in spec.regex or ()]
        self.is_default = not rules
        self._rules = rules or [compile_regex(WEBDATASET_RULE, "")]
        self._chunk_rules: list[Rule] = [
            compile_pattern(pattern, "chunk_pattern") for pattern in spec.chunk_pattern or ()
        ]
        self._is_scoped = spec.id_scope == "chunk"
        chunks_give_id = self._chunk_rules and all("id" in rule.groupindex for rule in self._chunk_rules)
        for text, rule in zip(spec.pattern or spec.regex or (), rules, strict=True):
            if "id" not in rule.groupindex and not chunks_give_id:
                raise ConfigError(f"{quote(text)} has no group named id, as in {{id}}.{{ext}} or (?P<id>...)")

    @property
    def labels(self) -> set[str]:
        """The text fields that name groups give."""
        groups = {group for rule in self._rules + self._chunk_rules for group in rule.groupindex}
        return {group.lower() for group in groups - _RESERVED_GROUPS - {"split"}}

    def for_chunk(self, name: str, file_name: str) -> "ChunkNaming":
        """Return the rules for the members of one chunk."""
        groups = _first_match(self._chunk_rules, file_name) if self._chunk_rules else {}
        rules = [] if groups is None else self._rules
        return ChunkNaming(rules, groups or {}, f"{name}/" if self._is_scoped else "")


class ChunkNaming:
    """The rules as they apply within one chunk. No member matches in a chunk that `chunk_pattern` does not fit."""

    def __init__(self, rules: list[Rule], chunk_groups: dict[str, str], id_prefix: str) -> None:
        self._rules, self.id_prefix = rules, id_prefix
        self._chunk_field = chunk_groups.pop("field", "").lower()
        chunk_groups.pop("ext", None)
        self._chunk_groups = chunk_groups
        has_chunk_groups = bool(chunk_groups or self._chunk_field)
        self.is_plain = [rule.pattern for rule in rules] == [WEBDATASET_RULE] and not has_chunk_groups
        """Whether WebDataset's rule alone decides."""

    def parse(self, name: str) -> Parsed | None:
        own = _first_match(self._rules, name)
        if own is None:
            return None
        groups = self._chunk_groups | own
        parts = [groups.pop(group) for group in ("id", "id2", "id3") if group in groups]
        id = "_".join(parts).lstrip("/")
        if not id:
            return None
        ext = groups.pop("ext", "").lower().replace("/", ".") or extension(name)
        field = ".".join(filter(None, (self._chunk_field, groups.pop("field", ext).lower().replace("/", "."))))
        return self.id_prefix + id, field or "bin", ext, {key.lower(): text for key, text in groups.items()} or None
