"""Summaries of a fitted table that take a pass over its rows, independent of the UI."""

from collections.abc import Hashable
from typing import NamedTuple

from conca.lab.views.table.observed_values import ParsedTable
from conca.lab.views.table.view_model import TableViewModel

_ANOMALY_COUNT = 8
_SYNTHETIC_ROW_COUNT = 2000


class ColumnImputation(NamedTuple):
    """What `TableModel.fill` does with the missing cells of one column."""

    name: Hashable
    filled_count: int
    skipped_count: int
    skip_explanation: str
    #: Whether the column can be requested in the parameter `columns`.
    is_fillable: bool


class AnomalousRow(NamedTuple):
    """A row of the training table, and the cell that is most likely to be erroneous."""

    row_index: int
    column: Hashable
    value: str
    expected_value: str


class Diagnostics(NamedTuple):
    """The most anomalous rows, and a synthetic sample to compare with the training table."""

    anomalous_rows: list[AnomalousRow]
    synthetic_table: ParsedTable


def plan_imputation(
    view_model: TableViewModel, columns: list[Hashable] | None
) -> list[ColumnImputation]:
    """Run `fill` for `columns`, and count the outcome in each column that has missing cells."""
    model = view_model.model
    frame = view_model.table.frame
    # With no column requested, the report counts every missing cell, including the coded ones.
    missing_report = model.report_skipped(frame, [])
    skip_report = model.report_skipped(model.fill(frame, columns), columns)
    plan = []
    for name, reason, missing_count, _ in missing_report.itertuples(index=False, name=None):
        skipped = skip_report[skip_report["column"] == name]
        skipped_count = int(skipped["count"].sum())
        plan.append(
            ColumnImputation(
                name=name,
                filled_count=missing_count - skipped_count,
                skipped_count=skipped_count,
                skip_explanation="; ".join(skipped["explanation"]),
                is_fillable=reason == "not_requested",
            )
        )
    return plan


def compute_diagnostics(view_model: TableViewModel) -> Diagnostics:
    """Rank the rows that the fit screened for anomalies, and draw synthetic rows."""
    model = view_model.model
    screened_rows = view_model.table.frame.head(model.findings_["screened"]).reset_index(drop=True)
    ranking = model.odd(screened_rows, _ANOMALY_COUNT).astype(object).dropna(subset="column")
    anomalous_rows = [
        AnomalousRow(row_index, name, model.spell(name, value), model.spell(name, expected))
        for row_index, _, name, value, expected in ranking.itertuples(name=None)
    ]
    synthetic_rows = model.sample(_SYNTHETIC_ROW_COUNT)
    return Diagnostics(anomalous_rows, ParsedTable(synthetic_rows, model.parse(synthetic_rows)))
