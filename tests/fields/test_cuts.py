"""A file that is cut short is a reject, also where its decoder would take it for a shorter one."""

import io

import numpy as np
import pytest
import soundfile

from tarloom.errors import StorageError
from tests.fields.media import CountingReader, audio, examined


def sound(format, subtype=None, rate=48_000):
    soundfile.write(
        file := io.BytesIO(), np.random.default_rng(0).uniform(-0.3, 0.3, 2 * rate), rate, subtype, None, format
    )
    return file.getvalue()


@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: sound("OGG", "VORBIS"),
        lambda: sound("OGG", "OPUS"),
        lambda: sound("MP3"),
        lambda: sound("MP3", rate=8000),
        lambda: audio("mp3", "libmp3lame"),
        lambda: audio("mp3", "libmp3lame", write_xing="0"),
        lambda: sound("FLAC"),
        lambda: sound("AIFF"),
        lambda: sound("AU"),
        lambda: sound("W64"),
        lambda: sound("RF64"),
        lambda: sound("WAV", "GSM610", 8000),
    ],
)
def test_cut_audio(make, decode):
    data = make()
    assert examined("audio", data, decode=decode).value["duration"] == pytest.approx(2, abs=0.1)
    for size in (len(data) // 2 + 1, len(data) - 50):
        assert examined("audio", data[:size], decode=decode).fault.reason == "bad_payload"


def test_an_ogg_file_must_end_its_stream():
    data = sound("OGG", "VORBIS")
    assert "cut short" in examined("audio", data[: data.rindex(b"OggS")]).fault.detail
    assert examined("audio", data + b"TAG" + bytes(125)).fault is None


def test_any_error_of_a_decoder_is_a_reject(monkeypatch):
    def fail(*_):
        raise AssertionError

    data = sound("FLAC")
    monkeypatch.setattr(soundfile.SoundFile, "buffer_read_into", fail)
    assert examined("audio", data, decode=True).fault.detail == "expected audio, found a broken one: AssertionError"


def test_a_storage_fault_is_no_reject():
    class Failing(CountingReader):
        def read(self, offset, size):
            raise StorageError("the server is gone")

    with pytest.raises(StorageError):
        examined("audio", data := sound("MP3"), reader=Failing(data))
