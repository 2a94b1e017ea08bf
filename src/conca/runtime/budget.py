"""The cost limit and the deadline of one restart of a search."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conca.runtime.cancellation import CancellationToken
from conca.runtime.clock import read_clock


@dataclass
class EnergyMonitor:
    """The lowest energy that running restarts have reported. Remote restarts update a copy."""

    min_energy: float = math.inf


@dataclass
class Budget:
    """Tracks cost up to `cost_limit`, and time up to `deadline`, whichever is reached first."""

    rng: np.random.Generator
    cost_limit: float
    #: A reading of `read_clock`.
    deadline: float = math.inf
    #: The search may return once it reaches this energy.
    target_energy: float = -math.inf
    #: The cost limit at which several earlier restarts reached the best energy. Beyond it, more
    #: varied restarts are likelier to help than longer ones.
    sufficient_restart_cost: float = math.inf
    #: Whether to favor many short runs, because a concurrent restart makes a long one.
    prefers_diversity: bool = False
    #: Shared with all stages of this budget.
    token: CancellationToken = field(default_factory=CancellationToken)
    spent_cost: float = 0.0
    start_time: float = field(default_factory=read_clock)
    #: The budgets that this one is a stage of, outermost first.
    parents: tuple[Budget, ...] = ()
    #: Shared with all stages of this budget, and with the other restarts of the search.
    monitor: EnergyMonitor = field(default_factory=EnergyMonitor)

    def __reduce__(self) -> tuple[Any, ...]:
        # Each process has its own clock, so the deadline is pickled as a duration.
        return _restore_budget, (
            self.rng,
            self.cost_limit,
            self.deadline - read_clock(),
            self.target_energy,
            self.sufficient_restart_cost,
            self.prefers_diversity,
            self.token,
            self.spent_cost,
            self.parents,
        )

    @property
    def remaining_seconds(self) -> float:
        """Seconds until the deadline: infinite without one, and 0 once cancelled."""
        if self.token.is_cancelled:
            return 0.0
        return max(0.0, self.deadline - read_clock())

    @property
    def is_expired(self) -> bool:
        """Whether the deadline has passed or the token is cancelled. Cost does not count."""
        return self.remaining_seconds == 0

    @property
    def elapsed_fraction(self) -> float:
        """The fraction of the time from `start_time` to `deadline` that has passed."""
        if self.is_expired:
            return 1.0
        return (read_clock() - self.start_time) / (self.deadline - self.start_time)

    @property
    def remaining_cost(self) -> float:
        """The cost that fits within both `cost_limit` and the deadline."""
        return max(0.0, min(self.cost_limit - self.spent_cost, self.remaining_seconds))

    def record_cost(self, cost: float = 0.0) -> float:
        """Add `cost` to this budget and its parents, and return the used fraction, in [0, 1]."""
        for budget in (*self.parents, self):
            budget.spent_cost += cost
        return min(1.0, max(self.spent_cost / self.cost_limit, self.elapsed_fraction))

    def report_energy(self, energy: float) -> None:
        """Show the caller's callback the `energy` of a state that this restart will return."""
        if energy < self.monitor.min_energy:
            self.monitor.min_energy = float(energy)

    def create_stage(
        self, fraction: float, max_cost: float = math.inf, reserved_seconds: float = 0.0
    ) -> Budget:
        """Return a budget of `fraction` of the remaining cost and time, at most `max_cost`.

        Its deadline is at least `reserved_seconds` before this budget's.
        """
        deadline = read_clock() + fraction * max(0.0, self.remaining_seconds - reserved_seconds)
        cost_limit = max(1e-9, min(max_cost, fraction * (self.cost_limit - self.spent_cost)))
        return Budget(
            self.rng,
            cost_limit,
            deadline,
            self.target_energy,
            self.sufficient_restart_cost,
            self.prefers_diversity,
            self.token,
            parents=(*self.parents, self),
            monitor=self.monitor,
        )


def _restore_budget(
    rng: np.random.Generator,
    cost_limit: float,
    remaining_seconds: float,
    target_energy: float,
    sufficient_restart_cost: float,
    prefers_diversity: bool,
    token: CancellationToken,
    spent_cost: float,
    parents: tuple[Budget, ...],
) -> Budget:
    deadline = read_clock() + remaining_seconds
    return Budget(
        rng,
        cost_limit,
        deadline,
        target_energy,
        sufficient_restart_cost,
        prefers_diversity,
        token,
        spent_cost,
        parents=parents,
    )
