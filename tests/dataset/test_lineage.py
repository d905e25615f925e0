"""The index records where each sample came from, and a job that reads the dataset passes that on."""

import pytest

from tarloom.batches import SampleBatch
from tarloom.batches.lineage import Lineage, lineages_in, pack_lineage
from tarloom.dataset.index import DatasetIndex, PartReader, PartWriter
from tarloom.dataset.index.layout import GROUP
from tarloom.dataset.manifest import require_manifest
from tarloom.dataset.reader import folder_at
from tarloom.formats import format_for
from tarloom.model import Member, Sample, Shard
from tarloom.pipeline import add_fields, run
from tarloom.sources.examine import content_hash
from tarloom.specs import OutputSpec
from tests.changes.support import FORMATS, files
from tests.support import write_tar


def words(sample):
    return [{"txt": word} for word in sample["txt"].split()]


def lineages(output):
    folder = folder_at(output, None)
    manifest = require_manifest(folder)
    index = DatasetIndex(folder, manifest, manifest.shards)
    batches = [batch for number in range(len(manifest.shards)) for batch in index.samples(number)]
    pairs = (zip(batch["id"].to_pylist(), lineages_in(batch["lineage"]), strict=True) for batch in batches)
    return {id.decode(): own for each in pairs for id, own in each}


def cut_job(folder, format="webdataset"):
    write_tar(folder / "in.tar", {"a.txt": "one two", "b.txt": "three", "copy.txt": "three"})
    job = {"input": {"paths": [str(folder / "in.tar")]}, "output": {"path": str(folder / "out"), "format": format}}
    return job | {"dedupe": "txt", "map": f"{__name__}:words"}


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_origins_and_keys_reach_the_index_and_a_mix(tmp_path, format):
    run(cut_job(tmp_path, format), workers=1)
    found = lineages(tmp_path / "out")
    assert {id: (own.origins, own.shared, own.keys[0].digest) for id, own in found.items()} == {
        "a_0": ((b"a",), 1, content_hash([b"one two"])),
        "a_1": ((b"a",), 1, content_hash([b"one two"])),
        "b_0": ((b"b",), 0, content_hash([b"three"])),
    }
    add_fields(tmp_path / "out", {"map": "tests.changes.support:shout"}, workers=1)
    source = {"input": {"paths": [str(tmp_path / "out")]}, "fields": {"loud": {"type": "text"}}}
    run({"sources": {"web": source}, "output": {"path": str(tmp_path / "mix")}}, workers=1)
    assert lineages(tmp_path / "mix") == {f"web/{id}": own.prefixed(b"web/") for id, own in found.items()}


def test_a_lineage_may_first_come_in_a_late_block():
    packed = pack_lineage(Lineage((b"old",)))
    samples = [Sample(str(n), [Member(str(n), "txt", "txt", 1)]) for n in range(GROUP + 1)]
    samples[-1].lineage = packed
    writer = PartWriter(format_for(OutputSpec.of({})), {})
    writer.add(SampleBatch.from_samples(samples))
    data, shard = writer.finish("0"), Shard("a.tar", "train", len(samples), 0, "0", has_lineage=writer.has_lineage)
    batches = PartReader(lambda offset, size: data[offset : offset + size], shard, {}).samples(range(2))
    assert [batch["lineage"].to_pylist() for batch in batches] == [[None] * GROUP, [packed]]


@pytest.mark.slow
def test_a_lost_part_is_known_to_lack_the_lineage_until_its_job_repairs_it(tmp_path):
    out, job = tmp_path / "out", cut_job(tmp_path)
    (shard,) = run(job, workers=1)["shards"]
    whole = files(out)
    (out / shard["sample_index"]["path"]).unlink()
    with pytest.warns(match="shards are read in its place"):
        assert set(lineages(out).values()) == {Lineage(is_partial=True)}
    run(job, workers=1)
    assert files(out) == whole
