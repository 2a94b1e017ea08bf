from unittest.mock import Mock

import dimod
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from support.constrained_oracles import add_sum, create_cqm, create_permutation_cqm

import conca
from conca.constrained import constraint_recovery
from conca.constrained.constraint_recovery import recover_constraints
from conca.constrained.penalty_optimizer import may_have_penalties
from conca.constrained.product_recovery import recover_polynomial
from conca.constrained.qubo import Qubo, convert_graph
from conca.kernels import jit
from conca.kernels.constrained import recovery


def create_knapsacks(rng, row_count=3):
    cqm = create_cqm(-rng.integers(1, 100, 30))
    for _ in range(row_count):
        add_sum(cqm, range(30), "<=", 600, rng.integers(1, 100, 30))
    return cqm


def create_single_knapsack(rng):
    return create_knapsacks(rng, row_count=1)


def create_equality_knapsack(rng):
    cqm = create_cqm(-rng.integers(1, 100, 30))
    weights = rng.integers(100, 1000, 30)
    add_sum(cqm, range(30), "==", weights[::2].sum(), weights)
    return cqm


def create_signed_decimal_equality(rng):
    cqm = create_cqm(rng.normal(size=30))
    weights = rng.integers(100, 900, 25) * np.repeat([-1, 1], [3, 22]) / 100
    add_sum(cqm, range(25), "==", weights[::3].sum(), weights)
    return cqm


def create_cover(rng):
    cqm = create_cqm(rng.uniform(1, 9, 40))
    for size in range(2, 12):
        add_sum(cqm, rng.choice(40, size, replace=False), ">=", 1)
    return cqm


def create_assignment(rng):
    return create_permutation_cqm(rng.normal(size=(6, 6)), rng.normal(size=(36, 36)))


def create_roster(rng):
    grid = np.arange(48).reshape(6, 4, 2)
    cqm = create_cqm(rng.integers(1, 9, 48))
    for shift in grid.reshape(6, -1).T:
        add_sum(cqm, shift, "==", 2)
    for nurse in grid:
        add_sum(cqm, nurse, "<=", 3)
        for day in nurse:
            add_sum(cqm, day, "<=", 1)
    return cqm


def create_mixed_signs(rng):
    cqm = create_cqm(rng.normal(size=25))
    for _ in range(12):
        add_sum(cqm, rng.choice(25, 3, replace=False), "<=", 0, [1, -1, -1])
    return cqm


@pytest.mark.parametrize("vartype", ["BINARY", "SPIN"])
@pytest.mark.parametrize(
    "create_model",
    [
        create_knapsacks,
        create_single_knapsack,
        create_equality_knapsack,
        create_signed_decimal_equality,
        create_cover,
        create_assignment,
        create_roster,
        create_mixed_signs,
    ],
)
def test_recovered_program_equals_the_original(create_model, vartype):
    rng = np.random.default_rng(0)
    cqm = create_model(rng)
    bqm = dimod.cqm_to_bqm(cqm)[0].change_vartype(vartype, inplace=False)
    size = len(cqm.variables)
    slack_labels = [label for label in bqm.variables if label not in cqm.variables]
    bqm.relabel_variables({label: size + index for index, label in enumerate(slack_labels)})
    model = conca.Ising.from_bqm(bqm).condition_on()
    assert may_have_penalties(model.graph)
    problem = recover_constraints(convert_graph(model.graph))
    assert problem.variables.tolist() == list(range(size))
    assert problem.program.constraints.count == len(cqm.constraints)

    solution = conca.minimize(cqm, time_limit=0.02, seed=0, n_jobs=1)
    states = np.vstack([solution.states, rng.random((50, size)) < rng.random((50, 1))])
    record = dimod.SampleSet.from_samples_cqm((states, range(size)), cqm).record
    energies = problem.program.evaluate_states(states).energies
    expected = np.where(record.is_feasible, record.energy, np.inf)
    np.testing.assert_allclose(energies, expected, atol=1e-6)
    qubo_energies = model.compute_energies(problem.expand_states(states[record.is_feasible]))
    np.testing.assert_allclose(qubo_energies, record.energy[record.is_feasible], atol=1e-6)


def test_slack_encoded_knapsack_reaches_optimum():
    rng = np.random.default_rng(1)
    weights, profits = rng.integers(1, 100, (2, 50))
    best_profits = np.zeros(1001, int)
    for weight, profit in zip(weights, profits, strict=True):
        best_profits[weight:] = np.maximum(best_profits[weight:], best_profits[:-weight] + profit)
    bqm = dimod.cqm_to_bqm(dimod.generators.knapsack(profits, weights, 1000))[0]
    solution = conca.minimize(bqm, stop_at=-best_profits[-1], seed=0, n_jobs=1)
    assert solution.energy == bqm.energy(solution.state) == -best_profits[-1]
    assert not solution.optimal


def test_at_most_one_penalties_without_slack_are_recovered():
    costs = np.random.default_rng(0).integers(1, 10, (4, 7))
    grid = np.arange(28).reshape(4, 7)
    qubo = np.diag(costs.ravel() - 100.0)
    for group in (*grid, *grid.T):
        qubo[np.ix_(group, group)] += 100 * (1 - np.eye(len(group)))
    model = conca.Ising.from_qubo(qubo, offset=400)
    constraints = recover_constraints(convert_graph(model.condition_on().graph)).program.constraints
    assert sorted(zip(constraints.lower, constraints.upper, strict=True)) == 7 * [(0, 1)] + 4 * [
        (1, 1)
    ]
    assert conca.minimize(model, seed=0).energy == costs[linear_sum_assignment(costs)].sum()


def test_weak_penalty_returns_the_infeasible_minimum():
    cqm = create_cqm(np.tile([-15, -14, 0], 12))
    for group in np.arange(36).reshape(12, 3):
        add_sum(cqm, group, "<=", 1)
    bqm = dimod.cqm_to_bqm(cqm, lagrange_multiplier=10)[0]
    assert conca.minimize(bqm, seed=0).energy == 12 * (-15 - 14 + 10)


@pytest.mark.parametrize("vartype", ["BINARY", "SPIN"])
def test_quadratized_polynomial_is_recovered(vartype):
    rng = np.random.default_rng(0)
    terms = {(index,): 0.5 for index in range(12)}
    terms |= {tuple(rng.choice(12, 5, replace=False).tolist()): rng.normal() for _ in range(15)}
    polynomial = dimod.BinaryPolynomial(terms, vartype).to_binary()
    bqm = dimod.make_quadratic(polynomial, 1e4, "BINARY")
    model = conca.Ising.from_bqm(bqm).condition_on()
    problem = recover_polynomial(convert_graph(model.graph))
    assert len(problem.variables) == 12
    states = (np.arange(4096)[:, None] >> np.arange(12) & 1).astype(np.int8)
    energies = model.compute_energies(problem.expand_states(states))
    np.testing.assert_allclose(problem.term_sum.compute_energies(states), energies, atol=1e-6)
    expected = np.sort(polynomial.energies((states, range(12))))
    np.testing.assert_allclose(np.sort(energies), expected, atol=1e-6)
    solution = conca.minimize(bqm, stop_at=expected[0] + 1e-6, seed=0, n_jobs=1)
    assert solution.energy == pytest.approx(expected[0])


def test_unconstrained_problems_skip_recovery():
    rng = np.random.default_rng(0)
    maxcut = conca.Ising.from_maxcut(np.triu(rng.random((60, 60)) < 0.2, 1))
    qubo = conca.Ising.from_qubo(rng.integers(-100, 101, (60, 60)))
    for model in (maxcut.condition_on(), qubo.condition_on()):
        assert not may_have_penalties(model.graph)
        assert recover_constraints(convert_graph(model.graph)) is None


def test_first_recovery_compiles_the_kernels_of_every_later_one(tmp_path, monkeypatch):
    monkeypatch.setitem(jit._cache_directories, "constrained", tmp_path)
    monkeypatch.setattr(jit, "_compiled_groups", set())
    clique_kernel = Mock(wraps=recovery.cover_with_cliques)
    monkeypatch.setattr(constraint_recovery, "cover_with_cliques", clique_kernel)
    negative_couplings = sparse.csr_array(np.eye(4) - 1)  # they form no penalty clique
    assert recover_constraints(Qubo(0.0, np.zeros(4), negative_couplings)) is None
    clique_kernel.assert_called_once()

    one_hot = Qubo(0.0, -np.ones(4), -2 * negative_couplings)
    recover_constraints(one_hot)
    assert len(recovery.cover_with_cliques.signatures) == 1
    assert len(recovery.find_slack_bits.signatures) == 1
