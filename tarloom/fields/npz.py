"""The type `npz`: a zip file of named numpy arrays."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.lib.format import MAGIC_PREFIX

from tarloom.fields import npy
from tarloom.fields.base import FieldType, NamedSizes
from tarloom.fields.npy_header import read_header
from tarloom.fields.shapes import check_array
from tarloom.model import Facts, Rejection
from tarloom.payloads.content import Content
from tarloom.wording import printable, quote, quote_some

if TYPE_CHECKING:
    from tarloom.fields.option_types import ArraySpec
    from tarloom.fields.probe import Probe


class NpzOptions(npy.NpyOptions):
    arrays: "dict[str, ArraySpec] | None" = None


class Npz(FieldType[NpzOptions]):
    name = "npz"
    extensions = ("npz",)
    options = NpzOptions
    probe_keys = ("finite",)
    reads_whole = True

    def examine(self, content: Content, probe: "Probe") -> Facts:
        try:
            with zipfile.ZipFile(content.file()) as archive:
                arrays = dict(_examine_array(archive, info, probe) for info in archive.infolist())
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, ValueError, RuntimeError) as error:
            content.raise_storage_fault()
            raise Rejection("bad_payload", f"expected an .npz file, found: {printable(str(error)[:200])}") from None
        return Facts(self.name, value=arrays)

    def check(self, field: str, options: NpzOptions, facts: Facts, sizes: NamedSizes) -> None:
        arrays = facts.value
        for name, array in arrays.items():
            check_array(f"{field}[{quote(name)}]", options, array["dtype"], array["shape"], sizes)
        for name, spec in (options.arrays or {}).items():
            if name not in arrays:
                raise Rejection("bad_payload", f"{field}: expected array {quote(name)}, found {quote_some(arrays)}")
            check_array(f"{field}[{quote(name)}]", spec, arrays[name]["dtype"], arrays[name]["shape"], sizes)

    def decode(self, data: bytes, ext: str, allow_pickle: bool) -> dict[str, Any]:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            names = archive.namelist()
            return {name.removesuffix(".npy"): npy.loads(archive.read(name), allow_pickle) for name in names}

    def encode(self, value: Any, ext: str) -> bytes:
        # `np.savez_compressed` takes names as keywords, so it cannot write an array named `file`.
        if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
            raise TypeError("it is not a dict from names to arrays")
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name, item in value.items():
                is_encoded = isinstance(item, bytes) and item.startswith(MAGIC_PREFIX)
                info = zipfile.ZipInfo(f"{name}.npy")  # It has a fixed date.
                archive.writestr(info, item if is_encoded else npy.dumps(item), zipfile.ZIP_DEFLATED)
        return file.getvalue()

    def describe(self, facts: Facts) -> str:
        return ", ".join(f"{name} {array['dtype']} {list(array['shape'])}" for name, array in facts.value.items())


def _examine_array(archive: zipfile.ZipFile, info: zipfile.ZipInfo, probe: "Probe") -> tuple[str, dict[str, Any]]:
    """Return the name of one array, and its dtype and shape."""

    def head(size: int) -> bytes:
        with archive.open(info) as file:
            return file.read(size)

    name = info.filename.removesuffix(".npy")
    try:
        header = read_header(head)
        npy.check_body(header, info.file_size)
        if probe.options.get("finite"):
            with archive.open(info) as file:
                npy.check_finite(header, iter(partial(file.read, 1 << 20), b""))
        described = {"dtype": header.dtype_name, "shape": list(header.shape)}
        if probe.has_statistics:
            with archive.open(info) as file:
                described |= npy.statistics_of(header, iter(partial(file.read, 1 << 20), b""))
    except Rejection as rejection:
        raise Rejection(rejection.fault.reason, f"array {quote(name)}: {rejection.fault.detail}") from None
    return name, described
