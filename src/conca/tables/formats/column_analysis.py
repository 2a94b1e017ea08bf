"""The first stage of type inference: the formats that fit each column of text by itself."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from conca.runtime.progress import track_items
from conca.tables.formats.cell_bytes import CellBytes
from conca.tables.formats.dialect import Dialect
from conca.tables.formats.formula_escaping import unescape_formulas
from conca.tables.formats.plain_numbers import PlainNumbers, parse_plain_numbers
from conca.tables.schema.date_text import ISO_DATE_PATTERN
from conca.tables.schema.format_inference import (
    ParseCandidate,
    infer_formats,
    may_be_formatted,
)
from conca.tables.schema.value_format import (
    INFINITY_TOKENS,
    NUMERIC_NA_VALUES,
    ValueFormat,
    match_tokens,
)

_MIN_THREADED_ROW_COUNT = 20_000
_NON_FINITE_TOKENS = NUMERIC_NA_VALUES | INFINITY_TOKENS


@dataclass(frozen=True)
class FormatHints:
    """What is known about a file's formats apart from its cells. None means unspecified."""

    decimal: str | None = None
    dayfirst: bool | None = None
    #: The dialect of a related file, which has lower precedence than the file's other columns.
    reference_dialect: Dialect | None = None
    #: Whether the file is known to write missing values as "NA".
    is_na_missing: bool = False
    #: Whether a leading apostrophe escapes a formula, as it does in text files.
    has_escaped_formulas: bool = False

    def get_reference_format(self, column_name: str) -> ValueFormat | None:
        """Return the format that the column has in the related file, if any."""
        return self.reference_dialect.styles.get(column_name) if self.reference_dialect else None


class AnalyzedColumn(NamedTuple):
    """A column of text, with the number or date formats that fit it."""

    name: str
    #: The cell in row `i` is `texts[codes[i]]`. None if it is `texts[i]`.
    codes: np.ndarray | None
    #: Cells, each stripped of whitespace.
    texts: pa.Array
    #: Which of `texts` are in `NUMERIC_NA_VALUES`.
    is_na: np.ndarray
    #: The `values` of each candidate correspond to `value_texts`.
    candidates: list[ParseCandidate]

    @property
    def value_texts(self) -> pa.Array:
        """The `texts` that are not in `NUMERIC_NA_VALUES`."""
        return self.texts.filter(~self.is_na) if self.is_na.any() else self.texts

    @property
    def na_tokens(self) -> list[str]:
        """The distinct `texts` that are in `NUMERIC_NA_VALUES`."""
        indices = np.flatnonzero(self.is_na)
        return self.texts.take(indices).unique().to_pylist() if len(indices) > 0 else []


def analyze_columns(
    text_columns: dict[str, pa.ChunkedArray], hints: FormatHints
) -> dict[str, PlainNumbers | AnalyzedColumn]:
    """Analyze the columns, in parallel if long. `text_columns` is emptied to save memory."""

    def analyze_named_column(name: str) -> PlainNumbers | AnalyzedColumn:
        return _analyze_column(name, text_columns.pop(name).combine_chunks(), hints)

    names = list(text_columns)
    is_long = any(len(cells) >= _MIN_THREADED_ROW_COUNT for cells in text_columns.values())
    executor = ThreadPoolExecutor(pa.cpu_count())
    try:
        results = (executor.map if is_long else map)(analyze_named_column, names)
        with track_items("reading", names) as tracked_names:
            return dict(zip(tracked_names, results, strict=True))
    finally:
        executor.shutdown(cancel_futures=True)


def _analyze_column(
    name: str, cells: pa.Array, hints: FormatHints
) -> PlainNumbers | AnalyzedColumn:
    cell_bytes = CellBytes(cells).strip_whitespace()
    sample = [text for text in cell_bytes.draw_sample() if text not in _NON_FINITE_TOKENS]
    numbers = parse_plain_numbers(cell_bytes, sample)
    if numbers is not None:
        return numbers

    is_text = not may_be_formatted(sample)
    is_iso_date = bool(sample) and ISO_DATE_PATTERN.fullmatch(sample[0]) is not None
    codes = None
    if not is_text and not is_iso_date:  # other formats take longer to parse than to deduplicate
        encoded = cell_bytes.cells.dictionary_encode()
        codes = encoded.indices.to_numpy()
        cell_bytes = CellBytes(encoded.dictionary)
    texts = cell_bytes.cells
    if hints.has_escaped_formulas and (cell_bytes.first == ord("'")).any():
        texts = unescape_formulas(texts)
    column = AnalyzedColumn(name, codes, texts, cell_bytes.find_na_cells(), candidates=[])
    if is_text:
        return column
    value_texts = column.value_texts
    if not is_iso_date and match_tokens(value_texts, INFINITY_TOKENS).any():
        return column._replace(candidates=_infer_formats_with_infinities(value_texts))
    candidates = [
        _apply_reference_century(candidate, value_texts, hints.get_reference_format(name))
        for candidate in infer_formats(value_texts, column_name=name)
    ]
    return column._replace(candidates=candidates)


def _infer_formats_with_infinities(texts: pa.Array) -> list[ParseCandidate]:
    """Return the number formats that fit all `texts` other than `INFINITY_TOKENS`."""
    is_infinite = match_tokens(texts, INFINITY_TOKENS)
    candidates = []
    for value_format, finite_values in infer_formats(texts.filter(~is_infinite)):
        if not value_format.date:
            values = np.empty(len(texts))
            values[~is_infinite] = finite_values
            values[is_infinite] = list(map(float, texts.filter(is_infinite).to_pylist()))
            candidates.append(ParseCandidate(value_format, values))
    return candidates


def _apply_reference_century(
    candidate: ParseCandidate, texts: pa.Array, reference_format: ValueFormat | None
) -> ParseCandidate:
    """Read two-digit years as in the related file, which had more rows to infer a century from."""
    date_format = candidate.value_format.date
    if "%y" not in date_format or reference_format is None or reference_format.date != date_format:
        return candidate
    return ParseCandidate(reference_format, reference_format.parse_texts(texts))
