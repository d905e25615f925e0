"""A mock of the part of Dataflow's REST API that Beam's client uses."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

JOB_ID = "2026-01-01_00_00_00-42"


class DataflowApi(ThreadingHTTPServer):
    """Takes one job. The test sets its `state` and adds its messages."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        # Only with this spelling does Beam use REST, and skip the checks that look for credentials.
        self.endpoint = f"http://localhost:{self.server_port}"
        self.job, self.state, self.messages = None, "JOB_STATE_RUNNING", []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add_message(self, importance, text):
        time = f"2026-01-01T00:00:{len(self.messages):02d}Z"
        self.messages.append({"time": time, "messageImportance": f"JOB_MESSAGE_{importance}", "messageText": text})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.job = self._body()
        self._answer_with_job()

    def do_PUT(self):
        assert self._body()["requestedState"] == 5  # JOB_STATE_CANCELLED
        self.server.state = "JOB_STATE_CANCELLED"
        self._answer_with_job()

    def do_GET(self):
        if urlsplit(self.path).path.endswith(f"/jobs/{JOB_ID}/messages"):
            self._answer({"jobMessages": self.server.messages})
        else:
            self._answer_with_job()

    def _body(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def _answer_with_job(self):
        self._answer({"id": JOB_ID, "currentState": self.server.state})

    def _answer(self, document):
        body = json.dumps(document).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
