"""Imputation of missing cells."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from conca.tables.distribution.cell_distribution import CellDistribution
from conca.tables.distribution.cell_predictor import CellPredictor
from conca.tables.distribution.constraints import to_numeric_values
from conca.tables.distribution.joint import JointDistribution
from conca.tables.queries.imputation_scope import RequestedNames, find_blank_cells
from conca.tables.queries.prediction import DEFAULT_COVERAGE, compute_quantile_levels
from conca.tables.schema.columns import UNKNOWN_STATE, ConstantColumn, ModeledColumn
from conca.tables.schema.columns.derivation import Duration, OptionIndicator
from conca.tables.schema.derivations import find_derivations
from conca.tables.schema.levels import Level
from conca.tables.schema.table_schema import ParsedRows, TableSchema

#: An imputed number constrains later cells only if its bin has more than this probability.
_MIN_BINDING_PROBABILITY = 0.5

_DETAIL_LABELS = ["row", "column", "value", "probability", "low", "high"]


class Uncertainty(NamedTuple):
    """Arrays of shape (row_count, column_count), which are NaN where they do not apply."""

    #: The probability of an imputed level.
    probabilities: np.ndarray
    #: The interval with probability `DEFAULT_COVERAGE` around an imputed number.
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def from_shape(cls, shape: tuple[int, ...]) -> Uncertainty:
        """Allocate arrays of NaN."""
        return cls(*np.full((len(cls._fields), *shape), np.nan))

    def select_rows(self, rows: slice) -> Uncertainty:
        """Return writable views of `rows`."""
        return Uncertainty(*(array[rows] for array in self))


class _MissingCells(NamedTuple):
    """The missing cells of one modeled column that the frame contains."""

    column_index: int
    label: Hashable
    row_indices: np.ndarray


class _MissingConstants(NamedTuple):
    """The missing cells of one constant column."""

    label: Hashable
    row_indices: np.ndarray
    value: Level


def impute_values(
    joint: JointDistribution,
    rows: ParsedRows,
    codes: np.ndarray,
    thread_count: int,
    uncertainty: Uncertainty | None = None,
) -> np.ndarray:
    """Return a copy of `rows.values` with each missing value estimated from its row.

    The estimates satisfy the constraints where feasible. `uncertainty` is an optional output.
    """
    values = rows.values.copy()
    column_order = choose_column_order(joint, rows)

    def impute_chunk(chunk: slice) -> None:
        chunk_uncertainty = None if uncertainty is None else uncertainty.select_rows(chunk)
        imputer = _ChunkImputer(joint, values[chunk], codes[chunk], chunk_uncertainty)
        for column_index in column_order:
            imputer.impute_column(column_index)

    joint.process_in_chunks(impute_chunk, len(codes), thread_count)
    return values


def choose_column_order(joint: JointDistribution, rows: ParsedRows) -> list[int]:
    """Order the columns of the frame by reliability, since earlier ones constrain later ones.

    Levels precede means, and a column whose missingness may mean "not applicable" comes later.
    Columns whose imputed cells may be discarded come last, so that they constrain no other.
    """

    def get_priority(column_index: int) -> tuple[bool, bool, bool]:
        column = joint.columns[column_index]
        may_be_skipped = column.has_blank_value or bool(column.applicability_rules)
        return may_be_skipped, column.is_quantitative, column.has_missing_state

    present_indices = [index for index, label in enumerate(rows.frame_labels) if label is not None]
    return joint.constraints.sort_results_last(sorted(present_indices, key=get_priority))


class _ChunkImputer:
    """Imputes `values` in place, one column at a time, and writes to `uncertainty` if given.

    The model is conditioned on the observed cells only. The constraints also see the imputed cells.
    """

    def __init__(
        self,
        joint: JointDistribution,
        values: np.ndarray,
        observed_codes: np.ndarray,
        uncertainty: Uncertainty | None,
    ) -> None:
        self._joint = joint
        self._values = values
        self._uncertainty = uncertainty
        self._is_missing = np.isnan(values)
        incomplete_indices = np.flatnonzero(self._is_missing.any(axis=0)).tolist()
        self._predictor = CellPredictor(
            joint, values.copy(), observed_codes, incomplete_indices, includes_known=False
        )
        self._observed_numeric_values = to_numeric_values(joint.columns, values)
        self._numeric_values = self._observed_numeric_values.copy()
        self._binding_codes = np.where(self._is_missing, UNKNOWN_STATE, observed_codes)

    def impute_column(self, column_index: int) -> None:
        """Impute the missing cells of `column_index`."""
        rows = np.flatnonzero(self._is_missing[:, column_index])
        if len(rows) == 0:
            return
        joint = self._joint
        column = joint.columns[column_index]
        numeric_values = self._numeric_values[rows]
        distribution = self._predictor.predict_column(column_index, rows)
        penalties = joint.compute_penalties(self._binding_codes[rows], numeric_values, column_index)
        constrained = distribution.subtract_penalties(penalties)
        probabilities = constrained.probabilities
        estimates = constrained.estimate_values()
        if column.is_quantitative:
            estimates = joint.clip_values(estimates, numeric_values, column_index)
            estimates = _move_to_feasible_states(column, estimates, probabilities)
            estimates = joint.clip_values(estimates, numeric_values, column_index)
        self._values[rows, column_index] = estimates

        # A value that had to violate a constraint, or a mean that happens to fall in an improbable
        # bin, must not impose its structural zeros on later cells.
        states = column.encode_values(estimates)
        selected = (np.arange(len(rows)), states)
        is_binding = penalties[selected] == 0
        if column.is_quantitative:
            is_binding &= probabilities[selected] > _MIN_BINDING_PROBABILITY
        self._binding_codes[rows, column_index] = np.where(is_binding, states, UNKNOWN_STATE)
        if column.is_ordered:
            self._numeric_values[rows, column_index] = column.to_numeric_values(estimates)
        self._record_uncertainty(column_index, rows, distribution, estimates)

    def _record_uncertainty(
        self,
        column_index: int,
        rows: np.ndarray,
        distribution: CellDistribution,
        estimates: np.ndarray,
    ) -> None:
        """Record the uncertainty of `estimates` given the observed cells, if it was requested."""
        uncertainty = self._uncertainty
        if uncertainty is None:
            return
        column = self._joint.columns[column_index]
        if not column.is_quantitative:
            states = column.encode_values(estimates)
            state_probabilities = distribution.probabilities[np.arange(len(rows)), states]
            level_fractions = column.compute_value_fractions(estimates)
            uncertainty.probabilities[rows, column_index] = state_probabilities * level_fractions
            return
        numeric_values = self._observed_numeric_values[rows]
        levels = compute_quantile_levels(DEFAULT_COVERAGE)
        for bounds, level in ((uncertainty.lower, levels.lower), (uncertainty.upper, levels.upper)):
            quantiles = distribution.compute_interval_ends(level)
            quantiles = self._joint.clip_interval_ends(
                quantiles, numeric_values, column_index, level
            )
            bounds[rows, column_index] = quantiles


def _move_to_feasible_states(
    column: ModeledColumn, means: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """Replace each of `means` whose state has probability 0 by the nearest feasible state."""
    assert column.state_positions is not None
    is_infeasible = probabilities[np.arange(len(means)), column.encode_values(means)] == 0
    is_infeasible &= ~column.is_out_of_range(means)  # An extrapolated mean has no state.
    distances = np.abs(column.state_positions - means[:, None])
    nearest_states = np.where(probabilities > 0, distances, np.inf).argmin(axis=1)
    return np.where(is_infeasible, column.get_typical_values(nearest_states), means)


def build_imputed_frame(
    schema: TableSchema, rows: ParsedRows, values: np.ndarray, requested_names: RequestedNames
) -> pd.DataFrame:
    """Copy the frame of `rows`, with missing cells replaced by imputed `values` and constants."""
    frame = rows.frame.copy(deep=False)
    for column_index, label, row_indices in _find_missing_cells(schema, rows, values):
        column = schema.modeled_columns[column_index]
        new_cells = column.to_cells_like(values[row_indices, column_index], frame[label])
        frame[label] = _replace_cells(frame[label], row_indices, new_cells)
    for label, row_indices, value in _find_missing_constants(schema, rows.frame, requested_names):
        new_cells = pd.Series([value] * len(row_indices))
        frame[label] = _replace_cells(frame[label], row_indices, new_cells)
    return frame


def build_imputation_details(
    schema: TableSchema,
    rows: ParsedRows,
    values: np.ndarray,
    requested_names: RequestedNames,
    imputed_frame: pd.DataFrame,
    uncertainty: Uncertainty,
) -> pd.DataFrame:
    """Build a frame with one row per imputed cell, sorted by the cell's row."""
    parts = []
    for label, row_indices, value in _find_missing_constants(schema, rows.frame, requested_names):
        row_labels = imputed_frame.index[row_indices].to_flat_index()
        details = {"row": row_labels, "column": label, "value": value, "probability": 1.0}
        parts.append(pd.DataFrame(details).set_axis(row_indices))
    for column_index, label, row_indices in _find_missing_cells(schema, rows, values):
        column = schema.modeled_columns[column_index]
        _compose_uncertainty(schema, rows, uncertainty, column_index)
        cells = (row_indices, column_index)
        details = {
            "row": imputed_frame.index[row_indices].to_flat_index(),
            "column": label,
            "value": imputed_frame[label].iloc[row_indices].to_numpy(object),
            "probability": uncertainty.probabilities[cells],
        }
        if column.is_quantitative:
            details["low"] = column.to_predictions(uncertainty.lower[cells]).to_numpy(object)
            details["high"] = column.to_predictions(uncertainty.upper[cells]).to_numpy(object)
        parts.append(pd.DataFrame(details).set_axis(row_indices))
    table = pd.concat(parts).sort_index(kind="stable") if parts else pd.DataFrame()
    return table.reindex(columns=_DETAIL_LABELS).reset_index(drop=True).infer_objects()


def _compose_uncertainty(
    schema: TableSchema, rows: ParsedRows, uncertainty: Uncertainty, column_index: int
) -> None:
    """Replace the uncertainty of a date or a multi-select by that of its derived columns."""
    columns = schema.modeled_columns
    options = list(find_derivations(columns, column_index, OptionIndicator))
    if options:
        uncertainty.probabilities[:, column_index] = uncertainty.probabilities[:, options].prod(1)
    for index, duration in find_derivations(columns, column_index, Duration).items():
        days = (uncertainty.lower[:, index], uncertainty.upper[:, index])
        dates = [duration.solve_for(column_index, rows.values, bound) for bound in days]
        lower, upper = map(columns[column_index].round_values, np.sort(dates, axis=0))
        is_known = np.isfinite(upper)
        uncertainty.lower[is_known, column_index] = lower[is_known]
        uncertainty.upper[is_known, column_index] = upper[is_known]


def _find_missing_cells(
    schema: TableSchema, rows: ParsedRows, values: np.ndarray
) -> Iterator[_MissingCells]:
    """Yield the missing cells of the frame that have imputed `values`, by modeled column."""
    for column_index, label in enumerate(rows.frame_labels):
        is_imputed = np.isnan(rows.values[:, column_index]) & np.isfinite(values[:, column_index])
        row_indices = np.flatnonzero(is_imputed)
        is_derived = schema.modeled_columns[column_index].derivation is not None
        if label is not None and not is_derived and len(row_indices) > 0:
            yield _MissingCells(column_index, label, row_indices)


def _find_missing_constants(
    schema: TableSchema, frame: pd.DataFrame, requested_names: RequestedNames
) -> Iterator[_MissingConstants]:
    """Yield the missing cells of each constant column that is in `frame` and has any."""
    for label in frame.columns:
        column = schema.columns.get(schema.names.find_name(label))
        if not isinstance(column, ConstantColumn):
            continue
        if requested_names is not None and column.name not in requested_names:
            continue
        row_indices = np.flatnonzero(find_blank_cells(frame[label]))
        if len(row_indices) > 0:
            yield _MissingConstants(label, row_indices, column.value)


def _replace_cells(cells: pd.Series, row_indices: np.ndarray, new_cells: pd.Series) -> pd.Series:
    """Copy `cells` with `new_cells` at `row_indices`, preserving the dtype if possible."""
    result = cells.copy()
    if isinstance(cells.dtype, pd.CategoricalDtype):
        categories = cells.cat.categories
        new_categories = [cell for cell in dict.fromkeys(new_cells) if cell not in categories]
        result = result.cat.add_categories(new_categories)
        new_cells = new_cells.astype(object)
    try:
        result.iloc[row_indices] = new_cells.array
    except TypeError, ValueError:  # For example, pandas gives an all-missing column a float dtype.
        result = cells.astype(object)
        result.iloc[row_indices] = new_cells.astype(object).array
        result = result.infer_objects()
    return result
