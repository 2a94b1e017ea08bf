"""Background jobs: a library call on a worker thread, with progress and cancellation."""

import _py_warnings
import asyncio
import contextlib
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar

import conca
from conca.lab import preload

#: The name of every job's thread.
THREAD_NAME = "conca-lab-job"

_current_job: ContextVar[Job | None] = ContextVar("current_job", default=None)


def enable_context_aware_warnings() -> None:
    """Make `warnings.catch_warnings` affect only its own thread. Call it before any job starts.

    By default it replaces process-wide state, so a thread in which Numba compiles, or pandas
    suppresses a warning, would discard the warnings of every concurrent job. The interpreter option
    `-X context_aware_warnings` sets the same variable, but only in a new process.
    """
    _py_warnings._use_context = True
    # `catch_warnings` still swaps this hook for all threads, so it must be the default.
    warnings.showwarning = _py_warnings.showwarning


def raise_if_cancelled() -> None:
    """Raise `KeyboardInterrupt` if the current job is cancelled.

    Call it in a loop of library calls that are each too short to report progress.
    """
    job = _current_job.get()
    if job is not None and job.is_cancelled:
        raise KeyboardInterrupt


class Job[Result]:
    """A call of `function` on a daemon thread, which starts on construction.

    Attributes
    ----------
    result : Result or None
        The return value. None while the job runs, and after a failure or a cancellation.
    error : Exception or None
        The exception that `function` raised, if any.
    warnings : list of UserWarning
        The warnings that `function` issued.
    stage : str
        The name of the stage that the library last reported.
    completed_fraction : float
        The progress of that stage, from 0 to 1.
    is_cancelled : bool
        Whether `cancel` was called.
    """

    def __init__(self, function: Callable[[], Result]) -> None:
        self.result: Result | None = None
        self.error: Exception | None = None
        self.warnings: list[UserWarning] = []
        self.stage = ""
        self.completed_fraction = 0.0
        self.is_cancelled = False
        completion: Future[None] = Future()
        self._completion = asyncio.wrap_future(completion)
        preload.start_preloading()
        threading.Thread(
            target=self._run_function, name=THREAD_NAME, args=[function, completion], daemon=True
        ).start()

    def cancel(self) -> None:
        """Request cancellation, which takes effect at the library's next progress report."""
        self.is_cancelled = True

    async def wait_for_completion(self, timeout: float) -> bool:
        """Return whether the job finished within `timeout` seconds."""
        completed, _ = await asyncio.wait([self._completion], timeout=timeout)
        return bool(completed)

    def _record_progress(self, stage: str, completed_fraction: float) -> bool:
        """Serve as the callback of `conca.watching`, where returning True cancels the call."""
        self.stage = stage
        self.completed_fraction = completed_fraction
        return self.is_cancelled

    @contextlib.contextmanager
    def _record_warnings(self) -> Iterator[None]:
        """Append this thread's user warnings to `warnings`, and print those of other categories."""
        records: list[warnings.WarningMessage] = []
        try:
            with warnings.catch_warnings(
                record=True, action="always", category=UserWarning
            ) as records:
                yield
        finally:
            for record in records:
                if isinstance(record.message, UserWarning):
                    self.warnings.append(record.message)
                else:
                    warnings.showwarning(
                        record.message, record.category, record.filename, record.lineno
                    )

    def _run_function(self, function: Callable[[], Result], completion: Future[None]) -> None:
        _current_job.set(self)
        try:
            preload.imports_finished.wait()
            with self._record_warnings(), conca.watching(self._record_progress):
                if not self.is_cancelled:
                    self.result = function()
        except KeyboardInterrupt:
            pass  # The library signals cancellation with this exception.
        except (ValueError, MemoryError) as error:
            self.error = error.with_traceback(None)  # Releases the arrays in its frames.
        except Exception as error:
            logging.getLogger(__name__).exception("job raised %r", error)
            self.error = error
        finally:
            completion.set_result(None)
