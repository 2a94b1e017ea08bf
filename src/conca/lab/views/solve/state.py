"""The solve view's problem, and the best solution of all its searches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

import conca
from conca.lab.messages import format_exception_message
from conca.lab.state.downloads import DownloadList
from conca.lab.state.file_input import FileInput, LoadedFile, ReaderOptions
from conca.lab.state.job_runner import JobRunner
from conca.lab.state.workspace import NamedFile, ObservableState, Workspace

type _Solution = conca.Solution

_DEFAULT_TIME_LIMIT = 10
_MATRIX_SUFFIXES = (".csv", ".tsv")
_TABLE_SUFFIXES = (*_MATRIX_SUFFIXES, ".parquet", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class Improvement(NamedTuple):
    """A new best `energy`, found after `seconds` of all searches together."""

    seconds: float
    energy: float


@dataclass
class SearchHistory:
    """The improvements of all searches, written by a job's thread and read by the event loop."""

    improvements: list[Improvement] = field(default_factory=list)
    elapsed_seconds: float = 0.0

    def record_energy(self, start_seconds: float, seconds: float, energy: float) -> None:
        """Record the best `energy` at `seconds` into a search that began at `start_seconds`."""
        self.elapsed_seconds = start_seconds + seconds
        if energy < (self.improvements[-1].energy if self.improvements else np.inf):
            self.improvements.append(Improvement(self.elapsed_seconds, energy))

    def copy(self) -> SearchHistory:
        """Return a copy that later records do not affect."""
        return SearchHistory(list(self.improvements), self.elapsed_seconds)


@dataclass(frozen=True)
class _SearchOutcome:
    solution: _Solution
    is_interrupted: bool


class Search(ObservableState):
    """The searches of `problem`. Each continues from the best solution so far.

    Attributes
    ----------
    best_solution : Solution or None
        The solution with the least total violation, and among those the lowest energy.
    history : SearchHistory
        The feasible improvements, including those of the running search.
    is_interrupted : bool
        Whether the last search was stopped before its time limit.
    """

    def __init__(self, workspace: Workspace, problem: LoadedFile[Any]) -> None:
        super().__init__(workspace)
        self.problem = problem
        self.runner = JobRunner(workspace)
        self.best_solution: conca.Solution | None = None
        self.history = SearchHistory()
        self.is_interrupted = False
        self._search_count = 0
        self._completed_history = SearchHistory()

    def start_search(
        self, time_limit: float, on_failure: Callable[[Exception | None], object] | None = None
    ) -> None:
        """Search for `time_limit` more seconds. `on_failure` is as in `JobRunner.start_job`."""
        seed = self.workspace.seed
        self.history = self._completed_history.copy()
        minimize = partial(
            _minimize_energy,
            self.problem.content,
            time_limit=time_limit,
            initial_state=None if self.best_solution is None else self.best_solution.state,
            seed=None if seed is None else seed + self._search_count,
            callback=partial(self.history.record_energy, self.history.elapsed_seconds),
        )
        self._search_count += 1
        self.runner.start_job("Searching", minimize, self._store_outcome, on_failure=on_failure)

    def _store_outcome(self, outcome: _SearchOutcome) -> None:
        solution = outcome.solution
        # The solution's trace has exact times, unlike the callback's periodic reports.
        history = self._completed_history
        start_seconds = history.elapsed_seconds
        if solution.feasible:
            for seconds, energy in solution.trace.tolist():
                history.record_energy(start_seconds, seconds, energy)
        history.elapsed_seconds = start_seconds + solution.seconds
        self.history = history.copy()
        self.is_interrupted = outcome.is_interrupted
        previous = self.best_solution
        if previous is None or _rank_solution(solution) <= _rank_solution(previous):
            self.best_solution = solution


class SolveState(ObservableState):
    """Starts a search of each problem that is read. An unreadable file leaves `search` as it is.

    Attributes
    ----------
    search : Search or None
        The search of the problem that was last read.
    previous_search : Search or None
        The last search of the file that preceded that of `search`.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.file_input = FileInput(workspace, _read_problem, self._handle_problem_load)
        self.time_limit: float = _DEFAULT_TIME_LIMIT
        self.search: Search | None = None
        self.previous_search: Search | None = None
        self.downloads = DownloadList(workspace)
        #: The searches of both files: one for each interpretation, which is the model's `source`.
        self._searches: list[Search] = []

    def restore_problem(self) -> None:
        """Return to the file and the reader options of `search`."""
        if self.search is not None:
            self.file_input.restore_selection(self.search.problem)

    def restore_previous_search(self) -> None:
        """Exchange `search` and `previous_search`."""
        if self.previous_search is not None:
            self._select_search(self.previous_search)
            self.restore_problem()

    def _handle_problem_load(self, problem: LoadedFile[Any]) -> None:
        search = self._find_search(problem)
        if search is None:
            search = Search(self.workspace, problem)
            self._searches.append(search)
        search.problem = problem
        if search.best_solution is None and search.runner.job is None:
            search.start_search(self.time_limit, partial(self._reject_search, search, self.search))
        self._select_search(search)

    def _reject_search(
        self, search: Search, replaced_search: Search | None, error: Exception | None
    ) -> None:
        """Return to `replaced_search` if `minimize` rejected the problem, which was readable."""
        if error is not None and self.search is search:
            self.search = replaced_search
            if self.previous_search is replaced_search:
                self.previous_search = None
            self.file_input.report_error(format_exception_message(error))

    def _find_search(self, problem: LoadedFile[Any]) -> Search | None:
        for search in self._searches:
            is_same_file = search.problem.file is problem.file
            if is_same_file and search.problem.content.source == problem.content.source:
                return search
        return None

    def _select_search(self, search: Search) -> None:
        """Show `search`, and stop the one that it replaces, which keeps its best solution."""
        replaced_search = self.search
        self.search = search
        if replaced_search is None or replaced_search is search:
            return
        replaced_search.runner.cancel_job()
        if replaced_search.problem.file is not search.problem.file:
            self.previous_search = replaced_search
            files = (replaced_search.problem.file, search.problem.file)
            self._searches = [other for other in self._searches if other.problem.file in files]


def _minimize_energy(model: Any, **options: Any) -> _SearchOutcome:
    try:
        return _SearchOutcome(conca.minimize(model, **options), is_interrupted=False)
    except conca.Interrupted as interruption:
        return _SearchOutcome(interruption.solution, is_interrupted=True)


def _rank_solution(solution: conca.Solution) -> tuple[float, float]:
    """Return a key that is lower for a better solution."""
    total_violation = 0.0 if solution.feasible else sum(solution.violations.values())
    return total_violation, solution.energy


def _read_problem(file: NamedFile, options: ReaderOptions) -> Any:
    try:
        return conca.read_problem(file.path, **options)
    except ValueError as error:
        table = _read_data_table(file)
        if table is None:
            raise
        message = f"{file.name} looks like a table of data: open it in the Table view."
        if file.format_suffix in _MATRIX_SUFFIXES and _has_numeric_cells(table):
            message += f" It cannot be read as a matrix ({error})."
        raise ValueError(message) from error


def _read_data_table(file: NamedFile) -> pd.DataFrame | None:
    """Return the table in `file`, or None if it is unreadable or is a square numeric matrix."""
    if file.format_suffix not in _TABLE_SUFFIXES:
        return None
    try:
        table = conca.read_table(file.path)
    except ValueError:
        return None
    row_count, column_count = table.shape
    is_square = column_count - row_count in (0, 1)  # The first column may label the rows.
    is_matrix = is_square and _has_numeric_cells(table)
    return None if column_count == 1 or is_matrix else table


def _has_numeric_cells(table: pd.DataFrame) -> bool:
    """Return whether every column of `table` after the first is numeric."""
    return all(map(pd.api.types.is_numeric_dtype, table.dtypes.iloc[1:]))
