"""The type `audio`, through soundfile, or PyAV for what that cannot read or measure. It is decoded to its bytes."""

import contextlib
import re
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from tarloom.errors import require
from tarloom.fields.base import FieldType, NamedSizes, Storage
from tarloom.fields.containers import AUDIO_FORMATS, MATROSKA_SIGNATURE, decoded_frames, is_format, open_container
from tarloom.fields.cuts import SIZE_HEAD, check_ogg_end, check_size, mp3_tag, stated_size
from tarloom.fields.media import DurationOptions, check_duration
from tarloom.model import Facts, Rejection
from tarloom.payloads.content import Content

if TYPE_CHECKING:
    from tarloom.fields.option_types import Count
    from tarloom.fields.probe import Probe

_CONTAINER = re.compile(rb"....ftyp|\xff[\xf0\xf1\xf8\xf9]|" + MATROSKA_SIGNATURE, re.DOTALL)  # M4A, AAC and WebM.
_UNKNOWN_FRAMES = 2**63 - 1
_BLOCK_FRAMES = 1 << 16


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
        head, file, decode = content.head(SIZE_HEAD), content.file(), bool(probe.options.get("decode"))
        check_size(stated_size(head), content.size)
        check_ogg_end(file, content.size)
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
            if sound.format == "MP3":
                if (tag := mp3_tag(file)) is None:
                    return None
                check_size(tag.size, content.size)
            if decode:
                buffer = bytearray(_BLOCK_FRAMES * 2 * found.channels)
                if (decoded := sum(iter(lambda: sound.buffer_read_into(buffer, "int16"), 0))) != found.frames:
                    raise Rejection("bad_payload", f"expected {found.frames:,} frames, found {decoded:,}")
            elif sound.format == "FLAC" and found.frames:
                _check_last_frame(sound)
            return found
    except (soundfile.SoundFileError, ValueError) as error:
        raise Rejection("bad_payload", f"expected audio, found: {getattr(error, 'error_string', error)}") from None
    finally:
        content.raise_storage_fault()


def _check_last_frame(sound: Any) -> None:
    """FLAC states no size, so only a look at its end shows a cut."""
    with contextlib.suppress(RuntimeError):  # The base of soundfile's errors.
        sound.seek(sound.frames - 1)
        if sound.buffer_read_into(bytearray(2 * sound.channels), "int16"):
            return
    raise Rejection("bad_payload", f"expected {sound.frames:,} frames, found the file cut short")


def _is_unfinished_wav(content: Content) -> bool:
    """Return whether samples may follow a header that says there are none."""
    head = content.head(4096)
    return stated_size(head) + 8 != content.size and not head.endswith(b"data\0\0\0\0")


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
