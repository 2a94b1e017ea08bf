import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import conca

CONVERTERS = {
    "numpy": lambda table: table,
    "nullable": lambda table: table.convert_dtypes(),
    "pyarrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda table: table.astype(object),
    "string": lambda table: table.astype("str"),
    "categorical": lambda table: table.astype(
        {"plan": "category", "rating": "category", "age": "float32"}
    ),
    "multi_index": lambda table: table.set_axis(
        pd.MultiIndex.from_arrays([table.index % 3, table.index % 2])
    ),
}


@pytest.mark.parametrize("convert_table", CONVERTERS.values(), ids=CONVERTERS)
def test_fill_changes_only_missing_cells_and_preserves_dtypes(
    customer_model, new_customer_table, convert_table
):
    table = new_customer_table[:300].drop(columns="customer_id")
    table = convert_table(table.mask(np.random.default_rng(0).random(table.shape) < 0.2))
    original = table.copy()
    filled, details = customer_model.fill_with_details(table)
    assert_frame_equal(table, original)
    assert filled.notna().all(axis=None)
    is_observed = table.notna().to_numpy()
    assert (filled.to_numpy(object)[is_observed] == table.to_numpy(object)[is_observed]).all()
    assert filled.dtypes.equals(table.dtypes)
    assert len(details) == np.count_nonzero(~is_observed)
    assert (details["probability"].between(0, 1) ^ details["low"].notna()).all()
    assert ((filled["plan"] == "none") == (filled["streaming"] == "no plan")).all()
    assert filled["age"].astype(float).isin(range(18, 80)).all()


def test_fill_is_more_accurate_than_the_mean_and_the_mode(customer_model, new_customer_table):
    expected = new_customer_table
    filled = customer_model.fill(expected.assign(age=np.nan, plan=np.nan, country=None))
    assert (filled["country"] == "Italy").all()
    assert (filled["age"] - expected["age"]).std() < 0.4 * expected["age"].std()
    assert (filled["plan"] == expected["plan"]).mean() > 0.65


def test_imputing_a_not_applicable_cell_does_not_constrain_other_cells():
    rng = np.random.default_rng(0)
    is_city = rng.random(600) < 0.3
    is_hilly = ~is_city & (rng.random(600) < 0.8)
    metro = np.where(is_city, "A", None)
    table = pd.DataFrame({"metro": metro, "city": is_city, "hilly": is_hilly})
    model = conca.TableModel(random_state=0).fit(table)
    assert model.fill({"metro": None, "city": False, "hilly": None})["hilly"].item()


@pytest.mark.parametrize("scale", [1, 100])
def test_formula_with_a_discount_and_a_tax_rate_is_exact(scale, short_training):
    rng = np.random.default_rng(0)
    discount = rng.choice([0, 0.1, 0.25], 200)
    tax = rng.choice([0, 0.07, 0.19], 200)
    table = pd.DataFrame(
        {"price": rng.uniform(5, 90, 200).round(2), "items": rng.integers(1, 15, 200)}
    )
    table["total"] = (table["price"] * table["items"] * (1 - discount) * (1 + tax)).round(2)
    table["discount"] = (scale * discount).round(2)
    table["tax_rate"] = (scale * tax).round(2)
    model = conca.TableModel.from_saved(conca.TableModel(random_state=0).fit(table).to_saved())
    for name in ("total", "discount"):
        filled = model.fill(table.assign(**{name: np.nan}))
        np.testing.assert_allclose(filled[name], table[name], atol=0.011)
    assert ("(1 - discount)" if scale == 1 else "(1 - discount / 100)") in model.report()
