"""Encodes the frames that a `map` gave."""

import io
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tarloom.fields.base import Edit
from tarloom.fields.clips.origin import frame_hash, matched_in, sliced_from
from tarloom.fields.clips.read import checked_frames, display_matrix, open_video, orientation_of, to_pixels
from tarloom.fields.clips.timing import timing_of
from tarloom.fields.containers import pyav
from tarloom.fields.pixels import Pixels, upright_shape
from tarloom.hashing import Buffer
from tarloom.model import Decoding

_DEFAULT_FPS = 25
_TICK = Fraction(1, 90_000)
_SLACK = Fraction(2, 1000)
"""Matroska rounds its times to milliseconds."""
_BT_601, _UNSPECIFIED = 6, 2
_MATRICES = {1: "ITU709", 4: "FCC", 5: "ITU601", 6: "ITU601", 7: "SMPTE240M", 9: "BT2020"}
"""PyAV's names for the ways from RGB to YUV, by their tags."""
_UNKNOWN_PART = (
    "its frames are no slice of the original's, so the sound that goes with them is unknown. "
    "Slice last, as in edit(frames)[2:8], or return a file's bytes, or set map.drop_sound to true"
)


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


def extension_for(ext: str, decoding: Decoding, original: Buffer | None) -> str:
    """Return the extension for an edited video. Matroska takes any sound track, and indexes without loss."""
    # VP9 has no pixel aspect, and PyAV cannot give one to the container.
    loses_aspect = ext == "webm" and original is not None and _look_of(original, decoding).pixel_aspect
    return ext if ext in ENCODERS and decoding.mode != "index" and not loses_aspect else "mkv"


class _Look(NamedTuple):
    """How a player is to show the pixels."""

    matrix: list[int] | None = None
    pixel_aspect: Fraction | None = None
    colorspace: int = _UNSPECIFIED
    color_range: int = 0
    color_primaries: int = _UNSPECIFIED
    color_trc: int = _UNSPECIFIED


class _Timeline(NamedTuple):
    """When the frames are shown, in the original's seconds."""

    rate: Fraction
    start: Fraction = Fraction(0)
    stop: Fraction | None = None
    """Set if the video was shortened."""
    times: Sequence[Fraction] = ()
    """From `start`. Empty if the rate is constant."""
    has_sound: bool = False


def encode_video(value: Any, ext: str, decoding: Decoding, edit: Edit, fps: float | None = None) -> bytes:
    """Encode frames with the original's look. Those that are the original's keep their times and their sound."""
    frames, original = np.asarray(value), edit.original
    if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] not in (1, 3) or not frames.size:
        raise ValueError(f"a video is uint8 of shape (T, H, W, 3) or (T, H, W, 1), not {frames.dtype} {frames.shape}")
    encoder = _LOSSLESS if decoding.mode == "index" else ENCODERS[ext]
    if fps is not None and not 0.001 <= fps <= 1000:
        raise ValueError(f"fps is a number from 0.001 to 1000, not {fps!r}")
    look, timeline = _Look(), _Timeline(_as_rate(float(fps or _DEFAULT_FPS)))
    if original is not None:
        look = _look_of(original, decoding)
        if fps is None:
            timeline = _timeline_of(frames, original, decoding, edit.drop_sound)
        elif not edit.drop_sound:
            timeline = _with_sound(timeline, frames, original, decoding)

    file = io.BytesIO()
    # Without `bitexact`, Matroska gets random ids.
    with pyav().open(file, "w", encoder.container, container_options={"fflags": "+bitexact"}) as output:
        video = _add_video(output, encoder, frames, look, timeline)
        packets = _sound_packets(output, original, timeline) if original is not None and timeline.has_sound else []
        for number, pixels in enumerate(frames):
            frame = _to_frame(pixels, video)
            frame.pts = round(timeline.times[number] / _TICK) if timeline.times else number
            packets += video.encode(frame)
        packets += video.encode()
        output.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return file.getvalue()


def _look_of(original: Buffer, decoding: Decoding) -> _Look:
    with open_video(io.BytesIO(original)) as (source, stream):
        frame = next(checked_frames(source, stream, decoding))
        aspect = stream.sample_aspect_ratio or Fraction(1)
        _, height, width, _ = upright_shape(
            (1, aspect.denominator, aspect.numerator, 1), orientation_of(frame, decoding)
        )
        return _Look(
            None if decoding.orient else display_matrix(frame),
            None if height == width else Fraction(width, height),
            frame.colorspace if frame.colorspace in (*_MATRICES, _UNSPECIFIED) else _BT_601,
            frame.color_range,
            frame.color_primaries,
            frame.color_trc,
        )


def _timeline_of(frames: Pixels, original: Buffer, decoding: Decoding, drop_sound: bool) -> _Timeline:
    with open_video(io.BytesIO(original)) as (source, stream):
        has_sound = bool(source.streams.audio) and not drop_sound
        start = (stream.start_time or 0) * stream.time_base
        rate = _as_rate(timing_of(source, stream, len(original)).fps or _DEFAULT_FPS)
    times = _frame_times(original, start, rate)
    kept = range(len(times)) if len(frames) == len(times) else sliced_from(frames, len(times))
    numbers = kept or (matched_in(frames, _frame_hashes(original, decoding)) if len(frames) < len(times) else None)
    if not numbers or numbers[-1] >= len(times):
        if has_sound:
            raise ValueError(_UNKNOWN_PART)
        return _Timeline(rate)
    start, step = times[numbers[0]], numbers[-1] - numbers[-2] if len(numbers) > 1 else 1
    own, rate = [times[number] - start for number in numbers], rate / step
    stop = times[numbers[-1] + step] if numbers[-1] + step < len(times) else None
    is_constant = all(abs(time - number / rate) <= _SLACK for number, time in enumerate(own))
    return _Timeline(rate, start, stop, () if is_constant else own, has_sound)


def _with_sound(timeline: _Timeline, frames: Pixels, original: Buffer, decoding: Decoding) -> _Timeline:
    """Give frames that have a rate of their own the original's sound, if they last as long or are a slice of it."""
    with open_video(io.BytesIO(original)) as (source, stream):
        if not source.streams.audio:
            return timeline
        start, timing = (stream.start_time or 0) * stream.time_base, timing_of(source, stream, len(original))
    if abs(len(frames) - timing.duration * timeline.rate) < 1:
        return timeline._replace(start=start, has_sound=True)
    part = _timeline_of(frames, original, decoding, drop_sound=False)
    if abs(part.rate / timeline.rate - 1) > _SLACK:
        raise ValueError("at this fps its frames do not fit the original's sound. Set map.drop_sound to true")
    return part


def _as_rate(fps: float) -> Fraction:
    return Fraction(fps).limit_denominator(1001)


def _frame_times(original: Buffer, start: Fraction, rate: Fraction) -> list[Fraction]:
    """Return when each frame is shown. Where the container does not say, they follow each other at the rate."""
    with open_video(io.BytesIO(original)) as (source, stream):
        stamps = [packet.pts for packet in source.demux(stream) if packet.size and not packet.is_discard]
        if None in stamps or len(set(stamps)) < len(stamps):
            return [start + number / rate for number in range(len(stamps))]
        return [stamp * stream.time_base for stamp in sorted(stamps)]


def _frame_hashes(original: Buffer, decoding: Decoding) -> list[bytes]:
    with open_video(io.BytesIO(original)) as (source, stream):
        frames = checked_frames(source, stream, decoding)
        return [frame_hash(to_pixels(frame, decoding.mode, orientation_of(frame, decoding))) for frame in frames]


def _add_video(output: Any, encoder: _Encoder, frames: Pixels, look: _Look, timeline: _Timeline) -> Any:
    video = output.add_stream(encoder.codec, timeline.rate, encoder.options)
    _, video.height, video.width, bands = frames.shape
    context = video.codec_context
    if encoder is _LOSSLESS:
        video.pix_fmt = "gray" if bands == 1 else "bgr0"
    else:
        video.pix_fmt = "yuv444p" if video.height % 2 or video.width % 2 else "yuv420p"
        context.colorspace, context.color_range = look.colorspace, look.color_range
    context.color_primaries, context.color_trc = look.color_primaries, look.color_trc
    if look.pixel_aspect:
        context.sample_aspect_ratio = look.pixel_aspect
    if timeline.times:
        context.time_base = _TICK
    video.set_display_matrix(look.matrix)
    video.thread_count = 1  # The bytes depend on it.
    return video


def _to_frame(pixels: Pixels, video: Any) -> Any:
    """Convert pixels by the matrix and to the range that the stream's tags name."""
    is_gray, context = pixels.shape[2] == 1, video.codec_context
    plain = np.ascontiguousarray(pixels[:, :, 0] if is_gray else pixels)
    frame = pyav().VideoFrame.from_ndarray(plain, format="gray" if is_gray else "rgb24")
    matrix = _MATRICES.get(context.colorspace)
    return frame.reformat(format=video.pix_fmt, dst_colorspace=matrix, dst_color_range=context.color_range, threads=1)


def _sound_packets(output: Any, original: Buffer, timeline: _Timeline) -> list[Any]:
    """Add the original's sound tracks to the output, and return the packets that go with the frames."""
    kept = []
    with open_video(io.BytesIO(original)) as (source, _):
        tracks = {stream.index: output.add_stream_from_template(stream) for stream in source.streams.audio}
        for packet in source.demux(*source.streams.audio):
            if packet.dts is None or (timeline.stop is not None and packet.pts * packet.time_base >= timeline.stop):
                continue
            shift = round(timeline.start / packet.time_base)  # The new frames start at 0.
            packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            # A decoder needs the packet before the first one that is heard.
            if packet.pts + 2 * (packet.duration or 0) >= 0:
                packet.stream = tracks[packet.stream_index]
                kept.append(packet)
    return kept
