"""Basin hopping on a batch: L-BFGS from random starts, then from perturbations of the best minima.

References
----------
Wales and Doye, "Global optimization by basin-hopping", Journal of Physical Chemistry A, 1997.
"""

import math
import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from conca.inference.protocols import Candidates, Optimizer, SearchConfig
from conca.neural.inference.lbfgs import UNBOUNDED_ENERGY_MESSAGE, BatchedLBFGS, Minima
from conca.neural.inference.modes import select_modes
from conca.neural.inference.potential import Potential, Starts
from conca.neural.tensors import apply_thread_limit, as_array, draw_normal, draw_uniform
from conca.runtime.budget import Budget
from conca.utils.random import create_torch_generator


@dataclass(frozen=True)
class BasinHoppingConfig:
    """Settings of basin hopping, with costs in estimated seconds. The values are heuristic."""

    #: The number of distinct minima that a restart retains and perturbs.
    max_minimum_count: int = 16
    #: The cost of an L-BFGS iteration beyond the gradient: a fixed part, and a part per element.
    iteration_overhead: float = 4e-4
    overhead_per_element: float = 2e-8
    #: The first restart runs `base_iterations + iterations_per_variable * dimension` iterations.
    base_iterations: int = 60
    iterations_per_variable: int = 4
    max_initial_cost: float = 1.0
    #: The position between two minima of equal energy at which the barrier is evaluated. It is not
    #: 0.5, since a symmetric energy may have a third minimum at the midpoint.
    barrier_probe_position: float = 0.43
    #: The first step from a warm start, relative to its largest entry: small, to stay in its basin.
    warm_start_step: float = 1e-3


BASIN_HOPPING_CONFIG = BasinHoppingConfig()


class _KnownMinimum(NamedTuple):
    state: Tensor
    energy: float


class BasinHopping(Optimizer):
    """The optimizer of a continuous energy, which runs L-BFGS on `start_count` states at once.

    The search runs in unconstrained variables, without the Jacobian, which would move the minima.
    """

    def __init__(self, potential: Potential, start_count: int) -> None:
        config = BASIN_HOPPING_CONFIG
        self._potential = potential
        self._start_count = start_count
        self._known_minima: list[_KnownMinimum] = []
        self._start_energy = self._estimate_start_energy()
        self._iteration_cost = (
            potential.cost.estimate_gradient_cost(start_count)
            + config.iteration_overhead
            + config.overhead_per_element * start_count * potential.dimension
        )
        iterations = config.base_iterations + config.iterations_per_variable * potential.dimension
        self.config = SearchConfig(min(config.max_initial_cost, iterations * self._iteration_cost))

    @torch.no_grad()
    def run_restart(self, budget: Budget) -> Candidates:
        """Alternate local minimization and perturbation until `budget` is used."""
        apply_thread_limit()
        potential = self._potential
        if not potential.dimension:
            empty_row = potential.reference_tensor.view(1, 0)
            return Candidates(np.empty((1, 0)), as_array(potential(empty_row)).astype(np.float64))

        generator = create_torch_generator(budget.rng, potential.reference_tensor.device)
        minima = self._minimize_locally(potential.draw_starts(self._start_count, generator), budget)
        tolerance = self._estimate_rounding_error(float(minima.energies[0]))
        minima = self._select_distinct(minima, tolerance)
        while (
            len(minima.states) > 1
            and budget.record_cost() < 1
            and minima.energies[0] > budget.target_energy
        ):
            budget.report_energy(float(minima.energies[0]))
            starts = self._perturb_minima(minima.states, generator)
            minima = self._select_distinct(self._minimize_locally(starts, budget), tolerance)
        states = potential.apply_bounds(minima.states)
        return Candidates(as_array(states), as_array(minima.energies).astype(np.float64))

    @torch.no_grad()
    def improve_state(self, state: np.ndarray, budget: Budget) -> np.ndarray:
        """Return the point that L-BFGS reaches from `state`."""
        apply_thread_limit()
        if not self._potential.dimension:
            return state[None]
        potential = self._potential
        rows = potential.remove_bounds(potential.reference_tensor.new_tensor(state[None]))
        scale = rows.abs().amax(1, keepdim=True)
        steps = BASIN_HOPPING_CONFIG.warm_start_step * torch.where(scale > 0, scale, 1.0)
        minima = self._minimize_locally(Starts(rows, steps), budget)
        return as_array(potential.apply_bounds(minima.states))

    @torch.no_grad()
    def deduplicate_minima(self, candidates: Candidates) -> Candidates:
        """Replace energies and minima that equal known ones up to rounding by the known ones."""
        states = self._potential.reference_tensor.new_tensor(candidates.states)
        energies = candidates.energies.copy()
        tolerance = self._estimate_rounding_error(energies.min())
        for index, energy in enumerate(candidates.energies.tolist()):
            ties = [tie for tie in self._known_minima if abs(tie.energy - energy) <= tolerance]
            duplicate = None
            if ties:
                energies[index] = ties[0].energy
                duplicate = self._find_connected_state(states[index], ties, energy + 2 * tolerance)
            if duplicate is None:
                self._known_minima.append(_KnownMinimum(states[index], float(energies[index])))
            else:
                states[index] = duplicate
        return Candidates(as_array(states), energies)

    def _compute_energies(self, latents: Tensor) -> Tensor:
        return self._potential(self._potential.apply_bounds(latents))

    def _find_connected_state(
        self, state: Tensor, minima: list[_KnownMinimum], max_barrier_energy: float
    ) -> Tensor | None:
        """Return one of `minima` that no barrier separates from `state`, if there is one."""
        known_states = torch.stack([minimum.state for minimum in minima])
        probes = torch.lerp(known_states, state, BASIN_HOPPING_CONFIG.barrier_probe_position)
        barrier_energies = self._potential(probes)
        if barrier_energies.min() <= max_barrier_energy:
            return known_states[barrier_energies.argmin()]
        return None

    @torch.no_grad()
    def _estimate_start_energy(self) -> float:
        """Return the 10% quantile of the energies of random starts, drawn with a fixed seed."""
        potential = self._potential
        if not potential.dimension:
            return 0.0
        generator = create_torch_generator(0, potential.reference_tensor.device)
        starts = potential.draw_starts(self._start_count, generator)
        energies = self._compute_energies(starts.states).nan_to_num(nan=math.inf, posinf=math.inf)
        return float(energies.sort().values[self._start_count // 10])

    def _estimate_rounding_error(self, min_energy: float) -> float:
        """Estimate the energy difference between two L-BFGS runs that reach the same minimum."""
        energy_range = 0.0
        if math.isfinite(self._start_energy):
            energy_range = abs(self._start_energy - min_energy)
        epsilon = torch.finfo(self._potential.reference_tensor.dtype).eps
        return epsilon * (16 * abs(min_energy) + energy_range)

    def _minimize_locally(self, starts: Starts, budget: Budget) -> Minima:
        optimizer = BatchedLBFGS(self._compute_energies, starts.states, starts.initial_steps)
        for _ in optimizer.run_iterations(max_iterations=sys.maxsize):
            is_budget_exhausted = budget.record_cost(self._iteration_cost) >= 1
            if is_budget_exhausted or optimizer.position.energies.min() <= budget.target_energy:
                break
        if optimizer.is_diverged.any():
            raise ValueError(UNBOUNDED_ENERGY_MESSAGE)
        return optimizer.get_minima()

    def _select_distinct(self, minima: Minima, min_barrier: float) -> Minima:
        max_count = min(BASIN_HOPPING_CONFIG.max_minimum_count, self._start_count // 2)
        return select_modes(self._compute_energies, minima, max_count, min_barrier).modes

    def _perturb_minima(self, minima: Tensor, generator: torch.Generator) -> Starts:
        """Return `minima`, sorted by energy, followed by random perturbations of them.

        The scale of a perturbation is 0.1 to 3 times the median distance to the lowest minimum.
        """
        count = self._start_count
        rank_draws, scale_draws, density_draws = draw_uniform(minima, generator, 3, count, 1)
        distances = (minima[1:] - minima[0]).abs().amax(1)
        scales = distances.median() * 10 ** (1.5 * scale_draws - 1)
        noise = draw_normal(minima, generator, count, minima.shape[1])
        # The fourth powers favor few perturbed variables (at least one), and the lowest minima.
        keys = draw_uniform(noise, generator)
        is_perturbed = (keys <= keys.amin(1, keepdim=True)) | (keys < density_draws**4)
        parent_indices = (rank_draws[:, 0] ** 4 * len(minima)).long()
        states = minima[parent_indices] + noise.where(is_perturbed, 0.0) * scales
        states[: len(minima)] = minima
        return Starts(states, initial_steps=scales / 20)
