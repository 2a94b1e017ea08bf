import datetime
import re
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

import conca


@pytest.fixture
def workbook_path(tmp_path):
    """A workbook with a chart, a merged range, and formulas that have cached results."""
    path = tmp_path / "input.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row("A1", ["region", "weight", "price", "double"])
        sheet.merge_range("A2:A3", "north")
        sheet.write("A4", "south")
        sheet.write_column("B2", [1.234, None, 3.125])
        sheet.write_column("C2", ["1,5", "2,25", None])
        for row_number, result in enumerate([2.468, "#N/A", 6.25], start=2):
            sheet.write_formula(
                f"D{row_number}", f"=IF(B{row_number},2*B{row_number},NA())", None, result
            )
        chart = workbook.add_chart({"type": "line"})
        chart.add_series({"values": "=Sheet1!$B$2:$B$4"})
        sheet.insert_chart("G2", chart)
    return path


def edit_archive(path, edit_member, added_name=None):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, edit_member(content))
        if added_name:
            archive.writestr(added_name, b"")


def test_typed_cells_ignore_the_locale_of_text_cells(workbook_path):
    frame = conca.read_table(workbook_path)
    np.testing.assert_array_equal(frame["weight"], [1.234, np.nan, 3.125])
    np.testing.assert_array_equal(frame["price"], [1.5, 2.25, np.nan])
    assert frame["region"].tolist() == ["north", "north", "south"]


@pytest.mark.parametrize("reference_pattern", [rb"^$", rb' r="[AB]?\d"'])
def test_rewrite_keeps_formulas_their_results_and_charts(reference_pattern, workbook_path):
    # Some writers omit the reference of a row or a cell that directly follows the previous one.
    edit_archive(workbook_path, lambda content: re.sub(reference_pattern, b"", content))
    table = conca.open_table(workbook_path)
    output_path = workbook_path.with_name("output.xlsx")
    with pytest.warns(UserWarning, match="skipped 1, starting with D3"):
        conca.rewrite_table(table, table.frame.fillna(0.1 + 0.2), output_path)
    sheet = openpyxl.load_workbook(output_path).active
    assert [sheet["B3"].value, sheet["C4"].value] == [0.1 + 0.2, "0,30000000000000004"]
    assert sheet["D3"].value == "=IF(B3,2*B3,NA())"
    assert openpyxl.load_workbook(output_path, data_only=True).active["D2"].value == 2.468
    with zipfile.ZipFile(workbook_path) as source, zipfile.ZipFile(output_path) as output:
        assert output.read("xl/charts/chart1.xml") == source.read("xl/charts/chart1.xml")


@pytest.mark.parametrize(
    ("edit_member", "added_name", "lost_content"),
    [
        (bytes, "_xmlsignatures/sig1.xml", "digital signature"),
        (
            lambda content: content.replace(
                b"spreadsheetml.sheet.main", b"sheet.macroEnabled.main"
            ),
            None,
            "macros",
        ),
    ],
)
def test_loss_is_reported_and_never_replaces_the_input(
    edit_member, added_name, lost_content, workbook_path
):
    edit_archive(workbook_path, edit_member, added_name)
    original_content = workbook_path.read_bytes()
    table = conca.open_table(workbook_path)
    with pytest.warns(UserWarning, match=lost_content):
        conca.rewrite_table(table, table.frame, workbook_path.with_name("output.xlsx"))
    with pytest.raises(ValueError, match=lost_content):
        conca.rewrite_table(table, table.frame, workbook_path)
    assert workbook_path.read_bytes() == original_content


def test_opendocument_is_read_and_converted_with_a_warning(tmp_path):
    rows = "".join(
        '<table:table-row><table:table-cell office:value-type="float" '
        f'office:value="{value}"/></table:table-row>'
        for value in (1.5, 2.5)
    )
    with zipfile.ZipFile(tmp_path / "input.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="data">{rows}</table:table>')
    table = conca.open_table(tmp_path / "input.ods")
    assert table.frame["column_1"].tolist() == [1.5, 2.5]
    with pytest.warns(UserWarning, match="other sheets"):
        conca.rewrite_table(table, table.frame, tmp_path / "output.xlsx")


def test_workbook_without_sheets_is_rejected(workbook_path):
    edit_archive(workbook_path, lambda content: re.sub(rb"<sheet [^>]*>", b"", content))
    with pytest.raises(ValueError, match="no visible worksheet"):
        conca.read_table(workbook_path)


def test_written_values_are_typed_or_exact_text(tmp_path):
    typed_values = [
        *(True, 999_999_999_999_999, 0.1 + 0.2, 1e300, " padded ", "=1+1"),
        datetime.datetime(1900, 3, 1, 12, 0, 0, 250_000),
        datetime.time(6, 30),
        datetime.timedelta(hours=30),
    ]
    converted_values = [
        (Decimal("12.50"), 12.5),
        (Decimal("0.12345678901234567"), "0.12345678901234567"),
        (1234567890123456789, "1234567890123456789"),
        (np.inf, "inf"),
        (datetime.date(1850, 3, 4), "1850-03-04"),
        (pd.Timestamp("2024-01-01 10:00+02:00"), "2024-01-01 10:00:00+02:00"),
        (pd.Timestamp("2024-01-01 10:00:00.000001"), "2024-01-01 10:00:00.000001"),
        (pd.Period("2024-01"), "2024-01"),
        ([1, {"a": None}], '[1, {"a": null}]'),
    ]
    cells, expected = zip(*converted_values, strict=True)
    conca.write_table(pd.DataFrame({"value": [*typed_values, *cells]}), tmp_path / "output.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "output.xlsx").active
    assert [cell.value for cell in sheet["A"][1:]] == [*typed_values, *expected]
    assert "f" not in {cell.data_type for cell in sheet["A"]}


def test_control_characters_and_early_dates_round_trip(tmp_path):
    dates = pd.to_datetime(["1850-03-04", "2024-01-31"]).as_unit("us")
    frame = pd.DataFrame({"text": ["a\x01\r\nb", "_x0041_"], "day": dates})
    conca.write_table(frame, tmp_path / "output.xlsx")
    pd.testing.assert_frame_equal(conca.read_table(tmp_path / "output.xlsx"), frame)


@pytest.mark.parametrize(
    ("frame", "limit"),
    [
        (pd.DataFrame({"a": ["x" * 32_768]}), "32,767"),
        (pd.DataFrame(np.ones((1, 16_385))), "16,384"),
    ],
)
def test_table_above_a_format_limit_is_rejected(frame, limit, tmp_path):
    with pytest.raises(ValueError, match=limit):
        conca.write_table(frame, tmp_path / "output.xlsx")
    assert list(tmp_path.iterdir()) == []


def test_rewrite_keeps_the_results_of_an_array_formula(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "input.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row("A1", ["size", "inverse"])
        sheet.write_column("A2", [2, 0, 4, 5])
        sheet.write_array_formula("B2:B4", "{=1/A2:A4}", None, 0.5)
        sheet.write_column("B3", ["#DIV/0!", 0.25])
    table = conca.open_table(tmp_path / "input.xlsx")
    with pytest.warns(UserWarning, match="skipped 1, starting with B3"):
        locked_rows = conca.rewrite_table(table, table.frame.fillna(7), tmp_path / "output.xlsx")
    assert locked_rows == {"inverse": [1]}
    sheet = openpyxl.load_workbook(tmp_path / "output.xlsx").active
    assert [sheet["B3"].value, sheet["B5"].value] == ["#DIV/0!", 7]


def save_rows(path, rows, merged_range=None):
    """Save a workbook with openpyxl, which stores no results of formulas."""
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    if merged_range:
        workbook.active.merge_cells(merged_range)
    workbook.save(path)
    return path


def test_formula_without_a_result_is_reported(tmp_path):
    path = save_rows(tmp_path / "input.xlsx", [["a", "b"], [1, 2], [3, "=2*A3"]])
    with pytest.warns(UserWarning, match="without a stored result .*: 1, starting with B3"):
        conca.read_table(path)


@pytest.mark.parametrize(("third_cell", "merged_range"), [("=2*A2", None), (None, "B2:C2")])
def test_added_column_avoids_formulas_and_merged_cells(third_cell, merged_range, tmp_path):
    rows = [["a", "b"], [1, 2, third_cell], [3, 4]]
    table = conca.open_table(save_rows(tmp_path / "input.xlsx", rows, merged_range))
    conca.rewrite_table(table, table.frame.assign(added=[5, 6]), tmp_path / "output.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "output.xlsx").active
    assert [cell.value for cell in sheet["D"]] == ["added", 5, 6]


def test_repeated_header_row_is_skipped(tmp_path):
    rows = [["a", "b"], [1, 2], [3, 4], [5, 6]]
    with pytest.warns(UserWarning, match="repeat the header"):
        frame = conca.read_table(save_rows(tmp_path / "input.xlsx", 2 * rows))
    assert frame["a"].tolist() == 2 * [1, 3, 5]
