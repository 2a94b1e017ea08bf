import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.random_tables import create_arrow_columns

import conca

pytestmark = pytest.mark.usefixtures("short_training")

IMPUTED_NAMES = ["int8", "float32", "boolean", "string", "decimal", "date", "zoned", "duration"]


@pytest.fixture
def arrow_table():
    return pa.table(create_arrow_columns(np.random.default_rng(0)))


@pytest.mark.parametrize("library", ["arrow", "polars", "pandas"])
def test_fill_keeps_arrow_types_and_observed_cells(library, arrow_table):
    table = arrow_table
    if library == "polars":
        table = pl.from_arrow(arrow_table.drop_columns("map"))
        arrow_table = table.to_arrow()
    elif library == "pandas":
        table = arrow_table.to_pandas(types_mapper=pd.ArrowDtype)
    model = conca.TableModel(random_state=0).fit(table)
    filled = pa.Table.from_pandas(model.fill(table), preserve_index=False)
    assert filled.schema.types == arrow_table.schema.types
    for name in arrow_table.column_names:
        has_value = arrow_table[name].is_valid()
        assert filled[name].filter(has_value) == arrow_table[name].filter(has_value), name
    assert [name for name in IMPUTED_NAMES if filled[name].null_count] == []
    assert model.oddness(table).notna().all()
    assert model.sample(3).shape == (3, arrow_table.num_columns)


def test_fill_keeps_string_views():
    table = pa.table(
        {"word": pa.array(["a", "b", "a", None] * 9, pa.string_view()), "n": range(36)}
    )
    filled = conca.TableModel(random_state=0).fit(table).fill(table, columns=["word"])
    assert filled["word"].dtype == pd.ArrowDtype(pa.string_view())
    assert filled["word"].notna().all()


def test_fill_keeps_pandas_dtypes_and_cell_types():
    counts = np.random.default_rng(0).permutation(40)
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(counts, "D")
    frame = pd.DataFrame(
        {
            "group": pd.Categorical(["b", "a"] * 20, ["b", "a"], ordered=True),
            "float32": (counts / 7).astype(np.float32),
            "count": pd.array(counts // 2, "Int16"),
            "period": moments.to_period("D"),
            "zoned": moments.tz_localize("Europe/Rome").as_unit("s"),
            "date": moments.date,
            "decimal": [Decimal(int(count)) / 4 for count in counts],
        }
    )
    frame.iloc[0] = None
    model = conca.TableModel(random_state=0).fit(frame)
    filled = model.fill(frame)
    pd.testing.assert_frame_equal(filled[1:], frame[1:], check_exact=True)
    assert filled.notna().all(axis=None)
    assert model.columns_.loc["period", "role"] == "date"
    assert type(filled["date"][0]) is datetime.date
    assert type(filled["decimal"][0]) is Decimal


@pytest.mark.parametrize("convert", [pa.table, pl.from_arrow])
def test_wrappers_and_neuron_accept_foreign_frames(convert, arrow_table):
    table = convert(arrow_table.select(["int8", "string", "duration", "boolean"]))
    filled = conca.TableImputer(random_state=0).fit_transform(table)
    assert filled.columns.tolist() == ["int8", "string", "duration", "boolean"]
    assert filled["duration"].dtype == pd.ArrowDtype(pa.duration("us"))
    labels = np.arange(len(table)) % 2
    assert set(conca.TableClassifier(random_state=0).fit(table, labels).predict(table)) <= {0, 1}
    assert len(conca.TableNeuron().fit(table, "boolean").predict(table)) == len(table)
