"""A format that tarloom has never heard of works everywhere, once it is registered."""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tarloom import ConfigError, columns, open_dataset
from tarloom.dataset.manifest import require_manifest
from tarloom.dataset.reader import folder_at
from tarloom.dataset.verify import verify
from tarloom.formats.base import Format, ShardReader
from tarloom.formats.members import fetch_contents
from tarloom.formats.stored import StoredBatch, stored_extension
from tarloom.pipeline import run
from tarloom.specs import OutputSpec
from tarloom.storage.read import read
from tests.formats.support import IDS, assert_same, fields_of, mixed_config, values_of


class HexLines(Format):
    name = "hexlines"
    extension = "hexl"

    def write(self, segments, fields, upload):
        for samples in segments:
            members = zip(columns.to_texts(samples.members["field"]), fetch_contents(samples.members), strict=True)
            for id, count in zip(columns.to_texts(samples["id"]), samples["count"].to_pylist(), strict=True):
                row = {field: content.hex() for field, content in itertools.islice(members, count)}
                upload.write(json.dumps([id, row]).encode() + b"\n")
        return []

    def open(self, blob, fields):
        return HexReader(read(blob, 0, blob.size).splitlines(), fields)

    def loading_code(self):
        return "import fileinput", "fileinput.input(shards)"


class HexReader(ShardReader):
    def __init__(self, lines, fields):
        self._lines, self._fields = lines, fields

    def __len__(self):
        return len(self._lines)

    def fetch(self, rows, fields):
        batch = StoredBatch.blank(len(rows))
        for place, row in enumerate(rows):
            batch.ids[place], texts = json.loads(self._lines[row])
            for name, text in texts.items():
                if fields is None or name in fields:
                    batch.column((name, stored_extension(self._fields[name])))[place] = bytes.fromhex(text)
        return batch


def use_the_format(folder):
    output = folder / "out"
    run(mixed_config(folder, output, format="hexlines"), workers=1)
    samples = list(open_dataset(output))
    assert sorted(sample["id"] for sample in samples) == sorted(IDS)
    for sample in samples:
        assert_same(fields_of(sample), values_of(sample["id"]))
    assert (output / "train-000000.hexl").exists()
    assert "dataset = fileinput.input(shards)" in (output / "report.html").read_text()

    run({"input": {"paths": output}, "output": {"path": folder / "tars"}}, workers=1)
    again = list(open_dataset(folder / "tars"))
    assert [sample["id"] for sample in again] == [sample["id"] for sample in samples]
    for sample in again:
        assert_same(fields_of(sample), values_of(sample["id"]))

    (output / "old.hexl").touch()
    place = folder_at(output, None)
    found = verify(place, require_manifest(place), deep=True)
    assert (found.damaged, found.inconsistent, found.orphans) == ({}, {}, ["old.hexl"])

    with pytest.raises(ConfigError, match="'parquet' or 'hexlines', not 'hex'"):
        OutputSpec.of({"format": "hex"})
    with pytest.raises(ConfigError, match="hexlines shards cannot be compressed"):
        OutputSpec.of({"format": "hexlines", "compress": "gz"})


def test_a_new_format_takes_one_file_and_one_line(tmp_path):
    # In a new process, since the table of formats is read once.
    program = f"""
import pathlib, sys
from tarloom.specs import formats
formats._CLASSES += ("{__name__}:HexLines",)
from {__name__} import use_the_format
use_the_format(pathlib.Path(sys.argv[1]))
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], cwd=Path(__file__).parents[2], check=True, timeout=120)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format": "zip"}, "output.format: Input should be 'webdataset', 'tfrecord' or 'parquet', not 'zip'"),
        ({"layout": "audio"}, "output.layout: Input should be 'video' or 'image', not 'audio'"),
        ({"layout": "video"}, "output: layout applies to format: tfrecord"),
        ({"format": "tfrecord", "compress": "zst"}, "output: for tfrecord, compress can be gz"),
        ({"format": "parquet", "compress": "xz"}, "output: for parquet, compress can be gz or zst"),
        (
            {"format": "parquet", "dali_index": True},
            "output: dali_index needs uncompressed webdataset or tfrecord shards",
        ),
    ],
)
def test_config_errors_come_from_the_abilities(settings, message):
    with pytest.raises(ConfigError, match=f"^{re.escape(message)}$"):
        OutputSpec.of(settings, "output")
