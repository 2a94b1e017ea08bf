"""Which missing cells `fill` imputes, and the report of those that it skips."""

import warnings
from collections.abc import Collection, Hashable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from conca.tables.distribution.constraints import to_numeric_values
from conca.tables.distribution.joint import JointDistribution
from conca.tables.schema.cell_parsing import factorize_cells
from conca.tables.schema.columns import Column, ConstantColumn, ModeledColumn
from conca.tables.schema.derivations import compose_values, list_source_indices
from conca.tables.schema.table_schema import ParsedRows, TableSchema
from conca.tables.schema.value_format import is_missing
from conca.utils.exceptions import ParameterError

#: The names of the columns to impute, or None for the default selection of cells.
type RequestedNames = Collection[Hashable] | None

#: Why cells are skipped. For an unmodeled column, the reason is its role.
type SkipReason = Literal["checkbox", "not_applicable", "never", "not_requested", "unknown_column"]

_EXPLANATION_BY_ROLE = {
    "text": "free text is never copied",
    "identifier": "an identifier is never imputed",
    "ignore": "the column is ignored",
    "empty": "the column had no values in training",
}
_NOT_REQUESTED = "the column was not requested"


class SkippedCells(NamedTuple):
    """The missing cells of one column that are skipped for one reason."""

    reason: SkipReason | str
    explanation: str
    #: Shape (row_count,).
    mask: np.ndarray


def resolve_requested_names(
    schema: TableSchema, rows: ParsedRows, columns: object
) -> RequestedNames:
    """Validate the parameter `columns`, which is None, one name or several."""
    if columns is None:
        return None
    present_names = set(map(schema.names.find_name, rows.frame.columns))
    names = []
    for name in columns if pd.api.types.is_list_like(columns) else [columns]:  # type: ignore[attr-defined]
        column = schema.get_column(name)
        if not isinstance(column, ModeledColumn | ConstantColumn):
            raise ParameterError(
                "columns",
                f"contains {column.name!r}, whose role is {column.role!r}: remove it, or fit again "
                "with the role 'category' or 'number' for it",
            )
        if column.name not in present_names:
            raise ParameterError(
                "columns", f"contains {column.name!r}, which the table lacks: add it as missing"
            )
        names.append(column.name)
    return names


def finalize_values(
    joint: JointDistribution, rows: ParsedRows, values: np.ndarray, requested_names: RequestedNames
) -> np.ndarray:
    """Copy imputed `values` with each source composed, and with NaN in the skipped cells.

    Skipping comes last, because an imputed filter column can make a cell inapplicable.
    """
    results = _compose_sources(joint, rows, values)
    skipped_masks = {
        index: [
            cells.mask
            for cells in _find_skipped_cells(column, index, rows, results, requested_names)
        ]
        for index, column in enumerate(joint.columns)
        if column.derivation is None
    }
    for index, masks in skipped_masks.items():
        for mask in masks:
            results[mask, index] = np.nan
    return results


def _compose_sources(joint: JointDistribution, rows: ParsedRows, values: np.ndarray) -> np.ndarray:
    """Make the imputed dates and multi-select values agree with their imputed derived values."""
    source_indices = list_source_indices(joint.columns)
    results = values.copy()
    results[:, source_indices] = rows.values[:, source_indices]
    for index in source_indices:
        missing_rows = np.flatnonzero(np.isnan(rows.values[:, index]))
        known_values = results[missing_rows]
        # An uncertain month would move a date far from its estimate.
        estimates = compose_values(
            joint.columns, known_values, index, values[missing_rows, index], ["month"]
        )
        numeric_values = to_numeric_values(joint.columns, known_values)
        results[missing_rows, index] = joint.clip_values(estimates, numeric_values, index)
    return results


def _find_skipped_cells(
    column: ModeledColumn,
    column_index: int,
    rows: ParsedRows,
    values: np.ndarray,
    requested_names: RequestedNames,
) -> Iterator[SkippedCells]:
    """Yield disjoint sets of skipped cells. The applicability rules are evaluated on `values`."""
    label = rows.frame_labels[column_index]
    is_pending = np.isnan(rows.values[:, column_index])
    if label is None or not is_pending.any():
        return
    if requested_names is not None:
        if column.name not in requested_names:
            yield SkippedCells("not_requested", _NOT_REQUESTED, is_pending)
        return
    if column.is_checkbox:
        explanation = f"a checkbox, in which a blank means not {column.format_state(0)}"
        yield SkippedCells("checkbox", explanation, is_pending)
        return
    for rule in column.applicability_rules:
        # A blank checkbox is evidence only if it is in the table, and is never itself imputed.
        if rows.frame_labels[rule.filter_index] is not None:
            is_matched = rule.is_matched(values if rule.intervals else rows.values)
            explanation = f"not applicable, as {rule.description}"
            yield SkippedCells("not_applicable", explanation, is_pending & is_matched)
            is_pending = is_pending & ~is_matched
    codes = column.missing_codes
    if codes is not None and codes.never_count > 0:
        is_never = codes.match_never_cells(rows.frame[label])
        yield SkippedCells("never", codes.note, is_pending & is_never)


def build_skip_report(
    schema: TableSchema, rows: ParsedRows, requested_names: RequestedNames
) -> pd.DataFrame:
    """Build the result of `TableModel.report_skipped`."""
    index_by_label = {
        label: index
        for index, label in enumerate(rows.frame_labels)
        if schema.modeled_columns[index].derivation is None
    }
    entries = []
    for label, cells in rows.frame.items():
        if label in index_by_label:
            index = index_by_label[label]
            column = schema.modeled_columns[index]
            groups = _find_skipped_cells(column, index, rows, rows.values, requested_names)
        else:
            unmodeled_column = schema.columns.get(schema.names.find_name(label))
            groups = _find_unmodeled_cells(unmodeled_column, cells, requested_names)
        for reason, explanation, mask in groups:
            if mask.any():
                entries.append((label, reason, int(mask.sum()), explanation))
    report = pd.DataFrame(entries, columns=["column", "reason", "count", "explanation"])
    return report.astype({"count": int})


def _find_unmodeled_cells(
    column: Column | None, cells: pd.Series, requested_names: RequestedNames
) -> Iterator[SkippedCells]:
    """Yield the skipped cells of an unmodeled `column`, which is None if training lacked it."""
    mask = find_blank_cells(cells)
    if column is None or isinstance(column, ModeledColumn):
        yield SkippedCells("unknown_column", "the model has no such column", mask)
    elif not isinstance(column, ConstantColumn):
        yield SkippedCells(column.role, _EXPLANATION_BY_ROLE[column.role], mask)
    elif requested_names is not None and column.name not in requested_names:
        yield SkippedCells("not_requested", _NOT_REQUESTED, mask)


def find_blank_cells(cells: pd.Series) -> np.ndarray:
    """Mark the `cells` that are missing or contain only whitespace."""
    indices, unique_cells = factorize_cells(cells)
    return np.array([*map(is_missing, unique_cells), True])[indices] | cells.isna().to_numpy()


def warn_if_inapplicable(schema: TableSchema, rows: ParsedRows, column_index: int) -> None:
    """Warn if the column to predict was blank in the training rows that are like any of `rows`."""
    column = schema.modeled_columns[column_index]
    for rule in column.applicability_rules:
        match_count = np.count_nonzero(rule.is_matched(rows.values))
        if match_count > 0 and rows.frame_labels[rule.filter_index] is not None:
            warnings.warn(
                f"column {column.name!r} is not applicable if {rule.description}, so the "
                f"prediction assumes that it has a value. Rows affected: {match_count:,}",
                stacklevel=4,
            )
            return
