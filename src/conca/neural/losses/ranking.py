"""Losses that rank the energy of an observed target below the energies of negative samples.

Each function returns one loss per row of its batch.

References
----------
LeCun et al., "A tutorial on energy-based learning", 2006. Van den Oord, Li and Vinyals,
"Representation learning with contrastive predictive coding", 2018.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

#: The energy margin of the hinge loss. It only sets the scale of the learned energy.
HINGE_MARGIN = 1.0


class ContrastiveBatch(NamedTuple):
    """Tensors of shape (inputs, 1 + negatives), with the observed target in column 0."""

    energies: Tensor
    #: The log density of each target under the distribution of the negative samples.
    log_proposal_density: Tensor
    #: A mask of the targets that count as incorrect. An input may have several correct targets.
    is_negative: Tensor


def compute_energy_loss(batch: ContrastiveBatch) -> Tensor:
    """Return the energy of the observed target, which lets a flexible network collapse."""
    return batch.energies[:, 0]


def compute_hinge_loss(batch: ContrastiveBatch, margin: float = HINGE_MARGIN) -> Tensor:
    """Penalize the lowest-energy negative unless it is `margin` above the observed target."""
    min_negative_energies = batch.energies.masked_fill(~batch.is_negative, math.inf).amin(1)
    return (margin + batch.energies[:, 0] - min_negative_energies).relu()


def compute_perceptron_loss(batch: ContrastiveBatch) -> Tensor:
    """Compute the hinge loss with zero margin, plus a penalty that excludes a constant energy.

    The penalty is zero once the mean energy gap of the negatives reaches half of `HINGE_MARGIN`.
    """
    energy_gaps = (batch.energies - batch.energies[:, :1]).clamp_max(HINGE_MARGIN)
    negative_count = batch.is_negative.sum().clamp_min(1)
    mean_gap = energy_gaps.where(batch.is_negative, 0.0).sum() / negative_count
    return compute_hinge_loss(batch, margin=0.0) + (HINGE_MARGIN / 2 - mean_gap).relu()


def compute_negative_log_likelihood(batch: ContrastiveBatch) -> Tensor:
    """Compute E + log Z, with Z estimated from the negatives by importance sampling."""
    log_weights = -(batch.energies + batch.log_proposal_density)[:, 1:]
    return batch.energies[:, 0] + log_weights.logsumexp(1) - math.log(log_weights.shape[1])


def compute_info_nce_loss(batch: ContrastiveBatch) -> Tensor:
    """Compute the cross-entropy of identifying the observed target among all columns."""
    return -(-batch.energies - batch.log_proposal_density).log_softmax(1)[:, 0]


RANKING_LOSSES: dict[str, Callable[[ContrastiveBatch], Tensor]] = {
    "energy": compute_energy_loss,
    "perceptron": compute_perceptron_loss,
    "hinge": compute_hinge_loss,
    "nll": compute_negative_log_likelihood,
    "infonce": compute_info_nce_loss,
}
