"""Neural models keep their tensors on the requested device, and can be pickled."""

import cloudpickle
import joblib
import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from support.continuous_energies import compute_double_well_energy
from support.fake_gpu import use_any_gpu, use_fake_gpu
from support.neural_fixtures import MODELS

import conca
from conca.neural import Energy


class ShiftedQuadratic(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("center", torch.tensor([1.0, -2.0]))

    def forward(self, states):
        return (states - self.center).square().sum(1) / 2


def test_fake_gpu_rejects_operations_that_mix_devices():
    with use_fake_gpu() as device:
        device_tensor = torch.ones(2).to(device)
        assert (device_tensor * torch.tensor(2.0))[torch.tensor([0])].device == device
        invalid_operations = [
            lambda: device_tensor + torch.ones(2),
            device_tensor.numpy,
            lambda: torch.ones(2)[device_tensor > 0],
            lambda: torch.rand(2, device=device, generator=torch.Generator()),
            lambda: ShiftedQuadratic()(device_tensor[None]),
        ]
        for operation in invalid_operations:
            with pytest.raises(RuntimeError, match="device"):
                operation()


@pytest.mark.parametrize("case", MODELS.values(), ids=MODELS.keys())
def test_estimator_trains_and_predicts_on_requested_device(case, tmp_path):
    path = tmp_path / "run.conca"
    with use_any_gpu() as device:
        model = case.create_model(n_steps=2, batch_size=8, device=device, checkpoint=path)
        expected = case.query_model(model.fit(**case.fit_arguments))
        assert {tensor.device for tensor in model.module_.state_dict().values()} == {device}
        loaded = conca.load(path)
        assert next(loaded.module_.parameters()).device != device
        actual = case.query_model(loaded.to(device))
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_inference_on_device_copies_modules_of_energy():
    module = ShiftedQuadratic()
    model = Energy(module, 2) + 3 * Energy(module.forward, 2) - 1
    with use_any_gpu() as device:
        samples = conca.sample(model, 500, given={0: 0.0}, seed=0, device=device)
        assert samples.states.device == device != module.center.device
        assert abs(samples.states[:, 1].mean().item() + 2) < 4 * 0.5 / samples.ess**0.5
        log_z = conca.log_partition(model, seed=0, device=device)
        assert log_z.value == pytest.approx(np.log(np.pi / 2) + 1, abs=4 * log_z.stderr + 1e-4)
        solution = conca.minimize(model, seed=0, device=device)
        np.testing.assert_allclose(solution.state.cpu(), [1, -2], atol=1e-3)
        with pytest.raises(ValueError, match="where all its tensors must be"):
            conca.minimize(Energy(lambda states: module(states), 2), device=device)


@pytest.mark.parametrize("name", ["EBM", "EBM of images", "Diffusion", "JEPA of transitions"])
def test_inference_on_device_copies_fitted_model(name):
    case = MODELS[name]
    model = case.create_model(n_steps=2, batch_size=8).fit(**case.fit_arguments)

    def infer_states(**options):
        if name.startswith("JEPA"):
            return conca.minimize(model.route(torch.ones(2), [0, 0]), seed=0, **options).states
        return conca.sample(model, 3, seed=0, **options).states

    with use_any_gpu() as device:
        states = infer_states(device=device)
        assert states.device == device != next(model.module_.parameters()).device
    if not states.is_cuda:  # CUDA has a different random number generator.
        torch.testing.assert_close(states, infer_states())


def test_unpickled_chains_continue_identically():
    rng = np.random.default_rng(0)
    betas = np.ones((40, 1))
    factory = Energy(compute_double_well_energy, 2).condition_on().run_warmup(1.0, "auto", rng)
    chains = cloudpickle.loads(cloudpickle.dumps(factory)).create_chains(64, rng)
    chains.advance(betas)
    payload = cloudpickle.dumps(chains)
    assert len(payload) < 500_000
    restored_chains = cloudpickle.loads(payload)
    chains.advance(betas)
    restored_chains.advance(betas)
    indices = np.arange(64)
    np.testing.assert_array_equal(restored_chains.get_states(indices), chains.get_states(indices))


def test_restarts_on_pickled_optimizers_match_single_process():
    class PicklingBackend(joblib.parallel.ThreadingBackend):
        """conca pickles the tasks for every backend type except joblib's own threading backend."""

    model = Energy(lambda states: ((states**2 - 1) ** 2 + 0.3 * states).sum(1), 2)
    expected = conca.minimize(model, seed=0)
    with joblib.parallel_config(backend=PicklingBackend(), n_jobs=2):
        solution = conca.minimize(model, seed=0)
    np.testing.assert_array_equal(solution.states, expected.states)
    np.testing.assert_array_equal(solution.energies, expected.energies)
    assert len(solution.states) == 4
    assert solution.hits == solution.restarts == expected.hits == expected.restarts


def test_compiled_energy_can_be_pickled(monkeypatch):
    torch_compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda fn, **options: torch_compile(fn, backend="eager"))
    restored = cloudpickle.loads(cloudpickle.dumps(Energy(ShiftedQuadratic(), 2, compile=True)))
    assert restored.energy([[1.0, 0.0]]) == 2
