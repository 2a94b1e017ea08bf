"""The cards that show the most anomalous rows, and real against synthetic distributions."""

from functools import partial

from markupsafe import Markup

from conca.lab.components.charts import Chart, create_axis, create_bars
from conca.lab.components.job_panel import JobPanel
from conca.lab.components.markup import render_element, render_legend, render_table, truncate_text
from conca.lab.components.widgets import MarkupView, add_card, add_select
from conca.lab.page import Page
from conca.lab.views.table.reports import AnomalousRow, Diagnostics
from conca.lab.views.table.state import FitResult
from conca.lab.views.table.view_model import TableViewModel

_MAX_COLUMN_COUNT = 50
_CHART_MARGINS = {"left": 120, "right": 18, "top": 4, "bottom": 44}


class DiagnosticsPanel:
    """Two cards, which are filled once `result` has its diagnostics."""

    def __init__(self, page: Page, result: FitResult) -> None:
        self._page = page
        self._result = result
        screened_count = result.view_model.model.findings_["screened"]
        hint = "The marked cell fits its row least. It may be an error, or only rare."
        if screened_count < len(result.view_model.table.frame):
            hint += f" These come from the first {screened_count:,} rows."
        with add_card("The oddest rows", hint):
            JobPanel(page, result.diagnostics_runner)
            page.add_section(lambda: result.diagnostics, self._build_anomaly_table)
        with add_card("Real and synthetic", "How often each value occurs in either kind of row."):
            column_select = add_select("Compare", list(result.view_model.fields), with_input=True)
            page.bind_attribute(column_select, result, "compared_column")
            page.add_section(lambda: result.diagnostics, self._build_comparison_chart)

    def _build_anomaly_table(self, diagnostics: Diagnostics) -> None:
        table = _render_anomalies(self._result.view_model, diagnostics.anomalous_rows)
        MarkupView("anomalies").show_markup(table)

    def _build_comparison_chart(self, diagnostics: Diagnostics) -> None:
        MarkupView().show_markup(render_legend([("primary", "real"), ("accent", "synthetic")]))
        chart = Chart("The real and the synthetic distribution", 290)
        self._page.watch_state(
            lambda: (self._result.compared_column,),
            partial(self._show_comparison, chart, diagnostics),
        )

    def _show_comparison(self, chart: Chart, diagnostics: Diagnostics) -> None:
        comparison = self._result.view_model.observed_values.compare_distributions(
            self._result.compared_column, diagnostics.synthetic_table
        )
        label_options = {"width": _CHART_MARGINS["left"] - 10, "overflow": "truncate"}
        chart.show_series(
            create_axis("% of the rows with a value"),
            create_axis(
                type="category", data=comparison.labels, inverse=True, label_options=label_options
            ),
            [
                create_bars(100 * comparison.real_frequencies, "primary"),
                create_bars(100 * comparison.synthetic_frequencies, "accent"),
            ],
            _CHART_MARGINS,
        )


def _render_anomalies(view_model: TableViewModel, anomalies: list[AnomalousRow]) -> Markup:
    """Render the rows with the suspect columns first, so that they need no scrolling."""
    model = view_model.model
    frame = view_model.table.frame
    suspect_names = [anomaly.column for anomaly in anomalies]
    names = list(dict.fromkeys([*suspect_names, *frame.columns[:_MAX_COLUMN_COUNT]]))
    rows = []
    for anomaly in anomalies:
        row = frame.iloc[[anomaly.row_index]][names].astype(object).iloc[0]
        cells = dict.fromkeys(names, "")
        cells.update({name: model.spell(name, cell) for name, cell in row.dropna().items()})
        expectation = render_element("small", f"expected {truncate_text(anomaly.expected_value)}")
        cells[anomaly.column] = render_element("mark", truncate_text(anomaly.value)) + expectation
        rows.append([anomaly.row_index + 1, *cells.values()])
    return render_table(["Row", *names], rows)
