"""Sampling and log Z of a density that is a known proposal times a moderate correction.

Both return None if the importance weights vary too much, and the caller then uses MCMC.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from conca.inference.results import LogZ
from conca.neural.tensors import draw_uniform
from conca.runtime.progress import track_progress


@dataclass(frozen=True)
class ImportanceConfig:
    """Sample sizes and limits. The values are heuristic."""

    batch_size: int = 8192
    log_z_batch_count: int = 4
    #: Limit on the largest weight over the mean, which is the number of proposals per sample.
    max_weight_ratio: float = 100.0
    #: A floor on the standard error of log Z, for the rounding errors of float32 energies.
    min_log_z_stderr: float = 1e-4


CONFIG = ImportanceConfig()


class WeightedStates(NamedTuple):
    """Complete states, and log weights such that the expected weight is Z."""

    states: Tensor
    log_weights: Tensor


#: Draws the given number of independent weighted states.
type Proposal = Callable[[int, torch.Generator], WeightedStates]


def compute_log_mean_weight(log_weights: Tensor) -> Tensor:
    """Return the importance sampling estimate of log Z."""
    return log_weights.logsumexp(0) - math.log(len(log_weights))


def _has_moderate_weights(log_weights: Tensor) -> bool:
    log_ratio = log_weights.max() - compute_log_mean_weight(log_weights)
    return bool(log_ratio <= math.log(CONFIG.max_weight_ratio))


@torch.no_grad()
def estimate_log_z(proposal: Proposal, generator: torch.Generator) -> LogZ | None:
    """Estimate log Z by importance sampling."""
    batches = [proposal(CONFIG.batch_size, generator) for _ in range(CONFIG.log_z_batch_count)]
    log_weights = torch.cat([batch.log_weights for batch in batches]).cpu().double()
    if not _has_moderate_weights(log_weights):
        return None
    log_z = compute_log_mean_weight(log_weights)
    stderr = float((log_weights - log_z).exp().std()) / math.sqrt(len(log_weights))
    return LogZ(float(log_z), stderr=max(stderr, CONFIG.min_log_z_stderr), exact=False)


@torch.no_grad()
def draw_by_rejection(
    proposal: Proposal, sample_count: int, generator: torch.Generator
) -> Tensor | None:
    """Draw independent states by rejection sampling, with the largest weight so far as its bound.

    References
    ----------
    Caffo, Booth and Davison (2002). Empirical supremum rejection sampling.
    """
    batch = proposal(CONFIG.batch_size, generator)
    if not _has_moderate_weights(batch.log_weights):
        return None
    log_bound = batch.log_weights.max()
    accepted = []
    accepted_count = 0
    with track_progress("sampling") as report_progress:
        while True:
            log_uniforms = draw_uniform(batch.log_weights, generator).log()
            accepted.append(batch.states[log_uniforms < batch.log_weights - log_bound])
            accepted_count += len(accepted[-1])
            if accepted_count >= sample_count:
                return torch.cat(accepted)[:sample_count]
            report_progress(accepted_count / sample_count)
            batch = proposal(CONFIG.batch_size, generator)
            log_bound = log_bound.maximum(batch.log_weights.max())
