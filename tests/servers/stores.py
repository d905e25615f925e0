"""Places to read from and write to. A test fills and inspects them directly; tarloom goes through the proxy."""

import logging
import os
import threading
import uuid
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from urllib.parse import quote

import requests

from tests.servers.serving import LoopbackServer

SECRET = "hush0Hush1hush2"
IMPATIENT = {"retry_seconds": 0.3}


@contextmanager
def gcs_emulator(scheme="http"):
    """`scheme` is that of the proxy in front, which the URLs of upload sessions must lead back to."""
    from gcp_storage_emulator.server import RequestHandler
    from gcp_storage_emulator.storage import Storage

    class Handler(RequestHandler):
        def send_header(self, name, value):
            super().send_header(name, value.replace("http", scheme, 1) if name == "Location" else value)

    logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)
    with LoopbackServer(partial(Handler, Storage(use_memory_fs=True))) as server:
        yield server.url


@contextmanager
def s3_emulator():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@contextmanager
def ftp_server(root):
    """An example of the other fsspec back ends. Its URL holds a password."""
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    users = DummyAuthorizer()
    users.add_user("me", SECRET, str(root), perm="elradfmw")
    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
    server = FTPServer(("127.0.0.1", 0), type("Handler", (FTPHandler,), {"authorizer": users}), IOLoop())
    closing = threading.Event()

    def serve():
        while not closing.is_set():
            server.serve_forever(timeout=0.02, blocking=False, handle_exit=False)
        server.close_all()

    threading.Thread(target=serve, daemon=True).start()
    yield f"ftp://me:{SECRET}@127.0.0.1:{server.address[1]}"
    closing.set()


class Store:
    def put_folder(self, name, folder):
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file():
                self.put(f"{name}/{path.relative_to(folder)}", path.read_bytes())
        return self.url(name)

    def files(self, folder):
        return {
            name.removeprefix(f"{folder}/"): self.get(name) for name in self.names() if name.startswith(f"{folder}/")
        }


class GcsStore(Store):
    downloads, uploads = "^GET /download/", "^(PUT .*|POST .*uploadType=multipart)"

    def __init__(self, proxy):
        self.proxy, self.bucket = proxy, f"b{uuid.uuid4().hex}"
        self.options = {"token": "anon", "endpoint_url": proxy.url}
        self._call("POST", "storage/v1/b", json={"name": self.bucket})

    def _call(self, method, path, **arguments):
        with self.proxy.slots:
            answer = requests.request(method, f"http://{self.proxy.upstream}/{path}", timeout=120, **arguments)
        answer.raise_for_status()
        return answer

    def url(self, name):
        return f"gs://{self.bucket}/{name}"

    def put(self, name, data, encoding=None):
        facts = {"name": name} | ({"contentEncoding": encoding} if encoding else {})
        start = self._call("POST", f"upload/storage/v1/b/{self.bucket}/o?uploadType=resumable", json=facts)
        self._call("PUT", start.headers["Location"].split("/", 3)[3], data=data)
        return self.url(name)

    def get(self, name):
        return self._call("GET", f"download/storage/v1/b/{self.bucket}/o/{quote(name, safe='')}?alt=media").content

    def delete(self, name):
        self._call("DELETE", f"storage/v1/b/{self.bucket}/o/{quote(name, safe='')}")

    def names(self):
        return [item["name"] for item in self._call("GET", f"storage/v1/b/{self.bucket}/o").json().get("items", [])]


@cache
def _s3_client(address):
    import boto3

    keys = {"aws_access_key_id": "tarloom", "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
    return boto3.client("s3", endpoint_url=f"http://{address}", config=boto3.session.Config(proxies={}), **keys)


class S3Store(Store):
    downloads, uploads = r"^GET [^?]*$", "^PUT "

    def __init__(self, proxy):
        self.proxy, self.bucket = proxy, f"b{uuid.uuid4().hex}"
        self.options = {"key": "tarloom", "secret": SECRET, "endpoint_url": proxy.url}
        self.client = _s3_client(proxy.upstream)
        self.client.create_bucket(Bucket=self.bucket)

    def url(self, name):
        return f"s3://{self.bucket}/{name}"

    def put(self, name, data, encoding=None):
        facts = {"ContentEncoding": encoding} if encoding else {}
        self.client.put_object(Bucket=self.bucket, Key=name, Body=data, **facts)
        return self.url(name)

    def get(self, name):
        return self.client.get_object(Bucket=self.bucket, Key=name)["Body"].read()

    def delete(self, name):
        self.client.delete_object(Bucket=self.bucket, Key=name)

    def names(self):
        return [item["Key"] for item in self.client.list_objects_v2(Bucket=self.bucket).get("Contents", [])]


class WebStore(Store):
    downloads = "^GET "

    def __init__(self, proxy, server):
        self.proxy, self.server, self.options = proxy, server, {}

    def url(self, name):
        return f"{self.proxy.url}/{quote(name)}" + (f"?{self.server.signature}" if self.server.signature else "")

    def put(self, name, data):
        path = self.server.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        later = path.stat().st_mtime_ns + 10**9 if path.exists() else None  # File times move in coarse ticks.
        path.write_bytes(data)
        if later:
            os.utime(path, ns=(later, later))
        return self.url(name)

    def delete(self, name):
        (self.server.root / name).unlink()
