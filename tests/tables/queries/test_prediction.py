import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.metrics import log_loss, roc_auc_score
from support.table_fixtures import INCOME_NOISE_STD

import conca


def test_sparse_queries_match_the_training_frequencies(customer_model, customer_table):
    plans = ["none", "basic", "premium"]
    has_left = customer_table["leaves"] == "Yes"
    conditional = customer_model.predict_proba(pd.DataFrame({"plan": plans}), "leaves")
    frequencies = has_left.groupby(customer_table["plan"]).mean()[plans]
    np.testing.assert_allclose(conditional["Yes"], frequencies, atol=0.06)
    marginal = customer_model.predict_proba({}, "leaves")
    assert marginal["Yes"].item() == pytest.approx(has_left.mean(), abs=0.04)


def test_predict_ignores_the_predicted_column_and_keeps_the_index(
    customer_model, new_customer_table
):
    table = new_customer_table.set_axis(["a", "b"] * 500)
    predictions = customer_model.predict(table, "LEAVES")
    for variant in (table.assign(leaves="nonsense"), table.drop(columns="leaves")):
        assert_series_equal(customer_model.predict(variant, "leaves"), predictions)
    assert predictions.index.equals(table.index)


def test_informative_missingness_improves_predictions(customer_model, new_customer_table):
    def compute_auc(table):
        probabilities = customer_model.predict_proba(table, "leaves")["Yes"]
        return roc_auc_score(table["leaves"] == "Yes", probabilities)

    auc_without_rating = compute_auc(new_customer_table.drop(columns="rating"))
    assert compute_auc(new_customer_table) > auc_without_rating + 0.08


def test_withheld_cells_are_equivalent_to_absent_columns(customer_model, new_customer_table):
    withheld = new_customer_table.assign(rating=np.nan, age=np.nan)
    absent = new_customer_table.drop(columns=["rating", "age"])
    assert_frame_equal(
        customer_model.predict_proba(withheld, "leaves"),
        customer_model.predict_proba(absent, "leaves"),
    )


def test_numeric_predictions_are_accurate_and_calibrated(customer_model, new_customer_table):
    incomes = new_customer_table["income"]
    errors = customer_model.predict(new_customer_table, "income") - incomes
    assert errors.std() < 1.1 * INCOME_NOISE_STD
    intervals = customer_model.predict_interval(new_customer_table, "income", coverage=0.8)
    coverage = incomes.between(intervals["low"], intervals["high"]).mean()
    assert coverage == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize("name", ["income", "total"])
def test_single_evaluation_equals_separate_predictions(customer_model, new_customer_table, name):
    expected = customer_model.predict_interval(new_customer_table, name)
    expected.insert(0, "predicted", customer_model.predict(new_customer_table, name))
    actual = customer_model.predict_with_interval(new_customer_table, name)
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_equality_constraint_determines_the_prediction(customer_model, new_customer_table):
    predictions = customer_model.predict(new_customer_table, "total")
    np.testing.assert_allclose(predictions, new_customer_table["total"], atol=0.006)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"plan": "premum"}, "column 'plan' has no level 'premum': expected one of premium"),
        ({"plna": "none"}, "no column 'plna': expected one of plan"),
        ({"age": "old"}, "column 'age' contains 'old', expected a number"),
    ],
)
def test_predict_rejects_unknown_names_and_values(customer_model, row, message):
    with pytest.raises(ValueError, match=message):
        customer_model.predict(row, "leaves")


def test_unseen_numeric_level_is_rounded_except_as_a_fixed_value(customer_model):
    unseen = customer_model.predict_proba({"rating": 7}, "leaves")
    assert_frame_equal(unseen, customer_model.predict_proba({"rating": 5}, "leaves"))
    with pytest.raises(ValueError, match="no level 7"):
        customer_model.sample(1, {"rating": 7})


def test_unseen_level_among_valid_cells_warns_and_is_anomalous(customer_model, new_customer_table):
    table = new_customer_table[:20].copy()
    table.loc[3, "plan"] = "gold"
    with pytest.warns(UserWarning, match="no level 'gold'"):
        assert customer_model.predict(table, "leaves").notna().all()
    assert customer_model.odd(table, 1)["column"].to_dict() == {3: "plan"}


def test_penguin_species_given_only_the_island_matches_the_frequencies(data):
    table = conca.read_table(data / "tables" / "penguins.csv")
    model = conca.TableModel(random_state=0).fit(table)
    probabilities = model.predict_proba(table[["island"]], "species")
    frequencies = pd.crosstab(table["island"], table["species"], normalize="index")
    min_loss = log_loss(table["species"], frequencies.loc[table["island"]])
    assert log_loss(table["species"], probabilities) < min_loss + 0.02


def test_interval_of_a_term_allows_for_the_rounding_of_its_formula(short_training):
    minutes = np.random.default_rng(0).uniform(50, 300, 400).round(1)
    fees = np.random.default_rng(1).uniform(0, 900, 400).round(2)
    table = pd.DataFrame({"minutes": minutes, "fee": fees})
    table["total"] = (0.02 * minutes + fees).round(2)
    model = conca.TableModel(random_state=0).fit(table)
    assert any("=" in rule for rule in model.findings_["rules"])
    low, high = model.predict_interval(table, "minutes").to_numpy().T
    assert table["minutes"].between(low, high).all()
    assert np.max(high - low) < 0.7  # The rounding of the total hides 0.5 minutes.
