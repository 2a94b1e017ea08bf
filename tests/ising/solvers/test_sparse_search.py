"""The division of a restart's budget into one long run, short runs and reheating cycles."""

import pickle

import numpy as np
import pytest
from support.ising_oracles import create_spin_glass

from conca import Ising
from conca.ising.solvers.local_search import GraphSearcher
from conca.ising.solvers.sparse_search import SparseSearch
from conca.runtime.budget import Budget


@pytest.fixture(scope="module")
def searcher():
    J, _ = create_spin_glass(600, 0, density=0.012)
    return GraphSearcher(Ising(J).condition_on().graph)


def create_budget(searcher, run_length, **options):
    cost_limit = run_length * searcher.saturation_sweep_count * searcher.sweep_cost
    return Budget(np.random.default_rng(0), cost_limit, **options)


@pytest.mark.parametrize(
    ("run_length", "prefers_diversity", "is_long"),
    [(15, False, True), (15, True, False), (2, True, True)],
)
def test_first_run_is_short_only_if_a_large_budget_prefers_diversity(
    searcher, run_length, prefers_diversity, is_long
):
    budget = create_budget(searcher, run_length, prefers_diversity=prefers_diversity)
    stage_budget = pickle.loads(pickle.dumps(budget)).create_stage(1.0)  # as on a remote worker
    SparseSearch(searcher, stage_budget).run_attempt()
    assert (stage_budget.spent_cost > budget.cost_limit / 2) == is_long


@pytest.mark.parametrize("is_biased", [False, True])
def test_reheating_improves_a_greedy_state_and_then_never_worsens_it(searcher, is_biased):
    states = [searcher.graph.create_greedy_state()]
    for run_length in 3, 0.3:
        budget = create_budget(searcher, run_length)
        search = SparseSearch(searcher, budget)
        states.append(search._reheat_state(states[-1], budget, is_biased=is_biased))
    greedy_energy, first_energy, second_energy = searcher.graph.compute_energies(np.array(states))
    assert second_energy <= first_energy < 1.1 * greedy_energy < 0
