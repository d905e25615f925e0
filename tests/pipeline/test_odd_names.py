import pytest

from tarloom import DataError, TarloomWarning, open_dataset
from tarloom.inspection import inspect
from tests.pipeline.support import run_on
from tests.support import write_tar

ESCAPE = "\x1b]0;title\x07\n"


def test_a_chunk_name_stays_text_in_messages(tmp_path):
    write_tar(tmp_path / f"in/{ESCAPE}.tar", [("1.txt", "a"), ("1.txt", "b")])
    with pytest.raises(DataError) as raised:
        run_on(tmp_path)

    assert "\\x1b]0;title\\x07\\n.tar" in str(raised.value)
    for text in (raised.value, DataError(ESCAPE), TarloomWarning(ESCAPE), inspect([str(tmp_path / "in")]).as_text()):
        assert str(text).replace("\n", "").isprintable()


def test_ids_stay_apart_in_parquet(tmp_path):
    ids = ["caf\udce9", "caf\\xe9", "caf\\x5cxe9", "caf\\\udce9", "a\\x41"]
    manifest = run_on(tmp_path, {f"{id}.txt": "" for id in ids}, output={"format": "parquet"})

    stored = [sample["id"] for sample in open_dataset(tmp_path / "out")]
    assert stored == ["caf\\xe9", "caf\\x5cxe9", "caf\\x5cx5cxe9", "caf\\\\xe9", "a\\x41"]
    assert len(manifest["warnings"]) == 2
