"""Answers with a success status that are not the data."""

import gzip
import itertools
import random

import pytest

from tarloom.errors import StorageError
from tarloom.pipeline import run
from tarloom.sources.locate import locate
from tarloom.storage.folder import Folder
from tarloom.storage.read import check_unchanged, read, stat, stream
from tests.servers import jobs
from tests.servers.proxy import DROP, ERROR_PAGE, ERROR_PAGE_WITHOUT_LENGTH, Reply

DATA = random.Random(1).randbytes(3000)
HTML = {"Content-Type": "text/html"}
PAGES = [ERROR_PAGE, ERROR_PAGE_WITHOUT_LENGTH]
MESSAGE = Reply(200, {"Content-Type": "application/json"}, b'{"error": "Try again later"}')


@pytest.mark.parametrize("page", PAGES)
def test_a_page_is_retried_in_a_look_a_listing_and_a_read(store, page):
    url = store.put("in/a.tar", DATA)
    blob = stat(url, store.options)
    actions = [
        (lambda: stat(url, store.options), blob),
        (lambda: locate([store.url("in/")], store.options), [blob]),
        (lambda: read(blob, 0, 100), DATA[:100]),
        (lambda: Folder(store.url("in"), store.options).read("a.tar"), DATA),
    ]
    for action, wanted in actions:
        store.proxy.reset()
        store.proxy.inject(page, times=1)
        assert action() == wanted
        assert store.proxy.log[0].fault == page


@pytest.mark.parametrize("fault", [ERROR_PAGE, DROP, 503])
def test_no_fault_hides_a_part_of_a_listing(store, fault):
    wanted = [store.put(name, DATA) for name in ("in/a.tar", "in/deep/b.tar")]
    store.proxy.inject(fault, "in/deep/$|list-type|prefix=", times=1 if fault == ERROR_PAGE else 2)
    assert [blob.url for blob in locate([store.url("in/")], store.options)] == wanted


@pytest.mark.parametrize("fault", [ERROR_PAGE, 503])
def test_a_glob_survives_a_fault_at_any_request(store, fault):
    wanted = [store.put(name, DATA) for name in ("in/a.tar", "in/b.tar")]
    pattern = store.url("in/") + "*.tar"
    locate([pattern], store.options)
    for number in range(len(store.proxy.log)):
        store.proxy.reset()
        store.proxy.inject(fault, after=number, times=1)
        assert [blob.url for blob in locate([pattern], store.options)] == wanted


def test_an_index_without_links_is_an_empty_folder(web):
    web.proxy.inject(ERROR_PAGE)
    assert locate([web.url("in/")], {}) == []


def test_a_page_does_not_pass_for_a_finished_upload(bucket):
    bucket.proxy.inject(ERROR_PAGE, bucket.uploads, times=1)
    Folder(bucket.url("out"), bucket.options).write("a", DATA)
    assert bucket.get("out/a") == DATA


@pytest.mark.parametrize(
    "page",
    [
        ERROR_PAGE_WITHOUT_LENGTH,
        MESSAGE,
        Reply(200),
        Reply(202, HTML),
        Reply(200, HTML | {"Content-Encoding": "gzip"}, gzip.compress(b"<h1>Busy</h1>")),
        Reply(206, HTML | {"ETag": '"page"', "Content-Range": "bytes 0-0/70"}, b"<"),
    ],
    ids=["html", "json", "empty", "202", "gzip", "static file"],
)
@pytest.mark.parametrize("server", ["good", "without ranges", "without versions"])
def test_a_page_of_any_kind_is_retried(web, page, server):
    web.server.ranges, web.server.etags = server != "without ranges", server != "without versions"
    url = web.put("a.tar", DATA)
    wanted = stat(url, {})
    web.proxy.inject(page, times=1)
    assert stat(url, {}) == wanted
    web.proxy.inject(page, times=1)
    assert b"".join(stream(wanted)) == DATA


@pytest.mark.parametrize("name", ["a.tar", "a.csv"])
def test_a_server_that_proves_nothing_has_its_pages_found_by_content(web, name):
    web.server.ranges, web.server.etags, web.server.framing = False, False, "chunked"
    blob = stat(web.put(name, DATA), {})
    web.proxy.inject(ERROR_PAGE_WITHOUT_LENGTH, times=1)
    if name == "a.tar":
        web.proxy.inject(MESSAGE, times=1)
    assert b"".join(stream(blob)) == DATA


def test_an_answer_must_show_the_version_the_range_and_the_stored_bytes(web):
    blob = stat(web.put("a.tar", DATA), {})
    for reply in (
        Reply(206, {"Content-Range": "bytes 0-9/3000"}, bytes(10)),
        Reply(206, {"Content-Range": "bytes 5-14/3000", "ETag": blob.version}, bytes(10)),
        Reply(200, {"Content-Encoding": "gzip", "ETag": f"W/{blob.version}"}, gzip.compress(DATA)),
        Reply(206, {"Content-Encoding": "gzip", "ETag": blob.version, "Content-Range": "bytes 0-9/3000"}, bytes(30)),
        Reply(206, {"ETag": blob.version}, bytes(3000)),
    ):
        web.proxy.inject(reply, times=1)
        assert read(blob, 0, 10) == DATA[:10]


@pytest.mark.parametrize("ranges", [True, False])
def test_files_that_are_served_as_html_are_read(web, ranges):
    web.server.ranges, web.server.etags, web.server.content_type = ranges, False, "text/html"
    for name, data in (("a.tar", DATA), ("a.csv", b"id,a\n1,<b>\n"), ("report.html", b"<html></html>")):
        assert b"".join(stream(stat(web.put(name, data), {}))) == data


def test_a_weak_etag_equals_its_strong_form(web):
    web.server.etag_prefixes = itertools.cycle(["W/", "", ""])
    blob = stat(web.put("a.tar", DATA), {"retry_seconds": 0})
    assert blob.version.startswith("W/")
    assert read(blob, 0, 10) == DATA[:10]
    check_unchanged(blob)


@pytest.mark.parametrize("ranges", [True, False])
def test_pages_all_through_a_job_change_nothing(web, tmp_path, ranges):
    web.server.ranges = ranges
    config = jobs.job(web, tmp_path)
    faults = itertools.cycle([ERROR_PAGE, None, None, None, ERROR_PAGE_WITHOUT_LENGTH, None, None, None, None])
    web.proxy.inject(lambda _: next(faults))
    run(config, workers=1)
    jobs.assert_finished(jobs.files_in(tmp_path))


def test_a_lasting_page_in_the_scan_is_no_damaged_chunk(web, tmp_path):
    config = jobs.job(web, tmp_path)
    config["input"] |= {"on_damage": "salvage", "storage_options": {"retry_seconds": 0.1}}
    web.proxy.inject(ERROR_PAGE_WITHOUT_LENGTH, after=len(jobs.chunks()))
    with pytest.raises(StorageError, match=r"web page.*gave up"):
        run(config, workers=1)
    assert not (tmp_path / "manifest.json").exists()
