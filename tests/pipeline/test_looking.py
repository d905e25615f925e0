"""`show`, `diff` and `info --summary`."""

import gzip
import io
import json
import random
import sys
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from tarloom import ConfigError, DataError, get_info
from tarloom.dataset import diff as diff_module
from tarloom.dataset.export import safe_name
from tarloom.pipeline import cli
from tarloom.pipeline.cli.commands import info
from tarloom.pipeline.info.summary import summaries, summarize
from tests.dataset.test_index import OLD, without_index
from tests.formats.support import (
    FORMATS,
    IDS,
    LABELS,
    image_bytes,
    mixed_copy,
    mixed_output,
    pixels,
    reshard,
    values_of,
)
from tests.support import npy, read_manifest


def command(*arguments):
    return CliRunner().invoke(cli.tarloom, list(map(str, arguments)), catch_exceptions=False)


def lines_of(*arguments):
    return list(map(json.loads, command(*arguments).stdout.splitlines()))


def dataset_in(folder, members, config=(), **output):
    folder.mkdir()
    return reshard(folder, members, config, **output)


@pytest.mark.parametrize("format", FORMATS)
def test_show_prints_and_saves_samples(tmp_path_factory, tmp_path, format):
    output = mixed_output(tmp_path_factory, format)
    first = [(row["id"], row["split"]) for row in lines_of("show", output, "--json")]
    assert first == list(zip(*get_info(output, ["id", "split"]), strict=True))[:5]
    assert len(lines_of("show", output, "--json", "--limit", 99)) == len(IDS)

    (row,), values = lines_of("show", output, "v1.5", "--json", "--save", tmp_path), values_of("v1.5")
    fields, files = row["fields"], {field: (tmp_path / name).read_bytes() for field, name in row["files"].items()}
    assert (fields["caption"], fields["meta"], fields["label"]) == ("café 5", values["meta"], LABELS[values["label"]])
    assert (fields["clip"]["shape"], fields["sound"]["details"]["duration"]) == ([2, 2, 3], 0.002)
    assert row["files"]["photo"] == "v1%2E5.photo.png"
    assert files.keys() == values.keys()
    assert (files["clip"], files["sound"], files["score"]) == (npy(values["clip"]), values["sound"], b"0")
    assert "  caption  'café 5'\n" in command("show", output, "v1.5").stdout


def test_show_names_unknown_ids_and_replaces_no_file(tmp_path_factory, tmp_path):
    output = mixed_output(tmp_path_factory, "webdataset")
    with pytest.raises(DataError, match="has no sample with the id 'nobody'"):
        command("show", output, "nobody", "s01", "--save", tmp_path)
    assert command("show", output, "s01", "--save", tmp_path).exit_code == 0
    (tmp_path / "s01.caption.txt").write_text("edited")
    with pytest.raises(DataError, match=r"s01\.caption\.txt is there already"):
        command("show", output, "s01", "--save", tmp_path)
    assert (tmp_path / "s01.caption.txt").read_text() == "edited"


@pytest.mark.slow
def test_a_saved_file_has_its_own_extension(tmp_path):
    members = {"a.png": image_bytes(pixels(0, 2, 2, 3)), "b.jpg": image_bytes(pixels(0, 2, 2, 3), "jpeg")}
    output = reshard(tmp_path, members, {"fields": {"photo": {"from": ["jpg", "png"]}}}, format="tfrecord")
    command("show", output, "--save", tmp_path / "saved")
    saved = {path.name: path.read_bytes() for path in (tmp_path / "saved").iterdir()}
    assert saved == {"a.photo.png": members["a.png"], "b.photo.jpg": members["b.jpg"]}


def test_text_from_data_stays_text(tmp_path):
    evil = "\x1b[2J\x9b\r\u202e"
    members = {f"../x{evil}.txt": evil, f"../x{evil}.json": json.dumps({evil: evil}), f"caf\udce9.t{evil}": ""}
    output, other = dataset_in(tmp_path / "a", members), dataset_in(tmp_path / "b", {"caf\udce9.txt": ""})
    for arguments in (("show", output, "--save", tmp_path / "a/saved"), ("diff", output, other)):
        for flags in ((), ("--json",)):
            printed = command(*arguments, *flags).output
            assert "caf" in printed and printed.replace("\n", "").isprintable()
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == ["in.tar", "out", "saved"]
    assert len(list((tmp_path / "a/saved").iterdir())) == 3


def test_safe_names_are_plain_short_and_distinct():
    rng, parts = random.Random(0), ["a", ".", "/", "..", "%", "2E", "-", "~", "\\", "\0", "é", "\udce9", "x" * 120, ""]
    pairs = {tuple("".join(rng.choices(parts, k=rng.randint(1, 4))) for _ in "is") for _ in range(3000)}
    names = {safe_name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    for name in names:
        assert len(name.encode()) < 210 and name.isprintable() and name[0] not in ".-~" and not set(name) & set("/\\")


def test_diff_sees_through_formats_and_compression(tmp_path_factory):
    tars = mixed_output(tmp_path_factory, "webdataset")
    for format, compress in (("tfrecord", "gz"), ("parquet", None)):
        result = command("diff", tars, mixed_output(tmp_path_factory, format, compress))
        assert (result.exit_code, result.stdout.endswith("hold the same 12 samples.\n")) == (0, True)
    assert command("diff", OLD / "webdataset", OLD / "parquet").exit_code == 0


@pytest.mark.slow
def test_diff_sees_through_spellings_and_layouts(tmp_path):
    members = {
        "a.npy": npy(np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3))),
        "a.cls": " 007\n",
        "a.json": '\ufeff{"a": 1}',
        "a.txt.gz": gzip.compress(b"text"),
        "a.png": image_bytes(pixels(0, 2, 2, 3)),
    }
    tars = dataset_in(tmp_path / "tars", members)
    for settings in ({"format": "parquet"}, {"format": "tfrecord", "layout": "image"}):
        other = dataset_in(tmp_path / settings["format"], members, **settings)
        assert [command("diff", *pair).exit_code for pair in ((tars, other), (other, tars))] == [0, 0]


def test_diff_agrees_with_a_dict(tmp_path, monkeypatch):
    monkeypatch.setattr(diff_module, "_VALUES_PER_PARTITION", 8 * 10)
    monkeypatch.setattr("tarloom.runtime.shuffle._SPILL_AFTER", 500)
    rng = random.Random(0)

    def sample(labels):
        array = np.zeros(rng.choice([(2, 1)] * 5 + [(1, 2)]), "u1")
        return {"npy": npy(array), "kind": rng.choice(labels)} | ({"txt": "x"} if rng.random() < 0.9 else {})

    old = {f"{n:02d}": sample("bbbbc") for n in range(70)}
    new = {f"{n:02d}": sample("abbbbbc") for n in range(30, 80)}
    fields = {"fields": {"npy": {}, "kind": {"type": "class"}, "txt": {"required": False}}}
    first, second = (
        dataset_in(tmp_path / name, {f"{id}.{f}": data for id in own for f, data in own[id].items()}, config, **output)
        for name, own, config, output in (
            ("old", old, fields, {"num_shards": 3}),
            ("new", new, fields | {"splits": {"test": 1}}, {"shuffle": 1, "format": "parquet"}),
        )
    )
    result, both = command("diff", first, second, "--json"), sorted(old.keys() & new.keys())
    changed = [id for id in both if old[id] != new[id]]
    by_field = Counter(f for id in changed for f in ("npy", "kind", "txt") if old[id].get(f) != new[id].get(f))
    assert result.exit_code == 1 and 0 < len(changed) < len(both)
    assert json.loads(result.stdout) == {
        "added": {"count": 10, "examples": sorted(new.keys() - old.keys())},
        "removed": {"count": 30, "examples": sorted(old)[:20]},
        "changed": {"count": len(changed), "examples": changed[:20], "fields": by_field},
        "moved": {"count": len(both), "examples": both[:20]},
        "unchanged": {"count": len(both) - len(changed)},
    }


@pytest.mark.parametrize("format", FORMATS)
def test_info_on_shapes_and_sizes_reads_no_shard(tmp_path_factory, format):
    names = ["id", "split", "clip.shape", "photo.shape[1] * 2", "sound.duration", "label", "score", "caption.size"]
    output = mixed_copy(tmp_path_factory, format)
    *from_shards, _ = get_info(output, [*names, "meta.frames"])
    assert get_info(without_index(mixed_copy(tmp_path_factory, format)), names) == from_shards
    for shard in read_manifest(output)["shards"]:
        (output / shard["path"]).unlink()
    assert get_info(output, names) == from_shards
    assert from_shards[4] == [values_of(id)["meta"]["frames"] / 1000 for id in from_shards[0]]


def test_a_summary_by_split(tmp_path_factory):
    output = mixed_output(tmp_path_factory, "webdataset")
    rows = lines_of("info", output, "--names", "sound.duration,label", "--summary", "--by", "split")
    assert [(row["name"], row["group"]) for row in rows] == [
        (name, split) for name in ("sound.duration", "label") for split in ("train", "validation")
    ]
    train = [values_of(id)["meta"] for id, split in zip(*get_info(output, "id,split"), strict=True) if split == "train"]
    assert rows[0]["sum"] == pytest.approx(sum(meta["frames"] for meta in train) / 1000)
    assert {each["value"]: each["count"] for each in rows[2]["top"]} == Counter(meta["label"] for meta in train)
    with pytest.raises(ConfigError, match="Add --summary"):
        command("info", output, "--names", "id", "--by", "split")


@pytest.mark.slow
def test_a_terminal_gets_a_summary_as_text(tmp_path, monkeypatch):
    output, terminal = reshard(tmp_path, {"a.txt": "\x1b[2J", "b.txt": "\x1b[2J", "c.txt": "x"}), io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", terminal)
    info.main(str(output), (), "txt", (), 1, None, summary=True)
    assert terminal.getvalue() == "txt\n  count 3  missing 0  distinct 2\n  2   66.7%  '\\x1b[2J'\n  1   33.3%  'x'\n"


def test_summaries_of_numbers_and_of_odd_values():
    numbers = summarize([*range(101), None, float("nan"), float("inf")])
    percentiles = {f"p{rank}": rank for rank in (1, 5, 25, 50, 75, 95, 99)}
    assert numbers == {"count": 101, "missing": 3, "sum": 5050, "mean": 50, "min": 0, **percentiles, "max": 100}
    assert summarize([None]) == {"count": 0, "missing": 1, "distinct": 0, "top": []}
    odd = summarize([True, 1, 1.0, "1", [1], (1,), (1,), {"a": 1}, 10**400])
    assert [(each["value"], each["count"]) for each in odd["top"]][:3] == [((1,), 3), (1, 2), ("1", 1)]
    assert odd["distinct"] == 6
    groups = summaries({"n": [1, 2, 3, 4]}, "key", ["b", None, 7, "b"])
    assert [(each["group"], each["sum"]) for each in groups] == [(7, 3), ("b", 5), (None, 2)]


@pytest.mark.parametrize("format", ["webdataset", "tfrecord", "parquet"])
def test_the_summary_of_an_array_field_is_that_of_all_its_values(tmp_path, format):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(1000, 3, (rows, 4)).astype(np.float32) for rows in (1, 0, 70, 5)]
    members = {f"{number}.latent.npy": npy(array) for number, array in enumerate(arrays)}
    members |= {"nan.latent.npy": npy(np.full((1, 4), np.nan, np.float32)), "none.txt": "no array"}
    fields = {"latent": {"from": "latent.npy", "type": "npy", "required": False}, "txt": {"required": False}}
    output = dataset_in(tmp_path / "a", members, {"fields": fields}, format=format)
    (found,) = lines_of("info", output, "--names", "latent", "--summary")
    values = np.concatenate(arrays).astype(np.float64)
    counts = {"name": "latent", "count": 5, "missing": 1, "not_finite": 1, "values": values.size}
    assert found == counts | {name: pytest.approx(getattr(values, name)()) for name in ("mean", "std", "min", "max")}
