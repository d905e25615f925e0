"""Describes the public surface: exports, attributes, flags and config keys."""

import importlib
import importlib.util
import inspect

import click
from pydantic.json_schema import GenerateJsonSchema

from tarloom.pipeline import Config

_ATTRIBUTES = {
    "Chunk": ["url", "name", "index"],
    "Member": ["id", "field", "ext", "name", "size", "offset", "chunk", "facts"],
    "Sample": ["id", "members", "fields", "split", "fault"],
    "Reject": ["id", "reason", "detail", "members"],
}
"""Of the elements, only these attributes are public, and not the constructors."""


def _exports():
    for module in map(importlib.import_module, ("tarloom", "tarloom.pipeline", "tarloom.transforms")):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
            value = getattr(module, name)
            if isinstance(value, type) and issubclass(value, Exception):
                yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1])
            if name in _ATTRIBUTES:
                has = {*dir(value), *inspect.signature(value).parameters}
                yield from (f"{name}.{attribute}" for attribute in _ATTRIBUTES[name] if attribute in has)


def _flags():
    main = importlib.import_module("tarloom.__main__").main
    groups = (value for value in vars(inspect.getmodule(main)).values() if isinstance(value, click.Group))
    group = next(groups)
    context = click.Context(group)
    for name in group.list_commands(context):
        yield f"tarloom {name}"
        for option in group.get_command(context, name).params:
            if isinstance(option, click.Option):
                form = ("" if option.is_flag else " VALUE") + ("..." if option.multiple else "")
                yield from (f"tarloom {name} {flag}{form}" for flag in option.opts)


def _config_keys(schema, definitions, path):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}{key}"
        if inner.get("default") is not None:
            yield f"{path}{key} is by default {inner['default']!r}"
        yield from _config_keys(inner, definitions, f"{path}{key}.")
    for value in schema.get("enum", ()):
        yield f"{path.removesuffix('.')} may be {value}"
    for inner in schema.get("anyOf", ()):
        yield from _config_keys(inner, definitions, path)
    for inner in (schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from _config_keys(inner, definitions, f"{path}*.")


def names():
    """One line for each export, base of an error, public attribute, flag, config key, default and choice."""

    class SkipCallables(GenerateJsonSchema):
        def callable_schema(self, schema):
            return {}

    schema = Config.model_json_schema(schema_generator=SkipCallables)
    return sorted({*_exports(), *_flags(), *_config_keys(schema, schema["$defs"], "config: ")})
