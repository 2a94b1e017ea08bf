"""The torch backend, on torch's CPU device and on a GPU if there is one."""

import json

import numpy as np
import pytest
from scipy import special
from support.ising_oracles import (
    compute_chi_square_p_value,
    compute_naive_energies,
    create_ring,
    create_spin_glass,
    create_torus,
    enumerate_states,
    plant_ground_state,
)

import conca
from conca.ising.conditioned_model import ConditionedIsing
from conca.ising.solvers.local_search import GraphSearcher

torch = pytest.importorskip("torch")
DEVICES = ["cpu:0", "cuda"] if torch.cuda.is_available() else ["cpu:0"]
pytestmark = pytest.mark.parametrize("device", DEVICES)


def create_float64_problem():
    """Return a problem with one coupling that is too large for float32 local fields."""
    J, h = create_spin_glass(7, 1)
    J[2, 3] -= 1e7
    return J, h / 4


PROBLEMS = {
    "dense": create_spin_glass(7, 0),
    "sparse": (create_ring(10), np.append(0.5, np.zeros(9))),
    "float64": create_float64_problem(),
}


def compute_sampling_p_value(problem_name, device, method):
    J, h = PROBLEMS[problem_name]
    samples = conca.sample(
        conca.Ising(J, h), 12000, temperature=2, seed=0, method=method, device=device
    )
    np.testing.assert_allclose(samples.energies, compute_naive_energies(J, h, samples.states))
    # The chi-square test requires independent draws.
    thinned_states = np.random.default_rng(0).permutation(samples.states)[: int(samples.ess / 3)]
    states = enumerate_states(len(h))
    energies = compute_naive_energies(J, h, states)
    return compute_chi_square_p_value(thinned_states, states, energies, 2)


@pytest.mark.parametrize(("name", "method"), [("dense", "chains"), ("sparse", "tempering")])
def test_samples_follow_the_boltzmann_distribution(device, name, method):
    assert compute_sampling_p_value(name, device, method) > 1e-3


def test_updating_neighbors_simultaneously_fails_the_chi_square_test(device, monkeypatch):
    def assign_one_color(adjacency, forbidden_for, colors):
        colors.fill(0)

    monkeypatch.setattr("conca.ising.torch_backend.color_greedily", assign_one_color)
    assert compute_sampling_p_value("dense", device, "chains") < 1e-6


@pytest.mark.parametrize("name", PROBLEMS)
def test_conditional_log_z_matches_enumeration(device, name):
    J, h = PROBLEMS[name]
    states = enumerate_states(len(h))
    expected = special.logsumexp(-compute_naive_energies(J, h, states[states[:, 0] < 0]) / 2)
    estimate = conca.log_partition(
        conca.Ising(J, h), method="ais", temperature=2, given={0: -1}, seed=0, device=device
    )
    assert abs(estimate.value - expected) < 4 * estimate.stderr < 0.3


@pytest.mark.parametrize(
    ("J", "is_dense"),
    [(create_torus(12, np.arange(288) / 7), False), (create_spin_glass(30, 0).J, True)],
    ids=["sparse", "dense"],
)
def test_matrix_products_give_the_model_energies(device, J, is_dense):
    model = conca.Ising(J, np.ones(J.shape[0]), 5).condition_on().to_device(torch.device(device))
    rng = np.random.default_rng(0)
    chains = model.run_warmup(1.0, "auto", rng).create_chains(3, rng)
    assert chains.layout.couplings.is_dense == is_dense
    expected = model.compute_energies(chains.get_states(np.arange(3)))
    np.testing.assert_allclose(chains.compute_energies(), expected, atol=1e-3)


@pytest.mark.parametrize("method", ["auto", "annealing", "population_annealing", "bifurcation"])
@pytest.mark.parametrize("scale", [1, 1e-20])
def test_optimizers_find_a_planted_ground_state(device, method, scale):
    J, ground_energy = plant_ground_state(create_spin_glass(200, 0, density=0.04).J, 0)
    target_energy = ground_energy * scale * (1 - 1e-12)
    solution = conca.minimize(
        conca.Ising(J * scale), method=method, stop_at=target_energy, seed=0, device=device
    )
    assert solution.energy == pytest.approx(ground_energy * scale, rel=1e-9, abs=0)


def test_bifurcation_finds_a_dense_planted_state_without_local_search(device, monkeypatch):
    monkeypatch.setattr(GraphSearcher, "run_tabu_search", lambda self, budget, state: state)
    monkeypatch.setattr(ConditionedIsing, "polish_state", lambda self, state, budget: None)
    J, ground_energy = plant_ground_state(create_spin_glass(150, 0).J, 0)
    solution = conca.minimize(conca.Ising(J), seed=0, device=device)
    assert solution.energy == pytest.approx(ground_energy)


def test_seeded_search_is_reproducible(device):
    model = conca.Ising(*create_spin_glass(40, 0))
    first = conca.minimize(model, seed=3, device=device)
    second = conca.minimize(model, seed=3, device=device)
    np.testing.assert_array_equal(first.states, second.states)


@pytest.mark.parametrize("spin_count", [0, 1, 3])
def test_constant_energy_can_be_minimized_and_sampled(device, spin_count):
    model = conca.Ising(np.zeros((spin_count, spin_count)), offset=2)
    assert conca.minimize(model, device=device).energy == 2
    assert conca.sample(model, 5, method="chains", device=device).states.shape == (5, spin_count)


def test_no_operation_mixes_host_and_device_tensors(device):
    from support.fake_gpu import use_fake_gpu

    model = conca.Ising(*create_spin_glass(60, 0, density=0.3))
    small_model = conca.Ising(*create_spin_glass(4, 0))
    with use_fake_gpu() as fake_device:
        for method in "auto", "population_annealing", "bifurcation":
            solution = conca.minimize(model, method=method, time_limit=0.1, device=fake_device)
            assert solution.energy == model.energy(solution.state)
        samples = conca.sample(small_model, 10, method="tempering", device=fake_device)
        assert len(samples.states) == 10


def test_solve_command_accepts_a_device(device, cli, tmp_path):
    (tmp_path / "triangle").write_text("3 3\n1 2 1\n2 3 1\n1 3 1\n")
    result = cli("solve", tmp_path / "triangle", "--device", device, "--json")
    assert json.loads(result.stdout)["value"] == 2


def test_unsupported_device_method_or_model_raises(device):
    model = conca.Ising(*create_spin_glass(5, 0))
    with pytest.raises(ValueError, match="device 'abacus' is not available"):
        conca.minimize(model, device="abacus")
    with pytest.raises(ValueError, match=r"bifurcation.*got 'tabu'"):
        conca.minimize(model, method="tabu", device=device)
    with pytest.raises(ValueError, match="CPU only"):
        conca.sample(conca.DenseHopfield().fit(np.eye(4)), 1, device=device)
