"""Warm starts, distinct optima and stop requests, through `minimize`."""

import itertools
import math

import dimod
import numpy as np
import pytest
from support.ising_oracles import create_ring, create_spin_glass, create_torus
from support.saved_models import MODEL_PATHS, skip_if_unavailable

import conca
from conca import Ising
from conca.inference.protocols import Candidates, Optimizer, SearchConfig

SEARCHABLE_KINDS = [
    "BoltzmannMachine",
    "DenseHopfield",
    "EBM",
    "Hopfield",
    "Ising",
    "ModernHopfield",
    "RBM",
    "TableModel",
]
FIRST_ROUND_ONLY = {"callback": lambda seconds, energy: energy < math.inf, "n_jobs": 1}


@pytest.mark.parametrize("kind", SEARCHABLE_KINDS)
def test_every_family_accepts_its_own_solution_as_a_warm_start(kind):
    path = next(path for path in MODEL_PATHS if path.stem == kind)
    skip_if_unavailable(path)
    model = conca.load(path)
    incumbent = conca.minimize(model, seed=0, **FIRST_ROUND_ONLY)
    unsearched = conca.minimize(model, initial_state=incumbent.state, stop_at=1e30)
    assert unsearched.restarts == 0
    assert unsearched.energy == pytest.approx(incumbent.energy, rel=1e-5, abs=1e-5)
    continued = conca.minimize(model, initial_state=incumbent.state, seed=1, **FIRST_ROUND_ONLY)
    assert continued.energy <= unsearched.energy


@pytest.mark.parametrize("density", [0.01, 0.5])
def test_warm_start_near_a_good_state_beats_a_cold_start(density):
    model = Ising(*create_spin_glass(600, 0, density=density, integer=True))
    cold = conca.minimize(model, seed=1, **FIRST_ROUND_ONLY)
    good = conca.minimize(model, stop_at=1.005 * cold.energy, seed=0, n_jobs=1)
    perturbed = good.state.copy()
    perturbed[:5] *= -1
    warm = conca.minimize(model, initial_state=perturbed, seed=1, **FIRST_ROUND_ONLY)
    assert warm.energy < min(model.energy(perturbed), cold.energy)


def test_warm_start_may_omit_the_given_variables():
    bqm = dimod.BQM({"b": 1, "a": -1, "c": 2}, {"ab": 3}, 0, "BINARY")
    solution = conca.minimize(bqm, given={"b": 0}, initial_state={"a": 0, "c": 1}, stop_at=9)
    assert solution.state == {"a": 0, "b": 0, "c": 1}
    assert solution.energy == 2


@pytest.mark.parametrize(
    ("initial_state", "message"),
    [
        ([1, 1], r"initial_state has shape \(2,\)"),
        ([1, 1, 0], "initial_state contains 0"),
        ({1: 1}, r"initial_state has no value for index \[2\]"),
        ([-1, 1, 1], r"initial_state differs from given at index \[0\]"),
    ],
)
def test_invalid_warm_start_raises_an_error_that_names_the_cause(initial_state, message):
    with pytest.raises(ValueError, match=message):
        conca.minimize(Ising(create_ring(3)), given={0: 1}, initial_state=initial_state)


def count_optima(solution):
    assert len(np.unique(solution.states, axis=0)) == len(solution.states)
    return np.count_nonzero(np.isclose(solution.energies, solution.energy))


@pytest.mark.parametrize(
    ("J", "expected_count"),
    [
        (create_ring(13, 1.0), 26),
        (create_ring(15, 0.1), 30),
        (create_torus(12), 2),
        (np.triu(np.ones((6, 6)), 1), 20),
    ],
    ids=["odd ring", "odd ring with inexact weights", "ferromagnet", "complete graph"],
)
def test_states_contain_every_ground_state(J, expected_count):
    assert count_optima(conca.minimize(Ising(J), seed=0)) == expected_count


@pytest.mark.parametrize("seed", range(6))
def test_ground_state_count_of_a_random_graph_matches_enumeration(seed):
    J, _ = create_spin_glass(17, seed, density=0.3)
    bqm = dimod.BQM(np.sign(J), "SPIN")
    energies = dimod.ExactSolver().sample(bqm).record.energy
    expected_count = min(32, np.count_nonzero(energies == energies.min()))
    assert count_optima(conca.minimize(bqm, seed=seed)) == expected_count


def test_states_contain_ground_states_that_no_single_flip_connects():
    # Each of 12 one-hot choices has zero energy. The other spins make enumeration infeasible.
    Q = np.zeros((52, 52))
    Q[:12, :12] = 1 - 2 * np.eye(12)
    Q[12:, 12:] = -np.random.default_rng(0).random((40, 40)) / 100
    assert count_optima(conca.minimize(Ising.from_qubo(Q), seed=0)) == 12


def test_extra_restarts_find_ground_states_that_are_far_apart():
    # Three separate ferromagnets, each of which can flip as a whole.
    J = np.kron(np.eye(3), -np.triu(np.ones((12, 12)), 1))
    assert count_optima(conca.minimize(Ising(J), seed=0)) == 8


class EndlessOptimizer(Optimizer):
    """A model and its optimizer, whose first restart improves until it is cancelled."""

    config = SearchConfig(initial_cost=60.0)
    variables = None
    is_thread_safe = True
    optimizer_names = ("auto",)

    def __init__(self, reports_energy):
        self.reports_energy = reports_energy

    def condition_on(self, given):
        return self

    def create_optimizer(self, method):
        return self

    def compute_energies(self, states):
        return -states[:, 0]

    def insert_fixed_values(self, states):
        return states

    def run_restart(self, budget):
        for step in itertools.count(1):
            if self.reports_energy:
                budget.report_energy(-step)
            if budget.is_expired:
                return Candidates(np.array([[float(step)]]), np.array([-float(step)]))
        return None


@pytest.mark.parametrize("reports_energy", [False, True])
def test_callback_stops_a_restart_that_has_not_returned(reports_energy):
    energies = []

    def stop_at_first_call(seconds, energy):
        energies.append(energy)
        return True

    model = EndlessOptimizer(reports_energy)
    solution = conca.minimize(model, callback=stop_at_first_call, time_limit=600)
    assert solution.restarts == 1
    assert math.isfinite(energies[0]) == reports_energy
    assert solution.energy <= energies[0]
