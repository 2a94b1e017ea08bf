"""The convergence order of annealed sampling, on the exact denoiser of a Gaussian."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from conca.neural.inference.annealed_sampling import AnnealingSchedule, run_annealed_sampling


@pytest.mark.parametrize(("extrapolation", "order"), [(0.5, 2), (0.0, 1)])
def test_extrapolation_makes_the_ode_solver_second_order(extrapolation, order):
    def compute_drift(level_count):
        """Return the relative change of state / sqrt(1 + sigma²), which the exact flow keeps."""
        invariants = []

        def denoise_standard_normal(states, sigma):
            invariants.append(float(states) / np.hypot(1, sigma))
            return states / (1 + sigma**2)

        start = torch.ones(1, 1, dtype=torch.float64)
        schedule = AnnealingSchedule(np.geomspace(10, 0.01, level_count), 1, extrapolation)
        generator = torch.Generator().manual_seed(0)
        fixed_values = torch.full_like(start, torch.nan)
        list(
            run_annealed_sampling(denoise_standard_normal, start, schedule, fixed_values, generator)
        )
        return abs(invariants[-1] / invariants[0] - 1)

    assert np.log2(compute_drift(80) / compute_drift(160)) == pytest.approx(order, abs=0.25)
