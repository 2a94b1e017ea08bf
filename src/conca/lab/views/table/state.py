"""The table view's file, its column settings and its last successful fit."""

from collections.abc import Hashable
from functools import partial

import conca
from conca.lab.messages import format_exception_message
from conca.lab.state.downloads import DownloadList
from conca.lab.state.file_input import FileInput, LoadedFile, ReaderOptions
from conca.lab.state.job_runner import JobRunner
from conca.lab.state.workspace import NamedFile, ObservableState, Workspace
from conca.lab.views.table.fit_settings import FitSettings, find_rejected_columns
from conca.lab.views.table.query_state import QueryState
from conca.lab.views.table.reports import (
    ColumnImputation,
    Diagnostics,
    compute_diagnostics,
    plan_imputation,
)
from conca.lab.views.table.view_model import TableViewModel

type LoadedTable = LoadedFile[conca.TableFile]

_DEFAULT_SYNTHETIC_ROW_COUNT = 1000


class FitResult(ObservableState):
    """A model of `source`, and everything that is computed from it.

    The choices in `previous`, an earlier fit of the same file, are kept where they still apply.

    Attributes
    ----------
    query : QueryState
        The form and its answers.
    fill_columns : list of hashable
        The columns to impute. If it is empty, `TableModel.fill` chooses.
    imputation_plan : list of ColumnImputation or None
        The outcome of imputing `fill_columns`. None until it is first computed.
    diagnostics : Diagnostics or None
        None until it is computed.
    compared_column : hashable
        The column whose real and synthetic distributions are charted.
    """

    def __init__(
        self,
        workspace: Workspace,
        source: LoadedTable,
        view_model: TableViewModel,
        previous: FitResult | None,
    ) -> None:
        super().__init__(workspace)
        self.source = source
        self.view_model = view_model
        previous_query = None if previous is None else previous.query
        self.query: QueryState = QueryState(workspace, view_model, previous_query)
        self.fill_columns: list[Hashable] = []
        self.imputation_plan: list[ColumnImputation] | None = None
        self.imputation_runner = JobRunner(workspace)
        self.diagnostics: Diagnostics | None = None
        self.diagnostics_runner = JobRunner(workspace)
        self.compared_column = next(iter(view_model.fields))
        previous_columns = [] if previous is None else previous.fill_columns
        self.set_fill_columns([name for name in previous_columns if name in view_model.fields])
        self.diagnostics_runner.start_job(
            "Checking the rows", partial(compute_diagnostics, view_model), self._store_diagnostics
        )

    def set_fill_columns(self, names: list[Hashable]) -> None:
        """Replace `fill_columns`, and recompute `imputation_plan`."""
        self.fill_columns = names
        self.imputation_runner.start_job(
            "Counting", partial(plan_imputation, self.view_model, names or None), self._store_plan
        )

    def discard_jobs(self) -> None:
        """Cancel the jobs of a result that has been replaced."""
        self.imputation_runner.discard_job()
        self.diagnostics_runner.discard_job()
        self.query.discard_jobs()

    def _store_plan(self, plan: list[ColumnImputation]) -> None:
        self.imputation_plan = plan

    def _store_diagnostics(self, diagnostics: Diagnostics) -> None:
        self.diagnostics = diagnostics


class TableState(ObservableState):
    """Fits each table that is read. Only a successful fit replaces `result`.

    Attributes
    ----------
    table : LoadedFile or None
        The table that was last read, which is newer than `result` until its fit succeeds.
    settings : FitSettings
        The settings of the next fit of `table`.
    edited_column : hashable or None
        The column whose settings the editor shows.
    result : FitResult or None
        The last successful fit.
    previous_result : FitResult or None
        The last fit of the file that preceded that of `result`.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.file_input = FileInput(workspace, _read_table, self._handle_table_load)
        self.table: LoadedTable | None = None
        self.settings = FitSettings()
        self.edited_column: Hashable | None = None
        self.fit_runner = JobRunner(workspace)
        self.result: FitResult | None = None
        self.previous_result: FitResult | None = None
        self.downloads = DownloadList(workspace)
        self.synthetic_row_count: float | None = _DEFAULT_SYNTHETIC_ROW_COUNT
        self.is_synthesis_conditional = False

    @property
    def current_result(self) -> FitResult | None:
        """`result` if it is a fit of `table`, and otherwise None."""
        if self.result is not None and self.result.source is self.table:
            return self.result
        return None

    def set_role(self, role: str | None) -> None:
        """Set the role of `edited_column` for the next fit. None means automatic."""
        if self.edited_column is not None:
            self.settings = self.settings.replace_role(self.edited_column, role)

    def set_missing_codes(self, text: str | None) -> None:
        """Set the missing-value codes of `edited_column` for the next fit."""
        if self.edited_column is not None:
            self.settings = self.settings.replace_missing_codes(self.edited_column, text)

    def start_fit(self) -> None:
        """Fit `table` with `settings` in the background."""
        table = self.table
        if table is not None:
            self.fit_runner.start_job(
                "Learning",
                partial(TableViewModel, table.content, self.settings, self.workspace.seed),
                partial(self._store_result, table),
                on_failure=partial(self._handle_fit_failure, table, self.settings),
            )

    def restore_previous_result(self) -> None:
        """Exchange `result` and `previous_result`."""
        restored_result = self.previous_result
        if restored_result is not None:
            self.previous_result = self.result
            self.result = restored_result
            self.restore_result_source()

    def restore_result_source(self) -> None:
        """Return to the file, the reader options and the settings of `result`."""
        if self.result is not None:
            self.fit_runner.discard_job()
            self.file_input.restore_selection(self.result.source)
            self.table = self.result.source
            self.settings = self.result.view_model.settings
            self.edited_column = None

    def _handle_table_load(self, table: LoadedTable) -> None:
        for note in table.content.notes:
            self.file_input.runner.add_message(f"{table.file.name}: {note}", "note")
        has_same_columns = (
            self.table is not None
            and self.table.file is table.file
            and self.table.content.frame.columns.equals(table.content.frame.columns)
        )
        if not has_same_columns:
            self.settings = FitSettings()
            self.edited_column = None
        self.table = table
        self.start_fit()

    def _store_result(self, table: LoadedTable, view_model: TableViewModel) -> None:
        self.downloads.remove_finished_downloads()
        replaced_result = self.result
        if replaced_result is not None and replaced_result.source.file is table.file:
            replaced_result.discard_jobs()
            self.result = FitResult(self.workspace, table, view_model, replaced_result)
            return
        if self.previous_result is not None:
            self.previous_result.discard_jobs()
        self.previous_result = replaced_result
        self.result = FitResult(self.workspace, table, view_model, None)

    def _get_accepted_settings(self) -> FitSettings:
        result = self.current_result
        return FitSettings() if result is None else result.view_model.settings

    def _handle_fit_failure(
        self, table: LoadedTable, settings: FitSettings, error: Exception | None
    ) -> None:
        """If `error` may be due to new `settings`, find the columns that caused it."""
        accepted_settings = self._get_accepted_settings()
        if isinstance(error, ValueError) and settings != accepted_settings:
            self.fit_runner.start_job(
                "Checking the roles",
                partial(find_rejected_columns, table.content, settings, accepted_settings),
                partial(self._revert_rejected_settings, error),
            )

    def _revert_rejected_settings(self, fit_error: Exception, reasons: dict[Hashable, str]) -> None:
        """Revert the settings of the columns in `reasons`, and apply any other changes."""
        accepted_settings = self._get_accepted_settings()
        if not reasons:  # Only the combination is invalid, as when every column is ignored.
            self.fit_runner.add_message(format_exception_message(fit_error))
            if self.current_result is not None:
                self.settings = accepted_settings
                self.fit_runner.add_message("The roles and codes stay as they were.", "note")
            return
        for name in reasons:
            self.settings = self.settings.replace_column(name, accepted_settings)
        if self.settings != accepted_settings or self.current_result is None:
            self.start_fit()
        for name, reason in reasons.items():
            self.fit_runner.add_message(
                f"“Role” and “Missing codes” of {name} stay as they were: {reason}"
            )


def _read_table(file: NamedFile, options: ReaderOptions) -> conca.TableFile:
    return conca.open_table(file.path, **options)
