"""`read_table` and `open_table`: text, workbook and Parquet files as typed frames."""

import codecs
import contextlib
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from conca.io.delimited import detect_table_delimiter
from conca.io.files import (
    FilePath,
    decode_text,
    find_likelier_encodings,
    get_input_status,
    is_ascii_text,
    read_bytes,
)
from conca.runtime.progress import track_progress
from conca.tables.formats.column_analysis import FormatHints
from conca.tables.formats.dialect import Dialect, TableFile
from conca.tables.formats.parquet import is_parquet, read_parquet
from conca.tables.formats.read_log import ReadLog
from conca.tables.formats.records import read_text_columns
from conca.tables.formats.size_limits import check_text_size
from conca.tables.formats.type_inference import build_typed_frame
from conca.tables.formats.workbook_reader import is_workbook, read_workbook
from conca.utils.exceptions import AmbiguousInputError, EncodingError, ParameterError

# The codecs that consume a byte order mark, and the codec of the text that follows each mark.
_BOM_ENCODINGS = {
    "utf-8-sig": {codecs.BOM_UTF8: "utf-8"},
    "utf-16": {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"},
    "utf-32": {codecs.BOM_UTF32_LE: "utf-32-le", codecs.BOM_UTF32_BE: "utf-32-be"},
}
_ENCODING_EXAMPLES = ("mac_roman", "cp1250", "shift_jis")
_MARKUP_SUFFIXES = (".json", ".jsonl", ".html", ".xml")
# Shared, because creating even an empty frame is a noticeable part of reading a small file.
_PLACEHOLDER_FRAME = pd.DataFrame()


class _ReadOptions(NamedTuple):
    """The arguments of `read_table` that select and split a file's cells."""

    has_header: bool | None
    delimiter: str | None
    sheet_name: str | None
    encoding: str | None


def read_table(
    path: FilePath,
    *,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, space-separated, xlsx or Parquet file, which may be gzipped.

    Each option that is None is detected from the file. A title, a row of units and a row of totals
    are skipped, with a warning.

    Parameters
    ----------
    path : str or path-like
        The file, a pipe, or "-" for standard input. Its format is detected from its content.
    header : bool, optional
        Whether the table has a header row. Without one, columns are named "column_1" and so on.
    separator : str, optional
        The field delimiter, one character. " " matches any run of spaces and tabs.
    decimal : {".", ","}, optional
        The decimal separator of ambiguous numbers such as 1.234.
    dayfirst : bool, optional
        Whether ambiguous dates such as 01/02/2024 start with the day.
    sheet : str, optional
        The name of a workbook's sheet. The default is the first visible one with a table.
    encoding : str, optional
        The Python codec of a text file. UTF-8, UTF-16 and Windows-1252 are detected.

    Returns
    -------
    DataFrame
        Columns of numbers and dates have numeric and datetime dtypes. The others are strings.

    Raises
    ------
    ValueError
        If the file is malformed, exceeds a size limit, or has numbers that remain ambiguous.
    """
    log = ReadLog()
    options = _ReadOptions(header, separator, sheet, encoding)
    table = _read_file(path, options, FormatHints(decimal, dayfirst), log)
    for note in log.skip_notes:
        warnings.warn(f"{path}: {note}", stacklevel=2)
    return table.frame


def open_table(
    path: FilePath,
    *,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    like: Dialect | None = None,
) -> TableFile:
    """Read a table as `read_table` does, and keep the file's dialect for writing matching output.

    Parameters
    ----------
    path, header, separator, decimal, dayfirst, sheet, encoding
        As in `read_table`.
    like : Dialect, optional
        A dialect, such as a model's `dialect_`, whose formats resolve the columns that the file
        and the other options leave ambiguous.

    Returns
    -------
    TableFile
        The `frame`, its `dialect`, and `notes` that report skipped lines in place of warnings. A
        table model accepts it wherever it accepts a frame.
    """
    hints = FormatHints(decimal, dayfirst, reference_dialect=like)
    return _read_file(path, _ReadOptions(header, separator, sheet, encoding), hints, ReadLog())


def get_format_suffix(path: FilePath) -> str:
    """Return the lowercase suffix of `path`, ignoring a final ".gz"."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def _read_file(
    path: FilePath, options: _ReadOptions, hints: FormatHints, log: ReadLog
) -> TableFile:
    """Read `path` in the format that its content indicates."""
    _validate_separators(options.delimiter, hints.decimal)
    content = read_bytes(path)
    if is_parquet(content, get_format_suffix(path)):
        with _prefix_errors(path):
            table = read_parquet(content)
    elif is_workbook(content):
        with _prefix_errors(path):
            table = read_workbook(content, options.sheet_name, options.has_header, hints, log)
    else:
        with _prefix_errors(path):
            check_text_size(content)
        text, dialect = _convert_to_utf8(content, path, options.encoding, log)
        del content  # lowers peak memory by the size of the file
        with _prefix_errors(path):
            suffix = get_format_suffix(path)
            dialect.separator = options.delimiter or detect_table_delimiter(text, suffix)
            table = _read_text(text, dialect, options.has_header, hints, log)
    table.file_status = get_input_status(path)
    return table


def _read_text(
    text: bytes, dialect: Dialect, has_header: bool | None, hints: FormatHints, log: ReadLog
) -> TableFile:
    """Read the delimited UTF-8 `text`, and complete `dialect`."""
    table = TableFile(_PLACEHOLDER_FRAME, dialect, log.notes, text)
    with track_progress("reading") as report_progress:
        columns = read_text_columns(table, has_header, log, report_progress)
        # R quotes every text, so its unquoted NA is a missing value.
        is_na_missing = dialect.quoted and b'"NA"' not in text and _quotes_data(table)
        hints = replace(hints, is_na_missing=is_na_missing, has_escaped_formulas=True)
        table.frame = build_typed_frame(columns, dialect, hints)
    return table


def _quotes_data(table: TableFile) -> bool:
    """Return whether the data rows are quoted too, judged by the second half of the text."""
    assert table.text is not None
    return table.text.rfind(b'"') > len(table.text) // 2


def _validate_separators(delimiter: str | None, decimal: str | None) -> None:
    """Raise `ParameterError` for an invalid `separator` or `decimal` argument."""
    if decimal not in (None, ".", ","):
        raise ParameterError("decimal", f"must be '.' or ',', got {decimal!r}")
    if delimiter is None:
        return
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n':
        raise ParameterError(
            "separator", f"must be one character other than a quote or newline, got {delimiter!r}"
        )


@contextlib.contextmanager
def _prefix_errors(path: FilePath) -> Iterator[None]:
    """Prefix `path` to errors about the file's content, preserving structured exception types."""
    try:
        yield
    except ParameterError:
        raise
    except AmbiguousInputError as error:
        problem = f"{path}: {error.problem}"
        raise AmbiguousInputError(problem, error.parameter, error.choices) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _convert_to_utf8(
    content: bytes, path: FilePath, encoding: str | None, log: ReadLog
) -> tuple[bytes, Dialect]:
    """Return `content` as UTF-8 without a byte order mark, and its encoding and line terminator."""
    dialect = Dialect()  # ASCII gets the default, UTF-8, which can represent any new cell
    text = content
    if encoding is not None or not is_ascii_text(content):
        text = _transcode(content, path, encoding, dialect)
    if encoding is None and dialect.encoding == "cp1252":
        _check_detected_code_page(content, path)
        log.add_note("read as Windows-1252: if letters are wrong, specify the encoding")
    suffix = get_format_suffix(path)
    if suffix in _MARKUP_SUFFIXES and text.lstrip().startswith((b"{", b"<")):
        raise ValueError(
            f"{path} is not a table but a {suffix} document: save it as CSV, xlsx or Parquet"
        )
    newline = re.search(rb"\r\n|\n|\r", text)
    if newline:
        dialect.newline = newline[0].decode()
    return text, dialect


def _check_detected_code_page(content: bytes, path: FilePath) -> None:
    """Raise `AmbiguousInputError` if `content` fits another codec better than Windows-1252."""
    encodings = find_likelier_encodings(content, "cp1252")
    if encodings:
        problem = f"{path} resembles text in {encodings[0]} more than text in Windows-1252"
        raise AmbiguousInputError(problem, "encoding", (encodings[0], "cp1252"))


def _transcode(content: bytes, path: FilePath, encoding: str | None, dialect: Dialect) -> bytes:
    """Convert `content` to UTF-8, and set `encoding` and `byte_order_mark` of `dialect`."""
    try:
        text, codec_name = decode_text(content, path, encoding)
    except EncodingError as error:
        raise AmbiguousInputError(str(error), "encoding", _ENCODING_EXAMPLES) from None
    dialect.encoding = codecs.lookup(codec_name).name
    dialect.byte_order_mark = text.startswith("\ufeff")
    if dialect.encoding in _BOM_ENCODINGS:
        encodings = _BOM_ENCODINGS[dialect.encoding]
        bom = next(filter(content.startswith, encodings), None)
        dialect.byte_order_mark = bom is not None
        dialect.encoding = encodings[bom or next(iter(encodings))]
    if dialect.encoding == "utf-8":
        return content.removeprefix(codecs.BOM_UTF8)
    return text.removeprefix("\ufeff").encode()
