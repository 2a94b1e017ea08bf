"""What a model stores about numbers and dates: no cell of a single row or subject."""

import struct

import numpy as np
import pandas as pd
import pytest

import conca
from conca.tables.queries.synthesis import compute_unique_row_hashes, hash_rows
from conca.tables.schema.binning import count_values
from conca.tables.schema.schema_inference import infer_schema
from conca.tables.schema.value_summary import summarize_values


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sign", [1, -1])
def test_summary_preserves_the_sum_and_has_no_training_value(seed, sign):
    values = sign * np.random.default_rng(seed).lognormal(0, 1, 203)
    summary = summarize_values(count_values(values), step=0, public_values=np.empty(0))
    stored = summary.value_counts
    assert stored.total_count == len(values)
    assert stored.values @ stored.counts == pytest.approx(values.sum(), rel=0.01)
    assert not np.isin([*stored.values, *summary.inlier_range], values).any()
    assert summary.inlier_range[0] < values.min() < stored.values[0]
    assert stored.values[-1] < values.max() < summary.inlier_range[1]
    assert np.all(np.sign(summary.inlier_range) == sign)


def test_coarse_and_repeated_extremes_are_kept():
    table = pd.DataFrame({"age": range(18, 90), "score": [0, 0, *range(500, 568), 1000, 1000]})
    columns = infer_schema(table).columns
    assert [column.note for column in columns.values()] == ["18 to 89", "0 to 1000"]


def test_few_round_values_are_kept():
    column = infer_schema(pd.DataFrame({"price": np.arange(1, 9) * 1000.0})).columns["price"]
    assert column.note == "1000 to 8000"


def test_single_large_amount_is_not_a_level():
    table = pd.DataFrame({"salary": [30_000, 40_000, 50_000] * 30 + [9_876_543]})
    assert "9876543" not in str(infer_schema(table).columns["salary"].to_saved())


def test_extreme_salary_is_in_no_output_and_does_not_extrapolate(short_training, tmp_path):
    rng = np.random.default_rng(0)
    salaries = rng.lognormal(10.8, 0.4, 200).round(2)
    # The rent never exceeds the salary, so the constraints store both ranges too.
    rents = (salaries * rng.uniform(0.5, 1, 200)).round(2)
    table = pd.DataFrame({"salary": salaries, "rent": rents})
    table.loc[17, "salary"] = 9_876_543.21
    conca.save(conca.TableModel(random_state=0).fit(table), tmp_path / "model")
    model = conca.load(tmp_path / "model")
    content = (tmp_path / "model").read_bytes() + model.report().encode()
    for value in (9_876_543.21, salaries.min().item(), salaries.max().item()):
        assert repr(value).encode() not in content
        assert struct.pack("d", value) not in content
    assert "rent is never above salary" in model.findings_["rules"]
    assert model.findings_["oddest"][0]["value"].startswith("more than")
    assert model.sample(1000)["salary"].max() < salaries.max()
    assert model.odd(table, 1).index.item() == 17
    assert model.predict(table, "rent")[17] < table["rent"].max()


def test_stored_hashes_do_not_determine_a_cell():
    incomes = np.random.default_rng(0).integers(20_000, 90_000, 100).astype(float)
    schema = infer_schema(pd.DataFrame({"income": incomes}))
    prefixes = compute_unique_row_hashes(schema.modeled_columns, incomes[:, None])
    candidates = np.arange(20_000, 90_000, 0.25)
    hashes = hash_rows(candidates[:, None]) & np.bitwise_or.reduce(prefixes)
    matches = candidates[np.isin(hashes, prefixes)]
    assert np.isin(incomes, matches).all()
    assert 2 * len(incomes) < len(matches) < 0.002 * len(candidates)


def test_values_that_repeat_per_subject_are_not_stored():
    rng = np.random.default_rng(0)
    subjects = pd.DataFrame(
        {
            "patient_id": np.arange(60),
            "dob": pd.Timestamp("1940-01-01") + pd.to_timedelta(rng.integers(0, 22_000, 60), "D"),
            "income": rng.lognormal(10, 0.5, 60).round(2),
        }
    )
    visits = subjects.loc[np.repeat(np.arange(60), 4)]

    def count_stored_values(table, name):
        column = infer_schema(table).columns[name]
        return np.isin(column.parse_cells(subjects[name]), column.bin_quantiles).sum()

    # A replacement can coincide with a value.
    assert count_stored_values(visits, "income") <= 2
    assert count_stored_values(visits[["dob"]], "dob") <= 2
    assert count_stored_values(visits[["income"]], "income") == 60
