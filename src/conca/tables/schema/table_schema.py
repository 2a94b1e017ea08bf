"""The schema of a table: its typed columns, which parse and encode rows."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from conca.tables.schema.column_names import ColumnNames, format_closest_matches
from conca.tables.schema.columns import Column, ModeledColumn
from conca.tables.schema.derivations import get_source_index
from conca.tables.schema.frames import as_frame

#: The response to a cell that its column cannot parse. The cell is always marginalized out.
#:
#: - "error": raise if such cells outnumber the column's valid cells, and else warn. Any model can
#:   meet a new rare level, whereas a majority of invalid cells indicates a mistake in the query.
#: - "warn": always warn.
#: - "ignore": neither raise nor warn.
#: - "keep": as "ignore", but do not round to the nearest level, and treat a missing-value code
#:   that was rare in training as unparsable. For anomaly detection.
type UnseenPolicy = Literal["error", "warn", "ignore", "keep"]


@dataclass
class ParsedRows:
    """A `frame` with the values of its modeled columns."""

    frame: pd.DataFrame
    #: Shape (row_count, modeled_column_count): NaN where missing, and infinity where unparsable.
    values: np.ndarray
    #: The label in `frame` of each modeled column, or None if `frame` lacks the column. A derived
    #: column has the label of its source.
    frame_labels: list[Hashable | None]


class TableSchema:
    """The typed columns of a table.

    Attributes
    ----------
    columns : dict
        Every column by name, in the order of the training table.
    modeled_columns : list of ModeledColumn
        The columns that have visible units, followed by `derived_columns`. A *column index* is an
        index into this list.
    derived_columns : list of ModeledColumn
        The modeled columns that the table does not contain.
    names : ColumnNames
        The lookup of names in queries.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self.modeled_columns = [column for column in columns if isinstance(column, ModeledColumn)]
        self.derived_columns = [column for column in self.modeled_columns if column.derivation]
        table_columns = columns[: len(columns) - len(self.derived_columns)]
        self.columns = {column.name: column for column in table_columns}
        self.names = ColumnNames(list(self.columns))
        self._index_by_name = {
            column.name: column_index
            for column_index, column in enumerate(self.modeled_columns)
            if column.derivation is None
        }

    def get_column(self, name: object) -> Column:
        """Return the column that matches `name`, or raise a ValueError."""
        return self.columns[self.names.resolve_name(name)]

    def get_column_index(self, name: object) -> int:
        """Return the index in `modeled_columns` of the column `name`, or raise a ValueError."""
        column = self.get_column(name)
        if column.name not in self._index_by_name:
            raise ValueError(
                f"column {column.name!r} is not modelled, because its role is {column.role!r} "
                f"({column.note}): fit again with the role 'category' or 'number' for it"
            )
        return self._index_by_name[column.name]

    def get_modeled_column(self, name: object) -> ModeledColumn:
        """Return the modeled column that matches `name`, or raise a ValueError."""
        return self.modeled_columns[self.get_column_index(name)]

    def parse_rows(
        self,
        table: Any,
        *,
        excluded_index: int | None = None,
        unseen_policy: UnseenPolicy = "error",
        requires_exact_levels: bool = False,
    ) -> ParsedRows:
        """Parse the cells of the modeled columns in `table`.

        Parameters
        ----------
        table : data frame, matrix or mapping
            The rows. Absent columns are missing.
        excluded_index : int, optional
            The index of a column whose cells are treated as missing, such as the one to predict.
        unseen_policy : {"error", "warn", "ignore", "keep"}
            The response to unparsable cells; see `UnseenPolicy`.
        requires_exact_levels : bool
            If False, an unseen number in an ordinal column becomes the nearest level.

        Returns
        -------
        ParsedRows
        """
        frame = as_frame(table)
        if isinstance(table, np.ndarray | list) and np.ndim(table) == 2:
            frame = self._label_matrix(frame)
        frame_labels = self._match_labels(frame, is_strict=isinstance(table, Mapping))
        values = np.full((len(frame), len(self.modeled_columns)), np.nan)
        for column_index, column in enumerate(self.modeled_columns):
            label = frame_labels[column_index]
            if column_index == excluded_index or label is None:
                continue
            if column.derivation is not None:
                values[:, column_index] = column.derivation.compute_values(values)
            else:
                values[:, column_index] = _parse_column(
                    column, frame[label], unseen_policy, requires_exact_levels
                )
        return ParsedRows(frame, values, frame_labels)

    def parse_training_rows(self, frame: pd.DataFrame) -> ParsedRows:
        """Parse the training `frame`, with the level encodings computed out of fold."""
        rows = self.parse_rows(frame, unseen_policy="warn")
        for column_index, column in enumerate(self.modeled_columns):
            if column.derivation is not None:
                rows.values[:, column_index] = column.derivation.compute_training_values(
                    rows.values
                )
        return rows

    def _label_matrix(self, matrix: pd.DataFrame) -> pd.DataFrame:
        """Label `matrix` with the names of all columns or of the modeled ones, by its width."""
        for names in (self.columns, self._index_by_name):
            if len(names) == matrix.shape[1]:
                return matrix.set_axis(list(names), axis=1)
        raise ValueError(f"the rows have {matrix.shape[1]} values, expected {len(self.columns)}")

    def _match_labels(self, frame: pd.DataFrame, *, is_strict: bool) -> list[Hashable | None]:
        """Find each modeled column's label in `frame`. If `is_strict`, reject unknown labels."""
        match_name = self.names.resolve_name if is_strict else self.names.find_name
        labels = frame.columns.tolist()
        # Exact matches sort last, so that they override matches by normalized name.
        sorted_labels = sorted(labels, key=lambda label: label in self.columns)
        label_by_name = {match_name(label): label for label in sorted_labels}
        if set(label_by_name) == {None}:
            raise ValueError(
                f"the table has none of the model's columns: its first column is {labels[0]!r}, "
                f"expected one of {format_closest_matches(labels[0], self.columns)}"
            )
        columns = self.modeled_columns
        source_indices = [get_source_index(columns, index) for index in range(len(columns))]
        return [label_by_name.get(columns[index].name) for index in source_indices]

    def encode_rows(self, rows: ParsedRows, excluded_index: int | None = None) -> np.ndarray:
        """Convert `rows` to int16 codes of shape (row_count, modeled_column_count).

        A missing cell gets its column's missing state only in a row whose missingness pattern is
        possible in the training table. If a column is absent, or a cell is missing in a column that
        was complete in training, the caller is withholding cells, so all missing cells of the row
        are unknown. The column `excluded_index` is exempt from that test, and is always unknown.
        A blank in a checkbox that `rows` contains always gets the missing state.
        """
        codes = np.empty(rows.values.shape, np.int16)
        has_withheld_cells = np.zeros(len(codes), bool)
        for column_index, column in enumerate(self.modeled_columns):
            column_values = rows.values[:, column_index]
            codes[:, column_index] = column.encode_values(column_values)
            is_absent = rows.frame_labels[column_index] is None
            is_exempt = column_index == excluded_index or column.derivation is not None
            if not is_exempt and (is_absent or column.missing_rate == 0):
                has_withheld_cells |= np.isnan(column_values)
        for column_index, column in enumerate(self.modeled_columns):
            if column.has_missing_state and column_index != excluded_index:
                is_informative = np.isnan(rows.values[:, column_index])
                if not column.has_blank_value or rows.frame_labels[column_index] is None:
                    is_informative &= ~has_withheld_cells
                codes[is_informative, column_index] = column.value_state_count
        return codes


def _parse_column(
    column: ModeledColumn, cells: pd.Series, policy: UnseenPolicy, requires_exact_levels: bool
) -> np.ndarray:
    """Convert `cells` to the values of `column`, with NaN for its missing-value codes."""
    if requires_exact_levels or policy == "keep":
        values = column.parse_cells(cells)
    else:
        values = column.parse_cells_approximately(cells)
    codes = column.missing_codes
    if codes is not None:
        code_value = np.inf if policy == "keep" and codes.is_rare else np.nan
        values = np.where(codes.match_cells(cells), code_value, values)
    if policy in ("error", "warn"):
        _report_unseen_cells(column, cells, values, policy)
    return values if policy == "keep" else column.remove_unseen_codes(values)


def _report_unseen_cells(
    column: ModeledColumn, cells: pd.Series, values: np.ndarray, policy: UnseenPolicy
) -> None:
    """Raise or warn, as `policy` specifies, if `column` parsed any of `cells` to infinity."""
    is_unseen = column.find_unexpected_cells(cells, values)
    if not is_unseen.any():
        return
    unseen_count = np.count_nonzero(is_unseen)
    [first_unseen_cell] = cells.iloc[[is_unseen.argmax()]].tolist()
    message = column.format_parse_error(first_unseen_cell)
    if policy == "error" and unseen_count > np.count_nonzero(np.isfinite(values)):
        raise ValueError(message)
    warnings.warn(f"{message}. Cells treated as unknown: {unseen_count:,}", stacklevel=5)
