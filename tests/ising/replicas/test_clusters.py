"""Swendsen-Wang chains of unfrustrated Ising models."""

import numpy as np
import pytest
from support.ising_oracles import (
    compute_chi_square_p_value,
    compute_kaufman_log_z,
    compute_naive_energies,
    create_ring,
    create_spin_glass,
    create_torus,
    enumerate_states,
    plant_ground_state,
)

import conca
from conca.ising.replicas.clusters import ClusterChainFactory


def create_factory(model, temperature):
    return model.condition_on().run_warmup(temperature, "auto", np.random.default_rng(0))


@pytest.mark.parametrize("has_fields", [False, True])
def test_gauged_ferromagnet_matches_enumeration(has_fields):
    # The last spin of the planted model supplies fields that agree with the ground state.
    planted = plant_ground_state(create_spin_glass(7, seed=0).J, seed=1).J.toarray()
    J = planted[:6, :6]
    h = planted[:6, 6] if has_fields else np.zeros(6)
    model = conca.Ising(J, h)
    assert isinstance(create_factory(model, 3.0), ClusterChainFactory)
    samples = conca.sample(model, 20_000, temperature=3.0, method="chains", seed=0)
    states = enumerate_states(6)
    energies = compute_naive_energies(J, h, states)
    assert compute_chi_square_p_value(samples.states, states, energies, 3.0) > 1e-3
    assert compute_chi_square_p_value(samples.states, states, energies, 3.3) < 1e-6


@pytest.mark.parametrize(
    ("model", "temperature", "has_clusters"),
    [
        (conca.Ising(create_ring(6, 1.0)), 1.0, True),
        (conca.Ising(create_ring(5, 1.0)), 1.0, False),
        (conca.Ising(create_ring(6), h=0.1), 1.0, True),
        (conca.Ising(create_ring(6), h=[1, -1, 0, 0, 0, 0]), 1.0, False),
        (conca.Ising(create_ring(6)), 5.0, False),
    ],
)
def test_clusters_need_strong_unfrustrated_couplings(model, temperature, has_clusters):
    assert isinstance(create_factory(model, temperature), ClusterChainFactory) == has_clusters


def test_critical_lattice_has_kaufmans_energy():
    side = 24
    beta = np.log(1 + 2**0.5) / 2
    lower, upper = (compute_kaufman_log_z(side, 1 / (beta + step)) for step in (-1e-4, 1e-4))
    samples = conca.sample(conca.Ising(create_torus(side)), 4000, temperature=1 / beta, seed=0)
    stderr = samples.energies.std() / samples.ess**0.5
    assert samples.method == "chains"
    assert abs(samples.energies.mean() - (lower - upper) / 2e-4) < 4 * stderr
