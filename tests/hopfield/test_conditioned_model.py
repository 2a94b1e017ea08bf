"""`minimize`, `sample` and `log_partition` on memories, against exact answers."""

import itertools

import joblib
import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import binom
from support.hopfield_fixtures import draw_spins, ignore_unstable_patterns

import conca
from conca import DenseHopfield, Hopfield, ModernHopfield

pytestmark = ignore_unstable_patterns

BINARY_PATTERNS = np.random.default_rng(0).integers(2, size=(5, 3, 4))
ALL_STATES = np.array(list(itertools.product([0, 1], repeat=12))).reshape(-1, 3, 4)
GIVEN = {(0, 0): 1, (2, 3): 0}
CONDITIONED_STATES = ALL_STATES[(ALL_STATES[:, 0, 0] == 1) & (ALL_STATES[:, 2, 3] == 0)]
BINARY_CASES = {
    "hebb": (Hopfield("hebb"), 0.7, None),
    "mpf, given": (Hopfield("mpf"), 8.0, GIVEN),
    "hard maximum, given": (DenseHopfield(), 1.0, GIVEN),
    "exact mixture, given": (DenseHopfield(beta=0.5), 2.0, GIVEN),
    "low temperature": (DenseHopfield(beta=0.2), 0.5, None),
    "polynomial, given": (DenseHopfield(degree=3), 0.6, GIVEN),
}
CONTINUOUS_PATTERNS = np.array([[0.0, 0, 1], [1, 0.5, 0], [6, -5, 2], [6, -4, -1]])
CONTINUOUS_CASES = {
    "hard maximum": (ModernHopfield(), 1.0),
    "exact mixture": (ModernHopfield(beta=2), 0.5),
    "low temperature": (ModernHopfield(beta=0.5), 0.4),
    "dot": (ModernHopfield("dot", beta=1), 3.0),
}


def has_expected_means(samples, states, energies, temperature):
    """Return whether the mean energy and all cell means are within four standard errors."""
    observed = np.column_stack([samples.energies, samples.states.reshape(len(samples.states), -1)])
    statistics = np.column_stack([energies, states.reshape(len(states), -1)])
    probabilities = softmax(-energies / temperature)
    expected_means = probabilities @ statistics
    standard_errors = np.sqrt(probabilities @ (statistics - expected_means) ** 2 / samples.ess)
    return (np.abs(observed.mean(axis=0) - expected_means) <= 4 * standard_errors + 1e-9).all()


@pytest.mark.parametrize(
    ("memory", "temperature", "given"), BINARY_CASES.values(), ids=BINARY_CASES
)
def test_binary_inference_matches_enumeration(memory, temperature, given):
    states = ALL_STATES if given is None else CONDITIONED_STATES
    energies = memory.fit(BINARY_PATTERNS).energy(states)
    solution = conca.minimize(memory, given=given, seed=0)
    assert solution.state.shape == (3, 4)
    assert solution.energy == pytest.approx(energies.min()) == memory.energy(solution.state)

    options = {"temperature": temperature, "given": given, "seed": 0}
    expected_log_z = logsumexp(-energies / temperature)
    assert conca.log_partition(memory, **options).value == pytest.approx(expected_log_z)
    estimate = conca.log_partition(memory, method="ais", **options)
    assert abs(estimate.value - expected_log_z) < 4 * estimate.stderr + 1e-9 < 0.3

    for method in "exact", "chains":
        samples = conca.sample(memory, 4000, method=method, **options)
        np.testing.assert_allclose(samples.energies, memory.energy(samples.states), atol=1e-9)
        assert has_expected_means(samples, states, energies, temperature)
        assert not has_expected_means(samples, states, energies, 1.3 * temperature)


@pytest.mark.parametrize(("memory", "temperature"), CONTINUOUS_CASES.values(), ids=CONTINUOUS_CASES)
def test_continuous_inference_matches_quadrature(memory, temperature):
    grid_step = 0.1
    axis = np.arange(-14, 15, grid_step)
    given = [np.nan, np.nan, 0.5]
    states = np.array([(x, y, 0.5) for x in axis for y in axis])
    energies = memory.fit(CONTINUOUS_PATTERNS).energy(states)
    solution = conca.minimize(memory, given=given, seed=0)
    assert energies.min() - 0.01 < solution.energy <= energies.min() + 1e-9
    assert solution.state[2] == 0.5
    assert solution.restarts < 40

    options = {"temperature": temperature, "given": given, "seed": 0}
    estimate = conca.log_partition(memory, **options)
    expected_log_z = logsumexp(-energies / temperature) + 2 * np.log(grid_step)
    assert abs(estimate.value - expected_log_z) < 4 * estimate.stderr + 1e-4 < 0.3
    assert estimate.exact == (memory.beta_ * temperature == 1)

    samples = conca.sample(memory, 4000, **options)
    assert has_expected_means(samples, states, energies, temperature)
    assert not has_expected_means(samples, states, energies, 1.3 * temperature)


def test_chains_visit_separated_modes_with_equal_frequency():
    memory = DenseHopfield().fit(draw_spins((4, 300), seed=1))
    samples = conca.sample(memory, 2000, seed=0)
    frequencies = np.bincount(memory.identify(samples.states).pattern) / 2000
    assert np.abs(frequencies - 0.25).max() < 4 * np.sqrt(0.25 * 0.75 / samples.ess) < 0.06
    expected_log_z = np.log(4) + 300 * np.log(2 * np.cosh(1))
    assert conca.log_partition(memory, seed=0).value == pytest.approx(expected_log_z)


def test_log_z_of_even_polynomial_includes_negated_patterns():
    memory = DenseHopfield(degree=4).fit(np.ones((1, 80)))
    distances = np.arange(81)
    log_state_counts = binom.logpmf(distances, 80, 0.5) + 80 * np.log(2)
    energies = -20 * (1 - distances / 40) ** 4
    expected_log_z = logsumexp(log_state_counts - energies / 0.2)
    estimate = conca.log_partition(memory, temperature=0.2, seed=0)
    assert abs(estimate.value - expected_log_z) < 4 * estimate.stderr < np.log(2) / 2


@pytest.mark.parametrize("memory", [Hopfield(), DenseHopfield(), ModernHopfield()], ids=repr)
def test_given_accepts_full_states_and_flat_indices(memory):
    memory.fit(BINARY_PATTERNS)
    state = BINARY_PATTERNS[1]
    assert np.array_equal(conca.minimize(memory, given=state).state, state)
    assert np.array_equal(conca.sample(memory, 3, given=state.ravel()).states, [state] * 3)
    assert conca.log_partition(memory, given=state).value == pytest.approx(-memory.energy(state))
    assert conca.minimize(memory, given={11: 1}).state[2, 3] == 1
    with pytest.raises(ValueError, match="given names 12, which is not a model variable"):
        conca.minimize(memory, given={12: 1})


@pytest.mark.parametrize("memory", [Hopfield(), DenseHopfield()], ids=repr)
def test_given_rejects_values_outside_pattern_levels(memory):
    with pytest.raises(ValueError, match="given contains -1, expected 0 or 1"):
        conca.minimize(memory.fit(BINARY_PATTERNS), given={0: -1})


@pytest.mark.parametrize("memory", [Hopfield(), DenseHopfield()], ids=repr)
def test_process_backend_gives_same_samples_as_threads(memory):
    memory.fit(np.random.default_rng(0).choice([0, 1], (3, 8, 8)))
    expected = conca.sample(memory, 5000, seed=0, n_jobs=2).states
    with joblib.parallel_config(backend="loky"):
        actual = conca.sample(memory, 5000, seed=0, n_jobs=2).states
    assert actual.shape == (5000, 8, 8)
    assert np.array_equal(actual, expected)


def test_torch_device_preserves_pattern_shape_and_encoding():
    pytest.importorskip("torch")
    memory = Hopfield().fit(BINARY_PATTERNS)
    samples = conca.sample(memory, 10, method="chains", given=GIVEN, seed=0, device="cpu:0")
    assert samples.states.shape == (10, 3, 4)
    assert np.unique(samples.states).tolist() == [0, 1]
    np.testing.assert_allclose(samples.energies, memory.energy(samples.states), atol=1e-9)
