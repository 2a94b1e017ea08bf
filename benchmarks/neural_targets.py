"""Energies and data sets with known properties, for the benchmarks of conca.neural."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
lazy from sklearn.datasets import make_moons

from conca.neural import NoiseContrastive

LOG_2PI = math.log(2 * math.pi)
RING_WEIGHTS = np.arange(1, 9) / 36


@dataclass(frozen=True)
class Target:
    energy: Callable
    dimension: int
    log_z: float
    #: The exact means of the variables, followed by those of their squares.
    moments: np.ndarray


def integrate_on_grid(energy, dimension, half_width, points_per_axis):
    """Return the `Target` of `energy`, by quadrature on [-half_width, half_width]^dimension."""
    axis = torch.linspace(-half_width, half_width, points_per_axis)
    grid = torch.cartesian_prod(*[axis] * dimension).view(-1, dimension)
    with torch.no_grad():
        log_weights = -energy(grid).double()
    cell_width = 2 * half_width / (points_per_axis - 1)
    log_z = float(log_weights.logsumexp(0)) + dimension * math.log(cell_width)
    moments = log_weights.softmax(0) @ torch.cat([grid, grid**2], 1).double()
    return Target(energy, dimension, log_z, moments.numpy())


def create_double_well_target():
    return integrate_on_grid(
        lambda x: ((x**2 - 1) ** 2).sum(1), dimension=1, half_width=4, points_per_axis=4001
    )


def create_gaussian_target():
    """Return a Gaussian in 50 variables, with variances from 0.01 to 100 along random axes."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(50, 50))).Q
    variances = np.logspace(-2, 2, 50)
    precision = torch.tensor(rotation / variances @ rotation.T, dtype=torch.float32)
    moments = np.concatenate([np.zeros(50), rotation**2 @ variances])
    return Target(lambda x: ((x @ precision) * x).sum(1) / 2, 50, 25 * LOG_2PI, moments)


def create_banana_target():
    """Return a Gaussian with standard deviations 10 and 1, bent along a parabola."""

    def compute_energies(x):
        return x[:, 0] ** 2 / 200 + (x[:, 1] + 0.03 * x[:, 0] ** 2 - 3) ** 2 / 2

    return Target(compute_energies, 2, LOG_2PI + math.log(10), np.array([0, 0, 100, 19.0]))


def create_bimodal_target():
    """Return two unit Gaussians with weights 0.3 and 0.7, at a distance of 10."""
    centers = torch.tensor([[-5.0, 0], [5, 0]])
    log_weights = torch.tensor([0.3, 0.7]).log()

    def compute_energies(states):
        log_left = log_weights[0] - ((states - centers[0]) ** 2).sum(1) / 2
        log_right = log_weights[1] - ((states - centers[1]) ** 2).sum(1) / 2
        return -torch.logaddexp(log_left, log_right)

    return Target(compute_energies, 2, LOG_2PI, np.array([2, 0, 26, 1.0]))


def create_mlp_target(weights_path):
    """Return a 2-128-128-1 network trained on two moons, plus a confining quadratic term.

    The trained weights are cached in `weights_path`.
    """
    torch.manual_seed(0)
    net = torch.nn.Sequential(
        torch.nn.Linear(2, 128),
        torch.nn.SiLU(),
        torch.nn.Linear(128, 128),
        torch.nn.SiLU(),
        torch.nn.Linear(128, 1),
    )

    def compute_energies(states):
        return net(states).squeeze(1) + (states**2).sum(1)

    if weights_path.exists():
        net.load_state_dict(torch.load(weights_path))
    else:
        data = torch.tensor(generate_moons(10_000, seed=0))
        loss = NoiseContrastive()
        optimizer = torch.optim.Adam([*net.parameters(), *loss.parameters()], lr=5e-3)
        for _ in range(1000):
            optimizer.zero_grad()
            loss(compute_energies, data[torch.randint(len(data), (128,))]).backward()
            optimizer.step()
        torch.save(net.state_dict(), weights_path)
    net.requires_grad_(False)
    return integrate_on_grid(compute_energies, dimension=2, half_width=4, points_per_axis=301)


def generate_moons(row_count, seed):
    points, _ = make_moons(row_count, noise=0.07, random_state=seed)
    return points.astype(np.float32)


def generate_ring(row_count, seed):
    """Draw from eight Gaussians with `RING_WEIGHTS`, on a circle of radius 2."""
    rng = np.random.default_rng(seed)
    angles = rng.choice(8, row_count, p=RING_WEIGHTS) * np.pi / 4
    centers = 2 * np.stack([np.cos(angles), np.sin(angles)], 1)
    return (centers + 0.1 * rng.normal(size=(row_count, 2))).astype(np.float32)
