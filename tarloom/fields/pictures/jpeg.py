"""A fast path for colour JPEGs, which are most of what a `map` decodes.

imagecodecs writes straight into an array. Pillow, with the same libjpeg-turbo, takes twice as long to give one.
"""

import contextlib
from typing import Any, BinaryIO

import numpy as np

from tarloom.errors import require
from tarloom.fields.pictures.pillow import PillowPicture
from tarloom.fields.pixels import Pixels

_END_MARKER = b"\xff\xd9"


class JpegPicture(PillowPicture):
    def __init__(self, image: Any, file: BinaryIO) -> None:
        super().__init__(image)
        self._file, self._header_size, self._full_size = file, file.tell(), image.size

    def read(self, mode: str | None) -> Pixels:
        is_plain = self._image.mode == "RGB" and mode in (None, "rgb") and self._image.size == self._full_size
        # The two differ on a progressive file that is cut between its scans.
        if is_plain and not self._image.info.get("progressive"):
            imagecodecs = require("imagecodecs", "imagecodecs", "Decoding a JPEG")
            self._file.seek(0)
            data = self._file.read()
            # libjpeg would fill in what a cut file lacks. Pillow judges those, and all that fail here.
            if data.endswith(_END_MARKER, self._header_size):
                with contextlib.suppress(imagecodecs.Jpeg8Error):
                    pixels: Pixels = imagecodecs.jpeg8_decode(data)
                    return pixels[np.newaxis]
        return super().read(mode)
