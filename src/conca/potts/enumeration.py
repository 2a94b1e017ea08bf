"""Exact inference for a small Potts model, by enumerating its states in blocks."""

import math

import numpy as np

from conca.inference.enumeration import BlockEnumeration
from conca.potts.coefficients import STATE_DTYPE, PottsCoefficients
from conca.potts.costs import COSTS

_MAX_BLOCK_SIZE = 2**16


def estimate_enumeration_cost(coefficients: PottsCoefficients) -> float:
    """Return the estimated cost in seconds of one pass over all states."""
    log_state_count = float(np.log(coefficients.state_counts).sum())
    return COSTS.enumeration_call + COSTS.enumeration_per_state * math.exp(
        min(log_state_count, 500)
    )


def _decode_states(state_indices: np.ndarray, state_counts: np.ndarray) -> np.ndarray:
    """Return the mixed-radix digits of `state_indices`. The last variable varies fastest."""
    strides = np.cumprod(state_counts[::-1])[::-1] // state_counts
    return (state_indices[:, None] // strides % state_counts).astype(STATE_DTYPE)


class PottsEnumerator:
    """The energies of all states. A block fixes the leading variables and varies the inner ones."""

    def __init__(self, coefficients: PottsCoefficients) -> None:
        self._coefficients = coefficients
        state_counts = coefficients.state_counts
        inner_count = np.count_nonzero(np.cumprod(state_counts[::-1]) <= _MAX_BLOCK_SIZE)
        self._outer_variables = np.arange(len(state_counts) - inner_count)
        self._inner_variables = np.arange(len(self._outer_variables), len(state_counts))
        self.block_count = int(state_counts[self._outer_variables].prod())
        self.block_size = int(state_counts[self._inner_variables].prod())

        inner = coefficients.fix_variables(self._inner_variables, np.zeros_like(state_counts))
        pair_terms = PottsCoefficients(
            inner.state_counts, np.zeros_like(inner.fields), inner.couplings
        )
        inner_states = _decode_states(np.arange(self.block_size), inner.state_counts)
        self._inner_pair_energies = pair_terms.compute_energies(inner_states)

    def decode_states(self, state_indices: np.ndarray) -> np.ndarray:
        """Return the states at `state_indices`, one per row."""
        return _decode_states(state_indices, self._coefficients.state_counts)

    def compute_block_energies(self, block_index: int) -> np.ndarray:
        """Return the energies of the `block_size` states of one block."""
        coefficients = self._coefficients
        starts = coefficients.unit_starts
        outer_values = self.decode_states(np.array([block_index * self.block_size]))[0]
        outer_values = outer_values[self._outer_variables]
        local_energies = coefficients.compute_local_energies(self._outer_variables, outer_values)
        outer_units = starts[self._outer_variables] + outer_values
        outer_energy = (coefficients.fields[outer_units] + local_energies[outer_units]).sum() / 2
        energies = np.array([coefficients.offset + outer_energy])
        for variable in self._inner_variables[::-1]:
            variable_energies = local_energies[starts[variable] : starts[variable + 1]]
            energies = np.add.outer(variable_energies, energies).ravel()
        return energies + self._inner_pair_energies

    def create_distribution(self, temperature: float) -> BlockEnumeration:
        """Return the Boltzmann distribution over state indices at `temperature`."""
        return BlockEnumeration(
            self.block_count, lambda index: self.compute_block_energies(index) / -temperature
        )
