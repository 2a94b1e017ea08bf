"""Regularizers against representation collapse, and statistics that detect it.

An encoder that maps every input to one embedding has no prediction error, and no information.
"""

import torch
from torch import Tensor, nn

from conca.neural.stored_names import stored_as

#: Added to the diagonal of a covariance before its Cholesky factorization.
COVARIANCE_RIDGE = 1e-3
#: The running covariance spans about this many of the latest steps.
RUNNING_COVARIANCE_STEPS = 20


class CollapseWarning(UserWarning):
    """Training ended with nearly the same embedding for every input."""


def compute_covariance(embeddings: Tensor) -> Tensor:
    """Return the float32 covariance of the rows of `embeddings`."""
    centered = embeddings.float() - embeddings.float().mean(0)
    return centered.T @ centered / len(centered)


def compute_rms_std(covariance: Tensor) -> Tensor:
    """Return the root mean square of the standard deviations of the coordinates."""
    return covariance.diagonal().mean().sqrt()


def compute_effective_rank(covariance: Tensor) -> Tensor:
    """Return the participation ratio of the eigenvalues, from 1 to the embedding size."""
    normalized = covariance / covariance.diagonal().sum().clamp_min(1e-30)
    return 1 / normalized.square().sum().clamp_min(1 / len(normalized))


@stored_as("Monitor", embedding_stds="spreads")
class CollapseMonitor(nn.Module):
    """Records `compute_rms_std` at each step, in a buffer, so that checkpoints contain it."""

    embedding_stds: Tensor

    def __init__(self, step_count: int) -> None:
        super().__init__()
        self.register_buffer("embedding_stds", torch.zeros(step_count))

    def record_batch(self, step: int, embeddings: Tensor, running_covariance: Tensor) -> None:
        """Record the `embeddings` of `step`, and update `running_covariance` in place."""
        covariance = compute_covariance(embeddings.detach())
        self.embedding_stds[step] = compute_rms_std(covariance)
        early_weight = RUNNING_COVARIANCE_STEPS / (step + RUNNING_COVARIANCE_STEPS)
        running_covariance.lerp_(covariance, max(1 / RUNNING_COVARIANCE_STEPS, early_weight))


def compute_uniformity_loss(embeddings: Tensor, beta: float) -> Tensor:
    """Return the mean log Gaussian kernel between points on a sphere (Wang and Isola, 2020).

    `embeddings` has shape (..., batch_size, embedding_size), and each has a mean square of 1.
    `beta` is the inverse temperature of the kernel.
    """
    batch_size, embedding_size = embeddings.shape[-2:]
    kernel = (embeddings @ embeddings.mT * (beta / embedding_size) - beta).exp()
    off_diagonal_sums = kernel.sum(-1) - kernel.diagonal(0, -2, -1)
    return (off_diagonal_sums / (batch_size - 1)).log().mean()


def compute_log_det_penalty(embeddings: Tensor) -> Tensor:
    """Return the negative log-determinant of the covariance of `embeddings`, per coordinate."""
    identity = torch.eye(embeddings.shape[1], device=embeddings.device)
    covariance = compute_covariance(embeddings) + COVARIANCE_RIDGE * identity
    return -2 * torch.linalg.cholesky_ex(covariance).L.diagonal().log().mean()
