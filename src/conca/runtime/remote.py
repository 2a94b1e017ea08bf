"""Items on the workers of a joblib backend, with a stop signal that reaches running items."""

import itertools
import pickle
import queue
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple, Self

import cloudpickle
import joblib
lazy import distributed

from conca.runtime.cancellation import follow_stop_signal
from conca.runtime.clock import exclude_seconds, read_clock


class RemoteResult(NamedTuple):
    item_index: int
    pickled_value: bytes
    #: The worker's time for unpickling, importing and compiling.
    setup_seconds: float


@dataclass(frozen=True)
class _FileSignal:
    """A stop signal for worker processes that share this machine's temporary directory."""

    path: Path

    def set(self) -> None:
        self.path.touch()

    def is_set(self) -> bool:
        return self.path.exists()

    def clear(self) -> None:
        self.path.unlink(missing_ok=True)


class RemoteRun:
    """A context in which a background thread runs items on joblib's active backend.

    The calling thread stays free to poll. Leaving the context stops the items and waits for them.
    """

    def __init__(
        self, function: Callable[[Any], Any], items: Sequence[Any], worker_count: int
    ) -> None:
        self._backend, _ = joblib.parallel.get_active_backend()
        self._worker_count = worker_count
        # Items are bound to the callable as bytes, because backends treat arguments specially:
        # loky makes large arrays read-only, and Dask keeps one copy, which is lost with its worker.
        self._pickled_function = cloudpickle.dumps(function)
        self._items = items
        self._stop_signal = _create_stop_signal(self._backend)
        self._is_stopped = False
        self._max_setup_seconds = 0.0
        self._results: queue.SimpleQueue[RemoteResult | None] = queue.SimpleQueue()
        self._pool = ThreadPoolExecutor(1)
        self.is_finished = False

    def __enter__(self) -> Self:
        self._future = self._pool.submit(self._collect_results)
        return self

    def __exit__(
        self,
        exception_type: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if exception is not None:
            self.request_stop()
        self._pool.shutdown()
        if self._is_stopped:
            self._stop_signal.clear()

    def request_stop(self) -> None:
        """Dispatch no further items, and cancel the tokens of the running ones."""
        if not self._is_stopped:
            self._is_stopped = True
            self._stop_signal.set()

    def wait_for_result(self, timeout: float) -> tuple[int, Any] | None:
        """Return an item's index and value; None after `timeout` seconds or the last result."""
        try:
            result = self._results.get(timeout=timeout)
        except queue.Empty:
            return None
        if result is None:
            self.is_finished = True
            self._future.result()  # raises an item's exception
            return None
        # Workers set up concurrently, so only the longest setup delays this process.
        exclude_seconds(max(0.0, result.setup_seconds - self._max_setup_seconds))
        self._max_setup_seconds = max(self._max_setup_seconds, result.setup_seconds)
        return result.item_index, pickle.loads(result.pickled_value)

    def _collect_results(self) -> None:
        run_item = partial(_run_item, self._stop_signal, self._pickled_function)
        indices = itertools.takewhile(
            lambda index: index == 0 or not self._is_stopped, range(len(self._items))
        )
        calls = (
            joblib.delayed(partial(run_item, index, cloudpickle.dumps(self._items[index])))()
            for index in indices
        )
        try:
            for result in joblib.Parallel(
                self._worker_count,
                backend=self._backend,
                return_as="generator_unordered"
                if self._backend.supports_return_generator
                else "list",
                # An adaptive size, learned on short early rounds, gives a long round to one worker.
                batch_size=max(1, len(self._items) // (4 * self._worker_count)),
            )(calls):
                self._results.put(result)
        finally:
            self._results.put(None)


def _create_stop_signal(backend: joblib.ParallelBackendBase) -> _FileSignal | distributed.Event:
    name = f"conca-stop-{secrets.token_hex(8)}"
    client = getattr(backend, "client", None)  # only Dask's backend has one
    if sys.modules.get("distributed") and isinstance(client, distributed.Client):
        return distributed.Event(name, client)
    return _FileSignal(Path(tempfile.gettempdir()) / name)


def _run_item(
    stop_signal: _FileSignal | distributed.Event,
    pickled_function: bytes,
    item_index: int,
    pickled_item: bytes,
) -> RemoteResult:
    arrival_time = time.perf_counter()
    if not isinstance(stop_signal, _FileSignal):
        # Only a task's own thread can look up its worker's client, and the polling thread needs it.
        stop_signal = distributed.Event(stop_signal.name, distributed.get_client())
    with follow_stop_signal(stop_signal.is_set):
        function = pickle.loads(pickled_function)
        start_reading = read_clock()
        pickled_value = cloudpickle.dumps(function(pickle.loads(pickled_item)))
    working_seconds = read_clock() - start_reading
    setup_seconds = time.perf_counter() - arrival_time - working_seconds
    return RemoteResult(item_index, pickled_value, setup_seconds)
