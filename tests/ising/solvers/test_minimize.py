import dimod
import numpy as np
import pytest
from scipy import optimize, sparse
from support.ising_oracles import (
    compute_naive_energies,
    compute_qubo_energies,
    create_ring,
    create_spin_glass,
    create_torus,
    enumerate_states,
    plant_ground_state,
)

import conca
from conca import Ising

METHODS = [
    "auto",
    "annealing",
    "population_annealing",
    "tempering",
    "tabu",
    "hill_climbing",
    "exact",
]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("integer", [False, True])
def test_method_finds_the_ground_state_of_a_small_model(method, integer):
    J, h = create_spin_glass(14, 3, integer=integer)
    states = enumerate_states(14)
    energies = compute_naive_energies(J, h, states)
    solution = conca.minimize(Ising(J, h), method=method, seed=0)
    assert solution.energy == pytest.approx(energies.min())
    np.testing.assert_allclose(compute_naive_energies(J, h, solution.states), solution.energies)
    assert len(np.unique(solution.states, axis=0)) == len(solution.states)
    assert (np.diff(solution.energies) >= 0).all()

    conditional = conca.minimize(Ising(J, h), method=method, given={2: -1, 9: 1}, seed=0)
    matches_given = (states[:, 2] == -1) & (states[:, 9] == 1)
    assert conditional.energy == pytest.approx(energies[matches_given].min())
    assert conditional.state[[2, 9]].tolist() == [-1, 1]


@pytest.mark.parametrize("method", METHODS)
def test_method_solves_degenerate_models(method):
    assert conca.minimize(Ising(np.zeros((0, 0)), offset=1.5), method=method).energy == 1.5
    assert conca.minimize(Ising([[0]], [2]), method=method).state.tolist() == [-1]
    assert conca.minimize(Ising(np.zeros((5, 5)), offset=-3), method=method).energy == -3
    assert conca.minimize(Ising([[0, 2], [0, 0]]), method=method, given=[1, 1]).energy == 2


def test_reduction_proves_the_optimum_of_a_ring():
    solution = conca.minimize(Ising(create_ring(30)), seed=0)
    assert solution.energy == -30
    assert solution.optimal


@pytest.mark.parametrize("method", ["auto", "annealing"])
def test_spins_align_against_weak_fields(method):
    solution = conca.minimize(Ising(np.zeros((100, 100)), 0.001), method=method)
    assert solution.energy == pytest.approx(-0.1)


@pytest.mark.parametrize(
    ("J", "h"),
    [
        create_spin_glass(60, 1),
        create_spin_glass(60, 2, integer=True, fields=False),
        create_spin_glass(200, 3, density=0.03, integer=True),
    ],
)
def test_solution_is_invariant_to_scaling_the_coefficients(J, h):
    expected = conca.minimize(Ising(J, h), seed=5).state
    for scale in 1e-20, 1e9:
        actual = conca.minimize(Ising(J * scale, h * scale), seed=5).state
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("density", [0.05, 0.6])
def test_optimum_is_found_with_coefficients_over_eighteen_orders_of_magnitude(density):
    rng = np.random.default_rng(0)
    magnitudes = 10.0 ** rng.uniform(-9, 9, (80, 80)) * (rng.random((80, 80)) < density)
    J, ground_energy = plant_ground_state(np.triu(magnitudes, 1), 1)
    assert conca.minimize(Ising(J), seed=0).energy == pytest.approx(ground_energy, rel=1e-14)


def test_small_objective_terms_are_not_lost_beside_large_penalties():
    rng = np.random.default_rng(0)
    Q = np.triu(1e9 * (rng.random((14, 14)) < 0.3), 1) - np.diag(1e-9 * rng.uniform(1, 2, 14))
    expected = compute_qubo_energies(Q, enumerate_states(14, (0, 1))).min()
    assert conca.minimize(Ising.from_qubo(Q), seed=0).energy == pytest.approx(expected, abs=1e-20)


@pytest.mark.parametrize("penalty", [1e2, 1e4, 1e8])
@pytest.mark.parametrize("integer", [False, True])
def test_assignment_qubo_matches_linear_sum_assignment(penalty, integer):
    rng = np.random.default_rng(4)
    costs = rng.integers(1, 50, (8, 8)) if integer else rng.uniform(0, 10, (8, 8))
    # The penalty is the sum of (row sum - 1)² and (column sum - 1)² over all rows and columns.
    same_row = np.kron(np.eye(8), np.ones((8, 8)))
    same_column = np.kron(np.ones((8, 8)), np.eye(8))
    Q = np.diag(costs.ravel()) + penalty * (same_row + same_column - 4 * np.eye(64))
    solution = conca.minimize(Ising.from_qubo(Q, offset=16 * penalty), seed=0)
    assignment = solution.state.reshape(8, 8)
    assert assignment.sum(axis=0).tolist() == [1] * 8
    assert assignment.sum(axis=1).tolist() == [1] * 8
    expected_cost = costs[optimize.linear_sum_assignment(costs)].sum()
    assert (costs * assignment).sum() == pytest.approx(expected_cost)


def test_minimizing_the_negated_model_finds_the_maximum():
    solution = conca.minimize(-Ising.from_qubo([[1, -4], [0, 2]]))
    assert solution.state.tolist() == [0, 1]
    assert solution.energy == -2


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_bqm_results_use_its_labels_and_vartype(vartype):
    tuple_label = ("x", 1)
    numpy_label = np.int64(3)
    linear = {tuple_label: 1, numpy_label: -2, "z": 0.5}
    quadratic = {("z", numpy_label): -3, ("z", tuple_label): 1}
    bqm = dimod.BQM(linear, quadratic, 7, vartype)
    expected = dimod.ExactSolver().sample(bqm).first
    solution = conca.minimize(bqm)
    assert solution.state == expected.sample
    assert solution.energy == expected.energy
    assert conca.minimize(bqm, given={"z": 1}).state["z"] == 1
    samples = conca.sample(bqm, 20, seed=0)
    np.testing.assert_allclose(bqm.energies((samples.states, samples.variables)), samples.energies)


def test_seeded_solution_does_not_depend_on_edge_order_or_n_jobs():
    J = sparse.coo_array(create_spin_glass(300, 0, density=0.03, integer=True).J)
    edges = [((f"v{i}", f"v{j}"), value) for i, j, value in zip(J.row, J.col, J.data, strict=True)]
    bqm = dimod.BQM({}, dict(edges), 0, "SPIN")
    reversed_bqm = dimod.BQM({}, dict(reversed(edges)), 0, "SPIN")
    serial = conca.minimize(bqm, seed=7, n_jobs=1)
    parallel = conca.minimize(bqm, seed=7, n_jobs=3)
    assert conca.minimize(reversed_bqm, seed=7, n_jobs=1).state == serial.state
    assert parallel.state == serial.state
    np.testing.assert_array_equal(parallel.states, serial.states)
    assert parallel.hits == serial.hits


def test_solution_at_a_target_energy_does_not_depend_on_n_jobs():
    model = Ising(create_spin_glass(600, 1, density=0.02, integer=True).J)
    target_energy = conca.minimize(model, time_limit=0.1, seed=0).energy + 4
    serial = conca.minimize(model, stop_at=target_energy, seed=1, n_jobs=1)
    parallel = conca.minimize(model, stop_at=target_energy, seed=1, n_jobs=4)
    assert serial.energy <= target_energy
    np.testing.assert_array_equal(serial.states, parallel.states)


def create_hub_graph():
    """Return a sparse adjacency matrix in which nodes 0 to 2 are adjacent to all later nodes."""
    adjacency = np.triu(np.random.default_rng(0).random((900, 900)) < 0.008, 1).astype(float)
    adjacency[:3, 3:] = 1
    return adjacency


@pytest.mark.parametrize(
    "magnitudes",
    [
        create_hub_graph(),
        create_hub_graph() * np.random.default_rng(1).integers(1, 900, (900, 900)),
        create_hub_graph() * np.random.default_rng(2).random((900, 900)),
        np.triu(np.ones((300, 300)), 1),
        np.triu(120 + np.random.default_rng(3).integers(0, 2, (300, 300)), 1),
        create_torus(40),
    ],
    ids=["unit hubs", "integer hubs", "real hubs", "dense", "dense large weights", "lattice"],
)
def test_narrow_integer_formats_do_not_overflow_at_maximal_fields(magnitudes):
    J, ground_energy = plant_ground_state(magnitudes, 0)
    solution = conca.minimize(Ising(J), stop_at=ground_energy + 1e-9, seed=0)
    assert solution.energy == pytest.approx(ground_energy, abs=1e-8)


def test_annealing_reaches_a_lower_energy_than_the_local_minimum_of_hill_climbing():
    model = Ising(create_torus(24, np.random.default_rng(0).choice([-1.0, 1.0], 2 * 24**2)))
    first_round_only = {"callback": lambda seconds, energy: True, "seed": 0}
    local_minimum = conca.minimize(model, method="hill_climbing", **first_round_only)
    single_flip_states = local_minimum.state * (1 - 2 * np.eye(24**2))
    assert (model.energy(single_flip_states) >= local_minimum.energy).all()
    annealed = conca.minimize(model, method="annealing", **first_round_only)
    assert annealed.energy < local_minimum.energy - 20


def test_time_limit_ends_a_search_with_an_unreachable_target():
    solution = conca.minimize(Ising(*create_spin_glass(200, 0)), time_limit=0.05, stop_at=-1e9)
    assert solution.trace[-1, 1] == solution.energy
    assert (np.diff(solution.trace[:, 1]) < 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "aneal"}, "annealing.*got 'aneal'"),
        ({"method": "exact"}, "too large"),
        ({"time_limit": 0}, "time_limit"),
        ({"stop_at": np.nan}, "stop_at"),
        ({"seed": -1}, "seed"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"given": {60: 1}}, "given names 60"),
        ({"given": {0: 0}}, "given contains 0.*-1 or 1"),
        ({"given": [1, np.nan]}, "given has shape"),
    ],
)
def test_invalid_option_raises_an_error_that_names_it(options, message):
    with pytest.raises(ValueError, match=message):
        conca.minimize(Ising(*create_spin_glass(60, 0)), **options)


@pytest.mark.parametrize(("name", "best_cut"), [("G1", 11624), ("G22", 13359), ("G32", 1410)])
def test_gset_instance_reaches_its_best_known_cut(data, name, best_cut):
    path = data / "gset" / f"{name}.txt.gz"
    state = conca.minimize(conca.read_problem(path), stop_at=-best_cut, seed=0).state
    edges = np.loadtxt(path, skiprows=1, dtype=int)
    assert sum(weight for i, j, weight in edges if state[i - 1] != state[j - 1]) == best_cut


@pytest.mark.parametrize("density", [0.15, 0.3, 1.0])
def test_random_small_models_match_enumeration(density):
    states = enumerate_states(15)
    for seed in range(8):
        J, h = create_spin_glass(
            15, seed, density=density, integer=seed % 2 == 1, fields=seed % 3 != 0
        )
        expected = compute_naive_energies(J, h, states).min()
        assert conca.minimize(Ising(J, h), seed=seed).energy == pytest.approx(expected)
