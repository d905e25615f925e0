"""The `fields` section of a config. Its keys are those of all field types together."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self, get_type_hints

from pydantic import Field, ModelWrapValidatorHandler, create_model, field_validator, model_validator

from tarloom.errors import ConfigError
from tarloom.fields import option_types
from tarloom.fields.base import FieldType, Storage
from tarloom.fields.registry import ITEM_TYPES, field_type, is_gzipped, suggested_type
from tarloom.model import Decoding, list_type
from tarloom.specs import Limits, Spec, Texts
from tarloom.wording import quote


def _keys_of(type: FieldType[Any]) -> dict[str, Any]:
    """Return the annotation and the default of each config key of a type."""
    hints = get_type_hints(type.options, localns=vars(option_types), include_extras=True)
    return {key: (annotation, getattr(type.options, key)) for key, annotation in hints.items()}


_KEYS_BY_TYPE = {name: _keys_of(type) for name, type in ITEM_TYPES.items()}
_KEYS: dict[str, Any] = {}
for _name, _keys in _KEYS_BY_TYPE.items():
    for _key, _definition in _keys.items():
        if _KEYS.setdefault(_key, _definition) != _definition:
            raise TypeError(f"The field type {_name} must give {_key} the annotation and default that other types do.")

if TYPE_CHECKING:
    TypeName = str
else:
    TypeName = Literal[tuple(ITEM_TYPES)]


class _CommonKeys(Spec):
    sources: Texts | None = Field(default=None, alias="from")
    type: TypeName | None = None
    required: bool = True
    ext: str | None = None
    is_list: bool = Field(default=False, alias="list")

    @field_validator("ext")
    @classmethod
    def _normalize_ext(cls, given: str | None) -> str | None:
        if given is None:
            return None
        ext = given.lower().removeprefix(".")
        if ext.rpartition(".")[2] == "gz":
            raise ValueError("leave out gz. A gzipped member keeps that ending, and no other gets it")
        if not re.fullmatch(r"[a-z0-9_+-]{1,30}", ext):
            raise ValueError(f"{quote(given)} is no extension. Write one such as jpg")
        return ext


if TYPE_CHECKING:
    _AllKeys = _CommonKeys
else:
    _AllKeys = create_model("_AllKeys", __base__=_CommonKeys, **_KEYS)


def _given_keys(values: Mapping[str, Any]) -> list[str]:
    """Return the keys of field types whose values are neither their default, nor None or 0."""
    given = ((key, values.get(key)) for key, (_, default) in _KEYS.items() if values.get(key) != default)
    return [key for key, value in given if value is False or value not in (None, 0)]


class FieldSpec(_AllKeys):
    """What one field of every sample must be."""

    @model_validator(mode="wrap")
    @classmethod
    def _infer_type(cls, value: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        value = {} if value is None else value
        if not isinstance(value, Mapping) or value.get("type") is not None:
            return validate(value)
        keys = set(_given_keys(value))
        best = max(_KEYS_BY_TYPE, key=lambda name: len(keys & _KEYS_BY_TYPE[name].keys()))
        spec = validate({**value, "type": best if keys else None})
        spec.model_fields_set.discard("type")
        return spec

    def named(self, name: str) -> Self:
        """Return the spec for this field. Media types share keys, so in `mp4: {decode: true}` the name decides."""
        if "type" in self.model_fields_set or field_type(self.type).storage is not Storage.FILE:
            return self
        suggested = suggested_type((self.sources or [name])[0].lower().rpartition(".")[2])
        if suggested is None or not _KEYS_BY_TYPE[suggested].keys() >= set(_given_keys(vars(self))):
            return self
        return self.model_copy(update={"type": suggested})

    @model_validator(mode="after")
    def _check_keys_fit_type(self) -> Self:
        if self.is_list and (self.type is None or field_type(self.type).has_classes):
            raise ValueError("a list needs the type of its items, which may be any but class")
        for key in _given_keys(vars(self)):
            if key not in _KEYS_BY_TYPE[self.field_type.item_type.name]:
                owners = (name for name, keys in _KEYS_BY_TYPE.items() if key in keys)
                raise ValueError(f"{key} applies to the type {' or '.join(owners)}, not to {self.type}")
        if self.is_list and self.ext:
            raise ValueError("ext does not apply to a list, whose items keep their extensions")
        if self.field_type.has_classes and self.ext not in (None, self.field_type.default_extension):
            raise ValueError(f"a class is always written with the extension {self.field_type.default_extension}")
        return self

    def extension_for(self, found: str) -> str:
        """Return the extension under which a member with this one is checked and written."""
        if self.ext is None:
            return found
        return f"{self.ext}.gz" if is_gzipped(found) else self.ext

    @property
    def field_type(self) -> FieldType[Any]:
        type = field_type(self.type)
        return field_type(list_type(type.item_type.name)) if self.is_list else type

    @property
    def active_options(self) -> dict[str, Any]:
        """The keys of the field's type, but for those that are None, or False as by default."""
        values = {key: getattr(self, key) for key in _KEYS_BY_TYPE[self.field_type.item_type.name]}
        return {key: value for key, value in values.items() if not (value is None or value is _KEYS[key][1] is False)}

    @property
    def probe_options(self) -> dict[str, Any]:
        """The active options that the scan reads."""
        return {key: value for key, value in self.active_options.items() if key in self.field_type.probe_keys}

    def decoding(self, limits: Limits, *, as_bytes: bool = False, is_unoriented: bool = False) -> Decoding | None:
        """Return how the field's media are decoded. `is_unoriented` is for one of `unoriented_fields`."""
        if self.field_type.item_type.name == "audio" and not as_bytes:
            return Decoding(max_bytes=int(limits.decoded_member), samples=True) if vars(self)["samples"] else None
        orient = self.active_options.get("orient", not is_unoriented)
        decoding = Decoding(
            self.active_options.get("mode"),
            None if is_unoriented and not orient else orient,
            limits.decoded_pixels,
            int(limits.decoded_member),
            as_bytes,
        )
        return None if decoding == Decoding() else decoding


Fields = Mapping[str, FieldSpec]
FieldsLike = Mapping[str, FieldSpec | Mapping[str, Any]]


def field_specs(fields: FieldsLike | None) -> dict[str, FieldSpec]:
    """Validate the specs, and return them under their lower-case names."""
    specs: dict[str, FieldSpec] = {}
    for name, spec in (fields or {}).items():
        if not re.fullmatch(r"[^/\0.][^/\0]*", name) or name.lower() in specs:
            raise ConfigError(
                f"fields: {quote(name)} must differ from the other names, hold no / and start with no dot"
            )
        specs[name.lower()] = FieldSpec.of(spec, f"fields.{name}").named(name)
    return specs
