import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_series_equal

import conca


def test_odd_finds_corrupted_cells_and_their_expected_values(customer_model, new_customer_table):
    table = new_customer_table.copy()
    high_income_row = table.index[table["age"] > 75][0]
    table.loc[high_income_row, "income"] = 27000.0
    table.loc[500, "age"] = 999
    table.loc[600, ["plan", "streaming", "leaves"]] = ["none", "on", "Yes"]
    table.loc[700, "total"] += 1
    anomalies = customer_model.odd(table, 4)
    assert set(anomalies.index) == {high_income_row, 500, 600, 700}
    assert anomalies.loc[500, ["column", "value"]].tolist() == ["age", 999]
    assert abs(anomalies.loc[500, "expected"] - new_customer_table.loc[500, "age"]) < 15
    assert anomalies.loc[600, "column"] in ("plan", "streaming")
    assert_series_equal(customer_model.oddness(table)[anomalies.index], anomalies["oddness"])


@pytest.mark.parametrize("outlier", [0, 270, 13_000])
def test_odd_ranks_a_gross_outlier_in_the_training_rows_first(outlier, short_training):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"pressure": rng.normal(130, 18, 300), "cost": rng.lognormal(3, 1.5, 300)})
    table.loc[7, "pressure"] = outlier
    model = conca.TableModel(random_state=0).fit(table.round(1))
    assert model.odd(table.round(1), 1)["column"].to_dict() == {7: "pressure"}
