"""Inference of a table's schema from its training rows."""

import bisect
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from conca.runtime.progress import track_items
from conca.tables.schema.applicability_search import find_applicability_rules
from conca.tables.schema.binning import ValueCounts, count_values
from conca.tables.schema.cell_parsing import (
    INTEGER_DATE_FORMAT,
    INTEGER_NULL_DATES,
    detect_cell_format,
    has_integer_dates,
    parse_numeric_cells,
)
from conca.tables.schema.code_detection import (
    detect_number_codes,
    detect_text_codes,
    is_zero_a_code,
)
from conca.tables.schema.column_names import ColumnNames
from conca.tables.schema.columns import (
    SELECTABLE_ROLES,
    BinnedColumn,
    CategoryColumn,
    Column,
    ColumnOptions,
    DateColumn,
    IgnoredColumn,
    ModeledColumn,
)
from conca.tables.schema.date_codes import detect_date_codes
from conca.tables.schema.derivation_search import create_option_columns, find_derived_columns
from conca.tables.schema.missing_codes import MissingCodes
from conca.tables.schema.role_inference import infer_column
from conca.tables.schema.subject_columns import rebin_subject_columns
from conca.tables.schema.table_schema import TableSchema
from conca.tables.schema.value_format import ValueFormat, to_dates
from conca.utils.exceptions import ParameterError
from conca.utils.validation import check_choice

MAX_COLUMN_COUNT = 1000
#: Above this number of states in all columns together, bins and levels are coarsened.
MAX_TOTAL_STATE_COUNT = 8000

# The range of `ColumnOptions.max_state_count`: its initial value, and where coarsening stops.
_MAX_COLUMN_STATE_COUNT = 250
_MIN_COLUMN_STATE_COUNT = 4


@dataclass(frozen=True)
class SchemaHints:
    """What the user and the source file say about some columns. The keys are column names."""

    roles: Mapping[Any, str] = field(default_factory=dict)
    #: The declared missing-value codes: one or several. An empty list disables detection.
    missing_values: Mapping[Any, Any] = field(default_factory=dict)
    value_formats: Mapping[Any, ValueFormat] = field(default_factory=dict)
    #: The name of a column that must be modeled, or None.
    target: object = None


def infer_schema(frame: pd.DataFrame, hints: SchemaHints | None = None) -> TableSchema:
    """Infer the type of each column of the training `frame`, and the options of multi-selects."""
    _check_training_frame(frame)
    hints = _resolve_hints(hints or SchemaHints(), ColumnNames(frame.columns.tolist()))
    column_count = frame.shape[1] - list(hints.roles.values()).count(IgnoredColumn.role)
    if column_count > MAX_COLUMN_COUNT:
        raise ValueError(
            f"the table has {column_count:,} columns, above the limit of {MAX_COLUMN_COUNT:,}: "
            "drop some, or give them the role 'ignore'"
        )
    hints = _add_text_codes(frame, hints)
    value_formats = {
        name: hints.value_formats.get(name) or detect_cell_format(cells)
        for name, cells in frame.items()
        if hints.roles.get(name) != IgnoredColumn.role
    }
    hints = replace(
        hints,
        value_formats={
            name: value_format for name, value_format in value_formats.items() if value_format
        },
    )
    hints = _add_integer_dates(frame, hints)
    missing_codes = _find_missing_codes(frame, hints)

    max_state_count = _MAX_COLUMN_STATE_COUNT
    while True:
        columns = _infer_columns(frame, hints, missing_codes, max_state_count)
        state_counts = np.array([_get_reserved_state_count(column) for column in columns])
        if state_counts.sum() <= MAX_TOTAL_STATE_COUNT or max_state_count < _MIN_COLUMN_STATE_COUNT:
            break
        max_state_count = _reduce_max_state_count(state_counts, max_state_count)

    columns = rebin_subject_columns(frame, columns, max_state_count)
    for column in columns:
        if isinstance(column, BinnedColumn):
            column.detects_unseen_codes = _permits_detection(frame, hints, column.name)
    modeled_columns = [column for column in columns if isinstance(column, ModeledColumn)]
    if not modeled_columns:
        raise ValueError(
            f"none of the table's {len(columns):,} columns can be modelled, because each is empty, "
            "constant, text or an identifier: give one the role 'category' or 'number'"
        )
    return TableSchema([*columns, *create_option_columns(modeled_columns)])


def extend_schema(
    schema: TableSchema, frame: pd.DataFrame, target_index: int | None
) -> TableSchema:
    """Add what relates the columns of the training `frame`: derived columns and applicability."""
    table_columns = [column for column in schema.modeled_columns if column.derivation is None]
    values = schema.parse_rows(frame, unseen_policy="ignore").values[:, : len(table_columns)]
    for index, rules in find_applicability_rules(table_columns, values).items():
        table_columns[index].applicability_rules = rules
        table_columns[index].note += f"; not applicable if {rules[0].description}"
    options = ColumnOptions(_MAX_COLUMN_STATE_COUNT)
    derived_columns = find_derived_columns(table_columns, values, target_index, options)
    return TableSchema([*schema.columns.values(), *schema.derived_columns, *derived_columns])


def _resolve_hints(hints: SchemaHints, names: ColumnNames) -> SchemaHints:
    """Validate `hints`, and replace their names by the matching `names`."""
    if not isinstance(hints.missing_values, Mapping):
        raise ParameterError(
            "missing_values",
            f"must be a mapping such as {{'age': [-999]}}, got {hints.missing_values!r}",
        )
    return replace(
        hints,
        roles={
            names.resolve_name(name): check_choice("roles", role, SELECTABLE_ROLES)
            for name, role in hints.roles.items()
        },
        missing_values={
            names.resolve_name(name): list_codes(codes)
            for name, codes in hints.missing_values.items()
        },
        target=None if hints.target is None else names.resolve_name(hints.target),
    )


def list_codes(codes: Any) -> list[Any]:
    """Convert one value of the parameter `missing_values` to a list."""
    return list(codes) if pd.api.types.is_list_like(codes) else [codes]


def _add_text_codes(frame: pd.DataFrame, hints: SchemaHints) -> SchemaHints:
    """Declare the nonresponse labels of each numeric column for which `hints` declares no codes."""
    text_codes = {
        name: codes
        for name, cells in frame.items()
        if hints.roles.get(name) not in (IgnoredColumn.role, CategoryColumn.role)
        and (codes := detect_text_codes(cells))
    }
    return replace(hints, missing_values={**text_codes, **hints.missing_values})


def _add_integer_dates(frame: pd.DataFrame, hints: SchemaHints) -> SchemaHints:
    """Declare the format and the null dates of each named column of dates such as 20240131."""
    value_formats = dict(hints.value_formats)
    missing_values = dict(hints.missing_values)
    for name, cells in frame.items():
        may_be_date = isinstance(name, str) and hints.roles.get(name) in (None, DateColumn.role)
        if may_be_date and has_integer_dates(cells):
            value_formats[name] = INTEGER_DATE_FORMAT
            if null_dates := [code for code in INTEGER_NULL_DATES if (cells == code).any()]:
                missing_values.setdefault(name, null_dates)
    return replace(hints, value_formats=value_formats, missing_values=missing_values)


def _permits_detection(frame: pd.DataFrame, hints: SchemaHints, name: Hashable) -> bool:
    """Test whether the numbers or dates of the column `name` are searched for codes."""
    is_exempt = hints.missing_values.get(name) == [] or frame[name].dtype.kind in "bm"
    return not is_exempt and hints.roles.get(name) != CategoryColumn.role


def _find_missing_codes(frame: pd.DataFrame, hints: SchemaHints) -> dict[Hashable, MissingCodes]:
    """Count the declared codes, and those that are detected in number and date columns."""
    results = {
        name: MissingCodes.from_cells(
            frame[name], codes, hints.value_formats.get(name, ValueFormat())
        )
        for name, codes in hints.missing_values.items()
        if codes
    }
    counts_by_name = {}
    for name, value_format in hints.value_formats.items():
        if _permits_detection(frame, hints, name):
            cells = results[name].remove_codes(frame[name]) if name in results else frame[name]
            counts_by_name[name] = count_values(parse_numeric_cells(cells, value_format))

    for name, codes in _detect_codes(frame, counts_by_name, hints.value_formats).items():
        if not codes:
            continue
        is_date = bool(hints.value_formats[name].date)
        detected_codes = to_dates(np.array(codes)).tolist() if is_date else codes
        results[name] = MissingCodes.from_cells(
            frame[name],
            [*hints.missing_values.get(name, []), *detected_codes],
            hints.value_formats[name],
            never_count=_count_never_codes(counts_by_name[name], codes, is_date=is_date),
        )
    return results


def _count_never_codes(value_counts: ValueCounts, codes: list[float], *, is_date: bool) -> int:
    """Count the `codes` above all other values if they mean "never", and else return 0."""
    values, counts = value_counts
    is_high = values > values[~np.isin(values, codes)].max()
    # A high code in most rows, such as 999 days since an event, is not a failed measurement.
    means_never = is_date or 2 * counts[is_high].sum() > counts.sum()
    return int(np.count_nonzero(is_high)) if means_never else 0


def _detect_codes(
    frame: pd.DataFrame,
    counts_by_name: Mapping[Hashable, ValueCounts],
    value_formats: Mapping[Hashable, ValueFormat],
) -> dict[Hashable, list[float]]:
    """Detect the codes in `counts_by_name`, for columns of `frame`, in ascending order."""
    date_names = [name for name in counts_by_name if value_formats[name].date]
    codes_by_name = detect_number_codes(
        {name: counts for name, counts in counts_by_name.items() if name not in date_names}
    )
    for name, codes in codes_by_name.items():
        values, counts = counts_by_name[name]
        is_retained = ~np.isin(values, codes)
        retained_counts = ValueCounts(values[is_retained], counts[is_retained])
        if is_zero_a_code(frame, name, retained_counts, value_formats[name]):
            bisect.insort(codes, 0.0)
    return codes_by_name | {name: detect_date_codes(counts_by_name[name]) for name in date_names}


def _infer_columns(
    frame: pd.DataFrame,
    hints: SchemaHints,
    missing_codes: Mapping[Hashable, MissingCodes],
    max_state_count: int,
) -> list[Column]:
    """Infer each column of `frame` from its cells other than `missing_codes`."""
    columns = []
    with track_items("studying the columns", frame.columns.tolist()) as names:
        for position, name in enumerate(names):
            cells = frame[name]
            value_format = hints.value_formats.get(name)
            codes = missing_codes.get(name)
            if codes is not None:
                cells = codes.remove_codes(cells)
                value_format = value_format or detect_cell_format(cells)
            options = ColumnOptions(
                max_state_count,
                value_format,
                is_first_column=position == 0,
                is_target=name == hints.target,
            )
            column = infer_column(cells, hints.roles.get(name), options)
            column.dtype = str(frame[name].dtype)
            if codes is not None and isinstance(column, ModeledColumn):
                column.missing_codes = codes
                column.note += f"; {codes.note}"
            columns.append(column)
    return columns


def _check_training_frame(frame: pd.DataFrame) -> None:
    """Raise a ValueError if `frame` has too few rows, or a name that JSON cannot store."""
    if len(frame) < 2:
        raise ValueError(f"the table has a row count of {len(frame)}, expected at least 2 rows")
    for name in frame.columns.tolist():
        if not isinstance(name, str | int):
            raise ValueError(
                f"column name {name!r} has type {type(name).__name__}, expected str or int: "
                "flatten or rename the columns"
            )


def _get_reserved_state_count(column: Column) -> int:
    """Return the number of value states of `column`, plus one for a possible missing state."""
    return column.value_state_count + 1 if isinstance(column, ModeledColumn) else 1


def _reduce_max_state_count(state_counts: np.ndarray, max_state_count: int) -> int:
    """Lower the cap per column until the capped `state_counts` fit `MAX_TOTAL_STATE_COUNT`."""
    # A column can exceed the cap by two states: the one of its rare levels, and the missing state.
    while np.minimum(state_counts, max_state_count + 2).sum() > MAX_TOTAL_STATE_COUNT:
        max_state_count -= 1
    return max_state_count - 1
