"""Exact numeric constraints: one column never exceeds another, or is a sum or product of others.

Every function takes `numeric_values` of shape (row_count, column_count), which is NaN for missing
cells and for unordered columns. A constraint does not apply to a row in which an operand is NaN.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from conca.tables.schema.columns import ModeledColumn


def to_numeric_values(columns: Sequence[ModeledColumn], values: np.ndarray) -> np.ndarray:
    """Convert `values` to the numbers that they represent, with NaN for all other cells."""
    numeric_values = np.full(values.shape, np.nan)
    for column_index, column in enumerate(columns):
        if column.is_ordered:
            numeric_values[:, column_index] = column.to_numeric_values(values[:, column_index])
    return numeric_values


def to_factors(
    numeric_values: np.ndarray, column_indices: list[int], rate_slopes: Mapping[int, float]
) -> np.ndarray:
    """Select `column_indices`, with each column in `rate_slopes` converted to 1 + slope × value."""
    slopes = np.array([rate_slopes.get(index, 1) for index in column_indices])
    intercepts = np.array([1 if index in rate_slopes else 0 for index in column_indices])
    return intercepts + slopes * numeric_values[:, column_indices]


class Bounds(NamedTuple):
    """The feasible interval of one column in each row."""

    lower: np.ndarray
    upper: np.ndarray


class ValueRange(NamedTuple):
    """The extremes of one column in the training rows."""

    minimum: float
    maximum: float


_UNBOUNDED = ValueRange(-np.inf, np.inf)


class OrderConstraint(NamedTuple):
    """The column `lower_index` never exceeds the column `upper_index`."""

    lower_index: int
    upper_index: int


@dataclass(frozen=True)
class EqualityConstraint:
    """result = constant + Σ coefficient × term, or result = constant × Π term ** coefficient."""

    result_index: int
    term_indices: list[int]
    coefficients: list[float]
    constant: float
    is_product: bool
    #: The largest absolute error of the result that satisfies the constraint.
    tolerance: float
    #: In a product, the factor of each of these column indices is 1 + slope × term.
    rate_slopes: dict[int, float] = field(default_factory=dict)

    @property
    def column_indices(self) -> list[int]:
        """The indices of the result and the terms."""
        return [self.result_index, *self.term_indices]

    def solve_for(self, column_index: int, numeric_values: np.ndarray) -> np.ndarray:
        """Compute the value of `column_index` that the other operands imply, or NaN."""
        coefficient_by_index = dict(zip(self.term_indices, self.coefficients, strict=True))
        coefficient_by_index[self.result_index] = -1.0
        solved_coefficient = coefficient_by_index.pop(column_index)
        coefficients = np.array(list(coefficient_by_index.values()))
        if not self.is_product:
            operands = numeric_values[:, list(coefficient_by_index)]
            return (self.constant + (operands * coefficients).sum(axis=1)) / -solved_coefficient
        with np.errstate(all="ignore"):
            factors = to_factors(numeric_values, list(coefficient_by_index), self.rate_slopes)
            products = self.constant * (factors**coefficients).prod(axis=1)
            solutions = products ** (-1 / solved_coefficient)
        if column_index in self.rate_slopes:
            solutions = (solutions - 1) / self.rate_slopes[column_index]
        return np.where(np.isfinite(solutions), solutions, np.nan)

    def is_violated(self, numeric_values: np.ndarray) -> np.ndarray:
        """Test whether each row's result deviates from the formula by more than `tolerance`."""
        expected_results = self.solve_for(self.result_index, numeric_values)
        return np.abs(expected_results - numeric_values[:, self.result_index]) > self.tolerance

    def format_equation(self, names: Sequence[Hashable]) -> str:
        """Format the constraint as an equation in the column `names`."""
        result_name, *term_names = [
            self._format_operand(index, names[index]) for index in self.column_indices
        ]
        format_expression = self._format_product if self.is_product else self._format_sum
        return f"{result_name} = {format_expression(term_names)}"

    def _format_operand(self, column_index: int, name: Hashable) -> str:
        slope = self.rate_slopes.get(column_index)
        if slope is None:
            return str(name)
        sign = "-" if slope < 0 else "+"
        divisor = "" if abs(slope) == 1 else f" / {1 / abs(slope):g}"
        return f"(1 {sign} {name}{divisor})"

    def _format_product(self, term_names: list[str]) -> str:
        factors = [] if self.constant == 1 else [f"{self.constant:g}"]
        for name, exponent in zip(term_names, self.coefficients, strict=True):
            factors.append(name if exponent == 1 else f"{name}^{exponent:g}")
        return " × ".join(factors)

    def _format_sum(self, term_names: list[str]) -> str:
        summands = []
        for name, coefficient in zip(term_names, self.coefficients, strict=True):
            if coefficient == 1:
                summands.append(name)
            elif coefficient == -1:
                summands.append(f"-{name}")
            else:
                summands.append(f"{coefficient:g} × {name}")
        if self.constant != 0:
            summands.append(f"{self.constant:g}")
        return " + ".join(summands).replace("+ -", "- ")

    def to_saved(self) -> dict[str, Any]:
        """Serialize the constraint under the keys of the model file format."""
        saved: dict[str, Any] = {
            "result": self.result_index,
            "terms": list(self.term_indices),
            "weights": list(self.coefficients),
            "constant": self.constant,
            "product": self.is_product,
            "tolerance": self.tolerance,
        }
        if self.rate_slopes:
            saved["rates"] = [[index, slope] for index, slope in self.rate_slopes.items()]
        return saved

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        """Deserialize the result of `to_saved`."""
        return cls(
            result_index=saved["result"],
            term_indices=saved["terms"],
            coefficients=saved["weights"],
            constant=saved["constant"],
            is_product=saved["product"],
            tolerance=saved["tolerance"],
            rate_slopes=dict(saved.get("rates", [])),
        )


@dataclass(frozen=True)
class NumericConstraints:
    """All numeric constraints that every training row satisfies."""

    orders: list[OrderConstraint]
    equalities: list[EqualityConstraint]
    #: The range in which the constraints were seen, by column index. An absent one is unbounded.
    ranges: dict[int, ValueRange] = field(default_factory=dict)

    @property
    def column_indices(self) -> set[int]:
        """The indices of all constrained columns."""
        indices = {index for order in self.orders for index in order}
        return indices.union(*(equality.column_indices for equality in self.equalities))

    def compute_bounds(self, column_index: int, numeric_values: np.ndarray) -> Bounds:
        """Compute the interval for `column_index` that the other cells of each row permit.

        An order may be a coincidence of two ranges, so its bound is limited to the training range.
        An equality extrapolates, but not below 0 in a column that had no negative value.
        """
        lower = np.full(len(numeric_values), -np.inf)
        upper = np.full(len(numeric_values), np.inf)
        for order in self.orders:
            if order.upper_index == column_index:
                maximum = self.ranges.get(order.lower_index, _UNBOUNDED).maximum
                lower = np.fmax(lower, np.minimum(numeric_values[:, order.lower_index], maximum))
            if order.lower_index == column_index:
                minimum = self.ranges.get(order.upper_index, _UNBOUNDED).minimum
                upper = np.fmin(upper, np.maximum(numeric_values[:, order.upper_index], minimum))
        is_nonnegative = self.ranges.get(column_index, _UNBOUNDED).minimum >= 0
        for equality in self.equalities:
            if column_index in equality.column_indices:
                solutions = equality.solve_for(column_index, numeric_values)
                if is_nonnegative:
                    solutions = np.maximum(solutions, 0)
                lower = np.where(np.isnan(solutions), lower, solutions)
                upper = np.where(np.isnan(solutions), upper, solutions)
        return Bounds(lower, upper)

    def widen_interval_ends(
        self, ends: np.ndarray, column_index: int, numeric_values: np.ndarray, *, is_upper: bool
    ) -> np.ndarray:
        """Move `ends` out to the most extreme term that gives the row's rounded result."""
        select_outer = np.fmax if is_upper else np.fmin
        for equality in self.equalities:
            if column_index not in equality.term_indices:
                continue
            for error in (-equality.tolerance, equality.tolerance):
                shifted_values = numeric_values.copy()
                shifted_values[:, equality.result_index] += error
                ends = select_outer(
                    ends, np.clip(ends, *self.compute_bounds(column_index, shifted_values))
                )
        return ends

    def count_violations(self, numeric_values: np.ndarray) -> np.ndarray:
        """Count for each cell the violated constraints in which it is an operand."""
        counts = np.zeros(numeric_values.shape, np.int16)
        for lower_index, upper_index in self.orders:
            is_violated = numeric_values[:, lower_index] > numeric_values[:, upper_index]
            counts[np.ix_(is_violated, [lower_index, upper_index])] += 1
        for equality in self.equalities:
            counts[np.ix_(equality.is_violated(numeric_values), equality.column_indices)] += 1
        return counts

    def find_confirmed_cells(self, numeric_values: np.ndarray) -> np.ndarray:
        """Mark the operands of each equality that holds, with all of its operands known."""
        is_confirmed = np.zeros(numeric_values.shape, bool)
        for equality in self.equalities:
            is_complete = np.isfinite(numeric_values[:, equality.column_indices]).all(axis=1)
            is_satisfied = is_complete & ~equality.is_violated(numeric_values)
            is_confirmed[np.ix_(is_satisfied, equality.column_indices)] = True
        return is_confirmed

    def sort_results_last(self, column_indices: list[int]) -> list[int]:
        """Reorder `column_indices` so that the result of each equality follows its terms."""
        result_indices = [equality.result_index for equality in reversed(self.equalities)]
        leading_indices = [index for index in column_indices if index not in result_indices]
        return leading_indices + [index for index in result_indices if index in column_indices]

    def format_equalities(self, names: Sequence[Hashable]) -> list[str]:
        """Format each equality constraint in terms of the column `names`."""
        return [equality.format_equation(names) for equality in self.equalities]

    def format_orders(self, names: Sequence[Hashable]) -> list[str]:
        """Format each order constraint in terms of the column `names`."""
        return [f"{names[lower]} is never above {names[upper]}" for lower, upper in self.orders]

    def to_saved(self) -> dict[str, Any]:
        """Serialize the constraints under the keys of the model file format."""
        saved: dict[str, Any] = {
            "orders": [[order.lower_index, order.upper_index] for order in self.orders],
            "formulas": [equality.to_saved() for equality in self.equalities],
        }
        if self.ranges:
            saved["ranges"] = [[index, *extremes] for index, extremes in self.ranges.items()]
        return saved

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        """Deserialize the result of `to_saved`."""
        return cls(
            orders=[OrderConstraint(*indices) for indices in saved["orders"]],
            equalities=[EqualityConstraint.from_saved(entry) for entry in saved["formulas"]],
            ranges={index: ValueRange(*extremes) for index, *extremes in saved.get("ranges", [])},
        )
