from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import conca
from conca import Neuron
from conca.io.model_file import write_model
from conca.neuron.solvers import SOLVER_CONFIG

QUERY = pd.DataFrame([{"rain": 1, "study": 0, "weekend": 1, "drink": 0, "dinner": 1}])


@pytest.fixture
def evenings_table():
    return pd.read_csv(files("conca") / "data" / "evenings.csv").astype(float)


def split_target(table):
    return table.drop(columns="went_out"), table["went_out"]


def list_second_row_completions():
    """Insert a 0 or a 1 at each index of the second row, which was published one value short."""
    published_row = [1, 0, 1, 0, 0]
    rows = {
        (*published_row[:index], value, *published_row[index:])
        for index in range(5)
        for value in (0, 1)
    }
    return sorted(rows)


@parametrize_with_checks([Neuron()])
def test_neuron_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("row", [*list_second_row_completions(), (1, 0, 1, 0, np.nan, 0)])
def test_prediction_is_independent_of_second_row_completion(evenings_table, row):
    evenings_table.iloc[1] = row
    X, y = split_target(evenings_table)
    assert Neuron().fit(X, y).predict(QUERY) == [0]
    for seed in range(3):
        neuron = Neuron("classroom", random_state=seed).fit(X, y)
        weights = pd.Series(neuron.coef_[0], X.columns)
        assert weights.idxmin() == "study"
        assert weights["dinner"] < 0 < weights["drink"]
        assert neuron.intercept_ == [0]
        assert neuron.predict(QUERY) == [0]


def test_default_rule_matches_ridge_logistic_regression_at_any_scale():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    X /= 2 * X.std(axis=0)
    y = X @ [4, -2, 0] + rng.logistic(size=200) > 0.5
    oracle = LogisticRegression(alpha=0.5, tol=1e-10).fit(X, y)
    np.testing.assert_allclose(Neuron().fit(X, y).coef_, oracle.coef_, atol=1e-4)
    rescaled = X * [1e9, 1e-9, 1] + [0, 0, 1e6]
    probabilities = Neuron().fit(rescaled, y).predict_proba(rescaled)
    np.testing.assert_allclose(probabilities, oracle.predict_proba(X), atol=1e-4)


def test_fit_converges_on_rare_separating_input_in_last_hessian_block():
    rng = np.random.default_rng(0)
    row_count = 2 * SOLVER_CONFIG.hessian_block_size + 4
    X = np.column_stack([rng.integers(2, size=row_count), np.arange(row_count) >= row_count - 4])
    y = (X[:, 0] + rng.logistic(size=row_count) > 0) | (X[:, 1] == 1)
    oracle = LogisticRegression(alpha=1e-3, solver="newton-cholesky", tol=1e-14).fit(X, y)
    np.testing.assert_allclose(Neuron(alpha=1e-3).fit(X, y).coef_, oracle.coef_, atol=1e-3)


@pytest.mark.parametrize("row", [[np.inf, 0], [np.inf, -np.inf], [np.nan, np.inf], [0, np.inf]])
def test_prediction_rejects_infinite_input(row):
    neuron = Neuron().fit([[0, 5], [1, 5]], [0, 1])  # The constant input has weight 0.
    with pytest.raises(ValueError, match="Input X contains infinity"):
        neuron.predict_proba([[0, 5], row])


def test_missing_values_are_imputed_with_training_means_after_loading(evenings_table, tmp_path):
    X, y = split_target(evenings_table)
    assert X.isna().any(axis=None)
    neuron = Neuron().fit(X, y)
    conca.save(neuron, tmp_path / "neuron.conca")
    probabilities = conca.load(tmp_path / "neuron.conca").predict_proba(X)
    np.testing.assert_allclose(probabilities, neuron.predict_proba(X.fillna(X.mean())))


def test_energy_difference_equals_log_odds(evenings_table):
    X, y = split_target(evenings_table)
    neuron = Neuron().fit(X, y)
    negative, positive = neuron.predict_proba(X).T
    energy_difference = neuron.energy(X, np.zeros(len(y))) - neuron.energy(X)
    np.testing.assert_allclose(positive / negative, np.exp(energy_difference))
    with pytest.raises(ValueError, match=r"y contains 2, expected only the classes \[0.0, 1.0\]"):
        neuron.energy(X, np.full(len(y), 2))


def test_minimize_rejects_neuron(evenings_table):
    neuron = Neuron().fit(*split_target(evenings_table))
    with pytest.raises(ValueError, match="does not model its inputs"):
        conca.minimize(neuron)


def test_load_rejects_weights_of_wrong_shape(evenings_table, tmp_path):
    saved = Neuron().fit(*split_target(evenings_table)).to_saved()
    saved.arrays["weights"] = saved.arrays["weights"][:3]
    write_model(tmp_path / "corrupt.conca", "Neuron", saved)
    with pytest.raises(ValueError, match=r"weights has shape \(3,\), expected \(5,\)"):
        conca.load(tmp_path / "corrupt.conca")


@pytest.mark.parametrize("dtype", ["string", "str", object])
def test_fit_rejects_a_missing_label_and_names_its_index(dtype):
    with pytest.raises(ValueError, match="missing value at index 2"):
        Neuron().fit(np.eye(4), pd.Series(["a", "b", None, "a"], dtype=dtype))
