"""How a dataset's files name the places that it came from."""

import pytest

from tarloom.storage.urls import published


@pytest.mark.parametrize(
    ("url", "output", "expected"),
    [
        ("https://me:pw@host/a.tar?sig=1", "/data/out", "https://host/a.tar"),
        ("/data/in/a.tar", "/data/out", "../in/a.tar"),
        ("file:///data/in/a.tar", "/data/out/", "../in/a.tar"),
        ("/data/out", "/data/out", "."),
        ("/home/ann/work/a.tar", "/home/ann/work/out", "../a.tar"),
        ("/home/ann/a.tar", "/home/ann/work/out", "../../a.tar"),
        ("/data/a.tar", "/home/ann/out", "../../../data/a.tar"),
        ("/home/ann/work/a.tar", "/data/out", "~/work/a.tar"),
        ("/home/bob/a.tar", "/home/ann/out", "~/a.tar"),
        ("/home/bob", "/data/out", "~"),
        ("/nfs/home/bob/a.tar", "/nfs/out", "~/a.tar"),
        ("/mnt/c/Users/Bob B/a.tar", "/data/out", "~/a.tar"),
        ("/people/a.n/in/a.tar", "/data/out", "~/in/a.tar"),
        ("/scratch/ann/a.tar", "/data/out", "../../scratch/$USER/a.tar"),
        ("/data/home/kitchen.tar", "/data/out", "../home/kitchen.tar"),
        ("/home/ann/work/a.tar", "gs://bucket/out", "~/work/a.tar"),
        ("/data/a.tar", "gs://bucket/out", "/data/a.tar"),
    ],
)
def test_published(monkeypatch, url, output, expected):
    monkeypatch.setenv("HOME", "/people/a.n")
    monkeypatch.setenv("LOGNAME", "ann")
    assert published(url, output) == expected


def test_every_spelling_of_a_place_is_published_alike(tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    monkeypatch.chdir(tmp_path)
    assert {published(f"{a}/a.tar", f"{b}/out") for a in ("real", "link") for b in ("real", "link")} == {"../a.tar"}
