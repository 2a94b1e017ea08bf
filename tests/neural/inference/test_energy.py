"""`Energy`: shapes, dtypes, composition and invalid arguments."""

import math
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from support.continuous_energies import create_quadratic_energy

import conca
from conca.neural import Energy

STANDARD_NORMAL_ENERGY = create_quadratic_energy(0)


class DropoutNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.center = torch.nn.Parameter(torch.ones(2))
        self.dropout = torch.nn.Dropout()

    def forward(self, states):
        return self.dropout(states - self.center).square().sum(1, keepdim=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_results_preserve_image_shape_and_dtype(dtype):
    model = Energy(create_quadratic_energy(1), (1, 3, 2), dtype=dtype)
    states = conca.sample(model, 2000, seed=0).states
    assert (states.shape, states.dtype) == ((2000, 1, 3, 2), dtype)
    assert abs(states.double().mean() - 1) < 0.05
    assert abs(states.double().std() - 1) < 0.05
    minimum = conca.minimize(model, seed=0).state
    assert (minimum.shape, minimum.dtype) == ((1, 3, 2), dtype)


def test_float64_is_inferred_from_fn_given_or_states():
    matrix = torch.eye(2, dtype=torch.float64)
    cases = [
        (lambda states: (states @ matrix).square().sum(1), None),
        (create_quadratic_energy(matrix[0]), None),
        (STANDARD_NORMAL_ENERGY, torch.tensor([0.1, torch.nan], dtype=torch.float64)),
    ]
    for fn, given in cases:
        assert conca.sample(Energy(fn, 2), 5, given=given, seed=0).states.dtype == torch.float64
    assert Energy(STANDARD_NORMAL_ENERGY, 2).energy(np.array([[1 + 1e-12, 0]])) > 0.5


def test_log_partition_is_accurate_with_diagonal_metric():
    stds = torch.logspace(-1, 1, 200).view(10, 20)
    model = Energy(lambda states: STANDARD_NORMAL_ENERGY(states / stds), (10, 20))
    log_z = conca.log_partition(model, seed=0)
    assert log_z.value == pytest.approx(100 * math.log(2 * math.pi), abs=0.02)


def test_module_runs_in_eval_mode_and_is_not_modified():
    net = DropoutNetwork()
    with torch.no_grad():
        states = conca.sample(Energy(net, 2), 4000, seed=0).states
    assert states.var().item() == pytest.approx(0.5, abs=0.05)
    assert net.dropout.training
    assert net.center.grad is None
    assert not states.requires_grad


def test_energies_support_addition_and_scaling():
    first = Energy(STANDARD_NORMAL_ENERGY, 1)
    second = Energy(create_quadratic_energy(torch.tensor(4.0, dtype=torch.float64)), 1)
    samples = conca.sample(first + 3 * second, 4000, seed=0)
    assert abs(samples.states.mean() - 3) < 4 * 0.5 / samples.ess**0.5
    assert samples.states.std().item() == pytest.approx(0.5, abs=0.03)
    combination = sum([first, second]) / 2 - first * 0.25 + 1
    np.testing.assert_allclose(combination.energy(np.array([[2.0], [1.0]])), [2.5, 3.375])
    with pytest.raises(ValueError, match="shapes"):
        first + Energy(STANDARD_NORMAL_ENERGY, 2)


def test_compilation_failure_falls_back_to_identical_results(monkeypatch):
    def raise_backend_error(graph, inputs):
        raise RuntimeError("the backend is unavailable")

    torch_compile = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda fn, **options: torch_compile(fn, backend=raise_backend_error)
    )
    with pytest.warns(UserWarning, match="torch.compile failed"):
        states = conca.sample(Energy(STANDARD_NORMAL_ENERGY, 2, compile=True), 50, seed=0).states
    assert torch.equal(states, conca.sample(Energy(STANDARD_NORMAL_ENERGY, 2), 50, seed=0).states)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fn": 3}, "fn must be a function.*got 3"),
        ({"shape": (2, 0)}, "shape must be an integer of at least 1, got 0"),
        ({"shape": (10**5, 10**5)}, "10,000,000,000, above the limit of 1,048,576"),
        ({"dtype": torch.int64}, "dtype must be a floating type.*got torch.int64"),
        ({"start": [1, np.nan]}, "start must be finite, but contains nan"),
        ({"start": np.empty((0, 2))}, "expected at least one state"),
    ],
)
def test_constructor_rejects_invalid_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        Energy(**{"fn": STANDARD_NORMAL_ENERGY, "shape": 2} | arguments)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda states: states**2, "one energy per state"),
        (lambda states: states.sum(), "one energy per state"),
        (lambda states: states[:, 5], "fails on a batch"),
        (lambda states: states.detach().sum(1), "no gradient"),
    ],
)
def test_sample_rejects_invalid_energy_function(fn, message):
    with pytest.raises(ValueError, match=message):
        conca.sample(Energy(fn, 2), 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.energy(np.zeros((4, 3))), r"states has shape \(4, 3\)"),
        (lambda model: conca.sample(model, 5, method="nuts"), "hmc"),
        (lambda model: conca.sample(model, 5, given={2: 0}), "not a model variable"),
        (lambda model: conca.log_partition(model, method="exact"), "auto"),
        (lambda model: conca.save(model, "unused.conca"), "cannot save"),
    ],
)
def test_invalid_call_raises_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message):
        call(Energy(STANDARD_NORMAL_ENERGY, 2))


def test_import_without_torch_gives_install_command():
    script = "import sys; sys.modules['torch'] = None; import conca; conca.save; conca.neural"
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert "pip install torch" in process.stderr.split("ModuleNotFoundError: ")[-1]
