import numpy as np
import pandas as pd
import pytest

import conca
from conca.lab.datasets import generate_customers
from conca.lab.views.table.fit_settings import FitSettings
from conca.lab.views.table.reports import compute_diagnostics
from conca.lab.views.table.view_model import TableViewModel


def test_predictions_and_recommendations_are_consistent_for_every_column_type(tmp_path):
    rng = np.random.default_rng(0)
    day_indices = np.arange(900)
    columns = {
        "day": pd.date_range("2020-01-01", periods=900).strftime("%d.%m.%Y"),
        "price": (1000 + 3 * day_indices + rng.normal(0, 50, 900)).round(2),
        "town": [f"town {index}" for index in day_indices // 3],
        "grade": rng.integers(0, 15, 900),
    }
    path = tmp_path / "table.csv"
    pd.DataFrame(columns).to_csv(path, sep=";", decimal=",", index=False)
    view_model = TableViewModel(conca.open_table(path), FitSettings({"town": "category"}), seed=0)
    model = view_model.model
    assert not view_model.fields["town"].has_option_list
    assert view_model.predict_target({"price": "3500,5"}, "day").headline.endswith(".2022")
    for target, field in view_model.fields.items():
        distribution = view_model.predict_target({}, target).distribution
        assert len(distribution) <= 8
        assert sum(bar.probability for bar in distribution) == pytest.approx(1, abs=1e-4)
        input_name = "price" if target == "grade" else "grade"
        for label, outcome in list(field.outcomes.items())[:3]:
            # Applying the best change must reproduce the probability that `advise` reported.
            best_change = model.advise({}, input_name, {target: outcome.condition}).iloc[0]
            given = {input_name: model.spell(input_name, best_change[input_name])}
            probability = view_model.recommend_changes(given, target, label, []).current_probability
            assert probability == pytest.approx(best_change["probability"], abs=1e-4)


def test_queries_support_native_parquet_types(tmp_path):
    rng = np.random.default_rng(0)
    hours = rng.integers(1, 500, 200)
    start_time = pd.Timestamp("2024-01-01", tz="Europe/Rome")
    columns = {
        "late": hours > 250,
        "wait": pd.to_timedelta(hours, "h"),
        "at": start_time + pd.to_timedelta(rng.permutation(hours), "h"),
        "kind": pd.Categorical(rng.choice(["a", "b", None], 200)),
        "size": rng.normal(size=200).astype("float32") * 1e-7,
    }
    path = tmp_path / "table.parquet"
    pd.DataFrame(columns).to_parquet(path)
    view_model = TableViewModel(conca.open_table(path), FitSettings(), seed=0)
    assert list(view_model.fields) == list(columns)
    assert view_model.default_target == "late"
    example_values = {name: field.example_value for name, field in view_model.fields.items()}
    for target, field in view_model.fields.items():
        given = {name: value for name, value in example_values.items() if name != target}
        assert view_model.predict_target(given, target).distribution
        current_probability, changes = view_model.recommend_changes(
            given, target, next(iter(field.outcomes)), [[name] for name in given]
        )
        assert all(current_probability < change.probability <= 1.0001 for change in changes)
    synthetic_table = compute_diagnostics(view_model).synthetic_table
    for name in columns:
        comparison = view_model.observed_values.compare_distributions(name, synthetic_table)
        assert comparison.real_frequencies.sum() == pytest.approx(1)
        assert comparison.synthetic_frequencies == pytest.approx(
            comparison.real_frequencies, abs=0.15
        )
    max_wait = view_model.fields["wait"].group_labels[-1].split()[-1]
    assert view_model.predict_target({"wait": max_wait}, "late").headline == "True"


def test_prediction_reports_combinations_that_the_table_lacks(tmp_path):
    path = tmp_path / "customers.csv"
    generate_customers(200).to_csv(path, index=False)
    view_model = TableViewModel(conca.open_table(path), FitSettings(), seed=0)

    def get_notes(**given):
        return view_model.predict_target(given, "Renews").extrapolation_notes

    assert get_notes(Internet="DSL", Streaming="On", Bill="60") == []
    assert get_notes(Internet="No internet", Streaming="On") == [
        "No row has both Internet: No internet and Streaming: On."
    ]
    [note] = get_notes(Internet="No internet", Bill="80")
    assert note.startswith("In rows with Internet: No internet, Bill is ")


def test_multi_select_column_is_an_input_a_target_and_a_compared_column(tmp_path):
    option_lists = ["C", "R", "SQL, MDX", "C; R", "R; SQL, MDX", "C; R; SQL, MDX"] * 20
    jobs = ["analyst" if "SQL" in options else "engineer" for options in option_lists]
    path = tmp_path / "survey.csv"
    pd.DataFrame({"tools": option_lists, "job": jobs}).to_csv(path, index=False)
    view_model = TableViewModel(
        conca.open_table(path), FitSettings({"tools": "multi_select"}), seed=0
    )
    field = view_model.fields["tools"]
    assert field.split_options("C;SQL, MDX") == ["C", "SQL, MDX"]
    assert view_model.predict_target({"tools": "C;SQL, MDX"}, "job").headline == "analyst"
    probabilities = dict(view_model.predict_target({"job": "engineer"}, "tools").distribution)
    assert probabilities["SQL, MDX"] < probabilities["C"]
    synthetic_table = compute_diagnostics(view_model).synthetic_table
    comparison = view_model.observed_values.compare_distributions("tools", synthetic_table)
    assert comparison.labels[0] == "R"
    assert comparison.real_frequencies == pytest.approx([4 / 6, 3 / 6, 3 / 6])
    assert comparison.synthetic_frequencies == pytest.approx(comparison.real_frequencies, abs=0.15)
