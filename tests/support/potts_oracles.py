"""Small Potts problems, and exact results that share no code with conca."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from support.ising_oracles import compute_chi_square_p_value


class PottsProblem(NamedTuple):
    """Upper-triangular `J` of shape (n, n, q, q), and `h` of shape (n, q)."""

    J: np.ndarray
    h: np.ndarray

    def enumerate_states(self):
        variable_count, state_count = self.h.shape
        return np.array(list(itertools.product(range(state_count), repeat=variable_count)))

    def compute_energies(self, states):
        variables = range(len(self.h))
        energies = sum(self.h[i, states[:, i]] for i in variables)
        for i, j in itertools.combinations(variables, 2):
            energies = energies + self.J[i, j, states[:, i], states[:, j]]
        return energies

    def compute_log_z(self, temperature=1.0):
        return special.logsumexp(-self.compute_energies(self.enumerate_states()) / temperature)

    def compute_p_value(self, samples, temperature=1.0):
        """Test independent `samples` against the Boltzmann distribution."""
        states = self.enumerate_states()
        energies = self.compute_energies(states)
        return compute_chi_square_p_value(samples, states, energies, temperature)

    def draw_samples(self, sample_count, seed):
        states = self.enumerate_states()
        probabilities = special.softmax(-self.compute_energies(states))
        return np.random.default_rng(seed).choice(states, sample_count, p=probabilities)


def create_potts_glass(variable_count, state_count, seed, scale=0.6):
    """Return normal couplings and fields with the standard deviation `scale`."""
    rng = np.random.default_rng(seed)
    J = rng.normal(0, scale, (variable_count, variable_count, state_count, state_count))
    J[np.tril_indices(variable_count)] = 0
    return PottsProblem(J, rng.normal(0, scale, (variable_count, state_count)))


def create_block_mapping(weights, block):
    """Return `{(i, j): weight * block}` for the nonzero entries of the matrix `weights`."""
    matrix = sparse.coo_array(weights)
    entries = zip(matrix.row.tolist(), matrix.col.tolist(), matrix.data, strict=True)
    return {(row, column): weight * block for row, column, weight in entries}
