import pytest

from conca.io.delimited import (
    Record,
    detect_numeric_delimiter,
    detect_table_delimiter,
    find_delimiter,
    iterate_lines,
    parse_records,
)


@pytest.mark.parametrize(
    ("text", "suffix", "expected"),
    [
        (b"a,b\n1,2\n", ".csv", ","),
        (b"a;b\n1,5;2,5\n", ".csv", ";"),
        (b'a,b\n"x;y",2\n"z;w",3\n', ".csv", ","),
        (b"sep=:\na:b\n", ".csv", ":"),
        (b"price\n1,5\n2,25\n", ".csv", ";"),
        (b"a  b\n1 2\n3\t4 \n", ".csv", " "),
        (b"first last\nAnn Lee\n", ".txt", " "),
        (b"first last\nAnn Lee\n", ".csv", ","),
        (b"", ".csv", ","),
    ],
)
def test_detect_table_delimiter_uses_field_counts_and_suffix(text, suffix, expected):
    assert detect_table_delimiter(text, suffix) == expected


@pytest.mark.parametrize(
    ("last_line", "expected"),
    [("1, 2, 3", ","), ("1;2;0,5", ";"), ("1\t2", "\t"), ("1 2 0,5", None), ("7", None)],
)
def test_detect_numeric_delimiter_ignores_titles_and_decimal_commas(last_line, expected):
    assert detect_numeric_delimiter(["run 1 | results", last_line, "end"]) == expected


def test_find_delimiter_gives_the_comma_lowest_precedence():
    assert find_delimiter("1,0;0,0") == ";"
    assert find_delimiter("# . #") is None


def test_parse_records_reports_the_line_range_of_a_multiline_record():
    records = parse_records(iterate_lines(b'a,b\r\n"x\ny",2\r3,4'), ",")
    assert list(records) == [
        Record(1, 1, ["a", "b"]),
        Record(2, 3, ["x\ny", "2"]),
        Record(4, 4, ["3", "4"]),
    ]
