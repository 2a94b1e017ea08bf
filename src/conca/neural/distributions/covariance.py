"""Operations on covariance factors.

A factor F with shape (..., d, d) represents the covariance FᵀF. A factor with shape (..., 1, d)
represents the diagonal matrix F with those entries.
"""

import math

import torch
from torch import Tensor

#: Dimension above which covariance factors are diagonal.
MAX_DENSE_DIMENSION = 128


def is_diagonal(factor: Tensor) -> bool:
    """Return whether `factor` is stored as its diagonal."""
    return factor.shape[-2] == 1


def multiply_by_factor(rows: Tensor, factor: Tensor) -> Tensor:
    """Compute rows · F, which maps standard normal rows to rows with covariance FᵀF."""
    return rows * factor if is_diagonal(factor) else rows @ factor


def multiply_by_transposed_factor(rows: Tensor, factor: Tensor) -> Tensor:
    """Compute rows · Fᵀ, which maps gradients to the whitened coordinates."""
    return rows * factor if is_diagonal(factor) else rows @ factor.mT


def invert_factor(factor: Tensor) -> Tensor:
    """Compute F⁻¹, in the same storage format as `factor`."""
    return 1 / factor if is_diagonal(factor) else torch.linalg.inv(factor)


def compute_log_determinant(factor: Tensor) -> Tensor:
    """Compute log |det F|, which is half the log determinant of the covariance."""
    if is_diagonal(factor):
        return factor.log().sum((-2, -1))
    return torch.linalg.slogdet(factor).logabsdet


def estimate_covariance_factor(deviations: Tensor) -> Tensor:
    """Factorize the mean outer product of `deviations`, with shape (..., rows, d)."""
    row_count, dimension = deviations.shape[-2:]
    stds = deviations.square().mean(-2, keepdim=True).sqrt().clamp_min(1e-18)
    if dimension == 1 or dimension > MAX_DENSE_DIMENSION:
        return stds
    ridge = torch.diag_embed(stds.squeeze(-2)) * (10 * torch.finfo(deviations.dtype).eps)
    # QR avoids forming the covariance, which would square the condition number.
    augmented = torch.cat([deviations / math.sqrt(row_count), ridge], -2)
    return torch.linalg.qr(augmented, mode="r").R
