"""The proxy that `https_proxy` names: it answers CONNECT, for one loopback server only."""

import select
import socket

from tests.servers.serving import LoopbackServer, QuietHandler


class Tunnel(LoopbackServer):
    def __init__(self, port):
        super().__init__(_Handler)
        self.port = port
        self.logins = []  # The Proxy-Authorization header of each connection.


class _Handler(QuietHandler):
    def do_CONNECT(self):
        self.close_connection = True
        if self.path != f"127.0.0.1:{self.server.port}":
            self.start_answer(403, {"Content-Length": 0})
            return
        self.server.logins.append(self.headers.get("Proxy-Authorization"))
        with socket.create_connection(("127.0.0.1", self.server.port)) as upstream:
            self.start_answer(200, {})
            other = {self.connection: upstream, upstream: self.connection}
            while not self.server.closing.is_set():
                for end in select.select(list(other), [], [], 0.05)[0]:
                    data = end.recv(1 << 16)
                    if not data:
                        return
                    other[end].sendall(data)
