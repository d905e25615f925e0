"""`ShardWriter`, which takes the place of webdataset's class of that name."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from tarloom.errors import ConfigError
from tarloom.storage import urls
from tarloom.wording import printable, quote
from tarloom.writers.samples import Sample
from tarloom.writers.tar_writer import OpenerTarget, TarWriter


class ShardWriter:
    """Writes dicts of Python values to numbered tar files. None is empty, and each appears only when it is whole.

    Args:
        pattern: A path or URL with a place for the number, such as `out/train-%06d.tar`.
        maxcount: The most samples in a shard.
        maxsize: A shard ends with the sample that brings its payloads to this many bytes.
        post: Called with each shard's name once it is published.
        start_shard: The first number.
        verbose: Print a line for each shard.
        opener: Called with each shard's name; returns the binary file to write to.
        **kw: For `TarWriter`.

    Attributes:
        fname: The current shard's name. `count` is its samples, and `size` their payload bytes.
        shard: The next shard's number.
        total: The samples in all shards.
    """

    def __init__(
        self,
        pattern: str | os.PathLike[str],
        maxcount: int = 100000,
        maxsize: float = 3e9,
        post: Callable[[str], object] | None = None,
        start_shard: int = 0,
        verbose: int = 1,
        opener: Callable[[str], Any] | None = None,
        **kw: Any,
    ) -> None:
        self.pattern = os.fspath(pattern)
        self.maxcount, self.maxsize = maxcount, maxsize
        self.post, self.verbose, self.opener, self.kw = post, verbose, opener, kw
        self.shard = start_shard
        self.total = self.count = self.size = 0
        self.fname = ""
        self.tarstream: TarWriter | None = None
        self._unused_number: int | None = None
        self._is_closed = False
        self.next_stream()

    def write(self, obj: Sample) -> int:
        """Add a sample and return the size of its payloads. One that raises `DataError` adds nothing."""
        if self.tarstream is None or (self.count and (self.count >= self.maxcount or self.size >= self.maxsize)):
            self.next_stream()
        assert self.tarstream is not None
        size = self.tarstream.write(obj)
        self.count += 1
        self.total += 1
        self.size += size
        return size

    def next_stream(self) -> None:
        """Publish the current shard and start the next. An empty shard passes its number on."""
        if self._is_closed:
            raise ConfigError(f"{printable(urls.public(self.pattern))}: the writer is closed")
        self.finish()
        if self._unused_number == self.shard - 1:
            self.shard -= 1
        try:
            name = self.pattern % self.shard
        except (TypeError, ValueError):
            shown = quote(urls.public(self.pattern))
            raise ConfigError(f"pattern: {shown} needs one place for the number, as in shard-%06d.tar") from None
        writer = TarWriter(OpenerTarget(name, self.opener) if self.opener else name, **self.kw)
        if callable(self.post):
            writer._stream.after_finalize = partial(self.post, name)
        if self.verbose and name != self.fname:
            print(f"# writing {urls.public(name)} {self.count} {self.size / 1e9:.1f} GB {self.total}")
        self.tarstream, self.fname, self._unused_number = writer, name, self.shard
        self.shard += 1
        self.count = self.size = 0

    def finish(self) -> None:
        """Publish the current shard. A later `write` starts a new one."""
        if self.tarstream is None:
            return
        stream = self.tarstream._stream
        stream.close()
        self.tarstream = None
        if stream.samples:
            self._unused_number = None
            if callable(self.post) and not stream.is_finalized:
                self.post(self.fname)

    def close(self) -> None:
        """Publish the current shard and take no more samples."""
        self.finish()
        self._is_closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is not None and self.tarstream is not None:
            self.tarstream._stream.discard()
            self.tarstream = None
        self.close()
