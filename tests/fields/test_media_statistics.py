"""The statistics of sounds and videos are numpy's, of the values that soundfile and PyAV decode."""

import io

import av
import numpy as np
import pytest
import soundfile

import tarloom
from tarloom.pipeline import run
from tests.fields.media import ramp, video
from tests.support import write_tar


def sound(samples, format, subtype):
    file = io.BytesIO()
    soundfile.write(file, samples, 16000, subtype, format=format)
    return file.getvalue()


def frames(data, format):
    with av.open(io.BytesIO(data)) as container:
        return np.array([frame.to_ndarray(format=format) for frame in container.decode(video=0)])


@pytest.mark.parametrize("format", ["webdataset", "tfrecord", "parquet"])
def test_statistics_cover_all_blocks_channels_and_frames(tmp_path, format):
    # It grows louder, and its channels differ, so no part of it has the statistics of the whole.
    samples = np.random.default_rng(0).uniform(-0.3, 0.6, (70_000, 2)) * np.linspace([0, 0], [1, 0.5], 70_000)
    sounds = {"wav": sound(samples * 3, "WAV", "FLOAT"), "flac": sound(samples, "FLAC", "PCM_24")}
    clip = video(ramp())
    source = write_tar(
        tmp_path / "a.tar", {f"a.{ext}": data for ext, data in (sounds | {"mp4": clip, "mov": clip}).items()}
    )
    fields = {"wav": {}, "flac": {"samples": True}, "mp4": {"type": "video"}, "mov": {"type": "video", "mode": "gray"}}
    config = {"input": {"paths": [str(source)]}, "fields": fields, "filter": "wav.max() > 1 and mp4.std() > 0"}
    run(config | {"output": {"path": str(tmp_path / "out"), "format": format}}, workers=1)

    arrays = {name: soundfile.read(io.BytesIO(data))[0] for name, data in sounds.items()}
    arrays |= {"mp4": frames(clip, "rgb24"), "mov": frames(clip, "gray")}
    expected = {
        f"{name}.{method}()": getattr(array, method)()
        for name, array in arrays.items()
        for method in ("mean", "std", "min", "max")
    }
    found = tarloom.get_info(str(tmp_path / "out"), list(expected))
    assert {name: value for name, (value,) in zip(expected, found, strict=True)} == pytest.approx(expected)
