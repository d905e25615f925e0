"""A mock of the Hugging Face Hub with one dataset, and the CDN that its downloads redirect to."""

import hashlib
import json
import re
from urllib.parse import parse_qs, quote, unquote

from tests.servers.serving import LoopbackServer, QuietHandler

ROOT = "hf://datasets/owner/clips"
_PAGE_SIZE = 7
_MAX_GIT_FILE = 1000  # Larger files are served by the CDN.


def git_id(data):
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


class _Handler(QuietHandler):
    def reply(self, status, headers=None, body=b""):
        self.start_answer(status, {"Content-Length": len(body)} | (headers or {}))
        self.wfile.write(body)

    def send_range(self, data, etag):
        start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        body = data[start : last + 1]
        span = f"bytes {start}-{start + len(body) - 1}/{len(data)}"
        self.reply(206, {"Content-Range": span, "ETag": f'"{etag}"'}, body)
        return len(body)


class Cdn(LoopbackServer):
    """Serves only the URLs that it has signed, spelt as it spelt them, and for the range they were signed for."""

    def __init__(self):
        super().__init__(_CdnHandler)
        self.signed = {}
        self.requests = []  # The headers of each.
        self.sizes = []  # Of the bodies sent.

    def sign(self, data, byte_range=None):
        query = f"disposition=inline%3B+name*%3DUTF-8%27%27a.tar&type=a%2Fb&Signature=x%7E{len(self.requests)}"
        target = f"/blobs/{git_id(data)}?{query}"
        self.signed[target] = data, byte_range
        return self.url + target

    def expire(self):
        self.signed = {}


class _CdnHandler(_Handler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        data, byte_range = self.server.signed.get(self.path, (None, None))
        if data is None or byte_range not in (None, self.headers["Range"]):
            self.reply(403, body=b"Request has expired")
        else:
            self.server.sizes.append(self.send_range(data, f"cdn-{git_id(data[:2000])}"))


class Hub(LoopbackServer):
    def __init__(self, cdn):
        super().__init__(_HubHandler)
        self.cdn = cdn
        self.token = None  # If set, the dataset is private.
        self.commits = {}
        self.refs = {}

    def commit(self, files, ref="main"):
        """Add or replace files, or with None delete them. Return the commit's hash."""
        files = self.commits.get(self.refs.get(ref), {}) | files
        commit = git_id(b"%d" % len(self.commits))
        self.commits[commit] = {name: data for name, data in files.items() if data is not None}
        self.refs[ref] = commit
        return commit


class _HubHandler(_Handler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        route = re.fullmatch(r"(?:/api)?/datasets/owner/clips(?:/(revision|tree|resolve|cache)/([^/]+)/?(.*))?", path)
        hub = self.server
        if not route or (hub.token and self.headers.get("Authorization") != f"Bearer {hub.token}"):
            self.reply(401, {"X-Error-Message": "Invalid username or password."})
            return
        revision, name = unquote(route[2] or "main"), unquote(route[3] or "")
        commit = hub.refs.get(revision, revision)
        files = hub.commits.get(commit)
        if files is None or (route[1] in ("resolve", "cache") and name not in files):
            self.reply(404)
        elif route[1] == "tree":
            self._send_tree(files, name, path, parse_qs(query))
        elif route[1] == "cache":
            self.send_range(files[name], git_id(files[name]))
        elif route[1] != "resolve":
            self.reply(200, body=json.dumps({"id": "owner/clips", "sha": commit}).encode())
        elif len(files[name]) <= _MAX_GIT_FILE:
            self.reply(307, {"Location": f"/api/datasets/owner/clips/cache/{commit}/{quote(name)}"})
        else:
            self.reply(302, {"Location": hub.cdn.sign(files[name], self.headers["Range"])})

    def _send_tree(self, files, folder, path, query):
        recursive, start = query["recursive"][0], int(query.get("cursor", [0])[0])
        entries = {}
        for name, data in files.items():
            entries[name] = {"type": "file", "path": name, "size": len(data), "oid": git_id(data)}
            while name := name.rpartition("/")[0]:
                entries[name] = {"type": "directory", "path": name, "size": 0, "oid": "0" * 40}
        if folder and entries.get(folder, {}).get("type") != "directory":
            self.reply(404)
            return
        below = [name for name in sorted(entries) if name.startswith(f"{folder}/") or not folder]
        if recursive.lower() != "true":
            below = [name for name in below if name.rpartition("/")[0] == folder]
        end, headers = start + _PAGE_SIZE, {}
        if end < len(below):
            headers["Link"] = f'<http://{self.headers["Host"]}{path}?recursive={recursive}&cursor={end}>; rel="next"'
        self.reply(200, headers, json.dumps([entries[name] for name in below[start:end]]).encode())
