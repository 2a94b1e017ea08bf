"""Potts samples and log Z against enumeration, beside broken variants that must fail."""

import itertools

import numpy as np
import pytest
from scipy import special
from support.ising_oracles import compute_kaufman_log_z, create_torus
from support.potts_oracles import PottsProblem, create_block_mapping, create_potts_glass

import conca
from conca import Potts
from conca.ising.replicas.clusters import ClusterBatch
from conca.kernels.random import create_random_stream
from conca.potts import enumeration
from conca.potts.chains import (
    DenseChainFactory,
    SparseChainFactory,
    create_chain_factory,
    find_ferromagnet,
)

MIN_P_VALUE = 1e-3
MAX_BROKEN_P_VALUE = 1e-6
TEMPERATURE = 1.3


def run_independent_chains(factory, chain_count=20_000, step_count=25):
    chains = factory.create_chains(chain_count, np.random.default_rng(0))
    chains.advance(np.ones((step_count, 1)))
    return chains.get_states(np.arange(chain_count))


def create_ferromagnet(*, has_fields):
    """Return unequal strengths, in the gauge in which disagreement has a positive energy."""
    rng = np.random.default_rng(1)
    strengths = np.triu(rng.uniform(0.5, 1.5, (5, 5)), 1)
    fields = rng.normal(size=(5, 3)) if has_fields else np.zeros((5, 3))
    return PottsProblem(strengths[:, :, None, None] * (1 - np.eye(3)), fields)


@pytest.mark.parametrize("shape", [(5, 3), (3, 10), (2, 21)])
@pytest.mark.parametrize(
    "create_factory", [SparseChainFactory, DenseChainFactory.from_coefficients]
)
def test_heat_bath_chains_match_enumeration(create_factory, shape):
    problem = create_potts_glass(*shape, seed=0)
    states = run_independent_chains(create_factory(Potts(*problem).coefficients, TEMPERATURE))
    assert problem.compute_p_value(states, TEMPERATURE) > MIN_P_VALUE
    assert problem.compute_p_value(states, 1.2 * TEMPERATURE) < MAX_BROKEN_P_VALUE
    transposed = problem._replace(J=problem.J.swapaxes(2, 3))
    assert transposed.compute_p_value(states, TEMPERATURE) < MAX_BROKEN_P_VALUE


@pytest.mark.parametrize("has_fields", [False, True])
def test_cluster_updates_match_enumeration(has_fields):
    problem = create_ferromagnet(has_fields=has_fields)
    factory = create_chain_factory(Potts(*problem).coefficients, TEMPERATURE)
    assert problem.compute_p_value(run_independent_chains(factory), TEMPERATURE) > MIN_P_VALUE

    # Without the heat-bath sweeps, at two alternating temperatures, and with a partial last tile.
    chain_count = 20_002
    stream = create_random_stream(np.random.default_rng(0))
    batch = ClusterBatch(factory.ferromagnet, np.zeros((chain_count, 5), int), stream)
    batch.run_updates(np.resize([1.0, 0.5], (40, chain_count)))
    cold_states, hot_states = batch.get_states(np.int16).reshape(-1, 2, 5).swapaxes(0, 1)
    assert problem.compute_p_value(cold_states, TEMPERATURE) > MIN_P_VALUE
    assert problem.compute_p_value(hot_states, 2 * TEMPERATURE) > MIN_P_VALUE
    assert problem.compute_p_value(cold_states, 1.15 * TEMPERATURE) < MAX_BROKEN_P_VALUE


def test_cluster_updates_require_strong_ferromagnetic_blocks():
    problem = create_ferromagnet(has_fields=False)
    assert find_ferromagnet(Potts(*problem).coefficients, temperature=10) is None
    assert find_ferromagnet((-Potts(*problem)).coefficients, TEMPERATURE) is None
    problem.J[3, 4, 1, 2] += 0.1
    assert find_ferromagnet(Potts(*problem).coefficients, TEMPERATURE) is None


@pytest.mark.parametrize("method", ["exact", "chains", "tempering"])
def test_conditional_samples_match_enumeration(method, monkeypatch):
    monkeypatch.setattr(enumeration, "_MAX_BLOCK_SIZE", 9)
    problem = create_potts_glass(5, 3, seed=2)
    samples = conca.sample(Potts(*problem), 4000, given={1: 2}, method=method, seed=0)
    np.testing.assert_allclose(samples.energies, problem.compute_energies(samples.states))
    clamped_fields = problem.h.copy()
    clamped_fields[1, :2] = 100
    assert problem._replace(h=clamped_fields).compute_p_value(samples.states) > MIN_P_VALUE


def test_log_z_matches_enumeration(monkeypatch):
    monkeypatch.setattr(enumeration, "_MAX_BLOCK_SIZE", 100)
    problem = create_potts_glass(7, 3, seed=3)
    model = Potts(*problem)
    expected = problem.compute_log_z(TEMPERATURE)
    assert conca.log_partition(model, temperature=TEMPERATURE).value == pytest.approx(expected)
    estimate = conca.log_partition(model, temperature=TEMPERATURE, method="ais", seed=0)
    assert abs(estimate.value - expected) < 4 * estimate.stderr
    assert abs(estimate.value - problem.compute_log_z(1.1 * TEMPERATURE)) > 4 * estimate.stderr
    log_masses = [conca.log_partition(model, given={2: value}).value for value in range(3)]
    assert special.logsumexp(log_masses) == pytest.approx(problem.compute_log_z())


def test_two_state_lattice_has_kaufmans_log_z():
    model = Potts(create_block_mapping(create_torus(8), 2 * np.eye(2) - 1))
    estimate = conca.log_partition(model, temperature=2.2, seed=0)
    assert abs(estimate.value - compute_kaufman_log_z(8, 2.2)) < 4 * estimate.stderr


def test_critical_three_state_lattice_has_the_transfer_matrix_energy():
    side = 5
    beta = np.log(1 + 3**0.5)
    rows = np.array(list(itertools.product(range(3), repeat=side)))
    agreement_counts = (rows[:, None] == rows).sum(axis=2) + (rows == np.roll(rows, 1, 1)).sum(1)
    transfer_matrix = np.exp(beta * agreement_counts)
    other_rows = np.linalg.matrix_power(transfer_matrix, side - 1)
    derivative = np.trace(other_rows @ (agreement_counts * transfer_matrix))
    expected_energy = -side * derivative / np.trace(other_rows @ transfer_matrix)

    model = Potts(create_block_mapping(create_torus(side), np.eye(3)))
    samples = conca.sample(model, 8000, temperature=1 / beta, seed=0)
    stderr = samples.energies.std() / samples.ess**0.5
    assert abs(samples.energies.mean() - expected_energy) < 4 * stderr


def test_seed_gives_one_result_at_any_thread_count():
    model = Potts(*create_potts_glass(20, 4, seed=4, scale=0.2))
    first, second = (conca.sample(model, 300, seed=1, n_jobs=count) for count in (1, 3))
    np.testing.assert_array_equal(first.states, second.states)
