"""A mixture of heavy-tailed components, with closed forms under added noise and conditioning."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from conca.neural.distributions.noisy_mixture import EnergyDerivatives
from conca.neural.tensors import MIN_LOG_RATIO, draw_normal, logsumexp_first_axis

#: Elements of the largest intermediate tensor, which should fit in the CPU cache.
MAX_CHUNK_ELEMENTS = 2**19


class MixtureSize(NamedTuple):
    """The number of components of a `ScaleMixture`, and of variance multipliers of each."""

    component_count: int
    scale_count: int


class ConditionalMixture(NamedTuple):
    """The distribution of the free variables, and the log density of the fixed ones."""

    mixture: ScaleMixture
    log_marginal: float


class _ComponentTerms(NamedTuple):
    #: Coordinates along the axes, with shape (components, features, rows), and their squares.
    projections: Tensor
    squared_projections: Tensor
    #: Inverse variances along the axes, with shape (components, scales, features).
    precisions: Tensor
    #: log(weight × density) without the 2π term, with shape (components, scales, rows).
    log_joint: Tensor


class ScaleMixture(nn.Module):
    """A mixture whose components are scale mixtures of Gaussians, which approximate Student's t.

    Gaussian (k, s) has the weight `exp(log_weights[k, s])`, the mean `means[k]`, and the variances
    `multipliers[s] * variances[k]` along the orthonormal rows of `axes[k]`. The scales share one
    projection onto those axes, so they add little cost.

    The methods are those of `NoisyGaussianMixture`, with `sigma` the standard deviation of added
    noise. Their cost grows with the number of distinct values in `sigma`.
    """

    log_weights: Tensor
    means: Tensor
    axes: Tensor
    variances: Tensor
    multipliers: Tensor

    def __init__(self, feature_count: int, size: MixtureSize) -> None:
        super().__init__()
        component_count, scale_count = size
        self.register_buffer("log_weights", torch.zeros(size))
        self.register_buffer("means", torch.zeros(component_count, feature_count))
        self.register_buffer("axes", torch.zeros(component_count, feature_count, feature_count))
        self.register_buffer("variances", torch.ones(component_count, feature_count))
        self.register_buffer("multipliers", torch.ones(scale_count))

    @classmethod
    def from_factors(
        cls, log_weights: Tensor, means: Tensor, factors: Tensor, multipliers: Tensor
    ) -> Self:
        """Create the mixture whose covariances at multiplier 1 are FᵀF, for each F in `factors`."""
        _, stds, axes = torch.linalg.svd(factors)
        mixture = cls(means.shape[1], MixtureSize(*log_weights.shape))
        # A loaded buffer is contiguous, and the memory layout affects the rounding of products.
        mixture.log_weights = log_weights.contiguous()
        mixture.means = means.contiguous()
        mixture.axes = axes.contiguous()
        mixture.variances = stds**2
        mixture.multipliers = multipliers
        return mixture

    @property
    def size(self) -> MixtureSize:
        """The numbers of components and of scales."""
        return MixtureSize(*self.log_weights.shape)

    def _split_rows(self, rows: Tensor) -> Sequence[Tensor]:
        return rows.split(max(32, MAX_CHUNK_ELEMENTS // self.means.numel()))

    def _compute_component_terms(self, rows: Tensor, sigma: Tensor | float) -> _ComponentTerms:
        projections = self.axes @ (rows.T.contiguous() - self.means[:, :, None])
        squared_projections = projections.square()
        precisions = 1 / (self.variances[:, None] * self.multipliers[:, None] + sigma**2)
        log_peaks = self.log_weights + precisions.log().sum(2) / 2
        log_joint = torch.add(log_peaks[:, :, None], precisions @ squared_projections, alpha=-0.5)
        return _ComponentTerms(projections, squared_projections, precisions, log_joint)

    def compute_energies(self, rows: Tensor, sigma: Tensor | float = 0.0) -> Tensor:
        """Compute the negative log density of each row, for a single noise level `sigma`."""
        log_densities = []
        for chunk in self._split_rows(rows):
            log_joint = self._compute_component_terms(chunk, sigma).log_joint
            log_densities.append(logsumexp_first_axis(log_joint.flatten(0, 1)))
        return rows.shape[1] / 2 * math.log(2 * math.pi) - torch.cat(log_densities)

    def compute_derivatives(
        self, rows: Tensor, sigma: Tensor, *, with_log_sigma: bool = False
    ) -> EnergyDerivatives:
        """Compute σ ∇E at each row and, if `with_log_sigma`, ∂E / ∂ log σ."""
        gradient = torch.empty_like(rows)
        heat_term = rows.new_zeros(len(rows))
        for level in sigma.unique():
            level_indices = (sigma == level).expand(len(rows)).nonzero()[:, 0]
            for indices in self._split_rows(level_indices):
                terms = self._compute_component_terms(rows[indices], level)
                responsibilities = _compute_responsibilities(terms.log_joint)
                mean_precisions = terms.precisions.mT @ responsibilities
                axis_gradients = (mean_precisions * terms.projections).flatten(0, 1)
                gradient[indices] = axis_gradients.T @ self.axes.flatten(0, 1)
                if with_log_sigma:
                    squared_norms = terms.precisions.square() @ terms.squared_projections
                    laplacians = terms.precisions.sum(2, keepdim=True)
                    differences = responsibilities * (laplacians - squared_norms)
                    heat_term[indices] = differences.sum((0, 1))
        # By the heat equation, ∂E / ∂ log σ = σ² (ΔE - |∇E|²).
        log_sigma_derivative = sigma**2 * heat_term if with_log_sigma else None
        return EnergyDerivatives(sigma[:, None] * gradient, log_sigma_derivative)

    def draw_samples(self, count: int, generator: torch.Generator | None) -> Tensor:
        """Draw `count` rows from the mixture without added noise."""
        weights = self.log_weights.flatten().exp()
        gaussians = torch.multinomial(weights, count, replacement=True, generator=generator)
        samples = []
        for chunk in gaussians.split(max(1, MAX_CHUNK_ELEMENTS // self.axes[0].numel())):
            components = chunk // self.size.scale_count
            multipliers = self.multipliers[chunk % self.size.scale_count]
            stds = (self.variances[components] * multipliers[:, None]).sqrt()
            coordinates = stds * draw_normal(stds, generator)
            deviations = (coordinates[:, :, None] * self.axes[components]).sum(1)
            samples.append(self.means[components] + deviations)
        return torch.cat(samples)

    def condition_on(self, fixed_values: Tensor) -> ConditionalMixture:
        """Condition on `fixed_values` (feature_count,), which is NaN for at least one variable."""
        values = fixed_values.cpu().double()
        is_free = values.isnan()
        fixed_count = int((~is_free).sum())
        if fixed_count == 0:
            return ConditionalMixture(self, 0.0)
        means = self.means.cpu().double()
        multipliers = self.multipliers.cpu().double()
        factors = (self.variances.sqrt()[:, :, None] * self.axes).cpu().double()

        # With the fixed variables first, a triangular factor contains the Schur complement's.
        ordered_factors = torch.cat([factors[:, :, ~is_free], factors[:, :, is_free]], 2)
        triangles = torch.linalg.qr(ordered_factors, mode="r").R
        fixed_factors = triangles[:, :fixed_count, :fixed_count]
        deviations = (values - means)[:, None, ~is_free]
        whitened = torch.linalg.solve_triangular(fixed_factors, deviations, upper=True, left=False)
        free_means = means[:, is_free] + (whitened @ triangles[:, :fixed_count, fixed_count:])[:, 0]

        log_determinants = fixed_factors.diagonal(0, 1, 2).abs().log().sum(1, keepdim=True)
        log_normalizers = log_determinants + fixed_count / 2 * (2 * math.pi * multipliers).log()
        log_kernels = -whitened.square().sum(2) / (2 * multipliers)
        log_joint = self.log_weights.cpu().double() + log_kernels - log_normalizers
        log_marginal = log_joint.logsumexp((0, 1))
        free_factors = triangles[:, fixed_count:, fixed_count:]
        mixture = self.from_factors(log_joint - log_marginal, free_means, free_factors, multipliers)
        return ConditionalMixture(mixture.to(self.means), float(log_marginal))


def _compute_responsibilities(log_joint: Tensor) -> Tensor:
    """Normalize `exp(log_joint)` over components and scales, for each row."""
    weights = (log_joint - log_joint.amax((0, 1))).clamp_min(MIN_LOG_RATIO).exp()
    return weights / weights.sum((0, 1))
