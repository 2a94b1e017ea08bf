import numpy as np
import pytest
from scipy import stats

from conca.kernels.tables.normal import compute_truncated_quantiles
from conca.tables.distribution.gaussian import Normal
from conca.tables.distribution.pooling import TermOutputs, fit_pool_weights, integrate_normal


@pytest.mark.parametrize("true_weights", [(1.5, 0.0), (0.2, 1.0)])
def test_weights_converge_to_those_that_generated_the_states(true_weights):
    rng = np.random.default_rng(0)
    row_count = 5000
    log_ratios = rng.normal(size=(2, 4, row_count)).astype(np.float32)
    states = (np.tensordot(true_weights, log_ratios, 1) + rng.gumbel(size=(4, row_count))).argmax(0)
    shares = np.outer([0, 0, 1], np.ones(row_count))
    outputs = TermOutputs(
        [0, 1], log_ratios, np.zeros((4, 1)), np.zeros((4, row_count)), shares, []
    )
    weights = fit_pool_weights(outputs, states, np.ones(row_count))
    assert weights.min() >= 0
    np.testing.assert_allclose(weights[2], true_weights, atol=4 * 0.03)


def test_structural_zero_limits_a_probability_without_reducing_a_lower_one():
    logits = np.log([[0.5, 0.9999, 0.5], [0.5, 0.0001, 0.5]])
    zero_energies = np.array([[0, 0, 0], [6, 6, 0]])
    outputs = TermOutputs([], None, np.log([[0.6], [0.4]]), zero_energies, None, [])
    odds = np.exp(np.diff(outputs.limit_structural_zeros(logits), axis=0))
    np.testing.assert_allclose(odds[0], [0.4 * np.exp(-6), 0.0001, 1], rtol=0.01)


def test_bin_probabilities_keep_their_precision_in_both_tails():
    edges = np.array([-np.inf, -60, -10, -1, 2, 10, 60, np.inf])
    log_masses = integrate_normal(Normal(np.zeros(1), np.ones(1)), edges)[:, 0]
    tails = stats.norm.logsf([60, 10])
    expected = [*tails, *np.log(np.diff(stats.norm.cdf([-10, -1, 2, 10]))), *tails[::-1]]
    np.testing.assert_allclose(log_masses, expected, rtol=1e-6)


def test_truncated_quantiles_match_scipy():
    lower = np.array([-1.0, 8, -9, -500])
    upper = np.array([2.0, 9, -8, 500])
    levels = np.array([0.3, 0.9, 0.2, 0.975])
    quantiles = np.empty(4)
    compute_truncated_quantiles(lower, upper, levels, quantiles)
    np.testing.assert_allclose(quantiles, stats.truncnorm.ppf(levels, lower, upper), atol=1e-7)
