from pathlib import Path

import numpy as np
import pytest
import xlsxwriter

import conca

pytestmark = pytest.mark.usefixtures("customer_files")


def test_predict_adds_the_probability_of_a_category(runner):
    runner.run_successfully("predict customers.conca new.csv --for leaves -o predicted.csv")
    output = conca.read_table("predicted.csv")
    assert output["leaves_probability"].between(0.5, 1).all()
    expected = conca.load("customers.conca").predict(conca.read_table("new.csv"), "leaves")
    assert output["leaves_predicted"].tolist() == expected.tolist()


def test_predict_writes_date_intervals_to_a_workbook(runner):
    runner.run_successfully("predict customers.conca new.csv --for joined -o predicted.xlsx")
    assert conca.read_table("predicted.xlsx")["joined_low"].dtype.kind == "M"


def test_fill_imputes_and_lists_every_missing_cell(runner):
    result = runner.read_json(
        "fill new.csv --model customers.conca -o filled.csv --details details.csv"
    )
    assert result["columns"]["age"] == 2  # the blank, and the code 999
    assert len(conca.read_table("details.csv")) == result["filled"]
    assert conca.read_table("filled.csv").notna().all(axis=None)


def test_odd_ranks_the_outlier_first(runner):
    anomaly = runner.read_json("odd new.csv --model customers.conca")["rows"][0]
    expected = {"row": 6, "line": 7, "column": "age", "value": 999}
    assert {key: anomaly[key] for key in expected} == expected


def test_sample_satisfies_the_constraints_of_fixed_values(runner):
    runner.run_successfully("sample customers.conca plan=none -n 30 -o sample.parquet")
    assert conca.read_table("sample.parquet")["streaming"].tolist() == ["no plan"] * 30


def test_fill_replaces_declared_codes_and_reports_skipped_cells(runner, short_training):
    rows = [f"{20 + index % 70},{'Dog' if index % 5 == 0 else ''}" for index in range(80)]
    Path("pets.csv").write_text("\n".join(["age,pet", *rows, "99,Dog"]))
    result = runner.read_json("fill pets.csv -o filled.csv --missing age=99")
    assert (result["columns"], result["left_empty"]) == ({"age": 1}, 64)
    assert [entry["reason"] for entry in result["skipped"]] == ["checkbox"]
    assert conca.read_table("filled.csv")["age"].max() < 90
    output = runner.run_successfully("fill pets.csv -o all.csv --missing age=99 --columns pet")
    assert "Filled 64 cells" in output
    assert "1 skipped: the column was not requested" in output


def test_fill_writes_one_numbered_file_per_imputation(runner):
    result = runner.read_json(
        "fill new.csv --model customers.conca -o filled.csv.gz --imputations 2 --seed 0"
    )
    assert result["outputs"] == ["filled-1.csv.gz", "filled-2.csv.gz"]
    first, second = map(conca.read_table, result["outputs"])
    assert first["age"].notna().all()
    assert not first.equals(second)


@pytest.mark.usefixtures("short_training")
@pytest.mark.filterwarnings("ignore:a cell with a formula")
def test_fill_reports_a_formula_cell_as_skipped(runner, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "input.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row("B2", ["size", "weight"])
        sheet.write_column("B3", np.random.default_rng(0).normal(size=40))
        sheet.write_column("C5", np.random.default_rng(1).normal(size=38))
        sheet.write_formula("C4", "=NA()", None, "#N/A")
    result = runner.read_json("fill input.xlsx -o output.xlsx --details details.csv")
    assert (result["filled"], result["columns"], result["left_empty"]) == (1, {"weight": 1}, 1)
    assert result["skipped"][0]["reason"] == "locked"
    assert conca.read_table(tmp_path / "details.csv")["row"].tolist() == [1]
