"""Optimizers of a Potts model: enumeration, simulated annealing, tabu search and tempering."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from conca.inference.enumeration import check_enumeration_cost
from conca.inference.protocols import MAX_SOLUTION_STATES, Candidates, Optimizer, SearchConfig
from conca.inference.tempering import run_tempering_search
from conca.kernels.potts.sparse import TabuState, run_descent_sweep, run_tabu_moves
from conca.potts.chains import SparseChainFactory, SparseChains
from conca.potts.coefficients import PottsCoefficients
from conca.potts.costs import COSTS, estimate_sparse_sweep_cost
from conca.potts.enumeration import PottsEnumerator, estimate_enumeration_cost
from conca.runtime.budget import Budget
from conca.runtime.cost_model import COST_MODEL

#: Returns the energy of each row of states under the caller's own coefficients.
type EnergyFunction = Callable[[np.ndarray], np.ndarray]

OPTIMIZER_NAMES = ("auto", "annealing", "exact", "tabu", "tempering")


@dataclass(frozen=True)
class PottsSearchConfig:
    """Heuristic settings of the optimizers."""

    #: method="auto" enumerates below this cost, in estimated seconds.
    max_enumeration_cost: float = 0.05
    #: The final temperature is this quantile of the uphill moves at a local minimum, divided by
    #: `cold_divisor`.
    cold_quantile: float = 0.05
    cold_divisor: float = 6.0
    #: The part of a restart that method="auto" anneals, before its tabu search.
    annealing_fraction: float = 0.5
    #: A tabu move scans all units, so above this count method="auto" only anneals.
    max_tabu_unit_count: int = 20_000
    #: Each kernel call draws its longest tenure between these fractions of the variable count.
    min_tenure_fraction: float = 0.03
    max_tenure_fraction: float = 0.5
    min_tenure: int = 8
    #: Reheating a warm start begins this far from the highest to the lowest log temperature.
    reheating_progress: float = 0.5


SEARCH_CONFIG = PottsSearchConfig()


class TemperatureRange(NamedTuple):
    hot: float
    cold: float


def create_optimizer(
    coefficients: PottsCoefficients, compute_energies: EnergyFunction, method: str
) -> Optimizer:
    """Return the optimizer for `method`, one of `OPTIMIZER_NAMES`."""
    cost = estimate_enumeration_cost(coefficients)
    if method == "exact":
        check_enumeration_cost(cost)
    is_enumerated = method == "exact" or coefficients.max_state_count == 1
    if is_enumerated or (method == "auto" and cost < SEARCH_CONFIG.max_enumeration_cost):
        return ExhaustiveOptimizer(coefficients, compute_energies)
    return LocalSearchOptimizer(coefficients, compute_energies, method)


class ExhaustiveOptimizer(Optimizer):
    """Enumeration, which proves optimality unless the deadline interrupts it."""

    def __init__(self, coefficients: PottsCoefficients, compute_energies: EnergyFunction) -> None:
        self.config = SearchConfig(initial_cost=estimate_enumeration_cost(coefficients))
        self._enumerator = PottsEnumerator(coefficients)
        self._compute_energies = compute_energies
        self._lower_bound = -np.inf

    @property
    def lower_bound(self) -> float:
        return self._lower_bound

    def run_restart(self, budget: Budget) -> Candidates:
        """Return the states of lowest energy."""
        enumerator = self._enumerator
        best_indices = np.empty(0, np.int64)
        best_energies = np.empty(0)
        for block_index in range(enumerator.block_count):
            energies = enumerator.compute_block_energies(block_index)
            kept_count = min(MAX_SOLUTION_STATES, len(energies))
            offsets = np.argpartition(energies, kept_count - 1)[:kept_count]
            best_indices = np.append(best_indices, block_index * enumerator.block_size + offsets)
            best_energies = np.append(best_energies, energies[offsets])
            order = np.lexsort((best_indices, best_energies))[:MAX_SOLUTION_STATES]
            best_indices = best_indices[order]
            best_energies = best_energies[order]
            budget.report_energy(best_energies[0])
            if budget.is_expired:
                break
        states = enumerator.decode_states(best_indices)
        candidates = Candidates(states, self._compute_energies(states))
        if block_index + 1 == enumerator.block_count:
            self._lower_bound = float(candidates.energies.min())
        return candidates


class LocalSearchOptimizer(Optimizer):
    """Restarts that change one variable at a time, and end at a local minimum."""

    def __init__(
        self, coefficients: PottsCoefficients, compute_energies: EnergyFunction, method: str
    ) -> None:
        self._coefficients = coefficients
        self._compute_energies = compute_energies
        self._method = method
        self._sweep_cost = estimate_sparse_sweep_cost(coefficients)
        self._has_tabu_stage = method == "tabu" or (
            method == "auto" and coefficients.unit_count <= SEARCH_CONFIG.max_tabu_unit_count
        )
        self.config = SearchConfig.from_sweep_cost(self._sweep_cost)

    @cached_property
    def lower_bound(self) -> float:
        """The energy if each variable had its best unit, with all of its negative couplings."""
        coefficients = self._coefficients
        graph = coefficients.graph
        rows = np.repeat(np.arange(coefficients.unit_count), np.diff(graph.indptr))
        negative_sums = np.bincount(rows, np.minimum(graph.weights, 0), coefficients.unit_count)
        bounds = np.minimum.reduceat(graph.fields + negative_sums / 2, graph.unit_starts[:-1])
        return coefficients.offset + math.fsum(bounds)

    def run_restart(self, budget: Budget) -> Candidates:
        """Search from a random state."""
        state = self._coefficients.draw_uniform_states(1, budget.rng)[0]
        if self._method == "tempering":
            hot, cold = self._temperatures
            factory = SparseChainFactory(self._coefficients, cold)
            state = run_tempering_search(factory, budget, hot, cold)
        elif self._method == "tabu":
            state = self._search_by_tabu(state, budget)
        elif self._has_tabu_stage:
            self._anneal_state(state, budget.create_stage(SEARCH_CONFIG.annealing_fraction))
            state = self._search_by_tabu(state, budget)
        else:
            self._anneal_state(state, budget)
        self._descend_state(state, budget)
        return Candidates(state[None], self._compute_energies(state[None]))

    def improve_state(self, state: np.ndarray, budget: Budget) -> np.ndarray:
        """Return a local minimum near `state`, by tabu search or by reheating."""
        state = state.copy()
        if self._has_tabu_stage:
            state = self._search_by_tabu(state, budget)
        else:
            self._anneal_state(state, budget, SEARCH_CONFIG.reheating_progress)
        self._descend_state(state, budget)
        return state[None]

    @cached_property
    def _temperatures(self) -> TemperatureRange:
        """The range over which the moves at one local minimum go from likely to rare."""
        coefficients = self._coefficients
        state = coefficients.draw_uniform_states(1, np.random.default_rng(0))[0]
        local_energies = np.empty(coefficients.unit_count)
        for _ in range(3):
            run_descent_sweep(coefficients.graph, state, local_energies)
        first_units = coefficients.unit_starts[:-1]
        min_energies = np.minimum.reduceat(local_energies, first_units)
        gaps = local_energies - np.repeat(min_energies, coefficients.state_counts)
        uphill_gaps = gaps[gaps > 1e-12 * np.abs(local_energies)]  # above the rounding error
        if not uphill_gaps.size:
            return TemperatureRange(hot=1.0, cold=1.0)
        small_gap = np.quantile(uphill_gaps, SEARCH_CONFIG.cold_quantile)
        hot = max(uphill_gaps.mean(), small_gap) / math.log(2 + 2 * coefficients.max_state_count)
        return TemperatureRange(float(hot), float(min(hot, small_gap / SEARCH_CONFIG.cold_divisor)))

    def _anneal_state(self, state: np.ndarray, budget: Budget, first_progress: float = 0.0) -> None:
        """Cool `state` in place, on a geometric schedule that follows the use of `budget`."""
        hot, cold = self._temperatures
        chains = SparseChains(SparseChainFactory(self._coefficients, hot), state[None], budget.rng)
        sweep_count = 1 + int(min(COST_MODEL.time_slice, budget.remaining_cost) / self._sweep_cost)
        call_cost = (sweep_count + 1) * self._sweep_cost + COSTS.kernel_call
        fraction = budget.record_cost()
        while fraction < 1:
            fraction_step = (1 - fraction) * call_cost / max(budget.remaining_cost, call_cost)
            fractions = np.linspace(fraction, fraction + fraction_step, sweep_count)
            progress = first_progress + (1 - first_progress) * fractions
            chains.advance((hot / cold) ** progress[:, None])
            fraction = budget.record_cost(call_cost)

    def _search_by_tabu(self, state: np.ndarray, budget: Budget) -> np.ndarray:
        """Return the best state of a tabu search that starts at `state`, and changes it."""
        coefficients = self._coefficients
        variable_count = coefficients.variable_count
        unit_count = coefficients.unit_count
        tabu = TabuState(state, state.copy(), np.zeros(unit_count, np.int64), np.empty(unit_count))
        move_cost = COSTS.tabu_per_unit * unit_count + self._sweep_cost / variable_count
        setup_cost = COSTS.kernel_call + 2 * self._sweep_cost
        call_cost = min(max(COST_MODEL.time_slice, 10 * setup_cost), budget.remaining_cost)
        moves_per_call = 1 + int(call_cost / move_cost)
        first_move = 0
        while True:
            tenures = self._draw_tenures(moves_per_call, budget.rng)
            first_variables = budget.rng.integers(variable_count, size=moves_per_call)
            run_tabu_moves(coefficients.graph, tabu, first_move, tenures, first_variables)
            first_move += moves_per_call
            best_energy = float(coefficients.compute_energies(tabu.best_state[None])[0])
            budget.report_energy(best_energy)
            is_exhausted = budget.record_cost(call_cost + setup_cost) >= 1
            if is_exhausted or best_energy <= max(budget.target_energy, self.lower_bound):
                return tabu.best_state

    def _draw_tenures(self, move_count: int, rng: np.random.Generator) -> np.ndarray:
        config = SEARCH_CONFIG
        fraction_ratio = config.max_tenure_fraction / config.min_tenure_fraction
        fraction = config.min_tenure_fraction * fraction_ratio ** rng.random()
        max_tenure = config.min_tenure + int(fraction * self._coefficients.variable_count)
        return rng.integers(1, max_tenure, size=move_count, endpoint=True)

    def _descend_state(self, state: np.ndarray, budget: Budget) -> None:
        """Descend in place to a local minimum. One sweep is made even after the deadline."""
        local_energies = np.empty(self._coefficients.unit_count)
        previous_energy = math.inf
        while True:
            energy = run_descent_sweep(self._coefficients.graph, state, local_energies)
            if energy >= previous_energy or budget.is_expired:
                return
            previous_energy = energy
