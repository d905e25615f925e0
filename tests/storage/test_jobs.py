"""Whole jobs from and to each store."""

import gzip
import json
import sys
from pathlib import Path

import fsspec
import pytest

from tarloom.errors import ConfigError, StorageError, TarloomError
from tarloom.pipeline import run
from tarloom.runtime.workspace import local_staging
from tests.servers.jobs import PLAIN, Command, assert_finished, chunks, files_in, job, local_job
from tests.servers.proxy import CORRUPT, CUT, DROP, LOSE_ANSWER
from tests.servers.stores import IMPATIENT, SECRET
from tests.support import tar_bytes

pytestmark = pytest.mark.slow


def make_flaky(store):
    for number, fault in enumerate([503, 429, DROP, CUT, LOSE_ANSWER]):
        store.proxy.inject(fault, after=4 * number, times=1)
    store.proxy.inject(CUT, f"^GET .*{PLAIN}", after=3, times=2)
    store.proxy.inject(CORRUPT, "^(PUT|POST) ", after=6, times=2)


@pytest.mark.parametrize(("source", "target"), [("s3", "gcs"), ("web", "gcs")])
def test_store_to_store_through_faults(request, source, target):
    source, target = request.getfixturevalue(source), request.getfixturevalue(target)
    config = job(source, target.url("out"), target.options, shuffle=3)
    config["input"]["paths"] = [source.url("in/")]
    make_flaky(source)
    make_flaky(target)
    run(config)
    assert_finished(target.files("out"), shuffle=3)
    assert {CUT, 503, DROP} <= {request.fault for request in source.proxy.log}


def test_staging_in_a_bucket(gcs):
    run(job(gcs, gcs.url("out"), gcs.options) | {"staging": {"path": gcs.url("tmp")}})
    assert_finished(gcs.files("out"))
    assert gcs.proxy.seen("^GET /download/.*/o/tmp/")
    assert gcs.files("tmp") == {}


def test_other_back_ends(ftp, tmp_path):
    memory = fsspec.filesystem("memory")
    memory.pipe({f"{tmp_path}/in/{name}": data for name, data in chunks().items()})
    run(job([f"memory:/{tmp_path}/in"], f"{ftp}/out"))
    server, path = fsspec.url_to_fs(f"{ftp}/out")
    files = {name.removeprefix("/out/"): server.cat_file(name) for name in server.find(path)}
    assert_finished(files)
    assert not [name for name, data in files.items() if SECRET.encode() in data]


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_missing_back_end_stops_the_job_with_its_command(s3, tmp_path, monkeypatch, side):
    config = job(s3, tmp_path) if side == "input" else local_job(tmp_path)
    if side == "output":
        config["output"] |= {"path": s3.url("out"), "storage_options": s3.options}
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules, "tarloom.storage.backends.s3_client", raising=False)
    with pytest.raises(ConfigError, match=r"s3:// is not installed\. Run: pip install s3fs"):
        run(config)


@pytest.mark.parametrize(("status", "cause"), [(401, "access denied"), (403, "access denied"), (404, "404")])
def test_an_input_that_is_refused_stops_the_job_at_once(web, tmp_path, status, cause):
    config = job(web, tmp_path / "out")
    web.proxy.inject(status, PLAIN)
    with pytest.raises(TarloomError, match=f"{config['input']['paths'][-1]}.*{cause}"):
        run(config)
    assert len(web.proxy.seen(PLAIN)) == 1
    assert not (tmp_path / "out").exists()


def test_a_finished_job_in_a_bucket_writes_only_what_is_missing(gcs, tmp_path):
    config = local_job(tmp_path)
    config["output"] |= {"path": gcs.url("out"), "storage_options": gcs.options}
    run(config)
    assert not Path(local_staging(gcs.url("out")).url).exists()
    gcs.proxy.reset()
    run(config)
    assert gcs.proxy.seen(gcs.uploads) == gcs.proxy.seen(f"{gcs.downloads}.*train-") == []
    gcs.delete("out/train-000004.tar")
    run(config)
    assert_finished(gcs.files("out"))
    assert len([request for request in gcs.proxy.seen(gcs.uploads) if request.uploaded > 30_000]) == 1


@pytest.mark.parametrize("mode", [{"ranges": False}, {"ranges": False, "framing": "close"}, {"gzip": True}], ids=str)
def test_a_server_without_ranges_is_read_once(web, tmp_path, mode):
    vars(web.server).update(mode)
    run(job(web, tmp_path), workers=1)
    assert_finished(files_in(tmp_path))
    assert len([request for request in web.proxy.seen(PLAIN) if request.range != "bytes=0-0"]) == 1


def test_an_object_stored_with_gzip_encoding(bucket, tmp_path):
    config = job(bucket, tmp_path)
    bucket.put(f"in/{PLAIN}", gzip.compress(chunks()[PLAIN]), encoding="gzip")
    run(config)
    assert_finished(files_in(tmp_path))


def test_an_input_that_changes_in_the_write_stage(store, tmp_path):
    config = job(store, tmp_path)
    new = chunks()[PLAIN].replace(b"sample", b"SAMPLE")

    def change(_):
        if list(tmp_path.glob("train-*.tar")):
            store.put(f"in/{PLAIN}", new)

    store.proxy.inject(change, PLAIN)
    with pytest.raises(StorageError, match=f"{PLAIN} changed"):
        run(config)
    files = files_in(tmp_path)
    assert "manifest.json" not in files
    assert not [name for name, data in files.items() if b"SAMPLE" in data]


def test_a_local_input_that_changes_after_its_scan(web, tmp_path):
    local = tmp_path / "0.tar"
    local.write_bytes(tar_bytes({"x.txt": "old"}))
    config = job(web, tmp_path / "out")
    config["input"]["paths"].append(str(local))
    web.proxy.inject(lambda request: (request.range != "bytes=0-0" and local.touch()) or None)
    with pytest.raises(StorageError, match=r"0\.tar changed"):
        run(config)


@pytest.mark.parametrize("fault", [503, DROP])
def test_an_outage_is_not_salvaged_as_damage(web, tmp_path, fault):
    config = job(web, tmp_path)
    config["input"] |= {"on_damage": "salvage", "storage_options": IMPATIENT}
    web.proxy.inject(CUT, r"b\.tar\.gz", after=2, times=1)
    web.proxy.inject(fault, r"b\.tar\.gz", after=3)
    with pytest.raises(StorageError, match=r"b\.tar\.gz: .*gave up"):
        run(config)
    web.proxy.reset()
    run(config)
    assert_finished(files_in(tmp_path))


@pytest.mark.parametrize("pattern", ["", "^(PUT|POST) "], ids=["all", "writes"])
def test_an_output_that_refuses_stops_the_job_at_once(bucket, tmp_path, pattern):
    config = local_job(tmp_path)
    config["output"] |= {"path": bucket.url("out"), "storage_options": bucket.options}
    bucket.proxy.inject(403, pattern)
    with pytest.raises(StorageError, match=f"{bucket.url('out')}.*access denied"):
        run(config)
    assert len([request for request in bucket.proxy.log if request.fault]) <= 3


def test_no_secret_is_written_or_shown_even_with_debug(web, s3, tmp_path):
    web.server.signature = f"Signature={SECRET}"
    config = job(web, s3.url("out"), s3.options) | {"staging": {"path": str(tmp_path / "staging")}}
    config["input"]["storage_options"] = {"headers": {"X-Token": SECRET}}
    (tmp_path / "runs").mkdir()
    texts = {}

    def collect():
        command = Command(tmp_path / "runs", config, "--debug")
        status = command.run()
        found = s3.files("out") | files_in(tmp_path / "staging") | {"terminal": command.output.encode()}
        texts.update({f"{len(texts)}: {name}": data for name, data in found.items()})
        return status, command.output

    web.proxy.inject(403, PLAIN, after=5)
    status, output = collect()
    assert status == 1
    assert f"{PLAIN}: access denied" in output
    web.proxy.reset()
    assert collect()[0] == 0
    assert json.loads(s3.get("out/manifest.json"))["counts"]["samples_written"] == 60
    assert not [name for name, data in texts.items() if SECRET.encode() in data]
