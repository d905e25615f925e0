"""`storage_options`: the keys that tarloom takes for itself, and how their secrets stay out of messages."""

import math
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from tarloom.errors import ConfigError
from tarloom.storage import urls
from tarloom.wording import quote

Options = Mapping[str, Any]

# Keys of `storage_options` that tarloom takes for itself, with their defaults.
OWN_OPTIONS = {"timeout_seconds": 60.0, "retry_seconds": 60.0, "max_wait_seconds": 1800.0}


def seconds(options: Options, key: str) -> float:
    value = options.get(key, OWN_OPTIONS[key])
    allows_zero = key != "timeout_seconds"
    if type(value) not in (int, float) or not 0 <= value < math.inf or (value == 0 and not allows_zero):
        least = "0 or more" if allows_zero else "above 0"
        raise ConfigError(f"storage_options.{key} must be a number of seconds, {least}, not {quote(str(value))}.")
    return float(value)


def upload_deadline(options: Options) -> float:
    """Return the time limit of a whole request. The clients' timeouts only start once it has been sent."""
    return 10 * seconds(options, "timeout_seconds")


def scrub(text: str, url: str, options: Options) -> str:
    """Remove from a message the URL's password, its query and the options, any of which may be a secret."""
    in_url = [pair.split("=", 1)[-1] for pair in urls.split_query(url)[1][1:].split("&")]
    in_url += re.findall(r"://[^/:@]*:([^/]*)@", url)
    pending: list[Any] = [options, in_url, [unquote(value) for value in in_url]]
    text = urls.redact(text)
    while pending:
        value = pending.pop()
        if isinstance(value, Mapping):
            pending += [item for key, item in value.items() if "endpoint" not in str(key)]
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, str) and len(value) >= 6:
            # A client that refuses a value, such as a token that ends in a line break, quotes its repr.
            text = text.replace(value.strip() or value, "***").replace(repr(value)[1:-1], "***")
            # A server may quote the token of `Bearer TOKEN` alone, or one value of a cookie.
            for part in re.split(r"[\s;=]+", value)[1:]:
                if len(part) >= 6:
                    text = text.replace(part, "***")
    return text
