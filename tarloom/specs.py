"""Validated settings. Each transform takes the few that it needs, and the config is made of them."""

import re
import string
import typing
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from tarloom.errors import ConfigError
from tarloom.storage.urls import public, redact
from tarloom.wording import bullets, printable, quote, suggestion


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | PathLike) else value


def _not_bool(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value  # pydantic would take true for 1.


Url = Annotated[str, BeforeValidator(lambda value: fspath(value) if isinstance(value, PathLike) else value)]
Urls = Annotated[list[Url], BeforeValidator(_as_list)]
Texts = Annotated[list[str], BeforeValidator(_as_list)]
Size = Annotated[ByteSize, Field(gt=0)]
Count = Annotated[int, BeforeValidator(_not_bool), Field(gt=0)]
Shape = list[Annotated[int, Field(ge=0, strict=True)] | Annotated[str, Field(pattern=r"^[^\W\d]\w*$")] | None]
FieldType = Literal["npy", "npz", "json", "text", "int", "image", "audio", "bytes", "class"]
OnDuplicate = Literal["reject", "first", "last", "fail"]
OnDamage = Literal["fail", "salvage"]
Secrets = Annotated[dict[str, Any], Field(default_factory=dict, repr=False, exclude=True)]

SPLIT_NAME = re.compile(r"\w[\w.-]{0,99}")


class Spec(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        populate_by_name=True,
        serialize_by_alias=True,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @classmethod
    def of(cls, value: "Self | Mapping[str, Any] | None", where: str = "") -> Self:
        """Validate, with errors that name the key."""
        try:
            return cls.model_validate({} if value is None else value)
        except ValidationError as error:
            lines = list(dict.fromkeys(_explain(cls, problem, where) for problem in error.errors()))
            raise ConfigError(
                lines[0] if len(lines) == 1 else f"{len(lines)} settings are wrong:{bullets(lines)}"
            ) from None


def _spec_within(annotation: Any) -> type[Spec] | None:
    if isinstance(annotation, type) and issubclass(annotation, Spec):
        return annotation
    return next(filter(None, map(_spec_within, typing.get_args(annotation))), None)


def _explain(spec: type[Spec], problem: Mapping[str, Any], where: str) -> str:
    path = [str(part) for part in problem["loc"] if not str(part).startswith("constrained-")]
    key = printable(".".join(filter(None, [where, *path])))
    if problem["type"] == "extra_forbidden":
        for part in path[:-1]:
            if part in spec.model_fields:
                spec = _spec_within(spec.model_fields[part].annotation) or spec
        known = [info.alias or name for name, info in spec.model_fields.items()]
        return f"{key}: unknown key.{suggestion(path[-1], known) or ' Known here: ' + ', '.join(known) + '.'}"
    message = problem["msg"].removeprefix("Value error, ")
    if str(problem["loc"][-1:]).startswith("('constrained-"):
        message = "a size is a number, null, or a name such as T"
    shows_value = problem["type"] != "value_error" and isinstance(problem["input"], str | int | float)
    found = f", not {quote(redact(str(problem['input'])))}" if shows_value and "storage_options" not in path else ""
    return f"{key}: {message}{found}" if key else f"{message}{found}"


class Limits(Spec):
    """Bounds that stop a runaway input. Each is well above real data."""

    extended_header: Size = ByteSize(16 << 20)
    nesting_depth: Count = 8
    brace_expansion: Count = 2_000_000
    unpacked_chunk: Size = ByteSize(4 * 10**12)
    parsed_member: Size = ByteSize(256 << 20)


class NamingSpec(Spec):
    """How a member's name gives its id and field."""

    pattern: Texts | None = None
    regex: Texts | None = None
    chunk_pattern: Texts | None = None
    id_scope: Literal["global", "chunk"] = "global"

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        from tarloom.naming import Naming

        Naming(self)
        return self


class ArraySpec(Spec):
    dtype: str | None = None
    shape: Shape | None = None

    @field_validator("dtype")
    @classmethod
    def _is_dtype(cls, name: str | None) -> str | None:
        try:
            return name and dtype_name(np.dtype(name))
        except (TypeError, SyntaxError):
            raise ValueError(f"{quote(name or '')} is no numpy dtype; write one such as float32 or uint8") from None


def dtype_name(dtype: np.dtype[Any]) -> str:
    """The same name for either byte order."""
    return dtype.name if dtype.kind in "biufcmMO" else str(dtype.newbyteorder("<"))[:200]


_KEYS_BY_TYPE = {
    "dtype": ("npy", "npz", "image"),
    "shape": ("npy", "npz", "image"),
    "finite": ("npy", "npz"),
    "arrays": ("npz",),
    "decode": ("image", "audio"),
    **dict.fromkeys(("sample_rate", "channels", "min_duration", "max_duration"), ("audio",)),
}


class FieldSpec(ArraySpec):
    """What one field of every sample must be."""

    sources: Texts | None = Field(default=None, alias="from")
    type: FieldType | None = None
    required: bool = True
    finite: bool = False
    arrays: dict[str, ArraySpec] | None = None
    decode: bool = False
    sample_rate: Count | None = None
    channels: Count | None = None
    min_duration: float | None = None
    max_duration: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _implies_type(cls, value: Any) -> Any:
        if isinstance(value, Mapping) and value.get("type") is None:
            implied = [types[0] for key, types in _KEYS_BY_TYPE.items() if value.get(key) not in (None, False)]
            return {**value, "type": implied[-1] if implied else None}
        return {} if value is None else value

    @model_validator(mode="after")
    def _keys_fit_type(self) -> Self:
        for key, types in _KEYS_BY_TYPE.items():
            if getattr(self, key) not in (None, False) and self.type not in types:
                raise ValueError(f"{key} applies to the type {' or '.join(types)}, not to {self.type}")
        return self


Fields = Mapping[str, FieldSpec]
FieldsLike = Mapping[str, FieldSpec | Mapping[str, Any]]


def field_specs(fields: FieldsLike | None) -> dict[str, FieldSpec]:
    """Validated specs under their lower-case names."""
    specs: dict[str, FieldSpec] = {}
    for name, spec in (fields or {}).items():
        if not re.fullmatch(r"[^/\0.][^/\0]*", name) or name.lower() in specs:
            raise ConfigError(
                f"fields: {quote(name)} must differ from the other names, hold no / and start with no dot"
            )
        specs[name.lower()] = FieldSpec.of(spec, f"fields.{name}")
    return specs


class TableSpec(Spec):
    """A table whose rows become a JSON field of their samples."""

    member: str | None = None
    path: Url | None = None
    key: str | None = None
    """The column that names the sample. A JSON object keyed by id needs none."""
    into: str = Field("meta", pattern=r"^[^/.\x00][^/\x00]*$")
    required: bool = True
    many: bool = False
    columns: list[str] | None = None
    types: dict[str, Literal["int", "float", "bool", "json", "text", "str"]] = Field(default_factory=dict)
    rows: str | None = None
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    encoding: str | None = None
    match: str | None = None

    @property
    def public_path(self) -> str | None:
        return self.path and public(self.path)

    @field_validator("into")
    @classmethod
    def _folds(cls, name: str) -> str:
        return name.lower()

    @field_validator("delimiter", mode="before")
    @classmethod
    def _spelt_out(cls, delimiter: Any) -> Any:
        return {"\\t": "\t", "tab": "\t", "space": " "}.get(str(delimiter), delimiter)

    @field_validator("encoding")
    @classmethod
    def _is_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"{quote(name or '')} is no known encoding; write one such as cp1252") from None
        return name

    @model_validator(mode="after")
    def _has_a_place(self) -> Self:
        if self.member is None and self.path is None:
            raise ValueError("give member (a table inside the chunks) or path (a file beside them)")
        return self


def table_specs(tables: Sequence[TableSpec | Mapping[str, Any]]) -> list[TableSpec]:
    specs = [TableSpec.of(table, f"tables.{number}") for number, table in enumerate(tables)]
    for number, spec in enumerate(specs):
        if spec.into in (earlier.into for earlier in specs[:number]):
            raise ConfigError(f"tables.{number}.into: {quote(spec.into)} is taken by an earlier table; choose another")
    return specs


class OutputSpec(Spec):
    """Where and how shards are written."""

    path: Url | None = None
    format: Literal["webdataset", "tfrecord", "parquet"] = "webdataset"
    shard_size: Size | None = None
    shard_samples: Count | None = None
    num_shards: Count | None = None
    shuffle: int | None = None
    pattern: str | None = None
    compress: Literal["gz", "bz2", "xz", "zst"] | None = None
    layout: Literal["video", "image"] | None = None
    dali_index: bool = False
    fsync: bool = False
    storage_options: Secrets

    @field_validator("shuffle", mode="before")
    @classmethod
    def _is_seed(cls, seed: Any) -> Any:
        if seed is True:
            raise ValueError("give a seed, such as 7, so that the order can be repeated")
        return None if seed is False else seed

    @field_validator("compress", mode="before")
    @classmethod
    def _short_name(cls, name: Any) -> Any:
        return {"gzip": "gz", "bzip2": "bz2", "zstd": "zst"}.get(str(name), name)

    @field_validator("pattern")
    @classmethod
    def _names_files(cls, pattern: str | None) -> str | None:
        if pattern is None:
            return None
        try:
            used = {name for _, name, _, _ in string.Formatter().parse(pattern) if name is not None}
            is_known = used <= {"split", "index", "count"} and "index" in used
            example = pattern.format(split="train", index=0, count=1) if is_known else ""
        except (ValueError, KeyError, IndexError):
            example = ""
        if not example:
            raise ValueError("it must hold {index}, and may hold {split} and {count}, as in {split}-{index:06d}.tar")
        if any(part[:1] in ("", ".") for part in example.split("/")) or example.startswith(("rejects/", "index/")):
            raise ValueError(
                "it must be a relative path outside rejects/ and index/, with no part that starts with a dot"
            )
        return pattern

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        sizings = [key for key in ("shard_size", "shard_samples", "num_shards") if getattr(self, key)]
        if len(sizings) > 1:
            raise ValueError(f"give only one of {' and '.join(sizings)}")
        if self.layout and self.format != "tfrecord":
            raise ValueError("layout applies to format: tfrecord")
        allowed = {"tfrecord": ("gz",), "parquet": ("gz", "zst")}.get(self.format)
        if self.compress and allowed and self.compress not in allowed:
            raise ValueError(f"for {self.format}, compress can be {' or '.join(allowed)}")
        if self.dali_index and (self.compress or self.format == "parquet"):
            raise ValueError("dali_index needs uncompressed webdataset or tfrecord shards")
        return self
