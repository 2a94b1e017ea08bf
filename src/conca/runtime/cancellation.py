"""Cooperative cancellation, within a process and across processes."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_POLL_INTERVAL_SECONDS = 0.1


class CancellationToken:
    """A flag that one thread sets and running work polls.

    Within `follow_stop_signal`, a pickled token is restored as that block's token, so work that was
    sent to another process observes the caller's cancellation.
    """

    def __init__(self, is_cancelled: bool = False) -> None:
        self.is_cancelled = is_cancelled

    def __reduce__(self) -> tuple[Callable[[bool], CancellationToken], tuple[bool]]:
        return _restore_token, (self.is_cancelled,)

    def cancel(self) -> None:
        self.is_cancelled = True


_remote_token: ContextVar[CancellationToken | None] = ContextVar("remote_token", default=None)


@contextlib.contextmanager
def follow_stop_signal(is_signalled: Callable[[], bool]) -> Iterator[None]:
    """Cancel the tokens that are unpickled in the block, once `is_signalled()` returns True."""
    token = CancellationToken()
    block_ended = threading.Event()

    def poll_signal() -> None:
        # Waiting first spares short items the round trip to a scheduler.
        while not block_ended.wait(_POLL_INTERVAL_SECONDS):
            if is_signalled():
                token.cancel()
                return

    polling_thread = threading.Thread(target=poll_signal, daemon=True)
    polling_thread.start()
    reset_token = _remote_token.set(token)
    try:
        yield
    finally:
        _remote_token.reset(reset_token)
        block_ended.set()
        polling_thread.join()


def _restore_token(is_cancelled: bool) -> CancellationToken:
    remote_token = _remote_token.get()
    if is_cancelled or remote_token is None:
        return CancellationToken(is_cancelled)
    return remote_token
