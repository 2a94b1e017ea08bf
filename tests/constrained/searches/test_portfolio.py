"""Each search runs alone against an exact answer, so that no other can hide its faults."""

import itertools

import dimod
import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, linear_sum_assignment, milp
from support.constrained_oracles import (
    add_sum,
    create_cqm,
    create_permutation_cqm,
    find_best_permutation,
    find_minimum,
)

from conca.constrained.cqm import convert_cqm
from conca.constrained.presolve import presolve_program
from conca.constrained.searches.portfolio import select_searches
from conca.runtime.budget import Budget

PERMUTATION_SEARCHES = ["SwapAnnealing", "SwapTabuSearch"]


def assert_searches_reach(cqm, expected_names, expected_energy, cost_limit=0.03):
    program = convert_cqm(cqm)
    reduced, variable_map, _ = presolve_program(program)
    factories = select_searches(reduced)
    assert [factory.func.__name__ for factory in factories] == expected_names
    for create_search in factories:
        assert_search_reaches(program, variable_map, create_search, expected_energy, cost_limit)


def assert_search_reaches(program, variable_map, create_search, expected_energy, cost_limit):
    warm_start = None
    for limit in (cost_limit, 1e-4):  # the short second search must keep its warm start
        rng = np.random.default_rng(0)
        search = create_search(rng)
        list(search.iterate_slices(Budget(rng, limit), warm_start))
        warm_start = search.get_best_state().astype(float)
        energy = program.evaluate_states(variable_map.expand_states(warm_start[None])).energies
        assert energy[0] == pytest.approx(expected_energy), create_search.func.__name__


def solve_linear_program(costs, matrix, lower, upper, max_value=1):
    constraints = LinearConstraint(matrix, lower, upper)
    return milp(costs, constraints=constraints, integrality=1, bounds=Bounds(0, max_value)).fun


@pytest.mark.parametrize("shape", [(7, 7), (4, 7)])
def test_quadratic_assignment_reaches_optimum(shape):
    rng = np.random.default_rng(0)
    linear = rng.normal(size=shape)
    quadratic = rng.normal(size=(linear.size, linear.size))
    expected = find_best_permutation(linear, quadratic)
    assert_searches_reach(create_permutation_cqm(linear, quadratic), PERMUTATION_SEARCHES, expected)


def test_assignment_avoids_forbidden_cells():
    costs = np.random.default_rng(0).integers(1, 100, (12, 12)).astype(float)
    cqm = create_permutation_cqm(costs)
    for row, column in enumerate(costs.argmin(axis=1)):
        add_sum(cqm, [12 * row + column], "==", 0)
        costs[row, column] = np.inf
    assert_searches_reach(cqm, PERMUTATION_SEARCHES, costs[linear_sum_assignment(costs)].sum())


@pytest.mark.parametrize("is_symmetric", [True, False])
@pytest.mark.parametrize("is_cycle", [True, False])
def test_sequence_reaches_optimum(is_symmetric, is_cycle):
    rng = np.random.default_rng(1)
    distances = rng.uniform(1, 9, (7, 7))
    distances = distances + distances.T if is_symmetric else distances
    successors = np.roll(np.eye(7), 1, axis=1)
    linear = np.zeros((7, 7))
    if not is_cycle:
        successors[-1, 0] = 0
        linear[[0, -1]] = rng.uniform(1, 9, (2, 7))
    order = rng.permutation(7)
    linear = linear[order].T.copy()  # shuffled positions, as the columns
    quadratic = np.kron(distances, successors[order][:, order])
    expected = find_best_permutation(linear, quadratic)
    assert_searches_reach(create_permutation_cqm(linear, quadratic), ["SequenceSearch"], expected)


def add_side_constraint(cqm, kind, rng):
    """Constrain a sequence of 7 items, whose variable 7 * position + item is binary."""
    grid = np.arange(49).reshape(7, 7)
    if kind == "precedence":
        for first, second in (1, 2), (2, 3), (4, 3):
            signed_positions = np.outer(np.arange(7), [1, -1])
            add_sum(cqm, grid[:, [first, second]], "<=", -1, signed_positions)
    elif kind == "window":
        for item in 0, 1, 5:
            add_sum(cqm, grid[1:4, item], "==", 1)
    elif kind == "forbidden":
        add_sum(cqm, [*grid[:4, :2].ravel(), *grid[3:, 4]], "==", 0)
    elif kind == "soft":
        terms = [(int(index), rng.uniform(1, 3)) for index in grid.ravel()]
        cqm.add_constraint(terms, "<=", 10, weight=1.5, penalty="quadratic")
    else:
        resources = np.kron(np.eye(7, k=1), rng.uniform(0, 1, (7, 7)))
        cqm.add_constraint(dimod.BQM(resources, "BINARY"), "<=", 1.8)


@pytest.mark.parametrize("kind", ["precedence", "window", "forbidden", "soft", "resource"])
@pytest.mark.parametrize(("is_symmetric", "is_cycle"), [(True, True), (False, True), (True, False)])
def test_sequence_with_side_constraints_reaches_optimum(kind, is_symmetric, is_cycle):
    rng = np.random.default_rng(3)
    distances = rng.uniform(1, 9, (7, 7))
    distances = distances + distances.T if is_symmetric else distances
    successors = np.roll(np.eye(7), 1, axis=1) if is_cycle else np.eye(7, k=1)
    cqm = create_permutation_cqm(np.zeros((7, 7)), np.kron(successors, distances))
    add_side_constraint(cqm, kind, rng)
    states = np.eye(7, dtype=np.int8)[list(itertools.permutations(range(7)))].reshape(-1, 49)
    record = dimod.SampleSet.from_samples_cqm((states, range(49)), cqm).record
    expected = record.energy[record.is_feasible].min()
    costs = cqm.objective.energies((states, range(49)))
    assert not record.is_satisfied[np.isclose(costs, costs.min())].all()

    program = convert_cqm(cqm)
    reduced, variable_map, _ = presolve_program(program)
    create_search = select_searches(reduced)[0]
    assert create_search.func.__name__ == "ConstrainedSequenceSearch"
    assert_search_reaches(program, variable_map, create_search, expected, cost_limit=0.02)


def test_position_dependent_costs_are_not_a_sequence():
    rng = np.random.default_rng(2)
    linear = rng.uniform(1, 9, (6, 6))
    quadratic = np.kron(np.roll(np.eye(6), 1, axis=1), rng.uniform(1, 9, (6, 6)))
    expected = find_best_permutation(linear, quadratic)
    assert_searches_reach(create_permutation_cqm(linear, quadratic), PERMUTATION_SEARCHES, expected)


def test_multidimensional_knapsack_reaches_optimum():
    rng = np.random.default_rng(0)
    costs = -rng.integers(1, 100, 25)
    weights = rng.integers(1, 100, (5, 25))
    cqm = create_cqm(costs)
    for row in weights:
        add_sum(cqm, range(25), "<=", 500, row)
    expected = solve_linear_program(costs, weights, -np.inf, 500)
    assert_searches_reach(cqm, ["DenseSearch", "ChainSearch"], expected)


def test_set_cover_reaches_optimum():
    rng = np.random.default_rng(0)
    costs = rng.integers(1, 100, 80)
    coverage = rng.random((30, 80)) < 0.12
    cqm = create_cqm(costs)
    for row in coverage:
        add_sum(cqm, np.flatnonzero(row), ">=", 1)
    expected = solve_linear_program(costs, coverage, 1, np.inf)
    assert_searches_reach(cqm, ["WeightingSearch", "ChainSearch"], expected)


def test_one_hot_groups_with_conflicts_reach_optimum():
    rng = np.random.default_rng(0)
    cqm = create_cqm(rng.normal(size=15), rng.normal(size=(15, 15)))
    for group in np.arange(15).reshape(5, 3):
        add_sum(cqm, group, "==", 1)
    add_sum(cqm, [0, 3, 6], "<=", 1)
    cqm.add_constraint(dimod.Binary(1) * dimod.Binary(13) + dimod.Binary(2) * dimod.Binary(9) == 0)
    assert_searches_reach(cqm, ["OneHotSearch", "ChainSearch"], find_minimum(cqm))


def test_integer_transportation_reaches_optimum():
    rng = np.random.default_rng(0)
    costs = rng.integers(1, 30, 12)
    matrix = np.vstack([np.kron(np.eye(3), np.ones(4)), np.kron(np.ones(3), np.eye(4))])
    totals = [310, 220, 170, 150, 250, 180, 120]
    cqm = dimod.CQM()
    cqm.add_variables("INTEGER", range(12))
    cqm.set_objective(enumerate(costs.tolist()))
    for row, total in zip(matrix, totals, strict=True):
        add_sum(cqm, np.flatnonzero(row), "==", total)
    expected = solve_linear_program(costs, matrix, totals, totals, np.inf)
    assert_searches_reach(cqm, ["ChainSearch"], expected, cost_limit=0.1)
