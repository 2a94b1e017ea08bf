"""The gallery of stored patterns, and the drawing grid with its animated recall."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from nicegui import html, ui

from conca.lab.components.charts import Chart
from conca.lab.components.job_panel import JobPanel
from conca.lab.components.markup import format_count
from conca.lab.components.widgets import (
    MarkupView,
    add_button,
    add_card,
    add_introduction,
    add_row,
    add_select,
    add_status_label,
    set_toggle_state,
)
from conca.lab.page import Page
from conca.lab.views.memory import charts
from conca.lab.views.memory.drawing_grid import DrawingGrid
from conca.lab.views.memory.state import FLIP_COUNT, RANDOM_PATTERN_COUNT, MemoryState


class _LearningRule(NamedTuple):
    label: str
    description: str


_LEARNING_RULES = {
    "hebb": _LearningRule(
        "Hebb's rule", "It holds about 7 random patterns on these 49 cells, and few alike."
    ),
    "storkey": _LearningRule(
        "Storkey's rule", "It holds more than Hebb's rule, and bears some likeness."
    ),
    "pseudo_inverse": _LearningRule("Pseudo-inverse", "It holds up to 48 patterns, however alike."),
    "mpf": _LearningRule("Minimum probability flow", "It holds about 70 random patterns."),
    "dense": _LearningRule("Dense memory", "Its energy is exponential, and it holds any number."),
}


class MemoryView:
    """A gallery of stored patterns, and a drawing grid that holds the cue."""

    def __init__(self, page: Page) -> None:
        state = page.workspace.get_state(MemoryState)
        self._page = page
        self._state = state
        add_introduction(
            "A memory is a valley",
            "A Hopfield network digs a valley for each pattern that it stores. A damaged pattern "
            "lies on the slope, and rolls back down one cell at a time.",
        )
        self._build_gallery_card()
        self._build_recall_card()
        page.watch_state(lambda: (state.contents, state.fit), self._show_memory)
        page.watch_state(lambda: (state.status,), lambda: self._status_label.set_text(state.status))
        page.watch_state(lambda: (state.trace, state.step), self._show_energies)
        page.start_animation(state.advance_frame)

    def _build_gallery_card(self) -> None:
        state = self._state
        with add_card("Stored patterns", "Click one to put it on the drawing pad."):
            self._page.add_section(lambda: state.contents.patterns, self._build_gallery)
            self._stability_label = add_status_label()
            with add_row():
                add_button(f"Add {RANDOM_PATTERN_COUNT} random ones", state.add_random_patterns)
                add_button("Forget this one", state.remove_selected_pattern)
                self._undo_button = add_button("Undo", state.undo_change)
                add_button("Start again", state.restore_defaults)
            rule_labels = {name: rule.label for name, rule in _LEARNING_RULES.items()}
            self._page.bind_control(
                add_select("Learning rule", rule_labels),
                lambda: state.contents.rule,
                state.set_rule,
            )
            self._rule_description = ui.label().classes("hint")
            JobPanel(self._page, state.loading_runner)
            JobPanel(self._page, state.fit_runner)

    def _build_gallery(self, patterns: Mapping[str, np.ndarray]) -> None:
        state = self._state
        buttons = {}
        with html.div().classes("gallery"):
            for name, pattern in patterns.items():
                with html.button().on("click", partial(state.select_pattern, name), []) as button:
                    MarkupView().show_markup(charts.render_thumbnail(pattern), name)
                buttons[name] = button

        def show_selection() -> None:
            for name, button in buttons.items():
                set_toggle_state(button, name == state.selected_name)

        def show_stability() -> None:
            for name, button in buttons.items():
                is_unstable = state.fit is not None and name in state.fit.unstable_names
                button.classes(replace="unstable" if is_unstable else "")
                button.props["aria-label"] = f"{name}, not held" if is_unstable else name

        self._page.watch_state(lambda: (state.selected_name,), show_selection)
        self._page.watch_state(lambda: (state.fit,), show_stability)

    def _build_recall_card(self) -> None:
        state = self._state
        with add_card("Drawing pad", "Draw on it, or damage what is there. Then let it roll."):
            with html.div().classes("side-by-side"):
                DrawingGrid(self._page, state)
                with add_row("vertical"):
                    add_button("Repair", state.start_recall, primary=True)
                    add_button(f"Flip {FLIP_COUNT} cells", state.flip_random_cells)
                    add_button("Hide the bottom", state.mask_bottom_rows)
                    add_button("Clear", state.clear_cue)
                    add_button("Store this drawing", state.store_drawing)
            self._status_label = add_status_label()
            JobPanel(self._page, state.recall_runner)
            self._energy_chart = Chart("The energy at each step of the repair", 180)

    def _show_memory(self) -> None:
        state = self._state
        self._undo_button.enabled = bool(state.undo_stack)
        self._rule_description.text = _LEARNING_RULES[state.contents.rule].description
        if state.fit is None:
            self._stability_label.text = "" if state.contents.patterns else "Nothing is stored."
            return
        stable_count = state.fit.pattern_count - len(state.fit.unstable_names)
        text = f"It holds {stable_count} of {format_count(state.fit.pattern_count, 'pattern')}."
        if state.fit.unstable_names:
            text += " The red ones are not valleys."
        self._stability_label.text = text

    def _show_energies(self) -> None:
        trace = self._state.trace
        energies = np.empty(0) if trace is None else trace.energies
        charts.show_energies(self._energy_chart, energies, self._state.step)
