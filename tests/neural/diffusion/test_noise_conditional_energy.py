"""The learned score, energy and likelihood against their closed forms."""

import functools

import numpy as np
import pytest
from scipy import stats

pytest.importorskip("torch")

import torch
from support.diffusion_oracles import (
    MIXTURE_MEANS,
    compute_mixture_log_density,
    compute_weight_error,
    draw_mixture,
    fit_mixture_model,
    fit_network_model,
)
from torch import nn

import conca
from conca.neural import Diffusion
from conca.neural.diffusion import noise_conditional_energy
from conca.neural.diffusion.noise_conditional_energy import NoiseConditionalEnergy


def estimate_gradient(function, points, step_size=1e-4):
    differences = [
        function(points + step) - function(points - step) for step in step_size * np.eye(2)
    ]
    return np.stack(differences, 1) / (2 * step_size)


def compute_score_error(model, sigma, true_sigma=None):
    """Return the relative error of the score at `sigma`, on data with noise `true_sigma`."""
    noise_std = model.scale_ * (true_sigma or sigma)
    points = draw_mixture(500, 1) + noise_std * np.random.default_rng(2).normal(size=(500, 2))
    expected = estimate_gradient(lambda x: compute_mixture_log_density(x, noise_std), points)
    return np.linalg.norm(model.score_field(points, sigma) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("sigma", [0.15, 0.3, 1.0, 2.0])
def test_energy_network_learns_the_score_at_each_noise_level(sigma):
    assert compute_score_error(fit_network_model(), sigma) < 0.15
    assert compute_score_error(fit_network_model(), 2 * sigma, true_sigma=sigma) > 0.3


def test_score_network_learns_the_score_and_the_mode_weights():
    model = fit_mixture_model(output="score", n_components=1, n_steps=500)
    assert max(compute_score_error(model, sigma) for sigma in (0.15, 0.3, 1.0)) < 0.2
    assert compute_weight_error(model.sample(4000)) < 0.03
    untrained = fit_mixture_model(output="score", n_components=1, n_steps=1)
    assert compute_score_error(untrained, 0.3) > 0.5


def test_score_is_the_negative_energy_gradient_and_satisfies_tweedies_formula():
    model = fit_network_model()
    points = draw_mixture(20, 1)
    for sigma in 0.0, 0.3:
        gradient = estimate_gradient(functools.partial(model.energy, noise=sigma), points, 1e-2)
        np.testing.assert_allclose(model.score_field(points, sigma), -gradient, atol=0.02)
    expected = points + (0.3 * model.scale_) ** 2 * model.score_field(points, 0.3)
    np.testing.assert_allclose(model.denoise(points, 0.3), expected, atol=1e-4)


def test_log_likelihood_matches_the_true_density(monkeypatch):
    points = draw_mixture(300, 1)
    expected = compute_mixture_log_density(points)
    errors = fit_network_model().log_likelihood(points) - expected
    assert abs(errors.mean()) < 0.15
    assert errors.std() < 0.5
    errors = fit_mixture_model(n_steps=1).score_samples(points) - expected
    assert abs(errors.mean()) < 0.03

    def return_zero_divergence(field, *arguments, **options):
        return torch.zeros_like(field[:, 0])

    monkeypatch.setattr(noise_conditional_energy, "compute_divergence", return_zero_divergence)
    assert abs(fit_network_model().score(points) - expected.mean()) > 1


def test_image_log_likelihood_includes_the_network_correction():
    class HalfScaleCorrection(nn.Module):
        """The exact correction for Gaussian data with half the standard deviation of the prior."""

        def __init__(self):
            super().__init__()
            self.unused = nn.Parameter(torch.zeros(()))

        def forward(self, states, log_noise):
            variance = (2 * log_noise).exp()[:, None, None]
            return -0.75 * variance.sqrt() * states / (0.25 + variance) + 0 * self.unused

    rng = np.random.default_rng(0)
    model = Diffusion(net=HalfScaleCorrection(), n_steps=1).fit(rng.normal(size=(4000, 8, 8)))
    points = rng.normal(size=(50, 8, 8)) / 2
    errors = model.log_likelihood(points) - stats.norm.logpdf(points, 0, 0.5).sum((1, 2))
    assert abs(errors.mean()) < 1.5  # The correction changes the log-likelihood by about 20.


def test_log_sigma_derivative_loss_normalizes_the_energy(monkeypatch):
    def compute_mode_energy_error(model):
        expected = -compute_mixture_log_density(MIXTURE_MEANS)
        return np.abs(model.energy(MIXTURE_MEANS) - expected).max()

    assert compute_mode_energy_error(fit_network_model()) < 0.4
    assert abs(conca.log_partition(fit_network_model(), seed=0).value) < 0.25

    differentiate_correction = NoiseConditionalEnergy._differentiate_correction

    def drop_log_sigma_derivative(*arguments, **options):
        return differentiate_correction(*arguments, **options)._replace(log_sigma_derivative=None)

    monkeypatch.setattr(
        NoiseConditionalEnergy, "_differentiate_correction", drop_log_sigma_derivative
    )
    unnormalized = Diffusion(n_components=1, n_steps=100, random_state=0).fit(draw_mixture(5000, 0))
    assert compute_mode_energy_error(unnormalized) > 0.8


@pytest.mark.parametrize("input_count", [2, 3])
def test_log_likelihood_of_a_linear_network_is_normalized(input_count):
    model = Diffusion(net=nn.Linear(input_count, 1), n_steps=1, random_state=0)
    model.fit(np.random.default_rng(0).normal(size=(100, 2)))
    axis, spacing = np.linspace(-8, 8, 25, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), 2).reshape(-1, 2)
    assert np.exp(model.log_likelihood(grid)).sum() * spacing**2 == pytest.approx(1, abs=0.02)
