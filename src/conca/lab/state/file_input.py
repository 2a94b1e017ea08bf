"""The selected input file of a view, and the options with which it is read."""

import contextlib
import weakref
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from conca.lab.state.downloads import FileWriter, write_named_file
from conca.lab.state.job_runner import JobRunner
from conca.lab.state.workspace import NamedFile, ObservableState, Workspace

#: Keyword arguments of a reader. Those that are automatic are absent.
type ReaderOptions = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class LoadedFile[Content]:
    """The `content` that was read from `file` with `options`."""

    file: NamedFile
    options: ReaderOptions
    content: Content


class FileInput[Content](ObservableState):
    """Calls `read_file` after each change of the file or an option, and `on_load` if it succeeds.

    Attributes
    ----------
    file : NamedFile or None
        The most recent upload or example, which may be unreadable.
    options : mapping
        The reader options for `file`.
    runner : JobRunner
        The runner of the jobs that create and read `file`.
    """

    def __init__(
        self,
        workspace: Workspace,
        read_file: Callable[[NamedFile, ReaderOptions], Content],
        on_load: Callable[[LoadedFile[Content]], None],
    ) -> None:
        super().__init__(workspace)
        self.file: NamedFile | None = None
        self.options: ReaderOptions = {}
        self.runner = JobRunner(workspace)
        self._read_file = read_file
        self._on_load = on_load
        self._pending_upload: NamedFile | None = None

    async def select_upload(
        self, filename: str, save_file: Callable[[Path], Awaitable[object]]
    ) -> None:
        """Store an upload with `save_file`, and read it unless a later selection superseded it."""
        file = self._allocate_file(filename)
        self._pending_upload = file
        try:
            await save_file(file.path)
        except OSError as error:
            self.report_error(
                f"{filename} cannot be kept in the temporary directory: {error.strerror}"
            )
            return
        if self._pending_upload is file:
            self._pending_upload = None
            self._select_file(file)

    def select_example(self, filename: str, writer: FileWriter) -> None:
        """Create a file with `writer`, and read it."""
        file = self._allocate_file(filename)
        self._pending_upload = None
        self.runner.start_job(
            "Making the example", partial(write_named_file, file, writer), self._select_file
        )

    def set_option(self, parameter: str, value: object) -> None:
        """Read the file again with `parameter` set to `value`. None and "" mean automatic."""
        options = {**self.options, parameter: value}
        self.options = {name: item for name, item in options.items() if item not in (None, "")}
        self._start_reading()

    def restore_selection(self, loaded: LoadedFile[Content]) -> None:
        """Select the file and the options of `loaded`, without reading it again."""
        self.runner.discard_job()
        self._pending_upload = None
        self.file = loaded.file
        self.options = loaded.options

    def report_error(self, message: str) -> None:
        """Show `message` for an upload that failed. A job in progress continues."""
        self.runner.messages = ()
        self.runner.add_message(message)

    def _allocate_file(self, filename: str) -> NamedFile:
        """Reserve a file that is deleted from disk once no result or job refers to it."""
        file = self.workspace.allocate_file(filename)
        weakref.finalize(file, _delete_file, file.path)
        return file

    def _select_file(self, file: NamedFile) -> None:
        if self.file is not None:  # Otherwise the options were chosen for this file.
            self.options = {}
        self.file = file
        self._start_reading()

    def _start_reading(self) -> None:
        file = self.file
        options = self.options
        if file is not None:
            self.runner.file = file
            self.runner.start_job(
                "Reading",
                lambda: LoadedFile(file, options, self._read_file(file, options)),
                self._on_load,
            )


def _delete_file(path: Path) -> None:
    with contextlib.suppress(OSError):  # The workspace may have deleted its directory already.
        path.unlink()
