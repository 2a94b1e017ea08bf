"""The query form, with the prediction and the recommendations for its values."""

from collections.abc import Hashable
from functools import partial

from nicegui import html, ui

from conca.lab.components.job_panel import JobPanel
from conca.lab.components.markup import (
    format_percent,
    render_element,
    render_probability_bars,
    truncate_text,
)
from conca.lab.components.widgets import (
    MarkupView,
    add_card,
    add_multi_select,
    add_row,
    add_select,
    add_text_input,
)
from conca.lab.page import Page
from conca.lab.views.table.fields import Field
from conca.lab.views.table.query_state import INITIAL_FIELD_COUNT, QueryState


class QueryPanel:
    """Three cards that edit `query` and show its answers."""

    def __init__(self, page: Page, query: QueryState) -> None:
        self._page = page
        self._query = query
        self._fields = query.view_model.fields
        self._field_controls: dict[Hashable, ui.select | ui.input] = {}
        self._build_form_card()
        self._build_prediction_card()
        self._build_recommendation_card()
        page.watch_state(lambda: (query.form_names, query.target), self._update_form)
        page.watch_state(lambda: (query.prediction,), self._show_prediction)
        page.watch_state(lambda: (query.recommendations, query.target), self._show_recommendations)

    def _build_form_card(self) -> None:
        other_names = list(self._fields)[INITIAL_FIELD_COUNT:]
        with add_card("What do you know?", "Fill in any of these, and leave the rest empty."):
            self._form = add_row("fields query-form")
            if other_names:
                select = add_select("Add another column", other_names, with_input=True)
                select.on_value_change(lambda event: self._query.add_field(event.value))

    def _build_prediction_card(self) -> None:
        query = self._query
        with add_card("Answer"), html.div().classes("sticky"):
            target_select = add_select("Predict", list(self._fields), with_input=True)
            self._page.bind_control(target_select, lambda: query.target, query.set_target)
            self._prediction_view = MarkupView("answer")
            JobPanel(self._page, query.prediction_runner)

    def _build_recommendation_card(self) -> None:
        hint = "This is what went together in the table. It need not be the cause."
        with add_card("What to change", hint, "wide"):
            self._page.add_section(lambda: self._query.target, self._build_goal_controls)
            self._recommendation_view = MarkupView("recommendations")
            JobPanel(self._page, self._query.recommendation_runner)

    def _build_goal_controls(self, target: Hashable) -> None:
        query = self._query
        outcome_labels = list(self._fields[target].outcomes)
        if not outcome_labels:
            return
        with add_row("fields"):
            self._page.bind_control(
                add_select(f"To get {truncate_text(str(target))}", outcome_labels),
                lambda: query.outcome_label,
                query.set_outcome,
            )
            self._page.bind_control(
                add_multi_select("I can change", query.changeable_names, "any one column"),
                lambda: query.variable_names,
                query.set_variable_names,
            )

    def _update_form(self) -> None:
        """Add the missing controls, and hide that of the target."""
        for name in self._query.form_names:
            if name not in self._field_controls:
                with self._form:
                    self._field_controls[name] = self._add_field_control(name)
            self._field_controls[name].visible = name != self._query.target

    def _add_field_control(self, name: Hashable) -> ui.select | ui.input:
        field = self._fields[name]
        label = truncate_text(str(name))
        if field.is_multi_select:
            return self._add_multi_select_control(field, label)
        control: ui.select | ui.input
        if field.has_option_list:
            control = add_select(label, field.group_labels, clearable=True)
        else:
            control = add_text_input(label, placeholder=f"such as {field.example_value}")
        return self._page.bind_control(
            control, lambda: self._query.values.get(name), partial(self._query.set_value, name)
        )

    def _add_multi_select_control(self, field: Field, label: str) -> ui.select:
        query = self._query
        return self._page.bind_control(
            add_select(label, field.group_labels, [], multiple=True),
            lambda: field.split_options(query.values.get(field.name, "")),
            lambda options: query.set_value(field.name, field.option_separator.join(options)),
        )

    def _show_prediction(self) -> None:
        prediction = self._query.prediction
        if prediction is None:
            self._prediction_view.clear_markup()
            return
        estimate = render_element("b", truncate_text(prediction.headline))
        target_label = truncate_text(str(self._query.target))
        fragments = [render_element("p", f"{target_label}: ", estimate, class_="headline")]
        if prediction.extrapolation_notes:
            notes = " ".join(prediction.extrapolation_notes)
            text = f"{notes} The answer is an extrapolation."
            fragments.append(render_element("p", text, class_="note"))
        if prediction.interval_description:
            fragments.append(render_element("p", prediction.interval_description))
        bars = [(truncate_text(label), value) for label, value in prediction.distribution]
        self._prediction_view.show_markup(*fragments, render_probability_bars(bars))

    def _show_recommendations(self) -> None:
        recommendations = self._query.recommendations
        if recommendations is None:
            hint = "Choose the outcome that you want, to see what makes it likelier."
            if self._fields[self._query.target].is_multi_select:
                hint = "A column with several options in a cell cannot be the outcome."
            self._recommendation_view.show_markup(render_element("p", hint, class_="hint"))
            return
        probability = render_element("b", format_percent(recommendations.current_probability))
        caption = "These raise it:" if recommendations.changes else "No change raises it."
        self._recommendation_view.show_markup(
            render_element("p", "The chance is now ", probability, f". {caption}"),
            render_probability_bars(recommendations.changes),
        )
