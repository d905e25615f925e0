"""What makes two inputs, or two jobs, the same."""

import functools
import gzip
import importlib
import os
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import apache_beam as beam
import msgspec
import pytest

from tarloom import DataError, StorageError, get_info, open_dataset, transforms
from tarloom.dataset.manifest import Input, Manifest
from tarloom.model import Chunk
from tarloom.pipeline import Config, run
from tarloom.pipeline.listing import Listing
from tarloom.storage import signatures
from tarloom.storage.blob import Blob
from tests.pipeline.support import run_on, texts
from tests.servers.serving import LoopbackServer, QuietHandler
from tests.support import tar_bytes, write_tar, written


class _Downloads(QuietHandler):
    """Serves `?file=NAME`, or else `?token=NAME`, all with one version."""

    def do_GET(self):
        query = parse_qs(urlsplit(self.path).query)
        data = self.server.files[query.get("file", query.get("token"))[0]]
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        body = data[first : last + 1]
        span = f"bytes {first}-{first + len(body) - 1}/{len(data)}"
        self.start_answer(206, {"Content-Range": span, "Content-Length": len(body), **self.server.version})
        self.wfile.write(body)


@pytest.fixture
def site():
    with LoopbackServer(_Downloads) as server:
        server.files = {name: gzip.compress(tar_bytes({f"{name}.txt": name}), 0) for name in "ab"}
        server.version = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        yield server


def job(*paths, output=None, **config):
    return {"input": {"paths": list(paths)}, "output": {"path": output}, **config}


def listing_of(url, version="1", **config):
    return Listing(Config.of(job(url, **config)), [Chunk.of(Blob(url, 10, version))], {})


@pytest.mark.parametrize("query", ["get?token=hush-hush&file=", "get?token="])
def test_urls_that_differ_only_in_their_query_are_different_files(site, tmp_path, query):
    a, b = (f"{site.url}/{query}{name}" for name in "ab")
    cache = tmp_path / "cache"

    assert [get_info(job(url), "id", cache, 1) for url in (a, b)] == [["a"], ["b"]]
    run(job(b, a, output=tmp_path / "out", members={"id_scope": "chunk"}), cache_dir=cache)

    assert written(tmp_path / "out") == {"get-0/a.txt": b"a", "get-1/b.txt": b"b"}
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]


def test_a_side_file_is_told_apart_by_its_query(site):
    site.files |= {"x": b"a\n", "y": b"b\n"}
    configs = (job(f"{site.url}/get?file=a", keep_ids=f"{site.url}/get?file={name}") for name in "xy")
    assert len({Listing.of(Config.of(config)).job_id for config in configs}) == 2


@pytest.mark.parametrize("version", ["1", None])
@pytest.mark.parametrize(
    "signature",
    [
        "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=N&X-Amz-Date=N&X-Amz-Security-Token=N&X-Amz-Signature=N",
        "AWSAccessKeyId=N&Expires=N&Signature=N",
        "X-Goog-Credential=N&X-Goog-Date=N&X-Goog-Expires=N&X-Goog-Signature=N",
        "sv=N&sr=b&sp=r&st=N&se=N&skoid=N&skt=N&ske=N&sig=N",
        "Policy=N&Key-Pair-Id=N&Signature=N",
        "token=N",
    ],
)
def test_a_renewed_signature_makes_no_new_job(signature, version):
    def id_of(query):
        return listing_of(f"https://host/a.tar?{query}", version).job_id

    old, new = signature.replace("=N", "=1"), signature.replace("=N", "=2")
    assert id_of(old) == id_of(new) == listing_of("https://host/a.tar", version).job_id
    assert id_of(f"{old}&part=1") == id_of(f"{new}&part=1") != id_of(f"{new}&part=2")


def test_a_renewed_signature_keeps_the_order():
    urls = ["http://h/get?sig=9&file=a", "http://h/get?sig=1&file=b"]
    assert sorted(urls, key=signatures.sort_key) == urls


def test_short_names_and_lone_tokens_count_where_they_may_name_the_file():
    assert len({listing_of(f"https://host/a.tar?sp={n}").job_id for n in (1, 2)}) == 2
    assert len({listing_of(f"https://host/get.php?token={n}", None).job_id for n in (1, 2)}) == 2


def test_the_first_release_finished_a_job_under_a_url_without_the_query():
    recipe = listing_of("https://host/a.tar?download=true").recipe
    inputs = [Input("https://host/a.tar", 10, "1")]
    manifest = Manifest(format_version=1, format="webdataset", counts={}, shards=[], inputs=inputs)

    assert recipe.has_made(manifest)
    assert not listing_of("https://host/a.tar?download=true", "2").recipe.has_made(manifest)
    assert not recipe.has_made(msgspec.structs.replace(manifest, config={"limits": {"parsed_member": 5}}))
    today = msgspec.structs.replace(manifest, inputs=listing_of("https://host/a.tar").recipe.inputs)
    assert not recipe.has_made(today)


def test_a_file_without_a_version_is_never_cached(site, tmp_path):
    site.version, config = {}, job(f"{site.url}/get?file=a")
    assert get_info(config, "id", tmp_path, 1) == ["a"]
    site.files["a"] = site.files["b"]
    assert get_info(config, "id", tmp_path, 1) == ["b"]


def replace_keeping_time(path, members):
    before = os.stat(path)
    write_tar(path, members)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat(path).st_size == before.st_size


def test_a_local_file_that_kept_its_size_and_time_is_scanned_again(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"a.txt": "a"})
    assert get_info(job(path), "id", tmp_path / "cache", 1) == ["a"]
    replace_keeping_time(path, {"b.txt": "b"})
    assert get_info(job(path), "id", tmp_path / "cache", 1) == ["b"]


@pytest.mark.parametrize(("count", "format"), [(3, "webdataset"), (600, "webdataset"), (3, "tfrecord")])
def test_a_payload_behind_another_header_stops_the_job(tmp_path, count, format):
    path = write_tar(tmp_path / "a.tar", texts(count))

    def swap(sample):
        if sample.id == "000":
            replace_keeping_time(path, {name.replace("002", "xyz"): text for name, text in texts(count).items()})
        return sample

    message = r"changed since it was scanned: the header of '002.txt' at offset 2048"
    with pytest.raises((StorageError, RuntimeError), match=message), beam.Pipeline("FnApiRunner") as pipeline:
        samples = pipeline | transforms.ReadChunks(path) | transforms.ExplodeMembers() | transforms.RegroupById()
        (
            samples
            | beam.Map(swap).with_output_types(transforms.Sample)
            | transforms.WriteShards(tmp_path / "out", format=format)
        )
    assert not (tmp_path / "out/manifest.json").exists()


def test_a_limit_that_rejects_samples_makes_a_new_job(tmp_path):
    config = {"fields": {"json": {"type": "json"}}, "max_rejected": 1}
    run_on(tmp_path, {"a.json": "1", "b.json": "[1, 2, 3]"}, limits={"parsed_member": 5}, **config)
    assert len(open_dataset(tmp_path / "out")) == 1
    with pytest.raises(DataError, match="another job"):
        run_on(tmp_path, **config)


def test_only_limits_that_leave_samples_out_count():
    def id_of(on_damage, **limits):
        config = Config.of({"input": {"paths": "a.tar", "on_damage": on_damage}, "limits": limits})
        return replace(listing_of("/a.tar"), config=config).job_id

    assert id_of("fail") == id_of("fail", extended_header=1, unpacked_chunk=1, nesting_depth=1, brace_expansion=1)
    assert len({id_of("salvage"), id_of("salvage", extended_header=1), id_of("salvage", unpacked_chunk=1)}) == 3


def test_editing_the_module_behind_an_import_or_a_partial_makes_a_new_job(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    chunk = write_tar(tmp_path / "a.tar", texts(1))
    (tmp_path / "front_steps.py").write_text("from back_steps import step")
    (tmp_path / "back_steps.py").write_text("def step(sample): return sample")

    def ids():
        steps = "front_steps:step", functools.partial(importlib.import_module("back_steps").step)
        return {Listing.of(Config.of(job(chunk, map=step))).job_id for step in steps}

    before = ids()
    (tmp_path / "back_steps.py").write_text("def step(sample): return None")
    assert not before & ids()
