"""Continuous energies with known moments, minima and partition functions."""

import math

import torch

LOG_2PI = math.log(2 * math.pi)


def create_quadratic_energy(center):
    """Return the energy of a standard normal distribution around `center`."""
    return lambda states: ((states - center) ** 2).flatten(1).sum(1) / 2


def compute_double_well_energy(states):
    """Return the energy with minima at ±1 in each variable, and a barrier of height 1."""
    return ((states**2 - 1) ** 2).sum(1)


def compute_banana_energy(states):
    """Return the energy of a Gaussian with standard deviations 10 and 1, bent along a parabola."""
    return states[:, 0] ** 2 / 200 + (states[:, 1] + 0.03 * states[:, 0] ** 2 - 3) ** 2 / 2


def compute_funnel_energy(states):
    """Return the energy of Neal's funnel, whose first variable is a log variance from N(0, 9)."""
    log_variances = states[:, :1]
    conditional_energies = (states[:, 1:] ** 2 * (-log_variances).exp() + log_variances) / 2
    return states[:, 0] ** 2 / 18 + conditional_energies.sum(1)


def create_bimodal_energy(separation=10.0, std=1.0, midpoint=0.0):
    """Return the energy of Gaussians with weights 0.3 and 0.7, `separation * std` apart."""

    def compute_energies(states):
        standardized = (states - midpoint) / std
        transverse_energies = (standardized[:, 1:] ** 2).sum(1) / 2
        log_left = math.log(0.3) - (standardized[:, 0] + separation / 2) ** 2 / 2
        log_right = math.log(0.7) - (standardized[:, 0] - separation / 2) ** 2 / 2
        return transverse_energies - torch.logaddexp(log_left, log_right)

    return compute_energies


class QuadraticNetwork(torch.nn.Module):
    """A trainable Gaussian energy. `inject_fault` is applied to the result of call `fault_call`."""

    def __init__(self, dimension=2, inject_fault=None, fault_call=0):
        super().__init__()
        self.factor = torch.nn.Parameter(0.5 * torch.eye(dimension))
        self.inject_fault = inject_fault
        self.fault_call = fault_call
        self.call_count = 0

    def forward(self, states):
        self.call_count += 1
        energies = (states @ self.factor).square().sum(1) / 2
        return self.inject_fault(energies) if self.call_count == self.fault_call else energies
