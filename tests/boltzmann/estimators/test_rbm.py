"""`RBM`: scikit-learn compatibility, input types, scores and persistence."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import expit, logsumexp
from scipy.stats import norm
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from support.boltzmann_oracles import (
    compute_p_value,
    create_random_rbm,
    enumerate_bits,
    enumerate_distribution,
    generate_clusters,
)

import conca
from conca import RBM
from conca.boltzmann.training import defaults, moment_matching
from conca.io.model_file import SavedModel, write_model

ROWS, LABELS, TRUE_LOG_LIKELIHOODS = generate_clusters(1500, 10, seed=0, noise=0.15)


@pytest.fixture(scope="module")
def model():
    return RBM(6, n_iter=60, random_state=0).fit(ROWS)


def create_estimator(parameters):
    """Create an estimator by assigning its weights, without a fit."""
    model = RBM(parameters.hidden_count, random_state=0)
    model.components_ = parameters.weights.T.copy()
    model.intercept_visible_ = parameters.visible_bias
    model.intercept_hidden_ = parameters.hidden_bias
    return model


@parametrize_with_checks([RBM(4, n_iter=2)])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_rbm_replaces_bernoulli_rbm_in_a_pipeline():
    X, y = load_digits(return_X_y=True)
    settings = BernoulliRBM(64, learning_rate=0.06, n_iter=10, random_state=0).get_params()
    rbm = RBM(**settings)
    pipeline = make_pipeline(rbm, LogisticRegression(alpha=0.01, max_iter=2000))
    assert pipeline.fit(X[::2] / 16, y[::2]).score(X[1::2] / 16, y[1::2]) > 0.9
    peer = BernoulliRBM()
    peer.components_ = rbm.components_
    peer.intercept_visible_ = rbm.intercept_visible_
    peer.intercept_hidden_ = rbm.intercept_hidden_
    np.testing.assert_allclose(rbm.transform(X / 16), peer.transform(X / 16))
    np.testing.assert_allclose(rbm.energy(X > 8), peer._free_energy(X > 8))


def test_scores_are_a_normalized_log_density(model):
    assert logsumexp(model.score_samples(enumerate_bits(10))) == pytest.approx(0, abs=1e-9)
    assert len(set(model.score_samples(np.repeat(ROWS[:1], 5, axis=0)))) == 1
    likelihood = model.log_likelihood(ROWS)
    assert likelihood.exact
    assert likelihood.forward == likelihood.reverse == pytest.approx(model.score(ROWS))


def test_scores_follow_assigned_weights_and_in_place_edits():
    parameters = create_random_rbm([1] * 6, 3, seed=0)
    model = create_estimator(parameters)
    for _ in range(2):
        exact = enumerate_distribution(parameters)
        np.testing.assert_allclose(np.exp(model.score_samples(exact.states)), exact.probabilities)
        model.components_[0, 0] += 2
        parameters.weights[0, 0] += 2


def test_forward_and_reverse_ais_bracket_the_log_likelihood():
    model = create_estimator(create_random_rbm([1] * 40, 19, seed=0, scale=0.4))
    rows = conca.sample(model, 200, method="exact", seed=0).states
    expected = model.score(rows)
    likelihood = model.log_likelihood(rows, n_steps=300)
    assert not likelihood.exact
    assert likelihood.reliable
    assert abs(likelihood.forward - expected) < 4 * likelihood.forward_stderr < 0.3
    reverse_tolerance = 4 * likelihood.reverse_stderr
    assert -0.1 - reverse_tolerance < likelihood.reverse - expected < reverse_tolerance


def test_energy_does_not_compute_log_z(model, monkeypatch):
    monkeypatch.delattr("conca.boltzmann.estimators.base.log_partition")
    monkeypatch.delattr("conca.boltzmann.inference.enumeration.BlockEnumeration")
    likeliest_row = ROWS[TRUE_LOG_LIKELIHOODS.argmax()]
    unlikeliest_row = ROWS[TRUE_LOG_LIKELIHOODS.argmin()]
    assert model.energy(likeliest_row) < model.energy(unlikeliest_row)


def test_energy_rejects_missing_values(model):
    rows = ROWS[:3].copy()
    rows[2, 4] = np.nan
    with pytest.raises(ValueError, match="states has NaN in row 2"):
        model.energy(rows)


def test_gibbs_runs_one_step_and_converges_when_repeated():
    parameters = create_random_rbm([1] * 5, 3, seed=0)
    initial_state = np.array([1.0, 0, 1, 1, 0])
    hidden_states = enumerate_bits(3)
    hidden_means = expit(initial_state @ parameters.weights + parameters.hidden_bias)
    hidden_probabilities = np.prod(np.where(hidden_states, hidden_means, 1 - hidden_means), axis=1)
    visible_means = expit(hidden_states @ parameters.weights.T + parameters.visible_bias)

    states = create_estimator(parameters).gibbs(np.tile(initial_state, (10_000, 1)))
    assert states.dtype == bool
    max_stderr = 0.5 / len(states) ** 0.5
    expected = hidden_probabilities @ visible_means
    np.testing.assert_allclose(states.mean(axis=0), expected, atol=4 * max_stderr)

    model = create_estimator(parameters)
    for _ in range(40):
        states = model.gibbs(states)
    assert compute_p_value(states, enumerate_distribution(parameters)) > 1e-4


@pytest.mark.parametrize(
    "X",
    [2 * ROWS - 1, (255 * ROWS).astype(np.uint8), scipy.sparse.csc_array(ROWS), ROWS > 0],
    ids=["spins", "bytes", "sparse", "booleans"],
)
def test_fit_does_not_depend_on_the_coding_of_binary_data(model, X):
    original = X.copy()
    recoded_model = RBM(6, n_iter=60, random_state=0).fit(X)
    np.testing.assert_allclose(recoded_model.score_samples(X), model.score_samples(ROWS))
    np.testing.assert_allclose(recoded_model.transform(X), model.transform(ROWS))
    assert (original != X).sum() == 0
    assert set(recoded_model.sample(50, seed=0).ravel()) == {X.min(), X.max()}


def test_gray_levels_are_activation_probabilities():
    gray_levels = np.linspace(0, 255, 16).round()
    model = RBM(2, n_iter=300, random_state=0).fit(np.tile(gray_levels, (200, 1)))
    sample_means = model.sample(4000, seed=0).mean(axis=0)
    np.testing.assert_allclose(sample_means, gray_levels, atol=255 * 0.04)


def test_values_outside_the_binary_range_are_rejected_with_a_hint(model):
    for method in model.transform, model.score_samples, model.partial_fit:
        with pytest.raises(ValueError, match=r"has the value 255, .* rescale the data"):
            method(ROWS * 255)
    with pytest.raises(ValueError, match="units='gaussian'"):
        RBM(units="binary").fit(np.arange(12.0).reshape(6, 2))


def test_held_out_values_outside_the_unit_interval_are_accepted(model):
    rows = 0.9 * ROWS[:20]
    rows[0] = 2.5
    rows[1, :2] = -0.2, 8
    fields = rows @ model.components_.T + model.intercept_hidden_
    np.testing.assert_allclose(model.transform(rows), expit(fields))
    np.testing.assert_allclose(model.transform(rows[:1]), expit(fields[:1]))
    for method in model.score_samples, model.energy:
        np.testing.assert_array_equal(method(rows), method(rows.clip(0, 1)))


@pytest.mark.parametrize("X", [np.linspace(0, 1, 20).reshape(10, 2), 2 * ROWS[:50] - 1])
def test_rounding_errors_do_not_change_the_unit_type(X):
    errors = np.random.default_rng(0).choice([0, 2.3e-16], X.shape) * np.sign(X - 0.5)
    errors[[0, -1]] = 2.3e-16 * np.sign(X[[0, -1]] - 0.5)
    assert RBM(2, n_iter=1).fit(X + errors).units_.is_binary.all()


@pytest.mark.parametrize("density", [0.1, 0.9])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
def test_sparse_and_dense_products_match_the_formulas(density, dtype, tolerance):
    rng = np.random.default_rng(0)
    model = create_estimator(create_random_rbm([1] * 45, 70, seed=0))
    rows = (rng.random((33, 45)) * (rng.random((33, 45)) < density)).astype(dtype)
    fields = rows @ model.components_.T + model.intercept_hidden_
    features = model.transform(rows)
    assert features.dtype == dtype
    np.testing.assert_allclose(features, expit(fields), rtol=tolerance)
    expected_energies = -rows @ model.intercept_visible_ - np.logaddexp(0, fields).sum(axis=1)
    np.testing.assert_allclose(model.energy(rows), expected_energies)


def test_rows_sorted_by_class_reach_the_true_log_likelihood():
    model = RBM(6, random_state=0).fit(ROWS[np.argsort(LABELS)])
    assert model.score(ROWS) == pytest.approx(TRUE_LOG_LIKELIHOODS.mean(), abs=0.05)


def test_repeated_rows_keep_their_frequencies():
    patterns = np.array([[1, 1, 0, 0], [0, 0, 1, 1]])
    model = RBM(4, random_state=0).fit(np.repeat(patterns, [900, 100], axis=0))
    np.testing.assert_allclose(np.exp(model.score_samples(patterns)), [0.9, 0.1], atol=0.05)


def test_fit_learns_mixed_columns_with_missing_values():
    rng = np.random.default_rng(0)
    is_minority = rng.random(3000) < 0.3
    levels = np.where(is_minority, 2, rng.integers(2, size=3000))
    means = np.where(is_minority, 1007, 997)
    X = np.column_stack([rng.normal(means, 2), levels, is_minority])
    log_likelihoods = np.log(np.where(is_minority, 0.3, 0.35)) + norm.logpdf(X[:, 0], means, 2)
    incomplete = np.where(rng.random(X.shape) < 0.2, np.nan, X)

    model = RBM(8, units=["auto", "categorical", "auto"], n_iter=200, prior=1, random_state=0)
    model.fit(incomplete[:2000])
    assert model.units_.levels.tolist() == [0, 3, 1]
    assert model.score(X[2000:]) == pytest.approx(log_likelihoods[2000:].mean(), abs=0.1)
    real_samples = model.sample(2000, given={2: 1}, seed=0)[:, 0]
    assert real_samples.mean() == pytest.approx(1007, abs=0.7)
    assert real_samples.std() == pytest.approx(2, abs=0.7)
    assert model.score([[np.nan, np.nan, np.nan]]) == pytest.approx(0, abs=1e-9)
    assert np.exp(model.score([[np.nan, 2, np.nan]])) == pytest.approx(0.3, abs=0.04)


def test_default_fit_learns_a_column_with_a_large_offset():
    rng = np.random.default_rng(0)
    is_minority = rng.random(1500) < 0.3
    means = np.where(is_minority, 1007, 997)
    X = np.column_stack([rng.normal(means, 2), is_minority])
    log_likelihoods = np.log(np.where(is_minority, 0.3, 0.7)) + norm.logpdf(X[:, 0], means, 2)
    model = RBM(8, random_state=0).fit(X[:1000])
    assert model.score(X[1000:]) == pytest.approx(log_likelihoods[1000:].mean(), abs=0.05)


def test_default_settings_learn_2000_sparse_columns(monkeypatch):
    # Only the effort is below its default.
    training_defaults = defaults.TrainingDefaults(pass_count=120, min_update_count=1000)
    monkeypatch.setattr(defaults, "TRAINING_DEFAULTS", training_defaults)
    matching_config = moment_matching.MatchingConfig(round_cost=0, max_round_count=2)
    monkeypatch.setattr(moment_matching, "MATCHING", matching_config)
    rng = np.random.default_rng(0)
    topics = rng.integers(5, size=1500)
    probabilities = np.where(np.arange(2000) // 100 == topics[:, None], 0.1, 0.002)
    X = scipy.sparse.csr_array(rng.random(probabilities.shape) < probabilities)
    model = RBM(10, random_state=0).fit(X[:1200])
    means = (X[:1200].sum(axis=0) + 0.5) / 1201
    independent_scores = np.log(np.where(X[1200:].toarray(), means, 1 - means)).sum(axis=1)
    assert model.score(X[1200:]) > independent_scores.mean() + 8
    features = model.transform(X)
    assert LogisticRegression().fit(features, topics).score(features, topics) > 0.95


def test_saved_and_pickled_copies_have_the_same_outputs(tmp_path):
    X = pd.DataFrame(ROWS[:, :5] * [1, 1, 1, 1, 2], columns=list("abcde"))
    X["f"] = TRUE_LOG_LIKELIHOODS
    units = ["auto"] * 4 + [3, "auto"]
    model = RBM(4, units=units, visible_couplings=True, n_iter=100, random_state=0).fit(X)
    conca.save(model, tmp_path / "model")
    for copy in conca.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert copy.get_params() == model.get_params()
        assert copy.history_ == model.history_
        np.testing.assert_array_equal(copy.transform(X), model.transform(X))
        np.testing.assert_array_equal(copy.sample(9, seed=0), model.sample(9, seed=0))


@pytest.mark.parametrize("key", ["weights", "levels", "hidden_bias", "means", "valleys"])
def test_load_rejects_inconsistent_array_shapes(model, key, tmp_path):
    saved = model.to_saved()
    arrays = saved.arrays | {key: saved.arrays[key][..., 1:]}
    write_model(tmp_path / "model", "RBM", SavedModel(arrays, saved.settings))
    with pytest.raises(ValueError, match="has shape"):
        conca.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 0}, "n_components .* got 0"),
        ({"n_components": 10**9}, "10,000,000,000 weights, above the limit"),
        ({"method": "sgd"}, "method .* got 'sgd'"),
        ({"units": "real"}, "unknown units 'real'"),
        ({"units": None}, "unknown units None"),
        ({"units": ["binary"]}, "units has 1 entries"),
        ({"units": 10**6}, "1,000,000 levels"),
        ({"learning_rate": -1}, "learning_rate .* got -1"),
        ({"prior": -1}, "prior .* got -1"),
        ({"smoothness": -1}, "smoothness .* got -1"),
        ({"validation_fraction": 1}, "validation_fraction .* got 1"),
        ({"batch_size": 0}, "batch_size .* got 0"),
    ],
)
def test_fit_rejects_invalid_parameters(settings, message):
    with pytest.raises(ValueError, match=message):
        RBM(**settings).fit(ROWS)
