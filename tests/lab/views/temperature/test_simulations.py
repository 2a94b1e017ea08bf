"""The animated chains against exact distributions. A wrong temperature must fail each test."""

import itertools

import numpy as np
import pytest

from conca.lab.views.temperature.simulations import ENERGIES, IsingLattice, MetropolisChain


def is_within_standard_errors(batch_means, expected):
    """Return whether the mean over axis 0 is within 5 standard errors of `expected`."""
    standard_error = np.std(batch_means, axis=0, ddof=1) / np.sqrt(len(batch_means))
    return bool((np.abs(np.mean(batch_means, axis=0) - expected) < 5 * standard_error).all())


def compute_lattice_energy(spins):
    return -sum((spins * np.roll(spins, 1, axis)).sum(axis=(-1, -2)) for axis in (-1, -2))


@pytest.mark.parametrize(("temperature", "should_match"), [(1.5, True), (1.8, False)])
def test_visit_frequencies_match_boltzmann_distribution(temperature, should_match):
    step_count = 20_000
    chain = MetropolisChain(30, np.random.default_rng(0))
    batch_frequencies = []
    for _ in range(30):
        chain.visit_counts[:] = 0
        chain.run_steps(step_count, temperature)
        batch_frequencies.append(chain.visit_counts / step_count)
    weights = np.exp(-ENERGIES / 1.5)
    assert is_within_standard_errors(batch_frequencies, weights / weights.sum()) == should_match


@pytest.mark.parametrize(("temperature", "should_match"), [(2.5, True), (3.0, False)])
def test_lattice_mean_energy_matches_enumeration(temperature, should_match):
    all_states = np.reshape([*itertools.product([-1, 1], repeat=16)], (-1, 4, 4))
    all_energies = compute_lattice_energy(all_states)
    expected_energy = np.average(all_energies, weights=np.exp(-all_energies / 2.5))
    lattice = IsingLattice(4, np.random.default_rng(0))
    sampled_energies = []
    for _ in range(3000):
        lattice.run_sweep(temperature)
        sampled_energies.append(compute_lattice_energy(lattice.spins))
    batch_means = np.reshape(sampled_energies, (30, -1)).mean(axis=1)
    assert is_within_standard_errors(batch_means, expected_energy) == should_match
