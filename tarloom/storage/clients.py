"""fsspec file systems, set up with time-outs and without listing caches."""

from collections.abc import Mapping
from typing import Any

import fsspec

from tarloom.errors import ConfigError
from tarloom.storage import urls

Options = Mapping[str, Any]

# Keys of `storage_options` that tarloom takes for itself, with their defaults.
_OWN_OPTIONS = {"timeout_seconds": 120.0, "retry_seconds": 90.0}
_PACKAGES = {"gs": "gcsfs", "s3": "s3fs", "az": "adlfs", "abfs": "adlfs", "hf": "huggingface_hub", "sftp": "paramiko"}


def seconds(options: Options, key: str) -> float:
    return float(options.get(key, _OWN_OPTIONS[key]))


def connect(url: str, options: Options) -> tuple[Any, str]:
    """The file system of a URL, and the path within it. fsspec keeps one client per process and set of options."""
    scheme = urls.scheme(url)
    if scheme == "file":
        return fsspec.filesystem("file"), url
    given = {key: value for key, value in options.items() if key not in _OWN_OPTIONS}
    timeout = seconds(options, "timeout_seconds")
    settings: dict[str, Any] = {"use_listings_cache": False} | given
    if scheme == "gs":
        settings.setdefault("requests_timeout", timeout)
    elif scheme == "s3":
        defaults = {"connect_timeout": timeout, "read_timeout": timeout, "max_pool_connections": 64}
        settings["config_kwargs"] = defaults | given.get("config_kwargs", {})
        settings["fixed_upload_size"] = True  # Equal parts make the ETag predictable.
    try:
        if scheme == "http":
            # A query is signed as it is spelt, so it must not be encoded again.
            return fsspec.filesystem("http", **({"encoded": "?" in url and " " not in url} | settings)), url
        fs, path = fsspec.core.url_to_fs(url, **settings)
    except ImportError as error:
        package = _PACKAGES.get(scheme)
        remedy = f"Run: pip install {package}" if package else str(error)
        raise ConfigError(f"{urls.public(url)}: the back end for {scheme}:// is not installed. {remedy}") from None
    except (TypeError, ValueError) as error:
        cause = scrub(str(error), url, options)
        raise ConfigError(f"{urls.public(url)}: {cause}. Check the URL and storage_options.") from None
    return fs, path


def url_of(path: str, sibling: str) -> str:
    """The URL of a path that a listing of `sibling` returned."""
    if urls.is_local(sibling) or "://" in path:
        return path
    protocol, _, rest = sibling.partition("://")
    inner = fsspec.core.strip_protocol(sibling).strip("/")
    host = rest.rstrip("/").removesuffix(inner)  # Back ends such as sftp keep the host out of their paths.
    return f"{protocol}://{host}{path.lstrip('/')}"


def scrub(text: str, url: str, options: Options) -> str:
    """A client's message without anything from the URL's query or the options, any of which may be a secret."""
    pending: list[Any] = [options, [pair.rpartition("=")[2] for pair in urls.split_query(url)[1][1:].split("&")]]
    text = urls.redact(text)
    while pending:
        value = pending.pop()
        if isinstance(value, Mapping):
            pending += [item for key, item in value.items() if "endpoint" not in str(key)]
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, str) and len(value) >= 6:
            text = text.replace(value, "***")
    return text
