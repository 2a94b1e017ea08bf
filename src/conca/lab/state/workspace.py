"""The state, jobs and temporary files of one browser tab. Workspaces share nothing."""

import asyncio
import functools
import itertools
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from conca.lab.jobs import Job

#: Without a connected page, a workspace cancels its jobs after this time.
JOB_TIMEOUT_SECONDS = 120.0
#: Without a connected page, a workspace and its files are deleted after this time.
EXPIRY_SECONDS = 3600.0

# A file extension, optionally followed by .gz.
_SUFFIX_PATTERN = re.compile(r"(\.[a-z0-9]{1,8})?(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True)
class NamedFile:
    """A temporary file at `path`, and the `name` by which the user knows it."""

    name: str
    path: Path

    @property
    def stem(self) -> str:
        """`name` without its extension, or "file" if nothing else remains."""
        return _strip_suffix(self.name) or "file"

    @property
    def format_suffix(self) -> str:
        """The lowercase extension, excluding a final .gz."""
        return Path(self.path.name.removesuffix(".gz")).suffix


def _strip_suffix(filename: str) -> str:
    return _SUFFIX_PATTERN.sub("", filename, count=1)


class Workspace:
    """The owner of every view's state, to which pages attach and from which they detach.

    Parameters
    ----------
    seed : int or None
        Seed of the models, searches and simulations.
    on_expiry : callable
        Called when the workspace is deleted, `EXPIRY_SECONDS` after its last page detached.

    Attributes
    ----------
    tab_id : str or None
        The identifier of the browser tab that last attached.
    jobs : set of Job
        The running jobs.
    pending_downloads : list of NamedFile
        The finished files that no page has sent to the browser yet.
    is_refresh_scheduled : bool
        Whether the state has changed since the pages were last refreshed.
    """

    def __init__(self, seed: int | None, on_expiry: Callable[[], object]) -> None:
        self.seed = seed
        self.tab_id: str | None = None
        self.jobs: set[Job] = set()
        self.pending_downloads: list[NamedFile] = []
        self._on_expiry = on_expiry
        self._states: dict[Callable, object] = {}
        self._listeners: set[Callable[[], None]] = set()
        self.is_refresh_scheduled = False
        self._expiry_timers: list[asyncio.TimerHandle] = []
        self._file_counter = itertools.count()

    @property
    def has_page(self) -> bool:
        """Whether any page is attached."""
        return bool(self._listeners)

    def get_state[State](self, state_class: Callable[[Workspace], State]) -> State:
        """Return the workspace's only instance of `state_class`, which the first call creates."""
        if state_class not in self._states:
            self._states[state_class] = state_class(self)
        return cast(State, self._states[state_class])

    def attach_page(self, listener: Callable[[], None]) -> None:
        """Call `listener` now and after each change of state, and cancel any pending expiry."""
        self._cancel_expiry_timers()
        self._listeners.add(listener)
        self.schedule_refresh()

    def detach_page(self, listener: Callable[[], None]) -> None:
        """Remove `listener`, and start the timeouts if it was the last."""
        self._listeners.discard(listener)
        if not self._listeners:
            self._cancel_expiry_timers()
            loop = asyncio.get_running_loop()
            self._expiry_timers = [
                loop.call_later(JOB_TIMEOUT_SECONDS, self._cancel_jobs),
                loop.call_later(EXPIRY_SECONDS, self.delete_content),
            ]

    def schedule_refresh(self) -> None:
        """Call the listeners once, after the current event's changes are complete."""
        if not self.is_refresh_scheduled:
            self.is_refresh_scheduled = True
            asyncio.get_running_loop().call_soon(self._notify_listeners)

    def allocate_file(self, name: str) -> NamedFile:
        """Reserve a path in a directory that is deleted with the workspace.

        `name` is untrusted input, so only its extension becomes part of the path.
        """
        suffix = name.removeprefix(_strip_suffix(name)).lower()
        return NamedFile(name, Path(self._directory.name, f"{next(self._file_counter)}{suffix}"))

    def delete_content(self) -> None:
        """Cancel the jobs, delete the states and the files, and call `on_expiry`."""
        self._cancel_jobs()
        self._states.clear()
        self._directory.cleanup()
        self._on_expiry()

    @functools.cached_property
    def _directory(self) -> tempfile.TemporaryDirectory:
        return tempfile.TemporaryDirectory(prefix="conca-lab-", ignore_cleanup_errors=True)

    def _notify_listeners(self) -> None:
        self.is_refresh_scheduled = False
        for listener in list(self._listeners):
            listener()

    def _cancel_expiry_timers(self) -> None:
        for timer in self._expiry_timers:
            timer.cancel()

    def _cancel_jobs(self) -> None:
        for job in self.jobs:
            job.cancel()


class ObservableState:
    """State whose attribute assignments refresh the pages of `workspace`.

    Pages detect changes by identity, so replace a collection instead of mutating it. Assign only
    on the event loop, never in a job.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        self.workspace.schedule_refresh()
