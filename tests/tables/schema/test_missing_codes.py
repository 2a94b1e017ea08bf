import numpy as np
import pandas as pd
import pytest

import conca
from conca.tables.schema.schema_inference import SchemaHints, infer_schema

AGES = np.random.default_rng(0).integers(18, 90, 300).tolist()
SCALE = [1, 2, 3, 4, 5] * 20
TEMPERATURES = np.random.default_rng(0).normal(10, 8, 300).round(1).tolist()
PRESSURES = np.random.default_rng(0).normal(120, 15, 300).round().tolist()
DATES = np.datetime_as_string(np.datetime64("1950-03-05") + np.arange(100) * 200).tolist()


def detect_codes(values, name="x", **other_columns):
    codes = infer_schema(pd.DataFrame({name: values, **other_columns})).columns[name].missing_codes
    return [] if codes is None else codes.codes


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (AGES, [999]),
        (AGES, [-1]),
        (list(range(5, 60)) * 3, [98, 99]),
        (list(map(str, AGES[:40])), ["Prefer not to say", "Don't know"]),
        (AGES, [-9, -8, 998, 999]),
        (TEMPERATURES, [-200]),
        (TEMPERATURES, [-999.25]),
        (TEMPERATURES, [999.9]),
        (TEMPERATURES, [-32768]),
        (TEMPERATURES, [65535]),
        (TEMPERATURES, [99.99]),
        ([300 * value for value in TEMPERATURES], [-999]),
        (AGES, [-9, -8, -7, -2, -1]),
        ([10, 20, 40, 80] * 20, [999]),
        (PRESSURES, [0]),
        (DATES, ["1753-01-01", "1900-01-01", "4712-12-31"]),
        (DATES, ["1970-01-01"]),
        (DATES, ["2262-04-11"]),
        (DATES, ["0000-00-00"]),
        (SCALE, [7, 9]),
        (SCALE, [8, 9]),
        (SCALE, [-9, 99]),
        ([f"{value}".replace(".", ",") for value in TEMPERATURES], ["-999,0"]),
    ],
)
def test_clear_codes_are_detected(values, codes):
    assert detect_codes(values + codes * 10) == codes


@pytest.mark.parametrize(
    "values",
    [
        AGES + [99] * 10,
        AGES + [300] * 10,
        [-2, -1, 0, 1, 2] * 20,
        [-1, 1] * 20,
        [0, 1, 2, 3, 4] * 20 + [9],
        [9, 19, 29, 39, 49, 59, 69, 79, 89, 149, 199, 999] * 10,
        [-100] * 50 + list(range(0, 900, 3)),
        [0] * 200 + list(range(100, 41_000, 400)) + [99_999] * 10,
        [-9] * 5 + list(range(-8, 30)) * 5,
        [0] * 20 + np.random.default_rng(0).lognormal(8, 1, 300).round().tolist(),
        [4.99, 14.99, 24.95, 999] * 10,
        [0] * 100 + PRESSURES,
        [f"{year}-01-01" for year in (1950, *range(1980, 2020))] * 3,
        ["1911-06-17", *DATES],
    ],
)
def test_plausible_values_are_not_codes(values):
    assert detect_codes(values) == []


def test_name_decides_whether_a_distant_zero_is_a_code():
    assert detect_codes([0] * 100 + PRESSURES, "BloodPressure") == [0]
    assert detect_codes([0] * 10 + PRESSURES, "salary") == []


def test_zero_that_follows_from_another_column_is_not_a_code():
    values = [0] * 10 + PRESSURES
    assert detect_codes(values, state=["off"] * 10 + ["on"] * 300) == []
    assert detect_codes(values, state=["off", "on"] * 155) == [0]


def test_placeholder_is_detected_in_any_time_zone():
    dates = pd.Series(pd.to_datetime([*DATES, "1900-01-01"])).dt.tz_localize("Asia/Tokyo")
    column = infer_schema(pd.DataFrame({"x": dates})).columns["x"]
    assert np.flatnonzero(column.missing_codes.match_cells(dates)).tolist() == [len(DATES)]


def test_nonresponse_label_among_categories_is_a_level():
    assert detect_codes(["yes", "no", "Refused"] * 10) == []


def test_code_of_one_column_is_recognized_in_another():
    stakes = [-300] * 20 + list(range(0, 900, 6)) * 2
    table = pd.DataFrame({"narrow": [-300] * 20 + TEMPERATURES, "wide": stakes})
    assert infer_schema(table).columns["wide"].missing_codes.codes == [-300]
    assert infer_schema(table[["wide"]]).columns["wide"].missing_codes is None


def test_empty_declaration_disables_detection():
    table = pd.DataFrame({"x": AGES + [999] * 10})
    assert (
        infer_schema(table, SchemaHints(missing_values={"X": []})).columns["x"].note == "18 to 999"
    )


@pytest.fixture
def coded_table():
    rng = np.random.default_rng(0)
    dates = pd.date_range("2020-01-01", periods=200, unit="s").to_numpy()
    return pd.DataFrame(
        {
            "hours": np.where(np.arange(200) % 5 == 0, -999, rng.integers(30, 50, 200)),
            "age": np.where(np.arange(200) % 7 == 0, 99, rng.integers(18, 90, 200)),
            "answer": rng.choice(["red", "blue", "Refused"], 200),
            "born": np.where(np.arange(200) % 9 == 0, np.datetime64("1900-01-01", "s"), dates),
            "days_since": np.where(rng.random(200) < 0.8, 999, rng.integers(20, size=200)),
        }
    )


def test_codes_are_imputed_sampled_and_saved(coded_table, short_training, tmp_path):
    missing_values = {"age": 99, "answer": ["refused"]}
    model = conca.TableModel(missing_values=missing_values, random_state=0).fit(coded_table)
    conca.save(model, tmp_path / "model")
    model = conca.load(tmp_path / "model")
    assert model.missing_values == {"age": [99], "answer": ["refused"]}

    filled = model.fill(coded_table)
    assert filled.dtypes.equals(coded_table.dtypes)
    assert filled["hours"].between(30, 49).all()
    assert filled["age"].max() < 90
    assert set(filled["answer"]) == {"red", "blue"}
    assert filled["born"].min().year == 2020
    assert filled["days_since"].equals(coded_table["days_since"])
    assert model.report_skipped(filled)["reason"].tolist() == ["never"]

    rows = model.sample(1000)
    assert rows.dtypes.equals(coded_table.dtypes)
    assert (rows["hours"] == -999).mean() == pytest.approx(0.2, abs=4 * np.sqrt(0.16 / 1000))


def test_single_code_is_missing_and_also_an_anomaly(short_training):
    table = pd.DataFrame({"age": [-999, *AGES], "group": ["a"] + ["a", "b"] * 150})
    model = conca.TableModel(random_state=0).fit(table)
    assert model.fill(table)["age"].min() >= 18
    assert model.odd(table, 1).index.item() == 0


def test_codes_that_training_lacked_are_not_extrapolated(short_training, tmp_path):
    table = pd.DataFrame({"x": TEMPERATURES[:100]})
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table["x"].round(), "D")
    table["y"] = 2 * table["x"] + np.random.default_rng(1).normal(size=100)
    conca.save(conca.TableModel(random_state=0).fit(table), tmp_path / "model")
    model = conca.load(tmp_path / "model")
    days = np.array(["1900-01-01", "9999-12-31"], "datetime64[s]")
    query = pd.DataFrame({"x": [-999, 9999], "day": days, "y": np.nan})
    filled = model.fill(query)
    assert filled[["x", "y"]].abs().max(axis=None) < 50
    assert filled["day"].dt.year.tolist() == [2020, 9999]
    assert model.predict({"x": 1000}, "y").item() > 1000

    exempt_schema = infer_schema(table, SchemaHints(missing_values={"x": []}))
    assert exempt_schema.parse_rows(query).values[:, 0].tolist() == [-999, 9999]


def test_missing_values_must_be_a_mapping(coded_table):
    with pytest.raises(ValueError, match=r"missing_values must be a mapping .* got \[-999\]"):
        conca.TableModel(missing_values=[-999]).fit(coded_table)
