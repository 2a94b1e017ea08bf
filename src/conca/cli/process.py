"""The command's process: termination signals, standard streams and garbage collection."""

import atexit
import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from types import FrameType

#: A shell reports the exit status `SIGNAL_STATUS_OFFSET + N` for a process that signal N ends.
SIGNAL_STATUS_OFFSET = 128

_TERMINATION_SIGNAL_NAMES = ("SIGTERM", "SIGHUP")
# Importing pandas and Numba creates about 200,000 objects, which must not start a collection.
_COLLECTION_THRESHOLD = 300_000


class Termination(BaseException):
    """A termination signal arrived. As an exception, it lets partial files be deleted."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal = signal.Signals(signal_number)


def _raise_termination(signal_number: int, _frame: FrameType | None) -> None:
    raise Termination(signal_number)


@contextlib.contextmanager
def trap_termination_signals() -> Iterator[None]:
    """Raise `Termination` for each termination signal that the parent process does not ignore."""
    for signal_number in _get_termination_signals():
        if signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, _raise_termination)
    try:
        yield
    finally:
        release_termination_signals()


def release_termination_signals() -> None:
    """Restore the default action of the signals that `trap_termination_signals` handles."""
    for signal_number in _get_termination_signals():
        if signal.getsignal(signal_number) is _raise_termination:
            signal.signal(signal_number, signal.SIG_DFL)


def _get_termination_signals() -> list[signal.Signals]:
    return [getattr(signal, name) for name in _TERMINATION_SIGNAL_NAMES if hasattr(signal, name)]


def reduce_garbage_collection() -> None:
    """Skip the collections that would traverse all imported modules, at start-up and at exit.

    They free almost nothing, and take a fifth of a short command's time.
    """
    gc.set_threshold(_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)


def escape_unencodable_output() -> None:
    """Print the characters that the console's encoding lacks as escapes, as on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def discard_unwritable_output() -> None:
    """Flush the standard streams, and redirect one that fails to the null device.

    Otherwise the interpreter flushes it again at exit, and reports that second failure.
    """
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
