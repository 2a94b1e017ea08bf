import itertools

import numpy as np
import pytest
from support.hopfield_fixtures import draw_spins, ignore_unstable_patterns

from conca import Hopfield
from conca.hopfield import letters


def compute_reference_storkey_weights(patterns):
    """Apply Storkey's rule one weight at a time."""
    neuron_count = patterns.shape[1]
    weights = np.zeros((neuron_count, neuron_count))
    for pattern in patterns:
        previous = weights.copy()
        for i, j in itertools.permutations(range(neuron_count), 2):
            others = [k for k in range(neuron_count) if k not in (i, j)]
            field_ij = previous[i, others] @ pattern[others]
            field_ji = previous[j, others] @ pattern[others]
            increment = pattern[i] * pattern[j] - pattern[i] * field_ji - field_ij * pattern[j]
            weights[i, j] += increment / neuron_count
    return weights


@ignore_unstable_patterns
@pytest.mark.parametrize("pattern_count", [3, 9, 14])
def test_weights_match_reference_formulas(pattern_count):
    patterns = draw_spins((pattern_count, 12), seed=pattern_count)
    patterns[-1] = -patterns[0]
    expected_by_rule = {
        "hebb": patterns.T @ patterns / 12,
        "storkey": compute_reference_storkey_weights(patterns),
        "pseudo_inverse": np.linalg.pinv(patterns) @ patterns,
    }
    for rule, expected in expected_by_rule.items():
        np.fill_diagonal(expected, 0)
        np.testing.assert_allclose(Hopfield(rule).fit(patterns).weights_, expected, atol=1e-10)


def test_mpf_stores_one_and_a_half_patterns_per_neuron():
    patterns = draw_spins((192, 128), seed=5)
    memory = Hopfield("mpf").fit(patterns)
    assert (patterns * (patterns @ memory.weights_ + memory.bias_) > 0).all()
    assert np.array_equal(memory.recall(patterns), patterns)


def test_default_rule_stores_all_letters():
    memory = Hopfield().fit(letters(size=7))
    rows = memory.patterns_.reshape(26, 49)
    assert len(np.unique(rows, axis=0)) == 26
    assert (rows * (rows @ memory.weights_) > 1e-3).all()
    assert np.array_equal(memory.recall(memory.patterns_), memory.patterns_)


def test_mpf_rejects_too_many_neurons():
    with pytest.raises(ValueError, match="4,097 cells per pattern, above the limit of 4,096"):
        Hopfield("mpf").fit(draw_spins((2, 4097), seed=0))


@ignore_unstable_patterns
@pytest.mark.parametrize("pattern_count", [5, 150, 159, 160, 200])
def test_projection_and_stability_match_direct_computation(pattern_count):
    patterns = draw_spins((pattern_count, 160), seed=0)
    memory = Hopfield().fit(patterns)
    expected = np.linalg.pinv(patterns) @ patterns
    np.fill_diagonal(expected, 0)
    np.testing.assert_allclose(memory.weights_, expected, atol=1e-9)
    aligned_counts = (patterns * (patterns @ expected) > 1e-9).sum(axis=1)
    np.testing.assert_array_equal(memory.stable_, aligned_counts >= 80)
