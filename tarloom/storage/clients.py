"""fsspec file systems, set up with time-outs and without listing caches."""

import math
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import fsspec

from tarloom.errors import ConfigError, StorageError
from tarloom.storage import urls
from tarloom.storage.backends import find_backend
from tarloom.wording import printable, quote

Options = Mapping[str, Any]

# Keys of `storage_options` that tarloom takes for itself, with their defaults.
OWN_OPTIONS = {"timeout_seconds": 60.0, "retry_seconds": 60.0, "max_wait_seconds": 1800.0}
_PACKAGES = {"gs": "gcsfs", "s3": "s3fs", "az": "adlfs", "abfs": "adlfs", "hf": "huggingface_hub", "sftp": "paramiko"}


def seconds(options: Options, key: str) -> float:
    value = options.get(key, OWN_OPTIONS[key])
    least = "0 or more" if key != "timeout_seconds" else "above 0"
    if type(value) not in (int, float) or not (0 < value < math.inf or (value == 0 and key != "timeout_seconds")):
        raise ConfigError(f"storage_options.{key} must be a number of seconds, {least}, not {quote(str(value))}.")
    return float(value)


def upload_deadline(options: Options) -> float:
    """For a whole request. The clients' time-outs count silence, but only once the request has been sent."""
    return 10 * seconds(options, "timeout_seconds")


def _client(url: str, settings: dict[str, Any], timeout: float) -> tuple[Any, str]:
    if backend := find_backend(url):
        from tarloom.storage.responses import install_checks  # It builds on this module.

        fs, path = backend.make_client(url, settings, timeout)
        install_checks(fs, urls.scheme(url))
        return fs, path
    fs, path = fsspec.core.url_to_fs(url, **settings)
    return fs, path


def connect(url: str, options: Options) -> tuple[Any, str]:
    """The file system of a URL, and the path within it. fsspec keeps one client per process and set of options."""
    scheme = urls.scheme(url)
    if scheme == "file":
        return fsspec.filesystem("file"), url
    # A copy, since botocore rewrites nested options, and with them the key of fsspec's cache.
    given = {key: _copied(value) for key, value in options.items() if key not in OWN_OPTIONS}
    timeout = seconds(options, "timeout_seconds")
    try:
        return _client(url, {"use_listings_cache": False} | given, timeout)
    except ImportError as error:
        package = _PACKAGES.get(scheme)
        remedy = f"Run: pip install {package}" if package else str(error)
        raise ConfigError(f"{urls.public(url)}: the back end for {scheme}:// is not installed. {remedy}") from None
    except Exception as error:  # noqa: BLE001 - the clients' errors share no base class
        cause = printable(scrub(str(error), url, options)).rstrip(".") or type(error).__name__
        kind = ConfigError if isinstance(error, TypeError | ValueError | LookupError) else StorageError
        raise kind(f"{urls.public(url)}: {cause}. Check the URL, the credentials and storage_options.") from None


def connect_for_listing(url: str, options: Options) -> tuple[Any, str]:
    """Return the file system whose `find` and `glob` list the inputs at a URL, and the path within it."""
    backend = find_backend(url)
    if backend and backend.make_lister:
        return backend.make_lister(url, options)
    return connect(url, options)


def _copied(value: Any) -> Any:
    return {key: _copied(item) for key, item in value.items()} if type(value) is dict else value


def url_of(path: str, sibling: str) -> str:
    """The URL of a path that a listing of `sibling` returned."""
    if urls.is_local(sibling) or "://" in path:
        return path
    if long_url := urls.in_azure_account(path, sibling):
        return long_url
    protocol, _, rest = sibling.partition("://")
    if urls.scheme(sibling) in ("gs", "s3"):
        return f"{protocol}://{path}"
    inner = fsspec.core.strip_protocol(sibling).strip("/")
    host = rest.rstrip("/").removesuffix(inner)  # Back ends such as sftp keep the host out of their paths.
    return f"{protocol}://{host}{path.lstrip('/')}"


def scrub(text: str, url: str, options: Options) -> str:
    """A client's message without the URL's password, its query or the options, any of which may be a secret."""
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
