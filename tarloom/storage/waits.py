"""Pauses that a server asks for: how long they are, and telling the user of them."""

import contextlib
import math
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping
from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime

_SECONDS = r"(\d{1,12}(?:\.\d+)?)"
_SECONDS_BETWEEN_LINES = 10
_MIN_UNIX_TIME = 10**9  # Some servers give a reset as a time, not as seconds from now.

_lock = threading.Lock()
_shown_until = 0.0
_quiet_until = 0.0
_listener: Callable[[float], None] | None = None


def _timestamp(date: str) -> float | None:
    with contextlib.suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(date)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def requested_wait(headers: Mapping[str, str]) -> float:
    """Return the seconds that `Retry-After`, or else `RateLimit`, asks for. 0 if neither does."""
    headers = {name.lower(): value for name, value in headers.items()}
    retry_after = headers.get("retry-after", "").strip()
    if re.fullmatch(_SECONDS, retry_after):
        return float(retry_after)
    now = _timestamp(headers.get("date", "")) or time.time()  # The server's clock may differ from this machine's.
    if until := _timestamp(retry_after):
        return max(0.0, until - now)

    # `"name";r=0;t=55` for each quota. Earlier drafts had `remaining=0, reset=55`, and before that a header for each.
    limits = headers.get("ratelimit", "")
    quotas = [limits] if "reset" in limits else limits.split(",")
    quotas.append(f"r={headers.get('ratelimit-remaining', '0')};t={headers.get('ratelimit-reset', '')}")
    wait = 0.0
    for quota in quotas:
        is_used_up = re.search(r"\b(?:r|remaining)\s*=\s*0\b", quota)
        reset = re.search(rf"\b(?:t|reset)\s*=\s*{_SECONDS}", quota)
        if is_used_up and reset:
            seconds = float(reset[1])
            wait = max(wait, seconds - now if seconds > _MIN_UNIX_TIME else seconds)
    return wait


def duration(seconds: float) -> str:
    return str(timedelta(seconds=math.ceil(seconds)))


def show_wait(until: float, cause: str) -> None:
    """Print one line for a pause, however many requests and processes wait."""
    global _shown_until, _quiet_until
    now = time.time()
    with _lock:
        if until <= max(now, _shown_until + 1, _quiet_until):
            return
        _shown_until, _quiet_until = until, now + _SECONDS_BETWEEN_LINES
    print(f"waiting {duration(until - now)}, as the server asks ({cause})", file=sys.stderr, flush=True)


def listen_for_waits(listener: Callable[[float], None]) -> None:
    """Call `listener` with the end time of each pause in this process. It replaces any earlier listener."""
    global _listener
    _listener = listener


def sleep_as_asked(seconds: float, cause: str) -> None:
    until = time.time() + seconds
    show_wait(until, cause)
    if _listener:
        _listener(until)
    time.sleep(seconds)
