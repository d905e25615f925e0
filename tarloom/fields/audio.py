"""The type `audio`, through soundfile. It is decoded to its bytes."""

from typing import TYPE_CHECKING

from tarloom.errors import require
from tarloom.fields.base import FieldType, NamedSizes, Storage
from tarloom.model import Facts, Rejection
from tarloom.payloads.content import Content

if TYPE_CHECKING:
    from tarloom.fields.option_types import Count
    from tarloom.fields.probe import Probe

_UNKNOWN_WAV_SIZE = 0x7FFFF000  # Recorders that stream write this or more.


class AudioOptions:
    decode: bool = False
    sample_rate: "Count | None" = None
    channels: "Count | None" = None
    min_duration: float | None = None
    max_duration: float | None = None


class Audio(FieldType[AudioOptions]):
    name = "audio"
    extensions = ("wav", "flac", "mp3", "ogg", "opus")
    options = AudioOptions
    probe_keys = ("decode",)
    storage = Storage.FILE
    hf_feature = "Audio"

    def examine(self, content: Content, probe: "Probe") -> Facts:
        soundfile = require("soundfile", "soundfile", "The type audio")
        try:
            with soundfile.SoundFile(content.file()) as sound:
                frames, rate, channels = sound.frames, sound.samplerate, sound.channels
                decoded_frames = frames
                if probe.options.get("decode"):
                    decoded_frames = 0
                    while size := len(sound.buffer_read(1 << 16, "int16")):
                        decoded_frames += size // (2 * channels)
        except (soundfile.SoundFileError, ValueError) as error:
            content.raise_storage_fault()
            raise Rejection("bad_payload", f"expected audio, found: {getattr(error, 'error_string', error)}") from None
        content.raise_storage_fault()
        if decoded_frames != frames:
            raise Rejection("bad_payload", f"expected {frames:,} frames, found {decoded_frames:,}")
        # libsndfile takes a cut WAV file for a shorter one.
        head = content.head(8)
        stated = int.from_bytes(head[4:], "little")
        if head.startswith(b"RIFF") and content.size < stated < _UNKNOWN_WAV_SIZE:
            raise Rejection("bad_payload", f"expected a WAV file of {stated + 8:,} bytes, found {content.size:,}")
        value = {"sample_rate": rate, "channels": channels, "duration": frames / rate}
        return Facts(self.name, shape=(frames, channels), value=value)

    def check(self, field: str, options: AudioOptions, facts: Facts, sizes: NamedSizes) -> None:
        for key, wanted in (("sample_rate", options.sample_rate), ("channels", options.channels)):
            if wanted and facts.value[key] != wanted:
                raise Rejection("bad_shape", f"{field}: expected {key} {wanted}, found {facts.value[key]}")
        duration = facts.value["duration"]
        if options.min_duration is not None and duration < options.min_duration:
            raise Rejection("bad_shape", f"{field}: expected at least {options.min_duration} s, found {duration:.3f} s")
        if options.max_duration is not None and duration > options.max_duration:
            raise Rejection("bad_shape", f"{field}: expected at most {options.max_duration} s, found {duration:.3f} s")

    def describe(self, facts: Facts) -> str:
        return "{duration:.2f} s, {sample_rate:,} Hz".format_map(facts.value)
