"""`sample`, `log_partition` and `minimize` on small RBMs, against enumeration."""

import numpy as np
import pytest
from scipy.special import logsumexp
from support.boltzmann_oracles import (
    SMALL_RBMS,
    compute_log_weights,
    compute_p_value,
    create_random_rbm,
    encode_one_hot,
    enumerate_distribution,
)

import conca
from conca.boltzmann.inference.conditioned_model import FreeEnergyModel

parametrize_models = pytest.mark.parametrize("parameters", SMALL_RBMS.values(), ids=SMALL_RBMS)
parametrize_conditions = pytest.mark.parametrize(
    ("temperature", "given"), [(1.0, None), (1.0, {1: 1, 4: 0}), (0.5, {1: 0}), (3.0, None)]
)


def compute_exact_energies(parameters, states):
    rows = encode_one_hot(parameters.units.levels, np.atleast_2d(states))
    return -compute_log_weights(parameters, rows)


@parametrize_models
@parametrize_conditions
@pytest.mark.parametrize("method", ["exact", "chains"])
def test_samples_match_enumeration(parameters, temperature, given, method):
    model = FreeEnergyModel(parameters)
    samples = conca.sample(model, 4000, temperature=temperature, given=given, method=method, seed=0)
    exact = enumerate_distribution(parameters, temperature, given)
    assert compute_p_value(samples.states, exact) > 1e-4
    expected_energies = compute_exact_energies(parameters, samples.states)
    np.testing.assert_allclose(samples.energies, expected_energies, atol=1e-9)


def test_tempering_matches_enumeration():
    parameters = SMALL_RBMS["couplings"]
    samples = conca.sample(FreeEnergyModel(parameters), 4000, method="tempering", seed=0)
    assert compute_p_value(samples.states, enumerate_distribution(parameters)) > 1e-4


def test_scaled_parameters_do_not_match_a_higher_temperature():
    parameters = SMALL_RBMS["many hidden"]
    scaled = parameters.replace_arrays(
        weights=parameters.weights / 3,
        visible_bias=parameters.visible_bias / 3,
        hidden_bias=parameters.hidden_bias / 3,
    )
    samples = conca.sample(FreeEnergyModel(scaled), 40_000, seed=0)
    assert compute_p_value(samples.states, enumerate_distribution(parameters, 3.0)) < 1e-9


@parametrize_models
@parametrize_conditions
def test_log_z_matches_enumeration(parameters, temperature, given):
    model = FreeEnergyModel(parameters)
    expected = enumerate_distribution(parameters, temperature, given).log_z
    log_z = conca.log_partition(model, temperature=temperature, given=given)
    assert log_z.exact
    assert log_z.value == pytest.approx(expected, abs=1e-9)
    log_z = conca.log_partition(model, temperature=temperature, given=given, method="ais", seed=0)
    assert abs(log_z.value - expected) < 4 * log_z.stderr + 1e-4 < 0.3


@parametrize_models
@pytest.mark.parametrize("given", [None, {1: 1, 4: 0}])
def test_minimize_finds_the_most_probable_state(parameters, given):
    exact = enumerate_distribution(parameters, given=given)
    solution = conca.minimize(FreeEnergyModel(parameters), given=given, seed=0)
    np.testing.assert_array_equal(solution.state, exact.states[exact.probabilities.argmax()])
    assert solution.energy == pytest.approx(compute_exact_energies(parameters, solution.state)[0])


def test_inference_with_all_variables_fixed_returns_the_given_state():
    parameters = SMALL_RBMS["categorical"]
    model = FreeEnergyModel(parameters)
    state = [2.0, 1, 0, 3, 1]
    energy = compute_exact_energies(parameters, state)[0]
    assert conca.log_partition(model, given=state).value == pytest.approx(-energy)
    assert conca.minimize(model, given=state).state.tolist() == state
    assert conca.sample(model, 2, given=state).states.tolist() == [state] * 2


@pytest.mark.parametrize(
    ("temperature", "sampling_method", "log_z_method"),
    [(1, "exact", "exact"), (1, "chains", "ais"), (2, "chains", "ais")],
)
def test_gaussian_units_match_quadrature(temperature, sampling_method, log_z_method):
    parameters = create_random_rbm([0, 3, 1], 3, seed=5, scale=1.5)
    model = FreeEnergyModel(parameters)
    grid, grid_step = np.linspace(-15, 15, 3001, retstep=True)
    states = np.stack(np.meshgrid(grid, range(3), range(2), indexing="ij"), -1).reshape(-1, 3)
    energies = compute_exact_energies(parameters, states)
    log_sum = logsumexp(-energies / temperature)
    probabilities = np.exp(-energies / temperature - log_sum)

    samples = conca.sample(model, 20_000, temperature=temperature, method=sampling_method, seed=0)
    for order in 1, 2, 4:
        powers = samples.states**order
        error = powers.mean(axis=0) - probabilities @ states**order
        assert (abs(error) < 4 * powers.std(axis=0) / samples.ess**0.5).all()
    log_z = conca.log_partition(model, temperature=temperature, method=log_z_method, seed=0)
    assert abs(log_z.value - log_sum - np.log(grid_step)) < 4 * log_z.stderr + 1e-6
    assert conca.minimize(model, seed=0).energy <= energies.min() + 1e-9


def test_samples_do_not_depend_on_n_jobs():
    model = FreeEnergyModel(create_random_rbm([1] * 60, 50, seed=0, scale=0.3))
    np.testing.assert_array_equal(
        conca.sample(model, 500, seed=1, n_jobs=1).states,
        conca.sample(model, 500, seed=1, n_jobs=2).states,
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({0: 3}, "variable 0 has the value 3, expected an integer level from 0 to 2"),
        ({0: 0.5}, "variable 0 has the value 0.5"),
        ({1: 2}, "variable 1 has the value 2, expected a binary value"),
        ({1: 0.5}, "given has the value 0.5 for binary variable 1, expected 0 or 1"),
        ({9: 1}, "9.*variable"),
    ],
)
def test_sample_rejects_invalid_given(given, message):
    with pytest.raises(ValueError, match=message):
        conca.sample(FreeEnergyModel(SMALL_RBMS["categorical"]), 1, given=given)
