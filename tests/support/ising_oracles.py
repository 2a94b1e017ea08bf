"""Small spin problems, and exact results that share no code with conca."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import sparse, special, stats

MIN_EXPECTED_COUNT = 10  # per bin of a chi-square test


class SpinGlass(NamedTuple):
    J: np.ndarray
    h: np.ndarray


class PlantedProblem(NamedTuple):
    J: sparse.coo_array
    ground_energy: float


def enumerate_states(variable_count, values=(-1, 1)):
    """Return all states, shape (2 ** variable_count, variable_count)."""
    states = list(itertools.product(values, repeat=variable_count))
    return np.array(states, float).reshape(2**variable_count, variable_count)


def compute_naive_energies(J, h, states):
    """Return h·s + Σ_{i<j} J_ij s_i s_j for each state s along the last axis."""
    states = np.asarray(states, float)
    return np.einsum("...i,ij,...j->...", states, np.triu(J, 1), states) + states @ h


def compute_qubo_energies(Q, states):
    """Return xᵀQx for each row x of `states`."""
    return np.einsum("ki,ij,kj->k", states, Q, states)


def create_spin_glass(spin_count, seed, *, density=1.0, fields=True, integer=False):
    """Return standard normal coefficients or, with `integer`, uniform ones from -3 to 3."""
    rng = np.random.default_rng(seed)

    def draw_coefficients(shape):
        return rng.integers(-3, 4, shape) if integer else rng.normal(size=shape)

    shape = (spin_count, spin_count)
    J = np.triu(draw_coefficients(shape) * (rng.random(shape) < density), 1)
    h = draw_coefficients(spin_count) if fields else np.zeros(spin_count)
    return SpinGlass(J.astype(float), h.astype(float))


def create_ring(spin_count, coupling=-1.0):
    """Return the upper-triangular couplings of a cycle graph."""
    J = np.diag(np.full(spin_count - 1, coupling), 1)
    J[0, -1] = coupling
    return J


def create_torus(side, weights=-1.0):
    """Return the upper-triangular couplings of a periodic `side` × `side` square lattice."""
    nodes = np.arange(side * side).reshape(side, side)
    sources = np.tile(nodes.ravel(), 2)
    targets = np.concatenate([np.roll(nodes, 1, axis).ravel() for axis in (0, 1)])
    indices = (np.minimum(sources, targets), np.maximum(sources, targets))
    values = np.broadcast_to(weights, len(sources))
    return sparse.coo_array((values, indices), shape=(side**2, side**2))


def plant_ground_state(J, seed):
    """Change the signs of `J` so that one random state satisfies every coupling."""
    J = sparse.coo_array(J)
    ground_state = np.random.default_rng(seed).choice([-1, 1], J.shape[0])
    weights = -np.abs(J.data) * ground_state[J.row] * ground_state[J.col]
    planted_couplings = sparse.coo_array((weights, (J.row, J.col)), shape=J.shape)
    return PlantedProblem(planted_couplings, -np.abs(J.data).sum())


def compute_chi_square_p_value(samples, states, energies, temperature):
    """Test independent `samples` against the Boltzmann distribution over `states`."""
    index_by_state = {tuple(state): i for i, state in enumerate(states.astype(int).tolist())}
    indices = [index_by_state[tuple(row)] for row in samples.tolist()]
    observed = np.bincount(indices, minlength=len(states))
    expected = len(samples) * special.softmax(-energies / temperature)

    # Rare states share one bin, which also takes the next rarest state if it is too small.
    is_rare = expected < MIN_EXPECTED_COUNT
    if expected[is_rare].sum() < MIN_EXPECTED_COUNT:
        is_rare[np.where(is_rare, np.inf, expected).argmin()] = True
    pooled_observed = np.append(observed[~is_rare], observed[is_rare].sum())
    pooled_expected = np.append(expected[~is_rare], expected[is_rare].sum())
    return stats.chisquare(pooled_observed, pooled_expected).pvalue


def compute_kaufman_log_z(side, temperature):
    """Return Kaufman's (1949) exact log Z of a ferromagnet on a `side` × `side` torus."""
    beta = 1 / temperature
    angles = np.pi * np.arange(2 * side) / side
    gamma = np.arccosh(np.maximum(1, np.cosh(2 * beta) / np.tanh(2 * beta) - np.cos(angles)))
    gamma[0] = 2 * beta + np.log(np.tanh(beta))
    log_scale = 0.6  # factored out per spin, to prevent overflow
    products = [
        np.prod(2 * function(side * gamma[parity::2] / 2) / np.exp(side * log_scale))
        for parity in (0, 1)
        for function in (np.cosh, np.sinh)
    ]
    log_prefactor = side**2 * (np.log(2 * np.sinh(2 * beta)) / 2 + log_scale)
    return log_prefactor + np.log(sum(products) / 2)
