import datetime
import itertools

import numpy as np
import pandas as pd
import pytest
from support.table_files import write_input_file

import conca
from conca.tables.formats import column_analysis
from conca.utils.exceptions import AmbiguousInputError, AmbiguousInputWarning


@pytest.mark.parametrize(
    ("text", "expected_columns"),
    [
        ("price\n1,5\n2,25\n", {"price": [1.5, 2.25]}),
        ("a,b\n(5),2-\n7,3\n", {"a": [-5, 7], "b": [-2, 3]}),
        ("w\n" + "".join(f"{mass} kg\n" for mass in range(12)), {"w": list(range(12))}),
        ("a,b\n2 days,x\n3 days,y\n", {"a": ["2 days", "3 days"], "b": ["x", "y"]}),
        ("country,n\nNA,1\nIT,2\nFR,3\n", {"country": ["NA", "IT", "FR"], "n": [1, 2, 3]}),
        ("a;b\n1.080;1,5\n479;2\n", {"a": [1080, 479], "b": [1.5, 2]}),
        (
            "id,n\n12345678901234567,1\n12345678901234568,2\n",
            {"id": ["12345678901234567", "12345678901234568"], "n": [1, 2]},
        ),
    ],
)
def test_read_table_infers_column_types(text, expected_columns, tmp_path):
    assert conca.read_table(write_input_file(tmp_path, text)).to_dict("list") == expected_columns


def test_ambiguous_dates_remain_text_unless_dayfirst_is_given(tmp_path):
    path = write_input_file(tmp_path, "day,n\n01/02/2024,1\n03/04/2024,2\n")
    with pytest.warns(AmbiguousInputWarning, match="pass dayfirst=True or False") as caught:
        assert conca.read_table(path)["day"][0] == "01/02/2024"
    assert caught[0].filename == __file__
    assert conca.read_table(path, dayfirst=True)["day"][0].month == 2
    assert conca.read_table(path, dayfirst=False)["day"][0].month == 1


def test_ambiguous_numbers_raise_unless_decimal_is_given(tmp_path):
    path = write_input_file(tmp_path, "a;b\n1.080;x\n2.500;y\n")
    message = r"table\.csv: 1\.080 in column a may have a decimal separator"
    with pytest.raises(AmbiguousInputError, match=message) as error_info:
        conca.read_table(path)
    assert error_info.value.parameter == "decimal"
    assert conca.read_table(path, decimal=",")["a"].tolist() == [1080, 2500]
    assert conca.read_table(path, decimal=".")["a"].tolist() == [1.08, 2.5]


def test_reference_dialect_resolves_ambiguous_columns(tmp_path):
    reference = conca.open_table(write_input_file(tmp_path, "a;b\n1.080,5;01/31/2024\n"))
    path = write_input_file(tmp_path, "a;b\n1.080;01/02/2024\n")
    frame = conca.open_table(path, like=reference.dialect).frame
    assert frame["a"][0] == 1080
    assert frame["b"][0].month == 1


@pytest.mark.parametrize(
    ("text", "is_missing"),
    [
        ("region,n\nEMEA,1\nNA,2\nLATAM,\n", False),
        ("name,region\nNA,EMEA\nAnn,NA\nBob,APAC\n", False),
        ("region,n\nEMEA,1\nNA,2\nLATAM,NA\n", True),
        ("region,n\nNorth,1\nNA,2\nSouth,3\n", True),
        ('"region","n"\n"EMEA",1\nNA,2\n"LATAM",3\n', True),
    ],
)
def test_na_among_codes_is_a_value_unless_the_file_shows_otherwise(text, is_missing, tmp_path):
    assert conca.read_table(write_input_file(tmp_path, text))["region"].isna()[1] == is_missing


@pytest.mark.parametrize(
    ("name", "year_offsets"),
    [
        ("birth_date", [-98, -90, -1]),
        ("day", [-97, -80, -60, -40, -30]),
        ("day", [-3, 0, 8]),
        ("expiry", [10, 25, 45]),
    ],
)
def test_two_digit_years_get_a_plausible_century(name, year_offsets, tmp_path):
    years = [datetime.date.today().year + offset for offset in year_offsets]
    text = f"{name},n\n" + "".join(f"15/03/{year % 100:02},1\n" for year in years)
    assert conca.read_table(write_input_file(tmp_path, text))[name].dt.year.tolist() == years


@pytest.mark.parametrize(
    "texts",
    [
        ["2024-01-31T10:00:00.250+02:00", "2024-02-01T00:00:00.000+02:00"],
        ["2024-01-31 10:00:00.000001Z", "2024-02-01 00:00:00.500000Z"],
        ["2024-01-31 10:00:00 UTC", "2024-02-01 00:00:00 UTC"],
        ["2024-01-31 10:00-0330", "2024-02-01 00:00-0330"],
    ],
)
def test_offsets_and_fractions_survive_reading_and_writing(texts, tmp_path):
    text = "moment,n\n" + "".join(f"{cell},1\n" for cell in texts)
    table = conca.open_table(write_input_file(tmp_path, text))
    assert table.frame["moment"].tolist() == list(map(pd.Timestamp, texts))
    conca.write_table(table.frame, tmp_path / "out.csv", table.dialect)
    assert (tmp_path / "out.csv").read_text() == text


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_plain_number_path_matches_general_inference(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    tokens = ["", "NA", "007", "+5", "+393331234567", "1" * 16, "0x10", "inf", "1e999", "1,5", " 7"]
    tokens += ["-", "5-", "1.", ".5", "-0", "1.234", "nan", "2e3", "12E3", "１"]
    for token, digit_count in itertools.product(tokens, [0, 2, 3]):
        cells = [f"{number:.{digit_count}f}" for number in rng.uniform(1, 999, 120)]
        cells[-2] = token  # outside the sample
        path = write_input_file(tmp_path, "a|b\n" + "".join(f"{cell}|x\n" for cell in cells))
        with monkeypatch.context() as patch:
            patch.setattr(column_analysis, "parse_plain_numbers", lambda *_: None)
            expected = conca.open_table(path)
        actual = conca.open_table(path)
        pd.testing.assert_frame_equal(actual.frame, expected.frame, obj=f"{token!r} {digit_count}")
        assert actual.dialect == expected.dialect


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_infinities_are_numbers(suffix, tmp_path):
    path = write_input_file(tmp_path, "ratio;unit\n1,5;INF\ninf;INF\n;INF\n-Infinity;INF\n")
    table = conca.open_table(path)
    np.testing.assert_array_equal(table.frame["ratio"], [1.5, np.inf, np.nan, -np.inf])
    assert table.frame["unit"].tolist() == 4 * ["INF"]
    conca.write_table(table.frame, tmp_path / f"out{suffix}", table.dialect)
    pd.testing.assert_frame_equal(conca.read_table(tmp_path / f"out{suffix}"), table.frame)


def test_superscript_is_not_a_digit(tmp_path):
    text = "count,area\n120¹,5 m²\n" + "".join(f"{index},{index} m²\n" for index in range(12))
    frame = conca.read_table(write_input_file(tmp_path, text))
    assert frame["count"][0] == "120¹"
    assert frame["area"].tolist() == [5, *range(12)]


def test_distant_dates_keep_their_microseconds(tmp_path):
    texts = ["9999-12-31 23:59:59.999999", "1500-01-01 10:00:00.000001"]
    text = f"until,n\n{texts[0]},1\n{texts[1]},2\n,3\n"
    table = conca.open_table(write_input_file(tmp_path, text))
    assert table.frame["until"].dropna().tolist() == list(map(pd.Timestamp, texts))
    conca.write_table(table.frame, tmp_path / "out.csv", table.dialect)
    assert (tmp_path / "out.csv").read_text() == text


def test_time_without_offset_is_not_read_as_utc(tmp_path):
    texts = ["2024-01-01T10:00:00+02:00", "2024-01-01T10:00:00"]
    path = write_input_file(tmp_path, f"moment,n\n{texts[0]},1\n{texts[1]},2\n")
    with pytest.warns(UserWarning, match="has no UTC offset"):
        assert conca.read_table(path)["moment"].tolist() == texts
