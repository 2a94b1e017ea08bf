import numpy as np
import pandas as pd
import pytest

import conca
from conca.tables.schema import schema_inference


def test_roles_are_inferred_from_the_cells(customer_model):
    expected_roles = {
        "customer_id": "identifier",
        "plan": "category",
        "age": "number",
        "joined": "date",
        "rating": "ordinal",
        "country": "constant",
    }
    assert customer_model.columns_["role"][list(expected_roles)].to_dict() == expected_roles


def test_label_variants_and_dtypes_of_a_plain_frame_are_supported(short_training):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "member": rng.choice(["Yes", "yes", "Y", "No", "n"], 60, p=[0.3, 0.1, 0.1, 0.4, 0.1]),
            "gene": rng.choice(["aa", "Aa", "AA"], 60),
            "zip": rng.choice(["00100", "10121"], 60),
            "weight": [" ", *(f"{mass:.2f}".replace(".", ",") for mass in rng.uniform(1, 9, 59))],
            "flag": rng.random(60) < 0.5,
            "timestamp": pd.date_range("2024-03-01", periods=60, freq="7h", tz="Europe/Rome"),
            "duration": pd.to_timedelta(rng.integers(1, 999, 60), "s"),
            "interval": pd.cut(rng.random(60), 3),
            7: [f"note number {number}" for number in range(60)],
        }
    )
    model = conca.TableModel(random_state=0).fit(table)
    expected_roles = "category category category number category date number ordinal text"
    assert model.columns_["role"].tolist() == expected_roles.split()
    assert model.predict_proba({"flag": "no"}, "member").columns.tolist() == ["No", "Yes"]
    assert model.predict_proba({"zip": 100}, "gene").shape == (1, 3)
    assert "," in model.fill(table)["weight"][0]
    incomplete_table = table.drop(columns=7).mask(np.eye(60, 8, dtype=bool))
    assert model.fill(incomplete_table).notna().all(axis=None)
    assert model.sample(20).dtypes.astype(str).equals(table.dtypes.astype(str))


def test_measured_integers_that_rarely_repeat_are_not_identifiers(short_training):
    table = pd.DataFrame({"salary": np.random.default_rng(0).integers(20000, 60000, 1000)})
    assert conca.TableModel().fit(table).columns_["role"].item() == "number"


def test_requested_roles_override_inferred_ones(customer_table, short_training):
    roles = {"Age": "category", "rating": "number", "plan": "ignore"}
    model = conca.TableModel(roles=roles).fit(customer_table[:300])
    assert model.columns_["role"][["age", "rating", "plan"]].tolist() == list(roles.values())
    with pytest.raises(ValueError, match="column 'plan' is not modelled"):
        model.predict(customer_table, "plan")


def test_columns_are_coarsened_to_the_total_state_limit(customer_table, monkeypatch):
    def count_states():
        columns = schema_inference.infer_schema(customer_table).modeled_columns
        return sum(column.state_count for column in columns)

    assert count_states() > 200
    monkeypatch.setattr(schema_inference, "MAX_TOTAL_STATE_COUNT", 150)
    assert 75 < count_states() <= 150


@pytest.mark.parametrize(
    ("table", "roles", "message"),
    [
        (pd.DataFrame({"a": [1]}), {}, "row count of 1, expected at least 2 rows"),
        (pd.DataFrame({"a": [1, 1], "b": [None, None]}), {}, "none of the table's 2 columns"),
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), {}, "two columns are named 'a'"),
        (pd.DataFrame({1.5: [1, 2]}), {}, "column name 1.5 has type float"),
        (pd.DataFrame({"a": ["x", "y"]}), {"a": "number"}, "'a' cannot have the role 'number'"),
        (pd.DataFrame({"a": ["x", "y"]}), {"a": "color"}, "must be one of category, .*'color'"),
        (pd.DataFrame({"a": ["x", "y"]}), {"a": "constant"}, "must be one of .*'constant'"),
        (np.zeros((3, 1001)), {}, "1,001 columns, above the limit of 1,000"),
        ("table.csv", {}, "read_table"),
    ],
)
def test_fit_rejects_invalid_tables_and_roles(table, roles, message):
    with pytest.raises(ValueError, match=message):
        conca.TableModel(roles=roles).fit(table)
