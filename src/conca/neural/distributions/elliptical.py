"""Gaussian and Student's t distributions with one component, fitted to points."""

import math

import torch
from torch import Tensor

from conca.neural.distributions.covariance import (
    estimate_covariance_factor,
    invert_factor,
    multiply_by_factor,
)
from conca.neural.distributions.mixture import Mixture, compute_log_density_constant

#: The candidates. `Mixture` requires even values, and its sampler underflows above about 100.
DEGREES_OF_FREEDOM = (2, 4, 6, 10, 16, 30, 60)

#: The gain in mean log likelihood, in nats, that a t distribution needs over the Gaussian.
MIN_GAIN = 0.01

#: The scale is fitted to evenly spaced points, of which there are about this many.
FITTED_POINT_COUNT = 512


def fit_gaussian(points: Tensor) -> Mixture:
    """Return the Gaussian with the mean and covariance of `points`."""
    mean = points.mean(0, keepdim=True)
    return Mixture(mean.new_ones(1), mean, estimate_covariance_factor(points - mean)[None])


def fit_radial_profile(gaussian: Mixture, points: Tensor) -> Mixture:
    """Return `gaussian`, which has one component, or the rescaled t that fits `points` better."""
    dimension = points.shape[1]
    deviations = points[:: 1 + len(points) // FITTED_POINT_COUNT] - gaussian.means
    squared_radii = multiply_by_factor(deviations, invert_factor(gaussian.factors[0]))
    squared_radii = squared_radii.square().sum(1)
    gaussian_score = compute_log_density_constant(dimension, 0) - squared_radii.mean() / 2

    freedoms = points.new_tensor(DEGREES_OF_FREEDOM)[:, None]
    variances = (squared_radii.median() / dimension).expand_as(freedoms)
    for _ in range(4):
        # The parameter-expanded EM update, which divides by the sum of the weights.
        weights = 1 / (freedoms + squared_radii / variances)
        variances = (weights @ squared_radii / weights.sum(1))[:, None] / dimension
    constants = [compute_log_density_constant(dimension, value) for value in DEGREES_OF_FREEDOM]
    log_kernels = (squared_radii / (freedoms * variances)).log1p().mean(1, keepdim=True)
    log_scales = dimension * variances.log() + (freedoms + dimension) * log_kernels
    scores = (points.new_tensor(constants) - log_scales[:, 0] / 2).nan_to_num(nan=-math.inf)
    best_index = int(torch.argmax(scores))
    if not scores[best_index] > gaussian_score + MIN_GAIN:
        return gaussian
    return gaussian.widened(float(variances[best_index].sqrt()), DEGREES_OF_FREEDOM[best_index])
