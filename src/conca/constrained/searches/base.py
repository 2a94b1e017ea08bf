"""The interface between a kernel and the portfolio, and the annealing schedule."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.kernels.constrained.common import BEST_ENERGY, BEST_VIOLATION, STATUS_SIZE
from conca.runtime.budget import Budget
from conca.runtime.cost_model import COST_MODEL

WORK_PER_SECOND = 1e9


@dataclass(frozen=True)
class ScheduleConfig:
    """Heuristics for the runs of a local search. Costs are in estimated seconds."""

    #: A run has at least this many slices, unless they would cost less than `min_slice_cost`.
    slice_count: int = 40
    min_slice_cost: float = 3e-5
    #: The Python overhead of a slice.
    slice_overhead: float = 1e-5
    #: Cached sums are recomputed after this multiple of the cost of doing so.
    refresh_period: int = 50
    #: The cost of a run, as a fraction of the budget, is log-uniform in this range.
    run_fraction_range: tuple[float, float] = (0.03, 0.5)
    #: The first run is a pilot, which cools by this factor per step until the search freezes.
    pilot_cooling: float = 0.6
    max_pilot_step_count: int = 200
    #: A pilot step costs this many sweeps, and at most this fraction of the budget.
    pilot_sweep_count: int = 10
    max_pilot_fraction: float = 0.02


SCHEDULE = ScheduleConfig()


class Record(NamedTuple):
    """A kernel's estimate for its best state. The energy excludes the objective's offset."""

    violation: float
    energy: float


class AcceptanceRange(NamedTuple):
    """The fractions of proposals accepted uphill at the start and at the end of a run."""

    hot: float
    cold: float


class LocalSearch(ABC):
    """The mutable state of one kernel, in the variables of a presolved program."""

    def __init__(self, rng: np.random.Generator, sweep_work: float) -> None:
        """`sweep_work` estimates both one pass over the moves and a refresh of the caches."""
        self.rng = rng
        self.sweep_cost = sweep_work / WORK_PER_SECOND
        self.seed = rng.integers(2**64, size=1, dtype=np.uint64)
        self.status = np.zeros(STATUS_SIZE)
        self.status[[BEST_ENERGY, BEST_VIOLATION]] = np.inf
        self._cost_until_refresh = 0.0

    @property
    def record(self) -> Record:
        return Record(float(self.status[BEST_VIOLATION]), float(self.status[BEST_ENERGY]))

    @abstractmethod
    def get_best_state(self) -> np.ndarray:
        """Return the state of `record`."""

    @abstractmethod
    def load_state(self, state: np.ndarray) -> None:
        """Continue from `state`, or from a nearby one if the kernel cannot represent it."""

    @abstractmethod
    def start_run(self) -> None:
        """Draw the parameters of the next run."""

    @abstractmethod
    def run_kernel(self, temperature: float, work_limit: float, is_stale: bool) -> float:
        """Call the kernel, and return the fraction of proposals accepted uphill, if it anneals."""

    def iterate_slices(self, budget: Budget, warm_start: np.ndarray | None) -> Iterator[None]:
        """Search in runs of random length until `budget` is used, and yield after each slice."""
        total_cost = budget.remaining_cost
        while True:
            low, high = SCHEDULE.run_fraction_range
            run_cost = total_cost * low * (high / low) ** self.rng.random()
            run_budget = budget.create_stage(1.0, max(run_cost, self.min_run_cost))
            self.start_run()
            if warm_start is not None:
                self.load_state(warm_start)
            self._cost_until_refresh = 0.0
            yield from self._iterate_run(run_budget, is_warm=warm_start is not None)
            if budget.record_cost() >= 1 or budget.remaining_cost < SCHEDULE.min_slice_cost:
                return

    @property
    def min_run_cost(self) -> float:
        return max(SCHEDULE.slice_count * SCHEDULE.min_slice_cost / 4, 30 * self.sweep_cost)

    def select_temperature(self, fraction: float, is_warm: bool) -> float:
        """Return the temperature at `fraction` of a run."""
        return 0.0

    def _iterate_run(self, budget: Budget, is_warm: bool) -> Iterator[None]:
        slice_cost = max(SCHEDULE.min_slice_cost, budget.remaining_cost / SCHEDULE.slice_count)
        slice_cost = min(slice_cost, COST_MODEL.time_slice)
        fraction = 0.0
        while fraction < 1:
            self._run_slice(self.select_temperature(fraction, is_warm), slice_cost)
            fraction = budget.record_cost(slice_cost + SCHEDULE.slice_overhead)
            yield

    def _run_slice(self, temperature: float, cost: float) -> float:
        is_stale = self._cost_until_refresh <= 0
        if is_stale:
            self._cost_until_refresh = SCHEDULE.refresh_period * self.sweep_cost
        self._cost_until_refresh -= cost
        return self.run_kernel(temperature, cost * WORK_PER_SECOND, is_stale)


class AnnealingSearch(LocalSearch):
    """A local search that cools geometrically, between temperatures that a pilot run measures."""

    acceptance_range: AcceptanceRange

    def __init__(self, rng: np.random.Generator, sweep_work: float, max_temperature: float) -> None:
        super().__init__(rng, sweep_work)
        self._hot = max_temperature
        self._cold = math.nan

    def iterate_slices(self, budget: Budget, warm_start: np.ndarray | None) -> Iterator[None]:
        if math.isnan(self._cold):
            yield from self._iterate_pilot(budget)
        yield from super().iterate_slices(budget, warm_start)

    def select_temperature(self, fraction: float, is_warm: bool) -> float:
        if is_warm:
            fraction = (1 + fraction) / 2  # the hot half would erase the warm start
        return self._hot * (self._cold / self._hot) ** fraction

    def _iterate_pilot(self, budget: Budget) -> Iterator[None]:
        max_step_cost = SCHEDULE.max_pilot_fraction * budget.remaining_cost
        step_cost = min(SCHEDULE.pilot_sweep_count * self.sweep_cost, max_step_cost)
        step_cost = max(step_cost, SCHEDULE.min_slice_cost, max_step_cost / 10)
        slice_count = math.ceil(step_cost / COST_MODEL.time_slice)
        temperature = self._hot
        self.start_run()
        for _ in range(SCHEDULE.max_pilot_step_count):
            rate = 0.0
            for _ in range(slice_count):
                rate += self._run_slice(temperature, step_cost / slice_count) / slice_count
                budget.record_cost(step_cost / slice_count + SCHEDULE.slice_overhead)
                yield
                if budget.is_expired:
                    break
            if rate >= self.acceptance_range.hot:
                self._hot = temperature
            temperature *= SCHEDULE.pilot_cooling
            if rate <= self.acceptance_range.cold or budget.is_expired:
                break
        self._cold = temperature
