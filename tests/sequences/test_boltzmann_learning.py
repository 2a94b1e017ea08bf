"""The chains of Boltzmann learning."""

from dataclasses import replace

import numpy as np
import pytest

from conca import PottsMachine
from conca.runtime.executor import ThreadExecutor
from conca.runtime.progress import ignore_progress
from conca.sequences import boltzmann_learning
from conca.sequences.moment_matching import MomentComparison, MomentTarget
from conca.sequences.parameters import PottsParameters
from conca.sequences.statistics import WeightedSequences


@pytest.fixture(autouse=True)
def small_chain_count(monkeypatch):
    config = replace(boltzmann_learning.LEARNING_CONFIG, max_chain_count=1024)
    monkeypatch.setattr(boltzmann_learning, "LEARNING_CONFIG", config)


@pytest.mark.parametrize("replaces_chains", [True, False])
def test_replaced_chains_remove_a_mode_that_the_data_lacks(replaces_chains):
    data = WeightedSequences.from_states(np.zeros((1000, 12)), state_count=2)
    couplings = np.tile(-np.eye(2, dtype=np.float32), (data.block_shape[0], 1, 1))
    ferromagnet = PottsParameters(np.zeros((12, 2)), couplings)
    learner = boltzmann_learning.BoltzmannLearner(
        data, ferromagnet, np.random.default_rng(0), ThreadExecutor(1), ignore_progress
    )

    learner.run_updates(80, replaces_chains=replaces_chains)
    modes = np.repeat(np.array([[0], [1]], np.int16), 12, axis=1)
    data_energy, spurious_energy = learner.parameters.to_coefficients().compute_energies(modes)
    assert (spurious_energy - data_energy > 10) == replaces_chains


@pytest.mark.parametrize(
    ("matches", "expected_age"),
    [((True, True, True), 150), ((True, False, True), 600), ((True, True, False), None)],
)
def test_chains_must_match_the_data_at_all_later_ages(matches, expected_age, monkeypatch):
    comparisons = (MomentComparison(0.9, is_matched, False) for is_matched in matches)
    monkeypatch.setattr(MomentTarget, "compare_states", lambda *_: next(comparisons))
    data = WeightedSequences.from_states(np.eye(3), state_count=2)
    initial = PottsParameters(np.zeros((3, 2)), np.zeros(data.block_shape, np.float32))
    learner = boltzmann_learning.BoltzmannLearner(
        data, initial, np.random.default_rng(0), ThreadExecutor(1), ignore_progress
    )
    assert learner.restart_chains(max_age=600).sweep_count == expected_age


def test_default_fit_gives_new_chains_the_weights_of_separated_subfamilies():
    rng = np.random.default_rng(0)
    ancestors = np.array([[0], [1]]).repeat(16, axis=1)[(rng.random(1000) < 0.2).astype(int)]
    states = np.where(
        rng.random(ancestors.shape) < 0.3, rng.integers(4, size=(1000, 16)), ancestors
    )
    machine = PottsMachine(random_state=0, identity=None).fit(states)

    def compute_minor_fraction(rows):
        return np.mean(np.sum(rows == 1, axis=1) > np.sum(rows == 0, axis=1))

    actual = compute_minor_fraction(machine.sample(2000, seed=0))
    assert actual == pytest.approx(compute_minor_fraction(states), abs=0.06)
