import numpy as np
import pandas as pd
import pytest

import conca
from conca.tables.schema.schema_inference import extend_schema, infer_schema


def list_derived_names(table):
    return [
        column.name for column in extend_schema(infer_schema(table), table, None).derived_columns
    ]


def draw_dates(rng, count):
    return pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(1300, size=count), "D")


@pytest.mark.parametrize("seed", range(3))
def test_independent_columns_have_no_derived_columns(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "first": draw_dates(rng, 1000),
            "second": draw_dates(rng, 1000),
            "sku": [f"S{code}" for code in rng.integers(200, size=1000)],
            "price": rng.lognormal(size=1000),
            "color": rng.choice(["red", "green", "blue"], 1000),
        }
    )
    assert list_derived_names(table) == []


@pytest.mark.parametrize(
    ("frequency", "time_zone"),
    [("MS", None), ("W-MON", None), ("bh", "Asia/Tokyo"), ("D", "Europe/Rome")],
)
def test_sampled_dates_stay_on_the_calendar_grid(frequency, time_zone, short_training):
    dates = pd.date_range("2000-01-03", periods=200, freq=frequency, tz=time_zone)
    table = pd.DataFrame({"date": dates, "x": np.random.default_rng(0).normal(size=200)})
    model = conca.TableModel(random_state=0).fit(table)
    assert model.sample(200)["date"].isin(dates).mean() > 0.95
    assert (
        model.fill(table.assign(date=table["date"].where(table["x"] > 0)))["date"].isin(dates).all()
    )


@pytest.fixture(scope="module")
def stays():
    rng = np.random.default_rng(0)
    admitted = draw_dates(rng, 500)
    return pd.DataFrame(
        {
            "discharged": admitted + pd.to_timedelta(rng.integers(1, 8, 500), "D"),
            "admitted": admitted,
            "is_weekend": admitted.day_of_week > 4,
            "is_winter": admitted.month <= 3,
        }
    )


@pytest.fixture(scope="module")
def stay_model(stays, tmp_path_factory):
    path = tmp_path_factory.mktemp("stays") / "model"
    conca.save(conca.TableModel(random_state=0).fit(stays), path)
    return conca.load(path)


def count_days(rows):
    return (rows["discharged"] - rows["admitted"]).dt.days


@pytest.mark.parametrize("given", [None, {"admitted": "2031-05-01"}, {"discharged": "2020-05-01"}])
def test_samples_keep_the_duration_weekday_and_season(stay_model, given):
    rows = stay_model.sample(200, given)
    assert set(count_days(rows)) == set(range(1, 8))
    assert (rows["is_weekend"] == (rows["admitted"].dt.day_of_week > 4)).all()
    assert (rows["is_winter"] == (rows["admitted"].dt.month <= 3)).all()


@pytest.mark.parametrize("name", ["admitted", "discharged"])
def test_either_date_is_predicted_and_imputed_from_the_other(stay_model, stays, name):
    table = stays[:100].assign(**{name: pd.NaT})
    filled, details = stay_model.fill_with_details(table)
    assert count_days(filled).between(1, 7).all()
    assert count_days(table.assign(**{name: stay_model.predict(table, name)})).between(1, 7).all()
    for intervals in (details, stay_model.predict_interval(table, name)):
        assert (intervals["high"] - intervals["low"]).dt.days.between(0, 7).all()
        assert stays[name][:100].between(intervals["low"], intervals["high"]).mean() > 0.8
    predicted = stay_model.predict_with_interval(table, name)["predicted"]
    assert predicted.equals(stay_model.predict(table, name))


def test_long_duration_is_attributed_to_the_end_date(stay_model, stays):
    table = stays.copy()
    table.loc[7, "discharged"] += pd.Timedelta(days=25)
    [(row, _, name, _, expected)] = stay_model.odd(table, 1).itertuples()
    assert (row, name) == (7, "discharged")
    assert 1 <= (expected - table.loc[7, "admitted"]).days <= 7


def test_level_encoding_of_a_training_row_excludes_its_response():
    rng = np.random.default_rng(0)
    codes = rng.integers(400, size=2000)
    effects = rng.normal(size=400)[codes]
    noise = rng.normal(size=2000)
    table = pd.DataFrame({"sku": [f"S{code}" for code in codes], "price": effects + noise})
    schema = extend_schema(infer_schema(table), table, None)
    training_encodings = pd.Series(schema.parse_training_rows(table).values[:, -1])
    query_encodings = pd.Series(schema.parse_rows(table).values[:, -1])
    assert training_encodings.corr(pd.Series(effects)) > 0.8
    assert abs(training_encodings.corr(pd.Series(noise))) < 4 / np.sqrt(2000)
    assert query_encodings.corr(pd.Series(noise)) > 4 / np.sqrt(2000)
