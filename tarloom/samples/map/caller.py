"""Calls the user's function in a thread of its own, so that reads run ahead of it and a call that hangs is noticed."""

import inspect
import threading
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, ClassVar, NamedTuple

from tarloom.dataset.reader import Values
from tarloom.errors import ConfigError, TarloomError
from tarloom.runtime.in_hand import InHand
from tarloom.runtime.worker_number import claim_worker_number
from tarloom.samples.loading import SPLIT_KEY, Loaded
from tarloom.samples.map.results import Outcome, encode_results, failure, fresh
from tarloom.specs.map import MapOptions
from tarloom.storage.redaction import without_values
from tarloom.wording import printable

THREAD_NAME = "tarloom map"
_POLL_SECONDS = 0.2
_MAX_DETAIL = 500


def is_model(function: Any) -> bool:
    """Whether this is a class that is made once and then called. Another class, such as `dict`, is a function."""
    return inspect.isclass(function) and any("__call__" in vars(base) for base in function.__mro__)


@dataclass(frozen=True)
class Function:
    """A user's function or class, and how it is called."""

    callable: Callable[..., Any]
    args: Mapping[str, Any]
    options: MapOptions
    step: str
    """Tells this step from all others, also of other runs."""


@dataclass
class Call:
    """The samples of one call, and after it their outcomes."""

    samples: list[Loaded]
    given: list[Values] = field(default_factory=list)
    """Copies of their values, which the function may change."""
    outcomes: list[Outcome] = field(default_factory=list)
    error: str | None = None
    """What the call raised, if that was for none of its samples when it was repeated with fewer."""


class _Task(NamedTuple):
    call: Call
    replies: "Replies"


Replies = SimpleQueue[Call | BaseException]


class Caller:
    """Makes the calls one after another. A class is made in the same thread, since devices are chosen per thread."""

    _shared: ClassVar["weakref.WeakValueDictionary[str, Caller]"] = weakref.WeakValueDictionary()
    _lock = threading.Lock()

    @classmethod
    def of(cls, function: Function) -> "Caller":
        """Return a caller that is set up. A process's threads share the one for a class, so a model loads once."""
        if not is_model(function.callable):
            return cls(function)
        with cls._lock:
            caller = cls._shared[function.step] = cls._shared.get(function.step) or cls(function)
        return caller

    def __init__(self, function: Function) -> None:
        self._calls, self._tasks = _Calls(function), SimpleQueue[_Task | None]()
        weakref.finalize(self, self._calls.end, self._tasks)
        ready = Replies()
        # A daemon, since a call that hangs cannot be stopped.
        threading.Thread(target=self._calls.serve, args=(self._tasks, ready), name=THREAD_NAME, daemon=True).start()
        self.wait(ready)

    def submit(self, samples: list[Loaded], replies: Replies) -> None:
        """Queue a call. It arrives in `replies`, in the order of the calls."""
        self._tasks.put(_Task(Call(samples, self._calls.copies_of(samples)), replies))

    def wait(self, replies: Replies) -> Call:
        """Return the next reply. Raise `TarloomError` if a call is past its timeout, or the function exits."""
        while True:
            try:
                reply = replies.get(timeout=_POLL_SECONDS)
            except Empty:
                self._calls.in_hand.check_timeout()
                continue
            if isinstance(reply, BaseException):
                raise reply
            return reply


class _Calls:
    """The caller's thread. It holds no reference to the `Caller`, so it ends when that is dropped."""

    def __init__(self, function: Function) -> None:
        self._function, self._options = function, function.options
        self._gives_split = SPLIT_KEY in (function.options.fields or ())
        self._has_ended = False
        self.in_hand = InHand(function.options.timeout)

    def end(self, tasks: SimpleQueue[_Task | None]) -> None:
        self._has_ended = True
        self.in_hand.close()
        tasks.put(None)

    def copies_of(self, samples: Sequence[Loaded]) -> list[Values]:
        return [sample.as_dict(fresh(sample.values), self._gives_split) for sample in samples if not sample.error]

    def serve(self, tasks: SimpleQueue[_Task | None], ready: Replies) -> None:
        try:
            self._apply = self._set_up()
        except BaseException as error:  # noqa: BLE001 - raised again by `wait`
            ready.put(error)
            return
        ready.put(Call([]))
        while (task := tasks.get()) and not self._has_ended:
            try:
                self._map(task.call)
                task.replies.put(task.call)
            except BaseException as error:  # noqa: BLE001 - raised again by `wait`
                task.replies.put(error)
            finally:
                self.in_hand.release()
        del self._apply  # The model's memory is free once the step is over.

    def _set_up(self) -> Callable[[Any], Any]:
        function, args = self._function.callable, self._function.args
        claim_worker_number(self._function.step)
        if not is_model(function):
            return partial(function, **args)
        self.in_hand.hold_setup(function.__qualname__)
        try:
            return function(**args)  # type: ignore[no-any-return]
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = printable(f"{frame.filename}, line {frame.lineno}")
            raise ConfigError(
                f"map: cannot set up {function.__qualname__}: {self._failure(error)} ({place})"
            ) from error
        finally:
            self.in_hand.release()

    def _map(self, call: Call) -> None:
        sound = [sample for sample in call.samples if not sample.error]
        outcomes = iter(self._outcomes(sound, call.given, call) if sound else ())
        call.outcomes = [failure(sample.error) if sample.error else next(outcomes) for sample in call.samples]
        call.samples, call.given = [], []

    def _outcomes(self, samples: list[Loaded], given: list[Values], call: Call) -> list[Outcome]:
        """Call the function. If it raises, call it for each half, until the samples at fault are alone."""
        self.in_hand.hold([sample.id for sample in samples])
        try:
            returned = self._returned(given)
        except KeyboardInterrupt:
            raise
        except MemoryError:
            raise TarloomError(f"map ran out of memory {self.in_hand}. Use fewer --workers.") from None
        except Exception as error:  # noqa: BLE001 - whatever the user's function raises is its sample's reject
            cause = self._failure(error)
        except BaseException as error:  # noqa: BLE001 - it must not end the worker in silence
            raise TarloomError(f"map exited {self.in_hand}: {self._failure(error)}") from None
        else:
            # At once and in this thread, since the function may use the same buffer for its next results.
            return [self._encode(sample, each) for sample, each in zip(samples, returned, strict=True)]
        if len(samples) == 1:
            return [cause]
        halves = samples[: len(samples) // 2], samples[len(samples) // 2 :]
        outcomes = [outcome for half in halves for outcome in self._outcomes(half, self.copies_of(half), call)]
        if not any(isinstance(outcome, str) for outcome in outcomes):
            call.error = cause
        return outcomes

    def _returned(self, given: list[Values]) -> Sequence[Any]:
        if self._options.batch_size is None:
            return (self._apply(given[0]),)
        count, returned = len(given), self._apply(given)
        if not isinstance(returned, list | tuple) or len(returned) != count:
            found = f"one of {len(returned)}" if isinstance(returned, list | tuple) else type(returned).__name__
            raise TypeError(f"expected the function to return a list of {count}, as long as its batch, found {found}")
        return returned

    def _encode(self, sample: Loaded, returned: Any) -> Outcome:
        try:
            return encode_results(sample, returned, self._options)
        except MemoryError:
            raise
        except Exception as error:  # noqa: BLE001 - comparing and encoding run the code of the user's values
            return self._failure(error)

    def _failure(self, error: BaseException) -> str:
        """Describe an error of the user's code, which may quote the key that it was given."""
        return printable(f"{type(error).__name__}: {without_values(str(error), self._function.args)}"[:_MAX_DETAIL])
