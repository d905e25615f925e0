"""Takes secrets and local folders out of the texts that are stored with a dataset."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tarloom.storage import urls
from tarloom.storage.options import scrub

_SECRET_NAME = (
    r"(?:[\w-]*(?:api[-_]?key|access[-_]?key|secret(?:[-_]?key)?|password|passwd|token|signature|credentials?))"
)
_CREDENTIAL = re.compile(
    # An assignment, an entry of a dict, a header, and a password in a header's value.
    rf"(?i:(\b{_SECRET_NAME}=['\"]?|['\"]{_SECRET_NAME}['\"]: ?b?['\"]|\bx-{_SECRET_NAME}: ?"
    r"|\bauthorization['\"]?: ?['\"]?(?:\w+ )?|\bbearer (?=[^\s'\"]*[\d_.-]\w))[^\s'\"&,;)]+)"
    # The keys of OpenAI and its kin, the Hub, GitHub, AWS and Google, and JSON web tokens.
    r"|\b(?:sk-[\w*-]{10,}|(?:hf|gh[pousr])_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|eyJ[\w-]+\.[\w-]+\.[\w-]+)"
)
# urllib3 quotes a request without its host: `Max retries exceeded with url: /v1?key=...`. A proxy escapes it.
_BARE_QUERY = re.compile(r"(?<=[\w/])(?:\?[\w%.-]+=|%3[Ff][\w.-]+%3[Dd])[^\s'\")]*")
_SECRET_VARIABLE = re.compile(r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD)($|_)", re.IGNORECASE)


def without_values(text: str, args: Mapping[str, Any]) -> str:
    """Remove from a message of a user's code the values in its `args`, and the secrets of the environment."""
    variables = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    numbers = re.findall(r"(?<![\w.])\d{6,}(?![\w.])", repr(args))  # YAML reads a PIN or an account's id as an int.
    return scrub(text, "", {"values": [*args.values(), *numbers, *variables]})


def published_text(text: str, output: str) -> str:
    """Return a text for the files of the dataset at `output`: without credentials, and with `published` paths."""
    text = _BARE_QUERY.sub("", urls.redact(text.replace("file:///", "/")))
    text = _CREDENTIAL.sub(lambda match: f"{match[1] or ''}***", text)
    if "/" not in text:
        return text
    return _path_pattern(urls.absolute(output), os.path.expanduser("~")).sub(
        lambda match: _published_match(match[0], output), text
    )


def published_place(url: str, output: str) -> str:
    """Like `urls.published`, but a path that is relative already stays as it is."""
    return url if urls.is_local(url) and not os.path.isabs(url) else urls.published(url, output)


@lru_cache(maxsize=16)
def _path_pattern(output: str, home: str) -> re.Pattern[str]:
    """Match absolute paths. A space ends one, except in quotes and in the folders around the output or the home."""
    known = {home, *([output, os.path.realpath(output)] if urls.is_local(output) else [])}
    folders = {path[:end] for path in known for end in range(2, len(path) + 1) if path[end : end + 1] in ("", "/")}
    starts = "".join(f"{re.escape(folder)}(?![^/\\s'\"])|" for folder in sorted(folders, key=len, reverse=True))
    return re.compile(rf"(?<=')/[^'\n]+(?=')|(?<![^\s'\"(\[=,])(?:{starts}/(?=[^/\s]))[^\s'\"]*")


def _published_match(text: str, output: str) -> str:
    path = text.rstrip(".,:;)]")
    # Other texts begin with a slash too, such as the path of a request.
    is_path = path.startswith(("/home/", "/Users/")) or (path and os.path.isdir("/" + path.split("/")[1]))
    return urls.published(path, output) + text[len(path) :] if is_path else text
