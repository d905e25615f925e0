import json
import shutil

import google_crc32c
import pytest

from tarloom import ConfigError, DataError, TarloomWarning
from tarloom.dataset.index import build_part
from tarloom.dataset.manifest import FORMAT_VERSION, require_manifest
from tarloom.dataset.reader import folder_at
from tarloom.pipeline import run
from tarloom.pipeline.cli.commands.verify import main
from tests.formats.support import FORMATS, mixed_config, mixed_copy, mixed_output, reshard
from tests.support import read_manifest, read_tar, tar_bytes, tarloom_command, write_tar


def faults(output, deep=False, changes=()):
    """The lines of the error that name a file."""
    try:
        main(str(output), deep, changes)
    except DataError as error:
        return [line.strip() for line in str(error).splitlines() if line.startswith("  ")] or [str(error)]
    return []


def shard_names(output):
    return [shard["path"] for shard in read_manifest(output)["shards"]]


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def edit_manifest(output, edit):
    manifest = read_manifest(output)
    edit(manifest)
    (output / "manifest.json").write_text(json.dumps(manifest))


def forge(output, number, data):
    """Replace a shard, and make its size and checksum agree, so that only --deep can tell."""
    (output / shard_names(output)[number]).write_bytes(data)
    marks = {"bytes": len(data), "crc32c": f"{google_crc32c.value(data):08x}"}
    edit_manifest(output, lambda manifest: manifest["shards"][number].update(marks))
    for name in output.glob("shardindex*.json"):
        edit_manifest(output, lambda manifest, name=name.name: manifest["files"].remove(name))


@pytest.mark.parametrize("compress", [None, "gz"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_sound_dataset(tmp_path_factory, format, compress, capsys):
    assert faults(mixed_output(tmp_path_factory, format, compress), deep=True) == []
    assert "is sound: 12 samples" in capsys.readouterr().out


@pytest.mark.parametrize("format", FORMATS)
def test_each_bad_shard_is_named(tmp_path_factory, format):
    output = mixed_copy(tmp_path_factory, format)
    changed, cut, missing, *_ = (output / name for name in shard_names(output))
    changed.write_bytes(flipped(changed.read_bytes()))
    cut.write_bytes(cut.read_bytes()[:100])
    missing.unlink()
    for deep in (False, True):
        starts = [f"{changed.name}: it has the CRC", f"{cut.name}: it has 100 bytes", f"{missing.name}: it is missing"]
        assert all(line.startswith(start) for line, start in zip(faults(output, deep), starts, strict=True))


def test_the_command_and_its_repair(tmp_path_factory):
    output = mixed_copy(tmp_path_factory, "webdataset")
    changed, badly_indexed, *sound = (output / name for name in shard_names(output))
    index = output / "index" / f"{badly_indexed.stem}.idx"
    good = {path: path.read_bytes() for path in (changed, index, output / "sizes.json")}
    for path, data in good.items():
        path.write_bytes(flipped(data))
    failed = tarloom_command("verify", output)
    assert failed.returncode == 1
    assert all(path.name in failed.stderr for path in (*good, badly_indexed))
    assert not any(path.name in failed.stderr for path in sound)
    assert "--repair" in failed.stderr and "Traceback" not in failed.stderr

    times = [path.stat().st_mtime_ns for path in sound]
    run(mixed_config(tmp_path_factory.getbasetemp(), output, dali_index=True), repair=True)
    assert {path: path.read_bytes() for path in good} == good
    assert [path.stat().st_mtime_ns for path in sound] == times != []
    assert tarloom_command("verify", output, "--deep").returncode == 0


@pytest.mark.parametrize(("format", "pattern"), [("tfrecord", "index/val*"), ("webdataset", "shardindex.json")])
def test_repair_mends_an_index_alone(tmp_path_factory, format, pattern):
    output = mixed_copy(tmp_path_factory, format)
    index = next(output.glob(pattern))
    good = index.read_bytes()
    index.write_bytes(flipped(good))
    shutil.rmtree(output / ".tarloom")  # A copy of a dataset need not have it.
    (fault,) = faults(output)
    assert index.name in fault
    run(mixed_config(tmp_path_factory.getbasetemp(), output, format=format, dali_index=True), repair=True)
    assert index.read_bytes() == good
    assert faults(output, deep=True) == []


def test_strays_but_not_inputs_or_other_datasets(tmp_path_factory, capsys):
    output = mixed_copy(tmp_path_factory, "webdataset")
    shutil.copy(tmp_path_factory.getbasetemp() / "mixed.tar", output)
    shutil.copytree(mixed_output(tmp_path_factory, "parquet"), output / "other")
    (output / "notes.txt").write_text("mine")
    (output / "README.md").write_text("A card of my own")
    (output / "report.html").unlink()
    assert faults(output) == []
    assert "warning: report.html is missing" in capsys.readouterr().err
    strays = ["old/train.tfrecords-0-of-1", "train-000099.tar", "x.tar.gz"]
    for name in strays:
        write_tar(output / name, {})
    assert faults(output) == strays


def replacing(old, new):
    return lambda members: {name: data.replace(old, new) for name, data in members.items()}


FORGERIES = {
    "clip: expected shape [None, 2, 3]": replacing(b", 2, 3)", b", 3, 2)"),
    "times: expected T = ": replacing(b"'shape': (2, 2, 3)", b"'shape': (1, 2, 3)"),
    "clip: expected dtype float16, found int16": replacing(b"<f2", b"<i2"),
    "meta: expected JSON": replacing(b'{"frames"', b'["frames"'),
    "label: expected a class from 0 to 2": lambda m: {n: b"3" if ".label." in n else d for n, d in m.items()},
    "the manifest has no field 'blob.dat'": lambda m: {n.replace(".bin", ".dat"): d for n, d in m.items()},
    "it holds 5 samples, not 4": lambda members: members | {"extra.blob.bin": b""},
    "does not point at its samples": lambda members: dict(reversed(members.items())),
}


@pytest.mark.parametrize("message", FORGERIES)
def test_deep_finds_what_checksums_cannot(tmp_path_factory, message):
    output = mixed_copy(tmp_path_factory, "webdataset")
    name = shard_names(output)[0]
    forge(output, 0, tar_bytes(FORGERIES[message](read_tar(output / name))))
    assert faults(output) == []
    (fault,) = faults(output, deep=True)
    assert fault.startswith(f"{name}: ") and message in fault


@pytest.mark.parametrize(("format", "compress"), [("tfrecord", None), *((format, "gz") for format in FORMATS)])
def test_deep_parses_every_format(tmp_path_factory, format, compress):
    output = mixed_copy(tmp_path_factory, format, compress)
    name = shard_names(output)[1]
    data = (output / name).read_bytes()
    forge(output, 1, data[:20] + bytes(200) + data[220:])
    (fault,) = faults(output, deep=True)
    assert fault.startswith(f"{name}: it is damaged")


@pytest.mark.parametrize("format", FORMATS)
def test_deep_finds_repeated_ids(tmp_path_factory, format):
    output = mixed_copy(tmp_path_factory, format, "gz")
    first, _, second, _ = shard_names(output)
    forge(output, 2, (output / first).read_bytes())
    assert [fault.partition(": the id ")[0] for fault in faults(output, deep=True)] == [first, second]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest["counts"].update(members_read=1), "members_read is 1, but"),
        (lambda manifest: manifest["counts"].update(samples_written=1), "samples_written is 1, but"),
        (lambda manifest: manifest["counts"].update(samples_rejected=2), "rejects/ lists 1"),
        (lambda manifest: manifest["fields"]["mask"].update(samples=7), "'mask' is in 6 samples, not 7"),
        (lambda manifest: manifest.update(format="zarr"), "needs a newer tarloom"),
        (lambda manifest: manifest.update(format_version=FORMAT_VERSION + 1), "needs a newer tarloom"),
    ],
)
def test_a_wrong_manifest(tmp_path_factory, edit, message):
    output = mixed_copy(tmp_path_factory, "parquet")
    edit_manifest(output, edit)
    (fault,) = faults(output, deep=True)
    assert "manifest.json" in fault and message in fault


def test_any_storage(tmp_path_factory, store):
    output = mixed_output(tmp_path_factory, "tfrecord")
    url, name = store.put_folder("out", output), shard_names(output)[1]
    changes = [f"output.storage_options.{key}={value}" for key, value in store.options.items()]
    assert faults(url, True, changes) == []
    store.put(f"out/{name}", flipped((output / name).read_bytes()))
    store.put("out/stray.tar", b"x")
    strays = [] if url.startswith("http") else ["stray.tar"]
    assert [fault.partition(":")[0] for fault in faults(url, False, changes)] == [name, *strays]


def test_wrong_arguments(tmp_path):
    assert "does not exist, so it has no manifest.json" in faults(tmp_path / "absent")[0]
    with pytest.raises(ConfigError, match=r"only output.storage_options"):
        main(str(tmp_path), False, ["output.format=parquet"])


@pytest.mark.parametrize("format", FORMATS)
def test_a_bad_part_of_the_index_is_named_and_made_again_from_references(tmp_path_factory, monkeypatch, format):
    output = mixed_copy(tmp_path_factory, format)
    good = {path: path.read_bytes() for path in output.glob(".index/*")}
    shards = read_manifest(output)["shards"]
    changed, missing, *_ = (shard["sample_index"]["path"] for shard in shards)
    (output / changed).write_bytes(flipped(good[output / changed]))
    (output / missing).unlink()
    first, second = faults(output)
    assert f"its index {changed} has the CRC" in first and f"its index {missing} is missing" in second

    monkeypatch.delattr("tarloom.transforms.store_shards.write_shard")
    config = mixed_config(tmp_path_factory.getbasetemp(), output, format=format, dali_index=format != "parquet")
    with pytest.warns(TarloomWarning, match="Copies are in"):
        run(config, repair=True, workers=1)
    assert {path: path.read_bytes() for path in good} == good
    assert read_manifest(output)["shards"] == shards


def test_a_copy_without_hidden_folders_is_sound(tmp_path_factory, capsys):
    output = mixed_copy(tmp_path_factory, "webdataset")
    shutil.rmtree(output / ".index")
    assert faults(output, deep=True) == []
    assert capsys.readouterr().err.count("warning: .index/ is missing") == 1


def test_deep_finds_an_index_of_other_samples(tmp_path):
    output = reshard(tmp_path, {"a.txt": "1", "b.txt": "2"}, shard_samples=1)
    first, second = (output / name for name in shard_names(output))
    folder = folder_at(output, None)
    manifest = require_manifest(folder)
    own = first.read_bytes()
    first.write_bytes(second.read_bytes())
    data = build_part(folder, manifest, manifest.shards[0])
    first.write_bytes(own)
    (output / manifest.shards[0].sample_index.path).write_bytes(data)
    marks = {"bytes": len(data), "crc32c": f"{google_crc32c.value(data):08x}"}
    edit_manifest(output, lambda manifest: manifest["shards"][0]["sample_index"].update(marks))
    assert faults(output) == []
    (fault,) = faults(output, deep=True)
    assert fault.startswith(first.name) and fault.endswith("does not describe its samples")
