"""Keeps the local runner's gRPC servers off the network.

Beam binds them to every interface, without authentication and with no option to change that.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from apache_beam.runners.portability import local_job_service
from apache_beam.runners.portability.fn_api_runner import worker_handlers


class _LoopbackGrpc:
    """Stands in for the module."""

    def __getattr__(self, name: str) -> Any:
        return getattr(grpc, name)

    def server(self, *arguments: Any, **options: Any) -> Any:
        server = grpc.server(*arguments, **options)
        add_port = server.add_insecure_port
        server.add_insecure_port = lambda address: add_port(address.replace("[::]", "localhost"))
        return server


@contextmanager
def servers_on_loopback() -> Iterator[None]:
    modules = vars(worker_handlers), vars(local_job_service)
    try:
        for module in modules:
            module["grpc"] = _LoopbackGrpc()
        yield
    finally:
        for module in modules:
            module["grpc"] = grpc
