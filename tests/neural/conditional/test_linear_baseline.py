"""`ConditionalEBM` against ridge regression, on a small table with a linear target."""

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_diabetes
from sklearn.linear_model import RidgeCV

pytest.importorskip("torch")

import conca
from conca.neural import ConditionalEBM


def test_small_linear_table_has_the_likelihood_and_score_of_ridge_regression(tmp_path):
    X, y = load_diabetes(return_X_y=True)
    ridge = RidgeCV(np.logspace(-4, 2, 13)).fit(X[:330], y[:330])
    std = np.std(y[:330] - ridge.predict(X[:330]))
    expected = stats.norm.logpdf(y[330:], ridge.predict(X[330:]), std).mean()
    conca.save(
        ConditionalEBM(n_steps=100, random_state=0).fit(X[:330], y[:330]), tmp_path / "model"
    )
    model = conca.load(tmp_path / "model")

    grid, spacing = np.linspace(-300, 600, 300, retstep=True)
    masses = np.exp(-model.answers(X[330:], len(grid), candidates=grid).energies) * spacing
    log_likelihoods = -model.energy(X[330:], y[330:]) - np.log(masses.sum(1))
    assert log_likelihoods.mean() > expected - 0.02
    assert model.score(X[330:], y[330:]) > ridge.score(X[330:], y[330:]) - 0.02


def test_linear_model_extrapolates_and_keeps_correlated_errors():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    weights = rng.normal(size=(3, 2))
    errors = rng.multivariate_normal([0, 0], [[0.01, 0.009], [0.009, 0.01]], 200)
    model = ConditionalEBM(n_steps=1, random_state=0).fit(X, X @ weights + errors)
    inputs = np.full((2, 3), 20.0)
    predictions = model.predict(inputs)
    np.testing.assert_allclose(predictions, inputs @ weights, atol=1)
    along, across = model.energy(inputs, predictions + np.array([[0.1, 0.1], [0.1, -0.1]]))
    assert 6 < across - along < 14  # The exact difference is 9.5.
