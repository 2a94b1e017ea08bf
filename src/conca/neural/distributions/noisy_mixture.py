"""A Gaussian mixture convolved with isotropic noise, with closed-form energy and derivatives."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from conca.neural.distributions.mixture import Mixture
from conca.neural.stored_names import stored_as
from conca.neural.tensors import MIN_LOG_RATIO, draw_normal, logsumexp_first_axis


class EnergyDerivatives(NamedTuple):
    """The derivatives of a noise-conditional energy E(x, σ) at each row x."""

    #: σ ∇E, the posterior mean of the standardized noise, with shape (rows, features).
    expected_noise: Tensor
    #: ∂E / ∂ log σ, with shape (rows,), or None if it was not requested.
    log_sigma_derivative: Tensor | None


class _ComponentTerms(NamedTuple):
    """Per-component quantities. Rows are on the last axis, which fills the SIMD lanes."""

    #: Coordinates along the axes, with shape (components, axes, rows).
    projections: Tensor
    #: Variances along the axes with the noise included, broadcastable to `projections`.
    variances: Tensor
    #: log(weight × density) along the axes, without the 2π term, with shape (components, rows).
    log_joint: Tensor


@stored_as("Gaussians", residual_variance="rest")
class NoisyGaussianMixture(nn.Module):
    """A Gaussian mixture whose components have `variances` along their orthonormal `axes`.

    The orthogonal complement of the axes has `residual_variance`. With more than one component,
    `axis_count` must equal `feature_count`. The initial distribution is the standard normal.

    In all methods, `sigma` is the standard deviation of the noise, with shape (1,) or (rows,).
    """

    log_weights: Tensor
    means: Tensor
    axes: Tensor
    variances: Tensor
    residual_variance: Tensor

    def __init__(self, feature_count: int, component_count: int = 1, axis_count: int = 0) -> None:
        super().__init__()
        self._residual_dimension = feature_count - axis_count
        self.register_buffer("log_weights", torch.zeros(component_count))
        self.register_buffer("means", torch.zeros(component_count, feature_count))
        self.register_buffer("axes", torch.zeros(component_count, axis_count, feature_count))
        self.register_buffer("variances", torch.ones(component_count, axis_count))
        self.register_buffer("residual_variance", torch.ones(()))

    @classmethod
    def from_mixture(cls, mixture: Mixture) -> Self:
        """Diagonalize the dense covariances of `mixture`."""
        component_count, feature_count = mixture.means.shape
        _, stds, axes = torch.linalg.svd(mixture.factors)
        distribution = cls(feature_count, component_count, feature_count)
        distribution.log_weights = mixture.weights.log()
        distribution.means = mixture.means
        # A loaded buffer is contiguous, and the memory layout affects the rounding of products.
        distribution.axes = axes.contiguous()
        distribution.variances = stds**2
        return distribution

    @classmethod
    def from_principal_axes(cls, rows: Tensor, axis_count: int) -> Self:
        """Fit one zero-mean Gaussian by probabilistic PCA, for `axis_count < min(rows.shape)`."""
        distribution = cls(rows.shape[1], 1, axis_count)
        _, singular_values, axes = torch.svd_lowrank(rows, axis_count)
        residual_error = (rows - rows @ axes @ axes.T).square().sum(1).mean()
        residual_variance = (residual_error / distribution._residual_dimension).clamp_min(1e-6)
        distribution.residual_variance = residual_variance
        distribution.axes = axes.T[None].contiguous()
        distribution.variances = (singular_values**2 / len(rows)).clamp_min(residual_variance)[None]
        return distribution

    def _compute_component_terms(self, rows: Tensor, sigma: Tensor) -> _ComponentTerms:
        projections = self.axes @ (rows.T - self.means[:, :, None])
        variances = self.variances[:, :, None] + sigma**2
        deviances = torch.addcdiv(variances.log(), projections.square(), variances).sum(1)
        log_joint = torch.add(self.log_weights[:, None], deviances, alpha=-0.5)
        return _ComponentTerms(projections, variances, log_joint)

    def _compute_residuals(self, rows: Tensor, projections: Tensor) -> Tensor:
        """Project `rows` onto the orthogonal complement of the single component's axes."""
        return rows - self.means - projections[0].T @ self.axes[0]

    def compute_energies(self, rows: Tensor, sigma: Tensor) -> Tensor:
        """Compute the negative log density of each row under noise of scale `sigma`."""
        terms = self._compute_component_terms(rows, sigma)
        energies = rows.shape[1] / 2 * math.log(2 * math.pi) - logsumexp_first_axis(terms.log_joint)
        if not self._residual_dimension:
            return energies
        variance = self.residual_variance + sigma**2
        squared_norms = self._compute_residuals(rows, terms.projections).square().sum(1)
        return energies + (squared_norms / variance + self._residual_dimension * variance.log()) / 2

    def compute_derivatives(
        self, rows: Tensor, sigma: Tensor, *, with_log_sigma: bool = False
    ) -> EnergyDerivatives:
        """Compute σ ∇E at each row and, if `with_log_sigma`, ∂E / ∂ log σ."""
        projections, variances, log_joint = self._compute_component_terms(rows, sigma)
        log_ratios = (log_joint - log_joint.amax(0)).clamp_min(MIN_LOG_RATIO)
        responsibilities = log_ratios.softmax(0)[:, None]
        axis_gradients = projections / variances
        gradient = (responsibilities * axis_gradients).flatten(0, 1).T @ self.axes.flatten(0, 1)
        if self._residual_dimension:
            variance = self.residual_variance + sigma**2
            residual_gradient = self._compute_residuals(rows, projections) / variance[:, None]
            gradient = gradient + residual_gradient
        expected_noise = sigma[:, None] * gradient
        if not with_log_sigma:
            return EnergyDerivatives(expected_noise, None)

        # By the heat equation, ∂E / ∂ log σ = σ² (ΔE - |∇E|²).
        heat_term = (responsibilities * (1 / variances - axis_gradients.square())).sum((0, 1))
        if self._residual_dimension:
            residual_laplacian = self._residual_dimension / variance
            heat_term = heat_term + residual_laplacian - residual_gradient.square().sum(1)
        return EnergyDerivatives(expected_noise, sigma**2 * heat_term)

    def draw_samples(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw `count` rows from the mixture without added noise."""
        weights = self.log_weights.exp()
        components = torch.multinomial(weights, count, replacement=True, generator=generator)
        noise = draw_normal(self.means, generator, count, self.means.shape[1])
        residual_std = self.residual_variance.sqrt() if self._residual_dimension else 0.0
        excess_stds = self.variances.sqrt() - residual_std
        axis_deviations = (noise @ self.axes.mT * excess_stds[:, None]) @ self.axes
        row_indices = torch.arange(count, device=components.device)
        deviations = axis_deviations[components, row_indices]
        return self.means[components] + deviations + residual_std * noise
