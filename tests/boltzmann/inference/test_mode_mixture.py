"""Sampling and AIS on RBMs whose modes Gibbs chains do not cross."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from support.boltzmann_oracles import create_random_rbm

import conca
from conca.boltzmann.inference.chains import BlockGibbsChains
from conca.boltzmann.inference.conditioned_model import FreeEnergyModel
from conca.boltzmann.inference.mode_mixture import FactorizedMixture
from conca.inference import ais


def test_mixture_proposals_cross_between_modes_and_gibbs_steps_do_not():
    # Nearly all units are 0 or nearly all are 1, with log odds of 12 × 0.1 for the second mode.
    weights = np.full((40, 12), 0.45)
    parameters = create_random_rbm([1] * 40, 12, seed=0).replace_arrays(
        weights=weights,
        visible_bias=-weights.sum(axis=1) / 2,
        hidden_bias=-weights.sum(axis=0) / 2 + 0.1,
    )
    model = FreeEnergyModel(parameters)
    samples = conca.sample(model, 2000, method="chains", seed=0)
    frequency = np.mean(samples.states.mean(axis=1) > 0.5)
    stderr = np.sqrt(expit(1.2) * expit(-1.2) / samples.ess)
    assert frequency == pytest.approx(expit(1.2), abs=4 * stderr)
    assert samples.ess > 1000
    log_z = conca.log_partition(model, method="ais", seed=0)
    assert abs(log_z.value - conca.log_partition(model).value) < 4 * log_z.stderr < 0.1

    gibbs_chains = BlockGibbsChains(parameters, 100, np.random.default_rng(0))
    gibbs_chains.set_states(np.zeros((100, 40)))
    gibbs_chains.run_target_steps(300)
    assert gibbs_chains.visible.mean() < 0.2


def test_narrow_mode_is_covered_by_the_mixture_or_reported_by_reverse_ais(monkeypatch):
    monkeypatch.setattr(ais, "AIS_CONFIG", replace(ais.AIS_CONFIG, max_cost=0.3))
    # The hidden unit activates only with most of the 60 visible units, and that mode dominates Z.
    parameters = create_random_rbm([1] * 60, 1, seed=0).replace_arrays(
        weights=np.full((60, 1), 8.0),
        visible_bias=np.full(60, -3.0),
        hidden_bias=[-290.0],
        means=np.full(60, 0.05),
        mode_samples=np.ones((1, 60)),
    )
    model = FreeEnergyModel(parameters)
    expected = conca.log_partition(model, method="exact").value
    log_z = conca.log_partition(model, method="ais", seed=0)
    assert log_z.value == pytest.approx(expected, abs=0.1)

    monkeypatch.setattr(FactorizedMixture, "is_adequate_proposal", lambda *_: False)
    with pytest.warns(conca.ConvergenceWarning, match="reverse"):
        log_z = conca.log_partition(model, method="ais", seed=0)
    assert not log_z.reliable
    assert log_z.value < expected < log_z.reverse
