"""Feeds a trainer: the order of an epoch, each reader's share of it, and reading ahead. docs/stream.md explains it."""

from tarloom.streaming.samples import Stream, stream

__all__ = ["Stream", "stream"]
