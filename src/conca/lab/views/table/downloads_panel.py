"""The cards that export the imputed table, synthetic rows, the report and the model."""

from functools import partial
from pathlib import Path

from nicegui import html, ui
lazy import pandas as pd

import conca
from conca.lab.components.job_panel import JobPanel, add_download_panels
from conca.lab.components.markup import format_count, render_element, render_table
from conca.lab.components.widgets import (
    MarkupView,
    add_button,
    add_card,
    add_hint,
    add_multi_select,
    add_row,
)
from conca.lab.page import Page
from conca.lab.state.downloads import FileWriter
from conca.lab.views.table.state import FitResult, TableState
from conca.lab.views.table.view_model import FormValues
from conca.utils.exceptions import ParameterError

_CONDITIONAL_LABEL = "Keep what the form says"
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PRESERVED_SUFFIXES = (".tsv", ".txt", ".parquet")
# The rows of a worksheet, less the header.
_MAX_SHEET_ROW_COUNT = 2**20 - 1


def _choose_output_suffix(input_suffix: str) -> str:
    """Return the extension of the writable format that is closest to `input_suffix`."""
    if input_suffix in _WORKBOOK_SUFFIXES:
        return ".xlsx"
    return input_suffix if input_suffix in _PRESERVED_SUFFIXES else ".csv"


class DownloadsPanel:
    """The download buttons for `result`, with the cells that imputation fills and skips."""

    def __init__(self, page: Page, state: TableState, result: FitResult) -> None:
        self._page = page
        self._state = state
        self._result = result
        self._model = result.view_model.model
        self._file = result.source.file
        self._table_suffix = _choose_output_suffix(self._file.format_suffix)
        with add_card("Download", css_class="wide"):
            with html.div().classes("download-sections"):
                self._build_imputation_section()
                self._build_synthesis_section()
                self._build_model_section()
            add_download_panels(page, state.downloads)
        page.watch_state(lambda: (result.imputation_plan,), self._show_imputation_plan)

    def _build_imputation_section(self) -> None:
        result = self._result
        with html.div():
            html.h4("Fill the gaps")
            self._plan_view = MarkupView("imputation-plan")
            JobPanel(self._page, result.imputation_runner)
            with add_row():
                self._fill_select = self._page.bind_control(
                    add_multi_select("Columns to fill", list(result.fill_columns), "automatic"),
                    lambda: result.fill_columns,
                    result.set_fill_columns,
                )
                self._fill_button = add_button("Filled table", self._download_imputed_table)

    def _build_synthesis_section(self) -> None:
        with html.div():
            html.h4("Make up rows")
            add_hint("They resemble real rows, so they are not anonymous.")
            with add_row():
                row_count_input = ui.number("Rows").props("outlined dense").classes("narrow")
                self._page.bind_attribute(row_count_input, self._state, "synthetic_row_count")
                add_button("Synthetic rows", self._download_synthetic_rows)
            checkbox = ui.checkbox(_CONDITIONAL_LABEL).props("dense")
            self._page.bind_attribute(checkbox, self._state, "is_synthesis_conditional")

    def _build_model_section(self) -> None:
        with html.div():
            html.h4("Keep what was learned")
            add_hint("A page to read, or a file for conca's commands.")
            with add_row():
                add_button("Report", self._download_report)
                add_button("Model", self._download_model)

    def _show_imputation_plan(self) -> None:
        plan = self._result.imputation_plan
        if plan is None:
            return
        filled_count = sum(column.filled_count for column in plan)
        skipped_count = sum(column.skipped_count for column in plan)
        fillable_names = [column.name for column in plan if column.is_fillable]
        self._fill_select.set_options(fillable_names)
        self._fill_select.visible = bool(fillable_names)
        self._fill_button.enabled = filled_count > 0
        if not plan:
            self._plan_view.show_markup(render_element("p", "The table has no missing cell."))
            return
        summary = (
            f"It fills {format_count(filled_count, 'missing cell')} and skips {skipped_count:,}. "
            "All other cells stay as they are."
        )
        rows = [
            (
                column.name,
                f"{column.filled_count:,}",
                f"{column.skipped_count:,}: {column.skip_explanation}"
                if column.skipped_count
                else "",
            )
            for column in plan
        ]
        self._plan_view.show_markup(
            render_element("p", summary), render_table(["Column", "Filled", "Skipped"], rows)
        )

    def _download_imputed_table(self) -> None:
        table = self._result.view_model.table
        columns = self._result.fill_columns or None

        def write_imputed_table(path: Path) -> None:
            conca.rewrite_table(table, self._model.fill(table.frame, columns), path)

        # A workbook with macros can be patched, although it cannot be created.
        suffix = ".xlsm" if self._file.format_suffix == ".xlsm" else self._table_suffix
        self._start_download(f"-filled{suffix}", write_imputed_table)

    def _download_synthetic_rows(self) -> None:
        row_count = self._state.synthetic_row_count or 0
        if row_count < 1 or row_count != int(row_count):
            self._state.downloads.report_error("“Rows” must be a whole number, 1 or more.")
            return
        given = self._result.query.given if self._state.is_synthesis_conditional else None

        def write_synthetic_rows(path: Path) -> None:
            rows = self._sample_rows(int(row_count), given)
            conca.write_table(rows, path, self._model.dialect_)

        exceeds_sheet = self._table_suffix == ".xlsx" and row_count > _MAX_SHEET_ROW_COUNT
        suffix = ".csv" if exceeds_sheet else self._table_suffix
        self._start_download(f"-synthetic{suffix}", write_synthetic_rows)

    def _sample_rows(self, row_count: int, given: FormValues | None) -> pd.DataFrame:
        """Call `TableModel.sample`, and name the checkbox in an error that is due to `given`."""
        try:
            return self._model.sample(row_count, given)
        except ValueError as error:
            if not given or isinstance(error, ParameterError):
                raise
            raise ValueError(f"“{_CONDITIONAL_LABEL}” cannot be met: {error}") from error

    def _download_report(self) -> None:
        def write_report(path: Path) -> None:
            report = self._model.report(f"What conca found in {self._file.name}")
            path.write_text(report, encoding="utf-8")

        self._start_download("-report.html", write_report)

    def _download_model(self) -> None:
        self._start_download(".conca", partial(conca.save, self._model))

    def _start_download(self, suffix: str, writer: FileWriter) -> None:
        self._state.downloads.start_download(self._file.stem + suffix, writer)
