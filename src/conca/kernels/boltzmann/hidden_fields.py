"""Hidden fields and activation probabilities of data rows, in float32 or float64."""

import numpy as np

from conca.kernels.boltzmann.arrays import LANES
from conca.kernels.boltzmann.softplus import compute_negative_exp
from conca.kernels.jit import kernel
from conca.kernels.simd import convert, load, splat, store, where
from conca.kernels.vector_math import absolute

#: Output columns whose float64 accumulators fit in registers.
STRIP_WIDTH = 2 * LANES


@kernel
def multiply_sparse_rows(
    out: np.ndarray, rows: np.ndarray, strips: np.ndarray, indices: np.ndarray, counts: np.ndarray
) -> None:
    """Compute `out = rows @ weights`, skipping the zeros of the dense matrix `rows`.

    `strips[s]` is `weights[:, s * STRIP_WIDTH : (s + 1) * STRIP_WIDTH]`. `indices` and `counts` are
    uint32 scratch with the shapes of `rows` and of its first axis.
    """
    row_count, column_count = rows.shape
    for row in range(row_count):
        count = np.uint64(0)
        for column in range(column_count):  # without a branch, which the CPU could not predict
            indices[row, count] = column
            count += np.uint64(rows[row, column] != 0)
        counts[row] = count
    # The strip loop is outermost, so that one strip stays in cache for all rows.
    for strip_index in range(len(strips)):
        strip = strips[strip_index]
        for row in range(row_count):
            values = rows[row]
            sums = splat(0, out.dtype, STRIP_WIDTH)
            for entry in range(counts[row]):
                column = indices[row, np.uint64(entry)]
                sums += load(strip, column * STRIP_WIDTH, STRIP_WIDTH) * values[column]
            store(out[row], strip_index * STRIP_WIDTH, sums)


@kernel
def apply_sigmoid(fields: np.ndarray, bias: np.ndarray) -> None:
    """Compute `sigmoid(fields + bias)` in place. The rows are padded to a multiple of `LANES`."""
    for row in range(len(fields)):
        for j in range(0, bias.size, LANES):
            field = convert(load(fields[row], j, LANES), np.float64) + load(bias, j, LANES)
            odds = compute_negative_exp(absolute(field))
            probability = where(field < 0, odds, 1.0) / (1 + odds)
            store(fields[row], j, convert(probability, fields.dtype))
