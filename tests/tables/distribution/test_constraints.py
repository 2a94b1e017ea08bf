import numpy as np
import pandas as pd
import pytest

from conca.tables.distribution.constraint_search import find_constraints
from conca.tables.distribution.constraints import to_numeric_values
from conca.tables.schema.schema_inference import infer_schema


@pytest.fixture
def order_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"refund": rng.integers(500, size=400) / 10, "gross": rng.integers(5000, size=400) / 10}
    )
    return table.assign(net=table["gross"] - 2 * table["refund"] - 300)


def discover_constraints(table):
    schema = infer_schema(table)
    numeric_values = to_numeric_values(schema.modeled_columns, schema.parse_rows(table).values)
    return find_constraints(schema.modeled_columns, numeric_values, np.random.default_rng(0))


def test_product_and_order_constraints_are_found(customer_model):
    rules = customer_model.findings_["rules"]
    assert rules[0] in ("total = price × items", "total = items × price")
    assert "joined is never above last_seen" in rules


def test_weighted_sum_is_found_with_round_coefficients(order_table):
    equations = discover_constraints(order_table).format_equalities(order_table.columns)
    assert equations == ["net = -2 × refund + gross - 300"]


def test_one_violating_row_prevents_an_equality(order_table):
    order_table.loc[7, "net"] += 1
    assert discover_constraints(order_table).equalities == []


def test_violations_are_counted_in_every_operand_unless_one_is_missing(order_table):
    constraints = discover_constraints(order_table)
    numeric_values = np.array([[10, 400, 80], [10, 400, 81], [np.nan, 400, 81]])
    assert constraints.count_violations(numeric_values).tolist() == [[0] * 3, [1] * 3, [0] * 3]
    np.testing.assert_allclose(constraints.compute_bounds(0, numeric_values), [[10, 9.5, 9.5]] * 2)


def test_bounds_stay_within_the_range_in_which_a_constraint_was_seen():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.integers(100, size=400), "extra": rng.integers(50, size=400)})
    constraints = discover_constraints(table.assign(y=table["x"] + table["extra"]))
    bounds = constraints.compute_bounds(2, np.array([[40, np.nan, np.nan], [900, np.nan, np.nan]]))
    assert bounds.lower.tolist() == [40, 99]
    bounds = constraints.compute_bounds(1, np.array([[10, np.nan, 900], [10, np.nan, 4]]))
    assert bounds.upper.tolist() == [890, 0]
