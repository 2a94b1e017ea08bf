"""Trajectories of descent and annealing, for plots of a continuous energy.

They take many small steps, so that the plotted line follows the energy surface. `bounds` has shape
(dimension, 2), and each result has shape (trajectory_count, step_count + 1, dimension).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from conca.neural.inference.hmc import EvaluatedStates, adapt_step_size, run_hmc_step
from conca.neural.inference.potential import Potential
from conca.neural.tensors import as_array, draw_uniform
from conca.utils.random import Seed, create_torch_generator


@dataclass(frozen=True)
class TrajectoryConfig:
    """Heuristic settings. Step sizes are fractions of the side lengths of the plotted region."""

    step_count: int = 150
    #: The initial step size, which is also the maximum for descent.
    step_size: float = 0.02
    max_annealing_step_size: float = 0.04
    #: Random states from which the energy scale, and hence the temperature range, is estimated.
    probe_count: int = 256
    target_acceptance_rate: float = 0.7
    adaptation_gain: float = 0.5


TRAJECTORY_CONFIG = TrajectoryConfig()


def record_descents(
    potential: Potential, bounds: Tensor, trajectory_count: int, seed: Seed
) -> np.ndarray:
    """Record normalized gradient descent with adaptive step sizes, from uniform random starts."""
    config = TRAJECTORY_CONFIG
    generator = create_torch_generator(seed, bounds.device)
    current = _draw_starts(potential, bounds, trajectory_count, generator)
    side_lengths = bounds.diff().T
    step_sizes = bounds.new_full((trajectory_count, 1), config.step_size)
    history = [current.states]
    for _ in range(config.step_count):
        directions = -torch.nn.functional.normalize(current.gradient * side_lengths) * side_lengths
        trial = EvaluatedStates.from_energy(potential, current.states + step_sizes * directions)
        is_improved = trial.energies < current.energies
        current = current.replace_where(is_improved, trial)
        step_sizes = torch.where(is_improved[:, None], 1.5 * step_sizes, step_sizes / 2)
        step_sizes = step_sizes.clamp_max(config.step_size)
        history.append(current.states)
    return as_array(torch.stack(history, 1))


def record_annealing_runs(
    potential: Potential, bounds: Tensor, trajectory_count: int, seed: Seed
) -> np.ndarray:
    """Record MALA while the temperature falls from 1/2 to 1/1,000 of the energy scale."""
    config = TRAJECTORY_CONFIG
    generator = create_torch_generator(seed, bounds.device)
    energies = _draw_starts(potential, bounds, config.probe_count, generator).energies
    median_excess = energies[energies.isfinite()].median() - energies.nan_to_num().min()
    energy_scale = max(float(median_excess), 1e-6)
    temperatures = np.geomspace(energy_scale / 2, energy_scale / 1000, config.step_count)

    side_lengths = bounds.diff().T
    step_sizes = bounds.new_full((trajectory_count, 1), config.step_size)
    history = [_draw_starts(potential, bounds, trajectory_count, generator).states]
    for temperature in temperatures.tolist():
        energy = partial(_compute_tempered_energies, potential, temperature)
        start = EvaluatedStates.from_energy(energy, history[-1])
        end, energy_errors = run_hmc_step(energy, start, step_sizes, 1, generator, side_lengths)
        acceptance_rates = (-energy_errors[:, None]).clamp_max(0).exp()
        step_sizes = adapt_step_size(
            step_sizes, acceptance_rates, config.target_acceptance_rate, config.adaptation_gain
        )
        step_sizes = step_sizes.clamp_max(config.max_annealing_step_size)
        history.append(end.states)
    return as_array(torch.stack(history, 1))


def _compute_tempered_energies(potential: Potential, temperature: float, states: Tensor) -> Tensor:
    return potential(states) / temperature


def _draw_starts(
    potential: Potential, bounds: Tensor, start_count: int, generator: torch.Generator
) -> EvaluatedStates:
    lower, upper = bounds.T
    fractions = draw_uniform(bounds, generator, start_count, len(bounds))
    return EvaluatedStates.from_energy(potential, torch.lerp(lower, upper, fractions))
