"""The Gibbs step on quantized weights."""

import numpy as np
import pytest
from scipy.special import expit

from conca.boltzmann.inference.binary_step import BinaryStepSampler
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.units import VisibleUnits


@pytest.mark.parametrize("has_residuals", [True, False])
def test_draws_are_exact_where_the_quantization_is_coarse(has_residuals):
    # Hidden units 0 to 98 are always active. Unit 99 never is, but its weights set a step of 0.1.
    weights = np.tile(np.linspace(-0.02, 0.02, 70)[:, None], 100)
    weights[:, -1] = -3000
    hidden_bias = np.append(np.full(99, 50.0), -50)
    sampler = BinaryStepSampler(
        RBMParameters(VisibleUnits(np.ones(70)), weights, np.zeros(70), hidden_bias)
    )
    if not has_residuals:
        sampler._visible_layer.residuals[:] = 0
    rng = np.random.default_rng(0)
    states = sampler.run_step(rng.random((10_000, 70)) < 0.5, rng)
    errors = states.mean(axis=0) - expit(weights[:, :-1].sum(axis=1))
    assert (abs(errors).max() < 4 * 0.5 / len(states) ** 0.5) == has_residuals
