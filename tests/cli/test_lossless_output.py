"""After `fill` and `predict`, an independent reader finds every other cell unchanged."""

import csv
import datetime
import os
import zipfile

import numpy as np
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from support.random_tables import (
    ROW_COUNT,
    create_arrow_columns,
    create_sheet_columns,
    create_text_columns,
)

# Set the variable for a longer search than CI's.
SEEDS = range(int(os.environ.get("CONCA_LOSSLESS_TRIALS", "2")))

pytestmark = [pytest.mark.usefixtures("short_training"), pytest.mark.parametrize("seed", SEEDS)]


def run_fill_and_predict(runner, suffix, target):
    runner.run_successfully(f"fit input{suffix} -o model.conca --seed 0")
    runner.run_successfully(f"fill input{suffix} --model model.conca -o filled{suffix}")
    runner.run_successfully(
        f"predict model.conca input{suffix} --for {target} -o predicted{suffix}"
    )


def test_text_output_keeps_every_other_cell(seed, runner):
    rng = np.random.default_rng(seed)
    columns = create_text_columns(rng)
    names = rng.permutation(list(columns)).tolist()
    rows = [names, *map(list, zip(*(columns[name] for name in names), strict=True))]
    delimiter = ",;\t|"[seed % 4]
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item()
    with open("input.csv", "w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)

    def read_cells(path):
        with open(path, encoding=encoding, newline="") as file:
            return np.array(list(csv.reader(file, delimiter=delimiter)))

    run_fill_and_predict(runner, ".csv", "moment")
    original = np.array(rows)
    filled = read_cells("filled.csv")
    np.testing.assert_array_equal(np.where(original == "", "", filled), original)
    assert all(filled[:, names.index("zeros")])
    assert all(text.startswith("$") for text in filled[1:, names.index("money")])
    assert all(text.endswith("+02:00") for text in filled[1:, names.index("moment")])
    predicted = read_cells("predicted.csv")
    np.testing.assert_array_equal(predicted[:, :-3], original)
    assert all(text.endswith("+02:00") for text in predicted[1:, -3:].ravel())


def test_parquet_output_keeps_the_schema_and_every_other_cell(seed, runner):
    rng = np.random.default_rng(seed)
    columns = create_arrow_columns(rng)
    table = pa.table({name: columns[name] for name in rng.permutation(list(columns)).tolist()})
    table = table.replace_schema_metadata({"origin": "test"})
    pq.write_table(
        table, "input.parquet", compression=["zstd", "none"][seed % 2], row_group_size=25
    )

    run_fill_and_predict(runner, ".parquet", "float64")
    original = pl.read_parquet("input.parquet")
    filled = pl.read_parquet("filled.parquet")
    assert filled.schema == original.schema
    for name in original.columns:
        has_value = original[name].is_not_null()
        assert filled[name].filter(has_value).equals(original[name].filter(has_value)), name
    for name in (
        "int8",
        "float32",
        "boolean",
        "dictionary",
        "decimal",
        "date",
        "zoned",
        "duration",
    ):
        assert filled[name].null_count() == 0, name
    assert set(filled["large_level"]) <= set(original["large_level"])
    assert pl.read_parquet("predicted.parquet")[:, :-3].equals(original)
    original_schema = pq.read_schema("input.parquet")
    assert pq.read_schema("filled.parquet").equals(original_schema, check_metadata=True)
    assert pq.read_schema("predicted.parquet").metadata == original_schema.metadata


def write_workbook(columns, uses_1904_dates):
    """Write `columns` from cell B3, between a title and totals, and after a hidden sheet."""
    workbook = openpyxl.Workbook()
    if uses_1904_dates:
        workbook.epoch = CALENDAR_MAC_1904
    workbook.active.append(["lookup", "table"])
    workbook.active.append([1, 2])
    workbook.active.sheet_state = "hidden"
    sheet = workbook.create_sheet("data")
    workbook.active = sheet
    sheet["B1"] = "A title"
    for column_number, (name, cells) in enumerate(columns.items(), start=2):
        for row_number, value in enumerate([name, *cells], start=3):
            cell = sheet.cell(row_number, column_number, value)
            if name == "float" and value is not None:
                cell.number_format = "0.000"
    sheet.append([None, "Total", f"=SUM(C4:C{ROW_COUNT + 3})"])
    workbook.save("input.xlsx")


def read_sheet_cells(path):
    """Return the value, its type and the number format of each non-empty cell, by coordinate."""
    cells = (cell for row in openpyxl.load_workbook(path)["data"] for cell in row)
    return {
        cell.coordinate: (cell.value, type(cell.value), cell.number_format)
        for cell in cells
        if cell.value is not None
    }


@pytest.mark.filterwarnings("ignore:column 'mixed' contains 'broken'")
def test_workbook_output_keeps_every_other_cell_and_part(seed, runner):
    write_workbook(create_sheet_columns(np.random.default_rng(seed)), uses_1904_dates=seed % 2)
    run_fill_and_predict(runner, ".xlsx", "date")
    original = read_sheet_cells("input.xlsx")
    filled = read_sheet_cells("filled.xlsx")
    predicted = read_sheet_cells("predicted.xlsx")
    assert original.items() <= filled.items()
    assert original.items() <= predicted.items()

    def get_column(cells, letter):
        return [cells[f"{letter}{number}"] for number in range(4, ROW_COUNT + 4)]

    for letter in "CEFGHIK":  # each imputed cell has the type and the format of its column
        assert len({cell[1:] for cell in get_column(filled, letter)}) == 1, letter
    assert {cell[2] for cell in get_column(filled, "D")} == {"0.000"}
    assert {cell[1] for cell in get_column(filled, "J")[1:]} <= {int, float}
    assert predicted["O3"][0] == "date_predicted"
    for date, _, _ in get_column(filled, "F") + get_column(predicted, "O"):
        assert datetime.datetime(2023, 6, 1) < date < datetime.datetime(2024, 9, 1)

    with zipfile.ZipFile("input.xlsx") as source, zipfile.ZipFile("filled.xlsx") as output:
        assert output.namelist() == source.namelist()
        changed_names = {
            name for name in source.namelist() if output.read(name) != source.read(name)
        }
    assert changed_names <= {"xl/worksheets/sheet2.xml", "xl/workbook.xml", "xl/styles.xml"}
