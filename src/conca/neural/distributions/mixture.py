"""Gaussian and Student's t mixtures, used as proposal, reference and noise distributions."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from conca.neural.distributions.covariance import (
    MAX_DENSE_DIMENSION,
    compute_log_determinant,
    estimate_covariance_factor,
    invert_factor,
    is_diagonal,
    multiply_by_factor,
)
from conca.neural.tensors import as_tensor, draw_normal, draw_uniform, logsumexp_first_axis


@dataclass(frozen=True)
class EMConfig:
    """Settings of expectation maximization. The values are heuristic."""

    #: EM iterations after each split in `Mixture.fit`.
    iterations_per_split: int = 15
    #: Weight, in points, of a component's current mean and covariance in the M-step.
    prior_point_count: float = 4.0
    #: Relative increase of the covariance diagonal, which keeps it positive definite.
    relative_ridge: float = 1e-4


EM_CONFIG = EMConfig()

# A split moves the two means by ±0.8 standard deviations and shrinks the standard deviation by
# 0.4 of itself. That preserves the total variance, since 0.8² + (1 - 0.4)² = 1.
SPLIT_MEAN_SHIFT = 0.8
SPLIT_STD_REDUCTION = 0.4


class Mixture:
    """A mixture of k Gaussian or Student's t distributions in d dimensions.

    Parameters
    ----------
    weights : Tensor of shape (k,)
        Component weights, which are normalized to sum to 1.
    means : Tensor of shape (k, d)
        Component means.
    factors : Tensor of shape (k, d, d) or (k, 1, d)
        A factor F of each covariance FᵀF, or the standard deviations of a diagonal covariance.
    freedom : int, default=0
        An even number of degrees of freedom for Student's t components, or 0 for Gaussians.
    """

    def __init__(self, weights: Tensor, means: Tensor, factors: Tensor, freedom: int = 0) -> None:
        self.weights = weights / weights.sum()
        self.means = means
        self.factors = factors
        self.freedom = freedom
        self._whitening_matrices = invert_factor(factors).mT.contiguous()
        log_constant = compute_log_density_constant(means.shape[1], freedom)
        log_coefficients = self.weights.log() - compute_log_determinant(factors) + log_constant
        self._log_coefficients = log_coefficients[:, None]
        self._cumulative_weights = self.weights.cumsum(0)[:-1]

    def __len__(self) -> int:
        return len(self.weights)

    @classmethod
    def fit(cls, data: ArrayLike | Tensor, n_components: int = 1) -> Self:
        """Fit a Gaussian mixture by component splitting and expectation maximization (EM).

        Parameters
        ----------
        data : array-like or Tensor of shape (n, ...)
            The examples, each of which is flattened to d variables.
        n_components : int, default=1
            The maximum number of components. The Bayesian information criterion selects the
            actual number. Above 128 variables, the result has one diagonal component.

        Returns
        -------
        Mixture
            The fitted mixture, on the device of `data` and in at least float32.
        """
        points = as_tensor("data", data).detach().flatten(1)
        points = points.to(torch.promote_types(points.dtype, torch.float32))
        point_count, dimension = points.shape
        mean = points.mean(0, keepdim=True)
        stds = (points - mean).square().mean(0, keepdim=True).sqrt()
        _check_column_stds(stds[0])

        factor = stds
        if 1 < dimension <= MAX_DENSE_DIMENSION:
            # With few points, the smallest sample eigenvalues are biased towards zero.
            ridge = torch.diag(stds[0]) * dimension / math.sqrt(point_count)
            factor = estimate_covariance_factor(torch.cat([points - mean, ridge]))
        mixture = cls(mean.new_ones(1), mean, factor[None])
        candidates = [mixture]
        while len(mixture) < n_components and dimension <= MAX_DENSE_DIMENSION:
            component_count = min(n_components, len(mixture) + 1 + len(mixture) // 4)
            mixture = mixture.split(stds, component_count)
            mixture = mixture.refitted(points, None, EM_CONFIG.iterations_per_split)
            candidates.append(mixture)
        return min(candidates, key=lambda candidate: candidate._compute_bic(points))

    def _compute_bic(self, points: Tensor) -> float:
        point_count, dimension = points.shape
        parameter_count = len(self) * (dimension + 1) * (dimension + 2) / 2
        return parameter_count * math.log(point_count) - 2 * float(self.log_prob(points).sum())

    def log_joint(self, points: Tensor) -> Tensor:
        """Compute log(weight × density) of each component at each point.

        Parameters
        ----------
        points : Tensor of shape (n, d)

        Returns
        -------
        Tensor of shape (k, n)
        """
        # Points are on the last axis, so that SIMD lanes are full even for small d.
        deviations = points.T.contiguous() - self.means[:, :, None]
        if is_diagonal(self.factors):
            whitened = deviations * self._whitening_matrices
        else:
            whitened = self._whitening_matrices @ deviations
        dimension = whitened.shape[1]
        squared_norms = whitened[:, 0].square() if dimension == 1 else whitened.square().sum(1)
        if not self.freedom:
            return torch.add(self._log_coefficients, squared_norms, alpha=-0.5)
        log_kernel = (squared_norms / self.freedom + 1).log()
        return torch.add(self._log_coefficients, log_kernel, alpha=-(self.freedom + dimension) / 2)

    def log_prob(self, points: Tensor) -> Tensor:
        """Compute the log density at each point.

        Parameters
        ----------
        points : Tensor of shape (n, ...)
            Points with d elements each.

        Returns
        -------
        Tensor of shape (n,)
        """
        return logsumexp_first_axis(self.log_joint(points.flatten(1)))

    def draw(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """Draw independent samples.

        Parameters
        ----------
        n : int
            The number of samples.
        generator : torch.Generator, optional
            The source of random numbers. The default is PyTorch's global generator.

        Returns
        -------
        Tensor of shape (n, d)
        """
        noise = self._draw_standard_noise(n, generator)
        if len(self) == 1:
            return multiply_by_factor(noise, self.factors[0]) + self.means
        components = torch.bucketize(draw_uniform(noise, generator, n), self._cumulative_weights)
        if is_diagonal(self.factors):
            deviations = noise * self.factors[:, 0].index_select(0, components)
        else:
            # One matrix product applies all k factors; row i * k + j belongs to component j.
            products = (noise @ self.factors.transpose(0, 1).flatten(1)).view(-1, noise.shape[1])
            row_offsets = torch.arange(0, len(products), len(self), device=products.device)
            deviations = products.index_select(0, row_offsets + components)
        return deviations + self.means.index_select(0, components)

    def _draw_standard_noise(self, count: int, generator: torch.Generator | None) -> Tensor:
        """Draw `count` standard normal or standard multivariate t vectors."""
        noise = draw_normal(self.means, generator, count, self.means.shape[1])
        if self.freedom:
            # -2 log of a product of m uniform variables is chi-squared with 2m degrees of freedom.
            product = draw_uniform(noise, generator, self.freedom // 2, count, 1).prod(0)
            chi_squared = -2 * product.clamp_(1e-37, 1 - 1e-7).log_()
            noise *= (self.freedom / chi_squared).sqrt_()
        return noise

    def widened(self, factor: float, freedom: int = 0) -> Self:
        """Scale the standard deviations of all components.

        Parameters
        ----------
        factor : float
            The multiplier of each covariance factor.
        freedom : int, default=0
            The degrees of freedom of the result, or 0 for Gaussians.

        Returns
        -------
        Mixture
            A new mixture with the same weights and means.
        """
        return type(self)(self.weights, self.means, self.factors * factor, freedom)

    def joined(self, other: Mixture, share: float) -> Self:
        """Combine the components of two mixtures.

        Parameters
        ----------
        other : Mixture
            A mixture in the same dimension.
        share : float
            The total weight of the components of `other`, between 0 and 1.

        Returns
        -------
        Mixture
            A new Gaussian mixture.
        """
        return type(self)(
            torch.cat([self.weights * (1 - share), other.weights * share]),
            torch.cat([self.means, other.means]),
            torch.cat([self.factors, other.factors]),
        )

    def split(self, metric: Tensor, most: int) -> Self:
        """Split components in two along their principal axis, preserving mean and covariance.

        Components with the largest product of weight and axis length are split first.

        Parameters
        ----------
        metric : Tensor of shape (d, d) or (1, d)
            The covariance factor in whose whitened coordinates axis lengths are measured.
        most : int
            The maximum number of components of the result.

        Returns
        -------
        Mixture
            A new Gaussian mixture.
        """
        whitened_factors = multiply_by_factor(self.factors, invert_factor(metric))
        _, axis_lengths, directions = torch.linalg.svd(whitened_factors.mT)
        priorities = self.weights * axis_lengths[:, 0]
        selected = priorities.argsort(descending=True)[: most - len(self)]
        principal_directions = directions[selected, :1]
        principal_axes = principal_directions @ self.factors[selected]

        weights = self.weights.clone()
        weights[selected] /= 2
        means = self.means.clone()
        means[selected] += SPLIT_MEAN_SHIFT * principal_axes[:, 0]
        mirrored_means = means[selected] - 2 * SPLIT_MEAN_SHIFT * principal_axes[:, 0]
        factors = self.factors.clone()
        factors[selected] -= SPLIT_STD_REDUCTION * principal_directions.mT @ principal_axes
        return type(self)(
            torch.cat([weights, weights[selected]]),
            torch.cat([means, mirrored_means]),
            torch.cat([factors, factors[selected]]),
        )

    def refitted(self, points: Tensor, weights: Tensor | None, rounds: int) -> Self:
        """Run EM on weighted points. A component without points keeps its mean and covariance.

        Parameters
        ----------
        points : Tensor of shape (n, d)
        weights : Tensor of shape (n,) or None
            The relative weights of the points. None gives equal weights.
        rounds : int
            The number of EM iterations.

        Returns
        -------
        Mixture
            A new Gaussian mixture with the same number of components.
        """
        if weights is None:
            weights = points.new_ones(len(points))
        # The weights sum to their effective sample size, the unit of `prior_point_count`.
        weights = weights * (weights.sum() / weights.square().sum())
        transposed_points = points.T.contiguous()
        mixture = self
        for _ in range(rounds):
            responsibilities = mixture._run_e_step(points, weights)
            mixture = mixture._run_m_step(transposed_points, responsibilities)
        return mixture

    def _run_e_step(self, points: Tensor, weights: Tensor) -> Tensor:
        """Compute responsibilities of shape (k, n), whose columns sum to `weights`."""
        log_joint = self.log_joint(points)
        responsibilities = (log_joint - log_joint.amax(0)).clamp_min_(-40).exp_()
        responsibilities *= weights / responsibilities.sum(0)
        return responsibilities

    def _run_m_step(self, transposed_points: Tensor, responsibilities: Tensor) -> Self:
        """Update each component in its whitened coordinates, which are well conditioned."""
        dimension = len(transposed_points)
        identity = torch.eye(
            dimension, dtype=transposed_points.dtype, device=transposed_points.device
        )
        prior_count = EM_CONFIG.prior_point_count
        point_counts = responsibilities.sum(1)
        total_counts = (point_counts + prior_count)[:, None, None]

        whitened = self._whitening_matrices @ (transposed_points - self.means[:, :, None])
        weighted = whitened * responsibilities[:, None]
        mean_shifts = weighted.sum(2, keepdim=True) / total_counts
        second_moments = (weighted @ whitened.mT + prior_count * identity) / total_counts
        covariances = second_moments - mean_shifts @ mean_shifts.mT
        covariances = covariances + EM_CONFIG.relative_ridge * identity * covariances

        means = self.means + (mean_shifts.mT @ self.factors)[:, 0]
        factors = torch.linalg.cholesky(covariances, upper=True) @ self.factors
        if dimension == 1:
            factors = factors.abs()
        return type(self)(point_counts + 1, means, factors)


def compute_log_density_constant(dimension: int, degrees_of_freedom: int) -> float:
    """Compute the log density at the mean of a standard t, or of a standard normal for 0."""
    if not degrees_of_freedom:
        return -dimension / 2 * math.log(2 * math.pi)
    half_degrees = degrees_of_freedom / 2
    log_gamma_ratio = math.lgamma(half_degrees + dimension / 2) - math.lgamma(half_degrees)
    return -dimension / 2 * math.log(math.pi * degrees_of_freedom) + log_gamma_ratio


def _check_column_stds(stds: Tensor) -> None:
    is_valid = stds > 0
    if not is_valid.all():
        column = int((~is_valid).nonzero()[0])
        raise ValueError(
            f"column {column} of data has standard deviation {float(stds[column])}, expected a "
            "positive value: remove non-finite values, and add noise to constant columns"
        )
