"""The input of a view that reads a file: a drop zone, example files and reader options."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from nicegui import ui

from conca.lab.components.drop_zone import add_drop_zone
from conca.lab.components.job_panel import JobPanel
from conca.lab.components.markup import truncate_text
from conca.lab.components.widgets import add_button, add_hint, add_row, add_select
from conca.lab.page import Page
from conca.lab.state.downloads import FileWriter
from conca.lab.state.file_input import FileInput, LoadedFile

_MAX_BUTTON_FILENAME_LENGTH = 30


class ExampleFile(NamedTuple):
    """A button's `label`, and the `filename` and `writer` of the file that it selects."""

    label: str
    filename: str
    writer: FileWriter


class ReaderOption(NamedTuple):
    """A drop-down list for one `parameter` of a reader."""

    parameter: str
    label: str
    value_labels: dict[object, str]


def add_file_picker(
    page: Page, file_input: FileInput, prompt: str, examples: Iterable[ExampleFile]
) -> None:
    """Add the controls that select the file of `file_input`, and the panel of its jobs."""
    add_drop_zone(prompt, file_input)
    add_hint("Or take an example:")
    with add_row():
        for example in examples:
            select_example = partial(file_input.select_example, example.filename, example.writer)
            add_button(example.label, select_example)
    JobPanel(page, file_input.runner)


def add_reader_option(page: Page, file_input: FileInput, option: ReaderOption) -> None:
    """Add the drop-down list for `option`, whose first value is automatic."""
    page.bind_control(
        add_select(option.label, {None: "automatic", **option.value_labels}),
        lambda: file_input.options.get(option.parameter),
        partial(file_input.set_option, option.parameter),
    )


def add_restore_button(
    page: Page,
    file_input: FileInput,
    get_result_source: Callable[[], LoadedFile | None],
    on_restore: Callable[[], None],
) -> None:
    """Add a notice that appears while the results belong to another file or to other options."""
    with add_row() as row:
        label = ui.label().classes("hint")
        add_button("Go back to it", on_restore)

    def update_notice() -> None:
        source = get_result_source()
        if source is None:
            row.visible = False
            return
        is_current = source.file is file_input.file and source.options == file_input.options
        row.visible = not is_current and file_input.runner.job is None
        label.text = f"The results are still those of {truncate_text(source.file.name)}."

    page.watch_state(
        lambda: (get_result_source(), file_input.file, file_input.options, file_input.runner.job),
        update_notice,
    )


def add_previous_file_button(
    page: Page, get_source: Callable[[], LoadedFile | None], on_restore: Callable[[], None]
) -> None:
    """Add a button that appears while the results of an earlier file can be restored."""
    with add_row() as row:
        button = add_button("", on_restore)

    def update_button() -> None:
        source = get_source()
        row.visible = source is not None
        if source is not None:
            filename = truncate_text(source.file.name, _MAX_BUTTON_FILENAME_LENGTH)
            button.text = f"Back to {filename}"

    page.watch_state(lambda: (get_source(),), update_button)
