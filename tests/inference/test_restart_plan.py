"""The restarts of a search without a time limit, on many workers."""

import math
import threading
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from support.ising_oracles import create_spin_glass

from conca import Ising
from conca.inference import restart_plan
from conca.inference.multistart import MultistartSearch, StoppingCriteria
from conca.inference.protocols import Candidates, Optimizer, SearchConfig
from conca.inference.restart_plan import plan_round
from conca.runtime.clock import read_clock
from conca.runtime.executor import ThreadExecutor

WORKER_COUNT = 64


@dataclass(frozen=True)
class CountingExecutor(ThreadExecutor):
    """Holds the first items of each call at a barrier, which proves that they run concurrently."""

    concurrent_counts: list = field(default_factory=list)

    def run_items(self, function, items, *arguments):
        barrier = threading.Barrier(min(self.worker_count, len(items)))
        held_ids = {id(item) for item in items[: barrier.parties]}

        def run_item(item):
            if id(item) in held_ids:
                barrier.wait(timeout=120)
            return function(item)

        super().run_items(run_item, items, *arguments)
        self.concurrent_counts.append(barrier.parties)


class InstantOptimizer(Optimizer):
    """A model and its optimizer, whose restarts record their cost limit and return at once."""

    config = SearchConfig(initial_cost=1e-3)
    variables = None

    def __init__(self):
        self.cost_limits = []

    def compute_energies(self, states):
        return states[:, 0]

    def insert_fixed_values(self, states):
        return states

    def run_restart(self, budget):
        self.cost_limits.append(budget.cost_limit)
        states = np.array([[-budget.cost_limit * (1 + budget.rng.random())]])
        return Candidates(states, self.compute_energies(states))


def run_search(model, optimizer, executor):
    criteria = StoppingCriteria(read_clock())
    rng = np.random.default_rng(0)
    return MultistartSearch(model, optimizer, criteria, rng, executor).find_solution()


def assert_equal_solutions(actual, expected):
    np.testing.assert_array_equal(actual.states, expected.states)
    assert (actual.hits, actual.restarts) == (expected.hits, expected.restarts)


def test_long_search_uses_64_workers_within_the_cost_limit():
    optimizer = InstantOptimizer()
    executor = CountingExecutor(WORKER_COUNT)
    solution = run_search(optimizer, optimizer, executor)
    assert executor.concurrent_counts[-3:] == [WORKER_COUNT] * 3
    assert sum(optimizer.cost_limits) < optimizer.config.max_cost
    assert max(optimizer.cost_limits) > optimizer.config.max_cost / 16
    assert_equal_solutions(solution, run_search(optimizer, optimizer, ThreadExecutor(1)))


def test_ising_result_of_wide_rounds_does_not_depend_on_the_worker_count(monkeypatch):
    monkeypatch.setattr(restart_plan, "ROUND", replace(restart_plan.ROUND, min_short_cost=0))
    model = Ising(*create_spin_glass(600, 0, density=0.015)).condition_on(None)

    def run_short_search(executor):
        optimizer = model.create_optimizer("auto")
        optimizer.config = SearchConfig(2e-3, max_cost=0.01, short_restart_factor=0.05)
        return run_search(model, optimizer, executor)

    executor = CountingExecutor(WORKER_COUNT)
    assert_equal_solutions(run_short_search(executor), run_short_search(ThreadExecutor(1)))
    assert max(executor.concurrent_counts) == WORKER_COUNT


@pytest.mark.parametrize(
    ("min_short_cost", "min_success_cost", "is_converging", "expected_count"),
    [
        (0.0, math.inf, False, 66),
        (0.0, 1 / 16, True, 64),
        (0.0, 0.5, True, 4),
        (0.25, 1.0, False, 10),
        (0.6, 0.6, False, 4),
    ],
)
def test_round_cost_does_not_depend_on_the_restart_count(
    min_short_cost, min_success_cost, is_converging, expected_count
):
    costs = plan_round(
        1.0,
        min_short_cost=min_short_cost,
        min_success_cost=min_success_cost,
        is_converging=is_converging,
    )
    assert len(costs) == expected_count
    assert sum(costs) == pytest.approx(4)
    assert min(costs) >= min_short_cost
