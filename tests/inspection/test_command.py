import json

import pytest
from click.testing import CliRunner

from tarloom import ConfigError, StorageError
from tarloom.inspection import survey
from tarloom.pipeline import cli
from tests.support import write_tar, written

KINDS = (("pic", "jpg"), ("meta", "json"))


def tarloom(*arguments):
    return CliRunner().invoke(cli.tarloom, list(map(str, arguments)), catch_exceptions=False)


def test_json_alone_is_printed_and_the_config_runs_from_anywhere(tmp_path, monkeypatch):
    write_tar(tmp_path / "data/a.tar", {f"{kind}_{n}.{ext}": "{}" for n in (3, 17) for kind, ext in KINDS})
    (tmp_path / "data/rows.csv").write_text("file,stars\npic_3.jpg,5\npic_17.jpg,2\n")
    monkeypatch.chdir(tmp_path)
    result = tarloom("inspect", "data", "--json", "--write-config", "jobs/job.yaml")
    assert json.loads(result.stdout)["layout"]["rule"] == {"pattern": "{field}_{id}.{ext}"}
    assert "tarloom run jobs/job.yaml" in result.stderr

    monkeypatch.chdir(tmp_path / "data")
    tarloom("run", "../jobs/job.yaml", "-o", "../out", "--workers", "1")
    members = written(tmp_path / "out")
    assert set(members) == {f"{n}.{field}" for n in (3, 17) for field in ("pic.jpg", "meta.json", "rows.json")}


def test_all_reads_past_the_bounds(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "MAX_CHUNKS", 2)
    for n in range(3):
        write_tar(tmp_path / f"{n}.tar", {f"{n}.txt": "x"})
    assert "Totals are estimates" in tarloom("inspect", tmp_path).stdout
    assert "the counts are exact" in tarloom("inspect", tmp_path, "--all").stdout


def test_a_config_that_cannot_be_written_is_named(tmp_path):
    write_tar(tmp_path / "a.tar", {"1.txt": "x"})
    (tmp_path / "job.yaml").mkdir()
    with pytest.raises(StorageError, match=r"job\.yaml"):
        tarloom("inspect", tmp_path, "--write-config", tmp_path / "job.yaml")


def test_a_file_of_the_user_is_not_replaced_by_a_config(tmp_path):
    chunk = write_tar(tmp_path / "a.tar", {"1.txt": "x"})
    before = chunk.read_bytes()
    with pytest.raises(ConfigError, match="left as it is"):
        tarloom("inspect", "--write-config", chunk, tmp_path)
    assert chunk.read_bytes() == before
    for _ in range(2):
        tarloom("inspect", tmp_path, "--write-config", tmp_path / "job.yaml")


def test_an_edited_config_is_kept_aside(tmp_path):
    write_tar(tmp_path / "a.tar", {"1.txt": "x"})
    config = tmp_path / "job.yaml"
    for _ in range(2):
        tarloom("inspect", tmp_path, "--write-config", config)
    config.write_text(edited := config.read_text() + "filter: id == '1'\n")
    tarloom("inspect", tmp_path, "--write-config", config)
    assert [path.read_text() for path in tmp_path.glob("*.bak")] == [edited]
