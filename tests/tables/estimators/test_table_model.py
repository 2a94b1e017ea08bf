import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

import conca
from conca.io.model_file import SavedModel, read_model, write_model


def test_seeded_results_do_not_depend_on_n_jobs_or_the_frame_library(
    customer_table, short_training
):
    pandas_table = customer_table[:200]
    polars_table = pl.from_pandas(pandas_table)
    serial_model = conca.TableModel(random_state=1, n_jobs=1).fit(pandas_table)
    parallel_model = conca.TableModel(random_state=1, n_jobs=2).fit(polars_table)
    assert_frame_equal(
        serial_model.predict_proba(pandas_table, "plan"),
        parallel_model.predict_proba(polars_table, "plan"),
    )
    assert_frame_equal(serial_model.sample(200), parallel_model.sample(200))


@pytest.mark.parametrize("estimator_type", [conca.TableModel, conca.TableNeuron])
def test_unfitted_estimator_has_no_fitted_attributes(estimator_type):
    estimator = estimator_type()
    for name in ("columns_", "findings_", "target_", "dialect_", "n_rows_"):
        assert not hasattr(estimator, name)
    with pytest.raises(ValueError, match="is not fitted: call fit"):
        estimator.predict({}, "leaves")


def test_loaded_model_gives_identical_results(customer_model, new_customer_table, tmp_path):
    conca.save(customer_model, tmp_path / "model")
    loaded_model = conca.load(tmp_path / "model")
    rows = new_customer_table[:50]
    assert_frame_equal(loaded_model.sample(50), customer_model.sample(50))
    assert_frame_equal(loaded_model.odd(rows), customer_model.odd(rows))
    assert loaded_model.report() == customer_model.report()


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("weights", "weights"),
        ("biases", "visible_biases"),
        ("clashes", "structural_zeros"),
        ("pool_weights", "pool_weights"),
    ],
)
def test_load_rejects_an_array_with_the_wrong_shape(customer_model, tmp_path, key, name):
    path = tmp_path / "model"
    conca.save(customer_model, path)
    class_name, saved = read_model(path)
    truncated_arrays = saved.arrays | {key: saved.arrays[key][:, :-1]}
    write_model(path, class_name, SavedModel(truncated_arrays, saved.settings))
    with pytest.raises(ValueError, match=f"{name} has shape"):
        conca.load(path)


def test_report_escapes_markup(customer_table, short_training):
    table = customer_table[["plan", "streaming"]].replace("none", "<script>")
    table = table.rename(columns={"plan": "<img>"})
    page = conca.TableModel(random_state=0).fit(table).report("<b>")
    assert "If &lt;img&gt; is &lt;script&gt;, then streaming is no plan" in page
    assert not any(markup in page for markup in ("<script", "<img", "<b>", "http"))


def create_random_table(rng):
    """Generate a small table with a binary column `y` and up to four columns of extreme values."""
    row_count = int(rng.choice([2, 3, 10, 80]))
    generators = [
        lambda: rng.normal(size=row_count) * 10.0 ** rng.integers(-30, 30),
        lambda: rng.integers(-3, 3, row_count),
        lambda: rng.choice(list("abc"), row_count),
        lambda: np.round(rng.pareto(0.3, row_count)),
        lambda: np.where(rng.random(row_count) < 0.9, 0, rng.random(row_count)),
        lambda: pd.to_datetime(rng.integers(-(10**9), 10**9, row_count), unit="s"),
    ]
    column_count = rng.integers(5)
    table = pd.DataFrame(
        {f"c{index}": generators[rng.integers(len(generators))]() for index in range(column_count)}
    )
    is_missing = rng.random(table.shape) < rng.choice([0, 0.4])
    return table.mask(is_missing).assign(y=np.arange(row_count) % 2)


@pytest.mark.parametrize("seed", range(12))
def test_all_queries_succeed_on_random_small_tables(seed, short_training):
    table = create_random_table(np.random.default_rng(seed))
    model = conca.TableModel(random_state=0).fit(table)
    modeled_names = [
        column.name for column in model.schema.modeled_columns if column.derivation is None
    ]
    assert model.fill(table, modeled_names)[modeled_names].notna().all(axis=None)
    assert np.isfinite(model.oddness(table)).all()
    assert model.sample(7).shape == (7, table.shape[1])
    assert model.fill(table[:0]).shape == (0, table.shape[1])
    for name in modeled_names:
        np.testing.assert_allclose(model.predict_proba(table, name).sum(axis=1), 1)


def test_telco_constraints_hold_in_outputs_and_expose_corrupted_cells(data):
    table = conca.read_table(data / "tables" / "telco-churn.csv.gz")[:1200]
    service_names = list(table.columns[9:15])
    model = conca.TableModel(random_state=0).fit(table)
    incomplete_table = table.mask(np.random.default_rng(0).random(table.shape) < 0.3)
    for rows in (model.sample(1000), model.fill(incomplete_table)):
        is_offline = rows["InternetService"] == "No"
        assert rows[service_names].eq("No internet service").eq(is_offline, axis=0).all(axis=None)
        assert rows["tenure"].isin(range(73)).all()

    offline_rows = table.index[table["InternetService"] == "No"][:18]
    corrupted_name_by_row = dict(zip(offline_rows, service_names * 3, strict=True))
    for row, name in corrupted_name_by_row.items():
        table.loc[row, name] = "Yes"
    anomalies = model.odd(table, 25).loc[offline_rows]
    assert anomalies["column"].to_dict() == corrupted_name_by_row
    assert (anomalies["expected"] == "No internet service").all()


def test_parse_converts_cells_to_numbers_and_invalid_cells_to_nan(short_training):
    table = pd.DataFrame({"size": [1.5, 2.5, 3.5, 4.5, 77] * 8, "kind": ["a", "b"] * 20})
    model = conca.TableModel(roles={"size": "number"}, missing_values={"size": [77]}).fit(table)
    values = model.parse(pd.DataFrame({"size": ["2.5", "77", "soon"], "kind": ["A", "a", "b"]}))
    np.testing.assert_array_equal(values["size"], [2.5, np.nan, np.nan])
    assert values["kind"][0] == values["kind"][1] != values["kind"][2]
    assert model.parse({"kind": "a"})["size"].isna().all()
