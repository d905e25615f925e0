"""Decodes audio to samples, and encodes samples. Equal samples give equal bytes."""

import contextlib
import io
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tarloom.errors import require
from tarloom.fields.containers import AUDIO_FORMATS, decoded_frames, is_format, open_container, pyav
from tarloom.fields.media import Audio
from tarloom.hashing import Buffer

FORMATS = {"wav": ("WAV", ""), "flac": ("FLAC", ""), "mp3": ("MP3", "MPEG_LAYER_III")}
FORMATS |= {"ogg": ("OGG", "VORBIS"), "opus": ("OGG", "OPUS")}
"""The format and the subtype for each extension that is written. An empty subtype depends on the samples."""
BLOCK_FRAMES = 1 << 16
_MAX_CHANNELS = 64
_MAX_OVERSHOOT = 1.5
"""Resampling a loud sound gives peaks a little over 1. Larger values are on another scale."""
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def soundfile() -> Any:
    return require("soundfile", "soundfile", "The type audio")


def blocks_by_soundfile(file: BinaryIO) -> Iterator[NDArray[np.float32]]:
    with soundfile().SoundFile(file) as sound:
        while count := sound.buffer_read_into(block := np.empty((BLOCK_FRAMES, sound.channels), np.float32), "float32"):
            yield block[:count]


def blocks_by_pyav(file: BinaryIO) -> Iterator[NDArray[np.float32]]:
    with open_container(file, AUDIO_FORMATS, "an audio file") as container:
        stream, to_floats = container.streams.audio[0], pyav().AudioResampler("flt")
        for frame in sound_frames(container, stream):
            for converted in to_floats.resample(frame):
                yield converted.to_ndarray().reshape(converted.samples, -1)


def sound_frames(container: Any, stream: Any) -> Iterator[Any]:
    # A WAV file of unknown length ends in a short packet, which FFmpeg marks as damaged.
    return iter(container.decode(stream)) if is_format(container, "wav") else decoded_frames(container, stream)


def encode_sound(audio: Audio, ext: str, original: Buffer | None = None) -> bytes:
    """Encode in a format of `FORMATS`. WAV and FLAC get 16 bits if the original had no more, or if that is exact."""
    samples, (format, subtype), file = _as_floats(audio.samples), FORMATS[ext], io.BytesIO()
    if not 0 < audio.sample_rate < 2**31 or audio.sample_rate % 1:
        raise ValueError(f"a sample rate is a whole number above 0, not {audio.sample_rate!r}")
    peak = float(np.abs(samples).max())
    if not peak <= _MAX_OVERSHOOT:
        raise ValueError(f"samples are int16, or floats from -1 to 1, and these reach {peak:g}")
    if not subtype:
        is_short = _has_16_bits(original) or not (samples * 2**15 % 1).any()
        subtype = "PCM_16" if is_short else "FLOAT" if format == "WAV" else "PCM_24"
    if subtype.startswith("PCM"):  # libsndfile's own scale is not the one that it decodes by.
        bits = int(subtype[-2:])
        steps = np.clip(np.rint(samples * 2 ** (bits - 1)), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        samples = steps.astype(np.int32) << 32 - bits
    with soundfile().SoundFile(file, "w", int(audio.sample_rate), samples.shape[1], subtype, format=format) as sound:
        for start in range(0, len(samples), BLOCK_FRAMES):  # The Vorbis encoder keeps what it is given on the stack.
            sound.write(samples[start : start + BLOCK_FRAMES])
    data = bytearray(file.getbuffer())
    if format == "OGG":
        _clear_serial_numbers(data)
    elif subtype == "FLOAT" and (peaks := data.find(b"PEAK", 0, data.find(b"data"))) > 0:
        data[peaks + 12 : peaks + 16] = bytes(4)  # The time of writing.
    return bytes(data)


def _as_floats(value: Any) -> NDArray[Any]:
    samples = np.asarray(value)
    samples = samples[:, None] if samples.ndim == 1 else samples
    if samples.ndim != 2 or not samples.size or samples.shape[1] > _MAX_CHANNELS:
        raise ValueError(f"samples have the shape (frames, channels) or (frames,), not {np.shape(value)}")
    if samples.dtype.name in ("int16", "int32"):
        return np.asarray(samples / -float(np.iinfo(samples.dtype).min), np.float32)
    if samples.dtype.kind != "f":
        raise ValueError(f"samples are int16, or floats from -1 to 1, not {samples.dtype}")
    return np.ascontiguousarray(samples, np.float32)


def _has_16_bits(original: Buffer | None) -> bool:
    with contextlib.suppress(RuntimeError):  # The base of soundfile's errors.
        return bool(original) and soundfile().info(io.BytesIO(original or b"")).subtype in (
            "PCM_16",
            "PCM_U8",
            "PCM_S8",
        )
    return False


def _clear_serial_numbers(data: bytearray) -> None:
    """Give each Ogg page the same number for its stream, which libsndfile draws at random, and a new checksum."""
    start = 0
    while start < len(data):
        body = start + 27 + data[start + 26]
        stop = body + sum(data[start + 27 : body])
        data[start + 14 : start + 18] = data[start + 22 : start + 26] = bytes(4)
        # Ogg's CRC is zlib's with the bits in the other order, and without its inversions.
        crc = zlib.crc32(data[start:stop].translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
        data[start + 22 : start + 26] = crc.to_bytes(4, "big").translate(_REVERSED_BITS)
        start = stop
