"""The keys that say what is read: those of a job with one `input`, and of each of its `sources`."""

import os
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, field_validator, model_validator

from tarloom.fields.spec import FieldSpec, field_specs
from tarloom.pipeline.config.document import names_shipped_config, read_document
from tarloom.specs import InputSpec, NamingSpec, OnDuplicate, Spec, TableSpec, Url
from tarloom.specs.choosing import Weight
from tarloom.storage import urls
from tarloom.wording import printable

_NAMING_RULES = {"pattern", "regex"}
_PLACES = {"output", "staging"}
"""A config that can run alone has these, and nobody expects a source to take them."""


class MembersSpec(NamingSpec):
    on_duplicate: OnDuplicate = "reject"


class SourceKeys(Spec):
    input: InputSpec | None = None
    members: MembersSpec = Field(default_factory=MembersSpec)
    fields: dict[str, FieldSpec] = Field(default_factory=dict)
    tables: list[TableSpec] = Field(default_factory=list)
    filter: str | None = None
    keep_ids: Url | None = None
    drop_ids: Url | None = None

    @field_validator("fields")
    @classmethod
    def _normalize_fields(cls, fields: dict[str, FieldSpec]) -> dict[str, FieldSpec]:
        return field_specs(fields)


class SourceSpec(SourceKeys):
    """One of `sources`. The keys that it does not set come from the file that `config` names."""

    config: Url | None = None
    weight: Weight | None = None

    _is_shipped: bool = PrivateAttr(False)
    _unused_keys: tuple[str, ...] = PrivateAttr(())

    @model_validator(mode="wrap")
    @classmethod
    def _include_config(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        name = _config_name(given)
        if name is None:
            return validate(given)
        keys, folder, is_shipped = read_document(name)
        if "sources" in keys:
            raise ValueError(f"{printable(name)} has sources of its own. List those here instead")
        keys = {key: value for key, value in keys.items() if value is not None}
        taken = {key: value for key, value in keys.items() if key in SourceKeys.model_fields}
        source = validate(_overlaid(_with_side_files_in(taken, folder) if folder else taken, given))
        source._is_shipped = is_shipped
        source._unused_keys = tuple(sorted(map(str, keys.keys() - taken.keys() - _PLACES)))
        return source

    @model_validator(mode="after")
    def _check_has_input(self) -> Self:
        if self.input is None:
            raise ValueError("a source needs input.paths, or a config that has them")
        return self

    @property
    def is_shipped(self) -> bool:
        return self._is_shipped

    @property
    def unused_keys(self) -> tuple[str, ...]:
        """The keys in its `config` that a source does not take."""
        return self._unused_keys


def with_configs_in(sources: Any, folder: str | None) -> Any:
    """Return the unvalidated `sources`, with each relative `config` starting at the folder of the job's own file."""
    if not isinstance(sources, Mapping) or folder is None:
        return sources
    anchored = dict(sources)
    for key, source in sources.items():
        if name := _config_name(source):
            path = urls.absolute(name, folder)
            if os.path.isfile(path) or not names_shipped_config(name):
                anchored[key] = {**source, "config": path}
    return anchored


def _config_name(source: Any) -> str | None:
    name = source.get("config") if isinstance(source, Mapping) else None
    return os.fspath(name) if isinstance(name, str | os.PathLike) else None


def _with_side_files_in(keys: dict[str, Any], folder: str) -> dict[str, Any]:
    """Let the relative paths of a config's tables and id lists start at its folder, as when it runs alone."""

    def anchored(section: Any, *names: str) -> Any:
        if not isinstance(section, Mapping):
            return section  # Validation refuses it.
        return {key: absolute(value) if key in names else value for key, value in section.items()}

    def absolute(path: Any) -> Any:
        if isinstance(path, list):
            return list(map(absolute, path))
        return urls.absolute(path, folder) if isinstance(path, str) else path

    if isinstance(keys.get("tables"), list):
        keys = keys | {"tables": [anchored(table, "path") for table in keys["tables"]]}
    return dict(anchored(keys, "keep_ids", "drop_ids"))


def _overlaid(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Merge sections key by key. One naming rule replaces the other."""
    merged = {key: value for key, value in below.items() if not (key in _NAMING_RULES and _NAMING_RULES & set(above))}
    for key, value in above.items():
        if isinstance(merged.get(key), Mapping) and isinstance(value, Mapping | None):
            merged[key] = _overlaid(merged[key], value or {})
        else:
            merged[key] = value
    return merged


def source_settings(source: SourceSpec, job: SourceKeys, where: str) -> dict[str, Any]:
    """Return the source's keys, with the job's `members` and `fields` as their defaults."""
    fields = {}
    for name, spec in (job.fields | source.fields).items():
        keys = _overlaid(_given_keys(job.fields.get(name, spec)), _given_keys(spec))
        fields[name] = FieldSpec.of(keys, f"{where}.fields.{name}")
    members = MembersSpec.of(_overlaid(_given_keys(job.members), _given_keys(source.members)), f"{where}.members")
    return {key: getattr(source, key) for key in SourceKeys.model_fields} | {"members": members, "fields": fields}


def _given_keys(spec: Spec) -> dict[str, Any]:
    return {key: value for key, value in spec if key in spec.model_fields_set and value is not None}
