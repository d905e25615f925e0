"""From a file, a shipped name or a dict, with the command line's changes, to a `Config`."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import yaml

from tarloom.errors import ConfigError, DataError
from tarloom.pipeline.config.model import Config
from tarloom.storage import urls
from tarloom.tables.text import decode_text
from tarloom.wording import printable, quote, suggestion

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]

_SIZINGS = ("shard_size", "shard_samples", "num_shards")
_RULES = ("pattern", "regex")
# By what the text shows. The first that fits is given.
_HINTS = {
    r"^```": "Remove the Markdown fence.",
    r"^\s*(//|/\*)": "JSON has no comments; YAML's start with #.",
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


def shipped_names() -> list[str]:
    names = (file.name for file in resources.files("tarloom.configs").iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def load_config(
    source: ConfigLike | None, inputs: Sequence[str] = (), output: str | None = None, changes: Sequence[str] = ()
) -> Config:
    """`changes` are `KEY=VALUE` pairs."""
    if isinstance(source, Config):
        return source
    folder, is_shipped = None, False
    if source is None or isinstance(source, Mapping):
        document = dict(source or {})
    else:
        name = os.fspath(source)
        is_shipped = name in shipped_names() and not os.path.isfile(name)
        folder = None if is_shipped else os.path.dirname(os.path.abspath(name))
        document = _parsed(_shipped(name) if is_shipped else _read(name), name)
    document = {key: value for key, value in document.items() if value is not None}
    if inputs:
        _set(document, "input.paths", list(inputs))
    if output:
        _set(document, "output.path", output)
    for change in changes:
        key, equals, text = change.partition("=")
        if not (key and equals):
            raise ConfigError(f"--set takes KEY=VALUE, as in output.num_shards=8, not {quote(key)}.")
        _set(document, key.strip(), _value(text))
    if document.get("input", {}) == {} and set(document) <= set(Config.model_fields):
        raise ConfigError("input.paths is needed: give -i INPUT, or set it in the config.")
    return Config.of(document).read_from(folder, is_shipped)


def _shipped(name: str) -> bytes:
    return (resources.files("tarloom.configs") / f"{name}.yaml").read_bytes()


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(16 << 20)
    except IsADirectoryError:
        raise ConfigError(f"{printable(path)} is a folder, not a config. Give inputs with -i.") from None
    except FileNotFoundError:
        raise ConfigError(
            f"There is no config file {quote(urls.public(path))}.{suggestion(path, shipped_names())} "
            f"The shipped configs are {', '.join(shipped_names())}. Give inputs with -i."
        ) from None
    except OSError as error:
        raise ConfigError(f"{printable(path)}: {error.strerror}") from None


def _parsed(data: bytes, name: str) -> dict[str, Any]:
    try:
        text = decode_text(data, printable(name))
    except DataError as error:
        cause = str(error).partition(". ")[0]
        raise ConfigError(f"{cause}. A config is YAML or JSON, saved as UTF-8; give inputs with -i.") from None
    try:
        document = _document_in(text)
    except yaml.MarkedYAMLError as error:
        # The line itself is left out, as it may hold a credential.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = error.problem or "it is not YAML"
        hints = (hint for sign, hint in _HINTS.items() if re.search(sign, text, re.MULTILINE))
        hint = "Remove one." if "twice" in problem else next(hints)
        raise ConfigError(f"{printable(name)}{line}: {printable(problem)}. {hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise ConfigError(f"{printable(name)} is not YAML or JSON. Give inputs with -i.") from None
    if not isinstance(document, dict | None):
        raise ConfigError(f"{printable(name)} must hold keys with values, such as input: and output:.")
    return document or {}


def _document_in(text: str) -> Any:
    try:
        # JSON is YAML, but for its tabs and surrogate pairs. Pairs are kept so that a repeated key is seen.
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError:
        return yaml.load(text, _Loader)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if repeated := next((key for key in keys if keys.count(key) > 1), None):
        raise yaml.MarkedYAMLError(problem=f"the key {repeated} stands twice")
    return dict(pairs)


def _value(text: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError:
        return text  # Such as a pattern, whose braces YAML would take for a mapping.


def _set(document: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    node: Any = document
    for part in parents:
        place = _place(node, part, key)
        child = node[place] if isinstance(node, list) else node.get(place)
        # A copy, since YAML's anchors and a caller's dict may share it.
        node[place] = child = {} if child is None else child.copy() if isinstance(child, dict | list) else child
        node = child
    place = _place(node, last, key)
    for parent, rivals in (("output", _SIZINGS), ("members", _RULES)):
        for rival in rivals if parents == [parent] and last in rivals and value is not None else ():
            node.pop(rival, None)
    if value is None and isinstance(node, dict):
        node.pop(place, None)
    else:
        node[place] = value


def _place(node: Any, part: str, key: str) -> Any:
    if isinstance(node, dict):
        return part
    if isinstance(node, list) and part.isdecimal() and int(part) < len(node):
        return int(part)
    raise ConfigError(f"{printable(key)} cannot be set: the config has no place for {quote(part)} there.")
