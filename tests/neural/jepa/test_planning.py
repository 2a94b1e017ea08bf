"""World models and their plans, in a 10 × 10 room with a wall, and on a line of cells."""

import itertools

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("torch")

import torch
from support.room_environment import apply_actions, draw_transitions

import conca
from conca.neural import JEPA


@pytest.fixture(scope="module")
def world_model():
    torch.set_num_threads(1)
    return JEPA(n_steps=800, batch_size=128, random_state=0).fit(**draw_transitions(10_000))


def reaches_goal(select_action, position, goal):
    for _ in range(25):
        position = apply_actions(position, select_action(position, goal))
        if np.linalg.norm(position - goal) < 0.6:
            return True
    return False


def test_plans_avoid_the_wall_that_blocks_a_greedy_policy(world_model):
    def select_planned_action(position, goal):
        return world_model.plan(position, goal)[0]

    def select_greedy_action(position, goal):
        return (goal - position).clip(-1, 1)

    # Each task is a start and a goal on opposite sides of the wall.
    tasks = np.random.default_rng(1).uniform(1, [4, 5], (4, 2, 2))
    tasks[:2, 0, 0] += 5
    tasks[2:, 1, 0] += 5
    assert sum(reaches_goal(select_planned_action, *task) for task in tasks) >= 3
    assert not any(reaches_goal(select_greedy_action, *task) for task in tasks)


def test_real_transitions_have_lower_energy_than_impossible_ones(world_model):
    states, actions, next_states = draw_transitions(300, seed=1).values()
    real_energies = world_model.energy(states, next_states, actions=actions)
    reversed_energies = world_model.energy(states, next_states, actions=-actions)
    assert np.mean(real_energies < reversed_energies) > 0.9

    before_wall = [[4.2, 2.0]]
    action = [[0.9, 0.0]]
    crossing_energy = world_model.energy(before_wall, [[5.8, 2.0]], actions=action)
    assert crossing_energy > 20 * world_model.energy(before_wall, before_wall, actions=action)


def test_minimizing_a_route_beats_random_search_and_equals_plan(world_model):
    route = world_model.route([1, 1], [3, 8], horizon=4)
    solution = conca.minimize(route, seed=0)
    np.testing.assert_array_equal(solution.state, world_model.plan([1, 1], [3, 8], 4))
    np.testing.assert_allclose(route.energy(solution.states), solution.energies, rtol=1e-4)
    random_plans = np.random.default_rng(0).uniform(-1, 1, (2000, 4, 2))
    assert solution.energy < route.energy(random_plans).min()
    assert np.abs(solution.states).max() <= 1


def test_given_fixes_complete_actions(world_model):
    route = world_model.route([1, 1], [3, 8], horizon=4)
    constrained = conca.minimize(route, given={(0, 0): -0.3, (0, 1): -0.7}, seed=0)
    assert constrained.state[0].tolist() == [-0.3, -0.7]
    assert constrained.energy == pytest.approx(route.energy(constrained.state)[0], rel=1e-4)
    assert constrained.energy > conca.minimize(route, seed=0).energy
    with pytest.raises(ValueError, match="only part of the action at step 0"):
        conca.minimize(route, given={(0, 0): 0.5})


@pytest.mark.parametrize("infer", [conca.log_partition, lambda model: conca.sample(model, 5)])
def test_unnormalized_energies_reject_sampling_and_log_partition(infer, world_model):
    with pytest.raises(ValueError, match="not normalized"):
        infer(world_model)
    with pytest.raises(ValueError, match=r"only conca\.minimize applies"):
        infer(world_model.route([1, 1], [3, 8]))


def test_loaded_world_model_gives_identical_embeddings_and_plans(world_model, tmp_path):
    conca.save(world_model, tmp_path / "model.conca")
    loaded = conca.load(tmp_path / "model.conca")
    states = draw_transitions(9)["X"]
    np.testing.assert_array_equal(loaded.transform(states), world_model.transform(states))
    assert (loaded.spread_, loaded.rank_) == (world_model.spread_, world_model.rank_)
    np.testing.assert_array_equal(loaded.plan([1, 1], [9, 1]), world_model.plan([1, 1], [9, 1]))


def test_search_over_discrete_actions_finds_the_enumerated_optimum(tmp_path):
    displacements = {7: 1, 20: -1, 3: 0}
    rng = np.random.default_rng(0)
    cells = rng.integers(8, size=500)
    actions = rng.choice(list(displacements), 500)
    next_cells = np.clip(cells + [displacements[action] for action in actions], 0, 7)
    states = pd.DataFrame({"cell": cells})
    next_states = pd.DataFrame({"cell": next_cells})
    model = JEPA(n_steps=200, batch_size=64, random_state=0)
    model.fit(states, actions=actions, next_states=next_states)
    conca.save(model, tmp_path / "line.conca")
    model = conca.load(tmp_path / "line.conca")

    plan = model.plan(pd.Series({"cell": 5}), [2], horizon=4)
    assert (plan.tolist(), plan.dtype) == ([20, 20, 20, 3], np.int64)
    route = model.route([0], [6], horizon=6)
    min_energy = route.energy(list(itertools.product(displacements, repeat=6))).min()
    assert conca.minimize(route, seed=0).energy == pytest.approx(min_energy, rel=1e-4)
    assert model.set_output(transform="pandas").transform(states).columns[-1] == "jepa15"
    with pytest.raises(ValueError, match="action 4 is none of the 3"):
        model.energy(states[:1], next_states[:1], actions=[4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.energy([[1, 1]]), "actions="),
        (lambda model: model.energy([[1, 1]], [[1, 1]], actions=[0.5]), "actions has shape"),
        (lambda model: model.plan([1, np.nan], [2, 2]), "start contains NaN"),
        (lambda model: model.plan([1, 1e30], [2, 2]), "embedding of start overflows"),
        (lambda model: model.plan([1, 1], np.ones((5, 2))), "goal must be one state, got 5"),
        (lambda model: model.plan([1, 1], [2, 2], horizon=10**6), "horizon .* limit of 1,000"),
        (lambda model: model.route([1, 1], [2, 2]).energy(np.zeros((5, 2))), r"expected \(6, 2\)"),
    ],
)
def test_queries_reject_invalid_arguments(call, message, world_model):
    with pytest.raises(ValueError, match=message):
        call(world_model)
