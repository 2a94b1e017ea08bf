import gzip

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal
from support.table_files import EXPECTED_FRAME, FILE_VARIANTS, ITALIAN_CSV, write_input_file

import conca
from conca.tables.formats.dialect import Dialect
from conca.tables.schema.value_format import ValueFormat


@pytest.mark.parametrize("variant", [name for name in FILE_VARIANTS if name != "gzip"])
def test_rewriting_an_unchanged_frame_reproduces_the_file(variant, tmp_path):
    table = conca.open_table(write_input_file(tmp_path, FILE_VARIANTS[variant]))
    conca.rewrite_table(table, table.frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == FILE_VARIANTS[variant]


def test_gz_suffix_compresses_the_output(tmp_path):
    table = conca.open_table(write_input_file(tmp_path, FILE_VARIANTS["gzip"]))
    conca.rewrite_table(table, table.frame, tmp_path / "out.csv.gz")
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()) == FILE_VARIANTS["clean"]


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_imputed_frame_round_trips_in_the_input_dialect(variant, tmp_path):
    table = conca.open_table(write_input_file(tmp_path, FILE_VARIANTS[variant]))
    imputed = table.frame.fillna({"size": 2000.5})
    suffix = ".csv.gz" if variant == "gzip" else ".csv"
    rewritten_path = tmp_path / f"rewritten{suffix}"
    written_path = tmp_path / f"written{suffix}"
    conca.rewrite_table(table, imputed, rewritten_path)
    conca.write_table(imputed, written_path, table.dialect)
    for path in rewritten_path, written_path:
        output = conca.open_table(path)
        assert_frame_equal(output.frame, imputed)
        assert output.dialect.separator == table.dialect.separator
        assert output.dialect.newline == table.dialect.newline


def test_rewrite_table_changes_only_the_imputed_cell(tmp_path):
    table = conca.open_table(write_input_file(tmp_path, FILE_VARIANTS["italian"]))
    conca.rewrite_table(table, table.frame.fillna({"size": 2000.5}), tmp_path / "out.csv")
    expected_content = ITALIAN_CSV.replace(";-;", ";2.000,5;").encode("cp1252")
    assert (tmp_path / "out.csv").read_bytes() == expected_content


def test_rewrite_table_edits_multiline_records_and_appends_columns(tmp_path):
    table = conca.open_table(write_input_file(tmp_path, 'a,b,c\n"x,\n""y""",,1.50\n,2,\n'))
    frame = table.frame.fillna({"a": "p,q", "b": 3, "c": 4}).assign(d=["u", "v"])
    conca.rewrite_table(table, frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == 'a,b,c,d\n"x,\n""y""",3,1.50,u\n"p,q",2,4,v\n'


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".tsv"])
def test_formula_text_round_trips_in_each_format(suffix, tmp_path):
    frame = EXPECTED_FRAME.assign(town=["=1+1", "{=A1}", "a\tb", "http://x"])
    conca.write_table(frame, tmp_path / f"out{suffix}")
    assert_frame_equal(conca.read_table(tmp_path / f"out{suffix}"), frame)


def test_csv_output_escapes_formulas_reversibly(tmp_path):
    frame = pd.DataFrame({"=a": ["=1+1", "-cmd|x", "'@b", "-none"], "n": [-1, 2, 3, 4]})
    conca.write_table(frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "'=a,n\n'=1+1,-1\n'-cmd|x,2\n''@b,3\n-none,4\n"
    assert_frame_equal(conca.read_table(tmp_path / "out.csv"), frame)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\nx,1,\ny,2,\n", "a,b,,c\nx,1,,0\ny,2,,0\n"),
        ("a,b,\nx,1\ny,2\n", "a,b,,c\nx,1,,0\ny,2,,0\n"),
        ("a,b\nx,1\n,\n\ny,2\nTotal,3\n", "a,b,c\nx,1,0\n,,\n\ny,2,0\nTotal,3,\n"),
        ("Title,\na,b\n,kg\nx,1\ny,2", "Title,,\na,b,c\n,kg,\nx,1,0\ny,2,0"),
        ("Title\n\na,b\nx,1\ny,2\n", "Title\n\na,b,c\nx,1,0\ny,2,0\n"),
    ],
)
def test_added_column_leaves_the_table_rectangular(text, expected, tmp_path):
    table = conca.open_table(write_input_file(tmp_path, text))
    conca.rewrite_table(table, table.frame.assign(c=0), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == expected


def test_text_output_is_exact(tmp_path):
    frame = pd.DataFrame(
        {
            "zoned": pd.to_datetime(["2024-01-01", "2024-07-01"]).tz_localize("Europe/Rome"),
            "fraction": pd.to_datetime(["2024-01-01 10:00:00.250", None]),
            "large": pd.array([2**62 + 1, None], "Int64"),
            "float32": pd.array([0.1, 16777.215], "float32"),
        }
    )
    styles = {"fraction": ValueFormat(date="%d/%m/%Y"), "large": ValueFormat()}
    conca.write_table(frame, tmp_path / "out.csv", Dialect(styles=styles))
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == [
        "2024-01-01 00:00:00+01:00,2024-01-01 10:00:00.250,4611686018427387905,0.1",
        "2024-07-01 00:00:00+02:00,,,16777.215",
    ]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx"])
def test_gzip_output_stores_the_name_without_its_suffix(name, tmp_path):
    conca.write_table(EXPECTED_FRAME, tmp_path / f"{name}.gz")
    content = (tmp_path / f"{name}.gz").read_bytes()
    assert content[:2] + content[10:].partition(b"\0")[0] == b"\x1f\x8b" + name.encode()
    assert_frame_equal(conca.read_table(tmp_path / f"{name}.gz"), EXPECTED_FRAME)


def test_rewritten_file_is_no_more_readable_than_its_input(tmp_path):
    input_path = write_input_file(tmp_path, FILE_VARIANTS["clean"])
    input_path.chmod(0o600)
    table = conca.open_table(input_path)
    conca.rewrite_table(table, table.frame, tmp_path / "out.xlsx")
    assert (tmp_path / "out.xlsx").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("frame", [EXPECTED_FRAME[:2], EXPECTED_FRAME.drop(columns="code")])
def test_rewrite_table_rejects_removed_rows_and_columns(frame, tmp_path):
    table = conca.open_table(write_input_file(tmp_path, FILE_VARIANTS["clean"]))
    with pytest.raises(ValueError, match="use write_table"):
        conca.rewrite_table(table, frame, tmp_path / "out.csv")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_byte_swapped_columns_round_trip(suffix, tmp_path):
    frame = pd.DataFrame({"count": [1, 2], "size": [0.5, 1.25]})
    conca.write_table(frame.astype({"count": ">i8", "size": ">f8"}), tmp_path / f"out{suffix}")
    assert_frame_equal(conca.read_table(tmp_path / f"out{suffix}"), frame)


def test_formula_after_unicode_whitespace_is_escaped_reversibly(tmp_path):
    frame = pd.DataFrame({"id": [1, 2], "text": ["'\xa0=1+1", "\u2003@total"]})
    conca.write_table(frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "id,text\n1,''\xa0=1+1\n2,'\u2003@total\n"
    assert_frame_equal(conca.read_table(tmp_path / "out.csv"), frame)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize(
    ("array", "expected_text"),
    [
        (pa.array(["a", None], pa.dictionary(pa.uint32(), pa.large_string())), "a"),
        (pa.array([bytes(16), None], pa.uuid()), "00000000-0000-0000-0000-000000000000"),
    ],
    ids=["Polars categorical", "UUID"],
)
def test_encoded_arrow_column_with_null_round_trips(array, expected_text, suffix, tmp_path):
    conca.write_table(pa.table({"id": [1, 2], "label": array}), tmp_path / f"out{suffix}")
    labels = conca.read_table(tmp_path / f"out{suffix}")["label"]
    assert str(labels[0]) == expected_text
    assert labels.isna().tolist() == [False, True]


def test_arrow_nan_is_an_empty_cell_in_a_new_or_patched_workbook(tmp_path):
    numbers = pa.array([1.5, float("nan")])
    conca.write_table(pa.table({"id": [1, 2], "size": numbers}), tmp_path / "new.xlsx")
    table = conca.open_table(tmp_path / "new.xlsx")
    frame = table.frame.assign(added=pd.arrays.ArrowExtensionArray(numbers))
    conca.rewrite_table(table, frame, tmp_path / "patched.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "patched.xlsx").active.values)
    assert rows[1:] == [(1, 1.5, 1.5), (2, None, None)]


def test_sparse_interval_and_complex_columns_are_written_to_parquet(tmp_path):
    frame = pd.DataFrame(
        {
            "sparse": pd.arrays.SparseArray([0, 3]),
            "bin": pd.cut([1, 9], [0, 5]),
            "complex": [1 + 2j, 3j],
        }
    )
    conca.write_table(frame, tmp_path / "out.parquet")
    expected = pd.DataFrame(
        {"sparse": [0, 3], "bin": ["(0, 5]", None], "complex": ["(1+2j)", "3j"]}
    )
    assert_frame_equal(conca.read_table(tmp_path / "out.parquet"), expected)


def test_float_of_16_digits_is_read_back_as_a_number(tmp_path):
    frame = pd.DataFrame({"id": [1, 2], "amount": [1.5, 2.5e15]})
    conca.write_table(frame, tmp_path / "out.csv")
    assert_frame_equal(conca.read_table(tmp_path / "out.csv"), frame)


def test_timestamp_whose_utc_offset_has_seconds_round_trips(tmp_path):
    dates = pd.to_datetime(["1970-06-01", "2024-06-01"], utc=True).tz_convert("Africa/Monrovia")
    conca.write_table(pd.DataFrame({"id": [1, 2], "date": dates}), tmp_path / "out.csv")
    assert conca.read_table(tmp_path / "out.csv")["date"].tolist() == dates.tolist()
