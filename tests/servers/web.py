"""Serves a folder, as well or as badly as web servers do."""

import gzip
import itertools
import re
from pathlib import Path
from urllib.parse import quote, unquote

from tests.servers.serving import LoopbackServer, QuietHandler


class WebServer(LoopbackServer):
    def __init__(self, root):
        super().__init__(_Handler)
        self.root = Path(root)
        self.ranges = True
        self.etags = True
        self.etag_prefixes = itertools.repeat("")  # "W/" makes an answer's ETag weak.
        self.content_type = None
        self.gzip = False
        self.framing = "length"  # or "chunked", or "close"
        self.signature = None  # A query that every request must have, spelt exactly so.


class _Handler(QuietHandler):
    def do_GET(self):
        name, _, query = self.path.partition("?")
        path = self.server.root / unquote(name).lstrip("/")
        if self.server.signature not in (None, query):
            self._answer(403, {}, f"bad signature: {query}".encode())
        elif path.is_dir():
            links = (f'<a href="{quote(entry.name)}{"/" * entry.is_dir()}">x</a>' for entry in sorted(path.iterdir()))
            self._answer(200, {"Content-Type": "text/html"}, "\n".join(links).encode())
        elif path.is_file():
            self._send_file(path)
        else:
            self._answer(404, {}, b"")

    def _send_file(self, path):
        status = path.stat()
        etag = f'{next(self.server.etag_prefixes)}"{status.st_mtime_ns}-{status.st_size}"'
        headers = {"ETag": etag} if self.server.etags else {}
        if self.server.content_type:
            headers["Content-Type"] = self.server.content_type
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if self.server.gzip:
            self._answer(200, headers | {"Content-Encoding": "gzip"}, gzip.compress(path.read_bytes(), 1, mtime=0))
        elif not (wanted and self.server.ranges):
            self._answer(200, headers, path.read_bytes())
        elif (start := int(wanted[1])) >= status.st_size:
            self._answer(416, headers, b"")
        else:
            with path.open("rb") as file:
                file.seek(start)
                body = file.read(int(wanted[2]) + 1 - start)
            span = f"bytes {start}-{start + len(body) - 1}/{status.st_size}"
            self._answer(206, headers | {"Content-Range": span}, body)

    def _answer(self, status, headers, body):
        framing = self.server.framing
        if framing == "chunked":
            headers["Transfer-Encoding"] = "chunked"
            body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
        elif framing == "close":
            headers["Connection"] = "close"
        else:
            headers["Content-Length"] = len(body)
        self.start_answer(status, headers)
        self.wfile.write(body)
