"""numpy's `.npy` and `.npz` files."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tarloom.hashing import Buffer


def as_array(value: Any) -> NDArray[Any]:
    array: NDArray[Any] = np.asanyarray(value)
    if array.dtype.hasobject and array is not value:  # It would be pickled without the caller having asked.
        raise TypeError("it is not an array, and does not convert to one of numbers or text")
    return array


def dump_npy(value: Any) -> bytes:
    file = io.BytesIO()
    npy.write_array(file, as_array(value))
    return file.getvalue()


def dump_npz(value: Any) -> bytes:
    """`np.savez_compressed` takes names as keywords, so it cannot write an array named `file`."""
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise TypeError("it is not a dict from names to arrays")
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, item in value.items():
            is_encoded = isinstance(item, bytes) and item.startswith(npy.MAGIC_PREFIX)
            # A bare ZipInfo has a fixed date.
            archive.writestr(
                zipfile.ZipInfo(f"{name}.npy"), item if is_encoded else dump_npy(item), zipfile.ZIP_DEFLATED
            )
    return file.getvalue()


def load_npy(data: Buffer, allow_pickle: bool) -> Any:
    try:
        return npy.read_array(io.BytesIO(data), allow_pickle=allow_pickle)
    except ValueError:
        if allow_pickle or not _holds_objects(data):
            raise
        return bytes(data)


def _holds_objects(data: Buffer) -> bool:
    file = io.BytesIO(data)
    # Version 3 differs from 2 only in how field names are encoded.
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return bool(read_header(file)[2].hasobject)


def load_npz(data: Buffer, allow_pickle: bool) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name.removesuffix(".npy"): load_npy(archive.read(name), allow_pickle) for name in archive.namelist()}
