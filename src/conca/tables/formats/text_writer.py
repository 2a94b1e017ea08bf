"""Writing a frame as delimited text in a dialect."""

import codecs
import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conca.io.files import FilePath, open_output
from conca.runtime.progress import track_items
from conca.tables.formats.cell_formatting import TEXT_TYPE, format_column
from conca.tables.formats.dialect import Dialect
from conca.tables.formats.formula_escaping import escape_formulas
from conca.tables.schema.date_text import format_timestamps
from conca.tables.schema.dtypes import normalize_cells
from conca.tables.schema.value_format import ValueFormat, get_text_offsets, join_texts

_CHUNK_ROW_COUNT = 50_000


def write_delimited(frame: pd.DataFrame, path: FilePath, dialect: Dialect) -> None:
    """Write `frame` as delimited text, formatting one chunk of rows at a time."""
    frame = resolve_date_formats(frame, dialect)
    if len(frame.columns) == 1 and not dialect.blank:
        dialect = replace(dialect, blank="NA")  # readers skip an empty line
    with track_items("writing", range(0, len(frame), _CHUNK_ROW_COUNT)) as chunk_starts:
        write_text(_format_chunks(frame, dialect, chunk_starts), path, dialect)


def write_text(chunks: Iterable[str], path: FilePath, dialect: Dialect) -> None:
    """Write `chunks` to `open_output(path)` in the dialect's encoding."""
    bom = "\ufeff" if dialect.byte_order_mark else ""
    try:
        with open_output(path) as file:
            file.writelines(codecs.iterencode(itertools.chain([bom], chunks), dialect.encoding))
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise ValueError(
            f"cannot write {path}: the table's encoding {dialect.encoding} cannot represent "
            f"{character!r}: use the suffix .xlsx or .parquet"
        ) from error


def resolve_date_formats(frame: pd.DataFrame, dialect: Dialect) -> pd.DataFrame:
    """Convert each datetime column to ISO 8601 text, unless its format in `dialect` suffices."""
    resolved = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "M":
            cells = normalize_cells(frame.iloc[:, position])
            if not _is_sufficient_format(dialect.styles.get(str(cells.name)), cells):
                resolved.isetitem(position, format_timestamps(cells))
    return resolved


def _is_sufficient_format(value_format: ValueFormat | None, dates: pd.Series) -> bool:
    """Return whether `value_format` has the offset and the time fields that `dates` need."""
    if value_format is None or not value_format.date:
        return False
    if dates.dt.tz is not None and not value_format.utc_offset:
        return False
    resolution = pd.Timedelta(days=1)
    if "%S" in value_format.date or value_format.date == "ISO8601":
        resolution = pd.Timedelta(10 ** max(3, 9 - value_format.fraction_digit_count), "ns")
    elif "%M" in value_format.date:
        resolution = pd.Timedelta(minutes=1)
    local_dates = dates.dropna().dt.tz_localize(None)
    return bool((local_dates.dt.floor(resolution) == local_dates).all())


def format_header(names: Iterable[object], dialect: Dialect) -> list[str]:
    """Return the header field of each column name."""
    return _quote_texts(pa.array(map(str, names), TEXT_TYPE), dialect).to_pylist()


def format_fields(cells: pd.Series, dialect: Dialect) -> pa.Array:
    """Return the field of each cell: formatted, escaped and quoted as `dialect` requires."""
    texts = format_column(cells, dialect)
    is_numeric = cells.dtype.kind in "iuf"
    fields = _quote_where_required(texts, dialect) if is_numeric else _quote_texts(texts, dialect)
    # Whitespace delimiters cannot represent an empty field.
    na_token = dialect.blank or ("NA" if dialect.separator == " " else "")
    if na_token or dialect.quoted:
        is_empty = np.diff(get_text_offsets(texts)) == 0
        fields = pc.if_else(is_empty, pa.scalar(na_token, TEXT_TYPE), fields)
    return fields


def _quote_texts(texts: pa.Array, dialect: Dialect) -> pa.Array:
    """Return the fields of cells that are not numbers."""
    texts = escape_formulas(texts)
    return _add_quotes(texts) if dialect.quoted else _quote_where_required(texts, dialect)


def _quote_where_required(texts: pa.Array, dialect: Dialect) -> pa.Array:
    """Quote each of `texts` that contains the delimiter, a quote or a line terminator."""
    content = join_texts(texts)
    tokens = [token for token in (dialect.separator, '"', "\n", "\r") if token.encode() in content]
    if not tokens:
        return texts
    needs_quotes = functools.reduce(pc.or_, (pc.match_substring(texts, token) for token in tokens))
    return pc.if_else(needs_quotes, _add_quotes(texts), texts)


def _add_quotes(texts: pa.Array) -> pa.Array:
    return _join_elements(["", pc.replace_substring(texts, '"', '""'), ""], '"')


def _join_elements(parts: list[pa.Array | str], separator: str) -> pa.Array:
    """Join the elements of `parts` that have the same index. A `str` part applies to each index."""
    operands = [
        pa.scalar(part, TEXT_TYPE) if isinstance(part, str) else part
        for part in (*parts, separator)
    ]
    return pc.binary_join_element_wise(*operands)


def _format_chunks(
    frame: pd.DataFrame, dialect: Dialect, chunk_starts: Iterable[int]
) -> Iterator[str]:
    """Yield the header line, then the lines of the chunk at each row index in `chunk_starts`."""
    if dialect.header:
        yield dialect.separator.join(format_header(frame.columns, dialect)) + dialect.newline
    if len(frame.columns) == 0:
        return
    for start in chunk_starts:
        chunk = frame.iloc[start : start + _CHUNK_ROW_COUNT]
        columns = [format_fields(cells, dialect) for _, cells in chunk.items()]
        columns[-1] = _join_elements([columns[-1], ""], dialect.newline)
        yield join_texts(_join_elements(columns, dialect.separator)).decode()
