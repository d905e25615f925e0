"""`TarWriter`, which takes the place of webdataset's class of that name."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from tarloom.errors import ConfigError, TarloomWarning
from tarloom.storage import urls
from tarloom.storage.compression import COMPRESSORS
from tarloom.storage.options import Options
from tarloom.wording import printable, quote
from tarloom.writers.destinations import Destination, OpenFile, open_destination, resolve
from tarloom.writers.samples import Encoder, Sample, SamplePacker, header_maker
from tarloom.writers.stream import TarStream

_BLOCK_SIZE = 1 << 20


def _compression(compress: bool | str | None, name: str) -> str | None:
    """Return the key of `COMPRESSORS` that the argument or the file name asks for."""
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
class OpenerTarget:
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
            self._stream = TarStream(printable(urls.public(name)), begin, _compression(compress, name), _BLOCK_SIZE)
        elif isinstance(fileobj, OpenerTarget):
            name = fileobj.name
            label = printable(urls.public(name))
            self._stream = TarStream(label, partial(fileobj.open, options), _compression(compress, ""), _BLOCK_SIZE)
        else:
            # No sample is held back, since the caller may close the file without closing the writer.
            file = OpenFile(fileobj, closes=False)
            self._stream = TarStream(f"<{type(fileobj).__name__}>", lambda: file, _compression(compress, ""), 0)
            self._stream.begin()
        self._warns_if_empty = isinstance(fileobj, str | os.PathLike)
        self._stream.finalize_with(self, is_remote=not urls.is_local(resolve(name)))

    def write(self, obj: Sample) -> int:
        """Add a sample and return the size of its payloads. One that raises `DataError` adds nothing."""
        pieces, size = self._packer.pack(obj)
        self._stream.add(pieces)
        return size

    def close(self) -> None:
        """End the tar and publish it. Without a sample, no file is made."""
        stream = self._stream
        is_skipped = self._warns_if_empty and not stream.samples and not stream.is_closed
        stream.close()
        if is_skipped:
            warnings.warn(f"{stream.label} was not written, since it has no sample", TarloomWarning, stacklevel=2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.close()
        else:
            self._stream.discard()
