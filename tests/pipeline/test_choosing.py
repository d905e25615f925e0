"""`sources`, `dedupe` and `sample` in whole jobs."""

import gzip
import json
from collections import Counter

import pytest
import yaml

import tarloom
from tarloom.dataset.manifest import require_manifest
from tarloom.errors import ConfigError, DataError
from tarloom.pipeline import run
from tarloom.pipeline.cli.summary import run_summary
from tarloom.pipeline.config.file import load_config
from tarloom.pipeline.listing import Listing
from tarloom.storage.folder import Folder
from tests.pipeline.support import run_on, texts
from tests.support import duplicates, read_manifest, rejects, shard_bytes, tar_bytes, write_tar, written

slow = pytest.mark.slow


def ids_in(output):
    return [sample["__key__"] for sample in tarloom.open_dataset(output)]


@pytest.fixture
def mix(tmp_path):
    """A config of two sources that have the same ids, other layouts, and the texts 0 to 3 in common."""
    web = texts(12) | {f"{n:03d}.json": json.dumps({"score": n / 10}) for n in range(12)} | {"README": ""}
    write_tar(tmp_path / "web/0.tar", web)
    books = {f"book_{n:03d}.text": f"text {n}" if n < 4 else f"book {n}" for n in range(7)}
    (tmp_path / "books").mkdir()
    (tmp_path / "books/0.tar.gz").write_bytes(gzip.compress(tar_bytes(books | {"book_bad.text": b"\xff"})))
    (tmp_path / "books/years.csv").write_text("name,year\n" + "".join(f"{n:03d},{1900 + n}\n" for n in range(7)))
    own = {
        "input": {"paths": [str(tmp_path / "books")]},
        "members": {"pattern": "book_{id}.{field}"},
        "fields": {"txt": {"from": "text", "type": "text", "ext": "txt"}},
        "tables": [{"path": "years.csv", "key": "name", "required": False}],
        "output": {"path": "elsewhere"},
    }
    (tmp_path / "books/config.yaml").write_text(yaml.safe_dump(own))
    sources = {
        "web": {"input": {"paths": [str(tmp_path / "web")]}, "filter": "json.score > 0.15"},
        "books": {"config": str(tmp_path / "books/config.yaml")},
    }
    return {"sources": sources, "max_rejected": 0.2, "output": {"path": str(tmp_path / "out")}}


def test_sources_keep_their_layouts_and_accounts(mix, tmp_path):
    manifest = run(mix | {"dedupe": "txt", "split_from": "source"})

    out = tmp_path / "out"
    assert duplicates(out) == {"books/002": "web/002", "books/003": "web/003"}
    assert list(rejects(out)) == ["books/bad"]
    assert [(shard["split"], shard["samples"]) for shard in manifest["shards"]] == [("books", 5), ("web", 10)]
    assert json.loads(written(out)["books/004.meta.json"])["year"] == "1904"
    assert manifest["filtered"] == {"dedupe": 2, "filter": 2}
    assert {name: list(source["counts"].values()) for name, source in manifest["sources"].items()} == {
        "web": [25, 20, 0, 4, 1, 10, 0, 2],
        "books": [8, 5, 1, 2, 0, 5, 1, 2],
    }
    assert [table["into"] for table in manifest["tables"]] == ["books/meta"]
    summary = run_summary(require_manifest(Folder(str(out))), "out", "")
    assert "filtered 4 samples: dedupe 2, filter 2" in summary
    assert "books: 5 samples written, 1 rejected, 2 filtered (dedupe 2)" in summary
    report = (out / "report.html").read_text()
    assert "filtered by dedupe" in report
    assert "2 by dedupe" in report


@slow
def test_the_jobs_own_lists_tables_and_fields_see_whole_ids(mix, tmp_path):
    (tmp_path / "drop.txt").write_text("books/bad\nweb/005\n099\n")
    (tmp_path / "grades.csv").write_text("name,grade\nweb/004,b\nbooks/004,a\nbooks/005,a\nweb/005,a\n")
    own = {
        "drop_ids": tmp_path / "drop.txt",
        "tables": [{"path": tmp_path / "grades.csv", "key": "name", "into": "g", "required": False, "write": False}],
        "fields": {
            "txt": {"type": "text"},
            "origin": {"from": "source", "type": "class"},
            "grade": {"from": "g.grade", "type": "class", "required": False},
        },
        "filter": "grade in ['a', 'b'] or (source == 'web' and id > 'web/010')",
    }
    mix["sources"]["web"]["fields"] = {"json": {}}

    manifest = run(mix | own)

    assert ids_in(tmp_path / "out") == ["web/004", "web/011", "books/004", "books/005"]
    assert manifest["counts"]["samples_rejected"] == 0
    assert list(manifest["fields"]) == ["txt", "origin", "grade", "json", "meta"]
    assert manifest["fields"]["origin"]["classes"] == ["books", "web"]
    assert written(tmp_path / "out")["web/004.grade.cls"] == b"1"
    assert "drop_ids lists 1 id that no sample has, such as '099'" in manifest["warnings"]


@slow
def test_an_id_without_its_source_must_fit_one_sample(mix, tmp_path):
    (tmp_path / "drop.txt").write_text("004\n")
    with pytest.raises(DataError, match="'004' fits several samples, such as 'books/004', 'web/004'"):
        run(mix | {"drop_ids": tmp_path / "drop.txt"})
    (tmp_path / "drop.txt").write_text("bad\n011\n")
    manifest = run(mix | {"drop_ids": tmp_path / "drop.txt"})
    assert (manifest["filtered"]["drop_ids"], manifest["rejected"]) == (2, {})


@slow
def test_a_table_that_one_source_does_not_write_is_written_by_another(mix, tmp_path):
    mix["sources"]["web"]["tables"] = [
        {"path": tmp_path / "books/years.csv", "key": "name", "required": False, "write": False}
    ]
    run(mix)
    assert {name.split("/")[0] for name in written(tmp_path / "out") if "meta" in name} == {"books"}


@slow
def test_a_field_that_the_name_of_its_source_hides_stops_the_job(tmp_path):
    source = {"input": {"paths": write_tar(tmp_path / "0.tar", {"a.source.txt": "spam", "b.source.txt": "wiki"})}}
    with pytest.raises(ConfigError, match="may mean the name pile or a field"):
        run({"sources": {"pile": source | {"filter": "source != 'spam'"}}}, dry_run=True)
    renamed = {"fields": {"site": {"from": "source.txt", "type": "text"}}, "filter": "site != 'spam' and source"}
    plan = run({"sources": {"pile": source | renamed}}, dry_run=True)
    assert (plan["filtered"], plan["warnings"]) == ({"filter": 1}, [])


@slow
def test_info_a_dry_run_and_a_repair_agree_with_the_run(mix, tmp_path):
    mix["sources"]["web"]["weight"], mix["sources"]["books"]["weight"] = 3, 1
    config, out = mix | {"dedupe": "txt", "sample": {"count": 6, "per": "source"}}, tmp_path / "out"
    planned = run(config, dry_run=True)
    assert not out.exists()
    with pytest.warns(tarloom.TarloomWarning):
        ids, sources = tarloom.get_info(config, ["id", "source"])

    manifest = run(config, cache_dir=tmp_path / "cache")

    assert (ids, Counter(sources)) == (ids_in(out), {"web": 6, "books": 3})
    assert manifest["filtered"] == {"dedupe": 2, "filter": 2, "sample": 4, "weights": 2}
    assert all(planned[key] == manifest[key] for key in ("counts", "filtered", "sources", "job"))
    before = shard_bytes(out), duplicates(out)
    (out / "train-000000.tar").unlink()
    (out / "duplicates/00000.jsonl").unlink()
    assert run(config, cache_dir=tmp_path / "cache") == manifest
    assert (shard_bytes(out), duplicates(out)) == before


@slow
def test_a_resume_keeps_the_shards_that_were_finished(mix, tmp_path):
    out = tmp_path / "out"
    config = mix | {"dedupe": "txt", "sample": {"count": 9}, "output": {"path": out, "num_shards": 3, "shuffle": 1}}
    manifest, before = run(config), (shard_bytes(out), duplicates(out), (out / "train-000000.tar").stat().st_mtime_ns)
    for name in ("manifest.json", "train-000002.tar", "duplicates/00000.jsonl"):  # As after a kill in the write.
        (out / name).unlink()
    assert run(config) == manifest
    assert (shard_bytes(out), duplicates(out), (out / "train-000000.tar").stat().st_mtime_ns) == before


@slow
def test_a_source_without_samples_is_named(mix):
    mix["sources"]["web"]["filter"] = "json.score > 5"
    loss = "The source web gives no sample: 12 samples taken away by filter, 1 member skipped"
    assert loss in run(mix, dry_run=True)["warnings"]
    mix["sources"]["web"]["weight"] = mix["sources"]["books"]["weight"] = 1
    with pytest.raises(DataError, match=f"With weights, every source must give some samples.\n.*{loss}"):
        run(mix)


@slow
def test_a_field_that_only_another_source_has_is_a_mistake_in_a_filter(mix):
    mix["sources"]["web"]["filter"] = mix["sources"]["books"]["filter"] = "meta.year"
    with pytest.raises(ConfigError, match=r"sources.web.filter: no sample has the field in 'meta.year'"):
        run(mix)


@slow
def test_keys_of_a_sources_config_that_would_have_no_effect_are_refused(mix, tmp_path):
    with open(tmp_path / "books/config.yaml", "a") as file:
        file.write("splits: {a: 1}\n")
    with pytest.raises(ConfigError, match=r"sources\.books\.config has 'splits', which a source does not take"):
        run(mix)


@slow
@pytest.mark.parametrize("format", ["parquet", "tfrecord"])
def test_one_compressed_input_can_be_two_sources(mix, tmp_path, format):
    mix["sources"] = {"a": mix["sources"]["books"], "b": mix["sources"]["books"] | {"filter": "len(txt) > 5"}}
    run(mix | {"dedupe": ["txt", "meta.year"], "output": mix["output"] | {"format": format}})
    assert ids_in(tmp_path / "out") == [f"a/{n:03d}" for n in range(7)]
    assert duplicates(tmp_path / "out") == {f"b/{n:03d}": f"a/{n:03d}" for n in range(7)}


@slow
def test_no_duplicate_leaks_across_splits_and_an_overwrite_removes_the_list(tmp_path):
    copies = {f"{n:03d}.txt": f"text {n % 20}" for n in range(60)}
    run_on(tmp_path, copies, dedupe="txt", splits={"train": 0.5, "test": 0.5})
    assert sorted(written(tmp_path / "out")) == list(texts(20))
    assert duplicates(tmp_path / "out") == {f"{n:03d}": f"{n % 20:03d}" for n in range(20, 60)}
    run_on(tmp_path, flags={"overwrite": True})
    assert not (tmp_path / "out/duplicates").exists()
    assert read_manifest(tmp_path / "out")["filtered"] == {}


@slow
def test_max_rejected_counts_the_samples_that_later_steps_take_away(tmp_path):
    members = texts(40) | {"bad.txt": b"\xff"}
    manifest = run_on(tmp_path, members, fields={"txt": {"type": "text"}}, sample={"count": 2})
    assert (manifest["counts"]["samples_written"], manifest["rejected"]) == (2, {"bad_payload": 1})


@slow
def test_max_rejected_also_holds_among_the_samples_that_were_chosen(tmp_path):
    with pytest.raises(DataError, match=r"All 2 samples were rejected.\n.*map_failed"):
        run_on(tmp_path, texts(100), sample={"count": 2}, map=lambda sample: 1 / 0)


@slow
def test_the_results_of_a_map_count_in_their_sources(mix):
    manifest = run(mix | {"map": lambda sample: None if "book" in sample["txt"] else [{"txt": "a"}, {"txt": "b"}]})
    assert list(manifest["sources"]["books"]["counts"].values()) == [8, 4, 1, 3, 0, 8, 1, 3]
    assert manifest["sources"]["books"]["filtered"] == {"map": 3}


@slow
def test_a_job_that_stops_lists_no_duplicates(tmp_path):
    with pytest.raises(DataError, match="over max_rejected"):
        run_on(tmp_path, {"a.txt": "x", "b.txt": "x", "c.txt": b"\xff"}, fields={"txt": {"type": "text"}}, dedupe="txt")
    assert (list(rejects(tmp_path / "out")), duplicates(tmp_path / "out")) == (["c"], {})


@slow
@pytest.mark.parametrize(
    ("setting", "key"), [({"dedupe": "text"}, "dedupe"), ({"sample": {"count": 1, "per": "text"}}, "sample.per")]
)
def test_a_field_that_no_sample_has_stops_the_job(tmp_path, setting, key):
    with pytest.raises(ConfigError, match=f"{key}: no sample has the field in 'text'. Did you mean 'txt'"):
        run_on(tmp_path, texts(3), **setting)


def test_shards_given_as_files_keep_their_splits(tmp_path):
    run_on(tmp_path, texts(9), splits={"train": 0.5, "later": 0.5})
    source = {"input": {"paths": str(tmp_path / "out/*.tar")}}
    for config in (source, {"sources": {"a": source}}):
        assert [chunk.split for chunk in Listing.of(load_config(config)).chunks] == ["later", "train"]


def test_all_that_decides_the_choice_is_in_the_jobs_id(mix, tmp_path):
    def job_id(config):
        return Listing.of(load_config(config)).job_id

    def with_web(**keys):
        return mix | {"sources": mix["sources"] | {"web": mix["sources"]["web"] | keys}}

    web, books = mix["sources"].values()
    configs = [
        mix,
        mix | {"dedupe": "txt"},
        mix | {"sample": {"count": 3}},
        mix | {"sample": {"count": 3, "seed": 1}},
        mix | {"sources": {"books": books, "web": web}},
        mix | {"sources": {"net": web, "books": books}},
        mix | {"sources": {"web": web | {"weight": 1}, "books": books | {"weight": 1}}},
        mix | {"sources": {"web": web | {"weight": 2}, "books": books | {"weight": 1}}},
        with_web(filter="json.score > 0"),
        with_web(members={"on_duplicate": "last"}),
    ]
    ids = list(map(job_id, configs))
    assert job_id(mix | {"max_rejected": 1}) == ids[0]
    (tmp_path / "books/years.csv").write_text("name,year\n")
    assert len({*ids, job_id(mix)}) == len(configs) + 1


def test_a_sources_config_lies_beside_the_job_and_yields_to_its_own_keys(mix, tmp_path):
    job = {"sources": {"b": {"config": "books/config.yaml", "members": {"regex": "(?P<id>.*)"}}}}
    job["sources"]["t"] = {"config": "tempofunk", "input": {"paths": "clips", "storage_options": {"key": "secret"}}}
    (tmp_path / "job.json").write_text(json.dumps(job))

    config = load_config(tmp_path / "job.json", changes=["sources.b.fields.txt.required=false"])

    books, clips = config.source_configs().values()
    assert (books.members.pattern, books.fields["txt"].required, books.fields["txt"].type) == (None, False, "text")
    assert books.tables[0].path == str(tmp_path / "books/years.csv")
    assert (clips.is_shipped, clips.fields) == (True, load_config("tempofunk", ["clips"]).fields)
    assert clips.input.storage_options == {"key": "secret"}
    assert "secret" not in json.dumps(config.public())


SOURCE = {"input": {"paths": "in"}}
TYPED = SOURCE | {"fields": {"txt": {"type": "text"}}}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (SOURCE | {"sources": {"a": SOURCE}}, "either input .* or sources"),
        ({"sources": {}}, "either input .* or sources"),
        ({"sources": {"a/b": SOURCE}}, "'a/b' cannot start an id"),
        ({"sources": {"a": {}}}, "sources.a: a source needs input.paths"),
        ({"sources": {"a": {"config": "absent.yaml"}}}, "sources.a: There is no config file 'absent.yaml'"),
        ({"sources": {"a": SOURCE | {"wieght": 1}}}, "sources.a.wieght: unknown key. Did you mean 'weight'"),
        ({"sources": {"a": SOURCE | {"weight": 0}}}, "sources.a.weight: .* greater than 0"),
        ({"sources": {"a": SOURCE | {"weight": 1}, "b": SOURCE}}, "sources.b.weight is needed"),
        ({"sources": {"a": TYPED | {"filter": "text"}}}, "sources.a.filter: 'text' is no field"),
        ({"sources": {"a": TYPED}, "filter": "sorce == 'a'"}, "'sorce' is no field. Did you mean 'source'"),
        ({"sources": {"a": SOURCE}, "tables": [{"member": "t.csv"}]}, "move it to that source"),
        (TYPED | {"split_from": "source"}, "split_from: 'source' is no field"),
        (TYPED | {"dedupe": "jpg"}, "dedupe: 'jpg' is no field"),
        (SOURCE | {"dedupe": []}, "dedupe: .* at least 1 item"),
        (SOURCE | {"dedupe": "a +"}, "^dedupe: "),
        (SOURCE | {"sample": {}}, "sample: give either share"),
        (SOURCE | {"sample": 0.1}, "sample: give either share"),
        (SOURCE | {"sample": {"share": 0.1, "count": 2}}, "sample: give either share"),
        (SOURCE | {"sample": {"share": 10}}, "sample.share: .* less than or equal to 1"),
        (SOURCE | {"sample": {"share": 0.1, "per": "txt"}}, "per goes with count"),
        (TYPED | {"sample": {"count": 1, "per": "label"}}, "sample.per: 'label' is no field"),
    ],
)
def test_wrong_settings(config, message):
    with pytest.raises(ConfigError, match=message):
        load_config(config)
