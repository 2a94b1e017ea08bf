"""Conversion of a column to a dtype that the model reads, and of new cells back to its own."""

import datetime
import decimal
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_TYPE_PROBE_CELL_COUNT = 100


def normalize_cells(cells: pd.Series) -> pd.Series:
    """Convert Arrow-backed `cells` to a NumPy or pandas dtype, and periods to their start times."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        return cells.dt.to_timestamp()
    if not isinstance(cells.dtype, pd.ArrowDtype):
        return cells
    native_cells = to_native_cells(pa.array(cells)).set_axis(cells.index).rename(cells.name)
    return normalize_cells(native_cells)  # an Arrow extension type can hold periods


def to_native_cells(array: pa.Array | pa.ChunkedArray) -> pd.Series:
    """Convert `array` to a NumPy or pandas dtype. Integers and booleans with nulls stay exact."""
    arrow_type = array.type
    if is_nullable_exact(array):
        empty_cells = array[:0].to_pandas().convert_dtypes()
        return array.to_pandas(types_mapper=lambda _: empty_cells.dtype)
    if pa.types.is_time64(arrow_type):  # `datetime.time` has no nanoseconds
        array = array.cast(pa.time64("us"), safe=False)
    elif pa.types.is_float16(arrow_type):
        array = array.cast(pa.float32())
    return array.to_pandas(date_as_object=False)


def is_nullable_exact(array: pa.Array | pa.ChunkedArray) -> bool:
    """Return whether `array` has integers or booleans with nulls, for which NumPy has no dtype."""
    is_exact_type = pa.types.is_integer(array.type) or pa.types.is_boolean(array.type)
    return is_exact_type and array.null_count > 0


def has_nested_dtype(cells: pd.Series) -> bool:
    """Return whether `cells` are Arrow lists, maps or structs, or an extension of such a type."""
    if not isinstance(cells.dtype, pd.ArrowDtype):
        return False
    arrow_type = cells.dtype.pyarrow_dtype
    return pa.types.is_nested(getattr(arrow_type, "storage_type", arrow_type))


def find_changed_rows(old_cells: pd.Series, new_cells: pd.Series) -> np.ndarray:
    """Return the positions at which two columns of equal length differ. Missing cells are equal."""
    has_same_dtype = old_cells.dtype == new_cells.dtype
    is_arrow = isinstance(old_cells.dtype, pd.ArrowDtype)
    if has_same_dtype and is_arrow and pa.array(old_cells).equals(pa.array(new_cells)):
        return np.empty(0, int)
    was_missing = old_cells.isna().to_numpy()
    is_missing = new_cells.isna().to_numpy()
    is_changed = was_missing != is_missing
    has_both = ~was_missing & ~is_missing
    old_values = old_cells.array[has_both]
    new_values = new_cells.array[has_both]
    if has_same_dtype and not is_arrow and old_cells.dtype != object:
        is_changed[has_both] = old_values != new_values
    else:
        pairs = zip(old_values.tolist(), new_values.tolist(), strict=True)
        is_changed[has_both] = [not _is_equal(old, new) for old, new in pairs]
    return np.flatnonzero(is_changed)


def _is_equal(first: object, second: object) -> bool:
    return first is second or np.array_equal(np.array(first, object), np.array(second, object))


def patch_cells(cells: pd.Series, row_indices: np.ndarray, new_cells: pd.Series) -> pd.Series:
    """Copy `cells` with `new_cells` at `row_indices`, rounded to the dtype of `cells`.

    Raises `pyarrow.ArrowException` if that dtype cannot hold `new_cells`.
    """
    dtype = cells.dtype
    if isinstance(dtype, pd.ArrowDtype):
        array = patch_array(pa.array(cells), row_indices, _round_to_type(new_cells, cells))
        return pd.Series(pd.arrays.ArrowExtensionArray(array), cells.index, name=cells.name)
    if pd.api.types.is_object_dtype(dtype):
        new_values = _convert_to_common_type(new_cells, cells)
    elif isinstance(dtype, pd.PeriodDtype):
        new_values = pd.to_datetime(new_cells).dt.to_period(dtype.freq)
    else:
        new_values = to_native_cells(_round_to_type(new_cells, cells)).astype(dtype)
    patched = cells.copy()
    patched.iloc[row_indices] = new_values.array
    return patched


def _round_to_type(new_cells: pd.Series, cells: pd.Series) -> pa.Array:
    """Convert `new_cells` to the nearest values of the Arrow type of `cells`."""
    arrow_type = pa.array(cells.iloc[:0]).type
    values = to_value_array(new_cells)
    if pa.types.is_integer(arrow_type) and pa.types.is_floating(values.type):
        values = pc.round(values)
    if pa.types.is_temporal(arrow_type) and pa.types.is_temporal(values.type):
        return values.cast(arrow_type, safe=False)  # truncates to the unit of `arrow_type`
    return _cast_values(values, arrow_type)


def to_value_array(cells: pd.Series) -> pa.Array:
    """Convert `cells` to one Arrow array without dictionary encoding."""
    values = _to_chunked_array(pa.array(cells)).combine_chunks()
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _cast_values(values: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """Cast `values` to `arrow_type`, or to the value type of a dictionary."""
    return values.cast(arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type)


def patch_array(
    array: pa.Array | pa.ChunkedArray, row_indices: np.ndarray, new_values: pa.Array
) -> pa.ChunkedArray:
    """Copy `array` with `new_values` at `row_indices`, cast to its type.

    Raises `pyarrow.ArrowException` if that type cannot hold `new_values`.
    """
    chunks = _to_chunked_array(array)
    if pa.types.is_string_view(chunks.type):  # `take` has no kernel for this type
        patched = patch_array(chunks.cast(pa.large_string()), row_indices, new_values)
        return patched.cast(chunks.type)
    new_values = _cast_values(new_values, chunks.type)
    if pa.types.is_dictionary(chunks.type):
        return pa.chunked_array(
            [_patch_dictionary(chunks.combine_chunks(), row_indices, new_values)]
        )
    source_indices = np.arange(len(chunks))
    source_indices[row_indices] = len(chunks) + np.arange(len(row_indices))
    return pa.chunked_array([*chunks.chunks, new_values]).take(source_indices)


def _to_chunked_array(array: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _patch_dictionary(
    array: pa.DictionaryArray, row_indices: np.ndarray, new_values: pa.Array
) -> pa.DictionaryArray:
    """Patch the indices of `array`. New levels follow the existing ones, which keep their order."""
    levels = pc.unique(pa.concat_arrays([array.dictionary, new_values.drop_null()]))
    indices = patch_array(array.indices, row_indices, pc.index_in(new_values, levels))
    return pa.DictionaryArray.from_arrays(
        indices.combine_chunks(), levels, ordered=array.type.ordered
    )


def _convert_to_common_type(new_cells: pd.Series, cells: pd.Series) -> pd.Series:
    """Convert `new_cells` to the most frequent Python type among the object `cells`."""
    examples = cells.dropna().iloc[:_TYPE_PROBE_CELL_COUNT].tolist()
    common_type = Counter(map(type, examples)).most_common(1)[0][0]
    example = next(cell for cell in examples if type(cell) is common_type)
    return pd.Series([_convert_like(cell, example) for cell in new_cells.tolist()], dtype=object)


def _convert_like(cell: Any, example: object) -> object:
    """Convert `cell` to the type of `example` if it is a date or a number that has such a form."""
    if isinstance(cell, pd.Timestamp) and isinstance(example, datetime.date):
        if not isinstance(example, datetime.datetime):
            return cell.date()
        if example.tzinfo is not None:
            cell = pd.to_datetime(cell, utc=True).tz_convert(example.tzinfo)
        return cell if isinstance(example, pd.Timestamp) else cell.to_pydatetime(warn=False)
    if type(cell) is type(example) or isinstance(cell, bool) or isinstance(example, bool):
        return cell
    number = pd.to_numeric(cell, errors="coerce") if isinstance(cell, str | int | float) else np.nan
    if pd.isna(number):
        return cell
    if isinstance(example, decimal.Decimal):
        return decimal.Decimal(str(cell))
    if isinstance(example, int) and float(number).is_integer():
        return int(number)
    return float(number) if isinstance(example, int | float) else cell
