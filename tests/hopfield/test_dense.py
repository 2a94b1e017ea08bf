import numpy as np
import pytest
from support.hopfield_fixtures import draw_spins, ignore_unstable_patterns

from conca import DenseHopfield
from conca.hopfield import UnstablePatternWarning, damage


def compute_reference_energies(states, patterns, degree=None, beta=None):
    overlaps = states @ patterns.T
    neuron_count = patterns.shape[1]
    if degree:
        return -neuron_count / degree * ((overlaps / neuron_count) ** degree).sum(axis=-1)
    return -np.logaddexp.reduce(beta * overlaps, axis=-1) / beta


def create_single_flip_neighbors(state):
    return np.where(np.eye(len(state), dtype=bool), -state, state)


def create_step_patterns(pattern_count, neuron_count):
    """Return patterns of which number k is +1 in its first k cells."""
    return np.where(np.arange(neuron_count) < np.arange(pattern_count)[:, None], 1, -1)


@ignore_unstable_patterns
@pytest.mark.parametrize(
    "params", [{"degree": 2}, {"degree": 3}, {"degree": 8}, {"beta": 0.03}, {"beta": 1.5}]
)
@pytest.mark.parametrize("neuron_count", [9, 64, 150])
def test_recall_descends_to_local_minimum(params, neuron_count):
    patterns = draw_spins((40, neuron_count), seed=neuron_count)
    memory = DenseHopfield(**params).fit(patterns)
    for cue in draw_spins((6, neuron_count), seed=1):
        trace = memory.trace(cue)
        energies = compute_reference_energies(trace.states, patterns, **params)
        np.testing.assert_allclose(trace.energies, energies, atol=1e-10)
        assert (np.diff(energies) < 0).all()
        neighbors = create_single_flip_neighbors(trace.state)
        assert compute_reference_energies(neighbors, patterns, **params).min() > energies[-1] - 1e-9


@ignore_unstable_patterns
def test_patterns_beyond_initial_cutoff_become_candidates():
    distinct_patterns = create_step_patterns(41, 64)
    # Increasing multiplicities draw the state from the first pattern toward the last one.
    patterns = np.repeat(distinct_patterns, 1 + np.arange(41), axis=0)
    trace = DenseHopfield(beta=2).fit(patterns).trace(distinct_patterns[0])
    assert (trace.state != distinct_patterns[0]).sum() > 30
    neighbors = create_single_flip_neighbors(trace.state)
    assert compute_reference_energies(neighbors, patterns, beta=2).min() > trace.energies[-1] - 1e-9


def test_capacity_increases_with_degree():
    patterns = draw_spins((1000, 100), seed=2)
    with pytest.warns(UnstablePatternWarning, match="with default parameters"):
        assert DenseHopfield("polynomial").fit(patterns).stable_.mean() < 0.5
    cues = damage(patterns[:100], 15, seed=0)
    for memory in DenseHopfield(degree=6), DenseHopfield():
        assert np.array_equal(memory.fit(patterns).recall(cues), patterns[:100])


@pytest.mark.parametrize("params", [{}, {"beta": 1e6}, {"degree": 50}])
def test_large_neuron_count_does_not_overflow(params):
    patterns = draw_spins((5, 40_000), seed=3)
    memory = DenseHopfield(**params).fit(patterns)
    assert np.array_equal(memory.recall(damage(patterns, 17_000, seed=0)), patterns)
    assert np.isfinite(memory.energy(-patterns)).all()


def test_patterns_at_hamming_distance_one_are_stable():
    patterns = create_step_patterns(20, 30)
    assert np.array_equal(DenseHopfield().fit(patterns).recall(patterns), patterns)


def test_partial_digits_are_completed_by_nearest_neighbor(data):
    digits = np.load(data / "mnist" / "mnist.npz")["x_test"] > 127
    cues = digits[:500].astype(np.float32)
    cues[:, 14:] = np.nan
    top_halves = 2 * digits[:, :14].reshape(len(digits), -1).astype(np.float32) - 1
    expected = digits[(top_halves[:500] @ top_halves.T).argmax(axis=1)]
    assert np.array_equal(DenseHopfield().fit(digits).recall(cues), expected)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"interaction": "cubic"}, "interaction must be one of .*, got 'cubic'"),
        ({"degree": 1}, "degree must be an integer of at least 2"),
        ({"degree": 3, "beta": 1}, "beta=1 does not apply to interaction='polynomial'"),
        ({"beta": -1}, "beta must be positive"),
    ],
)
def test_fit_rejects_invalid_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        DenseHopfield(**params).fit(draw_spins((2, 8), seed=0))


@pytest.mark.parametrize(("name", "value"), [("synchronous", True), ("temperature", 0.5)])
def test_recall_rejects_unsupported_options(name, value):
    patterns = draw_spins((2, 8), seed=0)
    with pytest.raises(ValueError, match=f"{name}={value} is not supported"):
        DenseHopfield().fit(patterns).recall(patterns, **{name: value})


@ignore_unstable_patterns
def test_batch_recall_of_partial_cues_equals_the_sweeps_of_each_cue():
    # Among so few cells, the second nearest pattern is tied, 1 cell farther, or 2 or more.
    patterns = draw_spins((12, 14), seed=0).repeat([1, 3] * 6, axis=0)
    cues = draw_spins((200, 14), seed=1).astype(float)
    cues[:, :2] = np.nan
    memory = DenseHopfield().fit(patterns)
    expected = [memory.trace(cue).state for cue in cues]
    np.testing.assert_array_equal(memory.recall(cues), expected)
