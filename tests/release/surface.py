"""Describes the public surface: signatures, attributes, flags and config keys."""

import ast
import importlib
import importlib.util
import inspect
from pathlib import Path

import click
from pydantic.json_schema import GenerateJsonSchema

import tarloom
from tarloom.pipeline import Config

_ATTRIBUTES = {
    "Chunk": ["url", "name", "index"],
    "Member": ["id", "field", "ext", "name", "size", "offset", "chunk", "facts"],
    "Sample": ["id", "members", "fields", "split", "fault"],
    "Reject": ["id", "reason", "detail", "members"],
}
"""Of the elements, only these attributes are public, and not the constructors."""


def _parameters(function):
    return [
        [parameter.name, parameter.kind.name, None if parameter.default is parameter.empty else repr(parameter.default)]
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]


def _methods(cls):
    for name, value in inspect.getmembers(cls, inspect.isfunction):
        is_public = not name.startswith("_") or name in ("__enter__", "__exit__", "__len__", "__iter__", "__getitem__")
        if is_public and value.__module__.startswith("tarloom"):
            yield name, value


def _tensorflow_load():
    """`tarloom.tensorflow.load` without its body and annotations, since TensorFlow takes seconds to import."""
    tree = ast.parse(Path(importlib.util.find_spec("tarloom.tensorflow").origin).read_text())
    (function,) = (node for node in tree.body if getattr(node, "name", "") == "load")
    function.body, scope = [ast.Pass()], {}
    exec(f"from __future__ import annotations\n{ast.unparse(function)}", scope)
    return scope["load"]


def signatures(dataset):
    """The parameters of each public callable, as (name, kind, default)."""
    found = {"tarloom.tensorflow.load": _tensorflow_load(), "tarloom.pipeline.Config.of": Config.of}
    for module in map(importlib.import_module, ("tarloom", "tarloom.pipeline", "tarloom.transforms")):
        for name in module.__all__:
            value = getattr(module, name)
            is_error = isinstance(value, type) and issubclass(value, Exception)
            if callable(value) and not is_error and name not in (*_ATTRIBUTES, "Config"):
                found[f"{module.__name__}.{name}"] = value.__init__ if isinstance(value, type) else value
    for name, cls in {"TarWriter": tarloom.TarWriter, "ShardWriter": tarloom.ShardWriter, "Dataset": dataset}.items():
        found |= {f"{name}.{method}": function for method, function in _methods(cls)}
    return {name: _parameters(function) for name, function in found.items()}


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
