import csv

import numpy as np
import pytest
from scipy import special
from support.ising_oracles import enumerate_states
from support.polynomial_oracles import create_random_clauses, find_violated_clauses

import conca
from conca import MaxSat

STATES = enumerate_states(10, (0, 1))


@pytest.mark.parametrize("method", ["auto", "annealing", "tabu"])
def test_weighted_formula_matches_enumeration(method):
    rng = np.random.default_rng(0)
    clauses = [*create_random_clauses(10, 70, rng), []]
    weights = rng.integers(0, 9, len(clauses))
    energies = find_violated_clauses(clauses, STATES) @ weights
    formula = MaxSat(clauses, weights)
    np.testing.assert_array_equal(formula.energy(STATES), energies)
    assert conca.minimize(formula, method=method, seed=0).energy == energies.min()
    assert conca.log_partition(formula).value == pytest.approx(special.logsumexp(-energies))
    estimate = conca.log_partition(formula, method="ais", temperature=5, seed=0)
    assert abs(estimate.value - special.logsumexp(-energies / 5)) < 4 * estimate.stderr < 0.3


@pytest.mark.parametrize("method", ["auto", "weighting"])
def test_hard_clauses_match_enumeration_including_infeasibility(method):
    feasible_count = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        clauses = create_random_clauses(10, 50, rng)
        is_hard = rng.random(50) < 0.25
        weights = rng.uniform(0, 9, 50)
        formula = MaxSat(clauses, np.where(is_hard, np.inf, weights), n_variables=10)
        is_violated = find_violated_clauses(clauses, STATES)
        is_feasible = ~is_violated[:, is_hard].any(axis=1) & (STATES[:, 0] == 1)
        solution = conca.minimize(formula, method=method, given={0: 1}, time_limit=0.03, seed=0)

        is_found_violated = find_violated_clauses(clauses, solution.state[None])[0]
        assert solution.feasible == is_feasible.any()
        assert list(solution.violations) == np.flatnonzero(is_found_violated & is_hard).tolist()
        assert solution.energy == pytest.approx(weights[is_found_violated & ~is_hard].sum())
        if solution.feasible:
            feasible_count += 1
            costs = is_violated[is_feasible][:, ~is_hard] @ weights[~is_hard]
            assert solution.energy == pytest.approx(costs.min())
    assert 0 < feasible_count < 12


def test_planted_satisfiable_formula_is_proved_optimal():
    rng = np.random.default_rng(0)
    clauses = (rng.integers(1, 3001, (10_000, 3)) * rng.choice([-1, 1], (10_000, 3))).tolist()
    clauses = [clause for clause in clauses if max(clause) > 0]
    solution = conca.minimize(MaxSat(clauses), seed=0)
    assert solution.optimal
    assert not find_violated_clauses(clauses, solution.state[None]).any()


def test_formula_with_hard_clauses_has_no_distribution():
    with pytest.raises(ValueError, match=r"only conca\.minimize"):
        conca.sample(MaxSat([[1, 2]], [np.inf]), 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 0]],), "nonzero integers"),
        (([[1.5]],), "nonzero integers"),
        (([1, 2],), "sequences of integers"),
        (([[1]], [1, 2]), r"weights has shape \(2,\)"),
        (([[1]], [-1]), "weights is -1 at index 0"),
        (([[5]], None, 4), "n_variables .*at least 5"),
    ],
)
def test_invalid_formula_raises_an_error_that_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        MaxSat(*arguments)


def test_public_instances_reach_their_optima(data):
    with open(data / "constrained" / "best_known.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["class"] == "maxsat"]
    for row in rows:
        formula = conca.read_problem(data / "constrained" / row["file"])
        optimum = float(row["best_value"])
        assert conca.minimize(formula, stop_at=optimum, seed=0).energy == optimum, row["file"]
