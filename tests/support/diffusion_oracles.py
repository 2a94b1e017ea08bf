"""Gaussians and a Gaussian mixture, whose noisy densities have closed forms, and fitted models."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import stats

from conca.neural import Diffusion

MIXTURE_WEIGHTS = np.array([0.15, 0.3, 0.55])
MIXTURE_MEANS = np.array([[-4.0, 0], [3, 3], [3, -3]])
MIXTURE_STDS = np.array([0.5, 0.7, 0.4])


class Gaussian(NamedTuple):
    mean: tuple
    covariance: tuple


NARROW_GAUSSIAN = Gaussian((1, -2), ((4, 1.8), (1.8, 1)))
WIDE_GAUSSIAN = Gaussian((3, 0), ((1, -1), (-1, 9)))


def draw_mixture(count, seed):
    rng = np.random.default_rng(seed)
    components = rng.choice(3, count, p=MIXTURE_WEIGHTS)
    return MIXTURE_MEANS[components] + MIXTURE_STDS[components, None] * rng.normal(size=(count, 2))


def compute_mixture_log_density(points, noise_std=0.0):
    densities = [
        weight * stats.norm.pdf(points, mean, np.hypot(std, noise_std)).prod(1)
        for weight, mean, std in zip(MIXTURE_WEIGHTS, MIXTURE_MEANS, MIXTURE_STDS, strict=True)
    ]
    return np.log(sum(densities))


def compute_weight_error(points):
    """Return the maximum error of the fractions of `points` nearest to each mixture component."""
    components = np.linalg.norm(points[:, None] - MIXTURE_MEANS, axis=2).argmin(1)
    return np.abs(np.bincount(components, minlength=3) / len(points) - MIXTURE_WEIGHTS).max()


def has_moments(points, mean, covariance, tolerance=0.0):
    """Whether the whitened mean and covariance are within 4 standard errors plus `tolerance`."""
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (points - mean).T)
    covariance_errors = (np.cov(whitened) - np.eye(len(whitened))).ravel() / np.sqrt(2)
    errors = [*whitened.mean(1), *covariance_errors]
    return np.abs(errors).max() < 4 / np.sqrt(len(points)) + tolerance


@functools.cache
def fit_mixture_model(**options):
    return Diffusion(random_state=0, **options).fit(draw_mixture(5000, 0))


def fit_network_model():
    """Return a model with a single Gaussian, whose network therefore has to learn the modes."""
    return fit_mixture_model(n_components=1, n_steps=600)


@functools.cache
def fit_gaussian_model(gaussian, output):
    """Return a model whose network is still near zero, so that only a sampler can be wrong."""
    data = np.random.default_rng(0).multivariate_normal(*gaussian, 8000)
    return Diffusion(output, n_steps=1, random_state=0).fit(data)
