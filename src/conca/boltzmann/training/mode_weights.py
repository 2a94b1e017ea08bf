"""Correction of the probability masses of separated modes.

Chains that stay in their modes give the gradient of each mode's shape, but none of its mass. The
masses are fitted by importance sampling, along the few bias directions that distinguish the modes.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from conca.boltzmann.inference.chain_factory import GibbsSampler
from conca.boltzmann.inference.mode_mixture import (
    MIXTURE_CONFIG,
    FactorizedMixture,
    fit_mode_mixture,
)
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.dataset import Dataset
from conca.inference.ais import summarize_log_weights
from conca.utils.numerics import logsumexp, softmax

#: The number of mode samples that a model stores, and the Gibbs steps from their training rows.
MODE_SAMPLE_COUNT = 128
MODE_SAMPLE_STEP_COUNT = 100


@dataclass(frozen=True)
class ModeWeightConfig:
    """Heuristic settings of the correction."""

    #: A large correction invalidates its mixture, and is then continued with a new one.
    max_attempt_count: int = 3
    sample_count: int = 2000
    max_round_count: int = 4
    #: The rounds stop at a smaller gain in mean log-likelihood.
    min_gain: float = 0.05
    max_direction_count: int = 32
    #: A principal direction is used if its standard deviation exceeds this fraction of the largest.
    min_relative_std: float = 1 / 8
    #: A floor on the standard deviations by which the directions are whitened.
    min_whitening_std: float = 0.1
    ridge: float = 1e-4


MODE_WEIGHT_CONFIG = ModeWeightConfig()


class _Correction(NamedTuple):
    parameters: RBMParameters
    #: Whether the importance weights under the corrected parameters still have sufficient ESS.
    is_reliable: bool


def add_mode_samples(
    parameters: RBMParameters, dataset: Dataset, rng: np.random.Generator, step_count: int
) -> RBMParameters:
    """Return a copy whose `mode_samples` are `step_count` Gibbs steps from random training rows."""
    rows = rng.choice(dataset.training_subsample, MODE_SAMPLE_COUNT)
    chains = GibbsSampler(parameters).create_chains_at(rows, rng)
    chains.run_target_steps(step_count)
    return parameters.replace_arrays(mode_samples=chains.visible)


def fit_mode_weights(
    parameters: RBMParameters, dataset: Dataset, rng: np.random.Generator
) -> RBMParameters | None:
    """Shift the biases so that each mode's mass matches its frequency in `dataset`.

    Returns None if the model has no separated modes, or if no attempt is reliable.
    """
    for _ in range(MODE_WEIGHT_CONFIG.max_attempt_count):
        sampler = GibbsSampler(add_mode_samples(parameters, dataset, rng, step_count=0))
        mixture = fit_mode_mixture(sampler.create_pilot_chains(rng))
        if mixture is None:
            return None
        imputed_rows = sampler.create_chains_at(dataset.training_subsample, rng).visible
        parameters, is_reliable = _correct_biases(mixture, imputed_rows.astype(np.float64), rng)
        if is_reliable:
            return parameters
    return None


def _compute_features(parameters: RBMParameters, rows: np.ndarray) -> np.ndarray:
    """Compute the statistics that multiply the biases which `_shift_biases` changes."""
    return parameters.compute_hidden_means(rows) if parameters.hidden_count else rows


def _shift_biases(parameters: RBMParameters, shift: np.ndarray) -> RBMParameters:
    if parameters.hidden_count:
        return parameters.replace_arrays(hidden_bias=parameters.hidden_bias + shift)
    return parameters.replace_arrays(visible_bias=parameters.visible_bias + shift)


def _find_whitened_directions(features: np.ndarray) -> np.ndarray:
    """Return the leading principal axes of `features` as columns, scaled to unit variance."""
    config = MODE_WEIGHT_CONFIG
    _, singular_values, axes = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    stds = singular_values / math.sqrt(len(features))
    significant_count = (stds > stds[0] * config.min_relative_std).sum()
    count = min(config.max_direction_count, max(1, significant_count))
    return axes[:count].T / np.maximum(stds[:count], config.min_whitening_std)


def _correct_biases(
    mixture: FactorizedMixture, rows: np.ndarray, rng: np.random.Generator
) -> _Correction:
    """Maximize the likelihood of `rows`, estimating log Z by importance sampling from `mixture`."""
    config = MODE_WEIGHT_CONFIG
    parameters = mixture.parameters
    samples = mixture.draw_samples(config.sample_count, rng)
    log_proposal_density = mixture.compute_log_density(samples)
    pilot = slice(MIXTURE_CONFIG.pilot_sample_count)
    pilot_features = _compute_features(parameters, np.vstack([rows[pilot], samples[pilot]]))
    directions = _find_whitened_directions(pilot_features)

    def evaluate_likelihood(candidate: RBMParameters) -> tuple[float, np.ndarray]:
        """Return the mean log-likelihood up to a constant, and the samples' log weights."""
        log_weights = -candidate.compute_free_energy(samples) - log_proposal_density
        return -candidate.compute_free_energy(rows).mean() - logsumexp(log_weights), log_weights

    log_likelihood, log_weights = evaluate_likelihood(parameters)
    for _ in range(config.max_round_count):
        # For saturated units, a bias shift is an exponential tilt of the density by the features.
        data_mean = _compute_features(parameters, rows).mean(axis=0)
        projections = (_compute_features(parameters, samples) - data_mean) @ directions
        candidate = _shift_biases(parameters, directions @ _fit_tilt(log_weights, projections))
        candidate_log_likelihood, candidate_log_weights = evaluate_likelihood(candidate)
        gain = candidate_log_likelihood - log_likelihood
        if gain > 0:
            parameters = candidate
            log_likelihood = candidate_log_likelihood
            log_weights = candidate_log_weights
        if gain < config.min_gain:
            break
    relative_ess = summarize_log_weights(log_weights).relative_ess
    return _Correction(parameters, is_reliable=relative_ess > MIXTURE_CONFIG.min_relative_ess)


def _fit_tilt(log_weights: np.ndarray, projections: np.ndarray) -> np.ndarray:
    """Minimize the convex `logsumexp(log_weights + projections @ tilt)` plus a ridge penalty."""
    ridge = MODE_WEIGHT_CONFIG.ridge
    direction_count = projections.shape[1]

    def compute_loss_and_gradient(tilt: np.ndarray) -> tuple[float, np.ndarray]:
        tilted = log_weights + projections @ tilt
        loss = logsumexp(tilted) + ridge * (tilt @ tilt) / 2
        return loss, softmax(tilted) @ projections + ridge * tilt

    def compute_hessian(tilt: np.ndarray) -> np.ndarray:
        weights = softmax(log_weights + projections @ tilt)
        centered = projections - weights @ projections
        return centered.T * weights @ centered + ridge * np.eye(direction_count)

    result = minimize(
        compute_loss_and_gradient,
        np.zeros(direction_count),
        jac=True,
        hess=compute_hessian,
        method="trust-exact",
        options={"maxiter": 40, "max_trust_radius": 4.0, "gtol": 1e-6},
    )
    return result.x
