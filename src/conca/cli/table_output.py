"""Output that several table commands share."""

import math
import numbers
from collections.abc import Hashable
from pathlib import Path

from conca.cli.output import format_count, format_table
from conca.utils.formatting import format_percentage
lazy from conca.tables.estimators.base import BaseTableEstimator
lazy from conca.tables.queries.fit_summary import ColumnQuality
lazy from conca.tables.schema.columns import CategoryColumn, ModeledColumn, NumberColumn


def to_json_value(model: BaseTableEstimator, column_name: Hashable, value: object) -> float | str:
    """Convert a finite value of a numeric column to a float, and any other to the table's text."""
    is_numeric_column = isinstance(model.schema.get_column(column_name), NumberColumn)
    if is_numeric_column and isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    return model.spell(column_name, value)


def describe_fit(
    model: BaseTableEstimator, table_path: Path, qualities: list[ColumnQuality]
) -> str:
    """Describe the training table: its row count, and each column's role and validation error."""
    quality_by_name = {quality["column"]: quality for quality in qualities}
    header: list[object] = ["column", "role", "empty", "predicted (baseline)", "details"]
    rows: list[list[object]] = []
    for name, column in model.schema.columns.items():
        note = column.note
        quality_text = ""
        if not isinstance(column, ModeledColumn):
            note = f"not modelled: {note}"
        elif name in quality_by_name:
            quality_text = _format_quality(column, quality_by_name[name])
        rows.append([name, column.role, format_percentage(column.missing_rate), quality_text, note])
    used_indices = [index for index in range(len(header)) if any(row[index] != "" for row in rows)]
    table = format_table([row[index] for index in used_indices] for row in [header, *rows])
    return f"Learned {format_count(model.n_rows_, 'row')} of {table_path.name}.\n\n{table}"


def _format_quality(column: ModeledColumn, quality: ColumnQuality) -> str:
    """Format the model's error, followed by the baseline's in parentheses."""
    model_error = column.format_prediction_error(quality["error"])
    if isinstance(column, CategoryColumn):
        return f"{model_error} ({1 - quality['baseline']:.0%})"
    return f"{model_error} ({column.format_prediction_error(quality['baseline'])})"
