"""Sorts the clients' exceptions into passing and lasting faults, and retries the passing ones."""

import errno
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tarloom.errors import StorageError, TarloomError
from tarloom.storage import urls
from tarloom.storage.clients import Options, scrub, seconds
from tarloom.wording import printable

T = TypeVar("T")

_LONGEST_PAUSE = 8.0
# By name, so that no client has to be imported in order to know its errors.
_PASSING_ERRORS = {
    "ChecksumError", "ClientConnectionError", "ClientPayloadError", "ClientResponseError", "ConnectionError",
    "HTTPClientError", "IncompleteReadError", "ProxyError", "ResponseParserError", "TimeoutError", "TransportError",
}  # fmt: skip
# GCS and S3 answer 400 to an upload that was damaged or held up on its way.
_SPOILT_UPLOAD = re.compile(r"match calculated|BadDigest|SHA256Mismatch|ChecksumMismatch|IncompleteBody|RequestTimeout")


class PassingFault(StorageError):
    """A fault that another try may not meet."""


class NotFound(StorageError):
    """There is nothing at the URL."""


class InputChanged(StorageError):
    """An object is no longer the version that was listed."""


def changed(url: str) -> InputChanged:
    return InputChanged(
        f"{urls.public(url)} changed while the job was reading it. Run the job again once the input is at rest."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _http_status(error: BaseException) -> int | None:
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        boto_status = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
        for status in (getattr(cause, "status", None), boto_status, vars(cause).get("code")):
            if isinstance(status, int) and status >= 400 and "Parser" not in type(cause).__name__:
                return status
    return 403 if str(error).startswith("Forbidden") else None  # gcsfs drops this one's number.


def _is_passing(error: BaseException) -> bool:
    names = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    lasting = names & {"ClientSSLError", "InvalidURL", "SSLError", "TooManyRedirects"}
    return not lasting and bool(names & _PASSING_ERRORS)


def _translate(error: Exception, url: str, options: Options) -> StorageError:
    place, status = urls.public(url), _http_status(error)
    detail = printable(scrub(getattr(error, "strerror", None) or str(error), url, options)[:300])
    detail = detail or type(error).__name__
    if status in (412, 416):
        return changed(url)
    if any(getattr(cause, "retryable", False) for cause in _causes(error)):  # Google's token service is down.
        return PassingFault(f"{place}: the credentials could not be refreshed")
    if status == 400 and _SPOILT_UPLOAD.search(f"{error} {error.__cause__}"):
        return PassingFault(f"{place}: the store did not receive the bytes that were sent")
    if type(error).__name__ == "NoCredentialsError":
        return StorageError(f"{place}: no credentials found. For a public bucket, set anon: true in storage_options.")
    if status in (401, 403):
        return StorageError(f"{place}: access denied (HTTP {status}). Check the credentials or storage_options.")
    if status in (408, 429) or (status or 0) >= 500:
        return PassingFault(f"{place}: HTTP {status}")
    if status is None and _is_passing(error):
        detail = "timed out" if isinstance(error, TimeoutError) else detail
        return PassingFault(f"{place}: {detail}")
    if status in (404, 410) or isinstance(error, FileNotFoundError) or detail.startswith("550 No such file"):
        return NotFound(f"{place}: not found{'' if urls.is_local(url) else ' (404)'}")
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return StorageError(f"{place}: the disk is full. Free some space, then run the same command to go on.")
    return StorageError(f"{place}: {detail}")


@contextmanager
def storage_errors(url: str, options: Options) -> Iterator[None]:
    """Turn whatever a client raises into a `StorageError`."""
    try:
        yield
    except TarloomError:
        raise
    except Exception as error:  # noqa: BLE001 - the clients' errors share no base class
        # Not chained: the original may quote a signed URL.
        raise _translate(error, url, options) from None


class Patience:
    """The back-off of one operation: it gives up `retry_seconds` after the first of a run of faults."""

    def __init__(self, options: Options) -> None:
        self._budget = seconds(options, "retry_seconds")
        self.reset()

    def reset(self) -> None:
        self._tries = 0
        self._since = 0.0

    def wait(self, fault: PassingFault) -> None:
        """Sleep before the next try, or give up."""
        self._tries += 1
        self._since = self._since or time.monotonic()
        left = self._since + self._budget - time.monotonic()
        if left <= 0:
            tries = "1 try" if self._tries == 1 else f"{self._tries} tries"
            raise StorageError(
                f"{fault}; gave up after {tries}. When the storage is back, run the same command to go on."
            ) from None
        pause = min(_LONGEST_PAUSE, 0.05 * 2 ** min(self._tries, 10))
        time.sleep(min(left, pause * random.uniform(0.5, 1)))


def retrying(action: Callable[[], T], options: Options) -> T:
    """Run `action` again for as long as it raises `PassingFault` and patience lasts."""
    patience = Patience(options)
    while True:
        try:
            return action()
        except PassingFault as fault:
            patience.wait(fault)


def request(action: Callable[[], T], url: str, options: Options) -> T:
    """Make a client call that is safe to repeat."""

    def translated() -> T:
        with storage_errors(url, options):
            return action()

    return retrying(translated, options)
