"""The torch implementations against exact answers, on a GPU or else on torch's CPU device."""

import cloudpickle
import numpy as np
import pytest
from scipy.stats import norm
from support.boltzmann_gradients import compute_max_gradient_error
from support.boltzmann_oracles import (
    SMALL_RBMS,
    compute_p_value,
    create_random_rbm,
    enumerate_distribution,
    generate_clusters,
)
lazy from support.fake_gpu import use_fake_gpu

import conca
from conca import RBM
from conca.boltzmann.inference.chain_factory import RBMChainFactory
from conca.boltzmann.inference.conditioned_model import FreeEnergyModel
lazy from conca.kernels.boltzmann.torch_backend import TorchGibbsSampler

torch = pytest.importorskip("torch")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu:0"


@pytest.fixture
def torch_step_calls(monkeypatch):
    """One entry per torch Gibbs step, which shows that the Numba kernels did not run instead."""
    run_gibbs_step = TorchGibbsSampler.run_gibbs_step
    calls = []

    def record_step(self, *arguments, **options):
        calls.append(self.device)
        return run_gibbs_step(self, *arguments, **options)

    monkeypatch.setattr(TorchGibbsSampler, "run_gibbs_step", record_step)
    return calls


@pytest.mark.parametrize("name", ["binary", "categorical", "couplings"])
def test_inference_functions_match_enumeration(name, torch_step_calls):
    parameters = SMALL_RBMS[name]
    model = FreeEnergyModel(parameters)
    given = {1: 1}
    options = {"given": given, "seed": 0, "device": DEVICE}
    exact = enumerate_distribution(parameters, given=given)

    method = "tempering" if name == "binary" else "chains"
    states = conca.sample(model, 4000, method=method, **options).states
    assert compute_p_value(states, exact) > 1e-4
    assert compute_p_value(states, enumerate_distribution(parameters, 1.5, given)) < 1e-9
    log_z = conca.log_partition(model, method="ais", **options)
    assert abs(log_z.value - exact.log_z) < 4 * log_z.stderr < 0.3
    assert torch_step_calls
    solution = conca.minimize(model, **options)
    np.testing.assert_array_equal(solution.state, exact.states[exact.probabilities.argmax()])


def test_ais_with_gaussian_units_matches_enumeration():
    model = FreeEnergyModel(create_random_rbm([0, 3, 1], 3, seed=5))
    log_z = conca.log_partition(model, method="ais", seed=0, device=DEVICE)
    assert abs(log_z.value - conca.log_partition(model).value) < 4 * log_z.stderr < 0.3


def test_pcd_gradient_matches_exact_gradient(torch_step_calls):
    assert compute_max_gradient_error("pcd", 1, 0.3, torch.device(DEVICE)) < 4.5
    assert torch_step_calls


def test_cd_1_gradient_is_biased(torch_step_calls):
    assert compute_max_gradient_error("cd", 1, 0, torch.device(DEVICE)) > 10
    assert torch_step_calls


def test_fit_matches_cpu_fit_and_saves_without_device(tmp_path, torch_step_calls):
    data = generate_clusters(2000, 10, seed=0, noise=0.15)
    real_column = np.random.default_rng(0).normal(np.where(data.labels == 0, 3.0, 0.0), 1)
    X = np.column_stack([data.rows, real_column])
    settings = {"n_iter": 30, "validation_fraction": 0, "random_state": 0}
    model = RBM(8, device=DEVICE, **settings).fit(X)
    assert torch_step_calls
    assert model.score(X) == pytest.approx(RBM(8, **settings).fit(X).score(X), abs=0.15)
    independent_scores = norm.logpdf(real_column, real_column.mean(), real_column.std())
    assert model.score(X) > (data.log_likelihoods + independent_scores).mean()
    conca.save(model, tmp_path / "model")
    assert conca.load(tmp_path / "model").device is None


@pytest.mark.parametrize("has_couplings", [False, True])
def test_all_tensors_stay_on_the_device(has_couplings):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(3, size=40), rng.normal(size=40), rng.random((40, 2))])
    X[::5, 2] = np.nan
    settings = {"units": [3, "gaussian", "binary", "binary"], "sparsity": 1, "n_iter": 3}
    with use_fake_gpu() as device:
        model = RBM(3, visible_couplings=has_couplings, device=device, **settings)
        model.fit(X).partial_fit(X)
        factory = RBMChainFactory(model.condition_on().to_device(device).sampler)
        chains = factory.create_chains(5, rng)
        chains.advance(np.ones((2, 1)))
        log_density = chains.compute_log_density(np.ones((1, 1)))[0]
        states = chains.get_states(np.arange(5))
    energies = model.condition_on().compute_energies(states)
    np.testing.assert_allclose(log_density, -energies, atol=1e-4)


def copy_by_pickle(value):
    return cloudpickle.loads(cloudpickle.dumps(value))


@pytest.mark.parametrize("device", [None, DEVICE])
@pytest.mark.parametrize("temperature", [1.0, 2.0])
def test_pickled_factory_and_chains_continue_identically(device, temperature):
    model = FreeEnergyModel(SMALL_RBMS["couplings"]).condition_on({1: 1})
    if device is not None:
        model = model.to_device(torch.device(device))
    factory = RBMChainFactory(model.sampler, temperature)
    betas = np.linspace(0, 1, 5)[:, None]

    def run_chains(transfer):
        chains = transfer(factory).create_chains(20, np.random.default_rng(0))
        chains.advance(betas)
        chains = transfer(chains)
        chains.advance(betas)
        return np.hstack([chains.get_states(np.arange(20)), chains.compute_log_density(betas).T])

    np.testing.assert_array_equal(run_chains(copy_by_pickle), run_chains(lambda value: value))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "nowhere"}, "device 'nowhere' is not available"),
        ({"device": DEVICE, "method": "tempered"}, "method='tempered' runs on the CPU only"),
    ],
)
def test_fit_rejects_unusable_device(settings, message):
    with pytest.raises(ValueError, match=message):
        RBM(2, **settings).fit(np.eye(3))
