"""Output permissions that let nobody read an output who cannot read its inputs."""

import contextlib
import os
import stat
from collections.abc import Iterator
from contextvars import ContextVar

_input_statuses: ContextVar[list[os.stat_result] | None] = ContextVar("inputs", default=None)


@contextlib.contextmanager
def track_inputs() -> Iterator[list[os.stat_result]]:
    """Restrict each output of the `with` block to the readers of the files that it has read.

    Provides the list of those files' statuses, which also contains those of an enclosing block.
    """
    statuses = _input_statuses.get()
    if statuses is None:
        statuses = []
    reset_token = _input_statuses.set(statuses)
    try:
        yield statuses
    finally:
        _input_statuses.reset(reset_token)


def record_input(status: os.stat_result | None) -> None:
    """Add the `status` of a regular file to the inputs of the enclosing `track_inputs` block."""
    statuses = _input_statuses.get()
    if statuses is not None and status is not None:
        statuses.append(status)


def restrict_mode(mode: int, group_id: int | None = None) -> int:
    """Remove from `mode` the permissions of each user class that cannot read a recorded input.

    `group_id` is the group of the output, or None if it is not yet known.
    """
    for status in _input_statuses.get() or []:
        if not status.st_mode & stat.S_IROTH:
            mode &= ~stat.S_IRWXO
        group_read_bit = stat.S_IRGRP if group_id in (None, status.st_gid) else stat.S_IROTH
        if not status.st_mode & group_read_bit:
            mode &= ~stat.S_IRWXG
    return mode
