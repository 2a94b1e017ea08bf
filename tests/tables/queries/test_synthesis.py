import numpy as np
import pandas as pd
import pytest

import conca


@pytest.fixture(scope="module")
def synthetic_rows(customer_model):
    return customer_model.sample(3000)


def test_samples_preserve_dtypes_and_ranges(synthetic_rows, customer_table):
    assert synthetic_rows.dtypes.equals(customer_table.dtypes)
    for name in ("age", "income", "total", "joined"):
        training_cells = customer_table[name]
        assert synthetic_rows[name].between(training_cells.min(), training_cells.max()).all()
    assert synthetic_rows["customer_id"].is_unique
    assert (synthetic_rows["country"] == "Italy").all()


def test_samples_satisfy_all_constraints(synthetic_rows):
    rows = synthetic_rows
    assert ((rows["plan"] == "none") == (rows["streaming"] == "no plan")).all()
    assert (rows["joined"] <= rows["last_seen"]).all()
    np.testing.assert_allclose(rows["total"], rows["items"] * rows["price"], atol=0.0051)


def test_samples_preserve_correlation_and_missingness(synthetic_rows, customer_table):
    correlation = synthetic_rows["age"].corr(synthetic_rows["income"])
    expected_correlation = customer_table["age"].corr(customer_table["income"])
    assert correlation == pytest.approx(expected_correlation, abs=0.04)
    for table in (synthetic_rows, customer_table):
        missing_rate = table["rating"][table["leaves"] == "Yes"].isna().mean()
        assert missing_rate == pytest.approx(0.8, abs=0.08)


def test_samples_are_conditioned_on_given_values(customer_model):
    rows = customer_model.sample(300, {"plan": "NONE", "age": 70})
    distinct_rows = rows[["plan", "streaming", "age"]].drop_duplicates()
    assert distinct_rows.to_numpy().tolist() == [["none", "no plan", 70]]
    assert rows["income"].mean() == pytest.approx(55000, abs=2000)


def test_sample_rejects_given_values_that_violate_a_constraint(customer_model):
    with pytest.raises(ValueError, match=r"constraints .* \['plan', 'streaming'\] fixed"):
        customer_model.sample(5, {"plan": "none", "streaming": "on"})


def test_samples_do_not_copy_unique_training_rows(short_training):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.arange(40) * 0.5, "y": rng.integers(4, size=40)})
    assert conca.TableModel(random_state=0).fit(table).sample(1000).merge(table).empty
