"""The progress and the messages of a sequence of jobs, of which at most one runs."""

import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from nicegui import background_tasks

from conca.lab.jobs import Job
from conca.lab.messages import format_exception_message
from conca.lab.state.workspace import NamedFile, ObservableState, Workspace

# A job that finishes within the first interval shows no progress bar.
_PROGRESS_INTERVAL_SECONDS = 0.25
# A job whose progress has not changed for this time is assumed to be compiling kernels.
_COMPILATION_HINT_DELAY_SECONDS = 3.0
_MAX_WARNING_COUNT = 5

type Severity = Literal["error", "note"]


class Progress(NamedTuple):
    """The content of a progress bar."""

    label: str
    completed_fraction: float


class Message(NamedTuple):
    """An error or a note for the user."""

    text: str
    severity: Severity


class JobRunner(ObservableState):
    """Runs one job at a time, whether or not a page is connected.

    Attributes
    ----------
    job : Job or None
        The running job.
    progress : Progress or None
        None unless a job has run for long enough to need a progress bar.
    messages : tuple of Message
        The errors and notes since the last job started.
    file : NamedFile or None
        The file that the jobs read or write. Messages show its name instead of its temporary path.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.job: Job | None = None
        self.progress: Progress | None = None
        self.messages: tuple[Message, ...] = ()
        self.file: NamedFile | None = None

    def start_job[Result](
        self,
        description: str,
        function: Callable[[], Result],
        on_success: Callable[[Result], object],
        *,
        on_failure: Callable[[Exception | None], object] | None = None,
    ) -> None:
        """Run `function` on a worker thread, after discarding the previous job.

        Parameters
        ----------
        description : str
            The progress label while the library reports no stage.
        function : callable
            The work, which must not change any state or return None.
        on_success : callable
            Called on the event loop with the return value of `function`.
        on_failure : callable, optional
            Called with the exception that `function` raised, or with None after a cancellation.
        """
        self.discard_job()
        job = Job(function)
        self.job = job
        self.workspace.jobs.add(job)

        async def complete_job() -> None:
            await self._monitor_job(job, description)
            self.workspace.jobs.discard(job)
            if job is not self.job:
                return
            self._release_job()
            self._record_outcome(job)
            if job.result is not None:
                on_success(job.result)
            elif on_failure is not None:
                on_failure(job.error)

        background_tasks.create(complete_job(), name=description)

    def cancel_job(self) -> None:
        """Request the cancellation of the running job, whose outcome is still reported."""
        if self.job is not None:
            self.job.cancel()

    def discard_job(self) -> None:
        """Cancel the running job, ignore its outcome and clear the messages."""
        self.cancel_job()
        self._release_job()
        self.messages = ()

    def add_message(self, text: str, severity: Severity = "error") -> None:
        """Append `text` to `messages`."""
        if self.file is not None:
            text = text.replace(str(self.file.path), self.file.name)
        self.messages = (*self.messages, Message(text, severity))

    def _release_job(self) -> None:
        self.job = None
        self.progress = None

    async def _monitor_job(self, job: Job, description: str) -> None:
        """Update `progress` until `job` finishes or is discarded."""
        completed_fraction = job.completed_fraction
        change_time = time.monotonic()
        while not await job.wait_for_completion(_PROGRESS_INTERVAL_SECONDS) and job is self.job:
            if job.completed_fraction != completed_fraction:
                completed_fraction = job.completed_fraction
                change_time = time.monotonic()
            self.progress = _describe_progress(job, description, time.monotonic() - change_time)

    def _record_outcome(self, job: Job) -> None:
        unique_messages = list(dict.fromkeys(map(format_exception_message, job.warnings)))
        for message in unique_messages[:_MAX_WARNING_COUNT]:
            self.add_message(message, "note")
        if job.error is not None:
            self.add_message(format_exception_message(job.error))
        elif job.result is None:
            self.add_message("Cancelled.", "note")


def _describe_progress(job: Job, description: str, stalled_seconds: float) -> Progress:
    label = "Stopping…" if job.is_cancelled else f"{job.stage.capitalize() or description}…"
    if stalled_seconds > _COMPILATION_HINT_DELAY_SECONDS:
        label += " (A first use takes longer, while conca compiles.)"
    return Progress(label, round(job.completed_fraction, 3))
