"""Concurrent preparation of files for download."""

from collections.abc import Callable
from pathlib import Path

from conca.lab.state.job_runner import JobRunner
from conca.lab.state.workspace import NamedFile, ObservableState, Workspace

#: A function that creates a file at the given path.
type FileWriter = Callable[[Path], object]


def write_named_file(file: NamedFile, writer: FileWriter) -> NamedFile:
    """Run `writer` on `file.path`, and return `file` as a job's result."""
    writer(file.path)
    return file


class DownloadList(ObservableState):
    """The downloads of one view. Each has its own item in `runners`, so none cancels another."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.runners: tuple[JobRunner, ...] = ()

    def start_download(self, filename: str, writer: FileWriter) -> None:
        """Create a file with `writer` in the background, and queue it for the browser."""
        file = self.workspace.allocate_file(filename)
        runner = self._add_runner()
        runner.file = file
        runner.start_job(
            "Preparing",
            lambda: write_named_file(file, writer),
            self.workspace.pending_downloads.append,
        )

    def report_error(self, message: str) -> None:
        """Show `message` for a download that cannot start."""
        self._add_runner().add_message(message)

    def remove_finished_downloads(self) -> None:
        """Remove the runners that have finished, with their messages."""
        self.runners = tuple(runner for runner in self.runners if runner.job is not None)

    def _add_runner(self) -> JobRunner:
        """Append an idle runner, and remove those that have finished."""
        self.remove_finished_downloads()
        self.runners = (*self.runners, JobRunner(self.workspace))
        return self.runners[-1]
