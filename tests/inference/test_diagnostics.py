"""Split R-hat and the effective sample size, against ArviZ and a closed form."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from conca.inference.diagnostics import (
    MAX_R_HAT,
    SplitChainMoments,
    compute_diagnostics,
    compute_rank_diagnostics,
)

CHAIN_COUNT = 128
DRAW_COUNT = 1000


def simulate_autoregression(correlation):
    """Return stationary AR(1) chains with unit variance, of shape (draw_count, chain_count)."""
    noise = np.random.default_rng(0).normal(size=(2 * DRAW_COUNT, CHAIN_COUNT))
    draws = signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)
    return draws[DRAW_COUNT:]


def compute_scalar_diagnostics(draws):
    """Monitor one quantity, in two batches of chains and in chunks of uneven length."""
    accumulators = []
    for batch in np.split(draws, 2, axis=1):
        accumulator = SplitChainMoments(len(batch))
        for chunk in np.array_split(batch, 7):
            accumulator.add_draws(np.empty((*chunk.shape, 0)), chunk)
        accumulators.append(accumulator)
    return compute_diagnostics(accumulators)


@pytest.mark.parametrize("chain_offset_std", [0.1, 1.0])
def test_r_hat_matches_arviz(chain_offset_std):
    offsets = np.random.default_rng(1).normal(0, chain_offset_std, CHAIN_COUNT)
    draws = simulate_autoregression(0.8) + offsets
    expected = array_stats.rhat(draws.T, method="split")
    # The variance within chains has divisor n here and n - 1 in ArviZ, with n = 500.
    assert compute_scalar_diagnostics(draws).r_hat - 1 == pytest.approx(expected - 1, rel=0.01)


@pytest.mark.parametrize("correlation", [0.3, 0.8, 0.95])
def test_effective_sample_size_matches_arviz_and_closed_form(correlation):
    draws = simulate_autoregression(correlation)
    ess = draws.size / compute_scalar_diagnostics(draws).autocorrelation_time
    # The estimate is a variance of 2 * CHAIN_COUNT means.
    tolerance = 3 * np.sqrt(2 / (2 * CHAIN_COUNT - 1))
    assert ess == pytest.approx(array_stats.ess(draws.T, method="mean"), rel=tolerance)
    assert ess == pytest.approx(draws.size * (1 - correlation) / (1 + correlation), rel=tolerance)
    assert ess != pytest.approx(draws.size, rel=tolerance)  # the value that ignores correlation


def test_r_hat_detects_a_trend_that_all_chains_share():
    draws = simulate_autoregression(0.0) + np.linspace(0, 3, DRAW_COUNT)[:, None]
    assert compute_scalar_diagnostics(draws).r_hat > MAX_R_HAT
    assert array_stats.rhat(draws.T, method="identity") < MAX_R_HAT  # unsplit chains miss it


def compute_scalar_rank_diagnostics(draws):
    return compute_rank_diagnostics(draws[..., None], draws)


def test_rank_r_hat_matches_arviz_and_detects_unequal_scales_of_heavy_tails():
    noise = np.random.default_rng(0).standard_cauchy((200, CHAIN_COUNT))
    draws = noise * np.tile([1, 10], CHAIN_COUNT // 2)
    expected = array_stats.rhat(draws.T, method="rank")
    assert compute_scalar_rank_diagnostics(draws).r_hat - 1 == pytest.approx(expected - 1, rel=0.02)
    assert compute_scalar_diagnostics(draws).r_hat < MAX_R_HAT < expected


def test_rank_diagnostics_detect_slow_mixing_in_a_tail():
    draws = np.random.default_rng(0).normal(size=(200, CHAIN_COUNT))
    draws[:, :6] += 10
    ess = draws.size / compute_scalar_rank_diagnostics(draws).autocorrelation_time
    assert ess < array_stats.ess(draws.T, method="bulk")
    assert ess == pytest.approx(array_stats.ess(draws.T, method="tail", prob=0.05), rel=0.7)


def test_continuous_variable_without_variance_is_a_failure():
    energies = np.random.default_rng(0).normal(size=(24, CHAIN_COUNT))
    diagnostics = compute_rank_diagnostics(np.stack([energies, 0 * energies], 2), energies)
    assert diagnostics.r_hat == np.inf
    assert diagnostics.autocorrelation_time == energies.size
