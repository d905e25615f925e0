"""A job's config, as a validated model."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from tarloom.errors import ConfigError
from tarloom.expressions.expression import Expression
from tarloom.fields.spec import FieldSpec, field_specs
from tarloom.formats import format_for
from tarloom.sources.settings import Needs, fields_by_source
from tarloom.specs import (
    InputSpec,
    Limits,
    NamingSpec,
    OnDuplicate,
    OutputSpec,
    Secrets,
    Spec,
    SplitSpec,
    TableSpec,
    Url,
    table_specs,
)
from tarloom.specs.map import MapSetting
from tarloom.specs.naming import Naming, compile_pattern
from tarloom.storage import urls
from tarloom.wording import quote, quote_some, suggestion


class MembersSpec(NamingSpec):
    on_duplicate: OnDuplicate = "reject"


class StagingSpec(Spec):
    path: Url | None = None
    storage_options: Secrets


class Config(SplitSpec):
    """A job's settings. `Config.of(dict)` validates them, and docs/config.md describes each key."""

    input: InputSpec
    members: MembersSpec = Field(default_factory=MembersSpec)
    fields: dict[str, FieldSpec] = Field(default_factory=dict)
    tables: list[TableSpec] = Field(default_factory=list)
    filter: str | None = None
    keep_ids: Url | None = None
    drop_ids: Url | None = None
    map: MapSetting | None = None
    max_rejected: float = Field(0.05, ge=0, le=1)
    staging: StagingSpec = Field(default_factory=lambda: StagingSpec.of({}))
    limits: Limits = Field(default_factory=Limits)
    output: OutputSpec = Field(default_factory=lambda: OutputSpec.of({}))

    _folder: str | None = PrivateAttr(None)
    _is_shipped: bool = PrivateAttr(False)

    @field_validator("fields")
    @classmethod
    def _normalize_fields(cls, fields: dict[str, FieldSpec]) -> dict[str, FieldSpec]:
        return field_specs(fields)

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        fields_by_source(self.fields)
        for number, table in enumerate(table_specs(self.tables)):
            for pattern in table.members:
                compile_pattern(pattern, f"tables.{number}.member")
        for key, text in self._expressions():
            self.check_names(Expression(text, key), key)
        return self

    def check_names(self, expression: Expression, key: str) -> None:
        """Raise `ConfigError` if the expression names an unknown field."""
        if not self.fields:
            return  # Only the data can tell which fields there are.
        known = {*self.fields, *(table.into for table in self.tables), *Naming(self.members).labels}
        for field_path in expression.paths:
            spellings = ((name, name.rpartition(".")[2]) for name in known)
            if not field_path.is_built_in and not any(field_path.length_in(*spelling) for spelling in spellings):
                raise ConfigError(
                    f"{key}: {quote(field_path.names[0])} is no field.{suggestion(field_path.names[0], known)} "
                    f"The fields are {quote_some(sorted(known), 20)}."
                )

    def _expressions(self) -> Iterator[tuple[str, str]]:
        keyed = {
            "filter": self.filter,
            "split_by": self.split_by,
            "split_from": self.split_from and self.split_from.value,
        }
        keyed |= {f"tables.{number}.match": table.match for number, table in enumerate(self.tables)}
        return ((key, text) for key, text in keyed.items() if text)

    @property
    def needs(self) -> Needs:
        """What the scan must find out for the later steps."""
        texts = {spelling for _, text in self._expressions() for spelling in (text, text.strip())}
        return Needs(frozenset(texts), format_for(self.output).inferred_types)

    @property
    def inputs(self) -> list[InputSpec]:
        """The `input` of each source."""
        return [self.input]

    @property
    def examines_members(self) -> bool:
        """Whether the job runs Python for each member before `map`."""
        return bool(self.fields or self.tables or self.needs.expressions or self.members.pattern)

    @property
    def has_tables_in_chunks(self) -> bool:
        return any(table.member for table in self.tables)

    @property
    def folder(self) -> str | None:
        """The folder of the config file. None for a dict or a shipped config."""
        return self._folder

    @property
    def is_shipped(self) -> bool:
        return self._is_shipped

    def with_origin(self, folder: str | None, is_shipped: bool) -> Self:
        self._folder, self._is_shipped = folder, is_shipped
        return self

    def public(self) -> dict[str, Any]:
        """Return the keys that were set, without credentials."""
        return dict(_without_secrets(self.model_dump(mode="json", exclude_defaults=True)))


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    return urls.public(value) if isinstance(value, str) else value
