"""Targets whose mass is far from their modes, or that float32 cannot resolve."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

pytest.importorskip("torch")

import torch
from support.continuous_energies import LOG_2PI, compute_funnel_energy

import conca
from conca.inference import mcmc
from conca.neural import Energy
from conca.neural.inference import exploration, hmc, warmup


def create_scale_mixture(wide_weight):
    """Return a normalized mixture of N(0, I) and N(0, 0.01 I) in 20 variables."""

    def compute_energies(x):
        squared_norms = x.square().sum(1)
        log_wide = math.log(wide_weight) - squared_norms / 2
        log_narrow = math.log(1 - wide_weight) - 50 * squared_norms + 20 * math.log(10)
        return 10 * LOG_2PI - torch.logaddexp(log_wide, log_narrow)

    return Energy(compute_energies, 20)


def create_poisson_posterior():
    """Return the posterior of a log rate with standard deviation 1e-4, by a float32 product."""
    counts = torch.tensor([1e8])
    return Energy(lambda x: 1e6 * x[:, 0].exp() - x @ counts, 1)


def test_funnel_has_exact_marginal_and_log_z():
    model = Energy(compute_funnel_energy, 8)
    samples = conca.sample(model, 4000, seed=0)
    assert stats.kstest(samples.states[:, 0], stats.norm(0, 3).cdf).statistic * samples.ess**0.5 < 2
    assert samples.ess > 2000
    log_z = conca.log_partition(model, seed=0)
    assert log_z.reliable
    assert abs(log_z.value - 4 * LOG_2PI - math.log(3)) < 4 * log_z.stderr < 0.1


@pytest.mark.parametrize("wide_weight", [0.999, 0.4])
def test_scale_mixture_has_exact_weights(wide_weight):
    samples = conca.sample(create_scale_mixture(wide_weight), 4000, seed=0)
    wide_fraction = (samples.states.norm(dim=1) > 1.2).double().mean()
    standard_error = math.sqrt(wide_weight * (1 - wide_weight) / samples.ess)
    assert abs(wide_fraction - wide_weight) < 4 * standard_error


def test_scale_mixture_is_wrong_with_ensembles_from_modes_only(monkeypatch):
    model = create_scale_mixture(0.999)
    assert abs(conca.log_partition(model, seed=0).value) < 0.01
    monkeypatch.setattr(exploration, "_find_shells", lambda *arguments: [])
    monkeypatch.setattr(exploration, "_find_broad_sphere", lambda *arguments: [])
    assert conca.log_partition(model, seed=0).value == pytest.approx(math.log(0.001), abs=0.01)


def test_reference_that_disagrees_with_warmup_chains_is_flagged(monkeypatch):
    def fit_incomplete_reference(energy, typical_set, *arguments):
        mixture = typical_set.mixture
        index = mixture.factors.abs().amax((1, 2)).argmin()[None]
        return type(mixture)(
            mixture.weights[index], mixture.means[index], mixture.factors[index]
        ), 1

    monkeypatch.setattr(warmup, "fit_reference", fit_incomplete_reference)
    monkeypatch.setattr(mcmc, "MCMC_CONFIG", mcmc.MCMCConfig(0.01, 0.01))
    monkeypatch.setattr("conca.inference.ais.AIS_CONFIG", conca.inference.ais.AISConfig(0.01))
    with pytest.warns(conca.ConvergenceWarning, match="R-hat"):
        conca.sample(create_scale_mixture(0.4), 50, method="chains", seed=0)
    with pytest.warns(conca.ConvergenceWarning, match="reverse AIS"):
        assert not conca.log_partition(create_scale_mixture(0.4), seed=0).reliable


def test_warning_advises_bounds_for_a_limited_support(monkeypatch):
    monkeypatch.setattr(mcmc, "MCMC_CONFIG", mcmc.MCMCConfig(0.01, 0.01))
    monkeypatch.setattr(warmup, "WARMUP_CONFIG", replace(warmup.WARMUP_CONFIG, stage_cost=0.03))
    model = Energy(lambda x: x.where(x > 0, torch.inf).sum(1), 30, start=torch.ones(30))
    with pytest.warns(conca.ConvergenceWarning, match=r"bounds=\(lower, upper\)"):
        conca.sample(model, 50, method="chains", seed=0)


def test_large_energies_are_computed_in_float64():
    samples = conca.sample(create_poisson_posterior(), 4000, seed=0)
    assert samples.states.dtype == torch.float32
    assert samples.states.double().std() == pytest.approx(1e-4, rel=4 / (2 * samples.ess) ** 0.5)


def test_given_values_are_not_rounded_to_float32():
    # Float32 rounds this value by 1.5 standard deviations of the free variable.
    value = 1234567.89
    model = Energy(lambda x: ((x[:, 1] - x[:, 0]) / 0.01) ** 2 / 2, 2)
    samples = conca.sample(model, 1000, given={0: value}, seed=0)
    assert samples.states[0, 0].item() == value
    assert abs(samples.states[:, 1].mean().item() - value) < 4 * 0.01 / samples.ess**0.5


def test_states_are_float64_if_float32_cannot_resolve_them():
    samples = conca.sample(Energy(lambda x: ((x - 1e6) / 1e-2) ** 2 / 2, 1), 4000, seed=0)
    assert samples.states.dtype == torch.float64
    assert samples.states.std() == pytest.approx(1e-2, rel=4 / (2 * samples.ess) ** 0.5)


@pytest.mark.parametrize("has_correction", [True, False])
def test_locally_scaled_step_is_invariant_only_with_its_correction(has_correction, monkeypatch):
    if not has_correction:
        run_hmc_step = hmc.run_hmc_step
        monkeypatch.setattr(hmc, "run_hmc_step", lambda *arguments, **_: run_hmc_step(*arguments))
    generator = torch.Generator().manual_seed(0)
    states = torch.randn(20_000, 1, generator=generator)
    position = hmc.EvaluatedStates.from_energy(lambda x: x[:, 0] ** 2 / 2, states)
    for _ in range(10):
        position, _ = hmc.run_locally_scaled_hmc_step(
            lambda x: x[:, 0] ** 2 / 2,
            position,
            torch.tensor(0.7),
            2,
            generator,
            torch.ones(1, 1),
            max_gradient_norm=torch.tensor(0.8),
        )
    z_score = abs(position.states.square().mean() - 1) / np.sqrt(2 / len(states))
    assert (z_score < 4) == has_correction
