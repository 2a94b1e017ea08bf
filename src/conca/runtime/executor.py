"""Parallel execution, on threads or on the backend selected by `joblib.parallel_config`.

Callers split work into items that do not depend on `n_jobs`. An item carries all of its inputs,
its random stream included, and returns all that it changed. A seed therefore gives one result on
any number of workers, and a cluster can rerun an item after losing a worker. Thread pools last for
one call, which keeps forking safe.
"""

import numbers
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, ClassVar

lazy import joblib

from conca.runtime.cancellation import CancellationToken
from conca.runtime.progress import ProgressReporter, ignore_progress
from conca.utils.exceptions import ParameterError
lazy from conca.runtime.remote import RemoteRun

#: Interruptible work: it yields its completed fraction after each short step, then returns.
type Task[Result] = Generator[float, None, Result]

_POLL_INTERVAL_SECONDS = 0.05


@dataclass(frozen=True)
class Executor(ABC):
    """Runs independent items on `worker_count` workers."""

    worker_count: int
    #: Whether items are pickled and run in other processes.
    is_remote: ClassVar[bool]

    @abstractmethod
    def run_items[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        tokens: Sequence[CancellationToken],
        on_result: Callable[[int, Result], None],
        on_poll: Callable[[], None],
    ) -> None:
        """Call `on_result(index, function(item))` for each item, in order of completion.

        `tokens` has one entry per item. Cancelled items may give no result, but at least one item
        does. An exception, Ctrl-C included, cancels all tokens. `on_poll` is called periodically
        on the calling thread; `on_result` may be called on any thread.
        """

    @abstractmethod
    def start_workers(self) -> None:
        """Start worker processes and import conca in them, before a time limit begins."""

    def map_items[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        token: CancellationToken | None = None,
    ) -> list[Result]:
        """Return `function(item)` for each item, in order.

        An exception cancels `token`, which running items can poll. Nothing else may cancel it.
        """
        results: dict[int, Result] = {}
        tokens = [token or CancellationToken()] * len(items)
        self.run_items(function, items, tokens, results.__setitem__, lambda: None)
        return [results[index] for index in range(len(items))]

    def run_tasks[Item](
        self,
        create_task: Callable[[Item], Iterator[float]],
        items: Sequence[Item],
        report_progress: ProgressReporter = ignore_progress,
    ) -> list[Any]:
        """Run the `Task` `create_task(item)` of each item, and return their results in order."""
        token = CancellationToken()
        fractions = [0.0] * len(items)
        results: dict[int, Any] = {}

        def run_task(indexed_item: tuple[int, Item]) -> Any:
            index, item = indexed_item
            task = create_task(item)
            try:
                while not token.is_cancelled:
                    fractions[index] = next(task)
            except StopIteration as completion:
                return completion.value
            return None

        def store_result(index: int, result: Any) -> None:
            results[index] = result
            fractions[index] = 1.0

        self.run_items(
            run_task,
            list(enumerate(items)),
            [token] * len(items),
            store_result,
            on_poll=lambda: report_progress(sum(fractions) / len(items)),
        )
        return [results[index] for index in range(len(items))]


class ThreadExecutor(Executor):
    """Runs items on threads of this process, so they may write to shared arrays."""

    is_remote = False

    def run_items[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        tokens: Sequence[CancellationToken],
        on_result: Callable[[int, Result], None],
        on_poll: Callable[[], None],
    ) -> None:
        def run_item(index: int) -> None:
            if index == 0 or not tokens[index].is_cancelled:
                on_result(index, function(items[index]))

        with ThreadPoolExecutor(max(1, min(self.worker_count, len(items)))) as pool:
            try:
                futures = [pool.submit(run_item, index) for index in range(len(items))]
                while True:
                    finished, pending = wait(futures, _POLL_INTERVAL_SECONDS, FIRST_EXCEPTION)
                    for future in finished:
                        future.result()  # raises the item's exception
                    if not pending:
                        return
                    on_poll()
            except BaseException:
                for token in tokens:
                    token.cancel()
                pool.shutdown(cancel_futures=True)
                raise

    def start_workers(self) -> None:
        """Do nothing: threads start with each call."""


class JoblibExecutor(Executor):
    """Runs items on joblib's active backend, such as loky or Dask."""

    is_remote = True

    def run_items[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        tokens: Sequence[CancellationToken],
        on_result: Callable[[int, Result], None],
        on_poll: Callable[[], None],
    ) -> None:
        pending_indices = set(range(len(items)))
        with RemoteRun(function, items, self.worker_count) as run:
            while not run.is_finished:
                indexed_result = run.wait_for_result(_POLL_INTERVAL_SECONDS)
                if indexed_result is not None:
                    index, result = indexed_result
                    pending_indices.remove(index)
                    on_result(index, result)
                on_poll()
                if pending_indices and all(tokens[i].is_cancelled for i in pending_indices):
                    run.request_stop()

    def start_workers(self) -> None:
        self.map_items(time.sleep, [0.01] * self.worker_count)


def create_executor(n_jobs: int | None, *, is_thread_safe: bool = True) -> Executor:
    """Return an executor on joblib's active backend if one is selected, and else on threads.

    Work that is not thread-safe runs in parallel only on a backend.
    """
    thread_count = get_thread_count(n_jobs)
    backend = _get_remote_backend()
    if backend is None:
        return ThreadExecutor(thread_count if is_thread_safe else 1)
    _, configured_n_jobs = joblib.parallel.get_active_backend()
    return JoblibExecutor(max(1, backend.effective_n_jobs(n_jobs or configured_n_jobs or -1)))


def get_thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: -1 is all cores, -2 all but one, and None joblib's setting or all cores."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ParameterError("n_jobs", f"must be None or a nonzero integer, got {n_jobs!r}")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    has_affinity = hasattr(os, "sched_getaffinity")
    core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    if n_jobs is None and sys.modules.get("joblib"):
        backend, n_jobs = joblib.parallel.get_active_backend()
        if isinstance(backend, joblib.parallel.SequentialBackend):
            return 1
        if n_jobs and n_jobs > 0:
            return min(n_jobs, core_count)  # joblib's setting may count the cores of a cluster
    return max(1, core_count + 1 + (n_jobs or -1))


def run_to_completion[Result](task: Task[Result]) -> Result:
    """Run a `Task` on the calling thread, and return its result."""
    try:
        while True:
            next(task)
    except StopIteration as completion:
        return completion.value


def _get_remote_backend() -> joblib.ParallelBackendBase | None:
    """Return joblib's active backend, or None if it is threading or sequential."""
    if not sys.modules.get("joblib"):  # selecting a backend imports joblib
        return None
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    local_types = (joblib.parallel.ThreadingBackend, joblib.parallel.SequentialBackend)
    return None if type(backend) in local_types else backend
