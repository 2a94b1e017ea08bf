"""The search for the distinct local minima of a numeric target's energy, for a batch of inputs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.conditional.pair_energy import NumericEnergy, TargetEnergyFunction
from conca.neural.inference.lbfgs import BatchedLBFGS
from conca.neural.networks.conditional import COMPONENT_COUNT


@dataclass(frozen=True)
class ModeSearchConfig:
    """Constants of the search. The values are heuristic, and lengths are standardized."""

    #: Starts that cover the range of the targets, besides the means of the proposal network.
    stratified_start_count: int = 8
    max_iterations: int = 25
    initial_step: float = 0.03
    tolerance: float = 1e-5
    #: The energy barrier that separates two minima: this value, or less for a shallow energy.
    barrier_height: float = 1.0
    #: Minima further than this above the lowest are discarded: less for a shallow energy.
    max_energy_gap: float = 5.0
    #: Positions on the segment between two minima at which the barrier is measured.
    segment_fractions: tuple[float, ...] = (0.25, 0.5, 0.75)


CONFIG = ModeSearchConfig()
START_COUNT = COMPONENT_COUNT + CONFIG.stratified_start_count


class Minima(NamedTuple):
    """For each of n inputs, m local minima (n, m, ...) and their energies (n, m)."""

    targets: Tensor
    energies: Tensor


def create_start_rows(module: NumericEnergy, standardized: Tensor) -> Tensor:
    """Return standardized initial targets of shape (n, START_COUNT, target_size)."""
    # Every input gets the same Latin hypercube, so a result does not depend on the other rows.
    count = CONFIG.stratified_start_count
    generator = torch.Generator().manual_seed(0)
    strata = torch.rand(count, module.target_size, generator=generator, device="cpu").argsort(0)
    minimum = module.target_standardizer.minimum.flatten()
    maximum = module.target_standardizer.maximum.flatten()
    stratified_rows = minimum.lerp(maximum, (strata.to(minimum) + 0.5) / count).to(standardized)
    means = module.predict_modes(standardized)
    return torch.cat([means, stratified_rows.expand(len(means), -1, -1)], 1)


def find_minima(module: NumericEnergy, inputs: Tensor, count: int) -> Minima:
    """Return the `count` lowest distinct minima, padded with NaN targets of infinite energy."""
    standardized = module.standardize_inputs(inputs)
    compute_energies = module.build_energy_function(standardized)
    starts = create_start_rows(module, standardized)
    rows, energies = _minimize_locally(compute_energies, starts)

    # Only likelihood losses fix the scale of the energy, so the thresholds adapt to its range.
    min_energies = energies.amin(1, keepdim=True)
    stratified_energies = compute_energies(starts[:, -CONFIG.stratified_start_count :])
    energy_ranges = (stratified_energies.quantile(0.75, 1, keepdim=True) - min_energies).relu()
    barrier_heights = (energy_ranges / 10).clamp_max(CONFIG.barrier_height)
    max_gaps = (energy_ranges / 2).clamp_max(CONFIG.max_energy_gap)
    energies = energies.masked_fill(energies > min_energies + max_gaps, math.inf)

    distinct = _select_distinct(compute_energies, Minima(rows, energies), barrier_heights, count)
    return Minima(module.from_target_rows(distinct.targets), distinct.energies)


def _minimize_locally(compute_energies: TargetEnergyFunction, starts: Tensor) -> Minima:
    optimizer = BatchedLBFGS(
        lambda rows: compute_energies(rows.view_as(starts)).flatten(),
        starts.flatten(0, 1),
        starts.new_full((1, 1), CONFIG.initial_step),
        tolerance=CONFIG.tolerance,
    )
    for _ in optimizer.run_iterations(CONFIG.max_iterations, converged_fraction=1.0):
        pass
    position = optimizer.position
    return Minima(position.states.view_as(starts), position.energies.view(len(starts), -1))


def _select_distinct(
    compute_energies: TargetEnergyFunction, minima: Minima, barrier_heights: Tensor, count: int
) -> Minima:
    """Repeatedly select the lowest minimum, and discard those that no barrier separates from it."""
    rows, energies = minima
    input_indices = torch.arange(len(rows), device=rows.device)
    selected_rows = []
    selected_energies = []
    for rank in range(count):
        best_energies, best_indices = energies.min(1)
        best_rows = rows[input_indices, best_indices]
        selected_rows.append(best_rows.masked_fill(best_energies.isinf()[:, None], math.nan))
        selected_energies.append(best_energies)
        if rank == count - 1:
            break
        segment_energies = [
            compute_energies(rows.lerp(best_rows[:, None], fraction))
            for fraction in CONFIG.segment_fractions
        ]
        is_duplicate = torch.stack(segment_energies).amax(0) <= energies + barrier_heights
        energies = energies.masked_fill(is_duplicate, math.inf)
        energies[input_indices, best_indices] = math.inf
    return Minima(torch.stack(selected_rows, 1), torch.stack(selected_energies, 1))
