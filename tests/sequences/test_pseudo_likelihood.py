"""The pseudo-likelihood and its gradient against a direct computation."""

import numpy as np
import pytest
from scipy import special
from support.potts_oracles import PottsProblem, create_potts_glass

import conca
from conca.runtime.executor import ThreadExecutor
from conca.sequences import pseudo_likelihood
from conca.sequences.statistics import WeightedSequences

COUPLING_PENALTY = 0.7
FIELD_PENALTY = 0.01


def compute_naive_loss(point, data):
    """Return the loss, with each conditional enumerated from full energies."""
    column_count, state_count = data.frequencies.shape
    fields = point[: column_count * state_count].reshape(column_count, state_count)
    blocks = point[fields.size :].reshape(-1, state_count, state_count)
    J = np.zeros((column_count, column_count, state_count, state_count))
    J[np.tril_indices(column_count, -1)] = blocks
    J += J.transpose(1, 0, 3, 2).copy()
    problem = PottsProblem(J, fields - np.einsum("ijab,jb->ia", J, data.frequencies))
    loss = FIELD_PENALTY * np.sum(fields**2) + COUPLING_PENALTY * np.sum(blocks**2)
    for column in range(column_count):
        mutants = np.repeat(data.states, state_count, axis=0)
        mutants[:, column] = np.tile(np.arange(state_count), len(data.states))
        energies = problem.compute_energies(mutants).reshape(-1, state_count)
        log_conditionals = special.log_softmax(-energies, axis=1)
        loss -= data.weights @ log_conditionals[np.arange(len(energies)), data.states[:, column]]
    return loss


def compute_gradient_error(state_count):
    """Check the loss, and return the largest relative error of some directional derivatives."""
    rng = np.random.default_rng(0)
    states = rng.integers(state_count, size=(2101, 4), dtype=np.uint8)
    data = WeightedSequences(states, rng.uniform(0.1, 1, len(states)), state_count)
    objective = pseudo_likelihood.PseudoLikelihood(data, COUPLING_PENALTY, ThreadExecutor(2))
    point = rng.normal(size=objective.create_initial_point().shape).astype(np.float32)
    loss, gradient = objective.compute_loss_and_gradient(point)
    assert loss == pytest.approx(compute_naive_loss(point.astype(float), data), rel=1e-5)
    errors = []
    for step in rng.normal(0, 1e-5, (4, len(point))):
        difference = compute_naive_loss(point + step, data) - compute_naive_loss(point - step, data)
        errors.append(abs(difference / 2 - gradient @ step) / np.linalg.norm(gradient) / 1e-5)
    return max(errors)


@pytest.mark.parametrize("state_count", [2, 5, 21])
def test_gradient_matches_finite_differences(state_count):
    assert compute_gradient_error(state_count) < 1e-4


def test_gradient_without_the_consensus_chain_rule_fails(monkeypatch):
    monkeypatch.setattr(pseudo_likelihood, "restore_consensus", lambda *arguments: None)
    assert compute_gradient_error(5) > 1e-2


def test_fit_recovers_a_planted_distribution():
    problem = create_potts_glass(5, 3, seed=0)
    states = problem.enumerate_states()
    probabilities = special.softmax(-problem.compute_energies(states))
    machine = conca.PottsMachine("pseudo_likelihood").fit(states, 1e6 * probabilities)
    fitted_probabilities = special.softmax(-machine.energy(states))
    assert np.abs(fitted_probabilities - probabilities).sum() / 2 < 0.01
