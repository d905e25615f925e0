"""The type `audio`, through soundfile, or PyAV for what that cannot read or measure. It is decoded to its bytes."""

import re
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from tarloom.errors import require
from tarloom.fields.base import FieldType, NamedSizes, Storage
from tarloom.fields.containers import (
    AUDIO_FORMATS,
    MATROSKA_SIGNATURE,
    check_size,
    decoded_frames,
    is_format,
    open_container,
    riff_size,
)
from tarloom.fields.media import DurationOptions, check_duration
from tarloom.model import Facts, Rejection
from tarloom.payloads.content import Content

if TYPE_CHECKING:
    from tarloom.fields.option_types import Count
    from tarloom.fields.probe import Probe

_CONTAINER = re.compile(rb"....ftyp|\xff[\xf0\xf1\xf8\xf9]|" + MATROSKA_SIGNATURE, re.DOTALL)  # M4A, AAC and WebM.
_UNKNOWN_FRAMES = 2**63 - 1
_MP3_LENGTH_TAG = re.compile(rb"Xing|Info")
_MAX_MP3_TAG_END = 48


class AudioOptions(DurationOptions):
    sample_rate: "Count | None" = None
    channels: "Count | None" = None


class _Sound(NamedTuple):
    frames: int
    rate: int
    channels: int


class Audio(FieldType[AudioOptions]):
    name = "audio"
    extensions = ("wav", "flac", "mp3", "ogg", "opus")
    suggested_extensions = ("m4a", "aac", "mka", "weba", "oga", "aif", "aiff", "au", "caf", "w64")
    options = AudioOptions
    probe_keys = ("decode",)
    storage = Storage.FILE
    hf_feature = "Audio"

    def examine(self, content: Content, probe: "Probe") -> Facts:
        head, file, decode = content.head(8), content.file(), bool(probe.options.get("decode"))
        check_size(riff_size(head), content.size)  # libsndfile takes a cut WAV file for a shorter one.
        sound = None if _CONTAINER.match(head) else _by_soundfile(file, content, decode)
        frames, rate, channels = sound or _by_pyav(file, content, decode)
        value = {"sample_rate": rate, "channels": channels, "duration": frames / rate}
        return Facts(self.name, shape=(frames, channels), value=value)

    def check(self, field: str, options: AudioOptions, facts: Facts, sizes: NamedSizes) -> None:
        for key, wanted in (("sample_rate", options.sample_rate), ("channels", options.channels)):
            if wanted and facts.value[key] != wanted:
                raise Rejection("bad_shape", f"{field}: expected {key} {wanted}, found {facts.value[key]}")
        check_duration(field, options, facts.value["duration"])

    def describe(self, facts: Facts) -> str:
        return "{duration:.2f} s, {sample_rate:,} Hz".format_map(facts.value)


def _by_soundfile(file: BinaryIO, content: Content, decode: bool) -> _Sound | None:
    """Return what the header says, or None if it gives no length, as when the file was written to a pipe."""
    soundfile = require("soundfile", "soundfile", "The type audio")
    try:
        with soundfile.SoundFile(file) as sound:
            found = _Sound(sound.frames, sound.samplerate, sound.channels)
            is_unfinished_wav = sound.format in ("WAV", "WAVEX") and not found.frames and _is_unfinished_wav(content)
            if found.frames == _UNKNOWN_FRAMES or is_unfinished_wav:
                return None
            if sound.format == "MP3" and not _mp3_has_length(file):
                return None
            if decode:
                pieces = iter(lambda: len(sound.buffer_read(1 << 16, "int16")), 0)
                if (decoded := sum(pieces) // (2 * found.channels)) != found.frames:
                    raise Rejection("bad_payload", f"expected {found.frames:,} frames, found {decoded:,}")
            return found
    except (soundfile.SoundFileError, ValueError) as error:
        raise Rejection("bad_payload", f"expected audio, found: {getattr(error, 'error_string', error)}") from None
    finally:
        content.raise_storage_fault()


def _is_unfinished_wav(content: Content) -> bool:
    """Return whether samples may follow a header that says there are none."""
    head = content.head(4096)
    return riff_size(head) + 8 != content.size and not head.endswith(b"data\0\0\0\0")


def _mp3_has_length(file: BinaryIO) -> bool:
    """Return whether the first frame states the length. Without that, libsndfile guesses it from one bit rate."""
    position = file.tell()
    file.seek(0)
    id3 = file.read(10)
    size = sum(byte << shift for byte, shift in zip(id3[6:], (21, 14, 7, 0), strict=False))
    file.seek(len(id3) + size if id3.startswith(b"ID3") else 0)
    frame = file.read(_MAX_MP3_TAG_END)
    file.seek(position)
    return bool(_MP3_LENGTH_TAG.search(frame))


def _by_pyav(file: BinaryIO, content: Content, decode: bool) -> _Sound:
    """Take an M4A file's length from its header, and measure any other by decoding it."""
    with open_container(file, AUDIO_FORMATS, "an audio file", content, is_thorough=decode) as container:
        stream = next(iter(container.streams.audio), None)
        if stream is None or stream.codec_context is None or not stream.rate:
            raise Rejection("bad_payload", "expected audio, found a container without any of a known codec")
        rate, channels, stated = stream.rate, stream.channels, None
        if is_format(container, "mov") and stream.frames and stream.duration:
            stated = round(stream.duration * stream.time_base * rate)
        if stated is not None and not decode:
            return _Sound(stated, rate, channels)
        # A WAV file of unknown length ends in a short packet, which FFmpeg marks as damaged.
        frames = container.decode(stream) if is_format(container, "wav") else decoded_frames(container, stream)
        measured = sum(frame.samples for frame in frames)
        return _Sound(stated or measured, rate, channels)  # AAC pads its last frame.
