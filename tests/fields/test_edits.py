"""What an edited mask or video keeps of its original."""

import io
import multiprocessing
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from tarloom import DataError
from tarloom.fields.base import Edit
from tarloom.fields.codec import decode_field, encode_field
from tarloom.fields.masks import is_mask_in_colours
from tests.fields.media import decoded, decoding, noise, palette_image, ramp, saved, video

CLASSES = np.arange(48, dtype=np.uint8).reshape(6, 8) % 3


def edited_picture(data, change, ext="png", is_mask=True):
    value = change(decode_field(ext, None, data))
    return Image.open(io.BytesIO(encode_field("x", value, ext, edit=Edit(data, is_mask=is_mask)).payload))


@pytest.mark.parametrize(
    ("format", "options"), [("png", {}), ("png", {"transparency": 0}), ("bmp", {}), ("tiff", {}), ("gif", {})]
)
@pytest.mark.parametrize("wrap", [np.asarray, Image.fromarray])
def test_a_mask_keeps_indexes_and_palette(format, options, wrap):
    data = saved(palette_image(CLASSES), format, **options)
    result = edited_picture(data, lambda pixels: wrap(pixels[1:, ::-2]), format)
    assert np.array_equal(result, CLASSES[1:, ::-2])
    assert (result.mode, result.getpalette()[:9]) == ("P", [0, 0, 0, 128, 0, 0, 0, 128, 0])
    assert result.info.get("transparency") == options.get("transparency")


def test_a_mask_of_indexes_keeps_its_palette_through_pillow():
    data, own = saved(palette_image(CLASSES), "png"), decoding("image", mode="index")
    result = encode_field("x", Image.fromarray(CLASSES[:2]), "png", "image", decoding=own, edit=Edit(data))
    assert np.array_equal(decoded("image", result.payload), decoded("image", data)[:2])


def test_colours_that_do_not_tell_the_indexes():
    data, alike = saved(palette_image(CLASSES), "png"), palette_image(CLASSES)
    alike.putpalette([0, 0, 0, 9, 9, 9, 9, 9, 9])
    for original, change in ((data, lambda p: p // 3), (data, lambda p: p[..., 0]), (saved(alike, "png"), np.flipud)):
        with pytest.raises(DataError, match="mode to index"):
            edited_picture(original, change)
        icon = edited_picture(original, change, is_mask=False)
        assert np.array_equal(icon, change(decoded("image", original)))


def test_a_mask_is_known_by_its_name_or_its_photo():
    data = saved(palette_image(CLASSES), "png")
    colours = decoded("image", data)
    assert is_mask_in_colours("seg.png", data, None, {"seg.png": colours})
    assert is_mask_in_colours("png", data, None, {"png": colours, "jpg": noise((6, 8, 3))})
    assert not is_mask_in_colours("png", data, None, {"png": colours, "txt": "an icon"})
    assert not is_mask_in_colours("seg.png", data, decoding("image", mode="rgb"), {"seg.png": colours})
    assert not is_mask_in_colours("seg.png", saved(colours, "png"), None, {"seg.png": colours})


def clip(format="mp4", frames=None, turn=None, **tags):
    """Three seconds at 10 fps, with a tone in the middle second alone."""
    file, frames = (
        io.BytesIO(),
        ramp(30) // 2 + np.arange(30, dtype=np.uint8)[:, None, None, None] if frames is None else frames,
    )
    with av.open(file, "w", format) as output:
        stream = output.add_stream("libvpx-vp9" if format == "webm" else "libx264", 10, width=48, height=32)
        for key, value in tags.items():
            setattr(stream.codec_context, key, value)
        if turn:
            stream.set_display_rotation(turn)
        track = output.add_stream("libopus" if format == "webm" else "aac", 48_000, layout="mono")
        samples = np.sin(np.arange(144_000, dtype=np.float32) / 9) * (np.arange(144_000) // 48_000 == 1) / 2
        sound = av.AudioFrame.from_ndarray(samples[np.newaxis], format="flt", layout="mono")
        sound.sample_rate, sound.pts = 48_000, 0
        packets = track.encode(sound) + track.encode()
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = number
            packets += stream.encode(frame)
        output.mux(packets + stream.encode())
    return file.getvalue()


def edited_video(data, change, ext="mp4", drop_sound=False):
    frames = change(decoded("video", data).copy())
    return encode_field(
        "x", frames, ext, "video", decoding=decoding("video"), edit=Edit(data, None, drop_sound)
    ).payload


def frame_times(data):
    with av.open(io.BytesIO(data)) as container:
        return [frame.time for frame in container.decode(video=0)]


def tone_and_end(data):
    """Return when the tone starts and stops, and when the sound ends, from the first picture."""
    with av.open(io.BytesIO(data)) as container:
        frames = list(container.decode(audio=0))
    loud = [frame.time for frame in frames if np.abs(frame.to_ndarray()).mean() > 0.1]
    return [time - frame_times(data)[0] for time in (loud[0], loud[-1], frames[-1].time)]


@pytest.mark.parametrize(("format", "ext"), [("mp4", "mp4"), ("webm", "webm"), ("matroska", "mkv")])
@pytest.mark.parametrize(
    ("change", "count", "expected"),
    [
        (lambda frames: frames[5:25], 20, [0.5, 1.5, 2]),
        (lambda frames: (255 - frames)[15:, 8:, 8:], 15, [0, 0.5, 1.5]),
        (lambda frames: frames[5:25].copy(), 20, [0.5, 1.5, 2]),
        (lambda frames: frames[::2], 15, [1, 2, 3]),
        (lambda frames: frames[[2, 3, 9, 21, 22]], 5, [0.8, 1.8, 2.1]),
    ],
)
def test_a_shortened_video_keeps_the_sound_of_its_frames(format, ext, change, count, expected):
    result = edited_video(clip(format), change, ext)
    assert len(decoded("video", result)) == count
    assert tone_and_end(result) == pytest.approx(expected, abs=0.07)


def test_frames_of_unknown_time_need_drop_sound():
    still = clip(frames=np.zeros((30, 32, 48, 3), np.uint8))
    for data, change in ((clip(), lambda frames: 255 - frames[5:]), (still, lambda frames: frames[5:].copy())):
        with pytest.raises(DataError, match=r"map\.drop_sound"):
            edited_video(data, change)
        with av.open(io.BytesIO(edited_video(data, change, drop_sound=True))) as container:
            assert (len(container.streams.audio), container.streams.video[0].frames) == (0, 25)


def test_frames_keep_their_times():
    data = video(ramp(5), times=[0, 100, 150, 900, 1000])
    assert frame_times(edited_video(data, lambda frames: 255 - frames)) == pytest.approx([0, 0.1, 0.15, 0.9, 1])
    assert frame_times(edited_video(video(ramp()), lambda frames: frames[1::3])) == pytest.approx([0, 0.3, 0.6])


@pytest.mark.parametrize(("format", "ext"), [("mp4", "mp4"), ("matroska", "mkv"), ("mp4", "webm")])
@pytest.mark.parametrize(("turn", "aspect"), [(None, Fraction(4, 3)), (90, Fraction(3, 4))])
@pytest.mark.parametrize("values", [(9, 1, 9, 18), (1, 2, 1, 1)])
def test_an_edit_keeps_pixel_aspect_and_colours(format, ext, turn, aspect, values):
    tags = dict(zip(("colorspace", "color_range", "color_primaries", "color_trc"), values, strict=True))
    data = clip(
        format, np.full((3, 32, 48, 3), (200, 40, 90), np.uint8), turn, sample_aspect_ratio=Fraction(4, 3), **tags
    )
    result = edited_video(data, lambda frames: frames[:2], ext, drop_sound=ext == "webm")
    with av.open(io.BytesIO(result)) as container:
        frame = next(container.decode(video=0))
        assert {key: getattr(frame, key) for key in tags} == tags
        assert container.streams.video[0].sample_aspect_ratio == aspect
    assert np.abs(decoded("video", result).astype(int) - decoded("video", data)[:2]).max() <= 3


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_decodes_and_encodes_after_its_parent():
    def work():
        edited_video(data, lambda frames: frames[:2])

    data = video(ramp(3, 240, 320))
    work()
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(20)
    status = child.exitcode
    child.kill()
    assert status == 0
