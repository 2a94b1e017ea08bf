"""`minimize` on continuous energies with known minima."""

import math

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import conca
from conca.neural import Energy


def test_minimize_lists_distinct_local_minima():
    solution = conca.minimize(Energy(lambda x: (x**2 - 1) ** 2 + 0.3 * x, 1), seed=0)
    stationary_points = np.sort(np.roots([4, 0, -4, 0.3]))
    np.testing.assert_allclose(solution.states[:, 0], stationary_points[[0, 2]], atol=2e-3)
    assert solution.hits == solution.restarts > 1


def test_minimize_solves_rosenbrock_function():
    def compute_rosenbrock(x):
        return (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(1)

    solution = conca.minimize(Energy(compute_rosenbrock, 6), stop_at=1e-8, seed=0)
    np.testing.assert_allclose(solution.state, 1, atol=1e-3)


def test_minimize_finds_global_minimum_of_rastrigin_function():
    def compute_rastrigin(states):
        offsets = states - torch.tensor([3.3, -7.1, 0.4, 5.2, -2.6])
        return (offsets**2 + 10 - 10 * torch.cos(2 * math.pi * offsets)).sum(1)

    assert conca.minimize(Energy(compute_rastrigin, 5), stop_at=1e-3, seed=0).energy <= 1e-3


def test_start_locates_minimum_far_from_origin():
    def compute_energies(x):
        return torch.where((x - 1e5).abs() < 50, (x - 1e5) ** 2, torch.nan)

    with pytest.raises(ValueError, match="start="):
        conca.minimize(Energy(compute_energies, 1), seed=0)
    solution = conca.minimize(Energy(compute_energies, 1, start=[1e5 + 9]), seed=0)
    assert solution.state.item() == pytest.approx(1e5)


def test_minimize_rejects_unbounded_energy():
    with pytest.raises(ValueError, match="does not increase in every direction"):
        conca.minimize(Energy(lambda states: states.sum(1), 2), seed=0)


def test_start_states_give_each_variable_its_own_scale():
    means = torch.tensor([1.7e12, 0.0, 3.0], dtype=torch.float64)
    stds = torch.tensor([1e8, 1e-7, 1.0], dtype=torch.float64)
    start = means + stds * torch.randn(64, 3, generator=torch.Generator().manual_seed(0))
    model = Energy(lambda x: ((x - means) / stds).square().sum(1) / 2, 3, start=start)
    assert ((conca.minimize(model, seed=0).state - means) / stds).abs().max() < 1e-3
    log_z = conca.log_partition(model, seed=0)
    expected_log_z = (stds * (2 * torch.pi) ** 0.5).log().sum()
    assert abs(log_z.value - expected_log_z) < 4 * log_z.stderr < 0.1
