import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, LogisticRegression

import conca
from conca.io.model_file import SavedModel, read_model, write_model
from conca.kernels.tables.lasso import solve_lasso
from conca.runtime.executor import run_to_completion
from conca.tables.distribution import linear_regression
from conca.tables.distribution.boosting import TreeEnsemble
from conca.tables.distribution.sample_design import RowSplit


def create_table(row_count, seed):
    """Generate y from an interaction of a step and a level, with a noise deviation of 0.3."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=list("abcd"))
    table["level"] = rng.choice(list("uvw"), row_count)
    step = 4 * ((table["a"] > 0.3) & (table["level"] == "v"))
    return table.assign(y=step + table["b"] + rng.normal(0, 0.3, row_count))


@pytest.fixture(scope="module")
def step_model():
    return conca.TableModel(random_state=0).fit(create_table(600, seed=0), "y")


def test_trees_learn_an_interaction_that_a_linear_model_misses(step_model):
    table = create_table(1000, seed=1)
    errors = step_model.predict(table) - table["y"]
    assert errors.abs().median() < 0.27  # The noise alone gives 0.20, and least squares 0.7.
    low, high = step_model.predict_interval(table.drop(columns="a")).to_numpy().T
    assert table["y"].between(low, high).mean() == pytest.approx(0.9, abs=0.05)


def test_deepened_trees_have_the_same_outputs():
    splits = np.array([[[0, 0, 1], [1, 0, 0], [1, 1, 2]]], np.int16)
    trees = TreeEnsemble(splits, np.arange(1, 5, dtype=np.float32).reshape(1, 4, 1))
    slots = np.array([[0, 0], [1, 2], [2, 1], [2, 0]], np.int16)
    for ensemble in (trees, trees.extend_depth(16)):
        assert ensemble.compute_outputs(slots).ravel().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("row_count", [0, 1, 300])
def test_tree_outputs_match_a_descent_of_each_row(row_count):
    rng = np.random.default_rng(0)
    splits = rng.integers([0, 0, 2], [4, 3, 6], (5, 31, 3)).astype(np.int16)
    splits[:, ::3, 2] = np.iinfo(np.int16).max
    leaves = rng.normal(size=(5, 32, 3)).astype(np.float32)
    slots = rng.integers(7, size=(row_count, 4), dtype=np.int16)
    expected = np.zeros((row_count, 3))
    for tree_splits, tree_leaves in zip(splits, leaves, strict=True):
        nodes = np.zeros(row_count, int)
        for _ in range(5):
            columns, lower, upper = tree_splits[nodes].T
            values = slots[np.arange(row_count), columns]
            nodes = 2 * nodes + np.where((lower <= values) & (values <= upper), 1, 2)
        expected += tree_leaves[nodes - 31]
    np.testing.assert_array_equal(TreeEnsemble(splits, leaves).compute_outputs(slots), expected)


def test_few_informative_columns_are_found_among_many(short_training):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, 40))
    table = pd.DataFrame(features).assign(y=features[:, :3].sum(axis=1) + rng.normal(size=600))
    model = conca.TableModel(random_state=0).fit(table[:120], "y")
    assert (model.predict(table[120:]) - table["y"][120:]).std() < 1.15


def test_saved_term_predicts_the_same_without_scikit_learn_or_scipy(step_model, tmp_path):
    conca.save(step_model, tmp_path / "model")
    code = f"""
import sys, conca
print(conca.load({str(tmp_path / "model")!r}).predict(dict(a=1, b=0, level="v")).item())
assert not {{"sklearn", "scipy.special"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert float(result.stdout) == pytest.approx(
        step_model.predict({"a": 1, "b": 0, "level": "v"}).item()
    )


def test_load_checks_the_split_columns_before_they_reach_the_kernel(step_model, tmp_path):
    conca.save(step_model, tmp_path / "model")
    class_name, saved = read_model(tmp_path / "model")
    arrays = saved.arrays | {"tree_splits": saved.arrays["tree_splits"] + 6}
    write_model(tmp_path / "model", class_name, SavedModel(arrays, saved.settings))
    with pytest.raises(ValueError, match="column index outside 0 to 5"):
        conca.load(tmp_path / "model")


def test_lasso_matches_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 8))
    y = X[:, 0] - X[:, 1] + rng.normal(size=50)
    coefficients = np.zeros(8)
    solve_lasso(X.T @ X / 50, 0.2, 1e-20, 1000, X.T @ y / 50, coefficients)
    expected = Lasso(0.2, fit_intercept=False, tol=1e-10).fit(X, y).coef_
    np.testing.assert_allclose(coefficients, expected, atol=1e-7)


@pytest.mark.parametrize(("class_count", "output_count"), [(2, 1), (3, 3)])
def test_logistic_regression_matches_scikit_learn(class_count, output_count, monkeypatch):
    config = linear_regression.RegressionConfig(logistic_penalties=(0.05,), logistic_step_count=60)
    monkeypatch.setattr(linear_regression, "REGRESSION", config)
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (120, 4))
    states = (X[:, :class_count] + rng.gumbel(size=(120, class_count))).argmax(axis=1)
    splits = [RowSplit(np.arange(20), np.arange(20, 120))]
    task = linear_regression.fit_logistic_models(X, states, output_count, np.ones(120), splits)
    [model] = run_to_completion(task)
    expected = LogisticRegression(alpha=0.05 * 100, tol=1e-8).fit(X[20:], states[20:])
    np.testing.assert_allclose(
        model.compute_outputs(X).squeeze(), expected.decision_function(X), atol=2e-3
    )
