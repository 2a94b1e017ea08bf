"""`BlockGibbsChains` against exact distributions."""

import numpy as np
import pytest
from scipy.special import expit
from support.boltzmann_oracles import (
    SMALL_RBMS,
    compute_p_value,
    create_random_rbm,
    encode_one_hot,
    enumerate_distribution,
)

from conca.boltzmann.inference.chains import BlockGibbsChains


def test_cluster_flips_mix_where_single_unit_updates_do_not():
    parameters = create_random_rbm([1] * 6, 2, seed=0, scale=0.3).replace_arrays(
        couplings=8 * (1 - np.eye(6)), visible_bias=np.full(6, -20.0)
    )
    exact = enumerate_distribution(parameters)

    def run_chains(flip_clusters):
        clustered = parameters.replace_arrays(flip_clusters=flip_clusters)
        chains = BlockGibbsChains(clustered, 4000, np.random.default_rng(0))
        chains.set_states(np.zeros((4000, 6)))
        chains.run_target_steps(40)
        return chains.visible

    assert compute_p_value(run_chains([(0, unit) for unit in range(6)]), exact) > 1e-4
    assert compute_p_value(run_chains(None), exact) < 1e-9


def test_each_chain_samples_the_conditional_of_its_clamped_row():
    parameters = SMALL_RBMS["couplings"]
    conditions = [{0: 1, 3: 7}, {1: 4}]
    rows = [[given.get(variable, np.nan) for variable in range(5)] for given in conditions]
    chains = BlockGibbsChains(parameters, 6000, np.random.default_rng(0))
    chains.clamp_states(np.tile(parameters.units.encode_variables(rows), (3000, 1)))
    chains.run_target_steps(30)
    for offset, given in enumerate(conditions):
        states = parameters.units.decode_units(chains.visible[offset::2])
        assert compute_p_value(states, enumerate_distribution(parameters, given=given)) > 1e-4


@pytest.mark.parametrize("seed", range(6))
def test_incremental_inputs_match_the_free_energy_at_random_shapes(seed):
    rng = np.random.default_rng(seed)
    levels = rng.choice([1, 1, 1, 2, 5], rng.integers(1, 120))
    hidden_count = rng.integers(1, 150)
    parameters = create_random_rbm(levels, hidden_count, seed, has_couplings=seed % 2, scale=0.3)
    chains = BlockGibbsChains(parameters, 5, rng)
    chains.advance(rng.random((150, 5)))
    rows = chains.visible.astype(float)
    np.testing.assert_array_equal(rows, encode_one_hot(levels, parameters.units.decode_units(rows)))
    log_density = chains.compute_log_density(np.ones((1, 1)))[0]
    np.testing.assert_allclose(log_density, -parameters.compute_free_energy(rows), atol=2e-3)


def test_activation_frequencies_match_the_sigmoid_in_both_tails():
    bias = np.linspace(-9, 9, 32)
    parameters = create_random_rbm([1] * 32, 0, seed=0).replace_arrays(visible_bias=bias)
    chains = BlockGibbsChains(parameters, 1000, np.random.default_rng(0))
    step_count = 400
    counts = np.zeros(32)
    for _ in range(step_count):
        chains.run_target_steps(1)
        counts += chains.visible.sum(axis=0, dtype=float)
    expected = step_count * chains.chain_count * expit(bias)
    assert (abs(counts - expected) < 4.5 * np.sqrt(expected * expit(-bias))).all()
