"""`TableModel.partial_fit` and its reservoir sample."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.table_fixtures import LEAVING_PROBABILITY_BY_PLAN

import conca
from conca.tables.estimators import reservoir, table_model


def fit_in_chunks(table, chunk_size, target=None):
    model = conca.TableModel(random_state=0)
    for start in range(0, len(table), chunk_size):
        model.partial_fit(table[start : start + chunk_size], target)
    return model


def test_stream_within_capacity_gives_the_same_model_as_fit(
    customer_table, new_customer_table, short_training, tmp_path
):
    table = customer_table[:300]
    batch_model = conca.TableModel(random_state=0).fit(table, "leaves")
    conca.save(fit_in_chunks(table, 97, target="Leaves"), tmp_path / "model")
    streamed_model = conca.load(tmp_path / "model")
    pd.testing.assert_frame_equal(
        streamed_model.predict_proba(new_customer_table),
        batch_model.predict_proba(new_customer_table),
    )
    assert streamed_model.findings_ == batch_model.findings_


def test_training_runs_once_at_the_first_query_after_a_chunk(
    customer_table, short_training, monkeypatch
):
    fit_stream = table_model.fit_stream
    row_counts = []

    def record_fit(stream, *arguments):
        row_counts.append(stream.reservoir.seen_row_count)
        return fit_stream(stream, *arguments)

    monkeypatch.setattr(table_model, "fit_stream", record_fit)
    model = fit_in_chunks(customer_table[:200], 100)
    assert row_counts == []
    model.predict({}, "leaves")
    model.sample(1)
    model.partial_fit(customer_table[200:300]).predict({}, "leaves")
    assert row_counts == [200, 300]


def test_long_sorted_stream_is_learned_in_bounded_memory(customer_table, monkeypatch):
    monkeypatch.setattr(reservoir, "MAX_ROW_COUNT", 400)
    table = customer_table[["plan", "streaming", "leaves", "age"]].sort_values(["plan", "leaves"])
    model = fit_in_chunks(table, 50)
    assert len(pickle.dumps(model)) < len(pickle.dumps(table)) / 2
    assert model.n_rows_ == len(table)
    for plan, expected in LEAVING_PROBABILITY_BY_PLAN.items():
        standard_error = np.sqrt(expected * (1 - expected) / 100)
        actual = model.predict_proba({"plan": plan}, "leaves")["Yes"].item()
        assert abs(actual - expected) < 3.5 * standard_error


@pytest.mark.parametrize("is_first_chunk_synthetic", [False, True])
def test_reservoir_retains_all_rows_with_equal_probability(monkeypatch, is_first_chunk_synthetic):
    monkeypatch.setattr(reservoir, "MAX_ROW_COUNT", 1000)
    sampler = reservoir.Reservoir(pd.Index(["chunk"]), np.random.default_rng(0))
    if is_first_chunk_synthetic:
        sampler.add_synthetic_rows(pd.DataFrame({"chunk": [0] * 1000}), represented_count=5000)
    else:
        sampler.add_rows(pd.DataFrame({"chunk": [0] * 5000}))
    for chunk_index in range(1, 10):
        sampler.add_rows(pd.DataFrame({"chunk": [chunk_index] * 5000}))
    counts = np.bincount(sampler.get_sample()["chunk"])
    assert counts.sum() == 1000
    assert stats.chisquare(counts).pvalue > 1e-3


def test_partial_fit_after_fit_retains_the_earlier_distribution(customer_table):
    table = customer_table[["plan", "leaves"]]
    is_premium = table["plan"] == "premium"
    model = conca.TableModel(random_state=0).fit(table[~is_premium], "leaves")
    model.partial_fit(table.loc[is_premium, ["leaves", "plan"]])
    probabilities = model.predict_proba(pd.DataFrame({"plan": ["none", "premium"]}))["Yes"]
    np.testing.assert_allclose(probabilities, [0.7, 0.1], atol=0.1)
    assert model.fit(table[:100]).n_rows_ == 100


def test_invalid_chunk_is_rejected_without_changing_the_stream(customer_table, short_training):
    model = fit_in_chunks(customer_table[:200], 100)
    with pytest.raises(ValueError, match="'age' is only in the earlier rows"):
        model.partial_fit(customer_table.drop(columns="age"))
    with pytest.raises(ValueError, match="no column 'laeves'"):
        model.partial_fit(customer_table, "laeves")
    assert model.partial_fit(customer_table[:0]).n_rows_ == 200
