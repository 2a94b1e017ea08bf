"""Losses on the gradient of the energy, which do not involve the partition function.

They are local, so they cannot learn the weights of modes separated by regions without data.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.losses.base import Loss
from conca.neural.tensors import (
    EnergyFunction,
    compute_energy_and_gradient,
    draw_normal,
    draw_uniform,
)
from conca.utils.validation import check_integer, check_positive

#: The dimension limit of exact score matching, which needs one backward pass per variable.
MAX_EXACT_DIMENSION = 256


class AntitheticBatch(NamedTuple):
    """Two copies of a batch, and standard normal noise with opposite signs on the two copies."""

    rows: Tensor
    noise: Tensor


def compute_divergence(
    field: Tensor, rows: Tensor, directions: Tensor, *, create_graph: bool
) -> Tensor:
    """Sum vᵀJv over the `directions` v for each row, where J is the Jacobian of `field`."""
    divergence = rows.new_zeros(len(rows))
    if not field.requires_grad:  # The gradient of a linear energy is constant.
        return divergence
    for direction in directions:
        (vector_jacobian_product,) = torch.autograd.grad(
            field,
            rows,
            direction.expand_as(field),
            retain_graph=True,
            create_graph=create_graph,
            materialize_grads=True,
        )
        divergence = divergence + (vector_jacobian_product * direction).sum(1)
    return divergence


def draw_antithetic_noise(rows: Tensor, generator: torch.Generator | None) -> AntitheticBatch:
    """Duplicate `rows`, and draw antithetic noise for them.

    The pairs cancel the term of a denoising loss whose variance diverges as sigma tends to 0.
    """
    noise = draw_normal(rows, generator)
    return AntitheticBatch(rows.repeat(2, 1), torch.cat([noise, -noise]))


def _compute_hyvarinen_loss(energy: EnergyFunction, rows: Tensor, directions: Tensor) -> Tensor:
    """Compute the mean of |∇E|²/2 − ΔE, with ΔE as the sum of curvatures along `directions`."""
    rows = rows.detach().requires_grad_()
    _, gradient = compute_energy_and_gradient(energy, rows, create_graph=True)
    with torch.enable_grad():
        laplacian = compute_divergence(gradient, rows, directions, create_graph=True)
        return (gradient.square().sum() / 2 - laplacian.sum()) / len(rows)


class ScoreMatching(Loss):
    """Exact score matching: the mean of |∇E|²/2 − ΔE, for at most 256 variables.

    Parameters
    ----------
    generator : torch.Generator, optional
        Unused, since this loss is deterministic.

    References
    ----------
    Hyvärinen, "Estimation of non-normalized statistical models by score matching", JMLR, 2005.
    """

    def of_rows(self, energy: EnergyFunction, rows: Tensor) -> Tensor:
        dimension = rows.shape[1]
        if dimension > MAX_EXACT_DIMENSION:
            raise ValueError(
                f"batch has {dimension:,} variables, above the limit of {MAX_EXACT_DIMENSION} "
                "for exact score matching: use SlicedScoreMatching (loss='ssm')"
            )
        basis = torch.eye(dimension, dtype=rows.dtype, device=rows.device)
        return _compute_hyvarinen_loss(energy, rows, basis)


class SlicedScoreMatching(Loss):
    """Score matching with the Laplacian ΔE estimated along random Rademacher directions.

    Parameters
    ----------
    n_slices : int, default=1
        The number of directions per example.
    generator : torch.Generator, optional
        The source of random numbers. The default is PyTorch's global generator.

    References
    ----------
    Song et al., "Sliced score matching", UAI, 2019.
    """

    def __init__(self, n_slices: int = 1, *, generator: torch.Generator | None = None) -> None:
        super().__init__(generator)
        self.n_slices = check_integer("n_slices", n_slices)

    def of_rows(self, energy: EnergyFunction, rows: Tensor) -> Tensor:
        signs = draw_normal(rows, self.generator, self.n_slices, *rows.shape).sign()
        return _compute_hyvarinen_loss(energy, rows, signs / math.sqrt(self.n_slices))


class DenoisingScoreMatching(Loss):
    """Denoising score matching, which learns the data distribution convolved with a Gaussian.

    Parameters
    ----------
    noise : float, default=0.05
        The standard deviation of the Gaussian.
    generator : torch.Generator, optional
        The source of random numbers. The default is PyTorch's global generator.

    References
    ----------
    Vincent, "A connection between score matching and denoising autoencoders", Neural Computation,
    2011.
    """

    def __init__(self, noise: float = 0.05, *, generator: torch.Generator | None = None) -> None:
        super().__init__(generator)
        self.noise = check_positive("noise", noise)

    def of_rows(self, energy: EnergyFunction, rows: Tensor) -> Tensor:
        # Antithetic pairs for a random half of the rows keep the batch size unchanged.
        order = torch.randperm(len(rows), generator=self.generator, device=rows.device)
        batch = draw_antithetic_noise(rows[order[len(rows) // 2 :]], self.generator)
        noisy_rows = batch.rows + self.noise * batch.noise
        _, gradient = compute_energy_and_gradient(energy, noisy_rows, create_graph=True)
        return (gradient * (gradient / 2 - batch.noise / self.noise)).sum() / len(noisy_rows)


class MultiscaleDenoising(Loss):
    """Denoising score matching in which one gradient step removes noise of any scale in a range.

    The energy approaches the squared distance to the data divided by 2 `least`², which suits data
    near a low-dimensional manifold, such as images. Sample from it by annealing.

    Parameters
    ----------
    least : float, default=0.3
        The smallest standard deviation of the noise.
    most : float, default=6.0
        The largest standard deviation of the noise.
    generator : torch.Generator, optional
        The source of random numbers. The default is PyTorch's global generator.

    References
    ----------
    Li, Chen and Sommer, "Learning energy-based models in high-dimensional spaces with multi-scale
    denoising score matching", 2019.
    """

    # Noise at all scales prevents overfitting, so no validation rows are needed.
    supports_validation = False

    def __init__(
        self, least: float = 0.3, most: float = 6.0, *, generator: torch.Generator | None = None
    ) -> None:
        super().__init__(generator)
        self.least = check_positive("least", least)
        self.most = check_positive("most", most)
        if self.most < self.least:
            raise ValueError(f"most={most} must not be below least={least}")

    def of_rows(self, energy: EnergyFunction, rows: Tensor) -> Tensor:
        # The exponent favors large sigmas, which determine the global structure of a sample.
        log_fractions = draw_uniform(rows, self.generator, len(rows), 1) ** 0.7
        sigmas = self.least * (log_fractions * math.log(self.most / self.least)).exp()
        noise = sigmas * draw_normal(rows, self.generator)
        _, gradient = compute_energy_and_gradient(energy, rows + noise, create_graph=True)
        return ((self.least**2 * gradient - noise).square() / sigmas).mean()
