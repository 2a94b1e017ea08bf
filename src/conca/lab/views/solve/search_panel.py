"""The card that charts a search's progress and provides its best solution as a file."""

import heapq
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from markupsafe import Markup
lazy import pandas as pd

import conca
from conca.lab.components.charts import Chart
from conca.lab.components.job_panel import JobPanel, add_download_panels
from conca.lab.components.markup import format_count, format_number, render_element, render_table
from conca.lab.components.widgets import MarkupView, add_button, add_card, add_row
from conca.lab.page import Page
from conca.lab.views.solve.charts import show_convergence
from conca.lab.views.solve.state import Search, SearchHistory, SolveState

# These formats store a matrix without the direction of optimization.
_FORMATS_WITHOUT_SENSE = ("qbsolv", "mtx", "csv")
_MAX_VIOLATION_COUNT = 100


class SearchPanel:
    """Shows `search`, which continues within the time limit in `state`."""

    def __init__(self, page: Page, state: SolveState, search: Search) -> None:
        self._state = state
        self._search = search
        self._charted_seconds: int | None = None
        self._metadata = search.problem.content.source
        with add_card("Search", self._describe_problem()):
            self._sense_note = MarkupView()
            JobPanel(page, search.runner, cancel_label="Stop")
            self._summary_view = MarkupView("answer")
            self._chart = Chart("The best value found against time", 250)
            with add_row():
                download_csv = partial(self._download_solution, ".csv", _write_csv)
                download_json = partial(self._download_solution, ".json", _write_json)
                self._download_buttons = [
                    add_button("Answer as CSV", download_csv, primary=True),
                    add_button("As JSON", download_json),
                ]
                self._continue_button = add_button(
                    "Search again", lambda: search.start_search(state.time_limit)
                )
            add_download_panels(page, state.downloads)
        page.watch_state(lambda: (search.problem,), self._show_sense_note)
        page.watch_state(
            lambda: (search.runner.job, search.runner.progress, search.history), self._show_search
        )

    def _describe_problem(self) -> str:
        metadata = self._metadata
        problem = self._search.problem
        size = format_count(problem.content.n_variables, "variable")
        goal = f"{'Maximising' if metadata.maximize else 'Minimising'} {metadata.objective}"
        return f"{problem.file.name} is {metadata.description} with {size}. {goal}."

    def _show_sense_note(self) -> None:
        is_sense_assumed = (
            self._metadata.format in _FORMATS_WITHOUT_SENSE
            and not self._metadata.maximize
            and "maximize" not in self._search.problem.options
        )
        note = "This format does not say whether to minimise or maximise: check “Goal”."
        self._sense_note.show_markup(
            render_element("p", note, class_="note") if is_sense_assumed else ""
        )

    def _show_search(self) -> None:
        search = self._search
        solution = search.best_solution
        is_running = search.runner.job is not None
        history = search.history.copy()  # The job's thread appends concurrently.
        for button in self._download_buttons:
            button.enabled = solution is not None
        self._continue_button.enabled = not is_running
        self._chart.visible = bool(history.improvements)
        if history.improvements:
            self._show_chart(history, is_running=is_running)
        if is_running and history.improvements:
            self._summary_view.show_markup(
                self._render_headline(history.improvements[-1].energy),
                render_element("p", f"The best after {history.elapsed_seconds:.1f} s."),
            )
        elif solution is not None:
            self._summary_view.show_markup(*self._render_solution(solution))

    def _show_chart(self, history: SearchHistory, *, is_running: bool) -> None:
        """Redraw the chart, but only once a second while it competes with a search for the CPU."""
        elapsed_seconds = int(history.elapsed_seconds)
        if is_running and elapsed_seconds == self._charted_seconds:
            return
        self._charted_seconds = elapsed_seconds
        times, energies = np.array(history.improvements).T
        values = self._metadata.value(energies)
        show_convergence(
            self._chart, times, values, history.elapsed_seconds, self._metadata.objective
        )

    def _render_headline(self, energy: float) -> Markup:
        value = render_element("b", format_number(self._metadata.value(energy), ",.15g"))
        return render_element("p", f"Best {self._metadata.objective}: ", value, class_="headline")

    def _render_solution(self, solution: conca.Solution) -> list[Markup]:
        search = self._search
        ending = ", and stopped early" if search.is_interrupted else ""
        duration = f"Searched for {search.history.elapsed_seconds:.3g} s{ending}."
        if not solution.feasible:
            headline = render_element(
                "p", render_element("b", "Infeasible"), class_="headline error"
            )
            text = f"{duration} No answer that meets all constraints was found."
            return [headline, render_element("p", text), *_render_violations(solution)]
        sentences = [duration]
        if solution.optimal:
            sentences.append("It is proved best.")
        else:
            restarts = format_count(solution.restarts, "restart")
            sentences.append(f"{solution.hits} of {restarts} reached it. A better one may exist.")
        if not isinstance(search.problem.content, conca.Ising):
            sentences.append("It is feasible: it meets every hard constraint.")
        return [
            self._render_headline(solution.energy),
            render_element("p", " ".join(sentences)),
            *_render_violations(solution),
        ]

    def _download_solution(self, suffix: str, write_record: Callable[[dict, Path], None]) -> None:
        problem = self._search.problem
        solution = self._search.best_solution
        self._state.downloads.start_download(
            f"{problem.file.stem}-answer{suffix}",
            lambda path: write_record(problem.content.answer(solution), path),
        )


def _render_violations(solution: conca.Solution) -> list[Markup]:
    violations = solution.violations
    if not violations:
        return []
    largest = heapq.nlargest(_MAX_VIOLATION_COUNT, violations.items(), key=lambda item: item[1])
    rows = [(label, format_number(amount, ",.6g")) for label, amount in largest]
    caption = f"This answer violates {format_count(len(violations), 'constraint')}, largest first:"
    return [render_element("p", caption), render_table(["Constraint", "Violated by"], rows)]


def _write_json(record: dict, path: Path) -> None:
    path.write_text(json.dumps(record) + "\n")


def _write_csv(record: dict, path: Path) -> None:
    state = record["state"]
    # Unlabeled variables are numbered as in the problem file: qbsolv is zero-based.
    first_index = 0 if record["format"] == "qbsolv" else 1
    indices = range(first_index, first_index + len(state))
    labels = [str(label) for label in record.get("variables") or indices]
    conca.write_table(pd.DataFrame({"variable": labels, "value": state}), path)
