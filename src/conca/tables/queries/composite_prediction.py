"""Prediction of the columns whose values are composed from derived columns."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from conca.tables.distribution.constraints import to_numeric_values
from conca.tables.distribution.joint import JointDistribution
from conca.tables.queries.prediction import PredictiveDistribution
from conca.tables.schema.columns import MultiSelectColumn
from conca.tables.schema.columns.derivation import Duration, OptionIndicator
from conca.tables.schema.derivations import compose_values, find_derivations
from conca.tables.schema.table_schema import ParsedRows

#: A function from a column index to that column's distribution in each row.
type DistributionFactory = Callable[[int], PredictiveDistribution]


class CompositeDistribution:
    """The distribution of the column `column_index`, with the methods of `PredictiveDistribution`.

    A date is the row's other date shifted by a predicted duration, and a multi-select value is the
    set of its probable options. Any other column is predicted directly.
    """

    def __init__(
        self,
        joint: JointDistribution,
        rows: ParsedRows,
        column_index: int,
        create_distribution: DistributionFactory,
    ) -> None:
        self._joint = joint
        self._rows = rows
        self._column_index = column_index
        self._column = joint.columns[column_index]
        self._create_distribution = create_distribution
        self._direct = create_distribution(column_index)
        self._durations = find_derivations(joint.columns, column_index, Duration)
        self._options = find_derivations(joint.columns, column_index, OptionIndicator)

    def to_probability_frame(self) -> pd.DataFrame:
        """Return the probabilities, with a column per level, bin or option."""
        if not isinstance(self._column, MultiSelectColumn):
            return self._direct.to_probability_frame()
        probabilities = [
            self._create_distribution(index).to_probability_frame().to_numpy()[:, 1]
            for index in self._options
        ]
        return pd.DataFrame(
            np.column_stack(probabilities), self._rows.frame.index, self._column.options
        )

    def predict_cells(self) -> pd.Series:
        """Compute the point prediction of each row."""
        derived_cells = {
            index: self._create_distribution(index).predict_cells()
            for index in (*self._durations, *self._options)
        }
        return self._compose_cells(self._direct.predict_cells(), derived_cells)

    def predict_intervals(self, coverage: float, *, includes_point: bool = False) -> pd.DataFrame:
        """Compute the central interval with probability `coverage`, as columns `low` and `high`.

        If `includes_point`, the column `predicted` has the result of `predict_cells`.
        """
        direct_intervals = self._direct.predict_intervals(coverage, includes_point=includes_point)
        duration_intervals = {}
        for index, duration in self._durations.items():
            distribution = self._create_distribution(index)
            days = distribution.predict_intervals(coverage, includes_point=includes_point)
            if duration.source_index != self._column_index:  # A longer duration starts earlier.
                days = days.rename(columns={"low": "high", "high": "low"})
            duration_intervals[index] = days
        cells = {}
        for name in direct_intervals:
            derived_cells = {index: days[name] for index, days in duration_intervals.items()}
            cells[name] = self._compose_cells(direct_intervals[name], derived_cells)
        return pd.DataFrame(cells)

    def _compose_cells(
        self, direct_cells: pd.Series, derived_cells: dict[int, pd.Series]
    ) -> pd.Series:
        """Replace `direct_cells` where `derived_cells`, by column index, determine the column."""
        if not derived_cells:
            return direct_cells
        columns = self._joint.columns
        values = self._rows.values.copy()
        for index, cells in derived_cells.items():
            values[:, index] = columns[index].parse_cells(cells)
        estimates = np.nan_to_num(self._column.parse_cells(direct_cells))
        estimates = compose_values(columns, values, self._column_index, estimates)
        numeric_values = to_numeric_values(columns, self._rows.values)
        estimates = self._joint.clip_values(estimates, numeric_values, self._column_index)
        predictions = self._column.to_predictions(estimates)
        return predictions.set_axis(direct_cells.index).rename(direct_cells.name)
