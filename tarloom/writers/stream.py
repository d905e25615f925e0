"""Buffers, compresses and publishes one tar file, and finishes it if its writer is never closed."""

import concurrent.futures.thread  # noqa: F401 - registers its exit hook first, so that it runs after ours
import sys
import threading
import traceback
import warnings
import weakref
from collections.abc import Callable
from multiprocessing import util

from tarloom.errors import ConfigError, StorageError, TarloomWarning
from tarloom.storage.compression import CompressedWriter
from tarloom.tar.writer import END_MARKER
from tarloom.wording import plural
from tarloom.writers.destinations import Destination


class TarStream:
    """One tar file being written. Its destination is opened for the first sample, so an empty one leaves no file."""

    def __init__(self, label: str, open: Callable[[], Destination], compression: str | None, block_size: int) -> None:
        self.label = label
        self.samples = 0
        self.is_closed = self.is_finalized = False
        self.after_finalize: Callable[[], object] | None = None
        self._open, self._compression, self._block_size = open, compression, block_size
        self._destination: Destination | None = None
        self._pending: list[bytes] = []
        self._pending_size = 0
        self._has_failed = False
        self._earlier_crash = getattr(sys, "last_value", None)

    def finalize_with(self, owner: object, is_remote: bool) -> None:
        """Finish the file if `owner` is collected, or the process ends, before it was closed."""
        # Unlike weakref.finalize, this also runs when a multiprocessing worker ends, and never in a forked copy.
        self._finalizer = util.Finalize(owner, self._finalize, exitpriority=0)
        if is_remote:
            _REMOTE.add(self)

    def begin(self) -> None:
        self._destination = self._open()
        self._stream = CompressedWriter(self._destination.write, self._compression)

    def add(self, pieces: list[bytes]) -> None:
        if self.is_closed:
            self._raise_failure()
            raise ConfigError(f"{self.label}: the writer is closed")
        if self._destination is None:
            self.begin()
        self._pending += pieces
        self.samples += 1
        self._pending_size += sum(map(len, pieces))
        if self._pending_size >= self._block_size:
            self._run_or_discard(self._flush)

    def close(self) -> None:
        self._raise_failure()
        if self._destination is not None:
            self._run_or_discard(self._publish)
        self._release()

    def discard(self) -> None:
        destination = self._destination
        self._release()
        if destination is not None:
            destination.discard()

    def _release(self) -> None:
        self.is_closed, self._destination, self._pending = True, None, []
        self._finalizer.cancel()

    def _flush(self) -> None:
        pieces, is_large = self._pending, self._pending_size > 4 << 20
        self._pending, self._pending_size = [], 0
        if not is_large:  # Joining would copy a large payload.
            pieces = [b"".join(pieces)]
        for piece in pieces:
            self._stream.write(piece)

    def _publish(self) -> None:
        assert self._destination is not None
        self._pending.append(END_MARKER)
        self._flush()
        self._stream.finish()
        self._destination.commit()

    def _run_or_discard(self, step: Callable[[], None]) -> None:
        """Run a step, and discard the file if it fails. The stream then has a hole, even if the caller goes on."""
        try:
            step()
        except BaseException:
            self._has_failed = True
            self.discard()
            raise

    def _raise_failure(self) -> None:
        if self._has_failed:
            lost = plural(self.samples, "sample")
            raise StorageError(f"{self.label}: a write failed, so this file of {lost} is lost. Write it again.")

    def _finalize(self) -> None:
        """Publish the file of a writer that was never closed, unless the program is crashing, and warn."""
        if not self.samples:
            return
        self.is_finalized = True
        start = f"{self.label}: the writer was never closed"
        samples = plural(self.samples, "sample")
        if self._is_crashing():
            self.discard()
            outcome = f" and the program failed, so this file of {samples} was given up"
        else:
            try:
                self.close()
            except (OSError, ValueError) as error:
                outcome = f", and this file of {samples} could not be finished ({error})"
                # Not a warning, which a filter could hide.
                raise StorageError(f"{start}{outcome}. Call close() or use `with`.") from None
            if self.after_finalize:
                self.after_finalize()
            outcome = f", so this file of {samples} was finished for it"
        warnings.warn(f"{start}{outcome}. Call close() or use `with`.", TarloomWarning, stacklevel=1)

    def _is_crashing(self) -> bool:
        """Return whether an uncaught exception is ending the process. At a prompt, one ends nothing."""
        error = sys.exception() or getattr(sys, "last_value", None)
        is_new = error is not None and error is not self._earlier_crash and not isinstance(error, SystemExit)
        return is_new and (_MAIN_ENDED.is_set() or util.is_exiting()) and not hasattr(sys, "ps1")


_REMOTE: weakref.WeakSet[TarStream] = weakref.WeakSet()
_MAIN_ENDED = threading.Event()


def _finalize_remote() -> None:
    """Finalize remote files early. Cloud clients need thread pools, which refuse work once `atexit` runs."""
    _MAIN_ENDED.set()
    if any(not thread.daemon and thread is not threading.main_thread() for thread in threading.enumerate()):
        return  # It may still be writing.
    for stream in list(_REMOTE):
        try:
            stream._finalizer()
        except Exception:  # noqa: BLE001 - shown in full; raising would skip the other files and exit hooks
            traceback.print_exc()


# Python has no public hook that runs this early.
if register := getattr(threading, "_register_atexit", None):
    register(_finalize_remote)
