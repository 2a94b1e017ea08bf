"""Paths that name an open file descriptor, such as "-" and /dev/stdout."""

import os
import stat
from pathlib import Path

FilePath = str | os.PathLike[str]

STDIN_DESCRIPTOR = 0
STDOUT_DESCRIPTOR = 1

_MAX_LINK_DEPTH = 40  # the limit of Linux


def find_input_descriptor(path: FilePath) -> int | None:
    """Return the descriptor to read in place of opening `path`, or None."""
    return STDIN_DESCRIPTOR if os.fspath(path) == "-" else _find_linked_descriptor(path)


def find_output_descriptor(path: FilePath) -> int | None:
    """Return the descriptor to write in place of opening `path`, or None.

    Opening or replacing the target of a shell redirection would discard what it already contains.
    """
    if os.fspath(path) == "-":
        return STDOUT_DESCRIPTOR
    status = get_regular_file_status(path)
    stdout_status = get_regular_file_status(STDOUT_DESCRIPTOR)
    if status and stdout_status and os.path.samestat(status, stdout_status):
        return STDOUT_DESCRIPTOR
    return _find_linked_descriptor(path)


def get_regular_file_status(file: FilePath | int) -> os.stat_result | None:
    """Return the status of a path or descriptor, or None unless it is an existing regular file."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def _find_linked_descriptor(path: FilePath) -> int | None:
    """Return N if `path` is /dev/fd/N or a chain of symbolic links to it, and otherwise None."""
    link_path = Path(path)
    for _ in range(_MAX_LINK_DEPTH):
        if link_path.name.isdecimal() and link_path.parent.resolve() == Path("/dev/fd").resolve():
            return int(link_path.name)
        if not link_path.is_symlink():
            break
        link_path = link_path.parent / link_path.readlink()
    return None
