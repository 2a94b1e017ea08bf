"""Biased sweeps and their coarse weights, against naive energies and Metropolis sweeps."""

import networkx as nx
import numpy as np
import pytest
from support.ising_oracles import compute_naive_energies, create_spin_glass

from conca import Ising
from conca.ising.replicas.biased_batch import NO_VARIATION, BiasedReplicaBatch, BiasVariation
from conca.ising.solvers.local_search import GraphSearcher
from conca.runtime.budget import Budget


@pytest.mark.parametrize("scale", [1e-20, 1e9])
@pytest.mark.parametrize(
    ("density", "expected_dtype", "tolerance"), [(0.02, np.int8, 0.01), (0.1, np.int16, 1e-3)]
)
def test_coarse_energies_approximate_exact_ones_at_any_scale(
    density, expected_dtype, tolerance, scale
):
    J, h = create_spin_glass(400, 0, density=density)
    J[:200] *= 0.01  # rows differ in scale
    J[:, -1] = h[-1] = 0  # the last spin is isolated
    searcher = GraphSearcher(Ising(scale * J, scale * h).condition_on().graph)
    schedule = searcher.get_schedule()
    rng = np.random.default_rng(0)
    batch = BiasedReplicaBatch(
        searcher.biased_layout, schedule.hot, schedule.cold, rng, batch_count=2
    )
    assert batch.layout.dtype == expected_dtype

    for temperature in schedule.cold, schedule.final:
        batch.run_sweeps(np.full(20, temperature))
        states = batch.get_states(np.arange(batch.replica_count))
        expected = scale * compute_naive_energies(J, h, states[:, :-1])
        np.testing.assert_allclose(batch.compute_energies(), expected, rtol=tolerance)
    assert batch.layout is searcher.batch_layout


def test_biased_sweeps_reach_lower_energies_than_metropolis_on_a_graph_with_hubs():
    graph = Ising.from_maxcut(nx.powerlaw_cluster_graph(1500, 6, 0.9, seed=0)).condition_on().graph
    searcher = GraphSearcher(graph)
    schedule = searcher.get_schedule()
    run_count = 8
    energies = np.empty((2, run_count))
    for seed in range(run_count):
        budgets = [Budget(np.random.default_rng(seed), 150 * searcher.sweep_cost) for _ in range(2)]
        biased_run = searcher.anneal_biased_population(
            budgets[0], 1, schedule, NO_VARIATION, resample=True
        )
        energies[0, seed] = biased_run.min_energy
        energies[1, seed] = searcher.anneal_replica_batch(budgets[1], 1, resample=True).min_energy
    standard_error = np.sqrt(energies.var(axis=1).sum() / run_count)
    assert energies[0].mean() < energies[1].mean() - 3 * standard_error


def test_runs_with_varied_biases_end_in_more_distant_states():
    graph = Ising.from_maxcut(nx.gnm_random_graph(5000, 12500, seed=0)).condition_on().graph
    searcher = GraphSearcher(graph)

    def compute_mean_overlap(variation):
        budget_cost = 1000 * searcher.sweep_cost
        runs = [
            searcher.anneal_biased_population(
                Budget(np.random.default_rng(seed), budget_cost),
                1,
                searcher.get_schedule(),
                variation,
                resample=True,
            )
            for seed in range(8)
        ]
        states = np.array([run.states[0] for run in runs], float)
        overlaps = np.abs(states @ states.T) / states.shape[1]
        return overlaps[np.triu_indices(len(states), 1)].mean()

    varied_overlap = compute_mean_overlap(BiasVariation(strength=0.2, spread=0.7))
    assert varied_overlap < 0.8 * compute_mean_overlap(NO_VARIATION)
