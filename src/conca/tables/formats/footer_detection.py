"""Detection of the rows of totals and notes below a table."""

import re
from collections.abc import Callable

from conca.io.delimited import Record
from conca.tables.formats.read_log import ReadLog

#: Number of trailing records that can be a footer, plus the data rows that must precede it.
TAIL_RECORD_COUNT = 12

_MIN_DATA_ROW_COUNT = 2
_MIN_NOTE_WORD_COUNT = 3
_TOTALS_LABEL = re.compile(r"(?i)(grand )?(totals?|totale|sum|summe|gesamt)\s*:?")
_NOTE_LABEL = re.compile(r"(?i)(sources?|notes?|fonte|fuente|quelle)\s*:|©|#\s|\*+\s*\w+ \w")

#: Counts the data rows that have the given text in the given field.
type LabelCounter = Callable[[int, str], int]


def count_footer_rows(tail: list[Record], count_label: LabelCounter, log: ReadLog) -> int:
    """Count the notes and the row of totals at the end of `tail`, the last non-empty records."""
    data_count = _find_first_note(tail)
    if data_count < len(tail):
        log.add_skip_note(f"skipped the notes from line {tail[data_count].first_line}")
    if data_count > _MIN_DATA_ROW_COUNT and _is_totals_row(tail[data_count - 1], count_label):
        data_count -= 1
        log.add_skip_note(f"skipped line {tail[data_count].first_line}, which contains totals")
    return len(tail) - data_count


def _find_first_note(tail: list[Record]) -> int:
    """Return the index at which a final block of one-cell notes starts, or else `len(tail)`.

    The block starts with a label such as "Source:", or with a sentence after an empty line.
    """
    first_note_index = len(tail)
    if not tail or len(tail[0].cells) == 1:
        return first_note_index
    for index in reversed(range(_MIN_DATA_ROW_COUNT, len(tail))):
        text, *other_cells = map(str.strip, tail[index].cells)
        if any(other_cells):
            break
        follows_empty_line = tail[index].first_line > tail[index - 1].last_line + 1
        is_sentence = len(text.split()) >= _MIN_NOTE_WORD_COUNT
        if _NOTE_LABEL.match(text) or (follows_empty_line and is_sentence):
            first_note_index = index
    return first_note_index


def _is_totals_row(record: Record, count_label: LabelCounter) -> bool:
    """Return whether `record` starts with a label such as "Total" that no other row has."""
    field_index = next(index for index, cell in enumerate(record.cells) if cell.strip())
    label = record.cells[field_index]
    return bool(_TOTALS_LABEL.fullmatch(label.strip())) and count_label(field_index, label) == 1
