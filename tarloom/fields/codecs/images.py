"""Arrays to image files and back, through Pillow."""

import io
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarloom.errors import require
from tarloom.hashing import Buffer

# The content decides, since many a .jpg is a PNG. The list keeps out formats such as EPS, which start a program.
_READ_FORMATS = ("JPEG", "PNG", "PPM", "TIFF", "WEBP", "BMP", "GIF")
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {"jpeg": {"quality": 100}, "webp": {"lossless": True, "exact": True}}
# Pillow would write these without an error, and drop the alpha channel or clip the values.
_LOSSY_MODES = {"ppm": ("RGBA",), "bmp": ("RGBA",), "webp": ("I;16", "I;16B", "I", "F")}
_ROUNDING_SLACK = 0.001


def _pillow() -> ModuleType:
    return require("PIL.Image", "pillow", "Encoding or decoding an image")


def dumps(format: str, value: Any) -> bytes:
    pillow = _pillow()
    image = value if isinstance(value, pillow.Image) else pillow.fromarray(_pixels(np.asarray(value)))
    if image.mode in _LOSSY_MODES.get(format, ()):
        raise ValueError(f"the format cannot hold an image of mode {image.mode}; png or tiff can")
    file = io.BytesIO()
    image.save(file, format, **_SAVE_OPTIONS.get(format, {}))
    return file.getvalue()


def _pixels(array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise ValueError(f"an image's shape is (height, width) or (height, width, 1 to 4), not {array.shape}")
    if array.dtype.kind == "f":
        low, high = array.min(), array.max()
        if not (low > -_ROUNDING_SLACK and high < 1 + _ROUNDING_SLACK):  # NaN fails both.
            raise ValueError(f"a float image must lie in [0, 1], but this one spans {low} to {high}; scale or clip it")
        # Rounded down, to give the same pixels as webdataset.
        array = (array.clip(0, 1).astype(np.result_type(array.dtype, np.float32)) * 255).astype(np.uint8)
    if array.dtype not in (np.uint8, np.bool_, np.uint16) or (array.dtype != np.uint8 and array.ndim == 3):
        raise ValueError(f"an image is uint8, float in [0, 1], or one channel of bool or uint16, not {array.dtype}")
    return array


def loads(data: Buffer) -> NDArray[Any]:
    pillow = _pillow()
    try:
        image = pillow.open(io.BytesIO(data), formats=_READ_FORMATS)
    except pillow.UnidentifiedImageError:  # Its message holds a memory address.
        raise ValueError(f"it is none of {', '.join(_READ_FORMATS)}") from None
    with image:
        # As bare arrays, palette indexes would pass for grey and CMYK for RGBA.
        if image.mode in ("P", "PA", "CMYK", "YCbCr"):
            return np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
        return np.array(image)
