"""The behavior that is specific to ordinal, time, censored and multi-select columns."""

import datetime

import numpy as np
import pandas as pd
import pytest

import conca
from conca.tables.schema.schema_inference import infer_schema


def infer_column(labels, name="x"):
    return infer_schema(pd.DataFrame({name: list(labels) * 5})).columns[name]


@pytest.mark.parametrize(
    "levels",
    [
        ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"],
        ["never", "sometimes", "often", "always"],
        ["<18", "18-25", "26-64", "65+"],
        ["1", "2", "3", ">3"],
        [1, 2, 4],
    ],
)
def test_order_of_a_scale_is_recognized(levels):
    column = infer_column(reversed(levels))
    assert (column.role, column.levels) == ("ordinal", levels)


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("x", ["10-200", "11-305", "12-400"]),
        ("x", ["Y", "N", "F"]),
        ("x", [10115, 20095, 80331]),
        ("region", [1, 2, 3]),
        (
            "x",
            [f"{city}, {state}" for city in ("Salem", "Dover", "Troy") for state in ("OH", "NY")],
        ),
    ],
)
def test_codes_are_unordered_levels(name, levels):
    column = infer_column(levels, name)
    assert (column.role, column.is_ordered, len(column.levels)) == ("category", False, len(levels))


def test_only_an_ordinal_column_reads_a_near_number_as_a_level():
    cells = pd.Series([4, 99])
    assert infer_column([0, 1, 2, 3]).parse_cells_approximately(cells).tolist() == [3, np.inf]
    assert np.isinf(infer_column([1, 2, 3], "store").parse_cells_approximately(cells)).all()


def test_ordinal_estimate_is_the_median_unless_that_level_is_improbable():
    probabilities = np.array(
        [[0.35, 0.2, 0.2, 0.15, 0.1], [0.48, 0.04, 0.02, 0.01, 0.45], [0.6, 0, 0.2, 0, 0.2]]
    )
    column = infer_column(range(1, 6))
    assert column.estimate_values(probabilities).tolist() == [1, 0, 0]
    assert column.predict_values(probabilities).tolist() == [0, 0, 0]


def test_ordinal_role_requires_a_known_order():
    with pytest.raises(
        ValueError, match=r"'x' cannot have the role 'ordinal'.*ordered categorical"
    ):
        conca.TableModel(roles={"x": "ordinal"}).fit({"x": ["red", "green", "blue"]})


@pytest.mark.parametrize(
    "convert_time",
    [lambda time: time, lambda time: f"{time:%H:%M}", lambda time: f"{time:%I:%M %p}"],
)
def test_mean_of_times_around_midnight_is_midnight(convert_time):
    times = [datetime.time(minute // 60 % 24, minute % 60) for minute in range(1380, 1501, 5)]
    column = infer_column(map(convert_time, times))
    marginal = np.full((1, column.value_state_count), 0.0)
    np.add.at(marginal[0], column.encode_values(column.parse_cells(times)), 1 / len(times))
    assert column.to_cells(column.estimate_values(marginal)).item() == convert_time(datetime.time())


def test_censored_labels_keep_their_order_and_text():
    column = infer_column(["<0,5", *(f"0,{digits}" for digits in range(51, 70)), "> 0,7"])
    values = column.parse_cells(["< 0,5", "0,55", ">0,7", "<0,1"])
    np.testing.assert_allclose(values, [0.25, 0.55, 0.71, 0.05])
    cells = column.to_cells(column.round_values(np.array([0.25, 0.4, 0.551, 0.9])))
    assert cells.tolist() == ["<0,5", "<0,5", "0,55", "> 0,7"]


@pytest.mark.parametrize(
    "levels",
    [
        ["1 - Poor", "2 - Fair", "3 - Good"],
        ["Stage I", "Stage II", "Stage IV", "Stage V"],
        ["Much worse", "Worse", "Same", "Better"],
    ],
)
def test_numbered_and_comparative_scales_are_ordinal(levels):
    column = infer_column(levels[::-1] * 10)
    assert (column.role, column.levels) == ("ordinal", levels)


def test_variants_of_a_check_mark_are_one_checkbox():
    assert infer_column(["X", "✓", "Checked", None, None] * 10).is_checkbox


@pytest.mark.parametrize("label", ["ND", "BDL", "not detected", "3+"])
def test_label_beyond_a_limit_is_censored(label):
    values = np.random.default_rng(0).uniform(0.5, 3, 200).round(2)
    column = infer_column([*map(str, values), *[label] * 20])
    [substitute] = column.substitutes.values()
    assert substitute > 3 if label == "3+" else substitute < 0.5


def test_censored_label_is_parsed_by_its_limit():
    column = infer_column([*map(str, np.arange(6, 60) / 10), "<0.5", "<0.5"])
    assert column.parse_cells(["<0.50", "< .5", "<0.2", ">9"]).tolist() == [0.25, 0.25, 0.1, 9]


def test_nd_without_a_detection_limit_is_not_censored():
    values = np.random.default_rng(0).lognormal(5, 1, 200).round(2)
    assert "censored" not in infer_column([*map(str, values), *["ND"] * 20]).note


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    is_analyst = rng.random(400) < 0.5
    is_selected = rng.random((400, 5)) < 0.3
    is_selected[:, 0] = is_analyst
    is_selected[:, 4] = ~is_analyst
    options = np.array(["SQL", "Go", "Rust", "Java", "C"])
    dose = rng.uniform(0, 3, 400).round(2)
    return pd.DataFrame(
        {
            "tools": [", ".join(options[mask]) for mask in is_selected],
            "job": np.where(is_analyst, "analyst", "engineer"),
            "dose": dose,
            "result": [f"{value / 2:.2f}" if value > 1 else "<0.5" for value in dose],
            "band": pd.cut(dose, [-1, 1, 2, 3, 4]),
            "start": [
                f"{minute // 60:02}:{minute % 60:02}" for minute in rng.integers(480, 999, 400)
            ],
        }
    )


@pytest.fixture(scope="module")
def survey_model(survey, tmp_path_factory):
    path = tmp_path_factory.mktemp("survey") / "model"
    conca.save(conca.TableModel(random_state=0).fit(survey), path)
    return conca.load(path)


def test_options_predict_and_are_predicted(survey_model):
    assert survey_model.predict({"tools": "rust,sql"}, "job").item() == "analyst"
    assert survey_model.predict({"job": "engineer"}, "tools").item() == "C"
    probabilities = survey_model.predict_proba({"job": "analyst"}, "tools").iloc[0]
    np.testing.assert_allclose(probabilities[["SQL", "Go", "C"]], [1, 0.3, 0], atol=0.13)
    with pytest.raises(ValueError, match="unseen option in 'Cobol'"):
        survey_model.predict({"tools": "Cobol"}, "job")
    with pytest.raises(ValueError, match="want contains the multi-select column 'tools'"):
        survey_model.advise({}, "job", {"tools": "SQL"})


def test_samples_keep_each_type(survey_model, survey):
    rows = survey_model.sample(500)
    assert rows.dtypes.equals(survey.dtypes)
    assert rows["tools"].isin(survey["tools"]).mean() > 0.95
    assert (rows["tools"].str.contains("SQL") == (rows["job"] == "analyst")).all()
    assert ((rows["result"] == "<0.5") == (rows["dose"] <= 1)).mean() > 0.9
    assert rows["start"].between("08:00", "16:38").all()


def test_fill_imputes_each_type(survey_model, survey):
    names = ["tools", "result", "band", "start"]
    table = survey[:40].copy()
    table.loc[:, names] = None
    filled, details = survey_model.fill_with_details(table)
    assert filled.notna().all(axis=None)
    assert filled.dtypes.equals(survey.dtypes)
    assert set(details["column"]) == set(names)
    assert (filled["tools"].str.contains("SQL") == (filled["job"] == "analyst")).all()
    assert (filled["result"][filled["dose"] < 0.7] == "<0.5").all()


def test_inference_functions_exclude_derived_columns(survey_model, survey):
    solution = conca.minimize(survey_model, given={"dose": 2, "start": "09:00"}, seed=0)
    assert len(solution.state) == survey.shape[1]
    assert survey_model.energy(solution.state) == pytest.approx(solution.energy)


def test_neuron_has_one_input_per_option(survey):
    neuron = conca.TableNeuron().fit(survey[["tools", "job"]])
    assert set(neuron.weights_.index[:2]) == {"tools (SQL)", "tools (C)"}
    assert len(neuron.weights_) == 5
