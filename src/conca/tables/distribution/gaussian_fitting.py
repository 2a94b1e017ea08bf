"""Estimation of the Gaussian term: the axes, EM for missing cells, and the ridge penalties.

References
----------
Dempster, Laird and Rubin (1977). Maximum likelihood from incomplete data via the EM algorithm.
Journal of the Royal Statistical Society B 39.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.runtime.executor import Task
from conca.tables.distribution.coordinates import (
    ColumnAxes,
    Coordinates,
    IndicatorAxes,
    NumberAxis,
    get_inlier_range,
    has_number_coordinate,
)
from conca.tables.distribution.gaussian import GaussianTerm
from conca.tables.distribution.sample_design import SampleDesign
from conca.tables.schema.columns import ModeledColumn


@dataclass(frozen=True)
class GaussianConfig:
    """Heuristic values, checked on the development tables of `benchmarks/tables.py`."""

    #: A column has at most this many indicators, and fewer if all would exceed `max_dimension`.
    max_indicator_count: int = 20
    max_dimension: int = 400
    #: A logarithmic axis is a candidate if it lowers the absolute skewness by this much.
    min_skewness_reduction: float = 0.5
    #: The shift of the logarithm of a column with zeros, relative to its mean positive number.
    log_shift_fraction: float = 0.1
    #: The axes are chosen on at most this many rows.
    axis_row_count: int = 5000

    #: The candidates for the noise variance of a number, relative to its residual variance.
    ridge_strengths: tuple[float, ...] = (0.003, 0.03, 0.1, 0.3, 1.0, 3.0)
    #: The noise variance of an indicator is `min_indicator_noise` plus this times the strength.
    indicator_noise_factor: float = 0.25
    min_indicator_noise: float = 0.005
    #: The floor of the noise variance of a number, which bounds the condition number.
    min_number_noise: float = 1e-8
    #: Added to each column's relative validation error, so that no exact relation dominates.
    error_floor: float = 0.01
    #: Above this dimension, the strength is chosen on one fold only.
    max_cross_validated_dimension: int = 150

    #: EM stops when the log determinant changes by less than this per coordinate.
    em_tolerance: float = 0.005
    max_em_iteration_count: int = 12
    #: Limits on the multiplications of one EM pass and of one batch, which set their row counts.
    max_pass_cost: float = 2e9
    max_batch_cost: float = 2e8
    max_row_count: int = 50_000


GAUSSIAN = GaussianConfig()


class GaussianFit(NamedTuple):
    """The term on all rows, and for each split of the design a member on its training rows."""

    term: GaussianTerm
    members: list[GaussianTerm]


def choose_coordinates(
    columns: Sequence[ModeledColumn], values: np.ndarray, codes: np.ndarray, design: SampleDesign
) -> Coordinates:
    """Choose the indicators of each category, and a linear or logarithmic axis for each number."""
    number_count = sum(map(has_number_coordinate, columns))
    state_counts = [
        column.value_state_count for column in columns if not has_number_coordinate(column)
    ]
    indicator_count = GAUSSIAN.max_indicator_count
    while indicator_count > 1 and (
        number_count + np.minimum(state_counts, indicator_count).sum() > GAUSSIAN.max_dimension
    ):
        indicator_count -= 1

    linear_axes: list[ColumnAxes] = []
    log_axes = {}
    for index, column in enumerate(columns):
        if not has_number_coordinate(column):
            counts = design.count_states(codes[:, index], column.value_state_count)
            # The second indicator of a binary column would be redundant.
            count = 1 if len(counts) == 2 else indicator_count
            linear_axes.append(IndicatorAxes(column, np.argsort(-counts, kind="stable")[:count]))
            continue
        numbers = column.to_numeric_values(values[:, index])
        is_known = ~np.isnan(numbers)
        numbers = np.clip(numbers[is_known], *get_inlier_range(column))
        axis = NumberAxis.from_numbers(column, numbers, design.weights[is_known], None)
        linear_axes.append(axis)
        if (log_axis := _propose_log_axis(axis, numbers, design.weights[is_known])) is not None:
            log_axes[index] = log_axis
    if not log_axes:
        return Coordinates(linear_axes)

    # Skewed columns that are linear in each other, such as a sum and its terms, stay linear.
    rows = design.splits[0].training_rows[: GAUSSIAN.axis_row_count]
    logged_axes = [log_axes.get(index, axes) for index, axes in enumerate(linear_axes)]
    gains = _compute_log_likelihoods(Coordinates(logged_axes), values[rows], codes[rows])
    gains -= _compute_log_likelihoods(Coordinates(linear_axes), values[rows], codes[rows])
    return Coordinates(
        [logged_axes[index] if gains[index] > 0 else axes for index, axes in enumerate(linear_axes)]
    )


def _propose_log_axis(
    axis: NumberAxis, numbers: np.ndarray, weights: np.ndarray
) -> NumberAxis | None:
    """Create the logarithmic alternative to the linear `axis`, if it removes enough skewness."""
    minimum, maximum = get_inlier_range(axis.column)
    if minimum < 0 or numbers.max() <= 0 or not axis.column.is_quantitative:
        return None
    shift = 0.0
    if minimum == 0:
        shift = GAUSSIAN.log_shift_fraction * maximum * np.mean(numbers[numbers > 0] / maximum)
    log_axis = NumberAxis.from_numbers(axis.column, numbers, weights, float(shift))

    def compute_skewness(candidate: NumberAxis) -> float:
        coordinates = candidate.to_coordinates(numbers)
        return abs(np.average(coordinates * coordinates * coordinates, weights=weights))

    reduction = compute_skewness(axis) - compute_skewness(log_axis)
    return log_axis if reduction >= GAUSSIAN.min_skewness_reduction else None


def _compute_log_likelihoods(
    coordinates: Coordinates, values: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """Compute the mean log density of each column's numbers under a regression on the others."""
    points = coordinates.encode_rows(values, codes)
    is_complete = ~np.isnan(points[:, coordinates.is_number]).any(axis=1)
    if np.count_nonzero(is_complete) > 5 * coordinates.dimension:
        # Imputed means would hide an exact relation.
        points = points[is_complete]
    mean, covariance = _initialize_moments(points, np.ones(len(points)))
    noise = compute_noise(coordinates, covariance, coordinates.dimension / len(points))
    precisions = np.linalg.inv(covariance + np.diag(noise)).diagonal()
    log_likelihoods = np.zeros(len(coordinates.axes))
    for index, axis in coordinates.number_axes.items():
        offset = coordinates.offsets[index]
        log_jacobian = -math.log(axis.scale)
        if axis.log_shift is not None:
            log_jacobian -= axis.center + axis.scale * mean[offset]
        log_likelihoods[index] = math.log(precisions[offset]) / 2 + log_jacobian
    return log_likelihoods


def compute_noise(coordinates: Coordinates, covariance: np.ndarray, strength: float) -> np.ndarray:
    """Compute noise variances, which for numbers are `strength` times the residual variances.

    A nearly exact linear relation is thus penalized far less than the table's weak relations.
    """
    is_number = coordinates.is_number
    indicator_noise = GAUSSIAN.min_indicator_noise + GAUSSIAN.indicator_noise_factor * strength
    noise = np.where(is_number, strength, indicator_noise)
    for _ in range(3 if is_number.any() else 0):
        noisy_variances = 1 / np.linalg.inv(covariance + np.diag(noise)).diagonal()
        number_noise = np.maximum(strength * (noisy_variances - noise), GAUSSIAN.min_number_noise)
        noise = np.where(is_number, number_noise, noise)
    return noise


def _initialize_moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the observed means and variances, and the covariances under mean imputation."""
    is_known = ~np.isnan(points)
    known_weights = np.maximum(weights @ is_known, np.finfo(float).tiny)
    mean = weights @ np.where(is_known, points, 0) / known_weights
    centered = np.where(is_known, points - mean, 0) * np.sqrt(weights)[:, None]
    scatter = centered.T @ centered
    covariance = scatter / weights.sum()
    np.fill_diagonal(covariance, scatter.diagonal() / known_weights)
    return mean, covariance


def _estimate_row_cost(points: np.ndarray) -> float:
    """Estimate the mean number of multiplications to complete a row of `points`."""
    missing_counts = np.count_nonzero(np.isnan(points), axis=1).astype(float)
    return float(np.mean(missing_counts**3)) + points.shape[1] ** 2


def _sum_moments(
    gaussian: GaussianTerm, points: np.ndarray, weights: np.ndarray
) -> Task[np.ndarray]:
    """Sum the expectations of weight × [x, 1]ᵀ[x, 1] over the rows x of `points`: the E step."""
    dimension = points.shape[1]
    moments = np.zeros((dimension + 1, dimension + 1))
    if len(points) == 0:
        return moments
    batch_size = math.ceil(GAUSSIAN.max_batch_cost / _estimate_row_cost(points))
    for start in range(0, len(points), batch_size):
        batch = points[start : start + batch_size]
        batch_weights = weights[start : start + batch_size]
        is_missing = np.isnan(batch)
        if is_missing.any():
            completion = gaussian.complete_points(batch, row_weights=batch_weights)
            batch = completion.points
            noise_sums = gaussian.noise * (batch_weights @ is_missing)
            moments[:-1, :-1] += completion.covariance_sum - np.diag(noise_sums)
        scaled = np.column_stack([batch, np.ones(len(batch))]) * np.sqrt(batch_weights)[:, None]
        moments += scaled.T @ scaled
        yield 0.0
    return moments


def _convert_moments(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert the result of `_sum_moments` to a mean and a covariance: the M step."""
    normalized = moments / moments[-1, -1]
    mean = normalized[-1, :-1].copy()
    return mean, normalized[:-1, :-1] - np.outer(mean, mean)


def run_em(
    coordinates: Coordinates,
    points: np.ndarray,
    weights: np.ndarray,
    strength: float,
    tolerance: float = GAUSSIAN.em_tolerance,
    max_iteration_count: int = GAUSSIAN.max_em_iteration_count,
) -> Task[GaussianTerm]:
    """Fit a Gaussian with the ridge `strength` to `points`, which are NaN where missing."""
    mean, covariance = _initialize_moments(points, weights)
    iteration_count = max_iteration_count if np.isnan(points).any() else 0
    previous_log_determinant = np.inf
    while True:
        noise = compute_noise(coordinates, covariance, strength)
        gaussian = GaussianTerm(coordinates, mean, covariance, noise, np.inf)
        log_determinant = np.linalg.slogdet(gaussian.noisy_covariance).logabsdet
        change = abs(log_determinant - previous_log_determinant)
        if iteration_count == 0 or change < tolerance * coordinates.dimension:
            return gaussian
        mean, covariance = _convert_moments((yield from _sum_moments(gaussian, points, weights)))
        previous_log_determinant = log_determinant
        iteration_count -= 1


def select_affordable_rows(
    coordinates: Coordinates, values: np.ndarray, codes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Select as many random rows as one EM pass can process within `max_pass_cost`."""
    rows = rng.permutation(len(codes))[: GAUSSIAN.max_row_count]
    pilot_rows = rows[:200]
    row_cost = _estimate_row_cost(coordinates.encode_rows(values[pilot_rows], codes[pilot_rows]))
    return rows[: max(int(GAUSSIAN.max_pass_cost / row_cost), 5 * coordinates.dimension)]


def fit_gaussian(
    coordinates: Coordinates,
    values: np.ndarray,
    codes: np.ndarray,
    design: SampleDesign,
    rng: np.random.Generator,
) -> Task[GaussianFit]:
    """Fit the term and its members. They share one EM run, and differ in the last M step."""
    rows = select_affordable_rows(coordinates, values, codes, rng)
    points = coordinates.encode_rows(values[rows], codes[rows])
    weights = design.weights[rows]
    sample_size = design.effective_count
    strength = min(1.0, coordinates.dimension / sample_size)
    gaussian = yield from run_em(coordinates, points, weights, strength)

    is_remaining = np.ones(len(rows), bool)
    fold_moments = []
    for split in design.splits:
        is_held_out = np.isin(rows, split.validation_rows)
        is_remaining &= ~is_held_out
        moments = yield from _sum_moments(gaussian, points[is_held_out], weights[is_held_out])
        fold_moments.append(moments)
    total_moments = yield from _sum_moments(gaussian, points[is_remaining], weights[is_remaining])
    total_moments += sum(fold_moments)
    mean, covariance = _convert_moments(total_moments)

    noise = compute_noise(coordinates, covariance, strength)
    validation_moments = [moments for moments in fold_moments if moments[-1, -1] > 0]
    if coordinates.dimension > GAUSSIAN.max_cross_validated_dimension:
        validation_moments = validation_moments[:1]
    best_loss = np.inf
    for strength in GAUSSIAN.ridge_strengths if validation_moments else ():
        candidate = compute_noise(coordinates, covariance, strength)
        loss = _compute_validation_loss(coordinates, total_moments, validation_moments, candidate)
        if loss < best_loss:
            best_loss = loss
            noise = candidate
        yield 0.0

    members = [
        GaussianTerm(coordinates, *_convert_moments(total_moments - moments), noise, sample_size)
        for moments in fold_moments
    ]
    return GaussianFit(GaussianTerm(coordinates, mean, covariance, noise, sample_size), members)


def _compute_validation_loss(
    coordinates: Coordinates,
    total_moments: np.ndarray,
    validation_moments: Sequence[np.ndarray],
    noise: np.ndarray,
) -> float:
    """Sum over the columns the log of the relative squared error of regression on the others."""
    owner_indices = coordinates.owner_indices
    squared_errors = np.zeros(coordinates.dimension)
    for moments in validation_moments:
        mean, covariance = _convert_moments(total_moments - moments)
        precision = np.linalg.inv(covariance + np.diag(noise))
        slopes = np.linalg.solve(coordinates.select_column_blocks(precision), precision)
        residual_map = np.column_stack([slopes, -slopes @ mean])
        squared_errors += ((residual_map @ moments) * residual_map).sum(axis=1)
    squared_errors /= sum(moments[-1, -1] for moments in validation_moments)
    variances = _convert_moments(total_moments)[1].diagonal() + GAUSSIAN.min_indicator_noise
    relative_errors = np.bincount(owner_indices, squared_errors) / np.bincount(
        owner_indices, variances
    )
    return float(np.log(relative_errors + GAUSSIAN.error_floor).sum())
