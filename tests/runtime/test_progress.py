from tarloom.runtime.progress import SCAN, Meter, read_progress
from tarloom.storage.folder import Folder


def test_local_meters_are_kept_in_place_and_summed(tmp_path):
    folder = Folder(str(tmp_path / "progress"))
    meter = Meter(folder)
    meter.add(SCAN, 1000)
    (file,) = (tmp_path / "progress").iterdir()
    with file.open() as first:
        meter.add(SCAN, 5)
        meter.flush()
        assert "1005" in first.read()
    Meter(folder).add(SCAN, 20)
    (tmp_path / "progress/torn").write_text('{"sc')
    assert read_progress(folder) == {SCAN: 1025}
