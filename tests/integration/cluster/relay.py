"""Brings the storage emulator to each machine's loopback, and notes who reads and writes which objects."""

import re
import socket
import threading
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from tests.integration.cluster.network import Machine

# A client sends a request once it has the last answer, so a request's line starts a read from the socket.
_ACTIONS = {
    "read": re.compile(rb"\AGET \S*/o/([^?\s]+)\?\S*alt=media"),
    "write": re.compile(rb'(?:\A|\r\n\r\n)\{"name": "([^"]+)"'),
}


class Request(NamedTuple):
    machine: Machine
    action: str
    name: str


class Relay:
    def __init__(self, port):
        self._port, self._listeners, self._lock = port, [], threading.Lock()
        self.requests = []
        self.before_request = lambda request: None
        """Is called for one request at a time, which waits for it."""

    def serve(self, machine):
        self._listeners.append(listener := machine.listen(self._port))
        _in_thread(self._accept, listener, machine)

    def matching(self, action, pattern):
        """Return the task managers' requests for objects whose names start with a regular expression."""
        requests = [request for request in self.requests if request.machine.name.startswith("task-manager")]
        return [request for request in requests if request.action == action and re.match(pattern, request.name)]

    def close(self):
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def _accept(self, listener, machine):
        with suppress(OSError):
            while True:
                _in_thread(self._connect, listener.accept()[0], machine)

    def _connect(self, client, machine):
        def note(data):
            for action, pattern in _ACTIONS.items():
                if found := pattern.search(data):
                    request = Request(machine, action, unquote(found[1].decode()))
                    with self._lock:
                        self.requests.append(request)
                        self.before_request(request)

        with client, socket.create_connection(("127.0.0.1", self._port)) as server:
            answers = _in_thread(_copy, server, client, lambda data: None)
            _copy(client, server, note)
            answers.join()


def _copy(source, target, on_data):
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 20):
            on_data(data)
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
