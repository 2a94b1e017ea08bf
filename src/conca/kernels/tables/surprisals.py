"""The negative log conditional probability of every cell, from the logits of all states.

`conditionals` documents `codes` and `state_offsets`. `logits` has the shape (visible_count, at
least row_count), and its rows are padded to whole SIMD vectors.
"""

import numpy as np

from conca.kernels.jit import kernel
from conca.kernels.simd import load, splat, store
from conca.kernels.tables.conditionals import LANES, MIN_EXPONENT
from conca.kernels.vector_math import exp, log, maximum


@kernel
def subtract_couplings(
    codes: np.ndarray,
    state_offsets: np.ndarray,
    partner_offsets: np.ndarray,
    partner_units: np.ndarray,
    energy: float,
    logits: np.ndarray,
) -> None:
    """Subtract `energy` from a visible unit's logit for each known cell that is coupled to it.

    Unit u is coupled to `partner_units[partner_offsets[u] : partner_offsets[u + 1]]`.
    """
    for row in range(len(codes)):
        for column in range(codes.shape[1]):
            if codes[row, column] >= 0:
                unit = state_offsets[column] + codes[row, column]
                for index in range(partner_offsets[unit], partner_offsets[unit + 1]):
                    logits[partner_units[index], row] -= energy


@kernel
def compute_surprisals(
    codes: np.ndarray,
    state_offsets: np.ndarray,
    value_state_counts: np.ndarray,
    logits: np.ndarray,
    surprisals: np.ndarray,
) -> None:
    """Set `surprisals[column, row]` to -log softmax over the value states, at the cell's state.

    `surprisals` has rows as long as those of `logits`. A cell without a value gets any number.
    """
    stride = logits.shape[1]
    for column in range(codes.shape[1]):
        start = state_offsets[column]
        stop = start + value_state_counts[column]
        for first_row in range(0, len(codes), LANES):
            max_logits = load(logits, start * stride + first_row, LANES)
            for unit in range(start, stop):
                max_logits = maximum(max_logits, load(logits, unit * stride + first_row, LANES))
            normalizers = splat(0.0, np.float32, LANES)
            for unit in range(start, stop):
                differences = load(logits, unit * stride + first_row, LANES) - max_logits
                normalizers += exp(maximum(differences, MIN_EXPONENT))
            store(surprisals, column * stride + first_row, max_logits + log(normalizers))
        for row in range(len(codes)):
            surprisals[column, row] -= logits[start + max(codes[row, column], 0), row]
