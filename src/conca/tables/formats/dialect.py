"""The text conventions of a table file, and the result of `open_table`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conca.tables.formats.sources import ParquetSource, SheetSource
from conca.tables.schema.frames import FrameHolder
from conca.tables.schema.value_format import ValueFormat


@dataclass
class Dialect:
    """The text conventions of a table file, with which output is written to match the input.

    Attributes
    ----------
    separator : str
        The field delimiter. " " means any run of spaces and tabs.
    encoding : str
        The name of a Python codec.
    byte_order_mark : bool
        Whether the file starts with a byte order mark.
    newline : str
        The line terminator.
    decimal : str
        The decimal separator of numeric columns that have no entry in `styles`.
    quoted : bool
        Whether every text cell is quoted, not only those that contain a special character.
    header : bool
        Whether the file has a header row.
    blank : str
        The token for a missing value.
    styles : dict of str to ValueFormat
        The format of each number or date column, by column name.
    """

    separator: str = ","
    encoding: str = "utf-8"
    byte_order_mark: bool = False
    newline: str = "\n"
    decimal: str = "."
    quoted: bool = False
    header: bool = True
    blank: str = ""
    styles: dict[str, ValueFormat] = field(default_factory=dict)

    def to_saved(self) -> dict[str, Any]:
        """Return the dialect as a JSON object with the keys of the model file."""
        return {
            "separator": self.separator,
            "encoding": self.encoding,
            "byte_order_mark": self.byte_order_mark,
            "newline": self.newline,
            "decimal": self.decimal,
            "quoted": self.quoted,
            "header": self.header,
            "blank": self.blank,
            "styles": {name: value_format.to_saved() for name, value_format in self.styles.items()},
        }

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Dialect:
        """Create a dialect from the result of `to_saved`."""
        return cls(
            separator=saved["separator"],
            encoding=saved["encoding"],
            byte_order_mark=saved["byte_order_mark"],
            newline=saved["newline"],
            decimal=saved["decimal"],
            quoted=saved["quoted"],
            header=saved["header"],
            blank=saved["blank"],
            styles={name: ValueFormat.from_saved(entry) for name, entry in saved["styles"].items()},
        )


@dataclass
class TableFile(FrameHolder):
    """The result of `open_table`: a table with the dialect and the source positions of its file.

    Attributes
    ----------
    frame : DataFrame
        The table, as `read_table` returns it.
    dialect : Dialect
        The file's delimiter, encoding, line terminator and value formats.
    notes : list of str
        One message for each decision made while reading, such as a skipped title line.
    text : bytes or None
        The content of a text file in UTF-8. None for a workbook or a Parquet file.
    header_lines : tuple of int or None
        The first and last line number of the header, 1-based. None if there is no header.
    lines : ndarray of shape (n_rows, 2) or None
        The first and last line number of each row, 1-based. None for a Parquet file.
    places : list of int
        For each column of `frame`, the index of its field in a record.
    source : SheetSource, ParquetSource or None
        The content of a workbook or a Parquet file, which `rewrite_table` patches.
    file_status : os.stat_result or None
        The identity and the permissions of the file. None for a pipe.
    """

    dialect: Dialect = field(default_factory=Dialect)
    notes: list[str] = field(default_factory=list)
    text: bytes | None = None
    header_lines: tuple[int, int] | None = None
    lines: np.ndarray | None = None
    places: list[int] = field(default_factory=list)
    source: SheetSource | ParquetSource | None = field(default=None, repr=False)
    file_status: os.stat_result | None = field(default=None, repr=False)
