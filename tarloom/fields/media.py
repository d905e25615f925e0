"""The types `image` and `audio`, through Pillow and soundfile."""

import io
import struct
import warnings
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from tarloom.errors import require
from tarloom.hashing import Buffer
from tarloom.model import Facts, Rejection
from tarloom.payloads.content import Content
from tarloom.wording import printable

if TYPE_CHECKING:
    from tarloom.fields.probe import Probe

# Pillow would otherwise try every format that it knows, and some of those run other programs.
_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM")
_TIFF_STARTS = (b"II*\0", b"MM\0*")
_DTYPES = {"I": "int32", "F": "float32", "I;16": "uint16", "I;16B": "uint16", "I;16L": "uint16"}
_UNKNOWN_LENGTH = 0x7FFFF000  # Recorders that stream write this or more.


def _pillow() -> Any:
    return require("PIL.Image", "pillow", "The type image")


def _open_image(file: BinaryIO) -> Any:
    return _pillow().open(file, formats=_IMAGE_FORMATS)


def _pixel_mode(image: Any) -> str:
    if image.mode in ("P", "PA"):
        return "RGBA" if image.has_transparency_data else "RGB"
    return "L" if image.mode == "1" else str(image.mode)


def examine_image(content: Content, probe: "Probe") -> Facts:
    pillow = _pillow()
    try:
        with warnings.catch_warnings(action="ignore"), _open_image(content.file()) as image:
            if probe.decode:
                image.load()
            mode = _pixel_mode(image)
            return Facts("image", _DTYPES.get(mode, "uint8"), (image.height, image.width, pillow.getmodebands(mode)))
    except pillow.DecompressionBombError as error:
        raise Rejection("too_large", str(error)) from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, struct.error) as error:
        content.raise_storage_fault()
        is_unknown = isinstance(error, pillow.UnidentifiedImageError)
        found = f"bytes that start with {content.head(8)!r}" if is_unknown else f"a broken one: {printable(str(error))}"
        if is_unknown and content.head(4) in _TIFF_STARTS:
            found = "a TIFF that is broken or that Pillow cannot read, as with many bands"
        raise Rejection("bad_payload", f"expected an image, found {found}") from None


def image_array(payload: Buffer) -> np.ndarray[Any, Any]:
    """The pixels, in the shape that `examine_image` gave."""
    with warnings.catch_warnings(action="ignore"), _open_image(io.BytesIO(payload)) as image:
        return np.asarray(image.convert(_pixel_mode(image))).reshape(image.height, image.width, -1)


def examine_audio(content: Content, probe: "Probe") -> Facts:
    soundfile = require("soundfile", "soundfile", "The type audio")
    try:
        with soundfile.SoundFile(content.file()) as sound:
            frames, rate, channels = sound.frames, sound.samplerate, sound.channels
            decoded = (
                sum(map(len, iter(lambda: bytes(sound.buffer_read(1 << 16, "int16")), b""))) if probe.decode else 0
            )
    except (soundfile.SoundFileError, ValueError) as error:
        content.raise_storage_fault()
        raise Rejection("bad_payload", f"expected audio, found: {getattr(error, 'error_string', error)}") from None
    content.raise_storage_fault()
    if probe.decode and decoded != frames * channels * 2:
        raise Rejection("bad_payload", f"expected {frames:,} frames, found {decoded // channels // 2:,}")
    # libsndfile takes a cut WAV file for a shorter one.
    head = content.head(8)
    if head.startswith(b"RIFF") and content.size < (stated := int.from_bytes(head[4:], "little")) < _UNKNOWN_LENGTH:
        raise Rejection("bad_payload", f"expected a WAV file of {stated + 8:,} bytes, found {content.size:,}")
    about = {"sample_rate": rate, "channels": channels, "duration": frames / rate}
    return Facts("audio", shape=(frames, channels), value=about)
