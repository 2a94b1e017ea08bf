"""An editable table of binary training rows and one query row, with the prediction for each."""

from collections.abc import Callable
from functools import partial

import numpy as np
from nicegui import html, ui

from conca.lab.components.markup import format_percent, render_element
from conca.lab.components.widgets import (
    MarkupView,
    add_button,
    add_button_grid,
    add_row,
    set_toggle_state,
)
from conca.lab.page import Page
from conca.lab.views.neuron.state import MAX_ROW_COUNT, MIN_ROW_COUNT, NeuronState
from conca.lab.views.neuron.view_model import find_contradictions


class DataEditor:
    """Grids of toggle buttons that edit the training rows and the query of `state`."""

    def __init__(self, page: Page, state: NeuronState) -> None:
        self._page = page
        self._state = state
        page.add_section(lambda: len(state.training_data), self._build_grid)
        self._contradiction_note = MarkupView()
        with add_row():
            self._append_button = add_button("Add an evening", state.duplicate_last_row)
            self._undo_button = add_button("Undo", state.undo_change)
            add_button("Start again", state.restore_defaults)
        page.watch_state(lambda: (state.training_data,), self._show_data)

    def show_probabilities(
        self, training_probabilities: np.ndarray, query_probability: float | None
    ) -> None:
        """Show the probability of a yes beside each row, or nothing without a trained neuron."""
        is_current = len(training_probabilities) == len(self._probability_labels)
        for row_index, label in enumerate(self._probability_labels):
            label.text = format_percent(training_probabilities[row_index]) if is_current else ""
        self._query_label.text = (
            "" if query_probability is None else format_percent(query_probability)
        )

    def _build_grid(self, row_count: int) -> None:
        state = self._state
        column_count = len(state.column_names)
        self._cell_buttons: list[ui.element] = []
        self._probability_labels: list[ui.label] = []
        # Each row has a button per column, and one that removes it.
        with add_button_grid("Evenings", "data-editor", column_count + 1):
            for name in *state.column_names, "chance", "":
                html.b(name)
            for row_index in range(row_count):
                self._add_training_row(row_index, is_removable=row_count > MIN_ROW_COUNT)
            html.h4("Tonight")
            self._query_buttons = [
                _add_toggle(f"tonight, {name}", partial(state.toggle_query, column_index))
                for column_index, name in enumerate(state.column_names[:-1])
            ]
            html.div()
            self._query_label = ui.label().classes("probability")
        self._page.watch_state(
            lambda: (state.query,), lambda: _show_values(self._query_buttons, state.query)
        )

    def _add_training_row(self, row_index: int, *, is_removable: bool) -> None:
        state = self._state
        row_label = f"evening {row_index + 1}"
        for column_index, name in enumerate(state.column_names):
            toggle_cell = partial(state.toggle_cell, row_index, column_index)
            self._cell_buttons.append(_add_toggle(f"{row_label}, {name}", toggle_cell))
        self._cell_buttons[-1].classes("target")
        self._probability_labels.append(ui.label().classes("probability"))
        attributes = {
            "aria-label": f"remove {row_label}",
            "aria-disabled": "false" if is_removable else "true",
        }
        remove_button = html.button("×", **attributes).classes("remove")
        remove_button.on("click", partial(state.remove_row, row_index), [])

    def _show_data(self) -> None:
        data = self._state.training_data
        _show_values(self._cell_buttons, data.ravel())
        self._append_button.enabled = len(data) < MAX_ROW_COUNT
        self._undo_button.enabled = bool(self._state.undo_stack)
        groups = find_contradictions(data)
        for row_index, label in enumerate(self._probability_labels):
            if any(row_index in group for group in groups):
                label.classes("contradiction")
            else:
                label.classes(remove="contradiction")
        self._contradiction_note.show_markup(
            *(
                render_element("p", _describe_contradiction(group), class_="note")
                for group in groups
            )
        )


def _add_toggle(label: str, on_click: Callable[[], None]) -> ui.element:
    return html.button(**{"aria-label": label}).on("click", on_click, [])


def _show_values(buttons: list[ui.element], values: np.ndarray) -> None:
    for button, value in zip(buttons, values, strict=True):
        set_toggle_state(button, value)


def _describe_contradiction(row_indices: list[int]) -> str:
    *other_numbers, last_number = (str(row_index + 1) for row_index in row_indices)
    return (
        f"Evenings {', '.join(other_numbers)} and {last_number} have the same facts but different "
        "outcomes. No weights fit them all, so they share one chance in between."
    )
