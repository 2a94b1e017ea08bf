import numpy as np
import pandas as pd
import pytest

import conca
from conca.tables.schema.applicability_search import find_applicability_rules
from conca.tables.schema.schema_inference import infer_schema


@pytest.fixture(scope="module")
def patients():
    rng = np.random.default_rng(0)
    age = rng.integers(5, 60, 400)
    has_transplant = rng.random(400) < 0.4
    is_deceased = rng.random(400) < 0.1
    table = pd.DataFrame(
        {
            "age": age,
            "transplant": np.where(has_transplant, "yes", "no"),
            "wait": np.where(has_transplant, rng.integers(1, 300, 400), np.nan),
            "donor_age": np.where(has_transplant, rng.integers(20, 60, 400), np.nan),
            "salary": np.where(age >= 18, rng.normal(40, 5, 400).round(1), np.nan),
            "deceased": np.where(is_deceased, rng.choice(["Y", "yes"], 400), None),
            "cause": np.where(is_deceased, rng.choice(["heart", "lung"], 400), None),
            "notes": ["Asked for a second opinion"] + [None] * 399,
            "country": "Italy",
        }
    )
    table.loc[np.flatnonzero(has_transplant)[:10], "wait"] = np.nan
    return table


@pytest.fixture(scope="module")
def patient_model(patients, tmp_path_factory):
    path = tmp_path_factory.mktemp("patients") / "model"
    conca.save(conca.TableModel(random_state=0).fit(patients), path)
    return conca.load(path)


def test_fill_imputes_only_applicable_cells_and_reports_the_others(patient_model, patients):
    filled, details = patient_model.fill_with_details(patients)
    assert details["column"].tolist() == ["wait"] * 10
    assert filled.drop(columns="wait").equals(patients.drop(columns="wait"))
    report = patient_model.report_skipped(filled).set_index("column")
    assert report["count"].to_dict() == filled.isna().sum()[report.index].to_dict()
    assert report["explanation"].to_dict() == {
        "wait": "not applicable, as transplant is no",
        "donor_age": "not applicable, as transplant is no",
        "salary": "not applicable, as age is at most 17",
        "deceased": "a checkbox, in which a blank means not Y",
        "cause": "not applicable, as deceased is blank",
        "notes": "free text is never copied",
    }


def test_imputed_filter_value_decides_applicability(patient_model, patients):
    filled = patient_model.fill(patients.assign(transplant=None))
    assert filled["wait"].notna().equals(filled["transplant"] == "yes")


def test_samples_are_blank_where_a_column_does_not_apply(patient_model):
    rows = patient_model.sample(500)
    assert rows["salary"][rows["age"] < 18].isna().all()
    assert rows["salary"][rows["age"] > 25].notna().mean() > 0.9


def test_named_columns_are_imputed_completely_and_exclusively(patient_model, patients):
    table = patients.assign(country=None)
    names = ["Deceased", "wait"]
    filled = patient_model.fill(table, names)
    assert filled[["deceased", "wait"]].notna().all(axis=None)
    assert filled.drop(columns=["deceased", "wait"]).equals(
        table.drop(columns=["deceased", "wait"])
    )
    assert set(patient_model.report_skipped(filled, names)["reason"]) == {"not_requested", "text"}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("notes", "whose role is 'text'"),
        (["age"], "which the table lacks"),
        (["x"], "no column 'x'"),
    ],
)
def test_fill_rejects_columns_that_it_cannot_impute(patient_model, patients, columns, message):
    with pytest.raises(ValueError, match=message):
        patient_model.fill(patients.drop(columns="age"), columns)


def test_imputer_sets_a_numeric_checkbox_to_zero(patients, short_training):
    features = patients[["age", "salary"]].assign(flag=np.where(patients["age"] > 50, 1, np.nan))
    result = conca.TableImputer(random_state=0).fit_transform(features.to_numpy())
    assert np.isfinite(result).all()
    np.testing.assert_array_equal(result[:, 2], patients["age"] > 50)


@pytest.mark.parametrize("seed", range(10))
def test_random_missingness_gives_no_applicability_rule(seed):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, 500)
    table = pd.DataFrame(
        {"age": age, "step": np.arange(500), "town": rng.choice(list("abcdefghijkl"), 500)}
    )
    masks = {
        "completely_random": rng.random(500) < rng.uniform(0.05, 0.95),
        "logistic": rng.logistic(size=500) < (age - 55) / 8,
        "first_rows": np.arange(500) < 50,
    }
    for name, mask in masks.items():
        table[name] = np.where(mask, np.nan, rng.normal(size=500))
    schema = infer_schema(table)
    assert find_applicability_rules(schema.modeled_columns, schema.parse_rows(table).values) == {}


def test_blank_checkbox_is_evidence_in_a_row_with_withheld_cells():
    discount = np.random.default_rng(0).choice([0, 0.1, 0.2], 200)
    table = pd.DataFrame({"discount": discount, "coupon": np.where(discount > 0, "x", None)})
    fitted_model = conca.TableModel(random_state=0).fit(table)
    model = conca.TableModel.from_saved(fitted_model.to_saved())
    filled = model.fill(table.assign(discount=np.nan))
    np.testing.assert_array_equal(filled["discount"] == 0, discount == 0)


def test_prediction_of_an_inapplicable_cell_warns(short_training):
    smoker = np.tile(["yes", "no"], 100)
    cigarettes = np.where(smoker == "yes", np.random.default_rng(0).integers(1, 40, 200), np.nan)
    model = conca.TableModel(random_state=0).fit({"smoker": smoker, "cigarettes": cigarettes})
    with pytest.warns(UserWarning, match="'cigarettes' is not applicable if smoker is no"):
        model.predict({"smoker": "no"}, "cigarettes")
