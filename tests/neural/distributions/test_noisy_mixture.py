"""The closed forms of a Gaussian with added noise, against SciPy."""

import numpy as np
import pytest
from scipy import stats

pytest.importorskip("torch")

import torch
from support.diffusion_oracles import has_moments

from conca.neural.distributions.noisy_mixture import NoisyGaussianMixture


def test_low_rank_gaussian_matches_scipy():
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(500, 6, generator=generator) * torch.tensor([5, 3, 1, 1, 1, 1.0])
    gaussian = NoisyGaussianMixture.from_principal_axes(rows, 2)
    axes = gaussian.axes[0].double().numpy()
    residual_variance = gaussian.residual_variance.item()
    excess_variances = gaussian.variances[0].numpy() - residual_variance
    covariance = axes.T * excess_variances @ axes + residual_variance * np.eye(6)
    assert has_moments(gaussian.draw_samples(4000, generator).numpy(), 0, covariance)

    sigma = torch.tensor([0.7])
    noisy_covariance = covariance + 0.7**2 * np.eye(6)
    expected_energies = -stats.multivariate_normal(cov=noisy_covariance).logpdf(rows)
    np.testing.assert_allclose(gaussian.compute_energies(rows, sigma), expected_energies, rtol=1e-4)

    derivatives = gaussian.compute_derivatives(rows, sigma, with_log_sigma=True)
    expected_noise = 0.7 * np.linalg.solve(noisy_covariance, rows.T).T
    np.testing.assert_allclose(derivatives.expected_noise, expected_noise, atol=1e-4)
    upper_energies = gaussian.compute_energies(rows, sigma * np.exp(0.01))
    lower_energies = gaussian.compute_energies(rows, sigma * np.exp(-0.01))
    finite_difference = (upper_energies - lower_energies) / 0.02
    np.testing.assert_allclose(derivatives.log_sigma_derivative, finite_difference, atol=2e-3)
