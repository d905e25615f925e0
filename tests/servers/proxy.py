"""An HTTP proxy for one loopback server. It logs every request, adds latency, and injects faults."""

import http.client
import json
import re
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from urllib.parse import unquote

from tests.servers.serving import LoopbackServer, QuietHandler

CUT = "cut"  # The connection closes halfway through the answer's body.
DROP = "drop"  # It closes before the request reaches the server.
LOSE_ANSWER = "lose answer"  # The server does the work, but the client hears nothing.
STALL = "stall"  # No answer comes.
STALL_BODY = "stall body"  # The answer stops halfway, and the connection stays open.
IGNORE_RANGE = "ignore range"
CORRUPT = "corrupt"  # One bit of the request's body is flipped.
BAD_DIGEST = "bad digest"  # An upload is refused as damaged, as real stores do. The emulators would keep it.
ERROR_PAGE = "error page"  # `200 OK` and an HTML page, in place of the server's answer.
ERROR_PAGE_WITHOUT_LENGTH = "error page without length"
# A number is a status to answer with. A function is called with the request, and returns a fault or None.

_PAGE = b"<!DOCTYPE html>\n<html><body>" + b"<p>We will be back soon.</p>\n" * 4000 + b"</body></html>"
_S3_CODES = {400: "BadDigest", 401: "Unauthorized", 403: "AccessDenied", 404: "NoSuchKey", 503: "SlowDown"}


@dataclass
class Request:
    method: str
    target: str
    range: str | None
    uploaded: int
    downloaded: int = 0
    fault: object = None

    def matches(self, pattern):
        return re.search(pattern, f"{self.method} {self.target}") is not None


@dataclass(frozen=True)
class Reply:
    """A fault: this answer, in place of the server's."""

    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""


@dataclass
class _Rule:
    fault: object
    pattern: str
    times: float
    after: int


class Proxy(LoopbackServer):
    def __init__(self, upstream, latency=0.0, most_upstream=64):
        super().__init__(_Handler)
        self.upstream = upstream.removeprefix("http://")
        self.latency = latency
        self.log = []
        self.slots = threading.Semaphore(most_upstream)
        self.unanswered = set()
        self._rules = []
        self._lock = threading.Lock()

    def inject(self, fault, pattern="", times=float("inf"), after=0):
        """Disturb `times` requests whose "METHOD target" matches the regex, once `after` of them have passed."""
        self._rules.append(_Rule(fault, pattern, times, after))

    def reset(self):
        self._rules, self.log = [], []

    def settle(self):
        """Wait for the requests that a killed client left on their way."""
        quiet = 0
        while quiet < 3:
            quiet = 0 if self.unanswered else quiet + 1
            time.sleep(0.02)

    def seen(self, pattern=""):
        return [request for request in self.log if request.matches(pattern)]

    def admit(self, request):
        with self._lock:
            self.log.append(request)
            for rule in self._rules:
                if request.matches(rule.pattern):
                    rule.after -= 1
                    if rule.after < 0 and rule.times > 0 and request.fault is None:
                        rule.times -= 1
                        request.fault = rule.fault(request) if callable(rule.fault) else rule.fault


class _Handler(QuietHandler):
    def relay(self):
        self.server.unanswered.add(self)
        try:
            fault = self._answer()
        finally:
            self.server.unanswered.discard(self)
        if fault in (STALL, STALL_BODY):
            self.server.closing.wait()

    def _answer(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if len(body) < size:
            raise ConnectionResetError
        request = Request(self.command, unquote(self.path), self.headers.get("Range"), size)
        self.server.admit(request)
        time.sleep(self.server.latency)
        fault = request.fault
        self.close_connection = fault in (CUT, DROP, LOSE_ANSWER, STALL, STALL_BODY)
        if isinstance(fault, int):
            self._refuse(fault)
        elif isinstance(fault, Reply):
            self.start_answer(fault.status, {"Content-Length": len(fault.body)} | fault.headers)
            if self.command != "HEAD":
                self.wfile.write(fault.body)
        elif fault == BAD_DIGEST:
            self._refuse(400, "The checksum does not match calculated")
        elif fault in (ERROR_PAGE, ERROR_PAGE_WITHOUT_LENGTH):
            self._send_page(has_length=fault == ERROR_PAGE)
        elif fault not in (DROP, STALL):
            if fault == IGNORE_RANGE:
                del self.headers["Range"]
            if fault == CORRUPT and size:
                body = bytearray(body)
                body[size // 2] ^= 1
            self._forward(request, body)
        return fault

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _forward(self, request, body):
        del self.headers["Expect"]
        with self.server.slots, closing(http.client.HTTPConnection(self.server.upstream, timeout=120)) as upstream:
            upstream.request(self.command, self.path, body or None, dict(self.headers))
            answer = upstream.getresponse()
            content = answer.read()
        if request.fault == LOSE_ANSWER:
            return
        headers = {name: value for name, value in answer.getheaders() if name.lower() != "connection"}
        if answer.chunked:
            content = (b"%x\r\n%b\r\n" % (len(content), content) if content else b"") + b"0\r\n\r\n"
        elif answer.getheader("Content-Length") is None and answer.status != 204:
            headers["Connection"] = "close"
        if request.fault in (CUT, STALL_BODY):
            content = content[: len(content) // 2]
        request.downloaded = len(content)
        self.start_answer(answer.status, headers)
        self.wfile.write(content)

    def _send_page(self, has_length):
        framing = {"Content-Length": len(_PAGE)} if has_length else {"Transfer-Encoding": "chunked"}
        self.start_answer(200, {"Content-Type": "text/html; charset=utf-8"} | framing)
        if self.command != "HEAD":
            self.wfile.write(_PAGE if has_length else b"%x\r\n%b\r\n0\r\n\r\n" % (len(_PAGE), _PAGE))

    def _refuse(self, status, message="injected"):
        if "/storage/v1/" in self.path:
            message = "Invalid Credentials" if status == 401 else message
            body = json.dumps({"error": {"code": status, "message": message}})
        else:
            body = f"<Error><Code>{_S3_CODES.get(status, 'InternalError')}</Code><Message>{message}</Message></Error>"
        self.start_answer(status, {"Content-Length": len(body)})
        if self.command != "HEAD":
            self.wfile.write(body.encode())
