"""Sampling from a denoiser over a decreasing sequence of noise levels.

References
----------
Lu et al., "DPM-Solver++: Fast solver for guided sampling of diffusion probabilistic models", 2022.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from conca.neural.tensors import draw_normal
from conca.runtime.progress import track_progress

#: Maps noisy states and the standard deviation of their noise to estimates of the clean states.
Denoiser = Callable[[Tensor, float], Tensor]


@dataclass(frozen=True)
class AnnealingSchedule:
    """The noise levels of annealed sampling, and the update between them."""

    #: Standard deviations of the noise, in decreasing order.
    sigmas: Sequence[float]
    #: The fraction of the noise amplitude that a step retains; fresh noise replaces the remainder.
    #: 1 integrates the probability-flow ODE, and smaller values give Langevin steps.
    retained_noise: float = 0.6
    #: The multiple of the last change of the denoised estimate that is added to it. On geometric
    #: `sigmas`, 0.5 gives the second-order DPM-Solver++.
    extrapolation: float = 0.0


def run_annealed_sampling(
    denoise: Denoiser,
    initial_estimate: Tensor,
    schedule: AnnealingSchedule,
    fixed_values: Tensor,
    generator: torch.Generator,
) -> Iterator[Tensor]:
    """Yield the denoised estimate at each noise level. `fixed_values` is NaN where free."""
    is_free = fixed_values.isnan()
    retained_noise = schedule.retained_noise
    noise = draw_normal(initial_estimate, generator)
    center = torch.where(is_free, initial_estimate, fixed_values)
    previous_estimate = None
    for sigma in schedule.sigmas:
        states = torch.add(center, noise, alpha=sigma)
        estimate = torch.where(is_free, denoise(states, sigma), fixed_values)
        yield estimate
        if previous_estimate is None:
            center = estimate
        else:
            center = estimate.lerp(previous_estimate, -schedule.extrapolation)
        previous_estimate = estimate
        noise = (states - center) * (retained_noise / sigma)
        if retained_noise < 1:
            noise.add_(draw_normal(estimate, generator), alpha=math.sqrt(1 - retained_noise**2))


def generate_samples(
    denoise: Denoiser,
    draw_initial: Callable[[int], Tensor],
    schedule: AnnealingSchedule,
    fixed_values: Tensor,
    generator: torch.Generator,
    *,
    sample_count: int,
    chunk_size: int,
) -> Tensor:
    """Run annealed sampling on `chunk_size` rows at a time, and report its progress.

    `draw_initial(count)` returns the initial estimates of a chunk. The result contains the
    `sample_count` final estimates, in the units of `denoise`.
    """
    chunks = []
    with torch.no_grad(), track_progress("sampling") as report_progress:
        for completed_count in range(0, sample_count, chunk_size):
            initial_estimate = draw_initial(min(chunk_size, sample_count - completed_count))
            estimates = run_annealed_sampling(
                denoise, initial_estimate, schedule, fixed_values, generator
            )
            for level_index, estimate in enumerate(estimates):
                partial_count = len(estimate) * level_index / len(schedule.sigmas)
                report_progress((completed_count + partial_count) / sample_count)
            chunks.append(estimate)
    return torch.cat(chunks)
