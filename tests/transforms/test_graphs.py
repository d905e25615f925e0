"""What holds for the graph of every transform."""

import itertools
from functools import reduce
from operator import or_

import apache_beam as beam
import pytest
from apache_beam.pipeline import PipelineVisitor
from apache_beam.typehints import typehints

from tarloom import transforms
from tarloom.pipeline import Config
from tarloom.transforms.branch import Branch
from tests.support import read_manifest, tar_bytes, write_tar

MEMBERS = {f"{n}.{ext}": str(n % 9) for n in range(12) for ext in ("txt", "json")} | {"bad.json": "{"}
TABLE = "id,n\n" + "".join(f"{n},{n}\n" for n in range(12))


def keep(sample):
    return sample


def job(chunk, table, ids, output, options):
    """A job with a step of each kind."""
    source = {"input": {"paths": chunk, "storage_options": options}, "fields": {"txt": {}, "json": {"type": "json"}}}
    source |= {"tables": [{"path": table, "key": "id"}], "drop_ids": ids, "weight": 1}
    return {
        "sources": {"a": source, "b": source},
        "filter": "json < 8",
        "dedupe": "id",
        "sample": {"count": 10},
        "splits": {"train": 0.5, "test": 0.5},
        "map": f"{__name__}:keep",
        "max_rejected": 1,
        "output": {"path": output, "storage_options": options, "shuffle": 1, "bucket_by": "len(txt)"},
    }


def outputs_of(pipeline):
    found = {}

    class Visitor(PipelineVisitor):
        def visit_transform(self, node):
            found.update({(node.full_label, tag): each for tag, each in node.outputs.items()})

    pipeline.visit(Visitor())
    return found


def test_expand_makes_no_request_and_gives_the_same_graph_each_time(s3):
    options = {"storage_options": s3.options}
    chunk, table, ids = s3.put("a.tar", tar_bytes(MEMBERS)), s3.put("t.csv", TABLE.encode()), s3.put("ids.txt", b"3\n")

    def graph():
        whole = transforms.Reshard(Config.of(job(chunk, table, ids, s3.url("out"), s3.options)))
        before_mix = [transforms.ReadChunks(chunk, **options), transforms.ExplodeMembers(), transforms.RegroupById()]
        before_mix += [transforms.JoinTables([{"path": table, "key": "id"}], **options)]
        before_mix += [transforms.FilterSamples(drop_ids=ids, **options), transforms.ValidateShapes({"txt": {}})]
        after_mix = [transforms.MixSources(), transforms.DedupeSamples("txt"), transforms.WeighSources({"a": 1})]
        after_mix += [transforms.Subsample(count=3), transforms.SplitSamples({"train": 0.5, "test": 0.5})]
        after_mix += [transforms.MapSamples(keep)]
        ends = transforms.LoadSamples(), transforms.WriteShards(s3.url("parts"), **options)

        s3.proxy.reset()
        pipeline = beam.Pipeline("FnApiRunner")
        pipeline | whole
        samples = reduce(or_, after_mix, {"a": reduce(or_, before_mix, pipeline).samples})
        for end in ends:
            samples | end
        assert s3.proxy.log == []
        return {key: str(each.element_type) for key, each in outputs_of(pipeline).items()}

    assert graph() == graph()


_checked = set()


def check_type(element, place, hint):
    try:
        typehints.check_constraint(hint, element)
    except (typehints.SimpleTypeHintError, typehints.CompositeTypeHintError):
        pytest.fail(f"{place} is said to hold {hint}, and holds {type(element)}")
    _checked.add(place)
    return element


def test_each_collection_holds_what_its_type_says(tmp_path, monkeypatch):
    apply, numbers = Branch.apply, itertools.count()

    def checked(elements):
        number, hint = next(numbers), elements.element_type
        place = f"{number}: {elements.producer.full_label}"
        passed = elements | f"Check{number}" >> beam.Map(check_type, place, hint)
        passed.element_type = hint
        return passed

    monkeypatch.setattr(Branch, "apply", lambda *given, **named: list(map(checked, apply(*given, **named))))
    (tmp_path / "t.csv").write_text(TABLE)
    (tmp_path / "ids.txt").write_text("3\n")
    paths = write_tar(tmp_path / "a.tar", MEMBERS), tmp_path / "t.csv", tmp_path / "ids.txt", tmp_path / "out"
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | transforms.Reshard(job(*map(str, paths), {}))
    assert len(_checked) > 50
    assert read_manifest(tmp_path / "out")["counts"]["samples_written"] == 10
