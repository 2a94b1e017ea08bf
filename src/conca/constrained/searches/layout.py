"""The arrays that several kernels derive from a presolved program."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from conca.constrained.program import Constraints, IntegerProgram
from conca.kernels.constrained.common import Objective, SparseRows

#: A dense float32 coupling matrix is kept up to this many variables (256 MB), if it is filled to at
#: least `_MIN_MATRIX_DENSITY` or is small.
_MAX_MATRIX_SIZE = 8192
_SMALL_MATRIX_SIZE = 1500
_MIN_MATRIX_DENSITY = 0.05
#: The largest rounding error of that matrix, relative to the smallest coupling.
_MAX_MATRIX_ERROR = 0.01
#: Integer variables count with at most this magnitude in estimates of the objective's scale.
_MAX_TYPICAL_MAGNITUDE = 1e4


class ObjectiveScale(NamedTuple):
    """The change of the energy by a unit step of one variable."""

    typical: float
    maximum: float


def convert_rows(matrix: sparse.csr_array | sparse.csc_array) -> SparseRows:
    """Return the rows of a CSR array, or the columns of a CSC array."""
    matrix.sort_indices()
    return SparseRows(
        matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data
    )


def create_objective(linear: np.ndarray, quadratic: sparse.csr_array, is_binary: bool) -> Objective:
    """Return the kernels' form of linear·x + xᵀ quadratic x."""
    size = len(linear)
    squares = quadratic.diagonal()
    if squares.any():
        quadratic = quadratic - sparse.diags_array(squares, format="csr")
    if is_binary:
        linear = linear + squares
        squares = np.zeros(size)
    couplings = quadratic + quadratic.T if quadratic.nnz else quadratic
    matrix = np.empty((0, 0), np.float32)
    is_compact = size <= _SMALL_MATRIX_SIZE or couplings.nnz >= _MIN_MATRIX_DENSITY * size**2
    if couplings.nnz and size <= _MAX_MATRIX_SIZE and is_compact:
        with np.errstate(over="ignore"):
            rounded = couplings.astype(np.float32)
        errors = np.abs(rounded.data - couplings.data)
        if errors.max() <= _MAX_MATRIX_ERROR * np.abs(couplings.data).min():
            matrix = rounded.toarray()
            couplings.data[:] = rounded.data  # both forms must define one function
    return Objective(linear, squares, convert_rows(couplings), matrix)


def create_grouped_objective(
    program: IntegerProgram,
    positions: np.ndarray,
    linear: np.ndarray,
    group_families: tuple[np.ndarray, ...],
) -> Objective:
    """Return the objective in which binary variable i has the index `positions[i]`.

    `linear` has the costs of the indices that no variable has. Each of `group_families` gives the
    one-hot group of every variable. Products within a group are always zero, and are dropped.
    """
    terms = program.quadratic.tocoo()
    is_kept = np.ones(terms.nnz, bool)
    for groups in group_families:
        is_kept &= groups[terms.row] != groups[terms.col]
    linear = linear.copy()
    linear[positions] = program.linear + program.quadratic.diagonal()
    positions = positions.astype(np.int32)
    coordinates = (positions[terms.row[is_kept]], positions[terms.col[is_kept]])
    quadratic = sparse.csr_array((terms.data[is_kept], coordinates), (len(linear),) * 2)
    return create_objective(linear, quadratic, is_binary=True)


def estimate_objective_scale(program: IntegerProgram) -> ObjectiveScale:
    """Estimate the scale of the objective and of the soft constraints. It is 1 if both are zero."""
    magnitudes = np.minimum(np.maximum(program.upper, -program.lower), _MAX_TYPICAL_MAGNITUDE)
    bounds = np.abs(program.linear)
    if program.quadratic.nnz:
        quadratic = abs(program.quadratic)
        bounds += quadratic @ magnitudes + magnitudes @ quadratic
    constraints = program.constraints
    if not constraints.is_hard.all():
        weights = np.where(constraints.is_hard, 0, constraints.weights)
        matrix = abs(constraints.matrix)
        bounds += weights * np.where(constraints.is_squared, matrix @ magnitudes, 1) @ matrix
        rows, firsts, seconds, values = constraints.products
        bounds += np.bincount(
            firsts, weights[rows] * abs(values) * magnitudes[seconds], len(bounds)
        )
    if not bounds.any():
        return ObjectiveScale(1.0, 1.0)
    return ObjectiveScale(float(np.median(bounds[bounds > 0])), float(bounds.max()))


def compute_row_scales(constraints: Constraints) -> np.ndarray:
    """Return the largest absolute coefficient of each row, or 1 for an empty row."""
    scales = np.zeros(constraints.count)
    np.maximum.at(scales, constraints.entry_rows, np.abs(constraints.matrix.data))
    np.maximum.at(scales, constraints.products.rows, np.abs(constraints.products.values))
    return np.where(scales > 0, scales, 1.0)


def select_disjoint_rows(
    constraints: Constraints, mask: np.ndarray, *, is_largest_first: bool = False
) -> np.ndarray:
    """Return rows of `mask` that share no variable, chosen greedily in order or by size."""
    rows = np.flatnonzero(mask)
    variables = constraints.matrix.indices[mask[constraints.entry_rows]]
    if np.bincount(variables).max(initial=0) <= 1:
        return rows
    if is_largest_first:
        rows = rows[np.argsort(-np.diff(constraints.matrix.indptr)[rows], kind="stable")]
    is_covered = np.zeros(constraints.matrix.shape[1], bool)
    selected_rows = []
    for row in rows.tolist():
        variables = constraints.get_variables(row)
        if not is_covered[variables].any():
            is_covered[variables] = True
            selected_rows.append(row)
    return np.array(selected_rows)


def label_variables(constraints: Constraints, rows: np.ndarray) -> np.ndarray:
    """Return each variable's index among the disjoint `rows`, or -1 if it is in none."""
    row_labels = np.full(constraints.count, -1)
    row_labels[rows] = np.arange(len(rows))
    labels = np.full(constraints.matrix.shape[1], -1)
    np.maximum.at(labels, constraints.matrix.indices, row_labels[constraints.entry_rows])
    return labels
