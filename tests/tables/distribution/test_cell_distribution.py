"""Numbers within bins, in heavy tails, and outside the training range."""

import numpy as np
import pandas as pd
import pytest

import conca


@pytest.fixture(scope="module")
def linear_model():
    """A model of y = 100 - 2x + N(0, 0.5²), whose bins are about 20 deviations wide."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 40, 300)
    table = pd.DataFrame({"x": x, "y": 100 - 2 * x + rng.normal(0, 0.5, 300)})
    table["percent"] = np.clip(5 * x - 50 + rng.normal(0, 5, 300), 0, 100).round(1)
    return conca.TableModel(random_state=0).fit(table)


def test_predictions_are_more_precise_than_the_bins(linear_model):
    rows = pd.DataFrame({"x": np.linspace(1, 39, 200)})
    errors = linear_model.predict(rows, "y") - (100 - 2 * rows["x"])
    assert np.sqrt(np.mean(errors**2)) < 0.25
    low, high = linear_model.predict_interval(rows, "y").to_numpy().T
    assert np.mean(high - low) == pytest.approx(2 * 1.645 * 0.5, rel=0.25)
    synthetic = linear_model.sample(500)
    assert (synthetic["y"] + 2 * synthetic["x"]).std() == pytest.approx(0.5, rel=0.4)


@pytest.mark.parametrize("x", [-300, 45, 500])
def test_linear_trend_continues_outside_the_training_range(linear_model, x):
    low, high = linear_model.predict_interval({"x": x}, "y", coverage=0.999).iloc[0]
    assert low < 100 - 2 * x < high < low + 15
    assert low < linear_model.predict({"x": x}, "y").item() < high
    assert low < linear_model.fill({"x": x, "y": None})["y"].item() < high
    assert low < linear_model.sample(20, {"x": x})["y"].mean() < high


def test_extrapolation_keeps_a_small_difference_between_collinear_inputs(short_training):
    rng = np.random.default_rng(0)
    a, b, y = rng.uniform(-1, 1, (3, 200))
    table = pd.DataFrame(
        {"a": a, "b": b, "c": a + b + 0.02 * y + rng.normal(0, 0.001, 200), "y": y}
    )
    model = conca.TableModel(random_state=0).fit(table)
    expected = np.array([0.9, -0.9, 0.9, -0.9])
    rows = pd.DataFrame({"a": [1.3, 1.3, -1.3, -1.3], "b": [-0.5, -0.5, 0.5, 0.5]})
    rows["c"] = rows["a"] + rows["b"] + 0.02 * expected
    np.testing.assert_allclose(model.predict(rows, "y"), expected, atol=0.25)


def test_extrapolation_stops_at_a_limit_where_values_accumulate(linear_model):
    predictions = linear_model.predict(pd.DataFrame({"x": [-300, 500]}), "percent")
    assert predictions.tolist() == [0, 100]


def test_log_scaled_prediction_grows_no_faster_than_a_power_law(short_training):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, 200)
    table = pd.DataFrame({"x": x, "y": np.exp(x + rng.normal(0, 0.2, 200))})
    model = conca.TableModel(random_state=0).fit(table)
    edge, far, farther = model.predict(pd.DataFrame({"x": [3.9, 40, 80]}), "y")
    assert edge < far < farther < 3 * far


def test_closed_intervals_of_rounded_numbers_have_their_nominal_coverage():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 14, 3000)
    table = pd.DataFrame({"x": x, "y": np.round(x + rng.normal(0, 1, 3000))})
    model = conca.TableModel(roles={"y": "number"}, random_state=0).fit(table[:800])
    low, high = model.predict_interval(table[800:], "y").to_numpy().T
    # Plain quantiles cover 96%.
    assert table["y"][800:].between(low, high).mean() == pytest.approx(0.9, abs=0.03)
    low, high = model.predict_interval(table[800:], "y", coverage=0.05).to_numpy().T
    assert np.all(low <= high)


def test_mean_of_a_heavy_tail_is_unbiased(short_training):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"claim": 100 * rng.pareto(1.2, 400), "region": rng.choice(["n", "s"], 400)}
    )
    model = conca.TableModel(random_state=0).fit(table)
    assert model.predict({}, "claim").item() == pytest.approx(table["claim"].mean(), rel=0.05)
    draws = model.sample(40_000)["claim"]
    assert abs(draws.mean() - model.predict({}, "claim").item()) < 4 * draws.sem()
