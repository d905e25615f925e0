"""Refuses the Hugging Face Hub as a place to write to, and says how to get a dataset there."""

import re
import shlex
from urllib.parse import unquote

from tarloom.errors import ConfigError
from tarloom.storage import urls

_HUB_URL = re.compile(
    r"hf://(?:(?P<kind>dataset|space|model|bucket)s/)?(?P<repository>[^/@]*/?[^/@]*)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?/?(?P<path>.*)"
)


def refuse_hub(url: str | None) -> None:
    """Raise `ConfigError` for an `hf://` URL."""
    if url is None or not (place := _HUB_URL.match(urls.public(url).rstrip("/"))):
        return
    if place["kind"] == "bucket":
        cause, command = "", ["hf", "buckets", "sync", "FOLDER", place[0]]
    else:
        cause = ", since a shard takes about 15 commits and the Hub allows 128 an hour"
        command = ["hf", "upload", place["repository"] or "OWNER/NAME", "FOLDER", place["path"] or "."]
        command += ["--repo-type", place["kind"] or "model"]
        command += ["--revision", unquote(place["revision"])] if place["revision"] else []
    raise ConfigError(
        f"tarloom does not write to the Hugging Face Hub{cause}. Give a folder or a bucket. Then upload the "
        f"finished dataset without its private state:\n  {shlex.join([*command, '--exclude', '.tarloom/*'])}"
    )
