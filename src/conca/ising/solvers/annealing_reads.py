"""Many independent annealing runs ("reads" in dimod), each of which returns its final state."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from conca.ising.costs import COSTS
from conca.ising.replicas.batch import ReplicaBatch
from conca.ising.replicas.single import SingleReplica
from conca.ising.solvers.annealing import (
    FINAL_QUENCH_SWEEPS,
    TemperatureSchedule,
    iterate_annealing,
)
from conca.ising.solvers.local_search import GraphSearcher
from conca.kernels.ising.replica_batch import LANES
from conca.runtime.budget import Budget
from conca.runtime.clock import read_clock
from conca.runtime.cost_model import COST_MODEL
from conca.runtime.executor import Executor
from conca.runtime.progress import track_progress

#: The limit on the number of reads when only a deadline ends them.
MAX_TIMED_READ_COUNT = 10**5


@dataclass(frozen=True)
class ReadConfig:
    """How reads are grouped into tasks and rounds. All values are heuristic."""

    #: Reads spend more sweeps at high temperature than a search, which slows a single replica.
    single_replica_slowdown: float = 1.5
    #: The cost in seconds that amortizes scheduling a task on a thread.
    task_cost: float = 4e-3
    #: A round of one task runs on the calling thread if a batch costs less than this many tasks.
    max_inline_cost_ratio: int = 10
    #: The first rounds have one task per worker, so that an interruption takes effect early.
    short_round_count: int = 4
    #: Later rounds have this many tasks per worker, unless one batch exceeds `task_cost`.
    tasks_per_worker: int = 4


READS = ReadConfig()


class _ReadTask(NamedTuple):
    #: The index of the first read of each batch.
    batch_starts: range
    #: A stage of the budget of all reads.
    budget: Budget


@dataclass(frozen=True)
class AnnealingReads:
    """The specification of a set of reads.

    Under a deadline, `read_count` or `sweep_count` may be None, and the deadline then sets it.
    """

    searcher: GraphSearcher
    schedule: TemperatureSchedule
    read_count: int | None
    sweep_count: int | None
    #: One row per read, or no rows for random initial states.
    initial_states: np.ndarray
    #: Whether each read ends with zero-temperature sweeps.
    ends_with_quench: bool

    @cached_property
    def _batch_size(self) -> int:
        """`LANES` if a replica batch is cheaper than the same reads one by one, otherwise 1."""
        single_cost = READS.single_replica_slowdown * self.searcher.single_layout.sweep_cost
        single_cost += COSTS.annealing_setup / (self.sweep_count or math.inf)
        used_lane_count = min(self.read_count or LANES, LANES)
        return LANES if self.searcher.batch_sweep_cost < single_cost * used_lane_count else 1

    @property
    def _sweep_cost(self) -> float:
        if self._batch_size > 1:
            return self.searcher.batch_sweep_cost
        return self.searcher.single_layout.sweep_cost

    def draw_states(
        self,
        rng: np.random.Generator,
        executor: Executor,
        deadline: float,
        should_stop: Callable[[], bool] | None,
    ) -> np.ndarray:
        """Run the reads in rounds, and return their final states as rows.

        `should_stop` is called on this thread after each round, once per read of that round. The
        read at which it returns True is the last one.
        """
        read_count = self.read_count or MAX_TIMED_READ_COUNT
        sweep_count = math.inf if self.sweep_count is None else self.sweep_count
        batch_cost = self._sweep_cost * sweep_count + COSTS.annealing_setup
        reads_per_task = self._batch_size * max(1, int(READS.task_cost / batch_cost))
        pending = [
            range(start, min(start + reads_per_task, read_count), self._batch_size)
            for start in range(0, read_count, reads_per_task)
        ]
        budget = Budget(rng, math.inf, deadline)
        results: list[np.ndarray] = []
        completed_count = 0
        with track_progress("annealing") as report_progress:
            while pending:
                round_size = _choose_round_size(executor, batch_cost, len(results), deadline)
                tasks = self._create_tasks(pending, round_size, budget)
                del pending[:round_size]

                start_time = read_clock()
                if len(tasks) == 1 and batch_cost < READS.max_inline_cost_ratio * READS.task_cost:
                    results.append(self._run_task(tasks[0]))
                else:
                    results += executor.map_items(self._run_task, tasks, budget.token)
                completed_fraction = len(results) * reads_per_task / read_count
                report_progress(max(budget.elapsed_fraction, completed_fraction))
                previous_count = completed_count
                completed_count += sum(map(len, results[-len(tasks) :]))
                if should_stop is not None:
                    for read_index in range(previous_count, completed_count):
                        if should_stop():
                            return np.concatenate(results)[: read_index + 1]
                # A round that the deadline truncates would return worse reads than the others.
                round_seconds = read_clock() - start_time
                if self.sweep_count is not None and budget.remaining_seconds < round_seconds:
                    break
        return np.concatenate(results)

    def _create_tasks(
        self, pending: list[range], round_size: int, budget: Budget
    ) -> list[_ReadTask]:
        """Return the first `round_size` of the `pending` tasks, each with its own random stream."""
        # Without a sweep count, the remaining rounds share the remaining time equally.
        round_count = math.ceil(len(pending) / round_size)
        time_fraction = 1 / round_count if self.sweep_count is None else 1.0
        selected = pending[:round_size]
        return [
            _ReadTask(batch_starts, replace(budget.create_stage(time_fraction), rng=rng))
            for batch_starts, rng in zip(selected, budget.rng.spawn(len(selected)), strict=True)
        ]

    def _run_task(self, task: _ReadTask) -> np.ndarray:
        """Anneal the batches of `task` until the overall deadline, and at least one of them."""
        overall_budget = task.budget.parents[0]
        states = []
        for batch_start in task.batch_starts:
            states.append(self._anneal_batch(batch_start, task.budget))
            if overall_budget.is_expired:
                break
        return np.concatenate(states)

    def _anneal_batch(self, batch_start: int, budget: Budget) -> np.ndarray:
        """Return the final states of the batch whose first read has the index `batch_start`."""
        initial_states = self.initial_states[batch_start : batch_start + self._batch_size]
        has_initial_states = len(initial_states) > 0
        if self._batch_size == 1:
            initial_state = initial_states[0] if has_initial_states else None
            replica = SingleReplica(self.searcher.single_layout, budget.rng, initial_state)
            self._anneal_replicas(replica, budget)
            return replica.get_state()[None]
        batch = ReplicaBatch(
            self.searcher.batch_layout, budget.rng, initial_states if has_initial_states else None
        )
        self._anneal_replicas(batch, budget)
        lane_count = LANES if self.read_count is None else min(LANES, self.read_count - batch_start)
        return batch.get_states(np.arange(lane_count))

    def _anneal_replicas(self, replicas: ReplicaBatch | SingleReplica, budget: Budget) -> None:
        sweep_count = self.sweep_count
        if sweep_count is None:
            sweep_count = max(1, int(budget.remaining_seconds / self._sweep_cost))
        for _ in iterate_annealing(replicas, self.schedule, sweep_count, budget):
            pass
        if self.ends_with_quench and sweep_count:
            replicas.run_sweeps(np.zeros(FINAL_QUENCH_SWEEPS))


def _choose_round_size(
    executor: Executor, batch_cost: float, completed_task_count: int, deadline: float
) -> int:
    """Return the number of tasks in the next round."""
    if completed_task_count < READS.short_round_count * executor.worker_count:
        tasks_per_worker = 1
    elif executor.is_remote and deadline == math.inf:
        tasks_per_worker = math.ceil(COST_MODEL.min_remote_cost / max(batch_cost, READS.task_cost))
    elif batch_cost <= READS.task_cost:
        tasks_per_worker = READS.tasks_per_worker
    else:
        tasks_per_worker = 1
    return tasks_per_worker * executor.worker_count
