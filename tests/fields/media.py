"""Makes media files with their own libraries, and examines and decodes them as a field."""

import io
from fractions import Fraction

import av
import numpy as np
import tifffile
from PIL import Image

from tarloom.fields.codec import decode_field
from tarloom.fields.probe import Probe
from tarloom.fields.spec import FieldSpec
from tarloom.payloads.content import Span
from tarloom.specs import Limits
from tarloom.storage.blob import Blob
from tarloom.storage.range_reader import RangeReader


class CountingReader(RangeReader):
    def __init__(self, data):
        super().__init__(Blob("", len(data)))
        self.data, self.bytes_read = data, 0

    def read(self, offset, size):
        self.bytes_read += size
        return self.data[offset : offset + size]


def decoding(type, limits=None, **keys):
    return FieldSpec.of({"type": type, **keys}).decoding(Limits.of(limits))


def examined(type, data, limits=None, as_array=False, reader=None, **keys):
    spec = FieldSpec.of({"type": type, **keys})
    probe = Probe(type, options=spec.probe_options, as_array=as_array, decoding=spec.decoding(Limits.of(limits)))
    return probe.examine(reader or CountingReader(data), Span(0, len(data)))


def decoded(type, data, limits=None, **keys):
    return decode_field("x", type, data, decoding=decoding(type, limits, **keys))


def noise(shape, dtype="uint8"):
    """Values that use the dtype's whole range."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.random(shape) < 0.5 if dtype.kind == "b" else (rng.normal(size=shape) * 1000).astype(dtype)


def saved(image, format, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def tiff(array, **options):
    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def palette_image(indexes):
    image = Image.fromarray(indexes)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    return image


class Pipe(io.RawIOBase):
    """A muxer cannot go back in it to fill in lengths."""

    def __init__(self):
        self._file = io.BytesIO()
        self.write, self.getvalue = self._file.write, self._file.getvalue

    def writable(self):
        return True


def ramp(count=10, height=32, width=48):
    """Frames that get brighter, with a red top left corner."""
    frames = np.empty((count, height, width, 3), np.uint8)
    frames[:] = (np.arange(count) * 10 % 250)[:, None, None, None]
    frames[:, : height // 2, : width // 2] = (255, 0, 0)
    return frames


CODECS = {"mp4": "libx264", "mov": "libx264", "matroska": "libx264", "mpegts": "libx264", "webm": "libvpx"}


def video(
    frames, format="mp4", *, fps=10, times=None, piped=False, sound=0, turn=None, codec=None, pix_fmt=None, **flags
):
    """`times` are in milliseconds, `sound` in seconds, and `turn` is (degrees anticlockwise, mirrored)."""
    file = Pipe() if piped else io.BytesIO()
    with av.open(file, "w", format, container_options=flags) as output:
        stream = output.add_stream(codec or CODECS.get(format, "mpeg4"), Fraction(fps))
        _, stream.height, stream.width, _ = frames.shape
        stream.pix_fmt, stream.thread_count = pix_fmt or "yuv420p", 1
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if turn:
            stream.set_display_rotation(*turn)
        packets = _tone(output, "libopus" if format == "webm" else "aac", sound) if sound else []
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = times[number] if times else number
            packets += stream.encode(frame)
        output.mux(packets + stream.encode())
    return file.getvalue()


def audio(format, codec, seconds=2, *, piped=False, **flags):
    file = Pipe() if piped else io.BytesIO()
    with av.open(file, "w", format, container_options=flags) as output:
        output.mux(_tone(output, codec, seconds))
    return file.getvalue()


def _tone(output, codec, seconds):
    stream = output.add_stream(codec, 16000, layout="mono")
    frame = av.AudioFrame.from_ndarray(noise((1, 16000 * seconds), "int16") // 4, format="s16", layout="mono")
    frame.sample_rate, frame.pts = 16000, 0
    return stream.encode(frame) + stream.encode()
