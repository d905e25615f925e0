"""The types `npy` and `npz`."""

import lzma
import zipfile
import zlib
from functools import partial
from typing import TYPE_CHECKING

from tarloom.fields import npy
from tarloom.model import Facts, Rejection
from tarloom.payloads.content import Content
from tarloom.wording import printable, quote

if TYPE_CHECKING:
    from tarloom.fields.probe import Probe


def examine_npy(content: Content, probe: "Probe") -> Facts:
    header = npy.read_header(content.head)
    npy.check_body(header, content.size)
    if probe.finite:
        npy.check_finite(header, content.pieces())
    return Facts("npy", header.dtype_name, header.shape)


def _zipped_head(archive: zipfile.ZipFile, info: zipfile.ZipInfo, size: int) -> bytes:
    with archive.open(info) as file:
        return file.read(size)


def examine_npz(content: Content, probe: "Probe") -> Facts:
    arrays = {}
    try:
        with zipfile.ZipFile(content.file()) as archive:
            for info in archive.infolist():
                name = info.filename.removesuffix(".npy")
                try:
                    header = npy.read_header(partial(_zipped_head, archive, info))
                    npy.check_body(header, info.file_size)
                    if probe.finite:
                        with archive.open(info) as file:
                            npy.check_finite(header, iter(partial(file.read, 1 << 20), b""))
                except Rejection as rejection:
                    raise Rejection(rejection.fault.reason, f"array {quote(name)}: {rejection.fault.detail}") from None
                arrays[name] = {"dtype": header.dtype_name, "shape": list(header.shape)}
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, ValueError, RuntimeError) as error:
        content.raise_storage_fault()
        raise Rejection("bad_payload", f"expected an .npz file, found: {printable(str(error)[:200])}") from None
    return Facts("npz", value=arrays)
