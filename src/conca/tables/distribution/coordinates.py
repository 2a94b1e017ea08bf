"""The real coordinates of a row, on which the Gaussian term is defined.

A column with three or more ordered states has one standardized coordinate: its number, or the
logarithm of its number. Any other column has indicators of its most frequent states.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from conca.tables.schema.columns import BinnedColumn, ModeledColumn
from conca.utils.validation import check_finite, check_positive

#: The bound on coordinates, which keeps their squares finite.
_MAX_COORDINATE = 1e9
#: The bound on logarithms, which keeps sums of their exponentials finite.
_MAX_LOGARITHM = 690
#: A number below the training range has at least this fraction of the minimum as its antilogarithm.
_MIN_LOG_ARGUMENT_FRACTION = 0.01


def has_number_coordinate(column: ModeledColumn) -> bool:
    """Test whether `column` has one coordinate for its number, as opposed to indicators."""
    return column.is_ordered and column.value_state_count >= 3


def get_inlier_range(column: ModeledColumn) -> np.ndarray:
    """Return the minimum and maximum training number of `column`, excluding outliers."""
    if isinstance(column, BinnedColumn):
        return column.inlier_range
    lower, upper = column.state_bounds
    return np.array([lower[0], upper[-1]])


@dataclass(frozen=True, eq=False)
class NumberAxis:
    """The coordinate (t(x) - center) / scale, where t(x) is log(x + log_shift), or x if None."""

    column: ModeledColumn
    log_shift: float | None = None
    center: float = 0.0
    scale: float = 1.0

    dimension = 1

    @classmethod
    def from_numbers(
        cls,
        column: ModeledColumn,
        numbers: np.ndarray,
        weights: np.ndarray,
        log_shift: float | None,
    ) -> Self:
        """Create the axis on which the finite `numbers` have mean 0 and variance 1."""
        transformed = cls(column, log_shift).transform_numbers(numbers)
        magnitude = np.abs(transformed).max() or 1.0  # Prevents overflow of the squares.
        center = np.average(transformed / magnitude, weights=weights)
        variance = np.average((transformed / magnitude - center) ** 2, weights=weights)
        scale = magnitude * (np.sqrt(variance) or 1.0)
        return cls(column, log_shift, float(magnitude * center), float(scale))

    def transform_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Apply t and the standardization to `numbers`."""
        if self.log_shift is not None:
            min_argument = get_inlier_range(self.column)[0] + self.log_shift
            floor = _MIN_LOG_ARGUMENT_FRACTION * min_argument
            numbers = np.log(np.maximum(numbers + self.log_shift, floor))
        with np.errstate(over="ignore"):
            return (numbers - self.center) / self.scale

    def to_coordinates(self, numbers: np.ndarray) -> np.ndarray:
        """Convert `numbers` to bounded coordinates."""
        return np.clip(self.transform_numbers(numbers), -_MAX_COORDINATE, _MAX_COORDINATE)

    def to_numbers(self, coordinates: np.ndarray) -> np.ndarray:
        """Invert `to_coordinates`."""
        transformed = self.center + self.scale * coordinates
        if self.log_shift is None:
            return transformed
        return np.exp(np.minimum(transformed, _MAX_LOGARITHM)) - self.log_shift

    @cached_property
    def bounded_edges(self) -> np.ndarray:
        """The coordinates of the boundaries of the states, limited to the inlier range."""
        lower, upper = self.column.state_bounds
        edges = np.concatenate([lower[:1], upper[:-1] / 2 + lower[1:] / 2, upper[-1:]])
        return self.to_coordinates(np.clip(edges, *get_inlier_range(self.column)))

    @cached_property
    def edges(self) -> np.ndarray:
        """The coordinates of the boundaries of the states, of which the outer two are infinite."""
        lower, upper = self.column.state_bounds
        inner_edges = self.to_coordinates(upper[:-1] / 2 + lower[1:] / 2)
        return np.concatenate([[-np.inf], inner_edges, [np.inf]])

    @cached_property
    def fine_edges(self) -> np.ndarray:
        """The coordinates that divide each state into at most four intervals, for tree splits."""
        quantiles = self.column.state_quantiles
        quartiles = np.unique(quantiles[:, :: max(1, quantiles.shape[1] // 4)])
        return self.to_coordinates(quartiles[:-1] / 2 + quartiles[1:] / 2)

    def encode_cells(self, values: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Convert `values`, clipped to the inlier range, to a matrix with one column."""
        numbers = np.clip(self.column.to_numeric_values(values), *get_inlier_range(self.column))
        return self.to_coordinates(numbers)[:, None]

    def to_saved(self) -> dict[str, Any]:
        """Serialize the axis under the keys of the model file format."""
        return {"log_shift": self.log_shift, "center": self.center, "scale": self.scale}


@dataclass(frozen=True, eq=False)
class IndicatorAxes:
    """An indicator for each of `states`. All indicators are 0 for any other state of `column`."""

    column: ModeledColumn
    states: np.ndarray

    @property
    def dimension(self) -> int:
        return len(self.states)

    def encode_cells(self, values: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Convert `states` to a matrix of indicators."""
        return (self.states[:, None] == states).T

    def to_saved(self) -> dict[str, Any]:
        """Serialize the axes under the keys of the model file format."""
        return {"states": self.states}


type ColumnAxes = NumberAxis | IndicatorAxes


class Coordinates:
    """The axes of all modeled columns. Column c has the coordinates `get_slice(c)`."""

    def __init__(self, axes: Sequence[ColumnAxes]) -> None:
        self.axes = axes
        self.columns = [column_axes.column for column_axes in axes]
        self.offsets = np.cumsum([0, *(column_axes.dimension for column_axes in axes)])
        self.dimension = int(self.offsets[-1])
        #: The axis of each column with a number coordinate, by column index.
        self.number_axes = {
            index: axis for index, axis in enumerate(axes) if isinstance(axis, NumberAxis)
        }
        #: The states that have an indicator, for each other column.
        self.indicator_states = {
            index: axis.states for index, axis in enumerate(axes) if isinstance(axis, IndicatorAxes)
        }
        #: The column index of each coordinate.
        self.owner_indices = np.repeat(np.arange(len(axes)), np.diff(self.offsets))
        self.is_number = np.isin(self.owner_indices, list(self.number_axes))
        self._value_state_counts = np.array([column.value_state_count for column in self.columns])

    def get_slice(self, column_index: int) -> slice:
        """Return the range of the coordinates of one column."""
        return slice(self.offsets[column_index], self.offsets[column_index + 1])

    def select_column_blocks(self, matrix: np.ndarray) -> np.ndarray:
        """Copy the square `matrix`, with 0 between the coordinates of different columns."""
        return np.where(self.owner_indices[:, None] == self.owner_indices, matrix, 0)

    def has_values(self, codes: np.ndarray) -> np.ndarray:
        """Test whether each of `codes` is a value state, as opposed to unknown or missing."""
        return (codes >= 0) & (codes < self._value_state_counts)

    def encode_column(self, values: np.ndarray, codes: np.ndarray, column_index: int) -> np.ndarray:
        """Compute the part of `encode_rows` that belongs to `column_index`."""
        states = codes[:, column_index]
        has_value = (states >= 0) & (states < self._value_state_counts[column_index])
        points = self.axes[column_index].encode_cells(values[:, column_index], states)
        return np.where(has_value[:, None], points, np.nan)

    def encode_rows(self, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Convert rows to points of shape (row_count, dimension), with NaN for cells without value.

        Numbers are clipped to their inlier range.
        """
        points = np.empty((len(codes), self.dimension), order="F")
        for index in range(len(self.axes)):
            points[:, self.get_slice(index)] = self.encode_column(values, codes, index)
        return points

    def unclip_points(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Copy `points`, with the true coordinate of each number outside its training range."""
        unclipped = points.copy()
        for index, axis in self.number_axes.items():
            coordinates = unclipped[:, self.offsets[index]]
            is_outside = axis.column.is_out_of_range(values[:, index]) & ~np.isnan(coordinates)
            if is_outside.any():
                coordinates[is_outside] = axis.to_coordinates(values[is_outside, index])
        return unclipped

    def to_saved(self) -> list[dict[str, Any]]:
        """Serialize the axes of each column."""
        return [axes.to_saved() for axes in self.axes]

    @classmethod
    def from_saved(
        cls, saved: Sequence[Mapping[str, Any]], columns: Sequence[ModeledColumn]
    ) -> Self:
        """Deserialize the result of `to_saved`."""
        axes: list[ColumnAxes] = []
        for entry, column in zip(saved, columns, strict=True):
            if "states" not in entry:
                log_shift = entry["log_shift"]
                if log_shift is not None:
                    check_finite("log_shift", log_shift)
                center = check_finite("center", entry["center"])
                scale = check_positive("scale", entry["scale"])
                axes.append(NumberAxis(column, log_shift, center, scale))
            elif len(entry["states"]) > 0:
                axes.append(IndicatorAxes(column, np.array(entry["states"], int)))
            else:
                raise ValueError(f"column {column.name!r} has 0 indicators, expected at least 1")
        return cls(axes)
