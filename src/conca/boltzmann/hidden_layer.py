"""The hidden layer's response to data rows, with a sparse product where that is faster."""

import numpy as np
from numpy.typing import DTypeLike

from conca.boltzmann.matrices import Matrix, sum_softplus
from conca.kernels.aligned_arrays import allocate_aligned_zeros
from conca.kernels.boltzmann.hidden_fields import STRIP_WIDTH, apply_sigmoid, multiply_sparse_rows

# Above this fraction of nonzero entries BLAS is faster. Measured at 784 × 256 units with AVX2.
_MAX_SPARSE_DENSITY = 0.35
_DENSITY_ROW_STRIDE = 16


class HiddenLayer:
    """A copy of `weights` (visible_count, hidden_count) in `dtype`, padded for the kernels."""

    def __init__(self, weights: np.ndarray, bias: np.ndarray, dtype: DTypeLike) -> None:
        visible_count, self._hidden_count = weights.shape
        strip_count = -(-self._hidden_count // STRIP_WIDTH)
        self._weights = np.zeros((visible_count, strip_count * STRIP_WIDTH), dtype)
        self._weights[:, : self._hidden_count] = weights
        self._bias = np.full(strip_count * STRIP_WIDTH, -np.inf)
        self._bias[: self._hidden_count] = bias
        self._strips = allocate_aligned_zeros(strip_count, visible_count, STRIP_WIDTH, dtype=dtype)
        blocks = self._weights.reshape(visible_count, strip_count, STRIP_WIDTH)
        self._strips[...] = blocks.swapaxes(0, 1)

    def _compute_inputs(self, rows: Matrix) -> np.ndarray:
        """Compute `rows @ weights`, with the padding columns."""
        dtype = self._weights.dtype
        if not isinstance(rows, np.ndarray):
            return np.ascontiguousarray(rows.astype(dtype) @ self._weights)
        rows = np.require(rows, dtype, ["C_CONTIGUOUS", "WRITEABLE"])
        probe = rows[::_DENSITY_ROW_STRIDE] != 0
        if np.count_nonzero(probe) >= _MAX_SPARSE_DENSITY * probe.size:
            return rows @ self._weights
        inputs = np.empty((len(rows), len(self._bias)), dtype)
        indices = np.empty(rows.shape, np.uint32)
        multiply_sparse_rows(inputs, rows, self._strips, indices, np.empty(len(rows), np.uint32))
        return inputs

    def compute_means(self, rows: Matrix) -> np.ndarray:
        """Compute the activation probabilities given each of `rows`."""
        values = self._compute_inputs(rows)
        apply_sigmoid(values, self._bias)
        return values[:, : self._hidden_count]

    def compute_log_normalizers(self, rows: Matrix) -> np.ndarray:
        """Compute log Σ_h exp(h · field) for each of `rows`. This requires `dtype` float64."""
        return sum_softplus(self._compute_inputs(rows), self._bias)
