"""Dates that are stored as integers, and dates that most rows lack."""

import numpy as np
import pandas as pd
import pytest

import conca
from conca.tables.schema.schema_inference import extend_schema, infer_schema


def create_admission_dates(rng):
    return pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900, 200), "D"))


def test_integer_dates_are_imputed_and_sampled_as_valid_dates(short_training, tmp_path):
    rng = np.random.default_rng(0)
    days = create_admission_dates(rng).dt.strftime("%Y%m%d").astype(int)
    days[:10] = 0
    days[10:20] = 99991231
    table = pd.DataFrame({"day": days, "ward": rng.choice(["a", "b"], 200)})
    conca.save(conca.TableModel(random_state=0).fit(table), tmp_path / "model")
    model = conca.load(tmp_path / "model")
    filled = model.fill(table)["day"]
    sampled = model.sample(300)["day"]
    assert filled.dtype == sampled.dtype == days.dtype
    assert filled[10:].equals(days[10:])
    for cells in (filled[:10], sampled[~sampled.isin([0, 99991231])]):
        assert pd.to_datetime(cells.astype(str), format="%Y%m%d").dt.year.between(2021, 2023).all()


def test_date_that_most_rows_lack_is_imputed_only_on_request(short_training):
    rng = np.random.default_rng(0)
    dates = create_admission_dates(rng).where(rng.random(200) < 0.2)
    table = pd.DataFrame({"age": rng.integers(18, 90, 200), "transplant": dates})
    model = conca.TableModel(random_state=0).fit(table)
    assert model.fill(table).equals(table)
    assert model.report_skipped(table)["reason"].tolist() == ["not_applicable"]
    assert model.fill(table, "transplant").notna().all(axis=None)


@pytest.mark.parametrize("seed", range(4))
def test_sparse_date_does_not_replace_the_duration_between_complete_dates(seed):
    rng = np.random.default_rng(seed)
    admitted = create_admission_dates(rng)
    table = pd.DataFrame(
        {
            "admitted": admitted,
            "discharged": admitted + pd.to_timedelta(rng.integers(1, 8, 200), "D"),
            "operated": admitted.where(rng.random(200) < 0.2),
        }
    )
    schema = extend_schema(infer_schema(table), table, None)
    names = [column.name for column in schema.derived_columns]
    assert "days from admitted to discharged" in names
