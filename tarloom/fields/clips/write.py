"""Encodes the frames that a `map` gave."""

import io
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tarloom.fields.clips.read import checked_frames, display_matrix, open_video
from tarloom.fields.clips.timing import Timing, timing_of
from tarloom.fields.containers import pyav
from tarloom.fields.pixels import Pixels
from tarloom.hashing import Buffer
from tarloom.model import Decoding

_DEFAULT_FPS = 25


class _Encoder(NamedTuple):
    container: str
    codec: str
    options: dict[str, str]


ENCODERS = {
    "mp4": _Encoder("mp4", "libx264", {"crf": "16", "preset": "fast"}),
    "m4v": _Encoder("mp4", "libx264", {"crf": "16", "preset": "fast"}),
    "mov": _Encoder("mov", "libx264", {"crf": "16", "preset": "fast"}),
    "webm": _Encoder("webm", "libvpx-vp9", {"crf": "16", "b": "0", "cpu-used": "4"}),
    "mkv": _Encoder("matroska", "libx264", {"crf": "16", "preset": "fast"}),
}
_LOSSLESS = _Encoder("matroska", "ffv1", {})


def extension_for(ext: str, decoding: Decoding) -> str:
    """Return the extension for an edited video. Matroska takes any sound track, and indexes without loss."""
    return ext if ext in ENCODERS and decoding.mode != "index" else "mkv"


def encode_video(value: Any, ext: str, decoding: Decoding, original: Buffer | None) -> bytes:
    """Encode frames at the original's mean rate and with its rotation. If they are as many, its sound is copied."""
    frames = np.asarray(value)
    if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] not in (1, 3) or not frames.size:
        raise ValueError(f"a video is uint8 of shape (T, H, W, 3) or (T, H, W, 1), not {frames.dtype} {frames.shape}")
    encoder = _LOSSLESS if decoding.mode == "index" else ENCODERS[ext]
    timing, matrix = Timing(0, 0, _DEFAULT_FPS), None
    if original is not None:
        with open_video(io.BytesIO(original)) as (source, stream):
            timing = timing_of(source, stream, len(original))
        if not decoding.orient:
            with open_video(io.BytesIO(original)) as (source, stream):
                matrix = display_matrix(next(checked_frames(source, stream, decoding)))

    file = io.BytesIO()
    # Without `bitexact`, Matroska gets random ids.
    with pyav().open(file, "w", encoder.container, container_options={"fflags": "+bitexact"}) as output:
        video = _add_video(output, encoder, frames, timing.fps or _DEFAULT_FPS)
        video.set_display_matrix(matrix)
        packets = _sound_packets(output, original) if original is not None and timing.frames == len(frames) else []
        for number, pixels in enumerate(frames):
            frame = _to_frame(pixels)
            frame.pts = number
            packets += video.encode(frame)
        packets += video.encode()
        output.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return file.getvalue()


def _add_video(output: Any, encoder: _Encoder, frames: Pixels, fps: float) -> Any:
    video = output.add_stream(encoder.codec, Fraction(fps).limit_denominator(1001), encoder.options)
    _, video.height, video.width, bands = frames.shape
    if encoder is _LOSSLESS:
        video.pix_fmt = "gray" if bands == 1 else "bgr0"
    else:
        video.pix_fmt = "yuv444p" if video.height % 2 or video.width % 2 else "yuv420p"
    video.thread_count = 1  # The bytes depend on it.
    return video


def _to_frame(pixels: Pixels) -> Any:
    is_gray = pixels.shape[2] == 1
    plain = np.ascontiguousarray(pixels[:, :, 0] if is_gray else pixels)
    return pyav().VideoFrame.from_ndarray(plain, format="gray" if is_gray else "rgb24")


def _sound_packets(output: Any, original: Buffer) -> list[Any]:
    """Add the original's sound tracks to the output, and return their packets."""
    with open_video(io.BytesIO(original)) as (source, video):
        tracks = {stream.index: output.add_stream_from_template(stream) for stream in source.streams.audio}
        packets = [packet for packet in source.demux() if packet.stream_index in tracks and packet.dts is not None]
        start = (video.start_time or 0) * video.time_base  # The new frames start at 0.
        for packet in packets:
            shift = round(start / packet.time_base)
            packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            packet.stream = tracks[packet.stream_index]
    return packets
