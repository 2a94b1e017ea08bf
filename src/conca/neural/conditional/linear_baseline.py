"""Ridge regression with Gaussian errors, which replaces a network that does not improve on it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor

from conca.neural.conditional.pair_energy import CONFIG as NEGATIVE_SAMPLING_CONFIG
from conca.neural.conditional.pair_energy import NumericEnergy
from conca.neural.networks.conditional import LinearGaussianEnergy
from conca.neural.tensors import as_array
from conca.neural.training.base_estimator import MAX_INITIALIZATION_ROWS
from conca.neural.training.batches import BatchSampler
from conca.neural.training.validation import REFIT_MARGIN, is_improvement


@dataclass(frozen=True)
class LinearBaselineConfig:
    """Settings of the comparison, for standardized data. The values are heuristic."""

    max_feature_count: int = 1024
    #: The ridge penalties among which leave-one-out cross-validation selects.
    penalties: tuple[float, ...] = tuple(10 ** (exponent / 2) for exponent in range(-12, 13))
    #: Added to the error variances, which keeps an exactly linear target's density finite.
    min_variance: float = 1e-8
    #: The proposal draws from which the network's log Z is estimated for each validation row.
    draw_count: int = 256
    chunk_row_count: int = 64


CONFIG = LinearBaselineConfig()


def supports_linear_baseline(module: NumericEnergy) -> bool:
    """Whether exp(−E) of `module` estimates a density, and the inputs suit ridge regression."""
    return (
        module.loss_name in ("nll", "infonce")
        and module.target_size <= NEGATIVE_SAMPLING_CONFIG.max_proposal_target_size
        and module.standardizer.mean.numel() <= CONFIG.max_feature_count
    )


def _fit_linear_energy(
    module: NumericEnergy, inputs: Tensor, targets: Tensor
) -> LinearGaussianEnergy:
    """Fit ridge regression, with the covariance of its leave-one-out errors."""
    features = as_array(module.standardize_inputs(inputs).flatten(1)).astype(np.float64)
    target_rows = as_array(module.to_target_rows(targets)).astype(np.float64)
    row_count, target_size = target_rows.shape
    ridge = RidgeCV(CONFIG.penalties, alpha_per_target=True, store_cv_results=True)
    ridge.fit(features, target_rows)
    residuals = target_rows - ridge.predict(features).reshape(target_rows.shape)
    squared_errors = ridge.cv_results_.reshape(row_count, target_size, -1)
    variances = squared_errors.mean(0).min(1) + CONFIG.min_variance

    # The correlations of the residuals are shrunk by one pseudo-observation per target.
    products = residuals.T @ residuals + CONFIG.min_variance * np.eye(target_size)
    products += np.diag(products.diagonal()) * target_size / row_count
    std_ratios = np.sqrt(variances / products.diagonal())
    covariance = products * np.outer(std_ratios, std_ratios)

    energy = LinearGaussianEnergy(features.shape[1], target_size)
    energy.weights.data.copy_(torch.from_numpy(ridge.coef_.reshape(target_size, -1)))
    energy.intercepts.data.copy_(torch.as_tensor(ridge.intercept_))
    energy.whitener.data.copy_(torch.from_numpy(np.linalg.inv(np.linalg.cholesky(covariance))))
    return energy.to(module.reference_tensor)


def _estimate_log_likelihoods(module: NumericEnergy, inputs: Tensor, targets: Tensor) -> Tensor:
    """Return the log density of each standardized target, with log Z by importance sampling."""
    generator = torch.Generator(inputs.device).manual_seed(0)
    log_likelihoods = []
    size = CONFIG.chunk_row_count
    for input_chunk, target_chunk in zip(inputs.split(size), targets.split(size), strict=True):
        standardized = module.standardize_inputs(input_chunk)
        mixture = module.predict_mixture(standardized).normalize_weights()
        proposal = mixture.create_proposal(NEGATIVE_SAMPLING_CONFIG.broad_weight)
        draws = proposal.draw_samples(CONFIG.draw_count, generator)
        compute_energies = module.build_energy_function(standardized)
        log_weights = -compute_energies(draws) - proposal.log_prob(draws)
        log_z = log_weights.logsumexp(1) - math.log(CONFIG.draw_count)
        energies = compute_energies(module.to_target_rows(target_chunk)[:, None])[:, 0]
        log_likelihoods.append(-energies - log_z)
    return torch.cat(log_likelihoods)


@torch.no_grad()
def select_linear_energy(
    module: NumericEnergy, sampler: BatchSampler
) -> LinearGaussianEnergy | None:
    """Return ridge regression on all rows, or None if `module` has a higher held-out likelihood."""
    inputs, targets = sampler.get_training_subset(MAX_INITIALIZATION_ROWS)
    validation_inputs, validation_targets = sampler.get_validation_rows()
    if sampler.has_validation_rows:
        linear_energies = _fit_linear_energy(module, inputs, targets)(
            module.standardize_inputs(validation_inputs), module.to_target_rows(validation_targets)
        )
        log_likelihoods = _estimate_log_likelihoods(module, validation_inputs, validation_targets)
        if is_improvement(log_likelihoods + linear_energies, REFIT_MARGIN):
            return None
    all_inputs = torch.cat([inputs, validation_inputs])
    return _fit_linear_energy(module, all_inputs, torch.cat([targets, validation_targets]))
