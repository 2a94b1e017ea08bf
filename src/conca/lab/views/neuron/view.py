"""An animated replay of the neuron's training, and its prediction for the query row."""

import numpy as np
from nicegui import html, ui

from conca.lab.components.charts import Chart
from conca.lab.components.job_panel import JobPanel
from conca.lab.components.markup import format_percent, render_element, render_legend, render_list
from conca.lab.components.widgets import (
    MarkupView,
    add_button,
    add_card,
    add_introduction,
    add_row,
    add_select,
)
from conca.lab.page import Page
from conca.lab.views.neuron import charts
from conca.lab.views.neuron.data_editor import DataEditor
from conca.lab.views.neuron.state import NeuronState
from conca.lab.views.neuron.view_model import TrainingHistory
from conca.utils.numerics import sigmoid

_RULE_LABELS = {
    "classroom": "Classroom: 1,000 small steps",
    "log_loss": "Log loss: a few careful ones",
}
_LEGEND_ENTRIES = (("accent", "tonight"), ("outlined", "past evenings, as they turned out"))
# The sigmoid chart spans at least this many logits on each side of 0.
_MIN_LOGIT_LIMIT = 6.0


class NeuronView:
    """A data editor, and charts of a neuron that is retrained after each edit."""

    def __init__(self, page: Page) -> None:
        state = page.workspace.get_state(NeuronState)
        self._page = page
        self._state = state
        add_introduction(
            "Will a friend come out tonight?",
            "One neuron gives each fact a weight and adds up the weights of those that hold. "
            "The larger the sum, the likelier a yes. It learns the weights from past evenings.",
        )
        with add_card("Past evenings", "Click a cell to change it, and the neuron learns again."):
            self._editor = DataEditor(page, state)
        with html.div().classes("stack"):
            self._build_neuron_card()
            with add_card("Tonight's answer"):
                self._headline = MarkupView("answer")
                self._sigmoid_chart = Chart("The sigmoid, which turns the sum into a chance", 220)
                MarkupView().show_markup(render_legend(_LEGEND_ENTRIES))
        with add_card("What it has learned"):
            self._description_list = MarkupView()
        page.watch_state(lambda: (state.history, state.step_index, state.query), self._show_step)
        page.start_animation(state.advance_frame)

    def _build_neuron_card(self) -> None:
        page = self._page
        state = self._state
        with add_card("The neuron"):
            JobPanel(page, state.runner)
            self._diagram = MarkupView("diagram")
            with html.div().classes("slider"):
                html.span("Step")
                slider = ui.slider(min=0, max=1, value=0).props("aria-label=Step")
                self._step_label = ui.label()
            with add_row():
                rule_select = add_select("Learning rule", _RULE_LABELS)
                page.bind_control(rule_select, lambda: state.rule, state.set_rule)
                add_button("Watch it learn", state.start_training)

        def update_slider_range() -> None:
            if state.history is not None:
                # The old value must go first, or a shorter range would clamp it as if by the user.
                slider.value = state.step_index
                slider.max = max(1, len(state.history.steps) - 1)

        page.watch_state(lambda: (state.history,), update_slider_range)
        page.bind_control(slider, lambda: state.step_index, state.select_step)

    def _show_step(self) -> None:
        history = self._state.history
        self._sigmoid_chart.visible = history is not None
        if history is None:
            self._editor.show_probabilities(np.empty(0), None)
            for view in self._diagram, self._headline, self._description_list:
                view.clear_markup()
            return
        step_index = min(self._state.step_index, len(history.steps) - 1)
        weights = history.weights[step_index]
        query = history.append_bias_input(self._state.query)
        max_abs_weight = max(1.0, np.abs(history.weights).max())
        self._step_label.text = f"{history.steps[step_index]:,}"
        self._diagram.show_markup(
            charts.render_network(history.input_names, query, weights, max_abs_weight)
        )
        sentences = (f"{description.capitalize()}." for description in history.weight_descriptions)
        self._description_list.show_markup(render_list(sentences))
        self._show_predictions(history, query, weights)

    def _show_predictions(
        self, history: TrainingHistory, query: np.ndarray, weights: np.ndarray
    ) -> None:
        training_inputs = history.append_bias_input(history.features)
        training_logits = training_inputs @ weights
        # The axis covers the logits of all steps, so that it stays fixed during the replay.
        all_logits = history.weights @ np.vstack([training_inputs, query]).T
        max_abs_logit = max(_MIN_LOGIT_LIMIT, np.abs(all_logits).max())
        query_logit = float(query @ weights)
        probability = float(sigmoid(query_logit))
        answer = render_element("b", "Yes" if probability > 0.5 else "No")
        detail = f" (a yes: {format_percent(probability)})"
        self._headline.show_markup(render_element("p", answer, detail, class_="headline"))
        self._editor.show_probabilities(np.asarray(sigmoid(training_logits)), probability)
        charts.show_sigmoid(
            self._sigmoid_chart, query_logit, training_logits, history.targets, max_abs_logit
        )
