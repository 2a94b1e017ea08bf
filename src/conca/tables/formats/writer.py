"""`write_table` and `rewrite_table`: output in the format that the file name selects."""

import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from conca.io.files import FilePath, write_bytes
from conca.io.permissions import record_input, track_inputs
from conca.io.streams import get_regular_file_status
from conca.tables.formats.dialect import Dialect, TableFile
from conca.tables.formats.frame_edits import find_edits
from conca.tables.formats.parquet import patch_parquet, serialize_frame
from conca.tables.formats.read_log import INTERNAL_FILE_PREFIXES
from conca.tables.formats.reader import get_format_suffix
from conca.tables.formats.sources import ParquetSource, SheetSource
from conca.tables.formats.text_editor import patch_text
from conca.tables.formats.text_writer import write_delimited, write_text
from conca.tables.formats.workbook_writer import create_workbook, patch_workbook
from conca.tables.formats.xlsx_package import XlsxPackage, detect_package_suffix
from conca.tables.schema.frames import as_source_frame

_UNSUPPORTED_SUFFIXES = (".xls", ".xlsm", ".xlsb", ".ods", ".json")
_NON_TEXT_SUFFIXES = (".xlsx", ".parquet", *_UNSUPPORTED_SUFFIXES)


def write_table(frame: Any, path: FilePath, dialect: Dialect | None = None) -> None:
    """Write a table atomically as delimited text, xlsx or Parquet.

    A value that the format has no type for is written as exact text.

    Parameters
    ----------
    frame : pandas or Polars frame, or Arrow table
        The table. Of a pandas index, only named levels are written, as the first columns.
    path : str or path-like
        The output file, or "-" for standard output. The suffixes ".xlsx" and ".parquet" select
        those formats, and others select text, with tabs for ".tsv". A final ".gz" compresses.
    dialect : Dialect, optional
        The conventions of a text file, such as `TableFile.dialect` or a model's `dialect_`. The
        default is comma-separated UTF-8.
    """
    suffix = get_format_suffix(path)
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise ValueError(
            f"cannot write {path}: the suffix {suffix} is not supported: "
            "use .csv, .tsv, .xlsx or .parquet"
        )
    frame = _to_native_byte_order(_move_named_index(as_source_frame(frame)))
    if suffix == ".parquet":
        write_bytes(path, serialize_frame(frame))
    elif suffix == ".xlsx":
        write_bytes(path, create_workbook(frame))
    else:
        dialect = dialect or Dialect()
        if suffix == ".tsv":
            dialect = replace(dialect, separator="\t")
        write_delimited(frame, path, dialect)


def _move_named_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert each index level that has a name, and is not also a column, to a column."""
    names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(names) if names else frame


def _to_native_byte_order(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert byte-swapped columns, as from a FITS file, which Arrow and `factorize` reject."""
    native_dtypes = {
        name: dtype.newbyteorder("=")
        for name, dtype in frame.dtypes.items()
        if isinstance(dtype, np.dtype) and not dtype.isnative
    }
    return frame.astype(native_dtypes) if native_dtypes else frame


def rewrite_table(
    table: TableFile, frame: Any, path: FilePath, dialect: Dialect | None = None
) -> dict[str, list[int]]:
    """Write a modified copy of a table that `open_table` read.

    If the output has the input's format, the input is patched: everything but the changed cells
    and the added columns is preserved. Otherwise this is `write_table`. Either way, only those who
    can read the input can read the output.

    Parameters
    ----------
    table : TableFile
        The result of `open_table`.
    frame : pandas or Polars frame, or Arrow table
        `table.frame` with cells filled or changed, or with columns appended.
    path : str or path-like
        The output file, whose suffix selects the format as in `write_table`.
    dialect : Dialect, optional
        The conventions of the new cells. The default is `table.dialect`.

    Returns
    -------
    dict of str to list of int
        For each column name, the row positions of the changed cells that were not written: those
        of a workbook that hold a formula's result or are inside a merged range.
    """
    frame = as_source_frame(frame)
    suffix = get_format_suffix(path)
    dialect = dialect or table.dialect
    source = table.source
    changes_delimiter = suffix == ".tsv" and dialect.separator != "\t"
    locked_rows: dict[str, list[int]] = {}
    with track_inputs():
        record_input(table.file_status)
        if table.text is not None and suffix not in _NON_TEXT_SUFFIXES and not changes_delimiter:
            write_text([patch_text(table, find_edits(table, frame), dialect)], path, dialect)
        elif isinstance(source, ParquetSource) and suffix == ".parquet":
            write_bytes(path, patch_parquet(source, find_edits(table, frame)))
        elif isinstance(source, SheetSource) and suffix == detect_package_suffix(source.content):
            content, locked_rows = patch_workbook(table, find_edits(table, frame), dialect)
            if XlsxPackage(source.content).is_signed:
                _report_loss(table, path, "its digital signature")
            write_bytes(path, content)
        else:
            if isinstance(source, SheetSource) and (suffix == ".xlsx" or _is_input(table, path)):
                _report_loss(table, path, "its other sheets, formulas, formats, titles and macros")
            write_table(frame, path, dialect)
    return locked_rows


def _report_loss(table: TableFile, path: FilePath, lost_content: str) -> None:
    """Warn that `path` lacks `lost_content` of the input workbook, or raise if it is that file."""
    message = f"{path} cannot preserve the input workbook whole, and lacks {lost_content}"
    if _is_input(table, path):
        raise ValueError(f"{message}: choose a path other than the input")
    warnings.warn(message, skip_file_prefixes=INTERNAL_FILE_PREFIXES)


def _is_input(table: TableFile, path: FilePath) -> bool:
    status = get_regular_file_status(path)
    return bool(status and table.file_status and os.path.samestat(status, table.file_status))
