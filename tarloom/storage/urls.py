"""URLs as text. A local file's URL is its absolute path."""

import getpass
import os
import re
from contextlib import suppress
from urllib.parse import quote, unquote

_URL = re.compile(r"\b([a-zA-Z][a-zA-Z0-9+.-]*://)(?:[^/\s?]*@)?([^\s?]*)(\?[^\s]*)?")
# In Azure's long URLs, `abfs://container@account.dfs.core.windows.net/path`, the container stands where a user would.
_AZURE = re.compile(r"(?P<protocol>(?:abfss?|wasbs?|az)://)(?P<container>[\w$%.-]+)(?::[^/\s?]*)?@(?P<host>[^/\s?]*)")
_HOME = re.compile(r"^/root(?=/|$)|(?:^|.*/)(?:homes?\d*|[Uu]sers?)/[^/]+(?=/)|^/(?:home|Users)/[^/]+$")
_CLOSERS = "'\"),.:;>"
_ALIASES = {"gcs": "gs", "s3a": "s3", "https": "http"}


def is_local(url: str) -> bool:
    return "://" not in url


def scheme(url: str) -> str:
    """Return the kind of storage: `file`, `gs`, `s3`, `http` or another fsspec protocol."""
    name = "file" if is_local(url) else url.partition("://")[0]
    return _ALIASES.get(name, name)


def absolute(url: str, base: str | None = None) -> str:
    """Resolve a relative path against `base`, or against the working directory."""
    url = url.removeprefix("file://").removeprefix("local://")
    if not is_local(url):
        return url
    url = os.path.expanduser(url)
    if base is not None and not os.path.isabs(url):
        url = join(base, url.removeprefix("./"))
    return os.path.abspath(url) if is_local(url) else url


def split_query(url: str) -> tuple[str, str]:
    if scheme(url) != "http":
        return url, ""
    path, mark, query = url.partition("?")
    return path, mark + query


def join(url: str, name: str) -> str:
    """Append to the path. A query stays at the end, since it may be the token for the whole folder."""
    path, query = split_query(url)
    return f"{path.rstrip('/')}/{name}{query}"


def parent(url: str) -> str:
    path, query = split_query(url)
    protocol, mark, rest = path.rpartition("://")
    return protocol + mark + (rest.rstrip("/").rpartition("/")[0] or "/") + query


def basename(url: str) -> str:
    return split_query(url)[0].rstrip("/").rpartition("/")[2]


def canonical(url: str) -> str:
    """Return one spelling for each file, to tell whether two URLs name the same one."""
    return os.path.realpath(url) if is_local(url) else f"{scheme(url)}://{url.partition('://')[2].rstrip('/')}"


def is_below(url: str, folder: str) -> bool:
    return canonical(url).startswith(canonical(folder).rstrip("/") + "/")


def path_below(url: str, folder: str) -> str | None:
    """Return the path from a folder to a URL, however each is spelt, or None if it lies elsewhere."""
    return canonical(url).removeprefix(canonical(folder).rstrip("/") + "/") if is_below(url, folder) else None


def name_below(url: str, folder: str) -> str:
    """Return the name of a file that a listing of the folder gave."""
    path, root = (split_query(each)[0].rpartition("://")[2].lstrip("/") for each in (url, folder))
    name = path.removeprefix(root.rstrip("/") + "/")
    return unquote(name, errors="surrogateescape") if scheme(url) == "http" else name


def file_below(folder: str, name: str) -> str:
    """Undo `name_below`."""
    return join(folder, quote(name, errors="surrogateescape") if scheme(folder) == "http" else name)


def in_azure_account(path: str, sibling: str) -> str | None:
    """Return the URL of `container/name` in the account of `sibling`, or None if that is not a long Azure URL."""
    azure = _AZURE.match(sibling)
    if azure is None:
        return None
    container, _, name = path.lstrip("/").partition("/")
    return f"{azure['protocol']}{container}{sibling[azure.end('container') : azure.end()]}/{name}"


def redact(text: str) -> str:
    """Remove the user, password and query from every URL in the text. An Azure container stays."""

    def clean(match: re.Match[str]) -> str:
        start, path, query = match[1], match[2], match[3] or ""
        if azure := _AZURE.match(match[0]):
            start += azure["container"] + "@"
        if "=" not in query and not start.startswith("http"):
            return start + path + query  # A glob's question mark.
        return start + path + query[len(query.rstrip(_CLOSERS)) :]

    return _URL.sub(clean, text)


def public(url: str) -> str:
    """Return the URL without secrets, so that it may be shown or stored."""
    return redact(split_query(url)[0])


def published(url: str, output: str) -> str:
    """Return how the files of the dataset at `output` name a URL: without secrets, home folders or user names.

    A local path is relative to a local output. If the way from there would name a home folder, the path begins with
    `~` instead. A bucket has no way to a local file, so for a remote output a path outside a home stays absolute.
    """
    url, output = absolute(url), absolute(output)
    if not is_local(url):
        return public(url)
    # A file keeps its own name even if it is a link, as in the Hub's cache.
    path = os.path.join(os.path.realpath(os.path.dirname(url)), os.path.basename(url))
    if os.path.isdir(path):
        path = os.path.realpath(path)
    shared = os.path.commonpath([path, os.path.realpath(output)]) if is_local(output) else ""
    if len(home := _home_of(path)) > len(shared):
        path = "~" + path.removeprefix(home)
    elif shared:
        path = os.path.relpath(path, os.path.realpath(output))
    user = _user()
    return "/".join("$USER" if name == user else name for name in path.split("/"))


def _home_of(path: str) -> str:
    """Return the home folder that holds a path, be it this user's or another's. Empty if there is none."""
    own = os.path.realpath(os.path.expanduser("~"))
    usual = _HOME.match(path)
    return max(own if f"{path}/".startswith(f"{own}/") else "", usual[0] if usual else "", key=len)


def _user() -> str | None:
    """Return the user's name, which names folders such as /scratch/NAME. `root` is nobody's name."""
    with suppress(KeyError, OSError):  # A container's user may have none.
        return name if (name := getpass.getuser()) != "root" else None
    return None
