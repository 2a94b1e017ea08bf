"""The unquoted text of a column's cells, in the value formats of a dialect."""

import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conca.tables.formats.cell_text import deduplicate_cells, format_cell, widen_floats
from conca.tables.formats.dialect import Dialect
from conca.tables.schema.date_text import format_dates, format_timestamps
from conca.tables.schema.dtypes import normalize_cells
from conca.tables.schema.value_format import FLOAT64_DIGITS, ValueFormat

#: The type of all formatted text, whose offsets cannot overflow.
TEXT_TYPE = pa.large_string()

# Between these magnitudes, Arrow and Python both format a float without an exponent.
_MIN_POSITIONAL_MAGNITUDE = 1e-4
_MAX_POSITIONAL_MAGNITUDE = 1e10


def format_column(cells: pd.Series, dialect: Dialect) -> pa.Array:
    """Return the text of each cell as `TEXT_TYPE`. The text of a missing cell is empty."""
    value_format = dialect.styles.get(str(cells.name)) or ValueFormat(decimal=dialect.decimal)
    dtype = cells.dtype
    has_plain_format = value_format == ValueFormat(decimal=value_format.decimal)
    is_plain = has_plain_format and not isinstance(dtype, pd.SparseDtype)
    if isinstance(dtype, pd.StringDtype) or (is_plain and dtype.kind in "iu"):
        texts = pa.array(cells.array).cast(TEXT_TYPE)
    elif is_plain and dtype.kind == "f" and dtype.itemsize == np.dtype(np.float64).itemsize:
        texts = _format_plain_floats(cells.to_numpy(np.float64, na_value=np.nan), value_format)
    else:
        codes, unique_cells = deduplicate_cells(cells)
        formatted = _format_values(unique_cells, value_format, dialect)
        texts = pa.array(formatted, TEXT_TYPE).take(pa.array(codes, mask=codes < 0))
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.combine_chunks()
    return texts.fill_null("") if texts.null_count else texts


def _format_plain_floats(values: np.ndarray, value_format: ValueFormat) -> pa.Array:
    """Format `values` as `value_format.format_values` does, for a format without affixes."""
    # Adding 0.0 converts -0.0 to 0.0.
    texts = pa.array(values + 0.0, from_pandas=True).cast(TEXT_TYPE)
    if value_format.decimal != ".":
        texts = pc.replace_substring(texts, ".", value_format.decimal)
    magnitudes = np.abs(values)
    is_tiny = (magnitudes > 0) & (magnitudes < _MIN_POSITIONAL_MAGNITUDE)
    is_extreme = is_tiny | (magnitudes >= _MAX_POSITIONAL_MAGNITUDE)
    if not is_extreme.any():
        return texts
    extreme_texts = value_format.format_values(values[is_extreme], FLOAT64_DIGITS)
    return pc.replace_with_mask(texts, is_extreme, pa.array(extreme_texts, TEXT_TYPE))


def _format_values(cells: pd.Series, value_format: ValueFormat, dialect: Dialect) -> list[str]:
    """Format `cells`, none of which is missing."""
    kind = cells.dtype.kind
    if kind == "M":
        return _format_date_cells(normalize_cells(cells), value_format)
    if kind == "f":
        return value_format.format_values(widen_floats(cells).to_numpy(float), FLOAT64_DIGITS)
    if kind in "iu":
        return value_format.format_integers(cells.tolist())
    return [_format_object(cell, dialect) for cell in cells.tolist()]


def _format_date_cells(cells: pd.Series, value_format: ValueFormat) -> list[str]:
    """Format datetime `cells`, in ISO 8601 unless `value_format` is a date format."""
    if not value_format.date:
        return format_timestamps(cells).tolist()
    # `format_values` takes float64 seconds, which lose the microseconds of distant dates.
    dates = pd.to_datetime(cells, utc=True).dt.tz_localize(None)
    return format_dates(
        dates.to_numpy("datetime64[us]"),
        value_format.date,
        value_format.fraction_digit_count,
        value_format.utc_offset,
    )


def _format_object(cell: object, dialect: Dialect) -> str:
    if isinstance(cell, str):
        return cell
    text = format_cell(cell)
    return text.replace(".", dialect.decimal) if isinstance(cell, float | decimal.Decimal) else text
