import pytest
from support.table_files import write_input_file

import conca

BODY = "B,1.5,2\nC,2.5,3\nD,3.5,4\nE,1.1,2\n"


def open_text(directory, text, **options):
    return conca.open_table(write_input_file(directory, text), **options)


@pytest.mark.parametrize(
    "cells",
    ["A,<LOD,<LOD", "A,**,***", ",ND,ND", "A,m,m", ",(D),[x]", "A,refused,not measured", "A,-,-"],
)
def test_first_row_of_markers_is_data(cells, tmp_path):
    table = open_text(tmp_path, f"site,lead,zinc\n{cells}\n{BODY}")
    assert (len(table.frame), table.notes) == (5, [])


@pytest.mark.parametrize(
    "rows",
    [
        ",mg/L,µg/m³",
        "-,[furlongs],(per head)",
        "station,%,°C",
        "---,---,---",
        ",-,-",
        'Site,How much lead?,Zinc\n"{""ImportId"":""a""}",b,c',
    ],
)
def test_units_and_question_rows_are_skipped(rows, tmp_path):
    table = open_text(tmp_path, f"site,lead,zinc\n{rows}\n{BODY}")
    assert table.frame["lead"].tolist() == [1.5, 2.5, 3.5, 1.1]
    assert "skipped line 2" in table.notes[0]


@pytest.mark.parametrize(
    "header", ["site,2019,2023", "site,2020,1950", "site,2024-01-31,2024-03-01", "site,2019,total"]
)
def test_years_and_dates_above_other_numbers_are_a_header(header, tmp_path):
    assert list(open_text(tmp_path, f"{header}\n{BODY}").frame) == header.split(",")


@pytest.mark.parametrize("text", ["A,1990,1995\nB,1971,1999\nC,1980,2001\n", f"A,<0.5,7\n{BODY}"])
def test_first_row_that_resembles_the_others_is_data(text, tmp_path):
    assert open_text(tmp_path, text).frame["column_1"][0] == "A"


@pytest.mark.parametrize(
    ("header", "expected_names"),
    [
        ("id,Pets,\n,Dog,Cat", ["id", "Pets: Dog", "Pets: Cat"]),
        ("id,Age,Size\n,Response,Response", ["id", "Age", "Size"]),
        ("Survey,,\nid,Pets,\n,Dog,Cat", ["id", "Pets: Dog", "Pets: Cat"]),
        ("id,Sales,\n,2019,2021", ["id", "Sales: 2019", "Sales: 2021"]),
    ],
)
def test_two_header_rows_are_combined(header, expected_names, tmp_path):
    frame = open_text(tmp_path, f"{header}\n{BODY}").frame
    assert (list(frame), len(frame)) == (expected_names, 4)


def test_unnamed_column_above_a_missing_cell_is_not_a_second_header(tmp_path):
    frame = open_text(tmp_path, f"site,lead,\n,0.5,7\n{BODY}").frame
    assert (list(frame), len(frame)) == (["site", "lead", "column_3"], 5)


@pytest.mark.parametrize(
    "footer", ["Total,8.6", "Total,8.6,11\nSource: the lab,,", "\nValues were rounded\nSee above"]
)
def test_totals_and_notes_below_the_table_are_skipped(footer, tmp_path):
    frame = open_text(tmp_path, f"site,lead,zinc\n{BODY}{footer}\n").frame
    assert frame["site"].tolist() == ["B", "C", "D", "E"]


def test_last_row_with_only_a_label_is_data(tmp_path):
    assert len(open_text(tmp_path, f"site,lead,zinc\n{BODY}Lake of the Woods,,\n").frame) == 5
