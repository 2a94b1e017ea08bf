"""The elements that show the progress, errors and warnings of jobs."""

from nicegui import html, ui

from conca.lab.components.markup import truncate_text
from conca.lab.components.widgets import add_button
from conca.lab.page import Page
from conca.lab.state.downloads import DownloadList
from conca.lab.state.job_runner import JobRunner

_MAX_MESSAGE_LENGTH = 600


class JobPanel:
    """A progress bar, a cancel button and a message list for `runner`."""

    def __init__(
        self, page: Page, runner: JobRunner, cancel_label: str = "Cancel", label_prefix: str = ""
    ) -> None:
        self._runner = runner
        self._label_prefix = label_prefix
        with html.div().classes("job-progress") as self._progress_row:
            with html.div():
                self._stage_label = ui.label()
                self._progress_bar = ui.linear_progress(size="6px", show_value=False)
                self._progress_bar.props("rounded")
            add_button(cancel_label, runner.cancel_job)
        self._message_list = html.div(role="status").classes("messages")
        page.watch_state(lambda: (runner.progress,), self._show_progress)
        page.watch_state(lambda: (runner.messages,), self._show_messages)

    def _show_progress(self) -> None:
        progress = self._runner.progress
        self._progress_row.visible = progress is not None
        if progress is not None:
            self._stage_label.text = self._label_prefix + progress.label
            self._progress_bar.value = progress.completed_fraction
            self._progress_bar.props["indeterminate"] = progress.completed_fraction == 0

    def _show_messages(self) -> None:
        with self._message_list.clear():
            for message in self._runner.messages:
                html.p(truncate_text(message.text, _MAX_MESSAGE_LENGTH)).classes(message.severity)


def add_download_panels(page: Page, downloads: DownloadList) -> None:
    """Add a `JobPanel` for each file of `downloads`."""

    def build_panels(runners: tuple[JobRunner, ...]) -> None:
        for runner in runners:
            label_prefix = "" if runner.file is None else f"{runner.file.name}: "
            JobPanel(page, runner, label_prefix=label_prefix)

    page.add_section(lambda: downloads.runners, build_panels)
