"""Prediction of one column from the other cells of each row."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from conca.tables.distribution.cell_distribution import CellDistribution
from conca.tables.distribution.cell_predictor import predict_column
from conca.tables.distribution.constraints import to_numeric_values
from conca.tables.distribution.joint import JointDistribution
from conca.tables.schema.table_schema import ParsedRows

#: The probability of a prediction interval, unless the caller specifies another.
DEFAULT_COVERAGE = 0.9


class QuantileLevels(NamedTuple):
    """The quantile levels of the two ends of a central interval."""

    lower: float
    upper: float


def compute_quantile_levels(coverage: float) -> QuantileLevels:
    """Compute the levels of the central interval with probability `coverage`."""
    return QuantileLevels((1 - coverage) / 2, (1 + coverage) / 2)


class PredictiveDistribution:
    """The distribution of the column `column_index` in each of `rows`, whose states are `codes`."""

    def __init__(
        self,
        joint: JointDistribution,
        rows: ParsedRows,
        codes: np.ndarray,
        column_index: int,
        thread_count: int,
    ) -> None:
        self._joint = joint
        self._rows = rows
        self._codes = codes
        self._column_index = column_index
        self._thread_count = thread_count
        self._column = joint.columns[column_index]

    def _compute_statistics(
        self, compute_statistic: Callable[[CellDistribution], np.ndarray], *shape: int
    ) -> np.ndarray:
        """Evaluate a statistic of `shape` per row, one chunk of rows at a time."""
        statistics = np.empty((len(self._codes), *shape))

        def process_chunk(chunk: slice) -> None:
            values = self._rows.values[chunk]
            distribution = predict_column(
                self._joint, values, self._codes[chunk], self._column_index
            )
            statistics[chunk] = compute_statistic(distribution)

        self._joint.process_in_chunks(process_chunk, len(statistics), self._thread_count)
        return statistics

    def to_probability_frame(self) -> pd.DataFrame:
        """Return the probabilities, with a column per level or bin."""
        probabilities = self._compute_statistics(
            lambda distribution: distribution.probabilities, self._column.value_state_count
        )
        return self._column.to_probability_frame(probabilities, self._rows.frame.index)

    def predict_cells(self) -> pd.Series:
        """Compute the point prediction of each row."""
        values = self._compute_statistics(lambda distribution: distribution.predict_values())
        return self._to_point_predictions(values)

    def predict_intervals(self, coverage: float, *, includes_point: bool = False) -> pd.DataFrame:
        """Compute the central interval with probability `coverage`, as columns `low` and `high`.

        If `includes_point`, the column `predicted` has the result of `predict_cells`.
        """
        if not self._column.is_ordered:
            raise ValueError(
                f"column {self._column.name!r} has unordered levels, so it has no prediction "
                "interval: use predict_proba"
            )

        levels = compute_quantile_levels(coverage)

        def compute_outputs(distribution: CellDistribution) -> np.ndarray:
            outputs = [distribution.compute_interval_ends(level) for level in levels]
            if includes_point:
                outputs.append(distribution.predict_values())
            return np.column_stack(outputs)

        outputs = self._compute_statistics(compute_outputs, 3 if includes_point else 2).T
        numeric_values = to_numeric_values(self._joint.columns, self._rows.values)
        lower, upper = (
            self._joint.clip_interval_ends(ends, numeric_values, self._column_index, level)
            for ends, level in zip(outputs[:2], levels, strict=True)
        )
        cells = {"low": self._to_predictions(lower), "high": self._to_predictions(upper)}
        if includes_point:
            cells = {"predicted": self._to_point_predictions(outputs[2]), **cells}
        return pd.DataFrame(cells)

    def _to_point_predictions(self, values: np.ndarray) -> pd.Series:
        """Clip `values` to the bounds that the other cells imply, and convert them to cells."""
        if self._column.is_quantitative:
            numeric_values = to_numeric_values(self._joint.columns, self._rows.values)
            values = self._joint.clip_values(values, numeric_values, self._column_index)
        return self._to_predictions(values)

    def _to_predictions(self, values: np.ndarray) -> pd.Series:
        """Convert `values` to cells with the rows' index."""
        predictions = self._column.to_predictions(values)
        return predictions.set_axis(self._rows.frame.index).rename(self._column.name)
