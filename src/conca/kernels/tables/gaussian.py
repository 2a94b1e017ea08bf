"""Conditionals of a multivariate Gaussian in rows with missing coordinates.

`precision` is Λ, of shape (dimension, dimension). For the missing coordinates M of a row, the
conditional covariance is the inverse of Λ[M, M]. Consecutive rows with the same M share it, so
callers sort the rows by their pattern of missing coordinates.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.jit import inline, kernel


class GaussianBuffers(NamedTuple):
    """Scratch arrays. K is the largest number of coordinates of one column."""

    #: (dimension,): the indices M, and the index of each missing coordinate within M.
    missing_indices: np.ndarray
    missing_ranks: np.ndarray
    #: (dimension, dimension): the conditional covariance, in its first len(M) rows and columns.
    covariance: np.ndarray
    #: (dimension,)
    vector: np.ndarray
    #: (dimension, K): the conditional precision matrix of each column, in the column's rows.
    block_precisions: np.ndarray


@inline
def add_scaled_vector(target: np.ndarray, source: np.ndarray, scale: float, count: int) -> None:
    for index in range(count):
        target[index] += scale * source[index]


@inline
def _invert_matrix(matrix: np.ndarray, size: int) -> None:
    """Invert the positive definite `matrix[:size, :size]` in place, by Gauss-Jordan elimination."""
    for pivot in range(size):
        pivot_row = matrix[pivot]
        reciprocal = 1 / pivot_row[pivot]
        pivot_row[pivot] = 1
        for index in range(size):
            pivot_row[index] *= reciprocal
        for row in range(size):
            if row != pivot:
                factor = matrix[row, pivot]
                matrix[row, pivot] = 0
                add_scaled_vector(matrix[row], pivot_row, -factor, size)


@inline
def _starts_new_pattern(is_missing: np.ndarray, row: int) -> bool:
    """Test whether `row` is the first row, or differs in `is_missing` from the previous one."""
    difference_count = 0
    for index in range(is_missing.shape[1]):
        if is_missing[row, index] != is_missing[row - 1, index]:
            difference_count += 1
    return row == 0 or difference_count > 0


@inline
def _compute_missing_covariance(
    precision: np.ndarray, is_missing: np.ndarray, buffers: GaussianBuffers
) -> int:
    """Write M and its conditional covariance for one row to `buffers`, and return len(M)."""
    missing_indices, missing_ranks, covariance, _, _ = buffers
    count = 0
    for index in range(len(is_missing)):
        if is_missing[index]:
            missing_indices[count] = index
            missing_ranks[index] = count
            count += 1
    for first in range(count):
        for second in range(count):
            covariance[first, second] = precision[missing_indices[first], missing_indices[second]]
    _invert_matrix(covariance, count)
    return count


@inline
def _multiply_covariance(source: np.ndarray, count: int, buffers: GaussianBuffers) -> None:
    """Set `buffers.vector` to the product of the conditional covariance and `source[M]`."""
    missing_indices, _, covariance, vector, _ = buffers
    for rank in range(count):
        vector[rank] = 0
    for rank in range(count):
        add_scaled_vector(vector, covariance[rank], source[missing_indices[rank]], count)


@inline
def _compute_block_precision(
    precision: np.ndarray,
    start: int,
    size: int,
    is_missing: bool,
    count: int,
    buffers: GaussianBuffers,
) -> None:
    """Compute the precision of the `size` coordinates from `start`, given the other known ones."""
    missing_indices, missing_ranks, covariance, vector, block_precisions = buffers
    block = block_precisions[start : start + size]
    if is_missing:
        first_rank = missing_ranks[start]
        for first in range(size):
            for second in range(size):
                block[first, second] = covariance[first_rank + first, first_rank + second]
        _invert_matrix(block, size)
        return
    for first in range(size):  # The Schur complement marginalizes out M.
        _multiply_covariance(precision[start + first], count, buffers)
        for second in range(size):
            entry = precision[start + first, start + second]
            for rank in range(count):
                entry -= vector[rank] * precision[start + second, missing_indices[rank]]
            block[first, second] = entry


@kernel
def condition_rows(
    precision: np.ndarray,
    offsets: np.ndarray,
    is_missing: np.ndarray,
    gradients: np.ndarray,
    column_indices: np.ndarray,
    includes_known: bool,
    row_weights: np.ndarray,
    buffers: GaussianBuffers,
    completed: np.ndarray,
    products: np.ndarray,
    diagonals: np.ndarray,
    covariance_sum: np.ndarray,
) -> None:
    """Complete each row with conditional means, and compute conditional precisions of columns.

    Parameters
    ----------
    precision : (dimension, dimension)
    offsets : (column_count + 1,)
        Column c has the coordinates from `offsets[c]` to `offsets[c + 1]`, all missing or none.
    is_missing, gradients : (row_count, dimension)
        `gradients` is Λ(x - mean), with each missing coordinate of x at its unconditional mean.
    column_indices, includes_known
        The columns for which to compute P, their precision given the row's other known columns.
        A column that is known in the row is skipped unless `includes_known`.
    row_weights : (row_count,) or empty
        The weight of each row's conditional covariance in `covariance_sum`.
    buffers : GaussianBuffers
    completed : (row_count, dimension)
        x, whose missing coordinates are changed to their conditional means.
    products, diagonals : (row_count, dimension)
        Outputs at the coordinates of `column_indices`: P × completed, and the diagonal of P.
    covariance_sum : (dimension, dimension)
    """
    missing_indices, _, covariance, vector, block_precisions = buffers
    count = 0
    for row in range(len(completed)):
        is_new_pattern = _starts_new_pattern(is_missing, row)
        if is_new_pattern:
            count = _compute_missing_covariance(precision, is_missing[row], buffers)
        _multiply_covariance(gradients[row], count, buffers)
        for rank in range(count):
            completed[row, missing_indices[rank]] -= vector[rank]
        if len(row_weights) > 0:
            for first in range(count):
                sums = covariance_sum[missing_indices[first]]
                for second in range(count):
                    sums[missing_indices[second]] += row_weights[row] * covariance[first, second]

        for column in column_indices:
            start = offsets[column]
            size = offsets[column + 1] - start
            if not (includes_known or is_missing[row, start]):
                continue
            if is_new_pattern:
                _compute_block_precision(
                    precision, start, size, is_missing[row, start], count, buffers
                )
            for first in range(size):
                product = 0.0
                for second in range(size):
                    entry = block_precisions[start + first, second]
                    product += entry * completed[row, start + second]
                products[row, start + first] = product
                diagonals[row, start + first] = block_precisions[start + first, first]
