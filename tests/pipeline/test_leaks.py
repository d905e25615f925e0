"""What a job publishes beside its shards."""

import pytest

import tarloom
from tarloom.dataset.manifest import Change, Kind, Manifest, TableReport
from tarloom.dataset.published import published_manifest
from tarloom.errors import ConfigError
from tarloom.pipeline import Config, run
from tarloom.runtime.stats import ChunkNote
from tests.support import rejects, write_tar


def caption(sample, key):
    if sample["id"] == "7":
        raise OSError(f"{key} is refused at https://api.example.org/v1?sig=SIGNED1")
    return sample


def test_rejects_report_and_card_hold_no_secret_and_no_home(tmp_path):
    work = tmp_path / "home/some.user/work"
    write_tar(work / "in.tar", {f"{n}.txt": "x" for n in range(40)})
    rows = [f"{n},cat" for n in range(40)] + ["https://files.example.org/a.jpg?X-Amz-Signature=SIGNED2,dog"]
    (work / "labels.csv").write_text("\n".join(["id,label", *rows]))
    config = {
        "input": {"paths": [work / "in.tar"]},
        "tables": [{"path": str(work / "labels.csv")}],
        "map": {"function": caption, "args": {"key": "made-up-key"}},
        "output": {"path": work / "out"},
    }
    run(config, workers=1)

    assert len(tarloom.open_dataset(work / "out")) == 39
    reject = rejects(work / "out")["7"]
    assert reject["detail"] == "OSError: *** is refused at https://api.example.org/v1"
    assert [member["chunk"] for member in reject["members"]] == ["../in.tar"]
    assert "made-up-key" not in (work / "out/manifest.json").read_text()
    for name in ("rejects/00000.jsonl", "report.html", "README.md"):
        text = (work / "out" / name).read_text()
        assert [word for word in ("made-up-key", "SIGNED", "some.user", str(tmp_path)) if word in text] == []


def test_the_findings_in_a_manifest_are_redacted():
    def manifest(chunk, text):
        table = TableReport("row", 1, 0, Kind(1, [text]), Kind(0, []))
        return Manifest(
            format_version=1,
            format="webdataset",
            counts={},
            shards=[],
            notes=[ChunkNote(chunk, 0, "damage", text)],
            warnings=[text],
            skipped={"junk": Kind(1, [text])},
            tables=[table],
            history=[Change(kind="remove", samples=0, shards=0, not_found=Kind(1, [text]), tables=[table])],
        )

    given = manifest("/home/ann/in put/a.tar", "https://host/a?sig=1 in /home/ann/a.csv")
    expected = manifest("../in put/a.tar", "https://host/a in ../a.csv")
    assert published_manifest(given, "/home/ann/out") == expected == published_manifest(expected, "/home/ann/out")


@pytest.mark.parametrize(
    ("url", "command"),
    [
        ("hf://datasets/me/cats", "hf upload me/cats FOLDER . --repo-type dataset"),
        (
            "hf://datasets/me/cats@refs/pr/3/a/b/",
            "hf upload me/cats FOLDER a/b --repo-type dataset --revision refs/pr/3",
        ),
        ("hf://buckets/me/cats/a", "hf buckets sync FOLDER hf://buckets/me/cats/a"),
    ],
)
@pytest.mark.parametrize("key", ["output", "staging"])
def test_the_hub_is_refused_as_a_place_to_write(key, url, command):
    with pytest.raises(ConfigError, match=f"^{key}.path: tarloom does not write to the Hugging Face Hub") as caught:
        Config.of({"input": {"paths": "in.tar"}, key: {"path": url}})
    assert str(caught.value).endswith(f"\n  {command} --exclude '.tarloom/*'")
