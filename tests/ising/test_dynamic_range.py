"""Results with coefficients whose magnitudes differ by more than float64 resolves."""

from fractions import Fraction

import dimod
import networkx as nx
import numpy as np
import pytest
from scipy import special
from support.ising_oracles import compute_chi_square_p_value, enumerate_states

import conca
from conca import Ising

VARIABLE_COUNT = 11
STATES = enumerate_states(VARIABLE_COUNT, (0, 1))


def create_qubo(kind, magnitude, seed):
    Q = np.triu(np.random.default_rng(seed).normal(size=(VARIABLE_COUNT, VARIABLE_COUNT)))
    if kind == "exclusion":
        Q[0, 1] = Q[2, 3] = Q[1, 9] = magnitude
    elif kind == "equality":
        Q[0, 0] = Q[1, 1] = magnitude
        Q[0, 1] = -2 * magnitude
    elif kind == "reward":
        Q[0, 1] = Q[4, 4] = -magnitude
    else:  # one-hot, with the small costs in the trailing digits of the large coefficients
        Q[:4, :4] = np.triu(magnitude * (2 - 3 * np.eye(4))) + np.diag([3, 1, 2, 4])
    return Q


def compute_exact_energies(Q):
    rows, columns = np.nonzero(Q)
    values = np.array([Fraction(value) for value in Q[rows, columns]], object)
    is_active = (STATES[:, rows] * STATES[:, columns]).astype(bool)
    return np.array([values[mask].sum() for mask in is_active], object)


@pytest.mark.parametrize("magnitude", [1e15, 1e40])
@pytest.mark.parametrize("kind", ["exclusion", "equality", "reward", "one-hot"])
def test_exact_results_match_rational_arithmetic(kind, magnitude):
    Q = create_qubo(kind, magnitude, seed=0)
    model = Ising.from_qubo(Q)
    energies = compute_exact_energies(Q)
    gaps = (energies - energies.min()).astype(float)

    for given, is_allowed in ({}, np.full(len(STATES), True)), ({10: 1}, STATES[:, 10] == 1):
        solution = conca.minimize(model, given=given, seed=0)
        found_energy = energies[(solution.state == STATES).all(axis=1)][0]
        assert solution.optimal
        assert found_energy == energies[is_allowed].min()
        assert solution.energy == pytest.approx(float(found_energy), rel=1e-15, abs=1e-12)

    expected_log_z = special.logsumexp(-gaps) - float(energies.min())
    assert conca.log_partition(model).value == pytest.approx(expected_log_z, rel=1e-15, abs=1e-9)
    samples = conca.sample(model, 5000, seed=0).states
    assert compute_chi_square_p_value(samples, STATES, gaps, 1.0) > 1e-3
    assert compute_chi_square_p_value(samples, STATES, gaps, 1.3) < 1e-6


def test_markov_chains_keep_the_small_terms_of_penalized_variables():
    Q = create_qubo("exclusion", 1e18, seed=1)
    energies = compute_exact_energies(Q).astype(float)
    samples = conca.sample(Ising.from_qubo(Q), 4000, method="chains", seed=0)
    expected_means = special.softmax(-energies) @ STATES
    tolerance = 4 * 0.5 / np.sqrt(samples.ess)
    np.testing.assert_allclose(samples.states.mean(axis=0), expected_means, atol=tolerance)


def test_reduction_with_rounded_weights_claims_no_proof():
    Q = np.diag(np.random.default_rng(0).normal(size=59), 1)
    Q[0, 0] = Q[1, 1] = 1e18
    Q[0, 1] = -2e18
    assert not conca.minimize(Ising.from_qubo(Q), seed=0).optimal


@pytest.mark.parametrize("kind", ["field", "coupling", "chain", "exclusion"])
def test_big_m_term_does_not_degrade_the_reads_of_other_variables(kind):
    def compute_median_energy(big_m):
        bqm = dimod.generators.ran_r(5, nx.random_regular_graph(6, 400, seed=0), seed=0)
        if kind == "field":
            bqm.add_linear(0, big_m)
            bqm.offset += big_m
        elif kind == "exclusion":
            bqm.change_vartype("BINARY")
            bqm.add_quadratic(1, 2, big_m)
        else:
            for index in range(1 if kind == "coupling" else 3):
                bqm.add_quadratic(index, index + 1, -big_m)
                bqm.offset += big_m
        return np.median(conca.DimodSampler().sample(bqm, num_reads=32, seed=0).record.energy)

    assert compute_median_energy(1e9) <= 0.99 * compute_median_energy(60)
