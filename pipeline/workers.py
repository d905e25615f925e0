"""The local runner's worker processes.

Beam starts a worker by running a shell command, which would import everything anew and could outlive the driver.
Here that command only passes the worker's id and address through a FIFO, to processes that are running already and
that end when their pipe from the driver closes.
"""

import contextlib
import functools
import gc
import logging
import os
import re
import select
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple, NoReturn, Self

from apache_beam.runners.worker.sdk_worker import SdkHarness

from tarloom.errors import TarloomError
from tarloom.storage.threads import in_background
from tarloom.workspace import temporary_folder

DEBUG_VARIABLE = "TARLOOM_DEBUG"
_CALL = re.compile(rb'(\D*(\d+)) url: "(.*)"')
_SIDE_INPUT_CACHE = 100 << 20
_READER_THREADS = ("read_grpc_client_inputs", "beam_control_read")


class _Process(NamedTuple):
    pid: int
    pipe: int
    handle: subprocess.Popen[bytes] | None = None


def _prepare_grpc() -> None:
    # The shell commands are no forks that go on to use gRPC, and loopback needs no proxy.
    for name, value in {
        "GRPC_ENABLE_FORK_SUPPORT": "0",
        "GRPC_VERBOSITY": "NONE",
        "no_grpc_proxy": "localhost",
    }.items():
        os.environ.setdefault(name, value)


@functools.cache
def _hush_cut_connections() -> None:
    """Beam's reader threads raise when a worker ends. The job's own error says why it did."""
    show = threading.excepthook

    def hook(failure: threading.ExceptHookArgs) -> None:
        if not (failure.thread and failure.thread.name in _READER_THREADS) or os.environ.get(DEBUG_VARIABLE):
            show(failure)

    threading.excepthook = hook


class Workers:
    def __init__(self, processes: list[_Process]) -> None:
        self._processes = processes
        self._folder = temporary_folder()
        path = self._folder.url_of("calls")
        os.mkfifo(path, 0o600)
        self._calls = os.open(path, os.O_RDWR)
        self.command = f"echo $WORKER_ID $CONTROL_API_SERVICE_DESCRIPTOR > {shlex.quote(path)}"

    @classmethod
    def forked(cls, count: int, warm_up: Callable[[], object]) -> Self:
        """The workers call `warm_up` while the driver builds its graph."""
        _prepare_grpc()
        gc.freeze()  # So that the collector leaves the shared pages alone.
        processes: list[_Process] = []
        for _ in range(count):
            reading, writing = os.pipe()
            pid = os.fork()
            if pid == 0:
                for pipe in (writing, *(process.pipe for process in processes)):
                    os.close(pipe)
                work(reading, warm_up)
            os.close(reading)
            processes.append(_Process(pid, writing))
        return cls(processes)

    @classmethod
    def spawned(cls, count: int) -> Self:
        _prepare_grpc()
        # Ctrl-C is the driver's to handle, and Beam logs while it is imported.
        quiet = "import logging, signal; signal.signal(2, signal.SIG_IGN); logging.disable()"
        program = f"{quiet}; from {__name__} import work; work(0)"
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path)}
        processes = []
        for _ in range(count):
            reading, writing = os.pipe()
            handle = subprocess.Popen([sys.executable, "-P", "-c", program], stdin=reading, env=environment)
            os.close(reading)
            processes.append(_Process(handle.pid, writing, handle))
        return cls(processes)

    def serve(self, run: Callable[[], object]) -> None:
        """Run a pipeline. It gets a thread of its own, since Beam would wait for ever for a worker that has died."""
        _hush_cut_connections()
        woken, waking = os.pipe()
        outcome = in_background(run)
        outcome.add_done_callback(lambda _: os.close(waking))
        pending = b""
        try:
            while not outcome.done():
                if self._calls in select.select([self._calls, woken], [], [], 0.2)[0]:
                    *calls, pending = (pending + os.read(self._calls, 1 << 16)).split(b"\n")
                    for call in filter(None, map(_CALL.fullmatch, calls)):
                        with contextlib.suppress(BrokenPipeError):
                            os.write(
                                self._processes[int(call[2]) % len(self._processes)].pipe, b"%s %s\n" % call.group(1, 3)
                            )
                self._check_alive()
        finally:
            os.close(woken)
        outcome.result()

    def _check_alive(self) -> None:
        for process in self._processes:
            if ending := os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                how = "exit status" if ending.si_code == os.CLD_EXITED else "signal"
                raise TarloomError(
                    f"A worker process ended with {how} {ending.si_status}. If memory ran out, use fewer --workers. "
                    "The same command goes on where this run stopped."
                )

    def close(self) -> None:
        processes, self._processes = self._processes, []
        for process in processes:
            os.close(process.pipe)
            os.kill(process.pid, signal.SIGKILL)
        for process in processes:
            process.handle.wait() if process.handle else os.waitpid(process.pid, 0)
        os.close(self._calls)
        self._folder.clear()


def work(pipe: int, warm_up: Callable[[], object] = lambda: None) -> NoReturn:
    """A worker process: a Beam harness in a thread for each line on the pipe."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        gc.freeze()
        gc.set_threshold(200_000, 20, 100)  # Members make no cycles, and there are millions of them.
        if sys.stdout:
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        logging.disable(logging.NOTSET if os.environ.get(DEBUG_VARIABLE) else logging.CRITICAL)
        if not os.environ.get(DEBUG_VARIABLE):
            sys.stderr = open(os.devnull, "w")  # noqa: SIM115 - Beam prints each error, which the driver also gets
        warm_up()
        with open(pipe) as calls:
            for call in calls:
                threading.Thread(target=_run_harness, args=call.split(), daemon=True).start()
    finally:
        os._exit(0)


def _run_harness(worker_id: str, address: str) -> None:
    SdkHarness(address, worker_id=worker_id, state_cache_size=_SIDE_INPUT_CACHE).run()
