"""A threaded HTTP/1.1 server on a free loopback port, with or without TLS."""

import socket
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def start_answer(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()
        self._tls = None
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def use_tls(self, authority):
        """Serve HTTPS, with a certificate from this `trustme.CA`."""
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(self._tls)
        self.url = f"https://127.0.0.1:{self.server_port}"
        return self

    def finish_request(self, request, client_address):
        if self._tls is None:
            super().finish_request(request, client_address)
            return
        # In the connection's own thread, so that a slow handshake holds up no other.
        with self._tls.wrap_socket(request, server_side=True) as connection:
            super().finish_request(connection, client_address)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        socket.create_connection(self.server_address).close()  # Ends the wait for a request.
        self._thread.join()
        self.server_close()

    def _serve(self):
        """Unlike `serve_forever`, this does not poll, so it stops at once."""
        while not self.closing.is_set():
            self.handle_request()

    def verify_request(self, request, client_address):
        return not self.closing.is_set()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError | ssl.SSLError):  # Clients are killed on purpose.
            super().handle_error(request, client_address)
