"""Chunked and padded access to dense or sparse matrices."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from conca.kernels.boltzmann.arrays import LANES, round_up_to_lanes
from conca.kernels.boltzmann.softplus import add_softplus_sums

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: A validated data matrix.
type Matrix = np.ndarray | csr_array

# Entries per chunk, which bound the size of temporary arrays.
_MAP_CHUNK_ENTRIES = 2**19
_DENSE_CHUNK_ENTRIES = 2**18
_MIN_CHUNK_ROWS = 16


def to_dense(matrix: Matrix) -> np.ndarray:
    """Convert a sparse `matrix` to an array. Anything else is returned as it is."""
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def iterate_dense_chunks(matrix: Matrix) -> Iterator[np.ndarray]:
    """Yield consecutive blocks of rows of `matrix` as dense arrays."""
    chunk_rows = max(1, _DENSE_CHUNK_ENTRIES // matrix.shape[1])
    for start in range(0, matrix.shape[0], chunk_rows):
        yield to_dense(matrix[start : start + chunk_rows])


def map_row_chunks(
    function: Callable[[Matrix], np.ndarray], rows: Matrix, entries_per_row: int
) -> np.ndarray:
    """Compute `function(rows)` in chunks, where each row needs `entries_per_row` temporaries."""
    chunk_rows = max(_MIN_CHUNK_ROWS, _MAP_CHUNK_ENTRIES // max(entries_per_row, 1))
    starts = range(0, max(rows.shape[0], 1), chunk_rows)
    return np.concatenate([function(rows[start : start + chunk_rows]) for start in starts])


def pad_to_lanes(array: np.ndarray, fill_value: float = 0.0) -> np.ndarray:
    """Return a float64 copy of `array` whose last axis is padded to a multiple of `LANES`."""
    padded = np.full((*array.shape[:-1], round_up_to_lanes(array.shape[-1])), fill_value)
    padded[..., : array.shape[-1]] = array
    return padded


def sum_softplus(padded_fields: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Compute `log(1 + exp(padded_fields + bias)).sum(axis=1)`. `bias` is not padded."""
    sums = np.zeros(len(padded_fields))
    add_softplus_sums(sums, padded_fields, pad_to_lanes(bias, -np.inf), np.empty(LANES))
    return sums
