"""fsspec file systems, set up with timeouts and without listing caches."""

from functools import partial
from typing import Any

import fsspec

from tarloom.errors import ConfigError, StorageError
from tarloom.storage import urls
from tarloom.storage.backends import find_backend
from tarloom.storage.options import OWN_OPTIONS, Options, scrub, seconds
from tarloom.storage.responses import raise_unless_missing
from tarloom.wording import printable

_PACKAGES = {"gs": "gcsfs", "s3": "s3fs", "az": "adlfs", "abfs": "adlfs", "hf": "huggingface_hub", "sftp": "paramiko"}


def connect(url: str, options: Options) -> tuple[Any, str]:
    """Return the file system of a URL, and the path within it. fsspec caches a client for each set of options."""
    scheme = urls.scheme(url)
    if scheme == "file":
        return fsspec.filesystem("file"), url
    # A copy, since botocore rewrites nested options, and with them the key of fsspec's cache.
    given = {key: _copy_dicts(value) for key, value in options.items() if key not in OWN_OPTIONS}
    timeout = seconds(options, "timeout_seconds")
    settings = {"use_listings_cache": False} | given
    try:
        backend = find_backend(url)
        if backend and backend.make_client:
            return backend.make_client(url, settings, timeout)
        fs, path = fsspec.core.url_to_fs(url, **settings)
    except ImportError as error:
        package = _PACKAGES.get(scheme)
        remedy = f"Run: pip install {package}" if package else str(error)
        raise ConfigError(f"{urls.public(url)}: the back end for {scheme}:// is not installed. {remedy}") from None
    except Exception as error:  # noqa: BLE001 - the clients' errors share no base class
        cause = printable(scrub(str(error), url, options)).rstrip(".") or type(error).__name__
        kind = ConfigError if isinstance(error, TypeError | ValueError | LookupError) else StorageError
        raise kind(f"{urls.public(url)}: {cause}. Check the URL, the credentials and storage_options.") from None
    return fs, path


def connect_for_listing(url: str, options: Options) -> tuple[Any, str]:
    """Return the file system whose `find` and `glob` list the inputs at a URL, and the path within it."""
    backend = find_backend(url)
    if backend and backend.make_lister:
        return backend.make_lister(url, options)
    if backend:
        return connect(url, options)
    # A client of its own, since fsspec does not pass `on_error` on to subfolders unless `walk` itself has it.
    if urls.is_local(url):
        fs, path = fsspec.filesystem("file", skip_instance_cache=True), url
    else:
        fs, path = connect(url, {**options, "skip_instance_cache": True})
    fs.walk = partial(fs.walk, on_error=on_listing_error)
    return fs, path


def on_listing_error(error: OSError) -> None:
    if isinstance(error, PermissionError) and error.filename:
        name = urls.basename(str(error.filename))
        if name != "lost+found" and not name.startswith("."):  # Those hold no data, and belong to other users.
            raise StorageError(
                f"{printable(str(error.filename))} cannot be read, so the input may lack samples. "
                "Get permission to read it, or name the other folders as the input."
            ) from None
    elif not isinstance(error, NotADirectoryError):
        raise_unless_missing(error)


def _copy_dicts(value: Any) -> Any:
    return {key: _copy_dicts(item) for key, item in value.items()} if type(value) is dict else value


def url_of(path: str, sibling: str) -> str:
    """Return the URL of a path that a listing of `sibling` returned."""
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
