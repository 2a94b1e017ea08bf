"""`minimize` on Potts models."""

import numpy as np
import pytest
from support.ising_oracles import create_torus
from support.potts_oracles import create_block_mapping, create_potts_glass

import conca
from conca import Potts


def create_planted_coloring(node_count, color_count, mean_degree):
    rng = np.random.default_rng(0)
    colors = rng.integers(color_count, size=node_count)
    is_candidate = rng.random((node_count, node_count)) < mean_degree / node_count
    edges = np.triu(is_candidate & (colors[:, None] != colors))
    h = np.zeros((node_count, color_count))
    return Potts(create_block_mapping(edges, np.eye(color_count)), h), colors


@pytest.mark.parametrize("method", ["auto", "exact", "annealing", "tabu", "tempering"])
@pytest.mark.parametrize("scale", [1e-20, 1e9])
def test_each_method_finds_the_minimum_at_any_scale(method, scale):
    problem = create_potts_glass(8, 3, seed=0, scale=scale)
    states = problem.enumerate_states()
    states = states[states[:, 0] == 1]
    solution = conca.minimize(Potts(*problem), method=method, given={0: 1}, seed=0)
    np.testing.assert_array_equal(solution.state, states[problem.compute_energies(states).argmin()])
    assert solution.optimal == (method in ("auto", "exact"))


def test_proper_coloring_is_found_and_proved_optimal():
    model, _ = create_planted_coloring(150, 5, mean_degree=14)
    solution = conca.minimize(model, seed=0)
    assert solution.energy == model.energy(solution.state) == 0
    assert solution.optimal


def test_large_ferromagnet_reaches_its_ground_state():
    model = Potts(create_block_mapping(create_torus(16), np.eye(4)))
    assert conca.minimize(model, seed=0).energy == -2 * 16**2


@pytest.mark.parametrize("method", ["auto", "annealing"])
def test_warm_start_is_improved(method):
    model, colors = create_planted_coloring(300, 8, mean_degree=45)
    colors[:10] = 0
    solution = conca.minimize(
        model, method=method, initial_state=colors, seed=0, callback=lambda seconds, _: seconds > 5
    )
    assert solution.energy == 0 < model.energy(colors)
