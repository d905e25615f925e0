"""Keeps one listing on one commit of each repository, however many look-ups it takes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_commits: ContextVar[dict[str, str]] = ContextVar("commits")


def pinned_commits() -> dict[str, str]:
    """Return the current snapshot's commits, by revision. Outside a snapshot, what is added is not kept."""
    return _commits.get({})


@contextmanager
def snapshot() -> Iterator[None]:
    """Start a snapshot, or join the one that is open. It works as a decorator too."""
    token = _commits.set(pinned_commits())
    try:
        yield
    finally:
        _commits.reset(token)
