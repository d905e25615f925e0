"""The type `image`, through Pillow."""

import io
import struct
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tarloom.errors import require
from tarloom.fields.base import FieldType, NamedSizes, Storage
from tarloom.fields.shapes import ArrayOptions, check_array
from tarloom.hashing import Buffer
from tarloom.model import Facts, Rejection
from tarloom.payloads.content import Content
from tarloom.wording import printable

if TYPE_CHECKING:
    from tarloom.fields.probe import Probe

_FORMATS = {
    "PNG": ("png",),
    "JPEG": ("jpg", "jpeg"),
    "WEBP": ("webp",),
    "TIFF": ("tif", "tiff"),
    "BMP": ("bmp",),
    "GIF": ("gif",),
    "PPM": ("ppm", "pgm", "pbm"),
}
"""The formats that are read, with their extensions. Pillow knows more, and some of those run other programs."""
_FORMAT_BY_EXTENSION = {ext: format for format, extensions in _FORMATS.items() for ext in extensions}
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 100}, "WEBP": {"lossless": True, "exact": True}}
# Pillow would write these without an error, and drop the alpha channel or clip the values.
_LOSSY_MODES = {"PPM": ("RGBA",), "BMP": ("RGBA",), "WEBP": ("I;16", "I;16B", "I", "F")}
_DTYPES = {"I": "int32", "F": "float32", "I;16": "uint16", "I;16B": "uint16", "I;16L": "uint16"}
_PALETTE_MODES = ("P", "PA")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
_DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, struct.error)
_ROUNDING_SLACK = 0.001
_THUMBNAIL_SIZE = (160, 120)
_MAX_THUMBNAIL_PIXELS = 5_000_000


class ImageOptions(ArrayOptions):
    decode: bool = False


class Image(FieldType[ImageOptions]):
    name = "image"
    extensions = tuple(_FORMAT_BY_EXTENSION)
    codec_extensions = ("img", "image")  # WebDataset writes these as JPEG.
    options = ImageOptions
    probe_keys = ("decode",)
    storage = Storage.FILE
    hf_feature = "Image"
    has_array = has_pixels = True
    has_thumbnail = find_spec("PIL") is not None

    def examine(self, content: Content, probe: "Probe") -> Facts:
        pillow = _pillow()
        try:
            with warnings.catch_warnings(action="ignore"), _open(content.file()) as image:
                if probe.as_array or probe.options.get("decode"):
                    image.load()
                mode = _decoded_mode(image) if probe.as_array or image.mode in _PALETTE_MODES else image.mode
                shape = (image.height, image.width, pillow.getmodebands(mode))
                return Facts(self.name, _DTYPES.get(mode, "uint8"), shape)
        except pillow.DecompressionBombError as error:
            raise Rejection("too_large", str(error)) from None
        except _DECODE_ERRORS as error:
            content.raise_storage_fault()
            if not isinstance(error, pillow.UnidentifiedImageError):
                found = f"a broken one: {printable(str(error))}"
            elif content.head(4) in _TIFF_SIGNATURES:
                found = "a TIFF that is broken or that Pillow cannot read, as with many bands"
            else:
                found = f"bytes that start with {content.head(8)!r}"
            raise Rejection("bad_payload", f"expected an image, found {found}") from None

    def check(self, field: str, options: ImageOptions, facts: Facts, sizes: NamedSizes) -> None:
        check_array(field, options, facts.dtype, facts.shape or (), sizes)

    def decode(self, data: Buffer, ext: str = "", allow_pickle: bool = False) -> NDArray[Any]:
        """Return the pixels. An image of one channel has two axes, and one of one bit is bool."""
        try:
            image = _open(io.BytesIO(data))
        except _pillow().UnidentifiedImageError:  # Its message holds a memory address.
            raise ValueError(f"it is none of {', '.join(_FORMATS)}") from None
        with image:
            mode = _decoded_mode(image)
            return np.array(image if mode == image.mode else image.convert(mode))

    def to_array(self, content: Buffer) -> NDArray[Any]:
        with warnings.catch_warnings(action="ignore"):
            pixels = np.atleast_3d(self.decode(content))
        if pixels.dtype == np.bool_:
            return np.where(pixels, np.uint8(255), np.uint8(0))
        return pixels.astype(pixels.dtype.newbyteorder("<"), copy=False)

    def can_encode(self, ext: str) -> bool:
        return ext != "gif"  # It would lose colours.

    def encode(self, value: Any, ext: str) -> bytes:
        pillow, format = _pillow(), _FORMAT_BY_EXTENSION.get(ext, "JPEG")
        image = value if isinstance(value, pillow.Image) else pillow.fromarray(_to_pixels(np.asarray(value)))
        if image.mode in _LOSSY_MODES.get(format, ()):
            raise ValueError(f"the format cannot hold an image of mode {image.mode}; png or tiff can")
        file = io.BytesIO()
        image.save(file, format, **_SAVE_OPTIONS.get(format, {}))
        return file.getvalue()

    def thumbnail(self, payload: Buffer) -> bytes | None:
        pillow = _pillow()
        try:
            with warnings.catch_warnings(action="ignore"), _open(io.BytesIO(payload)) as image:
                image.draft("RGB", _THUMBNAIL_SIZE)
                if image.width * image.height > _MAX_THUMBNAIL_PIXELS:
                    return None
                small = image.convert("F" if image.mode in _DTYPES else "RGBA")
                small.thumbnail(_THUMBNAIL_SIZE)
            if small.mode == "F":  # Such as a depth map, which would come out all white.
                scale = 255 / max(1e-9, small.getextrema()[1])
                small = small.point(lambda value: value * scale).convert("RGBA")
            file = io.BytesIO()
            pillow.alpha_composite(pillow.new("RGBA", small.size, "white"), small).convert("RGB").save(file, "JPEG")
        except (*_DECODE_ERRORS, pillow.DecompressionBombError):
            return None
        return file.getvalue()


def _pillow() -> Any:
    return require("PIL.Image", "pillow", "The type image")


def _open(file: BinaryIO) -> Any:
    """Open an image by its content, since many a .jpg is a PNG."""
    return _pillow().open(file, formats=tuple(_FORMATS))


def _decoded_mode(image: Any) -> str:
    """Return the mode to decode to. As bare arrays, palette indexes would pass for grey, and CMYK for RGBA."""
    if image.mode in (*_PALETTE_MODES, "CMYK", "YCbCr"):
        return "RGBA" if image.has_transparency_data else "RGB"
    return str(image.mode)


def _to_pixels(array: NDArray[Any]) -> NDArray[Any]:
    """Return the array in a form that Pillow stores without loss, or raise `ValueError`."""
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
