"""The restricted Boltzmann machine of a table.

Each cell is a one-hot group of visible units. The hidden layer has categorical groups, each a soft
clustering of the rows, and Gaussian units, which model linear dependence. Both marginalize in
closed form, which gives the free energy

    F(row) = -Σ b[cell] - T × Σ_g log Σ_k exp(c[g,k] + Σ W[cell,g,k])
             - Σ_f (c[f] + Σ A[cell,f])² / 2

where T is the hidden temperature and the unindexed sums run over the known cells. An unknown cell
has all its units off, and training makes that equivalent to marginalizing it.
"""

import math
from collections.abc import Sequence

import numpy as np

from conca.kernels.aligned_arrays import allocate_aligned_zeros
from conca.kernels.tables.conditionals import (
    GAUSSIAN_COUNT,
    GROUP_COUNT,
    LANES,
    accumulate_free_energies,
)
from conca.kernels.tables.state_logits import (
    MAX_BLOCK_COUNT,
    Ensemble,
    LogitBuffers,
    compute_state_logits,
)
from conca.tables.schema.columns import ModeledColumn
from conca.utils.numerics import softmax


class TableRBM:
    """An ensemble of separately trained blocks of hidden units, whose free energies are averaged.

    Parameters
    ----------
    state_offsets : ndarray of shape (column_count + 1,)
        The index of each column's first visible unit, followed by `visible_count`.
    weights : ndarray of shape (block_count, visible_count + 1, hidden_count)
        W and then A along the last axis. The last row of each block contains the hidden biases c.
    visible_biases : ndarray of shape (block_count, visible_count)
        b + Σ_f A² / 2: the biases, including each unit's self-interaction through Gaussian units.
    hidden_temperature : float
        T, the scale of the categorical groups' term in the free energy.
    """

    def __init__(
        self,
        state_offsets: np.ndarray,
        weights: np.ndarray,
        visible_biases: np.ndarray,
        hidden_temperature: float,
    ) -> None:
        _check_parameters(int(state_offsets[-1]), weights, visible_biases, hidden_temperature)
        self.state_offsets = state_offsets
        self.visible_biases = visible_biases
        self.hidden_temperature = hidden_temperature
        aligned_weights = allocate_aligned_zeros(2, *weights.shape)
        aligned_weights[:] = weights
        self.weights, exp_weights = aligned_weights
        categorical_part = np.s_[:, :-1, :-GAUSSIAN_COUNT]
        exp_weights[categorical_part] = np.exp(self.weights[categorical_part])
        bias_sums = visible_biases.sum(axis=0, dtype=np.float32)
        self._ensemble = Ensemble(
            state_offsets, self.weights, exp_weights, bias_sums, hidden_temperature
        )

    @property
    def visible_count(self) -> int:
        """The number of visible units, which is the total number of states."""
        return int(self.state_offsets[-1])

    def select_blocks(self, block: slice) -> TableRBM:
        """Return the RBM that consists of some of the blocks."""
        return TableRBM(
            self.state_offsets,
            self.weights[block],
            self.visible_biases[block],
            self.hidden_temperature,
        )

    def compute_logits(self, codes: np.ndarray, column_index: int) -> np.ndarray:
        """Compute the logits of one column's states, given the other cells of each row of `codes`.

        The result has shape (row_count, state_count).
        """
        state_count = self.state_offsets[column_index + 1] - self.state_offsets[column_index]
        # In column-major order, reductions over few states are fast.
        logits = np.empty((state_count, LANES * math.ceil(len(codes) / LANES)), np.float32)
        self.write_logits(self.validate_codes(codes), range(column_index, column_index + 1), logits)
        return logits[:, : len(codes)].T.astype(float)

    def write_logits(self, codes: np.ndarray, column_indices: range, logits: np.ndarray) -> None:
        """Write the logits of the states of `column_indices` to the float32 `logits[state, row]`.

        `codes` must be a result of `validate_codes`. The second axis of `logits` must be padded to
        a multiple of `LANES`.
        """
        block_count, _, hidden_count = self.weights.shape
        buffers = LogitBuffers(
            row_means=allocate_aligned_zeros(block_count, LANES, hidden_count),
            cell_means=allocate_aligned_zeros(1, hidden_count),
            tile_means=allocate_aligned_zeros(block_count, hidden_count, LANES),
        )
        compute_state_logits(
            self._ensemble, codes, column_indices.start, column_indices.stop, buffers, logits
        )

    def compute_free_energies(self, codes: np.ndarray) -> np.ndarray:
        """Compute the free energy of each row of `codes`."""
        codes = self.validate_codes(codes)
        energies = np.zeros(len(codes))
        hidden = allocate_aligned_zeros(1, self.weights.shape[2])
        for block_weights in self.weights:
            accumulate_free_energies(
                codes, self.state_offsets, block_weights, self.hidden_temperature, hidden, energies
            )
        gaussian_weights = self.weights[:, :-1, -GAUSSIAN_COUNT:]
        self_interactions = np.square(gaussian_weights, dtype=float).sum(axis=2) / 2
        biases = (self.visible_biases - self_interactions).sum(axis=0)
        visible_units = self.state_offsets[:-1] + np.maximum(codes, 0)
        energies -= np.where(codes >= 0, biases[visible_units], 0).sum(axis=1)
        return energies / len(self.weights)

    def validate_codes(self, codes: np.ndarray) -> np.ndarray:
        """Return `codes` as contiguous int16, after the bounds check that the kernels omit."""
        state_counts = np.diff(self.state_offsets)
        is_out_of_bounds = codes >= state_counts
        if is_out_of_bounds.any():
            row, column_index = np.argwhere(is_out_of_bounds)[0]
            raise ValueError(
                f"codes[{row}, {column_index}] is {codes[row, column_index]}, expected a state "
                f"below {state_counts[column_index]}"
            )
        return np.require(codes, np.int16, ["C", "W"])


def _check_parameters(
    visible_count: int, weights: np.ndarray, visible_biases: np.ndarray, hidden_temperature: float
) -> None:
    """Raise a ValueError unless the parameters are finite and have the kernels' layout."""
    if weights.ndim != 3 or weights.shape[1] != visible_count + 1:
        raise ValueError(
            f"weights has shape {weights.shape}, expected "
            f"(block_count, {visible_count + 1}, hidden_count) from the columns"
        )
    block_count, _, hidden_count = weights.shape
    if not 1 <= block_count <= MAX_BLOCK_COUNT:
        raise ValueError(f"weights has {block_count} blocks, expected 1 to {MAX_BLOCK_COUNT}")
    categorical_count = hidden_count - GAUSSIAN_COUNT
    if categorical_count <= 0 or categorical_count % (2 * GROUP_COUNT) != 0:
        raise ValueError(
            f"weights has {hidden_count} hidden units, expected {GAUSSIAN_COUNT} plus a positive "
            f"multiple of {2 * GROUP_COUNT}"
        )
    if visible_biases.shape != (block_count, visible_count):
        raise ValueError(
            f"visible_biases has shape {visible_biases.shape}, "
            f"expected {(block_count, visible_count)}"
        )
    parameter_sum = weights.sum() + visible_biases.sum() + hidden_temperature
    if not np.isfinite(parameter_sum):
        raise ValueError(
            f"weights, visible_biases and hidden_temperature sum to {parameter_sum}, "
            "expected finite values"
        )


def compute_state_offsets(columns: Sequence[ModeledColumn]) -> np.ndarray:
    """Compute the index of each column's first visible unit, followed by the number of units."""
    return np.cumsum([0, *(column.state_count for column in columns)])


def sample_states(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one state from the softmax of each row of `logits`."""
    cumulative = softmax(logits).cumsum(axis=1)
    thresholds = rng.random((len(logits), 1)) * cumulative[:, -1:]
    return np.count_nonzero(cumulative[:, :-1] <= thresholds, axis=1)
