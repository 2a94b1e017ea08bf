import pickle
import signal

import dimod
import joblib
import numpy as np
import pytest
from support.constrained_oracles import (
    add_sum,
    create_cqm,
    create_random_cqm,
    evaluate_state,
    find_minimum,
    list_domain,
)

import conca
from conca.constrained import cqm as cqm_module
from conca.constrained.conditioned_model import ConstrainedModel
from conca.constrained.presolve import presolve_program
from conca.runtime.budget import Budget


def assert_matches_enumeration(cqm, solution, given=None):
    expected = find_minimum(cqm, given)
    record = evaluate_state(cqm, solution.state)
    assert solution.feasible == record.is_feasible == (expected is not None)
    assert solution.energy == pytest.approx(record.energy)
    if expected is not None:
        assert solution.energy == pytest.approx(expected)
    violations = cqm.violations(solution.state)
    assert solution.violations == pytest.approx({k: v for k, v in violations.items() if v > 1e-5})


@pytest.fixture(scope="module")
def knapsack():
    rng = np.random.default_rng(0)
    cqm = create_cqm(-rng.integers(1, 100, 60))
    for _ in range(3):
        add_sum(cqm, range(60), "<=", 900, rng.integers(1, 100, 60))
    return cqm


def test_random_models_match_enumeration():
    feasible_count = 0
    for seed in range(80):
        cqm = create_random_cqm(seed)
        solution = conca.minimize(cqm, seed=0)
        assert_matches_enumeration(cqm, solution)
        assert solution.optimal == solution.feasible
        feasible_count += solution.feasible
    assert 20 < feasible_count < 70


def test_local_search_matches_enumeration_on_random_models():
    for seed in range(100, 160):
        cqm = create_random_cqm(seed)
        expected = find_minimum(cqm)
        if expected is not None:
            solution = conca.minimize(cqm, method="search", stop_at=expected + 1e-9, seed=0)
            assert_matches_enumeration(cqm, solution)


def test_given_variables_are_fixed():
    for seed in range(200, 220):
        cqm = create_random_cqm(seed)
        given = {label: list_domain(cqm, label)[-1] for label in list(cqm.variables)[::3]}
        solution = conca.minimize(cqm, given=given, seed=0)
        assert given.items() <= solution.state.items()
        assert_matches_enumeration(cqm, solution, given)


def test_large_infeasible_model_returns_least_violation():
    cqm = create_cqm(np.ones(40))
    cqm.add_constraint_from_iterable([(index, 1) for index in range(40)], ">=", 43, label="cover")
    solution = conca.minimize(cqm, stop_at=100, seed=0)
    assert not solution.feasible
    assert not solution.optimal
    assert solution.violations == {"cover": 3}
    assert solution.energy == 40
    assert "feasible=False" in repr(solution)


def test_states_are_feasible_and_include_all_optima():
    cqm = create_cqm(np.zeros(5))
    add_sum(cqm, range(5), "==", 2)
    solution = conca.minimize(cqm)
    assert solution.states.sum(axis=1).tolist() == [2] * 10


@pytest.mark.parametrize(("excess", "is_feasible"), [(0.5e-6, True), (2e-6, False)])
def test_feasibility_uses_dimod_tolerances(excess, is_feasible):
    cqm = create_cqm([0])
    add_sum(cqm, [0], "==", 1, [1 + excess])
    assert cqm.check_feasible({0: 1}) == is_feasible
    assert conca.minimize(cqm).feasible == is_feasible


@pytest.mark.parametrize("method", ["auto", "search"])
@pytest.mark.parametrize(
    ("coefficients", "sense", "bound", "expected"),
    [
        ((1, 0), "==", 5_000_000, 5_000_000),
        ((1, 0), "<=", 5_000_000, 5_000_000),
        ((0.01, 0), "<=", 50_000, 5_000_000),
        ((1, 1e9), "<=", 1e9 + 5_000_003, 5_000_003),
    ],
)
def test_large_right_side_does_not_relax_a_constraint(coefficients, sense, bound, expected, method):
    cqm = dimod.CQM()
    count = dimod.Integer("count", lower_bound=4_999_990, upper_bound=5_000_010)
    cqm.set_objective(-count - 100 * dimod.Binary("switch"))
    add_sum(cqm, ["count", "switch"], sense, bound, coefficients)
    solution = conca.minimize(cqm, method=method, stop_at=-expected - 100, seed=0, n_jobs=1)
    assert solution.state == {"count": expected, "switch": 1}
    excessive = conca.minimize(cqm, given={"count": expected + 1, "switch": 1})
    assert not excessive.feasible


@pytest.mark.parametrize(("bound", "is_infeasible"), [(1001, True), (1002, False)])
def test_presolve_detects_an_indivisible_right_side(bound, is_infeasible):
    x, y = dimod.Integers("xy")
    cqm = dimod.CQM()
    cqm.add_constraint(6 * x - 10 * y == bound)
    assert presolve_program(cqm_module.convert_cqm(cqm)).is_proven_infeasible == is_infeasible


@pytest.mark.parametrize(("seconds", "is_enumerated"), [(0.02, False), (np.inf, True)])
def test_enumeration_is_not_started_near_the_deadline(monkeypatch, seconds, is_enumerated):
    cqm = dimod.CQM()
    cqm.set_objective((dimod.Integer("n", upper_bound=200_000) - 5) ** 2)
    optimizer = ConstrainedModel.from_cqm(cqm).create_optimizer("auto")
    monkeypatch.setattr(Budget, "remaining_seconds", seconds)
    optimizer.run_restart(Budget(np.random.default_rng(0), 1e-3))
    assert (optimizer.lower_bound == 0) == is_enumerated


def test_integers_with_default_bounds_are_searched():
    x, y = dimod.Integers("xy")
    cqm = dimod.CQM()
    cqm.set_objective((x - 123_456) ** 2 + 10 * y)
    cqm.add_constraint(y - 2 * x >= 7)
    solution = conca.minimize(cqm, seed=0)
    assert solution.state == {"x": 123_446, "y": 246_899}


def test_empty_model_has_its_offset():
    cqm = dimod.CQM()
    cqm.objective.offset = 2.5
    solution = conca.minimize(cqm)
    assert (solution.state, solution.energy, solution.optimal) == ({}, 2.5, True)


def test_seeded_result_is_independent_of_workers(knapsack):
    expected = conca.minimize(knapsack, seed=3, n_jobs=1)
    with joblib.parallel_config(backend="threading"):
        solution = conca.minimize(knapsack, seed=3, n_jobs=2)
    np.testing.assert_array_equal(solution.states, expected.states)


def test_optimizer_can_be_sent_to_other_processes(knapsack):
    optimizer = ConstrainedModel.from_cqm(knapsack).create_optimizer("auto")
    optimizer.run_restart(Budget(np.random.default_rng(0), 1e-3))
    results = [
        copy.run_restart(Budget(np.random.default_rng(1), 1e-3))
        for copy in (optimizer, pickle.loads(pickle.dumps(optimizer)))
    ]
    np.testing.assert_array_equal(results[0].states, results[1].states)


def test_warm_start_is_never_worsened(knapsack):
    incumbent = conca.minimize(knapsack, seed=0, n_jobs=1)
    solution = conca.minimize(knapsack, initial_state=incumbent.state, time_limit=1e-3, seed=1)
    assert solution.feasible
    assert solution.energy <= incumbent.energy


def test_infeasible_warm_start_loses_to_feasible_states(knapsack):
    solution = conca.minimize(knapsack, initial_state=np.ones(60), stop_at=-1000, seed=0)
    assert solution.feasible
    assert solution.violations == {}


def test_interrupt_keeps_an_infeasible_solution():
    cqm = create_cqm(np.ones(40))
    add_sum(cqm, range(40), "==", 21, [2] * 40)

    def interrupt_search(seconds, energy):
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(conca.Interrupted) as raised:
        conca.minimize(cqm, callback=interrupt_search, seed=0, n_jobs=1)
    assert list(raised.value.solution.violations.values()) == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": {0: 2}}, "given maps 0 to 2, expected an integer from 0 to 1"),
        ({"given": {"z": 1}}, "given names 'z'"),
        ({"initial_state": [0.5] * 60}, "initial_state maps 0 to 0.5"),
        ({"method": "exact"}, "too large to enumerate"),
        ({"method": "tabu"}, "method"),
    ],
)
def test_invalid_arguments_are_rejected(knapsack, options, message):
    with pytest.raises(ValueError, match=message):
        conca.minimize(knapsack, **options)


def test_real_variable_is_rejected():
    cqm = dimod.CQM()
    cqm.set_objective(dimod.Real("flow") + dimod.Binary("x"))
    with pytest.raises(ValueError, match="real variable 'flow'"):
        conca.minimize(cqm)


def test_non_finite_coefficient_is_rejected_with_its_constraint():
    cqm = create_cqm([1, 1])
    cqm.add_constraint_from_iterable([(0, 1), (1, np.nan)], "<=", 1, label="budget")
    with pytest.raises(ValueError, match="nan in constraint 'budget'"):
        conca.minimize(cqm)
    with pytest.raises(ValueError, match="inf in the objective"):
        conca.minimize(create_cqm([1, np.inf]))


@pytest.mark.parametrize("limit", ["MAX_VARIABLE_COUNT", "MAX_CONSTRAINT_COUNT", "MAX_TERM_COUNT"])
def test_size_limits_are_enforced(knapsack, monkeypatch, limit):
    monkeypatch.setattr(cqm_module, limit, 2)
    with pytest.raises(ValueError, match="above the limit of 2"):
        conca.minimize(knapsack)


def test_sampling_is_rejected(knapsack):
    message = "ConstrainedQuadraticModel.*only conca.minimize applies"
    with pytest.raises(ValueError, match=message):
        conca.sample(knapsack, 10)
    with pytest.raises(ValueError, match=message):
        conca.log_partition(knapsack)
