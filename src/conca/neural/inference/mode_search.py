"""The modes of a target, by L-BFGS from random starts."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.inference.ensemble_adaptation import choose_ensemble_size
from conca.neural.inference.latent_energy import LatentEnergy
from conca.neural.inference.lbfgs import BatchedLBFGS, Minima
from conca.neural.inference.modes import ModeSelection, select_modes
from conca.neural.inference.potential import Starts
from conca.neural.tensors import draw_normal, draw_uniform


@dataclass(frozen=True)
class ModeSearchConfig:
    """Heuristic settings of the mode search, with costs in estimated seconds."""

    #: The target cost of one evaluation of the starts.
    batch_cost: float = 2e-3
    #: The cost limit of one gradient of all ensembles, which bounds the number of modes.
    ensemble_gradient_cost: float = 0.02
    max_mode_count: int = 32
    #: Two minima with a lower energy barrier between them belong to one mode.
    min_barrier: float = 0.5
    #: The predicted energy decrease below which an L-BFGS step is negligible.
    minimization_tolerance: float = 2e-3
    #: The fraction of converged starts that makes the unconverged ones dispensable.
    sufficient_converged_fraction: float = 0.7
    #: The same in high dimension, where the slowest starts may be alone in an ill-conditioned mode.
    high_dimensional_converged_fraction: float = 0.98
    max_low_dimension: int = 4
    #: HMC continues the descent, so L-BFGS only has to identify the basins.
    max_iterations: int = 120
    history_length: int = 5
    #: The iterations between two tests of whether all starts are already in known basins.
    iterations_per_check: int = 20
    #: The same once `min_early_check_fraction` of the starts have converged.
    iterations_per_early_check: int = 5
    min_early_check_fraction: float = 0.4
    #: The cost and size limits of the probes for further basins, and the starts that they give.
    probe_cost: float = 0.01
    max_probe_count: int = 2**15
    max_probe_start_count: int = 32
    max_probe_round_count: int = 3
    #: The elements of the probes in one evaluation, whose tensors should fit in the CPU cache.
    probe_chunk_size: int = 2**15
    #: Above this dimension, probes run only if the starts have found several modes.
    max_probe_dimension: int = 10
    #: A probe is in a known basin if its descent direction has a larger cosine with that to a mode.
    max_probe_cosine: float = 0.9


MODE_SEARCH_CONFIG = ModeSearchConfig()


class ModeSearchResult(NamedTuple):
    #: The lowest minimum of each mode, in order of increasing energy.
    modes: Tensor
    #: All minima with a non-negligible probability, including those of omitted modes.
    minima: Tensor
    has_missed_modes: bool
    has_diverged_starts: bool


def find_modes(
    energy: LatentEnergy, max_cost: float, generator: torch.Generator
) -> ModeSearchResult:
    """Minimize `energy` from random starts, and group the minima into modes."""
    config = MODE_SEARCH_CONFIG
    start_count = int(min(256, max(32, config.batch_cost / energy.cost.per_row)))
    starts = energy.potential.draw_starts(start_count, generator)
    optimizer = _run_descents(energy, starts, config.max_iterations, max_cost)
    has_few_converged = bool(optimizer.converged_fraction < config.sufficient_converged_fraction)
    is_high_dimensional = energy.potential.dimension > config.max_low_dimension
    minima = optimizer.get_minima(include_unconverged=has_few_converged or is_high_dimensional)
    minima = _select_probable_minima(minima)
    selection = _group_minima(energy, minima)

    dimension = energy.potential.dimension
    # One wide basin can attract every start, so a single mode does not rule out others.
    has_several_modes = len(selection.modes.states) > 1
    may_have_modes = has_several_modes or dimension <= config.max_probe_dimension
    is_complete = not (selection.has_missed_modes or (has_few_converged and has_several_modes))
    # In up to two variables, the starts and the refinement of the reference cover the region.
    should_probe = may_have_modes and is_complete and dimension > 2
    for _ in range(config.max_probe_round_count if should_probe else 0):
        modes = selection.modes.states
        further_minima = _find_further_minima(energy, modes, max_cost, generator)
        if further_minima is None:
            break
        states = torch.cat([minima.states, further_minima.states])
        energies, order = torch.cat([minima.energies, further_minima.energies]).sort()
        minima = _select_probable_minima(Minima(states[order], energies))
        selection = _group_minima(energy, minima)
        # The probes in a large new basin can displace those in a small one, so probe again.
        if selection.has_missed_modes or len(selection.modes.states) <= len(modes):
            break
    return ModeSearchResult(
        modes=selection.modes.states,
        minima=minima.states,
        has_missed_modes=selection.has_missed_modes,
        has_diverged_starts=bool(optimizer.is_diverged.any()),
    )


def _run_descents(
    energy: LatentEnergy, starts: Starts, max_iterations: int, max_cost: float
) -> BatchedLBFGS:
    config = MODE_SEARCH_CONFIG
    transform = energy.potential.bounds_transform
    optimizer = BatchedLBFGS(
        energy,
        *starts,
        config.minimization_tolerance,
        config.history_length,
        is_out_of_range=None if transform is None else transform.is_near_overflow,
    )
    affordable_iterations = max_cost / energy.cost.estimate_gradient_cost(len(starts.states))
    if energy.potential.dimension <= config.max_low_dimension:
        converged_fraction = config.sufficient_converged_fraction
    else:
        converged_fraction = config.high_dimensional_converged_fraction
    max_iterations = int(min(max_iterations, affordable_iterations))
    for iteration, _ in enumerate(optimizer.run_iterations(max_iterations, converged_fraction), 1):
        if _is_check_due(iteration, optimizer) and _is_single_basin(energy, optimizer):
            break
    return optimizer


def _is_check_due(iteration: int, optimizer: BatchedLBFGS) -> bool:
    config = MODE_SEARCH_CONFIG
    if iteration % config.iterations_per_check == 0:
        return True
    if iteration % config.iterations_per_early_check != 0:
        return False
    return bool(optimizer.converged_fraction >= config.min_early_check_fraction)


def _is_single_basin(energy: LatentEnergy, optimizer: BatchedLBFGS) -> bool:
    """Return whether no barrier separates any iterate from the lowest, and that one has slowed."""
    states, energies, gradient = optimizer.position
    order = energies.argsort()[: int(energies.isfinite().sum())]
    if len(order) == 0:
        return False
    # A steep slope towards infinity may be that of an unbounded energy, which must be detected.
    outward_slopes = -torch.linalg.vecdot(states[order[0]], gradient[order[0]])
    if not outward_slopes < 10 * energy.potential.dimension:
        return False
    iterates = Minima(states[order], energies[order])
    return not select_modes(energy, iterates, 1, MODE_SEARCH_CONFIG.min_barrier).has_missed_modes


def _select_probable_minima(minima: Minima) -> Minima:
    states, energies = minima
    is_probable = energies <= energies[0] + 25 + 5 * states.shape[1]
    return Minima(states[is_probable], energies[is_probable])


def _group_minima(energy: LatentEnergy, minima: Minima) -> ModeSelection:
    config = MODE_SEARCH_CONFIG
    chain_count = choose_ensemble_size(energy.potential.dimension, config.max_mode_count)
    cost_per_mode = energy.cost.estimate_gradient_cost(chain_count)
    affordable_mode_count = max(4, config.ensemble_gradient_cost / cost_per_mode)
    max_mode_count = int(min(config.max_mode_count, affordable_mode_count))
    return select_modes(energy, minima, max_mode_count, config.min_barrier)


def _find_further_minima(
    energy: LatentEnergy, modes: Tensor, max_cost: float, generator: torch.Generator
) -> Minima | None:
    """Descend from the probes whose steepest descent points least towards the known `modes`.

    A probe costs one gradient rather than a descent, so probes reach much smaller basins.
    """
    config = MODE_SEARCH_CONFIG
    count = int(min(config.max_probe_count, config.probe_cost / (3 * energy.cost.per_row)))
    if count == 0:
        return None
    center = energy.potential.get_default_center()
    scale = (modes - center).square().mean().sqrt()
    probe_scales = scale * (0.7 + draw_uniform(modes, generator, count, 1))
    probes = center + probe_scales * draw_normal(modes, generator, count, len(center))
    chunks = probes.split(max(1, config.probe_chunk_size // len(center)))
    cosines = torch.cat([_compute_mode_cosines(energy, chunk, modes) for chunk in chunks])
    cosines, indices = cosines.topk(min(count, config.max_probe_start_count), largest=False)
    states = probes[indices[cosines < config.max_probe_cosine]]
    if len(states) == 0:
        return None
    starts = Starts(states, (scale / 20).expand(len(states), 1))
    optimizer = _run_descents(energy, starts, config.iterations_per_check, max_cost)
    return None if optimizer.is_diverged.any() else optimizer.get_minima()


def _compute_mode_cosines(energy: LatentEnergy, probes: Tensor, modes: Tensor) -> Tensor:
    """Return the largest cosine of each probe's descent with a direction to a mode, or infinity."""
    energies, gradient = energy.compute_energy_and_gradient(probes)
    slopes = torch.linalg.vecdot(gradient, probes) - modes @ gradient.T
    cosines = (slopes / torch.cdist(modes, probes)).amax(0) / gradient.norm(dim=1)
    return cosines.where(energies.isfinite() & cosines.isfinite(), math.inf)
