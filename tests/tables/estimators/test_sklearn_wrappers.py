import numpy as np
import pytest
from sklearn import config_context
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from support.table_fixtures import override_training_config

import conca


@parametrize_with_checks(
    [
        conca.TableClassifier(random_state=0),
        conca.TableRegressor(random_state=0),
        conca.TableImputer(random_state=0),
    ]
)
def test_wrapper_passes_the_scikit_learn_checks(estimator, check, monkeypatch):
    tests_accuracy = "train" in check.func.__name__
    if tests_accuracy and "X_dtype" not in check.keywords:
        pytest.skip("the variant with read-only float32 input has the same assertions")
    max_block_cost = 0.02 if tests_accuracy else 0.001
    override_training_config(monkeypatch, max_block_cost=max_block_cost, min_cost_fraction=1)
    check(estimator)


@pytest.mark.parametrize(
    ("wrapper_type", "target", "method_name"),
    [
        (conca.TableClassifier, "leaves", "predict"),
        (conca.TableRegressor, "income", "predict"),
        (conca.TableImputer, "age", "transform"),
    ],
)
def test_wrapper_accepts_mixed_dtypes_and_can_be_saved(
    wrapper_type, target, method_name, customer_table, short_training, tmp_path
):
    features = customer_table[:200].drop(columns=target)
    estimator = wrapper_type(random_state=0).fit(features, customer_table[target][:200])
    conca.save(estimator, tmp_path / "model")
    expected = getattr(estimator, method_name)(features)
    actual = getattr(conca.load(tmp_path / "model"), method_name)(features)
    assert len(expected) == 200
    np.testing.assert_array_equal(actual, expected)


def test_routed_weights_correct_the_class_frequencies():
    y = np.arange(300) % 3
    X = np.random.default_rng(0).integers(2, size=(300, 1))
    with config_context(enable_metadata_routing=True):
        classifier = conca.TableClassifier(random_state=0).set_fit_request(sample_weight=True)
        pipeline = make_pipeline(classifier).fit(X, y, sample_weight=np.array([1, 0, 4])[y])
    assert pipeline.classes_.tolist() == [0, 2]
    np.testing.assert_allclose(pipeline.predict_proba(X).mean(axis=0), [0.2, 0.8], atol=0.05)


@pytest.mark.parametrize("wrapper_type", [conca.TableRegressor, conca.TableImputer])
def test_wrapper_drops_rows_with_zero_weight(wrapper_type, short_training):
    X = np.random.default_rng(0).normal(size=(40, 2))
    estimator = wrapper_type().fit(X, X[:, 0], sample_weight=np.arange(40) % 2)
    assert estimator.model_.n_rows_ == 20
