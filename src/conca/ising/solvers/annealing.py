"""Simulated annealing and population annealing within a budget."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from conca.ising.costs import COSTS
from conca.ising.replicas.batch import SweepResult
from conca.ising.replicas.single import SingleReplica
from conca.runtime.budget import Budget
from conca.runtime.cost_model import COST_MODEL

#: Maps fractions of an annealing run, from 0 to 1, to temperatures.
type TemperatureSchedule = Callable[[np.ndarray], np.ndarray]

#: Zero-temperature sweeps at the end of an annealing run.
FINAL_QUENCH_SWEEPS = 2
_TEMPERATURE_BUFFER_SIZE = 4096


@dataclass(frozen=True)
class PopulationConfig:
    """Parameters of population annealing. All values are heuristic."""

    #: The target number of reweighting steps per run.
    stage_count: int = 400
    min_sweeps_per_stage: int = 12
    #: A stage costs at least this many times the overhead of a kernel call.
    min_calls_per_stage: int = 8
    #: The exponent of the importance weights. At 1, 32 replicas collapse to one ancestor too early.
    selection_strength: float = 0.6


POPULATION = PopulationConfig()


class Sweeper(Protocol):
    """One or more replicas that run Metropolis sweeps."""

    @property
    def sweep_cost(self) -> float:
        """The estimated cost in seconds of one sweep of all replicas."""

    def run_sweeps(self, temperatures: np.ndarray) -> SweepResult:
        """Run one sweep per entry of `temperatures`."""


class Population(Sweeper, Protocol):
    """Replicas that sweep together: a `ReplicaBatch`, or its torch counterpart."""

    replica_count: int

    def compute_energies(self) -> np.ndarray:
        """Return the energy of every replica."""

    def get_states(self, replica_indices: np.ndarray) -> np.ndarray:
        """Return a copy of the selected replicas, one per row."""

    def resample_replicas(self, log_weights: np.ndarray) -> None:
        """If the effective sample size is low, resample and reset `log_weights` to zero."""


class AnnealingSlice(NamedTuple):
    """The last temperature and the sweep count of one kernel call."""

    temperature: float
    sweep_count: int


def iterate_annealing(
    replicas: Sweeper,
    schedule: TemperatureSchedule,
    sweep_count: int,
    budget: Budget,
    max_slice_sweeps: float = math.inf,
) -> Iterator[AnnealingSlice]:
    """Run `sweep_count` sweeps along `schedule`, and yield after each kernel call.

    Sweeps are skipped whenever the run falls behind the deadline of `budget`.
    """
    slice_size = max(1, int(min(max_slice_sweeps, COST_MODEL.time_slice / replicas.sweep_cost)))
    sweep_index = 0
    buffer_start = 0
    buffer = np.empty(0)
    while sweep_index < sweep_count:
        if sweep_index - buffer_start >= len(buffer):
            buffer_start = sweep_index
            buffer_end = min(sweep_index + _TEMPERATURE_BUFFER_SIZE, sweep_count)
            buffer = schedule(np.arange(buffer_start + 1, buffer_end + 1) / sweep_count)
        offset = sweep_index - buffer_start
        temperatures = buffer[offset : offset + slice_size]
        completed_count, cost = replicas.run_sweeps(temperatures)
        budget.record_cost(cost + COSTS.sweep_call)
        yield AnnealingSlice(float(temperatures[completed_count - 1]), completed_count)
        scheduled_index = min(sweep_count - 1, int(budget.elapsed_fraction * sweep_count))
        sweep_index = max(sweep_index + completed_count, scheduled_index)


def anneal_replica(replica: SingleReplica, schedule: TemperatureSchedule, budget: Budget) -> None:
    """Anneal `replica` for all of `budget`, then descend to a local minimum."""
    sweep_count = _count_affordable_sweeps(budget, replica.sweep_cost)
    for _ in iterate_annealing(replica, schedule, sweep_count, budget):
        if replica.best_energy <= budget.target_energy:
            return
    replica.minimize_locally(budget)


def anneal_population(
    population: Population, schedule: TemperatureSchedule, budget: Budget, *, resample: bool
) -> None:
    """Anneal `population` for all of `budget`: independently, or with `resample` as one population.

    References
    ----------
    Hukushima and Iba (2003), "Population annealing and its application to a spin glass".
    """
    sweep_count = _count_affordable_sweeps(budget, population.sweep_cost)
    if resample:
        _anneal_with_resampling(population, schedule, sweep_count, budget)
    else:
        for _ in iterate_annealing(population, schedule, sweep_count, budget):
            pass
    if not budget.is_expired:
        population.run_sweeps(np.zeros(FINAL_QUENCH_SWEEPS))


def _count_affordable_sweeps(budget: Budget, sweep_cost: float) -> int:
    return max(2, int(budget.remaining_cost / sweep_cost))


def _anneal_with_resampling(
    population: Population, schedule: TemperatureSchedule, sweep_count: int, budget: Budget
) -> None:
    sweeps_per_stage = max(
        POPULATION.min_sweeps_per_stage,
        sweep_count // POPULATION.stage_count,
        int(POPULATION.min_calls_per_stage * COSTS.sweep_call / population.sweep_cost),
    )
    log_weights = np.zeros(population.replica_count)
    previous_temperature = 0.0
    stage_sweep_count = 0
    slices = iterate_annealing(population, schedule, sweep_count, budget, sweeps_per_stage)
    for temperature, slice_sweep_count in slices:
        stage_sweep_count += slice_sweep_count
        if stage_sweep_count < sweeps_per_stage:
            continue
        if previous_temperature:
            beta_step = 1 / temperature - 1 / previous_temperature
            energies = population.compute_energies()
            log_weights -= energies * (POPULATION.selection_strength * beta_step)
            population.resample_replicas(log_weights)
            budget.record_cost(2 * population.sweep_cost + COSTS.sweep_call)
        previous_temperature = temperature
        stage_sweep_count = 0
