"""Applying changed cells and added columns to a file's source text, preserving all other bytes."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from conca.io.delimited import Record, iterate_lines, parse_records
from conca.runtime.progress import track_items
from conca.tables.formats.dialect import Dialect, TableFile
from conca.tables.formats.frame_edits import FrameEdits
from conca.tables.formats.text_writer import format_fields, format_header, resolve_date_formats

_QUOTED_FIELD = r'"(?:[^"]++|"")*+"'


class _RecordEditor:
    """The lines of delimited text, in which records are edited by their line numbers."""

    def __init__(self, text: bytes, delimiter: str) -> None:
        self._lines = list(iterate_lines(text))
        self._delimiter = delimiter
        self._field_pattern = _compile_field_pattern(delimiter)

    @property
    def line_count(self) -> int:
        """The number of lines."""
        return len(self._lines)

    def parse_lines(self, first_line: int, last_line: int) -> Iterator[Record]:
        """Yield the records on the 1-based, inclusive range of lines."""
        offset = first_line - 1
        for record in parse_records(self._lines[offset:last_line], self._delimiter):
            yield Record(offset + record.first_line, offset + record.last_line, record.cells)

    def edit_record(
        self, line_range: Sequence[int], replacements: Mapping[int, str], added_fields: list[str]
    ) -> None:
        """Edit the record on the 1-based, inclusive `line_range`.

        `replacements` maps a field index to its new text. `added_fields` are appended.
        """
        first_line, last_line = line_range
        record = "".join(self._lines[first_line - 1 : last_line])
        content = record.rstrip("\r\n")
        terminator = record[len(content) :]
        if replacements:
            field_indices = itertools.count()
            content = self._field_pattern.sub(
                lambda match: replacements.get(next(field_indices), match[0]), content
            )
        self._lines[first_line - 1] = self._delimiter.join([content, *added_fields]) + terminator
        # Clear the continuation lines without removing them, so that line numbers stay valid.
        self._lines[first_line:last_line] = [""] * (last_line - first_line)

    def get_text(self) -> str:
        """Return the text with all edits applied."""
        return "".join(self._lines)


def patch_text(table: TableFile, edits: FrameEdits, dialect: Dialect) -> str:
    """Return the text of `table`, which must come from a text file, with `edits`."""
    assert table.text is not None
    assert table.lines is not None
    editor = _RecordEditor(table.text, dialect.separator)
    replacements = _format_changed_cells(edits, dialect)
    added_frame = resolve_date_formats(edits.added_columns, dialect)
    added_columns = [format_fields(cells, dialect).to_pylist() for _, cells in added_frame.items()]
    padding = []
    if added_columns:
        padding = _extend_other_records(editor, table, format_header(added_frame.columns, dialect))

    edited_rows = range(len(table.frame)) if added_columns else replacements.keys()
    with track_items("writing", edited_rows) as row_indices:
        for row_index in row_indices:
            editor.edit_record(
                table.lines[row_index].tolist(),
                replacements.get(row_index, {}),
                padding + [fields[row_index] for fields in added_columns],
            )
    return editor.get_text()


def _extend_other_records(
    editor: _RecordEditor, table: TableFile, added_names: list[str]
) -> list[str]:
    """Extend the header with `added_names`, and the units, totals and padded titles to match.

    Returns the empty fields that each data row needs in order to be as long as the header.
    """
    assert table.lines is not None
    data_field_count = len(next(editor.parse_lines(*table.lines[0])).cells)
    header = next(editor.parse_lines(*table.header_lines)) if table.header_lines else None
    field_count = max(data_field_count, len(header.cells) if header else 0)
    first_table_line = header.first_line if header else table.lines[0, 0]
    empty_field = '""' if table.dialect.separator == " " else ""
    for record in list(_parse_other_records(editor, table.lines)):
        is_title = record.first_line < first_table_line and len(record.cells) < data_field_count
        is_note = len(record.cells) < min(2, data_field_count)  # also an empty line
        if record == header:
            added_fields = [empty_field] * (field_count - len(record.cells)) + added_names
        elif is_title or is_note:
            continue
        else:
            added_fields = [empty_field] * (field_count + len(added_names) - len(record.cells))
        editor.edit_record((record.first_line, record.last_line), {}, added_fields)
    return [empty_field] * (field_count - data_field_count)


def _parse_other_records(editor: _RecordEditor, data_lines: np.ndarray) -> Iterator[Record]:
    """Yield the records before, between and after the line ranges in `data_lines`."""
    gap_starts = np.append(1, data_lines[:, 1] + 1)
    gap_ends = np.append(data_lines[:, 0] - 1, editor.line_count)
    for index in np.flatnonzero(gap_starts <= gap_ends):
        yield from editor.parse_lines(gap_starts[index], gap_ends[index])


def _format_changed_cells(edits: FrameEdits, dialect: Dialect) -> dict[int, dict[int, str]]:
    """Return the field of each changed cell, by row index and field index."""
    replacements: dict[int, dict[int, str]] = defaultdict(dict)
    for edit in edits.changed_columns:
        fields = format_fields(edit.cells, dialect).to_pylist()
        for row_index, field in zip(edit.row_indices.tolist(), fields, strict=True):
            replacements[row_index][edit.field_index] = field
    return replacements


def _compile_field_pattern(delimiter: str) -> re.Pattern[str]:
    """Compile a pattern whose successive matches in a record are its fields."""
    if delimiter == " ":
        return re.compile(rf"{_QUOTED_FIELD}|[^ \t]+")
    escaped = re.escape(delimiter)
    return re.compile(rf"(?:^|(?<={escaped}))(?: *{_QUOTED_FIELD}|[^{escaped}]*)")
