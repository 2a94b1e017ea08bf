"""`sample` and `log_partition` on continuous energies, against exact answers."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from scipy import integrate, stats

pytest.importorskip("torch")

import torch
from support.continuous_energies import (
    LOG_2PI,
    compute_banana_energy,
    compute_double_well_energy,
    create_bimodal_energy,
)

import conca
from conca.inference import ais
from conca.neural import Energy
from conca.neural.inference import chains, mode_search

ROTATION = np.linalg.qr(np.random.default_rng(1).normal(size=(50, 50))).Q
VARIANCES = np.logspace(-2, 2, 50)
PRECISION = torch.tensor(ROTATION / VARIANCES @ ROTATION.T, dtype=torch.float32)


class Target(NamedTuple):
    energy: Callable
    dimension: int
    log_z: float
    #: Maps states to pairs of an observable's values and its exact expectation.
    list_observables: Callable


def compute_max_z_score(samples, list_observables):
    """Return the largest error of a sample mean, in standard errors from the reported ESS."""
    observables = list_observables(samples.states.double().numpy())
    z_scores = [
        abs(values.mean() - expected) / values.std() * samples.ess**0.5
        for values, expected in observables
    ]
    return np.max(z_scores)


def list_double_well_observables(x):
    return [(x, 0), (np.abs(x), 0.827), (np.abs(x) < 0.5, 0.219)]


def list_gaussian_observables(x):
    whitened = (x @ ROTATION / VARIANCES**0.5).T
    return [(values, 0) for values in whitened] + [(values**2, 1) for values in whitened]


def list_banana_observables(x):
    return [(x[:, 0], 0), (x[:, 1], 0), (x[:, 0] ** 2, 100), (x[:, 1] ** 2, 19)]


def list_mode_weight_observables(x):
    return [(x[:, 0] > 0, 0.7)]


TARGETS = {
    "double well": Target(
        compute_double_well_energy, 1, math.log(1.9737), list_double_well_observables
    ),
    "ill-conditioned Gaussian": Target(
        lambda x: ((x @ PRECISION) * x).sum(1) / 2, 50, 25 * LOG_2PI, list_gaussian_observables
    ),
    "banana": Target(compute_banana_energy, 2, LOG_2PI + math.log(10), list_banana_observables),
    "two modes": Target(
        create_bimodal_energy(), 2, LOG_2PI, lambda x: [(x[:, 0] > 0, 0.7), (x[:, 0] ** 2, 26)]
    ),
    "two modes in 30-D": Target(
        create_bimodal_energy(), 30, 15 * LOG_2PI, list_mode_weight_observables
    ),
    "distant modes": Target(
        create_bimodal_energy(separation=300), 3, 1.5 * LOG_2PI, list_mode_weight_observables
    ),
    "narrow modes": Target(
        create_bimodal_energy(std=1e-3),
        2,
        LOG_2PI + 2 * math.log(1e-3),
        list_mode_weight_observables,
    ),
    "modes near 1000": Target(
        create_bimodal_energy(std=5, midpoint=1000),
        1,
        LOG_2PI / 2 + math.log(5),
        lambda x: [(x > 1000, 0.7)],
    ),
    "NaN below zero": Target(lambda x: (x - x.log()).sum(1), 3, 0, lambda x: [(x, 2), (x**2, 6)]),
    "infinite below zero": Target(
        lambda x: torch.where(x > 0, x, torch.inf).sum(1), 2, 0, lambda x: [(x, 1)]
    ),
    "heavy tails": Target(
        lambda x: 3 * torch.log1p(x**2 / 5).sum(1),
        1,
        -stats.t(5).logpdf(0),
        lambda x: [(np.abs(x) > stats.t(5).isf(0.005), 0.01)],
    ),
}


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS.keys())
def test_moments_and_log_z_are_within_reported_standard_errors(target):
    model = Energy(target.energy, (target.dimension,))
    samples = conca.sample(model, 20_000, seed=0)
    assert samples.states.shape == (20_000, target.dimension)
    assert compute_max_z_score(samples, target.list_observables) < 4.5
    assert 5000 < samples.ess <= 20_000
    assert samples.r_hat < 1.05
    expected_energies = target.energy(samples.states)
    np.testing.assert_allclose(samples.energies, expected_energies, rtol=1e-4, atol=1e-3)

    log_z = conca.log_partition(model, seed=0)
    assert log_z.reliable
    assert not log_z.exact
    assert log_z.stderr < 0.05
    assert abs(log_z.value - target.log_z) < 4 * log_z.stderr + 1e-3


def test_independence_steps_without_metropolis_test_fail_moment_check(monkeypatch):
    def accept_every_proposal(self, betas):
        self._chain_matrix = self._pop_proposal().chain_matrix

    monkeypatch.setattr(chains.EnergyChains, "_run_independence_step", accept_every_proposal)
    samples = conca.sample(Energy(compute_double_well_energy, 1), 20_000, seed=0)
    assert compute_max_z_score(samples, list_double_well_observables) > 4.5


@pytest.mark.parametrize("method", ["hmc", "mala", "langevin", "tempering"])
def test_each_method_matches_quadrature_at_temperature_2(method):
    def compute_density(x):
        return math.exp(-((x**2 - 1) ** 2) / 2)

    normalizer, _ = integrate.quad(compute_density, -5, 5)
    second_moment, _ = integrate.quad(lambda x: x**2 * compute_density(x) / normalizer, -5, 5)
    model = Energy(compute_double_well_energy, 1)
    samples = conca.sample(model, 2000, temperature=2, method=method, seed=0)
    assert compute_max_z_score(samples, lambda x: [(x, 0), (x**2, second_moment)]) < 4
    assert samples.method in (method, "tempering")


def test_mala_without_metropolis_test_fails_moment_check(monkeypatch):
    def run_unadjusted_step(*arguments, max_gradient_norm):
        return chains.run_hmc_step(*arguments, is_adjusted=False)

    monkeypatch.setattr(chains, "run_locally_scaled_hmc_step", run_unadjusted_step)
    samples = conca.sample(Energy(lambda x: x**2 / 2, 1), 4000, method="mala", seed=0)
    assert compute_max_z_score(samples, lambda x: [(x**2, 1)]) > 4


def test_hmc_falls_back_to_tempering_for_separated_modes():
    samples = conca.sample(Energy(create_bimodal_energy(), 2), 2000, method="hmc", seed=0)
    assert samples.method == "tempering"
    assert compute_max_z_score(samples, list_mode_weight_observables) < 4


def test_log_z_includes_ill_conditioned_mode():
    stds = torch.logspace(-1.5, 0.3, 12)
    rotation = torch.linalg.qr(torch.randn(12, 12, generator=torch.Generator().manual_seed(0))).Q

    def compute_energies(x):
        log_isotropic = -((x + 2) ** 2).sum(1) / 2
        log_anisotropic = -(((x - 2) @ rotation / stds) ** 2).sum(1) / 2 - stds.log().sum()
        return -torch.logaddexp(log_isotropic, log_anisotropic)

    start = torch.stack([torch.full((12,), 2.0)] + [torch.full((12,), -2.0)] * 7)
    log_z = conca.log_partition(Energy(compute_energies, 12, start=start), seed=0)
    assert abs(log_z.value - 6 * LOG_2PI - math.log(2)) < 4 * log_z.stderr + 1e-3


def test_log_z_is_accurate_with_more_modes_than_warmup_retains(monkeypatch):
    config = mode_search.ModeSearchConfig(max_mode_count=8)
    monkeypatch.setattr(mode_search, "MODE_SEARCH_CONFIG", config)
    monkeypatch.setattr(ais, "AIS_CONFIG", ais.AISConfig(max_cost=4, refinement_cost=0))
    z_per_variable, _ = integrate.quad(lambda x: math.exp(-4 * (x**2 - 1) ** 2), -4, 4)
    log_z = conca.log_partition(Energy(lambda x: 4 * compute_double_well_energy(x), 5), seed=0)
    assert abs(log_z.value - 5 * math.log(z_per_variable)) < 4 * log_z.stderr < 0.4


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_hmc_adapts_to_extreme_scales(scale):
    model = Energy(lambda x: compute_double_well_energy(x / scale), 1)
    samples = conca.sample(model, 1000, method="hmc", seed=0)
    assert compute_max_z_score(samples, lambda x: list_double_well_observables(x / scale)) < 4


def test_divergences_are_counted():
    half_normal = Energy(lambda x: (x**2).where(x > 0, torch.inf), 1)
    assert conca.sample(half_normal, 500, method="hmc", seed=0).divergences > 0
    assert conca.sample(Energy(lambda x: x**2, 1), 500, method="hmc", seed=0).divergences == 0


@pytest.mark.parametrize(
    "fn",
    [lambda x: x.sum(1), lambda x: -(x**2).sum(1), lambda x: x[:, 0] ** 2],
    ids=["linear", "concave", "flat in one variable"],
)
def test_log_partition_rejects_improper_density(fn):
    with pytest.raises(ValueError, match="does not increase in every direction"):
        conca.log_partition(Energy(fn, 2), seed=0)


def test_unbounded_energy_with_local_minimum_is_flagged_unreliable():
    with pytest.warns(conca.ConvergenceWarning, match="only the modes found"):
        log_z = conca.log_partition(Energy(lambda x: x**2 - 1e-2 * x**3, 1), seed=0)
    assert not log_z.reliable


def test_given_conditions_correlated_gaussian():
    def list_observables(x):
        return [(x[:, 1], 1.6), ((x[:, 1] - 1.6) ** 2, 0.36)]

    model = Energy(lambda x: (x[:, 0] ** 2 - 1.6 * x[:, 0] * x[:, 1] + x[:, 1] ** 2) / 0.72, 2)
    for given in ({0: 2.0}, [2.0, np.nan], torch.tensor([2.0, torch.nan])):
        samples = conca.sample(model, 4000, given=given, seed=0)
        assert (samples.states[:, 0] == 2).all()
        assert compute_max_z_score(samples, list_observables) < 4
    log_z = conca.log_partition(model, given={0: 2.0}, seed=0)
    assert abs(log_z.value - (LOG_2PI / 2 + math.log(0.6) - 2)) < 4 * log_z.stderr


def test_inference_is_exact_without_free_variables():
    model = Energy(compute_double_well_energy, 2)
    given = [0.0, 2.0]
    assert conca.log_partition(model, given=given).value == -10
    assert conca.sample(model, 3, given=given).states.tolist() == [given] * 3
    assert conca.minimize(model, given=given).energy == 10


def test_seed_determines_samples_without_using_global_generator():
    def draw_states(seed, n_jobs=None):
        return conca.sample(Energy(compute_banana_energy, 2), 300, seed=seed, n_jobs=n_jobs).states

    def draw_with_torch_generator():
        generator = torch.Generator().manual_seed(5)
        return conca.sample(Energy(compute_double_well_energy, 1), 1, seed=generator).states

    global_state = torch.get_rng_state()
    states = draw_states(seed=3, n_jobs=1)
    assert torch.equal(states, draw_states(seed=3, n_jobs=2))
    assert not torch.equal(states, draw_states(seed=4))
    assert torch.equal(draw_with_torch_generator(), draw_with_torch_generator())
    assert torch.equal(global_state, torch.get_rng_state())


@pytest.mark.parametrize("seed", range(5))
def test_normalized_random_mixture_has_zero_log_z(seed):
    rng = np.random.default_rng(seed)
    dimension = int(rng.integers(1, 6))
    component_count = rng.integers(2, 5)
    scale = 10 ** rng.uniform(-1, 1)
    weights = rng.dirichlet([3] * component_count)
    means = torch.tensor(scale * 6 * rng.normal(size=(component_count, dimension)))
    stds = torch.tensor(scale * rng.uniform(0.4, 1.5, (component_count, dimension)))
    marginals = torch.distributions.Normal(means, stds, validate_args=False)
    components = torch.distributions.Independent(marginals, 1, validate_args=False)

    def compute_energies(states):
        return -(components.log_prob(states[:, None]) + torch.tensor(weights).log()).logsumexp(1)

    with warnings.catch_warnings(action="error"):
        log_z = conca.log_partition(Energy(compute_energies, dimension), seed=seed)
    assert abs(log_z.value) < 4 * log_z.stderr
