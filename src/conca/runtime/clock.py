"""The clock of time limits. It excludes compilation, so a first call searches as long as others."""

import contextlib
import importlib
import sys
import time
from collections.abc import Iterator

_excluded_seconds = 0.0
_active_pauses: set[object] = set()


def read_clock() -> float:
    """Return monotonic seconds since an arbitrary origin, less all excluded time."""
    return time.perf_counter() - _excluded_seconds


def is_clock_paused() -> bool:
    """Return whether any thread is in a `pause_clock` block, during which readings run ahead."""
    return bool(_active_pauses)


def exclude_seconds(seconds: float) -> None:
    """Exclude time that this process spent waiting for another one to load and compile."""
    global _excluded_seconds
    _excluded_seconds += seconds


@contextlib.contextmanager
def pause_clock() -> Iterator[None]:
    """Exclude the duration of the block. Overlapping blocks on several threads count once."""
    global _excluded_seconds
    paused_reading = read_clock()
    pause = object()
    _active_pauses.add(pause)
    try:
        yield
    finally:
        _excluded_seconds = max(_excluded_seconds, time.perf_counter() - paused_reading)
        _active_pauses.remove(pause)


def import_untimed(module_name: str) -> None:
    """Import a module with the clock paused. Numba or SciPy would use up a short time limit."""
    if module_name not in sys.modules:
        with pause_clock():
            importlib.import_module(module_name)
