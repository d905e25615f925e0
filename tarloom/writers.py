"""`TarWriter` and `ShardWriter`, which take the place of webdataset's classes of these names."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from tarloom.compression import COMPRESSORS
from tarloom.errors import ConfigError, TarloomWarning
from tarloom.storage import urls
from tarloom.storage.clients import Options
from tarloom.values.archive import Archive
from tarloom.values.destinations import Destination, OpenFile, open_destination, resolve
from tarloom.values.samples import Encoder, Sample, SamplePacker, header_maker
from tarloom.wording import printable, quote

__all__ = ["ShardWriter", "TarWriter"]

_BLOCK_SIZE = 1 << 20


def _compression(compress: bool | str | None, name: str) -> str | None:
    if compress is None:
        return next((ending for ending in COMPRESSORS if name.endswith(ending)), None)  # Also .tgz, .tbz2 and so on.
    if not isinstance(compress, str) or not compress:
        return "gz" if compress else None
    if compress not in COMPRESSORS:
        raise ConfigError(
            f"compress: {quote(compress)} is unknown. Use True, False or one of {', '.join(COMPRESSORS)}."
        )
    return compress


@dataclass(frozen=True)
class _ByOpener:
    """A shard that the caller's function opens, once it has a sample."""

    name: str
    opener: Callable[[str], Any]

    def open(self, options: Options) -> Destination:
        file = self.opener(self.name)
        if isinstance(file, str | os.PathLike):
            return open_destination(resolve(os.fsdecode(file)), options)
        return OpenFile(file, closes=True)


class TarWriter:
    """Writes dicts of Python values to one tar file, which gets its name only when it is whole.

        with TarWriter("train.tar") as sink:
            sink.write({"__key__": "0001", "png": image, "cls": 3})

    Args:
        fileobj: A path, an fsspec URL, `pipe:COMMAND`, `-`, or a binary file, which is left open.
        compress: False, True (gzip), "gz", "bz2", "xz" or "zst". By default it follows the file name.
        encoder: True encodes by extension; False takes only bytes; a dict maps extensions to functions that return
            bytes; a function turns a whole sample into a dict of bytes.
        keep_meta: Also write the fields whose names start with `_`.
        mtime: The time of every member, in seconds. The default is 0, so that equal samples give equal files.
        format: One of `tarfile`'s formats, or its name. The default is ustar, with PAX only where it is needed.
        storage_options: For the URL's fsspec file system.
    """

    def __init__(
        self,
        fileobj: Any,
        user: str = "bigdata",
        group: str = "bigdata",
        mode: int = 0o444,
        compress: bool | str | None = None,
        encoder: Encoder = True,
        keep_meta: bool = False,
        mtime: float | None = None,
        format: int | str | None = None,
        *,
        storage_options: Options | None = None,
    ) -> None:
        self.user, self.group, self.mode, self.mtime = user, group, mode, mtime
        self.compress, self.keep_meta = compress, keep_meta
        self._packer = SamplePacker(encoder, keep_meta, header_maker(user, group, mode, mtime, format))
        options, name = storage_options or {}, ""
        if isinstance(fileobj, str | os.PathLike):
            name = os.fsdecode(fileobj)
            begin = partial(open_destination, resolve(name), options)
            self._archive = Archive(printable(urls.public(name)), begin, _compression(compress, name), _BLOCK_SIZE)
        elif isinstance(fileobj, _ByOpener):
            name = fileobj.name
            label = printable(urls.public(name))
            self._archive = Archive(label, partial(fileobj.open, options), _compression(compress, ""), _BLOCK_SIZE)
        else:
            # No sample is held back, since the caller may close the file without closing the writer.
            file = OpenFile(fileobj, closes=False)
            self._archive = Archive(f"<{type(fileobj).__name__}>", lambda: file, _compression(compress, ""), 0)
            self._archive.begin()
        self._warns_if_empty = isinstance(fileobj, str | os.PathLike)
        self._archive.guard(self, is_remote=not urls.is_local(resolve(name)))

    def write(self, obj: Sample) -> int:
        """Add a sample and return the size of its payloads. One that raises `DataError` adds nothing."""
        pieces, size = self._packer.pack(obj)
        self._archive.add(pieces)
        return size

    def close(self) -> None:
        """End the tar and publish it. Without a sample, no file is made."""
        archive = self._archive
        is_skipped = self._warns_if_empty and not archive.samples and not archive.is_closed
        archive.close()
        if is_skipped:
            warnings.warn(f"{archive.label} was not written, since it has no sample", TarloomWarning, stacklevel=2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.close()
        else:
            self._archive.discard()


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
        stream = TarWriter(_ByOpener(name, self.opener) if self.opener else name, **self.kw)
        if callable(self.post):
            stream._archive.after_rescue = partial(self.post, name)
        if self.verbose and name != self.fname:
            print(f"# writing {urls.public(name)} {self.count} {self.size / 1e9:.1f} GB {self.total}")
        self.tarstream, self.fname, self._unused_number = stream, name, self.shard
        self.shard += 1
        self.count = self.size = 0

    def finish(self) -> None:
        """Publish the current shard. A later `write` starts a new one."""
        if self.tarstream is None:
            return
        archive = self.tarstream._archive
        archive.close()
        self.tarstream = None
        if archive.samples:
            self._unused_number = None
            if callable(self.post) and not archive.is_rescued:
                self.post(self.fname)

    def close(self) -> None:
        """Publish the current shard and take no more samples."""
        self.finish()
        self._is_closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is not None and self.tarstream is not None:
            self.tarstream._archive.discard()
            self.tarstream = None
        self.close()
