"""`Executor`."""

from __future__ import annotations

import concurrent.futures
import os
import shlex
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from gpuqueue.client import worker
from gpuqueue.client.calls import Call
from gpuqueue.client.collector import Collector
from gpuqueue.client.connection import Connection, new_key
from gpuqueue.client.describing import Description
from gpuqueue.client.keywords import CallOptions, parse_keywords, with_folder
from gpuqueue.client.notices import notice
from gpuqueue.client.pool import Pool
from gpuqueue.client.spool import Arguments, Spool
from gpuqueue.client.submitting import new_jobs, own_environment, post
from gpuqueue.jobfiles.reader import JobFile
from gpuqueue.model.errors import InputError, QueueError
from gpuqueue.model.instance import Instance
from gpuqueue.model.states import UNFINISHED
from gpuqueue.model.submission import Entry

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """Runs each call as a job, in this interpreter and with this process's environment, folder and `sys.path`.

    The `options` are those of `gpuqueue add`, and `max_workers` counts over all calls. A future raises the call's
    own exception, or `JobError` if its job ended without one.
    """

    def __init__(self, **options: Unpack[CallOptions]) -> None:
        self._options = parse_keywords(options, CallOptions.__annotations__)
        daemon = Connection(notice)
        if not daemon.local:
            raise InputError("an Executor passes its calls in files on this machine. Unset GPUQUEUE_URL.")
        own = Instance.own(os.environ) if daemon.instance.shared else daemon.instance
        self._pool, self._spool = Pool(daemon), Spool(own.home / "calls")
        self._options["keep_going"] = (
            True  # a batch that was held for failing would leave its futures hanging
        )
        self._limit = None if self._options.get("hold") else self._options.get("max_workers")
        self._collector = Collector(daemon, self._spool, self._limit)
        self._lock, self._is_shut = threading.RLock(), False
        self._spool.sweep(self._is_over)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Queue `fn(*args, **kwargs)` as a job. Cancelling the future cancels the job, unless it has started."""
        return self._queue(fn, [(args, kwargs)])[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Queue the calls as one batch, and yield their results in order. `chunksize` has no effect.

        An exception or the `timeout` cancels the calls that have not started. An interrupt cancels nothing, and
        the iterator can go on after it.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        return _Results(self._queue(fn, [(args, {}) for args in zip(*iterables, strict=False)]), deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. Those already queued go on, even after this process ends, unless cancelled."""
        with self._lock:
            self._is_shut = True
        if cancel_futures:
            self._collector.cancel_pending()
        self._collector.send_cancels()
        self._pool.close()
        if wait:
            self._collector.idle.wait()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> Literal[False]:
        """After an interrupt it returns at once, and the futures still get their results."""
        self.shutdown(wait=kind is not KeyboardInterrupt)
        return False

    def _queue(self, function: Callable[..., T], arguments: list[Arguments]) -> list[Future[T]]:
        if not callable(function):
            raise TypeError(f"{function!r} is not callable. For a command, use gpuqueue.connect().submit().")
        with self._lock:
            if self._is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not arguments:
                return []
            description = Description(function)
            alike = [description.of(*each) for each in arguments]
            # The daemon keeps to `max_workers` within one batch, so any further one must wait to be released.
            held = bool(self._limit) and not self._collector.idle.is_set()
            file, offsets = self._spool.write(function, arguments)
            try:
                program = shlex.join([sys.executable, worker.__file__, file])
                entries = [
                    Entry(f"{program} {offset}", expanded=text)
                    for offset, text in zip(offsets, alike, strict=True)
                ]
                batch, first = self._post(JobFile(entries, [], [], description.name), held=held)
            except BaseException:
                self._spool.remove(file)
                raise
            self._spool.note(batch)
            calls = [Call(job, batch, file, offset) for job, offset in enumerate(offsets, first)]
            self._collector.add(calls, held=held)
        return [call.future for call in calls]

    def _post(self, jobs: JobFile, *, held: bool) -> tuple[int, int]:
        options = with_folder(self._options | ({"hold": True} if held else {}))
        body, key = new_jobs(self._pool.model, jobs, options, own_environment()), new_key()
        try:
            with self._pool.borrow() as daemon:
                added = post(daemon, body, key)
        except KeyboardInterrupt:
            # The batch may exist, with no future to receive its results. Only asking again tells its id.
            with suppress(QueueError), self._pool.borrow() as daemon:
                self._pool.change("/v1/selection/cancel", {"select": f"@{post(daemon, body, key)['batch']}"})
            raise
        return added["batch"], added["first"]

    def _is_over(self, batch: int) -> bool:
        states = [state.value for state in UNFINISHED]
        return not self._pool.get("/v1/jobs", batch=batch, state=states, limit=1)["jobs"]


class _Results(Iterator[T]):
    """Not a generator, since an interrupt would end one, and lose the results still to come."""

    def __init__(self, futures: list[Future[T]], deadline: float | None) -> None:
        self._futures, self._deadline = deque(futures), deadline

    def __next__(self) -> T:
        if not self._futures:
            raise StopIteration
        try:
            result = self._futures[0].result(self._deadline and self._deadline - time.monotonic())
        except Exception as error:
            while self._futures:
                self._futures.pop().cancel()
            if isinstance(error, StopIteration):  # it would pass for the end of the results
                raise RuntimeError("a call raised StopIteration") from error
            raise
        self._futures.popleft()
        return result
