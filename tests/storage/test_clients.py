import errno
import os
import sys
import traceback
import uuid

import fsspec
import pytest

from tarloom.errors import ConfigError, StorageError, TarloomError
from tarloom.runtime.workspace import staging_name
from tarloom.sources.locate import locate
from tarloom.storage import urls
from tarloom.storage.blob import Blob, from_listing
from tarloom.storage.clients import connect, on_listing_error, url_of
from tarloom.storage.folder import Folder
from tarloom.storage.read import read, stat
from tarloom.storage.retry import InputChanged
from tests.servers.proxy import DROP, STALL
from tests.servers.stores import SECRET


@pytest.fixture(params=["local", "memory", "ftp", "gcs", "s3"])
def folder(request, tmp_path):
    if request.param == "local":
        return Folder(str(tmp_path / "out"))
    if request.param == "memory":
        return Folder(f"memory://{uuid.uuid4().hex}/out")
    if request.param == "ftp":
        return Folder(f"{request.getfixturevalue('ftp')}/out")
    bucket = request.getfixturevalue(request.param)
    return Folder(bucket.url("out"), bucket.options)


def test_a_folder_on_every_back_end(folder):
    assert (folder.sizes(), folder.sizes(deep=True), folder.read("a"), folder.stat("a")) == ({}, {}, None, None)
    sibling = Folder(folder.url + "-2", folder.options)
    sibling.write("a", b"kept")
    for name, data in (("a", b"old"), ("a", b"abcdef"), ("deep/er/b", b"")):
        folder.write(name, data)
    assert (folder.sizes(), folder.sizes(deep=True)) == ({"a": 6}, {"a": 6, "deep/er/b": 0})
    assert (folder.read("a"), read(folder.stat("a"), 2, 3)) == (b"abcdef", b"cde")
    folder.delete(["a", "never there"])
    assert folder.sizes(deep=True) == {"deep/er/b": 0}
    folder.clear()
    assert (folder.sizes(deep=True), sibling.read("a")) == ({}, b"kept")


def test_a_listing_gives_the_version_that_reads_are_pinned_to(folder):
    folder.write("a", b"abcdef")
    blob = folder.stat("a")
    if not folder.is_local:
        fs, path = connect(folder.url, folder.options)
        [(name, info)] = fs.find(path, detail=True).items()
        assert from_listing(url_of(name, folder.url), info, folder.options) == blob
    folder.write("a", b"ABCDEFG")
    with pytest.raises(InputChanged):
        read(blob, 0, 3)


@pytest.mark.parametrize("protocol", ["file", "ftp"])
@pytest.mark.parametrize("pattern", ["", "/**/*.tar"])
def test_no_subfolder_is_left_out_in_silence(request, tmp_path, monkeypatch, protocol, pattern):
    folder = Folder(str(tmp_path) if protocol == "file" else request.getfixturevalue("ftp") + "/in")
    for name in ("a.tar", "x/deep/b.tar"):
        folder.write(name, b"abc")
    kind = fsspec.get_filesystem_class(protocol)
    codes = [errno.EIO, errno.EACCES]

    def failing(real):
        def list_folder(*arguments, **keywords):
            if path := next((each for each in arguments if str(each).endswith("/deep")), None):
                raise OSError(codes.pop(0), "injected", path)
            return real(*arguments, **keywords)

        return list_folder

    monkeypatch.setattr(kind, "ls", failing(kind.ls))
    monkeypatch.setattr(os, "scandir", failing(os.scandir))
    with pytest.raises(StorageError, match="injected"):
        locate([folder.url + pattern], {})
    with pytest.raises(StorageError, match="x/deep cannot be read, so the input may lack samples"):
        locate([folder.url + pattern], {})


@pytest.mark.parametrize("name", ["lost+found", ".Trash-1000"])
def test_a_disks_own_folders_need_not_be_readable(name):
    assert on_listing_error(PermissionError(errno.EACCES, "denied", f"/disk/{name}")) is None


def test_a_missing_back_end_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules, "tarloom.storage.backends.s3_client", raising=False)
    with pytest.raises(ConfigError, match=r"s3://b/a\.tar: the back end .* Run: pip install s3fs"):
        stat("s3://b/a.tar", {})


def test_an_unknown_protocol():
    with pytest.raises(ConfigError, match=r"nope://b/a\.tar: Protocol not known"):
        stat("nope://b/a.tar", {})


def shown(url, options):
    with pytest.raises(TarloomError) as caught:
        stat(url, {"retry_seconds": 0, "timeout_seconds": 0.2} | options)
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("fault", [400, 403, 404, 500, DROP, STALL])
def test_no_secret_of_a_url_reaches_an_error(web, fault):
    web.proxy.inject(fault)
    text = shown(web.url("a.tar").replace("//", f"//me:{SECRET}@") + f"?sig={SECRET}%2F", {})
    assert web.url("a.tar") in text
    assert SECRET not in text


def test_no_secret_of_malformed_options_reaches_an_error(web, gcs, s3):
    gcs.proxy.inject(401)
    assert SECRET not in shown(web.url("a"), {"headers": {"Authorization": f"Bearer {SECRET}\n"}})
    assert SECRET not in shown(gcs.url("a"), gcs.options | {"token": {"private_key": SECRET}})
    assert SECRET not in shown(gcs.url("a"), gcs.options | {"token": SECRET + "\n"})
    assert SECRET not in shown(s3.url("a"), s3.options | {"token": SECRET + "\n"})


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://me:p@ss@host/a.tar?sig=a b", "https://host/a.tar"),
        ("https://host/a b.tar?token", "https://host/a b.tar"),
        ("az://box/a.tar?sv=1&sig=x", "az://box/a.tar"),
        ("abfs://box@me.dfs.core.windows.net/a.tar", "abfs://box@me.dfs.core.windows.net/a.tar"),
        ("abfss://box:p@ss@me.dfs.core.windows.net/a?sig=x", "abfss://box@me.dfs.core.windows.net/a"),
        ("az://$web@me.blob.core.windows.net", "az://$web@me.blob.core.windows.net"),
        ("abfs://:pass@box/a.tar", "abfs://box/a.tar"),
        ("sftp://token@host/a.tar", "sftp://host/a.tar"),
        ("gs://bucket/part-?.tar", "gs://bucket/part-?.tar"),
        ("/data/me@home/a.tar", "/data/me@home/a.tar"),
    ],
)
def test_public_urls(url, public):
    assert urls.public(url) == public


def test_azure_containers_are_told_apart():
    one, two = (f"abfs://{container}@me.dfs.core.windows.net/a" for container in ("one", "two"))
    assert staging_name(one) != staging_name(two)
    assert Blob(one, 1, "v").identity != Blob(two, 1, "v").identity
    assert urls.redact(f"'{one}?sig={SECRET}' and {two}.") == f"'{one}' and {two}."


@pytest.mark.parametrize("folder", ["", "/", "/in", "/box/in/"])
def test_a_listed_azure_path_becomes_a_long_url(folder):
    account = "abfss://box@me.dfs.core.windows.net"
    assert urls.in_azure_account("box/in/a@b.tar", account + folder) == f"{account}/in/a@b.tar"
    assert urls.in_azure_account("box/in/a@b.tar", "az://box" + folder) is None
