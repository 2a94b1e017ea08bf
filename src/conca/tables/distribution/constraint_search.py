"""Discovery of the numeric constraints that every training row satisfies."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from conca.tables.distribution.constraints import (
    EqualityConstraint,
    NumericConstraints,
    OrderConstraint,
    ValueRange,
    to_factors,
)
from conca.tables.schema.columns import DateColumn, ModeledColumn


@dataclass(frozen=True)
class ConstraintSearchConfig:
    """The limits and thresholds of the search. All values are heuristic."""

    #: Candidates come from a random sample of this many rows, and are verified on all rows.
    sample_row_count: int = 2000
    #: Only the first ordered columns are searched, because the cost is quadratic in their number.
    max_column_count: int = 100
    #: The number of rows that would violate an order constraint if its columns were independent,
    #: and the number of residual degrees of freedom that a regression needs.
    min_evidence_count: int = 20
    #: An operand of an equality is missing in less than this fraction of the rows.
    max_missing_fraction: float = 0.5
    #: An operand of a product is nonpositive in at most this fraction of the rows.
    max_nonpositive_fraction: float = 0.2
    #: A regression is a candidate if its unexplained fraction of variance is below this value.
    max_residual_variance: float = 1e-3
    #: A column becomes a regressor only above this fraction, which excludes collinear ones.
    min_regressor_variance: float = 1e-9
    #: The tolerance for floating-point error, relative to the magnitude of the result column.
    relative_tolerance: float = 1e-12
    #: The additional tolerance for a rounded result, in units of its column's resolution.
    rounding_tolerance: float = 0.501
    #: The numbers of significant digits to try for coefficients, exponents and the constant.
    coefficient_digit_counts: tuple[int, ...] = (1, 2, 3, 4, 6, 15)
    exponent_digit_counts: tuple[int, ...] = (1,)
    constant_digit_counts: tuple[int, ...] = (1, 2, 3, 5, 15)


SEARCH = ConstraintSearchConfig()

# Limits that keep squares and exponentials within the range of float64.
_MAX_MAGNITUDE = 1e100
_MAX_EXPONENT = 700
#: The explained fraction of variance below which a regressor is rounding error.
_NEGLIGIBLE_VARIANCE = 1e-14
#: The names of rates that a product may contain as 1 + sign × rate.
_RATE_NAME_BY_SIGN = {
    -1: re.compile(r"(?i)disc|rebate|markdown|rabatt|sconto|remise|descuento"),
    1: re.compile(r"(?i)tax|vat|gst|markup|surcharge|mwst"),
}


class _Regression(NamedTuple):
    """A nearly exact linear fit: of the values for a sum, or of their logarithms for a product."""

    result_index: int
    term_indices: list[int]
    coefficients: np.ndarray
    #: The sampled responses, of shape (row_count,), and regressors, of (row_count, term_count).
    responses: np.ndarray
    regressors: np.ndarray
    is_product: bool
    rate_slopes: dict[int, float]


def find_constraints(
    columns: Sequence[ModeledColumn], numeric_values: np.ndarray, rng: np.random.Generator
) -> NumericConstraints:
    """Find the order and equality constraints that all rows of `numeric_values` satisfy."""
    ordered_indices = [
        index
        for index, column in enumerate(columns)
        if column.is_ordered and column.derivation is None
    ]
    ordered_indices = ordered_indices[: SEARCH.max_column_count]
    row_count = len(numeric_values)
    sample_size = min(row_count, SEARCH.sample_row_count)
    sample = numeric_values[rng.choice(row_count, sample_size, replace=False)]
    orders = _find_orders(columns, ordered_indices, sample, numeric_values, rng)

    operand_indices = [
        index
        for index in ordered_indices
        if np.isnan(sample[:, index]).mean() < SEARCH.max_missing_fraction
    ]
    equalities = _find_equalities(
        columns, operand_indices, sample, numeric_values, {}, is_product=False
    )

    rate_slopes = _list_rate_slopes(columns, operand_indices, sample)
    for slopes in [{}, rate_slopes] if rate_slopes else [{}]:
        result_indices = {equality.result_index for equality in equalities}
        factor_indices = [
            index
            for index in operand_indices
            if index not in result_indices
            and np.mean(to_factors(sample, [index], slopes) <= 0) <= SEARCH.max_nonpositive_fraction
        ]
        equalities += _find_equalities(
            columns, factor_indices, sample, numeric_values, slopes, is_product=True
        )
    constraints = NumericConstraints(orders, equalities)
    # An order between dates also holds after the training period.
    ranges = {
        index: ValueRange(*columns[index].covering_range.tolist())
        for index in sorted(constraints.column_indices)
        if not isinstance(columns[index], DateColumn)
    }
    return replace(constraints, ranges=ranges)


def _list_rate_slopes(
    columns: Sequence[ModeledColumn], column_indices: list[int], sample: np.ndarray
) -> dict[int, float]:
    """Find the slope of each discount or surcharge, which is a fraction or else a percentage."""
    return {
        index: sign / (1 if np.nanmax(sample[:, index]) <= 1 else 100)
        for index in column_indices
        for sign, pattern in _RATE_NAME_BY_SIGN.items()
        if pattern.search(str(columns[index].name))
    }


def _find_orders(
    columns: Sequence[ModeledColumn],
    lower_indices: list[int],
    sample: np.ndarray,
    numeric_values: np.ndarray,
    rng: np.random.Generator,
) -> list[OrderConstraint]:
    """Find the orders that hold in every row, but fail when the columns are shuffled separately."""
    shuffled = rng.permuted(sample, axis=0)

    def is_significant_order(lower: int, upper: int) -> bool:
        # Between two columns of levels, structural zeros express the order.
        if not (columns[lower].is_quantitative or columns[upper].is_quantitative):
            return False
        return bool(
            np.count_nonzero(shuffled[:, lower] > shuffled[:, upper]) >= SEARCH.min_evidence_count
            and np.count_nonzero(sample[:, lower] <= sample[:, upper]) >= SEARCH.min_evidence_count
            and not np.any(numeric_values[:, lower] > numeric_values[:, upper])
        )

    orders = []
    for lower in lower_indices:
        is_exceeded = np.any(sample[:, [lower]] > sample, axis=0)
        for upper in lower_indices:
            if not is_exceeded[upper] and is_significant_order(lower, upper):
                orders.append(OrderConstraint(lower, upper))
    return orders


def _find_equalities(
    columns: Sequence[ModeledColumn],
    column_indices: list[int],
    sample: np.ndarray,
    numeric_values: np.ndarray,
    rate_slopes: Mapping[int, float],
    *,
    is_product: bool,
) -> list[EqualityConstraint]:
    """Regress each column on those with less variance, which are more likely to be its terms."""
    design = to_factors(sample, column_indices, rate_slopes)
    if is_product:
        with np.errstate(all="ignore"):
            design = np.log(design)
    design = design[np.all(np.abs(design) < _MAX_MAGNITUDE, axis=1)]
    if len(design) < len(column_indices) + SEARCH.min_evidence_count:
        return []
    stds = design.std(axis=0)
    standardized = (design - design.mean(axis=0)) / np.where(stds > 0, stds, 1)
    correlations = standardized.T @ standardized / len(design)

    def solve_normal_equations(regressors: list[int], response: int) -> np.ndarray:
        gram_matrix = correlations[np.ix_(regressors, regressors)]
        return np.linalg.solve(gram_matrix, correlations[regressors, response])

    equalities = []
    basis: list[int] = []  # Like `response` and `terms`, it indexes the columns of `design`.
    for response in np.argsort(stds, kind="stable").tolist():
        if stds[response] == 0:
            continue
        coefficients = solve_normal_equations(basis, response)
        residual_variance = max(0.0, 1 - float(coefficients @ correlations[basis, response]))
        # Nearly collinear regressors get large coefficients that cancel, and explain nothing.
        inflation_factors = np.linalg.inv(correlations[np.ix_(basis, basis)]).diagonal()
        explained_variances = coefficients**2 / inflation_factors
        is_significant = explained_variances > _NEGLIGIBLE_VARIANCE + residual_variance / 4
        terms = list(itertools.compress(basis, is_significant))
        equality = None
        if terms and residual_variance < SEARCH.max_residual_variance:
            regression = _Regression(
                result_index=column_indices[response],
                term_indices=[column_indices[term] for term in terms],
                coefficients=solve_normal_equations(terms, response) * stds[response] / stds[terms],
                responses=design[:, response],
                regressors=design[:, terms],
                is_product=is_product,
                rate_slopes={
                    index: rate_slopes[index]
                    for index in (column_indices[operand] for operand in [response, *terms])
                    if index in rate_slopes
                },
            )
            result_column = columns[regression.result_index]
            equality = _round_regression(regression, result_column, numeric_values)
        if equality is not None:
            equalities.append(equality)
        elif residual_variance > SEARCH.min_regressor_variance:
            basis.append(response)
    return equalities


def _round_regression(
    regression: _Regression, result_column: ModeledColumn, numeric_values: np.ndarray
) -> EqualityConstraint | None:
    """Round `regression` to the fewest digits at which every row satisfies it, if any."""
    assert result_column.state_positions is not None
    exact_tolerance = SEARCH.relative_tolerance * np.abs(result_column.state_positions).max()
    rounded_tolerance = exact_tolerance + SEARCH.rounding_tolerance * result_column.resolution
    digit_counts = (
        SEARCH.exponent_digit_counts if regression.is_product else SEARCH.coefficient_digit_counts
    )
    # A prefix of the rows rejects most candidates at a fraction of the cost.
    first_rows = numeric_values[: SEARCH.sample_row_count]
    tolerances = (exact_tolerance, rounded_tolerance)
    for tolerance, digit_count in itertools.product(tolerances, digit_counts):
        coefficients = [_round_to_digits(value, digit_count) for value in regression.coefficients]
        for constant in _list_candidate_constants(regression, coefficients):
            equality = EqualityConstraint(
                result_index=regression.result_index,
                term_indices=regression.term_indices,
                coefficients=coefficients,
                constant=constant,
                is_product=regression.is_product,
                tolerance=float(tolerance),
                rate_slopes=regression.rate_slopes,
            )
            if not any(equality.is_violated(rows).any() for rows in (first_rows, numeric_values)):
                return equality
    return None


def _list_candidate_constants(regression: _Regression, coefficients: list[float]) -> list[float]:
    """List zero, then the best constant for `coefficients` with an increasing number of digits."""
    residuals = regression.responses - regression.regressors @ np.array(coefficients)
    intercept = float(np.mean(residuals))
    constant = float(np.exp(min(intercept, _MAX_EXPONENT))) if regression.is_product else intercept
    return [0.0, *(_round_to_digits(constant, count) for count in SEARCH.constant_digit_counts)]


def _round_to_digits(value: float, digit_count: int) -> float:
    """Round `value` to `digit_count` significant decimal digits."""
    return float(f"{value:.{digit_count}g}")
