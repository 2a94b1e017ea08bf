"""Delimited text: records, number tokens and delimiter detection.

The detectors differ in the evidence that their input offers. A table can have quoted cells, so
`detect_table_delimiter` compares field counts over many records. A file of numbers has no quotes
but can have decimal commas, which `detect_numeric_delimiter` tells from delimiters. A row of a
pattern grid is independent of the other rows, and `find_delimiter` inspects that one line.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

#: Delimiters other than whitespace, in order of precedence. The comma is last because it is the
#: most likely to occur inside a cell.
DELIMITERS = "\t;|,"
#: Number of leading records from which a table's delimiter and header are detected.
HEAD_RECORD_COUNT = 200

_MAX_FIELD_LENGTH = 2**31 - 1  # the largest C long on every platform
_FLOAT_LITERAL = re.compile(r"[-+]?(\d++[.,]?\d*+|[.,]\d+)([eE][-+]?\d+)?|[-+]?(?i:nan|inf)")
_FORMATTED_NUMBER = re.compile(
    r"[-+−]?[$€£]? ?([.,]?\d[\d.,'’ \xa0\u202f]*+([eE][-+]?\d+)?|\d+[-/]\d+[-/]\d.*) ?[€%]?"
)
_DECIMAL_COMMA_NUMBER = re.compile(r"[-+]?\d[\d.]*(,\d+)?")
_DELIMITER_DECLARATION = re.compile(r'"?sep=(.)"?\s*$', re.IGNORECASE)
_WHITESPACE_RUN = re.compile(r"[ \t]{2,}|\t")  # a single space needs no substitution
_WHITESPACE_BETWEEN_FIELDS = re.compile(r"[^\s,]\s+[^\s,]")


class Record(NamedTuple):
    """One row of delimited text. It spans several lines if a quoted cell contains a newline."""

    #: Line numbers, 1-based and inclusive.
    first_line: int
    last_line: int
    cells: list[str]


def is_float_literal(token: str) -> bool:
    """Return whether `token` is a float literal, with a point or a comma as decimal separator."""
    return _FLOAT_LITERAL.fullmatch(token) is not None


def is_formatted_number(token: str) -> bool:
    """Return whether `token` is a numeric date, or a number with optional grouping and currency."""
    return _FORMATTED_NUMBER.fullmatch(token) is not None


def iterate_lines(text: bytes) -> Iterator[str]:
    """Iterate over the lines of UTF-8 `text` with their terminators, splitting at CR, LF, CRLF."""
    return io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")


def parse_records(lines: Iterable[str], delimiter: str, *, strict: bool = True) -> Iterator[Record]:
    """Parse `lines` as CSV records.

    A `delimiter` of " " matches any run of spaces and tabs. With `strict`, invalid quoting raises
    a `ValueError` that names the line.
    """
    if delimiter == " ":
        lines = (_WHITESPACE_RUN.sub(" ", line.strip()) + "\n" for line in lines)
    csv.field_size_limit(_MAX_FIELD_LENGTH)  # a setting of the process; the default is 131,072
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    first_line = 1
    try:
        for cells in reader:
            last_line = reader.line_num
            yield Record(first_line, last_line, cells)
            first_line = last_line + 1
    except csv.Error as error:
        raise ValueError(
            f"line {first_line} has a misplaced or unclosed quote ({error}): enclose the whole "
            "cell in quotes, and double each quote inside it"
        ) from error


def find_delimiter(line: str, candidates: str = DELIMITERS) -> str | None:
    """Return the first character of `candidates` that occurs in `line`, or None."""
    return next((delimiter for delimiter in candidates if delimiter in line), None)


def detect_numeric_delimiter(lines: Sequence[str]) -> str | None:
    """Detect the delimiter of unquoted numeric `lines`. None means whitespace.

    Only the last line that contains a digit is inspected, because earlier lines can be titles.
    """
    line = next((line for line in reversed(lines) if re.search(r"\d", line)), "").strip()
    delimiter = find_delimiter(line, ";|\t")
    if delimiter is not None:
        return delimiter
    # If whitespace separates the fields, a comma is a decimal separator.
    if "," in line and not _WHITESPACE_BETWEEN_FIELDS.search(line):
        return ","
    return None


def detect_table_delimiter(text: bytes, suffix: str) -> str:
    """Detect the delimiter of a table from its first `HEAD_RECORD_COUNT` lines.

    Parameters
    ----------
    text : bytes
        The file's content in UTF-8.
    suffix : str
        The file name's lowercase suffix, such as ".csv".

    Returns
    -------
    str
        The character that a leading "sep=" line declares, one of `DELIMITERS`, or " " for runs of
        whitespace. For a single column it is a delimiter that does not split the cells.
    """
    head = itertools.islice(iterate_lines(text), HEAD_RECORD_COUNT)
    lines = [line for line in head if line.strip()]
    if not lines:
        return ","
    declaration = _DELIMITER_DECLARATION.match(lines[0])
    if declaration:
        return declaration[1]
    if _is_decimal_comma_column(lines):
        return ";"
    head_text = "".join(lines)
    candidates = [delimiter for delimiter in DELIMITERS if delimiter in head_text]
    if len(candidates) == 1 and candidates[0] in lines[0] and '"' not in lines[0]:
        return candidates[0]
    scores = {delimiter: _score_delimiter(lines, delimiter) for delimiter in candidates}
    if any(scores.values()):
        return max(scores, key=scores.__getitem__)
    return " " if _is_whitespace_delimited(lines, suffix) else ","


def _split_lines(lines: list[str], delimiter: str) -> list[list[str]]:
    """Return the cells of each record, tolerating invalid quoting."""
    return [record.cells for record in parse_records(lines, delimiter, strict=False)]


def _is_decimal_comma_column(lines: list[str]) -> bool:
    """Return whether `lines` are a single column whose only commas are decimal separators."""
    header, *body = lines
    if not body or "," in header:
        return False
    return all(_DECIMAL_COMMA_NUMBER.fullmatch(line.strip()) for line in body)


def _score_delimiter(lines: list[str], delimiter: str) -> float:
    """Score `delimiter` from 0 to 2, by how many records it splits and how consistently.

    The score is 0 unless it splits the first record or the majority of the records.
    """
    field_counts = [len(cells) for cells in _split_lines(lines, delimiter)]
    split_counts = [count for count in field_counts if count > 1]
    splits_majority = len(split_counts) > len(field_counts) / 2
    if not splits_majority and field_counts[0] <= 1:
        return 0.0
    modal_frequency = max(Counter(split_counts).values())
    return (len(split_counts) + modal_frequency) / len(field_counts)


def _is_whitespace_delimited(lines: list[str], suffix: str) -> bool:
    """Return whether splitting at whitespace gives most records the same count of fields."""
    rows = _split_lines(lines, " ")
    field_counts = [len(cells) for cells in rows]
    modal_count, modal_frequency = Counter(field_counts).most_common(1)[0]
    if modal_count <= 1 or modal_count not in field_counts[:3] or modal_frequency < len(rows) / 2:
        return False
    # A .csv or .tsv file without numbers is more likely one column of text that contains spaces.
    if suffix in (".csv", ".tsv") and not any(map(is_formatted_number, rows[-1])):
        return False
    return field_counts[0] > 1 or modal_count > 2
