"""Grouping of local minima into modes, and initialization of chains within each mode."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.inference.lbfgs import Minima
from conca.neural.tensors import EnergyFunction, draw_normal

#: Relative positions on the segment between two minima at which the barrier is evaluated.
BARRIER_PROBE_POSITIONS = (0.12, 0.31, 0.5, 0.69, 0.88)

#: Successive multipliers of an initial offset whose energy is too high; 0 resets it to the minimum.
OFFSET_SHRINK_FACTORS = (0.4,) * 8 + (0.0,)


class ModeSelection(NamedTuple):
    """The lowest minimum of each mode, and whether further modes probably exist."""

    modes: Minima
    has_missed_modes: bool


def select_modes(
    energy: EnergyFunction, minima: Minima, max_mode_count: int, min_barrier: float
) -> ModeSelection:
    """Keep the first of each group of `minima` that no barrier above `min_barrier` separates."""
    states, energies = minima
    probe_positions = states.new_tensor(BARRIER_PROBE_POSITIONS)[:, None, None]
    remaining_indices = torch.arange(len(states), device=states.device)
    mode_indices: list[Tensor] = []
    singleton_count = 0
    while len(states) and len(mode_indices) < max_mode_count:
        mode_indices.append(remaining_indices[0])
        barrier_energies = energy(torch.lerp(states[0], states, probe_positions)).amax(0)
        # The negated comparison also treats a NaN energy as a barrier.
        is_separated = ~(barrier_energies <= energies + min_barrier + 1e-6 * energies.abs())
        is_separated[0] = False
        if int(is_separated.sum()) == len(states) - 1:
            singleton_count += 1
        states = states[is_separated]
        energies = energies[is_separated]
        remaining_indices = remaining_indices[is_separated]

    # By the Good-Turing estimate, many modes that were found once imply many that were not found.
    has_many_singletons = singleton_count > max(2, len(mode_indices) / 4)
    selected = torch.stack(mode_indices)
    modes = Minima(minima.states[selected], minima.energies[selected])
    return ModeSelection(modes, has_missed_modes=len(states) > 0 or has_many_singletons)


def draw_mode_ensembles(
    energy: EnergyFunction,
    modes: Tensor,
    scales: Tensor,
    chain_count: int,
    generator: torch.Generator,
) -> Tensor:
    """Perturb each row of `modes` by Gaussian noise, giving shape (modes, chains, variables)."""
    mode_count, dimension = modes.shape
    offsets = scales * draw_normal(modes, generator, mode_count, chain_count, dimension)
    return shrink_offsets(energy, modes, offsets, energy(modes)[:, None] + 2 + dimension)


def shrink_offsets(
    energy: EnergyFunction, centers: Tensor, offsets: Tensor, max_energies: Tensor
) -> Tensor:
    """Add `offsets` to the rows of `centers`, shrinking them until no energy is too high.

    A chain that starts where the gradient is very large would reject every proposal.
    """
    for shrink_factor in OFFSET_SHRINK_FACTORS:
        is_too_high = ~(energy(centers[:, None] + offsets) <= max_energies)
        if not is_too_high.any():
            break
        offsets = torch.where(is_too_high[..., None], shrink_factor * offsets, offsets)
    return centers[:, None] + offsets


def find_noise_scales(energy: EnergyFunction, modes: Tensor, generator: torch.Generator) -> Tensor:
    """Find the largest power of 3 at which the energy increases by less than dimension / 4.

    The smallest increase over four random directions counts. The result has shape
    (modes, 1, variables), and is never below the rounding error.
    """
    directions = draw_normal(modes, generator, len(modes), 4, modes.shape[1])
    candidate_scales = 3.0 ** torch.arange(-18, 15).to(modes)
    probes = modes[:, None, None] + candidate_scales[:, None, None] * directions[:, None]
    increases = (energy(probes) - energy(modes)[:, None, None]).nan_to_num(nan=math.inf)
    is_admissible = increases.amin(2) < modes.shape[1] / 4
    leading_admissible_counts = is_admissible.cumprod(1).sum(1)
    scales = candidate_scales[(leading_admissible_counts - 1).clamp_min(0), None, None]
    return scales.maximum(4 * torch.finfo(scales.dtype).eps * modes.abs()[:, None])
