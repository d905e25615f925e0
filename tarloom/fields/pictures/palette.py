"""Turns the colours that a palette file was decoded to back into its indexes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarloom.fields.pixels import Pixels


class Palette(NamedTuple):
    """As Pillow takes it."""

    colours: list[int]
    """Red, green and blue of each index in turn."""
    transparency: int | bytes | None

    def table(self) -> Pixels:
        """Return the RGBA colour of each of 256 indexes."""
        table = np.zeros((256, 4), np.uint8)
        table[: len(self.colours) // 3, :3] = np.reshape(self.colours, (-1, 3))
        table[:, 3] = 255
        if isinstance(self.transparency, bytes):
            table[: len(self.transparency), 3] = list(self.transparency)
        elif self.transparency is not None:
            table[self.transparency, 3] = 0
        return table


def indexes_of(pixels: Pixels, palette: Palette, is_used: NDArray[np.bool_]) -> Pixels | None:
    """Return the index of each RGB or RGBA pixel, or None if a colour has none, or several.

    `is_used` says which indexes the original has. Those outrank others of the same colour, such as a palette's padding.
    """
    if pixels.dtype != np.uint8 or pixels.shape[-1] not in (3, 4):
        return None
    known, wanted = _packed(palette.table()[:, : pixels.shape[-1]]), _packed(pixels)
    candidates = np.flatnonzero(is_used | (np.arange(256) < len(palette.colours) // 3))
    ranked = candidates[np.argsort(~is_used[candidates], kind="stable")]
    colours, firsts = np.unique(known[ranked], return_index=True)
    indexes: Pixels = ranked[firsts].astype(np.uint8)[np.searchsorted(colours, wanted).clip(max=len(colours) - 1)]
    used, counts = np.unique(known[is_used], return_counts=True)
    if (known[indexes] != wanted).any() or np.isin(wanted, used[counts > 1]).any():
        return None
    return indexes[..., np.newaxis]


def _packed(pixels: Pixels) -> NDArray[np.uint32]:
    """Return one number for each colour."""
    packed = np.zeros(pixels.shape[:-1], np.uint32)
    for band in range(pixels.shape[-1]):
        packed = packed << 8 | pixels[..., band]
    return packed
