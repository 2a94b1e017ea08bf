"""Progress reports: to a callback, or else as a bar on standard error if that is a terminal."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

lazy from rich import progress as rich_progress
lazy from rich.console import Console

ProgressCallback = Callable[[str, float], bool | None]

_BAR_DELAY_SECONDS = 1.0
_REDRAW_INTERVAL_SECONDS = 0.1
_MAX_REPORT_COUNT = 1000


class ProgressReporter(Protocol):
    """Receives the completed fraction of a stage. It raises `KeyboardInterrupt` to cancel it."""

    def __call__(self, fraction: float, note: str = "") -> None: ...


@dataclass
class _Subscription:
    """A progress callback, with the name and completed fraction of the outermost stage."""

    callback: ProgressCallback
    stage: str | None = None
    fraction: float = 0.0


_subscription: ContextVar[_Subscription | None] = ContextVar("subscription", default=None)
_terminal_lock = threading.Lock()  # held by the one visible bar
_is_compile_notice_forced = False


@contextlib.contextmanager
def watching(watcher: ProgressCallback) -> Iterator[None]:
    """Report the progress of this thread's calls in the `with` block to a callback.

    Parameters
    ----------
    watcher : callable
        Called as `watcher(stage, fraction)` many times a second, on this thread, in place of the
        progress bar. If it returns True, the running call ends as it does on Ctrl-C, with a
        `KeyboardInterrupt`.
    """
    reset_token = _subscription.set(_Subscription(watcher))
    try:
        yield
    finally:
        _subscription.reset(reset_token)


def track_progress(description: str) -> contextlib.AbstractContextManager[ProgressReporter]:
    """Open a stage of work, and provide its `ProgressReporter`.

    Only the outermost of nested stages is displayed, but each of them can be interrupted.
    """
    subscription = _subscription.get()
    if subscription is None:
        return _report_to_terminal(description)
    return _report_to_callback(description, subscription)


@contextlib.contextmanager
def track_items[Item](description: str, items: Collection[Item]) -> Iterator[Iterator[Item]]:
    """Open a stage of work, and provide an iterator over `items` that reports its progress."""
    report_interval = 1 + len(items) // _MAX_REPORT_COUNT

    def iterate_items() -> Iterator[Item]:
        for index, item in enumerate(items):
            if index % report_interval == 0:
                report_progress(index / len(items))
            yield item

    with track_progress(description) as report_progress:
        yield iterate_items()


def ignore_progress(fraction: float, note: str = "") -> None:
    """The `ProgressReporter` that does nothing."""


def force_compile_notice() -> None:
    """Make `print_compile_notice` print also when standard error is a pipe or a file."""
    global _is_compile_notice_forced
    _is_compile_notice_forced = True


@functools.cache
def print_compile_notice() -> None:
    """Explain the delay of a first run, once per process."""
    if _is_compile_notice_forced or _is_stderr_terminal():
        message = "conca: compiling for this processor, once if it can save the result\n"
        with contextlib.suppress(OSError, AttributeError):  # standard error can be closed
            sys.stderr.write(message)


def _is_stderr_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextlib.contextmanager
def _report_to_callback(
    description: str, subscription: _Subscription
) -> Iterator[ProgressReporter]:
    is_outermost = subscription.stage is None
    owner_thread_id = threading.get_ident()
    stage = subscription.stage or description
    subscription.stage = stage

    def report_progress(fraction: float, note: str = "") -> None:
        if is_outermost:
            subscription.fraction = min(1.0, max(0.0, float(fraction)))
        is_owner_thread = threading.get_ident() == owner_thread_id
        if is_owner_thread and subscription.callback(stage, subscription.fraction):
            raise KeyboardInterrupt

    try:
        report_progress(0.0)
        yield report_progress
    finally:
        if is_outermost:
            subscription.stage = None


@contextlib.contextmanager
def _report_to_terminal(description: str) -> Iterator[ProgressReporter]:
    if not (_is_stderr_terminal() and _terminal_lock.acquire(blocking=False)):
        yield ignore_progress
        return
    next_redraw_time = time.monotonic() + _BAR_DELAY_SECONDS
    bar: rich_progress.Progress | None = None

    def report_progress(fraction: float, note: str = "") -> None:
        nonlocal bar, next_redraw_time
        if time.monotonic() < next_redraw_time:
            return
        next_redraw_time = time.monotonic() + _REDRAW_INTERVAL_SECONDS
        if bar is None:
            bar = _start_bar()
        bar.update(bar.task_ids[0], completed=fraction, description=f"{description} {note}")
        bar.refresh()

    try:
        yield report_progress
    finally:
        if bar is not None:
            bar.stop()
        _terminal_lock.release()


def _start_bar() -> rich_progress.Progress:
    bar = rich_progress.Progress(
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
    )
    bar.add_task("", total=1.0)
    bar.start()
    return bar
