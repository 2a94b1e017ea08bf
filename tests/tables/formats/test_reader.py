import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from support.table_files import EXPECTED_FRAME, FILE_VARIANTS, write_input_file

import conca
from conca.utils.exceptions import ParameterError


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_give_the_same_frame(variant, tmp_path):
    table = conca.open_table(write_input_file(tmp_path, FILE_VARIANTS[variant]))
    assert_frame_equal(table.frame, EXPECTED_FRAME)


@pytest.mark.parametrize(
    ("text", "expected_columns"),
    [
        (
            "0,1,1\n1,0,1\n0,0,1\n",
            {"column_1": [0, 1, 0], "column_2": [1, 0, 0], "column_3": [1, 1, 1]},
        ),
        ("0,1,2\n5,6,7\n8,9,3\n", {"0": [5, 8], "1": [6, 9], "2": [7, 3]}),
        (
            "name,2019,2020\nx,1.5,2\ny,3,4\n",
            {"name": ["x", "y"], "2019": [1.5, 3], "2020": [2, 4]},
        ),
        ("color\nred\ngreen\n", {"color": ["red", "green"]}),
        ("full name\nAnn Lee\nBo Yu\n", {"full name": ["Ann Lee", "Bo Yu"]}),
        ("a,a\n1,2\n", {"a": [1], "a_2": [2]}),
    ],
)
def test_read_table_detects_column_names_without_warning(text, expected_columns, tmp_path):
    assert conca.read_table(write_input_file(tmp_path, text)).to_dict("list") == expected_columns


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ("title", "skipped the text above line 3"),
        ("units row", "skipped line 2, which contains units"),
        ("totals row", "skipped line 6, which contains totals"),
    ],
)
def test_read_table_warns_about_skipped_lines(variant, message, tmp_path):
    with pytest.warns(UserWarning, match=message):
        conca.read_table(write_input_file(tmp_path, FILE_VARIANTS[variant]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", "line 4 has 2 values, but the header has 3"),
        ('a,b\n"x\ny",2\n3,4,5\n6,7\n', "line 4 has 3 values"),
        ("a,b,c\n1,2\n3,4,5\n6,7,8\n", "line 2 has 2 values"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 values"),
        ('a,b\n1,"x\n2,y\n', "line 2 has a misplaced or unclosed quote"),
        ("", "empty"),
        ("a,b\n", "no rows"),
        (b"PK\x03\x04junk", "not a workbook"),
        (b"PAR1junkPAR1", "corrupt Parquet"),
    ],
)
def test_malformed_file_error_names_path_and_cause(content, message, tmp_path):
    with pytest.raises(ValueError, match=rf"table\.csv: .*{message}"):
        conca.read_table(write_input_file(tmp_path, content))


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("decimal", ";"), ("separator", ",,"), ("separator", '"'), ("sheet", "2024")],
)
def test_invalid_option_error_names_parameter_and_value(parameter, value, tmp_path):
    path = tmp_path / "table.xlsx"
    conca.write_table(EXPECTED_FRAME, path)
    with pytest.raises(ParameterError, match=f"got {value!r}") as error_info:
        conca.read_table(path, **{parameter: value})
    assert error_info.value.parameter == parameter


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_corrupt_file_gives_a_frame_or_an_error_with_its_path(tmp_path):
    rng = np.random.default_rng(0)
    frames = []
    error_messages = []
    for content in [*FILE_VARIANTS.values()] * 8:
        corrupt_content = bytearray(content[: rng.integers(1, 2 * len(content))])
        for index in rng.integers(len(corrupt_content), size=3):
            corrupt_content[index] = rng.choice(list(b',;"\n 0.-e\t\x00'))
        try:
            frames.append(conca.read_table(write_input_file(tmp_path, bytes(corrupt_content))))
        except ValueError as error:
            error_messages.append(str(error))
    assert {type(frame) for frame in frames} == {pd.DataFrame}
    assert error_messages
    assert all("table.csv" in message for message in error_messages)


def test_public_tables_have_their_known_shapes_and_values(data):
    directory = data / "tables"
    with pytest.raises(ValueError, match="line 3 has 5 values"):
        conca.read_table(directory / "evenings-short-row.txt")
    frames = {
        path.name: conca.read_table(path) for path in directory.iterdir() if path.suffix != ".txt"
    }

    towns = frames["istat-comuni-2015.csv.gz"]
    assert towns.shape == (8047, 22)
    assert towns.iloc[0, [7, 12, 19, 20]].tolist() == ["001001", "Agliè", 13.15, 2574]
    assert "None" in set(towns.iloc[:, 12])

    csv_frame = frames["AirQualityUCI.csv.gz"]
    xlsx_frame = frames["AirQualityUCI.xlsx"]
    assert csv_frame.shape == xlsx_frame.shape == (9357, 15)
    assert csv_frame["Date"].equals(xlsx_frame["Date"])
    np.testing.assert_allclose(csv_frame.iloc[:, 2:], xlsx_frame.iloc[:, 2:], atol=0.51)

    expected_missing_counts = {
        "titanic.csv": 866,
        "mushrooms.csv.gz": 2480,
        "telco-churn.csv.gz": 11,
        "soybean-large.csv": 2337,
    }
    missing_counts = {name: frames[name].isna().sum().sum() for name in expected_missing_counts}
    assert missing_counts == expected_missing_counts


@pytest.mark.parametrize("encoding", ["mac_roman", "utf-16", "utf-32-be", "utf-8-sig", "cp850"])
def test_encoding_selects_the_codec_for_reading_and_writing(encoding, tmp_path):
    content = "dish,price\nFaçon crème,4\nSoup,5\n".encode(encoding)
    table = conca.open_table(write_input_file(tmp_path, content), encoding=encoding)
    assert table.frame["dish"][0] == "Façon crème"
    conca.rewrite_table(table, table.frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == content


def test_undecodable_file_error_names_the_encoding_parameter(tmp_path):
    path = write_input_file(tmp_path, "dish,price\nFaçon crème,4\n".encode("mac_roman"))
    with pytest.raises(ValueError, match="pass encoding="):
        conca.read_table(path)
    with pytest.raises(ParameterError, match="encoding must name a text codec"):
        conca.read_table(path, encoding="klingon")


@pytest.mark.parametrize("fragment", ["lorem 3 ", "1", "1,", '"'])
def test_long_cells_are_read_whole(fragment, tmp_path):
    frame = pd.DataFrame({"body": [fragment * 200_000 + suffix for suffix in "xyz"], "n": range(3)})
    frame.to_csv(tmp_path / "table.csv", index=False)
    assert_frame_equal(conca.read_table(tmp_path / "table.csv"), frame)


@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        ("cp1250", "Łódź,Wiśniewski\nKraków,Michał Dąbrowski\nGdańsk,Paweł Woźniak\n"),
        ("cp1251", "Москва,Иванов\nКазань,Петрова\n"),
        ("cp1253", "Αθήνα,Νίκος\nΠάτρα,Μαρία\n"),
        ("gb18030", "北京,王伟\n上海,李娜\n"),
    ],
)
def test_other_code_page_is_not_read_as_windows_1252(encoding, rows, tmp_path):
    path = write_input_file(tmp_path, f"city,name\n{rows}".encode(encoding))
    with pytest.raises(ValueError, match=f"pass encoding='{encoding}' or 'cp1252'"):
        conca.read_table(path)
    assert len(conca.read_table(path, encoding="cp1252")) == rows.count("\n")


@pytest.mark.parametrize("cell", ["Forlì", "Cefalù", "Tromsø", "São João", "£ 5 net", "°C µg"])
def test_windows_1252_needs_no_encoding_argument(cell, tmp_path):
    path = write_input_file(tmp_path, f"name,count\n{cell},1\nRoma,2\n".encode("cp1252"))
    assert conca.read_table(path)["name"][0] == cell


@pytest.mark.parametrize("row_count", [3, 150])
@pytest.mark.parametrize("header", ["size,weight\n", "size, weight\n", '\ufeff"size","weight"\n'])
def test_repeated_header_of_concatenated_files_is_skipped(header, row_count, tmp_path):
    content = header + "".join(f"{index},1.5\n" for index in range(row_count))
    path = write_input_file(tmp_path, 2 * content)
    with pytest.warns(UserWarning, match=f"repeat the header: 1, .* line {row_count + 2}"):
        assert conca.read_table(path)["size"].tolist() == 2 * list(range(row_count))
    table = conca.open_table(path)
    conca.rewrite_table(table, table.frame.assign(weight=2.5), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == 2 * content.replace("1.5", "2.5")
