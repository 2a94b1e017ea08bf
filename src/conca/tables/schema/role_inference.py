"""Selection of a column's type from its training cells."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from conca.tables.schema.binning import ValueCounts, count_values
from conca.tables.schema.cell_parsing import TYPE_PROBE_CELL_COUNT, parse_numeric_cells
from conca.tables.schema.columns import (
    COLUMN_TYPES,
    CategoryColumn,
    CensoredColumn,
    Column,
    ColumnOptions,
    ConstantColumn,
    DateColumn,
    EmptyColumn,
    IdentifierColumn,
    IgnoredColumn,
    MultiSelectColumn,
    NumberColumn,
    OrdinalColumn,
    TextColumn,
    TimeColumn,
)
from conca.tables.schema.columns.multi_select import detect_separator
from conca.tables.schema.columns.time_of_day import is_time_of_day
from conca.tables.schema.level_order import (
    MIN_ORDINAL_LEVEL_COUNT,
    are_nominal_integers,
    is_code_name,
    is_nominal_name,
)
from conca.tables.schema.levels import (
    MAX_LEVEL_COUNT,
    MAX_LOW_CARDINALITY,
    LabelCounts,
    count_labels,
)
from conca.tables.schema.value_format import ValueFormat, format_value
lazy from conca.tables.schema.name_semantics import NameSemantics
lazy from conca.tables.schema.personal_data import (
    are_personal_integers,
    describe_personal_labels,
    is_free_text,
    remove_sensitive_labels,
)


@dataclass(frozen=True)
class RoleInferenceConfig:
    """The thresholds between column types. All values are heuristic."""

    #: Integers with at most this many distinct values are levels, such as grades or codes.
    max_integer_level_count: int = 10
    #: More labels than this, none of which repeats, are identifiers or text.
    max_unique_label_count: int = 10
    #: Labels that rarely repeat are text if their mean word count reaches this value.
    min_text_word_count: float = 2.5
    #: The number of labels from which the mean word count is estimated.
    word_count_sample_size: int = 1000
    #: An integer identifier has at least this number and this fraction of distinct values.
    min_identifier_count: int = 5
    min_identifier_distinct_fraction: float = 0.98
    #: Integers are assigned, not measured, if measurements at the same density would have at
    #: least this multiple of their duplicates.
    min_duplicate_ratio: float = 8
    #: Labels repeat rarely above this ratio of distinct labels to cells. Product codes have the
    #: second ratio.
    max_distinct_ratio: float = 0.5
    max_product_distinct_ratio: float = 0.8
    #: Integers under a name such as "store" are codes up to this ratio of distinct values to cells.
    max_entity_distinct_ratio: float = 0.1
    #: If all of them are at least this large, the ratio is `max_distinct_ratio`.
    min_entity_code: int = 1000
    #: An integer that occurs once is an amount and not a level above both this value and this
    #: multiple of the largest repeated integer.
    min_extreme_value: float = 1000
    min_extreme_ratio: float = 10
    #: The fraction of the distinct labels that must be times of day.
    min_time_fraction: float = 0.9


ROLE_INFERENCE = RoleInferenceConfig()

_IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?i:(^|[^a-z])(id|key|index|code|codice|uuid|no|nr|row|unnamed)([^a-z]|$))|[a-z](ID|Id)$"
)
_ID_SUFFIX_PATTERN = re.compile(r"(?i)id$")
_QUANTITY_NAME_PATTERN = re.compile(r"(?i)^(x\d*|t|n)$|year|day|week|month|time|age|step|hour")


def infer_column(cells: pd.Series, role: str | None, options: ColumnOptions) -> Column:
    """Create the column for training `cells`, with the requested `role` or an inferred one."""
    if role is None and _has_nested_cells(cells):
        note = "lists, mappings or bytes"
        missing_rate = float(cells.isna().mean())
        return IgnoredColumn(
            name=cells.name, dtype=str(cells.dtype), note=note, missing_rate=missing_rate
        )
    is_categorical = isinstance(cells.dtype, pd.CategoricalDtype)
    may_be_censored = role == NumberColumn.role or (role is None and not is_categorical)
    if may_be_censored and cells.dtype.kind == "O":
        column = CensoredColumn.detect_column(cells, options)
        if column is not None and (role is not None or not _is_integer_scale(column)):
            return column
    if role is not None:
        return COLUMN_TYPES[role].from_cells(cells, options)
    if options.value_format is None:
        return _infer_label_column(cells, options)
    return _infer_numeric_column(cells, options.value_format, options)


def _has_nested_cells(cells: pd.Series) -> bool:
    """Test whether the first cells include a container or bytes."""
    if cells.dtype.kind != "O" or isinstance(cells.dtype, pd.StringDtype):
        return False
    return any(
        isinstance(cell, list | dict | set | bytes | np.ndarray)
        for cell in cells.dropna().iloc[:TYPE_PROBE_CELL_COUNT]
    )


def _is_integer_scale(column: CensoredColumn) -> bool:
    """Test whether the values are a few integers with an open end, such as 1, 2, 3 and ">3"."""
    return column.step >= 1 and column.value_state_count <= ROLE_INFERENCE.max_integer_level_count


def _infer_numeric_column(
    cells: pd.Series, value_format: ValueFormat, options: ColumnOptions
) -> Column:
    """Infer the type of `cells` that `value_format` parses: levels, an identifier or bins."""
    value_counts = count_values(parse_numeric_cells(cells, value_format))
    values = value_counts.values
    if len(values) == 0 or (len(values) == 1 and not value_format.date):
        return _infer_label_column(cells, options)
    if value_format.date:
        return DateColumn.from_values(cells, value_counts, value_format, options)
    if cells.dtype.kind != "m" and np.array_equal(values, np.round(values)):
        column = _infer_integer_column(cells, value_counts, options)
        if column is not None:
            return column
    return NumberColumn.from_values(cells, value_counts, value_format, options)


def _infer_integer_column(
    cells: pd.Series, value_counts: ValueCounts, options: ColumnOptions
) -> Column | None:
    """Create an identifier, a category or an ordinal column, or return None for a quantity."""
    name = cells.name
    # The columns of an unnamed array are all features.
    if isinstance(name, str) and not options.is_target:
        if _is_row_identifier(name, value_counts, options):
            return IdentifierColumn.from_description(cells, "a different number in each row")
        if are_personal_integers(name, value_counts):
            return IdentifierColumn.from_description(cells, "identifies a person or an account")
    if _has_few_levels(value_counts) and not _has_extreme_singleton(value_counts):
        column = _create_level_column(cells, count_labels(cells), options)
        if are_nominal_integers(name, value_counts.values):
            return column
        return _order_levels(column, cells)
    if (is_code_name(name) or _are_entity_codes(name, value_counts)) and not options.is_target:
        return _infer_label_column(cells, options, is_nominal=True)
    return None


def _are_entity_codes(name: Hashable, value_counts: ValueCounts) -> bool:
    """Test whether `name` is a kind of entity, and its integers repeat as its codes would."""
    config = ROLE_INFERENCE
    is_long = value_counts.values[0] >= config.min_entity_code
    max_ratio = config.max_distinct_ratio if is_long else config.max_entity_distinct_ratio
    has_repeats = len(value_counts.values) <= max_ratio * value_counts.total_count
    return has_repeats and is_nominal_name(name, has_long_values=is_long)


def _has_few_levels(value_counts: ValueCounts) -> bool:
    """Test whether integers are binary, or have few distinct values that repeat on average."""
    distinct_count = len(value_counts.values)
    max_level_count = min(ROLE_INFERENCE.max_integer_level_count, value_counts.total_count / 2)
    return distinct_count == 2 or distinct_count <= max_level_count


def _has_extreme_singleton(value_counts: ValueCounts) -> bool:
    """Test whether a large value occurs once beside levels. A level would disclose it."""
    config = ROLE_INFERENCE
    magnitudes = np.abs(value_counts.values)
    is_repeated = value_counts.counts > 1
    if not is_repeated.any():
        return False
    limit = max(config.min_extreme_value, config.min_extreme_ratio * magnitudes[is_repeated].max())
    return bool(magnitudes.max() > limit)


def _is_row_identifier(name: str, value_counts: ValueCounts, options: ColumnOptions) -> bool:
    """Test whether the integers of the column `name` only label the rows."""
    distinct_count = len(value_counts.values)
    min_distinct_count = max(
        ROLE_INFERENCE.min_identifier_count,
        ROLE_INFERENCE.min_identifier_distinct_fraction * value_counts.total_count,
    )
    if distinct_count < min_distinct_count:
        return False
    median_spacing = np.median(np.diff(value_counts.values))
    expected_duplicate_count = distinct_count / (3 * median_spacing)
    duplicate_count = value_counts.total_count - distinct_count
    is_assigned = expected_duplicate_count >= ROLE_INFERENCE.min_duplicate_ratio * (
        1 + duplicate_count
    )
    if _IDENTIFIER_NAME_PATTERN.search(name):
        return is_assigned or median_spacing == 1 or bool(_ID_SUFFIX_PATTERN.search(name))
    return options.is_first_column and is_assigned and not _QUANTITY_NAME_PATTERN.search(name)


def _infer_label_column(
    cells: pd.Series, options: ColumnOptions, *, is_nominal: bool = False
) -> Column:
    """Infer the type of `cells` that are labels. If `is_nominal`, their order is not examined."""
    label_counts = count_labels(cells)
    if not label_counts.labels:
        return EmptyColumn.from_cells(cells, options)
    is_ordered = isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.ordered
    if not is_ordered and _has_times_of_day(label_counts):
        return TimeColumn.from_cells(cells, options)
    description = None if options.is_target else describe_personal_labels(cells.name, label_counts)
    if description is not None:
        return IdentifierColumn.from_description(cells, description)
    if is_ordered or options.is_target:
        return _order_levels(CategoryColumn.from_cells(cells, options), cells)
    if detect_separator(label_counts) is not None:
        return MultiSelectColumn.from_cells(cells, options)
    if _has_mostly_unique_labels(cells.name, label_counts):
        return _create_unique_label_column(cells, label_counts)
    retained_counts = remove_sensitive_labels(cells.name, label_counts)
    is_text = options.value_format is None and is_free_text(cells.name, label_counts, len(cells))
    if is_text or not retained_counts.labels:
        return _create_text_column(cells, label_counts)
    column = _create_level_column(cells, retained_counts, options)
    omitted_count = len(label_counts.labels) - len(retained_counts.labels)
    if omitted_count > 0 and isinstance(column, CategoryColumn):
        column = replace(
            column,
            note=f"{column.note}; {omitted_count:,} write-in answers are not stored",
            missing_rate=1 - sum(label_counts.counts) / len(cells),
            has_omitted_labels=True,
        )
    return column if is_nominal else _order_levels(column, cells)


def _create_level_column(
    cells: pd.Series, label_counts: LabelCounts, options: ColumnOptions
) -> Column:
    """Create a category, or a constant if all `cells` have the same level."""
    column = CategoryColumn.from_labels(cells, label_counts, options)
    if len(column.levels) > 1 or column.missing_rate > 0 or options.is_target:
        return column
    [value] = column.levels
    note = f"always {format_value(value)}"
    return ConstantColumn(
        name=cells.name, dtype=column.dtype, note=note, missing_rate=0.0, value=value
    )


def _order_levels(column: Column, cells: pd.Series) -> Column:
    """Convert a category to an ordinal column if its levels have an order."""
    if not isinstance(column, CategoryColumn):
        return column
    has_ordered_dtype = isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.ordered
    # Numbers that are labels, such as "00100", are codes.
    are_codes = column.value_format is None and all(
        format_value(level).isdecimal() for level in column.levels
    )
    if not has_ordered_dtype and (are_codes or len(column.levels) < MIN_ORDINAL_LEVEL_COUNT):
        return column
    return OrdinalColumn.from_category(column, cells) or column


def _has_times_of_day(label_counts: LabelCounts) -> bool:
    """Test whether the labels are times of day, and too many to be time slots."""
    if label_counts.distinct_count <= ROLE_INFERENCE.max_unique_label_count:
        return False
    probes = label_counts.labels[:TYPE_PROBE_CELL_COUNT]
    return bool(np.mean(list(map(is_time_of_day, probes))) >= ROLE_INFERENCE.min_time_fraction)


def _has_mostly_unique_labels(name: Hashable, label_counts: LabelCounts) -> bool:
    """Test whether the labels of the column `name` are too rare or too many to be levels."""
    config = ROLE_INFERENCE
    distinct_count = label_counts.distinct_count
    cell_count = sum(label_counts.counts)
    if distinct_count == cell_count:
        return cell_count > config.max_unique_label_count
    is_product = NameSemantics.from_name(name).is_product
    ratio = config.max_product_distinct_ratio if is_product else config.max_distinct_ratio
    return distinct_count > min(max(MAX_LOW_CARDINALITY, ratio * cell_count), MAX_LEVEL_COUNT)


def _create_unique_label_column(cells: pd.Series, label_counts: LabelCounts) -> Column:
    """Create a text column if the labels have several words, and else an identifier column."""
    sampled_labels = label_counts.labels[: ROLE_INFERENCE.word_count_sample_size]
    mean_word_count = np.mean([len(format_value(label).split()) for label in sampled_labels])
    text_column = _create_text_column(cells, label_counts)
    if mean_word_count >= ROLE_INFERENCE.min_text_word_count:
        return text_column
    return IdentifierColumn.from_description(cells, text_column.note)


def _create_text_column(cells: pd.Series, label_counts: LabelCounts) -> TextColumn:
    cell_count = sum(label_counts.counts)
    return TextColumn(
        name=cells.name,
        dtype=str(cells.dtype),
        note=f"{label_counts.distinct_count:,} different values in {cell_count:,} cells",
        missing_rate=1 - cell_count / len(cells),
    )
