"""Reads a config file, or a shipped config, as plain keys and values."""

import json
import os
import re
from importlib import resources
from typing import Any, NamedTuple

import yaml
from yaml.reader import ReaderError

from tarloom.errors import ConfigError
from tarloom.pipeline.shipped_configs import shipped_names
from tarloom.storage import urls
from tarloom.wording import printable, quote, suggestion

_MAX_BYTES = 16 << 20
# Advice for a syntax error. The first whose regex is found in the text is given.
_HINTS = {
    r"^\ufeff?```": "Remove the Markdown fence.",
    r"^\ufeff?\s*(//|/\*)": "JSON has no comments; YAML's start with #.",
    r"^ *\t": "Indent with spaces, not tabs.",
    r"\xa0": "Replace the no-break spaces with plain ones.",
    r'"[^"\n]*\\': "Put a regex or a Windows path in single quotes.",
    r"": "Check the indentation, and put a value in quotes if it starts with { or * or holds a colon.",
}


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and leaves `007`, `no` and `2024-01-01` as the text that they are."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"the key {key.value} stands twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {
    start: [(tag, rule) for tag, rule in resolvers if tag.endswith((":null", ":merge"))]
    for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _type, _rule in {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_type}", re.compile(f"(?:{_rule})$"), list("tTfF+-.0123456789"))


class Document(NamedTuple):
    keys: dict[str, Any]
    folder: str | None = None
    """Where its file lies. None for a dict or a shipped config."""
    is_shipped: bool = False


def names_shipped_config(name: str) -> bool:
    return name in shipped_names() and not os.path.isfile(name)


def read_document(name: str) -> Document:
    if names_shipped_config(name):
        data = (resources.files("tarloom.configs") / f"{name}.yaml").read_bytes()
        return Document(_parse(data, name), is_shipped=True)
    return Document(_parse(_read(name), printable(name)), os.path.dirname(os.path.abspath(name)))


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_MAX_BYTES)
    except IsADirectoryError:
        raise ConfigError(f"{printable(path)} is a folder, not a config. Give inputs with -i.") from None
    except FileNotFoundError:
        raise ConfigError(
            f"There is no config file {quote(urls.public(path))}.{suggestion(path, shipped_names())} "
            f"The shipped configs are {', '.join(shipped_names())}. Give inputs with -i."
        ) from None
    except OSError as error:
        raise ConfigError(f"{printable(path)}: {error.strerror}") from None


def _parse(data: bytes, name: str) -> dict[str, Any]:
    try:
        document = _load_json_or_yaml(data)
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_explain_syntax_error(error, name)) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        if isinstance(error, ReaderError) and error.encoding == "utf-8":
            line = data.count(b"\n", 0, error.position) + 1
            problem = f"{name}, line {line:,}: the byte 0x{error.character:02X} is not valid UTF-8"
        else:
            problem = f"{name} is not YAML or JSON"
        raise ConfigError(f"{problem}. A config is YAML or JSON, saved as UTF-8. Give inputs with -i.") from None
    if not isinstance(document, dict | None):
        raise ConfigError(f"{name} must hold keys with values, such as input: and output:.")
    return document or {}


def _load_json_or_yaml(data: bytes) -> Any:
    try:
        # JSON is YAML, but for its tabs and surrogate pairs.
        return json.loads(data, object_pairs_hook=_refuse_duplicate_keys)
    except (json.JSONDecodeError, UnicodeDecodeError):
        return yaml.load(data, _Loader)


def _explain_syntax_error(error: yaml.MarkedYAMLError, name: str) -> str:
    """Name the line, but do not quote it, as it may hold a credential."""
    mark, problem = error.problem_mark, error.problem or "it is not YAML"
    if mark is None or "twice" in problem:
        hint = "Remove one."
    else:
        hint = next(hint for regex, hint in _HINTS.items() if re.search(regex, mark.buffer or "", re.MULTILINE))
    line = f", line {mark.line + 1}" if mark else ""
    return f"{name}{line}: {printable(problem)}. {hint}"


def _refuse_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise yaml.MarkedYAMLError(problem=f"the key {key} stands twice")
        result[key] = value
    return result


def parse_value(text: str) -> Any:
    """Read one value as YAML."""
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError:
        return text  # Such as a pattern, whose braces YAML would take for a mapping.
