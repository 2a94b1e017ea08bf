"""Co-occurrence counts of the states of pairs of columns."""

import numpy as np

from conca.kernels.jit import kernel


@kernel
def count_state_pairs(
    first_states: np.ndarray, second_states: np.ndarray, counts: np.ndarray
) -> None:
    """Add 1 to `counts[first_states[row], second_states[row]]` for each row."""
    for row in range(len(first_states)):
        counts[first_states[row], second_states[row]] += 1
