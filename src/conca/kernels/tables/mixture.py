"""The E step and the conditionals of a mixture model of numbers and levels, with missing cells.

Every parameter array has the components on its last axis, so one SIMD vector holds an element of
all components. A row consists of `numbers`, which are NaN where missing, and `level_indices`, which
index `level_log_probabilities` or are negative where unknown.

For the missing numbers M of a row, the conditional covariance is the inverse of `precisions[M, M]`.
Consecutive rows with the same M share it.
"""

import math
from typing import NamedTuple

import numpy as np

from conca.kernels.jit import inline, kernel
from conca.kernels.simd import Vector, convert, load, reduce_max, reduce_sum, splat, store
from conca.kernels.vector_math import exp, log, maximum, sigmoid

#: The number of components of a mixture. An unused one has a very negative log scale.
COMPONENT_COUNT = 16
#: The lower bound on a log responsibility, which keeps products out of the slow subnormal range.
_MIN_LOG_RESPONSIBILITY = -40.0
#: The scale of the logistic distribution with variance 1.
_LOGISTIC_SCALE = math.sqrt(3) / math.pi


class Components(NamedTuple):
    """The float64 parameters of one mixture. D is the number of numbers, and L that of levels."""

    #: (COMPONENT_COUNT,): log weight + log determinant of the precision / 2.
    log_scales: np.ndarray
    #: (D, COMPONENT_COUNT)
    means: np.ndarray
    #: (D, D, COMPONENT_COUNT)
    precisions: np.ndarray
    #: (L, COMPONENT_COUNT)
    level_log_probabilities: np.ndarray


class MixtureBuffers(NamedTuple):
    """Scratch arrays for one row."""

    #: (D,): the indices M.
    missing_indices: np.ndarray
    #: (D, D, COMPONENT_COUNT): the conditional covariance, in its first len(M) rows and columns.
    covariances: np.ndarray
    #: (D, COMPONENT_COUNT): the row minus the means, with conditional means for missing numbers.
    residuals: np.ndarray
    #: (D, COMPONENT_COUNT): the precision times the residuals of the known numbers.
    gradients: np.ndarray


class Moments(NamedTuple):
    """Sums over the rows, weighted by the responsibilities. Shapes are as in `Components`."""

    counts: np.ndarray
    residual_sums: np.ndarray
    #: Only the lower triangle is accumulated.
    residual_products: np.ndarray
    level_counts: np.ndarray


@inline
def _load_element(array: np.ndarray, index: int) -> Vector:
    """Load element `index`, counted over the leading axes of `array`, of all components."""
    return load(array, index * COMPONENT_COUNT, COMPONENT_COUNT)


@inline
def _store_element(array: np.ndarray, index: int, vector: Vector) -> None:
    store(array, index * COMPONENT_COUNT, vector)


@inline
def _add_to_element(array: np.ndarray, index: int, vector: Vector) -> None:
    _store_element(array, index, _load_element(array, index) + vector)


@inline
def _starts_new_pattern(numbers: np.ndarray, row: int) -> bool:
    """Test whether `row` is the first row, or lacks other numbers than the previous one."""
    for index in range(numbers.shape[1]):
        if math.isnan(numbers[row, index]) != math.isnan(numbers[row - 1, index]):
            return True
    return row == 0


@inline
def _marginalize_missing(
    components: Components, row_numbers: np.ndarray, buffers: MixtureBuffers
) -> tuple[int, Vector]:
    """Write M and its conditional covariance to `buffers`, by Gauss-Jordan elimination.

    Returns len(M), and the log scales of the marginal densities of the known numbers.
    """
    missing_indices, covariances, _, _ = buffers
    dimension = len(row_numbers)
    count = 0
    for index in range(dimension):
        if math.isnan(row_numbers[index]):
            missing_indices[count] = index
            count += 1
    for first in range(count):
        for second in range(count):
            index = missing_indices[first] * dimension + missing_indices[second]
            precision = _load_element(components.precisions, index)
            _store_element(covariances, first * dimension + second, precision)

    log_scales = _load_element(components.log_scales, 0)
    zeros = splat(0.0, np.float64, COMPONENT_COUNT)
    for pivot in range(count):
        pivot_start = pivot * dimension
        diagonal = _load_element(covariances, pivot_start + pivot)
        log_scales -= convert(log(convert(diagonal, np.float32)), np.float64) / 2
        reciprocal = 1 / diagonal
        _store_element(covariances, pivot_start + pivot, zeros + 1)
        for index in range(pivot_start, pivot_start + count):
            _store_element(covariances, index, _load_element(covariances, index) * reciprocal)
        for other in range(count):
            if other == pivot:
                continue
            factor = zeros - _load_element(covariances, other * dimension + pivot)
            _store_element(covariances, other * dimension + pivot, zeros)
            for index in range(count):
                increment = factor * _load_element(covariances, pivot_start + index)
                _add_to_element(covariances, other * dimension + index, increment)
    return count, log_scales


@inline
def _complete_residuals(
    components: Components, row_numbers: np.ndarray, missing_count: int, buffers: MixtureBuffers
) -> Vector:
    """Write `buffers.residuals`, and return the known numbers' squared Mahalanobis distances."""
    missing_indices, covariances, residuals, gradients = buffers
    dimension = len(row_numbers)
    zeros = splat(0.0, np.float64, COMPONENT_COUNT)
    for index in range(dimension):
        residual = row_numbers[index] - _load_element(components.means, index)
        _store_element(residuals, index, zeros if math.isnan(row_numbers[index]) else residual)
    distances = zeros
    for first in range(dimension):
        gradient = zeros
        for second in range(dimension):
            precision = _load_element(components.precisions, first * dimension + second)
            gradient += precision * _load_element(residuals, second)
        _store_element(gradients, first, gradient)
        distances += gradient * _load_element(residuals, first)
    for first in range(missing_count):
        residual = zeros
        for second in range(missing_count):
            covariance = _load_element(covariances, first * dimension + second)
            residual -= covariance * _load_element(gradients, missing_indices[second])
        _store_element(residuals, missing_indices[first], residual)
        distances += residual * _load_element(gradients, missing_indices[first])
    return distances


@inline
def _compute_responsibilities(
    components: Components, log_densities: Vector, row_level_indices: np.ndarray
) -> Vector:
    """Normalize the product of the numbers' densities and the levels' probabilities."""
    for level_index in row_level_indices:
        if level_index >= 0:
            log_densities += _load_element(components.level_log_probabilities, level_index)
    exponents = maximum(log_densities - reduce_max(log_densities), _MIN_LOG_RESPONSIBILITY)
    densities = convert(exp(convert(exponents, np.float32)), np.float64)
    return densities * (1 / reduce_sum(densities))


@kernel
def accumulate_moments(
    components: Components,
    numbers: np.ndarray,
    level_indices: np.ndarray,
    row_weights: np.ndarray,
    buffers: MixtureBuffers,
    moments: Moments,
) -> None:
    """Add the expected sufficient statistics of the rows to `moments`: the E step."""
    missing_indices, covariances, residuals, _ = buffers
    dimension = numbers.shape[1]
    missing_count = 0
    log_scales = _load_element(components.log_scales, 0)
    for row in range(len(numbers)):
        if _starts_new_pattern(numbers, row):
            missing_count, log_scales = _marginalize_missing(components, numbers[row], buffers)
        distances = _complete_residuals(components, numbers[row], missing_count, buffers)
        weights = row_weights[row] * _compute_responsibilities(
            components, log_scales - distances / 2, level_indices[row]
        )
        _add_to_element(moments.counts, 0, weights)
        for level_index in level_indices[row]:
            if level_index >= 0:
                _add_to_element(moments.level_counts, level_index, weights)
        for first in range(dimension):
            weighted_residual = weights * _load_element(residuals, first)
            _add_to_element(moments.residual_sums, first, weighted_residual)
            for second in range(first + 1):
                product = weighted_residual * _load_element(residuals, second)
                _add_to_element(moments.residual_products, first * dimension + second, product)
        for first in range(missing_count):
            for second in range(first + 1):
                product = weights * _load_element(covariances, first * dimension + second)
                index = missing_indices[first] * dimension + missing_indices[second]
                _add_to_element(moments.residual_products, index, product)


@kernel
def condition_components(
    components: Components,
    numbers: np.ndarray,
    level_indices: np.ndarray,
    number_index: int,
    buffers: MixtureBuffers,
    responsibilities: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
) -> None:
    """Compute each row's `responsibilities`, of shape (row_count, COMPONENT_COUNT).

    If the number `number_index` is missing in a row, also write its conditional `means` and
    `variances`, which have the same shape.
    """
    missing_indices, covariances, residuals, _ = buffers
    missing_count = 0
    log_scales = _load_element(components.log_scales, 0)
    for row in range(len(numbers)):
        if _starts_new_pattern(numbers, row):
            missing_count, log_scales = _marginalize_missing(components, numbers[row], buffers)
        distances = _complete_residuals(components, numbers[row], missing_count, buffers)
        log_densities = log_scales - distances / 2
        weights = _compute_responsibilities(components, log_densities, level_indices[row])
        _store_element(responsibilities, row, weights)
        for rank in range(missing_count):
            if missing_indices[rank] == number_index:
                mean = _load_element(components.means, number_index)
                _store_element(means, row, mean + _load_element(residuals, number_index))
                variance = _load_element(covariances, rank * numbers.shape[1] + rank)
                _store_element(variances, row, variance)


@kernel
def integrate_components(
    weights: np.ndarray, means: np.ndarray, stds: np.ndarray, edges: np.ndarray, masses: np.ndarray
) -> None:
    """Set `masses[bin, row]` to the probability of a bin under a mixture of logistic densities.

    All arrays are float32. `weights`, `means` and `stds` have the shape (member_count, row_count,
    COMPONENT_COUNT), and a row's weights sum to 1. `edges` are the boundaries between the bins.
    """
    member_count, row_count, _ = weights.shape
    for row in range(row_count):
        previous_probability = np.float32(0)
        for index in range(len(edges)):
            probabilities = splat(0.0, np.float32, COMPONENT_COUNT)
            for element in range(row, member_count * row_count, row_count):
                scales = _load_element(stds, element) * _LOGISTIC_SCALE
                z_scores = (edges[index] - _load_element(means, element)) / scales
                bounded_z_scores = maximum(z_scores, _MIN_LOG_RESPONSIBILITY)
                probabilities += _load_element(weights, element) * sigmoid(bounded_z_scores)
            probability = reduce_sum(probabilities)
            masses[index, row] = max(probability - previous_probability, 0)
            previous_probability = probability
        masses[len(edges), row] = max(1 - previous_probability, 0)
