"""Conversion of user matrices, mappings and graphs to validated coordinate-format entries."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from conca.ising.graph.spin_graph import canonicalize_edges
from conca.kernels.ising.edge_list import EdgeList

MAX_VARIABLES = 10**7
MAX_ENTRIES = 2 * 10**8
MAX_COEFFICIENT = 1e100

# Asymmetry that counts as rounding error, relative to the largest absolute entry.
_FLOAT32_SYMMETRY_TOLERANCE = 1e-6
_FLOAT64_SYMMETRY_TOLERANCE = 1e-13


class MatrixEntries(NamedTuple):
    """A square matrix in coordinate format. Duplicate entries are summed."""

    variable_count: int
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    #: The variable labels, if there are any.
    variables: tuple[Hashable, ...] | None = None

    def extract_diagonal(self) -> np.ndarray:
        """Return the diagonal as a dense float64 vector."""
        is_diagonal = self.rows == self.columns
        sums = np.bincount(self.rows[is_diagonal], self.values[is_diagonal], self.variable_count)
        return sums.astype(np.float64)


class ProblemSizeError(ValueError):
    """A problem exceeds `MAX_VARIABLES` or `MAX_ENTRIES`."""


def check_problem_size(name: str, variable_count: int, entry_count: int) -> None:
    """Raise `ProblemSizeError` if the input called `name` exceeds a size limit."""
    if variable_count > MAX_VARIABLES:
        raise ProblemSizeError(
            f"{name} has {variable_count:,} variables, above the limit of {MAX_VARIABLES:,}"
        )
    if entry_count > MAX_ENTRIES:
        raise ProblemSizeError(
            f"{name} has {entry_count:,} entries, above the limit of {MAX_ENTRIES:,}"
        )


def validate_values(entries: MatrixEntries, name: str) -> MatrixEntries:
    """Check the size and the values of `entries`, and return them with float64 values."""
    variable_count, rows, columns, values, variables = entries
    check_problem_size(name, variable_count, len(values))
    values = _as_real_array(values, name).astype(np.float64, copy=False)
    if values.shape != rows.shape:
        raise ValueError(
            f"{name} has values of shape {values.shape}, expected {rows.shape}: "
            "one number per pair of variables"
        )
    invalid_index = _find_invalid_coefficient(values)
    if invalid_index is not None:
        row = _get_label(variables, rows[invalid_index])
        column = _get_label(variables, columns[invalid_index])
        raise _create_coefficient_error(name, values[invalid_index], (row, column))
    return MatrixEntries(variable_count, rows, columns, values, variables)


def validate_entries(entries: MatrixEntries, name: str) -> MatrixEntries:
    """Check untrusted indices, because kernels do not check bounds, then call `validate_values`."""
    variable_count, rows, columns, _, variables = entries
    if rows.ndim != 1 or rows.shape != columns.shape:
        raise ValueError(
            f"{name} has row indices of shape {rows.shape} and column indices of shape "
            f"{columns.shape}, expected two vectors of equal length"
        )
    for indices in rows, columns:
        if indices.size and not 0 <= indices.min() <= indices.max() < variable_count:
            raise ValueError(
                f"{name} has indices from {indices.min()} to {indices.max()}, "
                f"out of range for {variable_count:,} variables"
            )
    if variables is not None and len(variables) != variable_count:
        raise ValueError(f"{name} has {len(variables):,} labels, expected {variable_count:,}")
    return validate_values(entries, name)


def read_vector(
    values: ArrayLike | None,
    variable_count: int,
    name: str,
    variables: Sequence[Hashable] | None = None,
) -> np.ndarray:
    """Return `values` as a new float64 vector. None means zeros, and a scalar is broadcast."""
    array = _as_real_array(0 if values is None else values, name)
    if array.shape not in ((), (variable_count,)):
        raise ValueError(
            f"{name} has shape {array.shape}, expected a scalar or shape ({variable_count},)"
        )
    vector = np.full(variable_count, array, np.float64)
    invalid_index = _find_invalid_coefficient(vector)
    if invalid_index is not None:
        label = _get_label(variables, invalid_index)
        raise _create_coefficient_error(name, vector[invalid_index], label)
    return vector


def read_matrix(matrix: Any, name: str) -> MatrixEntries:
    """Return the nonzero entries of a square dense or SciPy sparse `matrix`."""
    if isinstance(matrix, Mapping):
        raise ValueError(
            f"{name} must be a matrix, got a {type(matrix).__name__}: "
            "for a mapping, use Ising.from_qubo or Ising.from_bqm"
        )
    is_sparse = hasattr(matrix, "tocoo")
    if not is_sparse:
        matrix = _as_real_array(matrix, name)
    is_square = len(matrix.shape) == 2 and matrix.shape[0] == matrix.shape[1]
    if not is_square and matrix.shape != (0,):
        raise ValueError(f"{name} has shape {matrix.shape}, expected a square matrix")
    variable_count = matrix.shape[0]

    if is_sparse:
        check_problem_size(name, variable_count, matrix.nnz)
        coo = matrix.tocoo()
        nonzero = slice(None) if coo.data.all() else coo.data != 0
        entries = MatrixEntries(
            variable_count, coo.row[nonzero], coo.col[nonzero], coo.data[nonzero]
        )
        return validate_entries(entries, name)

    check_problem_size(name, variable_count, int(np.count_nonzero(matrix)))
    flat_indices = np.flatnonzero(matrix != 0)
    rows = flat_indices // max(variable_count, 1)
    columns = flat_indices - rows * variable_count
    entries = MatrixEntries(variable_count, rows, columns, matrix.take(flat_indices))
    return validate_values(entries, name)


def read_terms(terms: Any, name: str, *, has_linear_keys: bool = False) -> MatrixEntries:
    """Return the entries of a matrix, a `{(u, v): value}` mapping or a NetworkX graph.

    With `has_linear_keys`, the key `(u,)` means `(u, u)`, and the key `()` is skipped.
    """
    if hasattr(terms, "is_directed"):
        if terms.is_directed():
            raise ValueError(f"{name} is a directed graph: pass {name}.to_undirected()")
        weighted_edges = list(terms.edges(data="weight", default=1))
        labels = list(terms)
        pairs = [(first, second) for first, second, _ in weighted_edges]
        values = [weight for _, _, weight in weighted_edges]
    elif isinstance(terms, Mapping):
        key_lengths = (0, 1, 2) if has_linear_keys else (2,)
        for key in terms:
            if not isinstance(key, tuple) or len(key) not in key_lengths:
                raise ValueError(
                    f"{name} has the key {key!r}, expected pairs of variables such as ('x', 'y'): "
                    "for higher-order terms, use dimod.BinaryPolynomial"
                )
        pairs = [(key[0], key[-1]) for key in terms if key]
        values = [value for key, value in terms.items() if key]
        labels = list(dict.fromkeys(label for pair in pairs for label in pair))
    else:
        return read_matrix(terms, name)
    index_by_label = {label: index for index, label in enumerate(labels)}
    endpoints = np.array([index_by_label[label] for pair in pairs for label in pair], np.int64)
    entries = MatrixEntries(
        len(labels), endpoints[::2], endpoints[1::2], _as_real_array(values, name), tuple(labels)
    )
    return validate_values(entries, name)


def extract_upper_triangle(entries: MatrixEntries, name: str, hint: str) -> MatrixEntries:
    """Return the upper triangle of a matrix that is upper-triangular or symmetric up to rounding.

    Any other matrix raises a `ValueError` that ends with `hint`.
    """
    is_lower = entries.rows > entries.columns
    if not is_lower.any():
        return entries
    upper = _select_triangle(entries, entries.rows < entries.columns)
    lower = _select_triangle(entries, is_lower)
    has_symmetric_pattern = np.array_equal(upper.rows, lower.rows) and np.array_equal(
        upper.columns, lower.columns
    )
    if not (has_symmetric_pattern and np.array_equal(upper.weights, lower.weights)):
        _check_near_symmetric(entries, name, hint, has_symmetric_pattern=has_symmetric_pattern)
    return MatrixEntries(entries.variable_count, *upper, entries.variables)


def _select_triangle(entries: MatrixEntries, mask: np.ndarray) -> EdgeList:
    variable_count, rows, columns, values, _ = entries
    indices = np.flatnonzero(mask)
    return canonicalize_edges(variable_count, rows[indices], columns[indices], values[indices])


def _check_near_symmetric(
    entries: MatrixEntries, name: str, hint: str, *, has_symmetric_pattern: bool
) -> None:
    variable_count, rows, columns, values, _ = entries
    signed_values = np.where(rows < columns, values, -values)
    differences = canonicalize_edges(variable_count, rows, columns, signed_values)
    asymmetry = np.abs(differences.weights).max(initial=0)
    is_float32 = np.array_equal(values, values.clip(-1e38, 1e38).astype(np.float32))
    if is_float32 and has_symmetric_pattern:
        tolerance = _FLOAT32_SYMMETRY_TOLERANCE
    else:
        tolerance = _FLOAT64_SYMMETRY_TOLERANCE
    if asymmetry > tolerance * np.abs(values).max():
        raise ValueError(
            f"{name} must be symmetric or upper-triangular, but differs from its transpose by up "
            f"to {asymmetry:g}: {hint}"
        )


def _as_real_array(values: Any, name: str) -> np.ndarray:
    requirement = f"{name} must contain only real numbers, in rows of equal length"
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{requirement}: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{requirement}, got dtype {array.dtype}")
    return array


def _get_label(variables: Sequence[Hashable] | None, index: int) -> Hashable:
    return int(index) if variables is None else variables[index]


def _find_invalid_coefficient(values: np.ndarray) -> int | None:
    """Return the index of the first value that is NaN or exceeds `MAX_COEFFICIENT`, if any."""
    is_valid = np.abs(values) <= MAX_COEFFICIENT
    return None if np.count_nonzero(is_valid) == is_valid.size else int(is_valid.argmin())


def _create_coefficient_error(name: str, value: float, location: Hashable) -> ValueError:
    if np.isnan(value):
        description = "NaN"
    elif np.isinf(value):
        description = "infinite"
    else:
        description = f"{value:g}"
    return ValueError(
        f"{name} is {description} at {location!r}: "
        f"coefficients must be finite and at most {MAX_COEFFICIENT:g} in absolute value"
    )
