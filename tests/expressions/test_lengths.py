"""The scan keeps only a length where that is all that expressions read."""

import json

import pytest

from tarloom.batches import SampleBatch
from tarloom.expressions.lengths import length_of
from tarloom.fields.spec import field_specs
from tarloom.model import Chunk, Facts, Member, Sample
from tarloom.payloads.content import Span
from tarloom.samples.on_demand import probe_on_demand
from tarloom.sources.settings import FieldRules, Needs
from tarloom.specs import Limits
from tarloom.storage.blob import Blob
from tarloom.storage.range_reader import RangeReader
from tests.pipeline.support import run_on
from tests.support import written

TEXT = "é" * 500
DOCUMENT = {"caption": TEXT, "tags": [TEXT, TEXT], "n": 3}


def kept(tmp_path, ext, payload, *expressions, fields=None):
    """The value that a scan for these expressions keeps."""
    path = tmp_path / "payload"
    size = path.write_bytes(payload.encode())
    probe = FieldRules(field_specs(fields), Needs(frozenset(expressions)), Limits()).probe(ext, ext)
    with RangeReader(Blob(str(path), size)) as reader:
        return probe.examine(reader, Span(0, size)).value


@pytest.mark.parametrize("others", [(), ("txt.size > 1",), ("len(txt) // 10", "json.caption")])
def test_a_text_that_is_only_measured_is_not_kept(tmp_path, others):
    value = kept(tmp_path, "txt", TEXT, "len(txt) > 10", *others)
    assert length_of(value) == 500
    assert len(repr(value)) < 30


@pytest.mark.parametrize("other", ["txt", "txt[0]", "len(txt[1:])", "len(txt[0])", "len(txt.lower())"])
def test_a_text_that_is_also_read_is_kept(tmp_path, other):
    assert kept(tmp_path, "txt", TEXT, "len(txt) > 10", other) == TEXT


def test_each_key_of_json_is_measured_or_kept(tmp_path):
    value = kept(tmp_path, "json", json.dumps(DOCUMENT), "len(json.caption) + len(json.tags[0]) + len(json.n)")
    assert (length_of(value["caption"]), value["tags"], value["n"]) == (500, [TEXT, TEXT], 3)
    assert len(repr(value["caption"])) < 30
    assert kept(tmp_path, "json", json.dumps(DOCUMENT), "len(json) > json.n") == DOCUMENT


def test_a_value_that_makes_another_field_is_kept(tmp_path):
    fields = {"json": {}, "txt": {"from": "json.caption", "type": "text"}}
    assert kept(tmp_path, "json", json.dumps(DOCUMENT), "len(json.caption)", fields=fields) == {"caption": TEXT}


def test_a_later_probe_for_a_length_leaves_a_kept_value_alone(tmp_path):
    size = (tmp_path / "payload").write_text(json.dumps(DOCUMENT))
    chunk, facts = Chunk.of(Blob(str(tmp_path / "payload"), size)), Facts("json", value={"caption": TEXT})
    samples = SampleBatch.from_samples([Sample("a", [Member("a", "json", "json", size, chunk, facts=facts)])])
    (sample,) = probe_on_demand(samples, Needs(frozenset(["len(json.caption) > json.n"])), Limits()).to_samples()
    assert sample.members[0].facts.value == {"caption": TEXT, "n": 3}


@pytest.mark.slow
def test_a_cached_scan_of_lengths_does_not_serve_a_job_that_reads_values(tmp_path):
    members = {"a.txt": "cat", "a.json": '{"c": "x"}', "b.txt": "a dog", "b.json": '{"c": "yz"}'}
    flags = {"cache_dir": tmp_path / "cache", "overwrite": True, "workers": 1}
    for chunks, filter, ids in [
        ([members], "len(txt) > 3 and len(json.c) == 2", "b"),
        ([], "len(txt) == 3", "a"),
        ([], "'dog' in txt", "b"),
        ([], "json.c == 'x'", "a"),
        ([], "len(json) == 1 and len(json.c) == 2", "b"),
    ]:
        manifest = run_on(tmp_path, *chunks, filter=filter, flags=flags)
        assert (sorted(written(tmp_path / "out")), manifest["warnings"]) == ([f"{ids}.json", f"{ids}.txt"], [])
