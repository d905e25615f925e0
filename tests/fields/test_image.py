import io
import subprocess
import sys
import tarfile

import pytest
from PIL import Image

import tarloom
from tarloom.pipeline import run


def write_chunk(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


@pytest.mark.parametrize("output", [{}, {"format": "tfrecord", "layout": "image"}])
def test_red_is_red_in_every_colour_space(tmp_path, output):
    members = {}
    for mode in ("CMYK", "P", "RGB"):
        Image.new("RGB", (2, 1), "red").convert(mode).save(file := io.BytesIO(), "tiff")
        members[f"{mode}.tif"] = file.getvalue()
    write_chunk(tmp_path / "a.tar", members)
    run({"input": {"paths": tmp_path / "a.tar"}, "output": {"path": tmp_path / "out", **output}})
    pixels = [sample["tif"].tolist() for sample in tarloom.open_dataset(tmp_path / "out")]
    assert pixels == [[[[255, 0, 0]] * 2]] * 3


def test_a_job_without_media_imports_no_media_library(tmp_path):
    write_chunk(tmp_path / "a.tar", {"1.txt": b"a", "1.json": b"{}"})
    code = (
        "import sys; from tarloom.pipeline import run;"
        "run({'input': {'paths': 'a.tar'}, 'output': {'path': 'out'}});"
        "print({'PIL', 'soundfile', 'av', 'tifffile', 'imagecodecs'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "set()"
