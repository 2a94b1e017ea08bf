"""Stratified AIS, the proximal step, and the moments of default fits."""

import numpy as np
import pytest
from scipy.special import expit, gammaln, logsumexp, softmax
from support.boltzmann_oracles import create_random_rbm, enumerate_distribution

from conca import RBM, BoltzmannMachine, ConvergenceWarning
from conca.boltzmann.inference import stratified_ais
from conca.boltzmann.inference.stratified_ais import WeightedDraws, draw_weighted_samples
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training import moment_matching
from conca.boltzmann.training.line_search import create_independent_parameters
from conca.boltzmann.training.moments import compare_moments
from conca.boltzmann.training.proximal_step import _Objective
from conca.boltzmann.units import VisibleUnits
from conca.runtime.executor import create_executor
from conca.runtime.progress import ignore_progress


def generate_spikes(row_count, unit_count):
    """Sample sparse binary rows whose units share a random gain."""
    rng = np.random.default_rng(0)
    logits = -3 + 0.5 * rng.normal(size=unit_count) + 1.3 * rng.normal(size=(row_count, 1))
    return rng.random(logits.shape) < expit(logits)


@pytest.mark.parametrize(("stratum_count", "is_accurate"), [(16, True), (1, False)])
def test_stratified_ais_measures_both_modes_of_a_ferromagnet(
    stratum_count, is_accurate, monkeypatch
):
    config = stratified_ais.StratificationConfig(max_stratum_count=stratum_count)
    monkeypatch.setattr(stratified_ais, "STRATIFICATION", config)
    unit_count = 60
    counts = np.arange(unit_count + 1)
    log_multiplicities = gammaln(unit_count + 1) - gammaln(counts + 1) - gammaln(counts[::-1] + 1)
    log_masses = log_multiplicities - 4.55 * counts + 0.15 * counts * (counts - 1) / 2
    parameters = RBMParameters(
        VisibleUnits(np.ones(unit_count)),
        weights=np.empty((unit_count, 0)),
        visible_bias=np.full(unit_count, -4.55),
        hidden_bias=np.empty(0),
        couplings=0.15 * (1 - np.eye(unit_count)),
        means=np.full(unit_count, 0.02),
    )
    rng = np.random.default_rng(0)
    draws = draw_weighted_samples(parameters, 1024, 40, rng, create_executor(1), ignore_progress)
    is_high = draws.states[:, 0].mean(axis=1) > 0.5
    actual = [np.logaddexp.reduce(draws.log_weights[mask]) for mask in (~is_high, is_high)]
    expected = [logsumexp(log_masses[:30]), logsumexp(log_masses[30:])]
    assert np.allclose(actual, expected, rtol=0, atol=0.1) == is_accurate


def test_proximal_objective_matches_the_exact_likelihood_and_its_gradient():
    rng = np.random.default_rng(0)
    upper = np.triu(rng.normal(0, 0.5, (6, 6)), 1)
    parameters = create_random_rbm([1] * 6, 3, seed=0).replace_arrays(couplings=upper + upper.T)
    exact = enumerate_distribution(parameters)
    states = exact.states.astype(np.float32)
    row_indices = rng.integers(len(states), size=50)
    draws = WeightedDraws(states[:, None], np.log(exact.probabilities), np.zeros(len(states), int))
    objective = _Objective(parameters, states[row_indices], draws, 50, weight_decay=0.0)
    step, direction = rng.normal(0, 0.1, (2, objective.size))

    loss, gradient = objective.compute_loss_and_gradient(step)
    ratios = enumerate_distribution(objective.apply_step(step)).probabilities / exact.probabilities
    expected_loss = objective._penalty * (step @ step) / 2 - np.log(ratios[row_indices]).mean()
    assert loss == pytest.approx(expected_loss, abs=1e-4)
    upper_loss, _ = objective.compute_loss_and_gradient(step + 0.05 * direction)
    lower_loss, _ = objective.compute_loss_and_gradient(step - 0.05 * direction)
    assert gradient @ direction == pytest.approx((upper_loss - lower_loss) / 0.1, abs=1e-3)

    directions = objective.create_directions(step)
    problem = objective.restrict_to_subspace(directions)
    _, initial_gradient = objective.compute_loss_and_gradient(np.zeros(objective.size))
    subspace_gradient = exact.probabilities @ problem.statistics + problem.penalty_gradient
    np.testing.assert_allclose(subspace_gradient, directions @ initial_gradient, atol=1e-4)


@pytest.mark.parametrize(("method", "is_matched"), [("auto", True), ("pseudo_likelihood", False)])
def test_default_fit_has_the_exact_moments_of_sparse_data(method, is_matched):
    rows = generate_spikes(5000, 16)
    model = BoltzmannMachine(method=method, random_state=0).fit(rows)
    states = np.arange(2**16)[:, None] >> np.arange(16) & 1
    probabilities = softmax(-model.energy(states))
    mean_errors = probabilities @ states - rows.mean(axis=0)
    covariance_errors = np.cov(states.T, aweights=probabilities, ddof=0) - np.cov(rows.T)
    assert (max(abs(mean_errors).max(), abs(covariance_errors).max()) < 0.01) == is_matched


@pytest.mark.parametrize(("method", "is_matched"), [("auto", True), ("pseudo_likelihood", False)])
def test_default_fit_gives_the_high_activity_mode_its_weight(method, is_matched):
    rows = generate_spikes(1000, 40)
    parameters = BoltzmannMachine(method=method, random_state=0).fit(rows)._get_parameters()
    rng = np.random.default_rng(1)
    draws = draw_weighted_samples(parameters, 4096, 40, rng, create_executor(1), ignore_progress)
    weights = np.repeat(softmax(draws.log_weights), draws.states.shape[1])
    activities = draws.states.mean(axis=2).ravel()
    assert (abs(np.average(activities, weights=weights) - rows.mean()) < 0.02) == is_matched
    # The variance of the mean activity is nearly the mean covariance of two units.
    variance_ratio = np.cov(activities, aweights=weights) / rows.mean(axis=1).var()
    assert (abs(variance_ratio - 1) < 0.25) == is_matched


def test_check_detects_a_common_error_of_weak_correlations():
    rng = np.random.default_rng(0)
    weak_rows, strong_rows, other_weak_rows = (
        rng.random((4000, 100)) < expit(-1 + gain * rng.normal(size=(4000, 1)))
        for gain in (0.3, 0.36, 0.3)
    )

    def compare_with_weak_rows(rows):
        draws = WeightedDraws(rows[:, None].astype(np.float32), *np.zeros((2, len(rows))))
        return compare_moments(weak_rows.astype(np.float32), draws, len(weak_rows))

    errors = compare_with_weak_rows(strong_rows)
    assert errors.correlations.is_within()
    assert not errors.component.is_within()
    assert errors.is_overcorrelated
    assert compare_with_weak_rows(other_weak_rows).is_tolerable


def test_fit_warns_if_only_the_means_match(monkeypatch):
    def keep_only_means(parameters, rows, *_):
        return create_independent_parameters(parameters, rows.mean(axis=0)).replace_arrays(
            couplings=1e-9 * parameters.couplings
        )

    monkeypatch.setattr(moment_matching, "take_proximal_step", keep_only_means)
    monkeypatch.setattr(
        moment_matching, "search_line", lambda _, *arguments: keep_only_means(*arguments)
    )
    config = moment_matching.MatchingConfig(max_round_count=2)
    monkeypatch.setattr(moment_matching, "MATCHING", config)
    with pytest.warns(ConvergenceWarning, match="correlations are clearly weaker"):
        BoltzmannMachine(random_state=0).fit(generate_spikes(1000, 40))


def test_default_rbm_learns_weak_correlations_that_its_prior_suppresses():
    rng = np.random.default_rng(0)
    rows = rng.random((2000, 12)) < 0.02 * rng.lognormal(0, 1, (2000, 1))
    model = RBM(8, random_state=1).fit(rows)
    states = np.arange(2**12)[:, None] >> np.arange(12) & 1
    covariances = np.cov(states.T, aweights=softmax(-model.energy(states)), ddof=0)
    pairs = np.triu_indices(12, 1)
    assert covariances[pairs].mean() == pytest.approx(np.cov(rows.T)[pairs].mean(), rel=0.4)
