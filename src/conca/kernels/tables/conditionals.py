"""Free energies of the table RBM, and the parts of its single-cell conditionals.

Array layouts, for one block of hidden units:

- `codes`, (row_count, column_count): the state of each cell, or a negative number if it is unknown.
- `state_offsets`, (column_count + 1,): column c owns the visible units from `state_offsets[c]` to
  `state_offsets[c + 1]`.
- `weights`, (visible_count + 1, hidden_count): a row per visible unit, then the hidden biases. A
  row starts with one SIMD vector per unit of a categorical hidden group, in which lane g of vector
  k is unit k of group g. It ends with the weights of `GAUSSIAN_COUNT` Gaussian units.
- `exp_weights`: the same, with the weights of the categorical units exponentiated.
- `hidden`, (batch_size, hidden_count): a buffer for the inputs or means of the hidden units.

`load` and `store` take offsets into the flattened array.
"""

import numpy as np

from conca.kernels.jit import inline, kernel
from conca.kernels.simd import Vector, load, reduce_max, reduce_sum, splat, store
from conca.kernels.vector_math import exp, log, maximum

#: The number of float32 lanes in a SIMD vector.
LANES = 16
#: The number of categorical hidden groups in a block: one per lane.
GROUP_COUNT = LANES
#: The number of Gaussian hidden units in a block.
GAUSSIAN_COUNT = 32
#: The number of units in each categorical group, and in a whole block, of newly trained models.
#: Loops over a constant `hidden_count` unroll, so the functions take it as an argument.
GROUP_SIZE = 4
HIDDEN_COUNT = GROUP_SIZE * GROUP_COUNT + GAUSSIAN_COUNT

#: Lower bound on the argument of `exp`. It keeps products out of the slow subnormal range.
MIN_EXPONENT = -50.0
#: A finite substitute for minus infinity, which fast-math code must not encounter.
LOWEST_LOGIT = -1e30


@inline
def add_scaled_row(
    destination: np.ndarray,
    destination_row: int,
    source: np.ndarray,
    source_row: int,
    scale: float,
    hidden_count: int,
) -> None:
    """Compute `destination[destination_row] += scale * source[source_row]`."""
    for unit in range(0, hidden_count, LANES):
        offset = destination_row * hidden_count + unit
        increment = load(source, source_row * hidden_count + unit, LANES) * scale
        store(destination, offset, load(destination, offset, LANES) + increment)


@inline
def compute_hidden_inputs(
    row_codes: np.ndarray,
    state_offsets: np.ndarray,
    weights: np.ndarray,
    hidden: np.ndarray,
    row: int,
    hidden_count: int,
) -> None:
    """Set `hidden[row]` to the input from the biases and all known cells."""
    bias_offset = (len(weights) - 1) * hidden_count
    for unit in range(0, hidden_count, LANES):
        store(hidden, row * hidden_count + unit, load(weights, bias_offset + unit, LANES))
    for column in range(len(row_codes)):
        if row_codes[column] >= 0:
            visible_unit = state_offsets[column] + row_codes[column]
            add_scaled_row(hidden, row, weights, visible_unit, 1.0, hidden_count)


@inline
def normalize_hidden_groups(hidden: np.ndarray, row: int, hidden_count: int) -> Vector:
    """Apply softmax to each categorical group in `hidden[row]`, and return the log normalizers."""
    start = row * hidden_count
    stop = start + hidden_count - GAUSSIAN_COUNT
    max_inputs = load(hidden, start, LANES)
    for offset in range(start, stop, LANES):
        max_inputs = maximum(max_inputs, load(hidden, offset, LANES))
    normalizers = splat(0.0, np.float32, LANES)
    for offset in range(start, stop, LANES):
        exponentials = exp(maximum(load(hidden, offset, LANES) - max_inputs, MIN_EXPONENT))
        store(hidden, offset, exponentials)
        normalizers += exponentials
    reciprocals = 1 / normalizers
    for offset in range(start, stop, LANES):
        store(hidden, offset, load(hidden, offset, LANES) * reciprocals)
    return max_inputs + log(normalizers)


@inline
def compute_state_terms(
    exp_weights: np.ndarray, visible_unit: int, hidden: np.ndarray, row: int, hidden_count: int
) -> tuple[Vector, Vector]:
    """Compute the two parts of the decrease in free energy when `visible_unit` turns on.

    `hidden[row]` contains the hidden means while that cell is unknown. The first result is the
    factor by which the normalizer of each categorical group changes. The lanes of the second sum
    to the term of the Gaussian units.
    """
    categorical_count = hidden_count - GAUSSIAN_COUNT
    weight_offset = visible_unit * hidden_count
    hidden_offset = row * hidden_count
    # Two accumulators halve the length of the dependency chain of the additions.
    even_sums = splat(0.0, np.float32, LANES)
    odd_sums = splat(0.0, np.float32, LANES)
    for even_unit in range(0, categorical_count, 2 * LANES):
        odd_unit = even_unit + LANES
        even_weights = load(exp_weights, weight_offset + even_unit, LANES)
        even_sums += even_weights * load(hidden, hidden_offset + even_unit, LANES)
        odd_weights = load(exp_weights, weight_offset + odd_unit, LANES)
        odd_sums += odd_weights * load(hidden, hidden_offset + odd_unit, LANES)
    gaussian_terms = splat(0.0, np.float32, LANES)
    for lane_offset in range(0, GAUSSIAN_COUNT, LANES):
        unit = categorical_count + lane_offset
        gaussian_weights = load(exp_weights, weight_offset + unit, LANES)
        gaussian_terms += gaussian_weights * load(hidden, hidden_offset + unit, LANES)
    return even_sums + odd_sums, gaussian_terms


@inline
def apply_softmax(logits: np.ndarray, count: int) -> float:
    """Replace `logits[:count]` by their softmax, and return the log normalizer.

    `logits` needs `LANES` elements of padding, which are overwritten.
    """
    for index in range(count, count + LANES):
        logits[index] = LOWEST_LOGIT
    lane_maxima = load(logits, 0, LANES)
    for offset in range(LANES, count, LANES):
        lane_maxima = maximum(lane_maxima, load(logits, offset, LANES))
    max_logit = reduce_max(lane_maxima)
    lane_sums = splat(0.0, np.float32, LANES)
    for offset in range(0, count, LANES):
        exponentials = exp(maximum(load(logits, offset, LANES) - max_logit, MIN_EXPONENT))
        store(logits, offset, exponentials)
        lane_sums += exponentials
    normalizer = reduce_sum(lane_sums)
    for offset in range(0, count, LANES):
        store(logits, offset, load(logits, offset, LANES) / normalizer)
    return max_logit + np.log(normalizer)


@kernel
def accumulate_free_energies(
    codes: np.ndarray,
    state_offsets: np.ndarray,
    weights: np.ndarray,
    hidden_temperature: float,
    hidden: np.ndarray,
    energies: np.ndarray,
) -> None:
    """Add the free energy of the marginalized hidden layer to `energies[row]`."""
    hidden_count = weights.shape[1]
    for row in range(len(codes)):
        compute_hidden_inputs(codes[row], state_offsets, weights, hidden, 0, hidden_count)
        log_normalizers = normalize_hidden_groups(hidden, 0, hidden_count)
        energies[row] -= hidden_temperature * reduce_sum(log_normalizers)
        for unit in range(hidden_count - GAUSSIAN_COUNT, hidden_count):
            energies[row] -= np.float64(hidden[0, unit]) ** 2 / 2
