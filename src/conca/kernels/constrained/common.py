"""The objective, the search status and the random numbers that all constrained kernels share.

Each kernel runs until `work_limit`, in estimated nanoseconds, and can resume from its state. With
`is_stale`, it first recomputes its cached sums, which also discards their rounding errors.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.jit import inline

#: Indices into a kernel's float64 `status` array. Energies exclude the objective's offset.
ENERGY = 0
BEST_ENERGY = 1
BEST_VIOLATION = 2
STEP_COUNT = 3
VIOLATED_COUNT = 4
STATUS_SIZE = 5

_QUANTILE_COUNT = 4096
_EXPONENTIAL_QUANTILES = -np.log((np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT)
#: No threshold from `draw_threshold` exceeds this multiple of the temperature.
MAX_THRESHOLD = float(_EXPONENTIAL_QUANTILES[0])


class SparseRows(NamedTuple):
    """A matrix in CSR format, with sorted uint32 indices and float64 values."""

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray


class Objective(NamedTuple):
    """The energy linear·x + squares·x² + xᵀ couplings x / 2."""

    linear: np.ndarray
    squares: np.ndarray
    #: Symmetric, with an empty diagonal.
    couplings: SparseRows
    #: The same couplings in float32, or an array of shape (0, 0).
    matrix: np.ndarray


@inline
def draw_index(seed: np.ndarray, count: int) -> int:
    """Step the linear congruential generator `seed[0]`, and return an integer in [0, `count`)."""
    seed[0] = seed[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.uint32(((seed[0] >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32))  # type: ignore[return-value]


@inline
def draw_fraction(seed: np.ndarray) -> float:
    """Return a uniform number in [0, 1)."""
    return draw_index(seed, 2**30) * 2.0**-30


@inline
def draw_threshold(seed: np.ndarray, temperature: float) -> float:
    """Return the largest energy change that one Metropolis test accepts."""
    return temperature * _EXPONENTIAL_QUANTILES[draw_index(seed, _QUANTILE_COUNT)]


@inline
def get_entry(matrix: SparseRows, row: int, column: int) -> float:
    """Return one entry of `matrix`, by binary search."""
    low = np.int64(matrix.indptr[row])
    high = np.int64(matrix.indptr[row + 1])
    while low < high:
        middle = (low + high) >> 1
        if matrix.indices[middle] == column:
            return matrix.values[middle]
        if matrix.indices[middle] < column:
            low = middle + 1
        else:
            high = middle
    return 0.0


@inline
def get_coupling(objective: Objective, first: int, second: int) -> float:
    """Return the coefficient of the product of two different variables."""
    if objective.matrix.size:
        return float(objective.matrix[np.uint32(first), np.uint32(second)])
    return get_entry(objective.couplings, first, second)


@inline
def update_fields(objective: Objective, fields: np.ndarray, variable: int, step: float) -> int:
    """Update the other variables' gradients for a `step` of `variable`, and return the work."""
    indptr, indices, values = objective.couplings
    degree = np.int64(indptr[variable + 1]) - np.int64(indptr[variable])
    if objective.matrix.size and 4 * degree > fields.size:
        row = objective.matrix[variable]
        for index in range(fields.size):
            fields[index] += step * row[index]
        return 10 + fields.size // 4
    for entry in range(indptr[variable], indptr[variable + 1]):
        fields[indices[entry]] += step * values[entry]
    return 10 + int(degree)


@inline
def compute_violation(activity: float, lower: float, upper: float) -> float:
    """Return the distance of `activity` from the interval [`lower`, `upper`]."""
    return max(lower - activity, activity - upper, 0.0)


@inline
def copy_array(source: np.ndarray, target: np.ndarray) -> None:
    """Copy `source` to `target` without the temporary array that slice assignment needs."""
    for index in range(source.size):
        target[index] = source[index]


@inline
def update_record(status: np.ndarray, violation: float, energy: float) -> bool:
    """Record a state that has less violation, or as much and less energy. Return whether it has."""
    if violation > status[BEST_VIOLATION]:
        return False
    if violation == status[BEST_VIOLATION] and energy >= status[BEST_ENERGY]:
        return False
    status[BEST_VIOLATION] = violation
    status[BEST_ENERGY] = energy
    return True
