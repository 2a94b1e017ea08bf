"""Reading, writing and patching Parquet files."""

import contextlib
import json
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
lazy from pyarrow.parquet import ParquetFile, ParquetWriter

from conca.tables.formats.cell_text import format_cell
from conca.tables.formats.dialect import TableFile
from conca.tables.formats.frame_edits import ColumnEdit, FrameEdits
from conca.tables.formats.size_limits import check_table_size
from conca.tables.formats.sources import ParquetSource
from conca.tables.schema.dtypes import (
    is_nullable_exact,
    patch_array,
    to_native_cells,
    to_value_array,
)

_SIGNATURE = b"PAR1"
_ARROW_SCHEMA_KEY = b"ARROW:schema"
_PANDAS_KEY = b"pandas"
_DEFAULT_COMPRESSION = "SNAPPY"
_WRITER_COMPRESSIONS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}


def is_parquet(content: bytes, suffix: str) -> bool:
    """Return whether `content` is Parquet. A truncated file is recognized by its `suffix`."""
    return content.startswith(_SIGNATURE) and (content.endswith(_SIGNATURE) or suffix == ".parquet")


def read_parquet(content: bytes) -> TableFile:
    """Read a Parquet file, after checking the shape in its metadata against the size limits."""
    with _translate_arrow_errors():
        metadata = ParquetFile(pa.BufferReader(content)).metadata
    check_table_size(metadata.num_rows, metadata.num_columns)
    with _translate_arrow_errors():
        source = _read_source(content)
        field_indices = _find_data_fields(source.table.schema)
        frame = _convert_to_frame(source.table, field_indices)
    return TableFile(frame, places=field_indices, source=source)


@contextlib.contextmanager
def _translate_arrow_errors() -> Iterator[None]:
    """Convert each exception type that Arrow raises on corrupt input to `ValueError`."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise ValueError(f"corrupt Parquet file ({error}): export it again") from error


def _read_source(content: bytes) -> ParquetSource:
    file = ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
    table = file.read()
    has_int96_timestamps = any(column.physical_type == "INT96" for column in file.schema)
    if has_int96_timestamps:
        # As nanoseconds, dates such as 9999-12-31 overflow without an error.
        wide_table = ParquetFile(pa.BufferReader(content), coerce_int96_timestamp_unit="us").read()
        if _has_overflowed_timestamps(table, wide_table):
            table = wide_table
    compression = _DEFAULT_COMPRESSION
    if file.num_row_groups and file.metadata.num_columns:
        compression = file.metadata.row_group(0).column(0).compression
    return ParquetSource(
        table=table,
        metadata=file.metadata.metadata or {},
        compression=_WRITER_COMPRESSIONS.get(compression, compression),
        has_int96_timestamps=has_int96_timestamps,
        has_compliant_lists=not any(".list.item" in column.path for column in file.schema),
    )


def _has_overflowed_timestamps(table: pa.Table, wide_table: pa.Table) -> bool:
    """Return whether `wide_table`, with microseconds, does not fit the nanoseconds of `table`."""
    try:
        wide_table.cast(table.schema)
    except pa.ArrowInvalid:
        return True
    return False


def _find_data_fields(schema: pa.Schema) -> list[int]:
    """Return the indices of the fields that pandas reads as columns, and not as the index."""
    index_names = (schema.pandas_metadata or {}).get("index_columns", [])
    return [index for index, name in enumerate(schema.names) if name not in index_names]


def _convert_to_frame(table: pa.Table, field_indices: list[int]) -> pd.DataFrame:
    """Convert `table` to pandas. Each column whose default dtype is lossy gets an exact one."""
    frame = table.to_pandas(types_mapper=_get_arrow_dtype)
    for position, field_index in enumerate(field_indices):
        column = table.column(field_index)
        if is_nullable_exact(column) and frame.dtypes.iloc[position].kind in "fO":
            frame.isetitem(position, to_native_cells(column).array)
    return frame


def _get_arrow_dtype(arrow_type: pa.DataType) -> pd.ArrowDtype | None:
    """Return the dtype for a type that must stay in Arrow, and None for any other."""
    stays_in_arrow = pa.types.is_nested(arrow_type) or arrow_type == pa.time64("ns")
    return pd.ArrowDtype(arrow_type) if stays_in_arrow else None


def serialize_frame(frame: pd.DataFrame) -> bytes:
    """Return `frame` without its index as Parquet. A column without a type there becomes text."""
    frame = _convert_unsupported_columns(frame).rename(columns=str)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    if any(map(_has_unparsable_dtype, table.schema.types, frame.dtypes, strict=True)):
        table = table.replace_schema_metadata()
    sink = pa.BufferOutputStream()
    with ParquetWriter(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _has_unparsable_dtype(arrow_type: pa.DataType, dtype: object) -> bool:
    """Return whether pandas would fail to read the name of `dtype` from a file's metadata."""
    is_encoded = pa.types.is_dictionary(arrow_type) or isinstance(arrow_type, pa.BaseExtensionType)
    return pa.types.is_nested(arrow_type) or (is_encoded and isinstance(dtype, pd.ArrowDtype))


def _convert_unsupported_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert sparse columns to dense ones, and each column that has no Parquet type to text."""
    converted = frame.copy(deep=False)
    for position, (_, cells) in enumerate(frame.items()):
        if isinstance(cells.dtype, pd.SparseDtype):
            cells = cells.sparse.to_dense()
            converted.isetitem(position, cells)
        if not _has_parquet_type(cells):
            converted.isetitem(position, cells.map(format_cell, na_action="ignore").astype("str"))
    return converted


def _has_parquet_type(cells: pd.Series) -> bool:
    """Return False for mixed types, complex numbers and the intervals of `pandas.cut`."""
    try:
        arrow_type = pa.array(cells if cells.dtype == object else cells.iloc[:0]).type
    except pa.ArrowException, OverflowError:
        return False
    if not pa.types.is_dictionary(arrow_type):
        return True
    return not isinstance(arrow_type.value_type, pa.BaseExtensionType)


def patch_parquet(source: ParquetSource, edits: FrameEdits) -> bytes:
    """Return the file of `source` with `edits`. Its fields and its metadata stay as they are."""
    table = source.table
    for edit in edits.changed_columns:
        table = _patch_column(table, edit)
    for name, cells in _convert_unsupported_columns(edits.added_columns).items():
        table = table.append_column(str(name), pa.array(cells))
    metadata = source.metadata | (table.schema.metadata or {})
    metadata.pop(_ARROW_SCHEMA_KEY, None)  # the writer stores the new schema
    if len(edits.added_columns.columns) > 0 and _PANDAS_KEY in metadata:
        metadata[_PANDAS_KEY] = _allow_text_labels(metadata[_PANDAS_KEY])
        table = table.replace_schema_metadata(
            (table.schema.metadata or {}) | {_PANDAS_KEY: metadata[_PANDAS_KEY]}
        )

    sink = pa.BufferOutputStream()
    with ParquetWriter(
        sink,
        table.schema,
        compression=source.compression,
        use_deprecated_int96_timestamps=source.has_int96_timestamps,
        use_compliant_nested_type=source.has_compliant_lists,
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata)
    return sink.getvalue().to_pybytes()


def _patch_column(table: pa.Table, edit: ColumnEdit) -> pa.Table:
    field = table.field(edit.field_index)
    column = table.column(edit.field_index)
    try:
        new_values = to_value_array(edit.cells)
        if pa.types.is_null(field.type):  # the only type that no value has
            field = field.with_type(new_values.type)
            column = column.cast(new_values.type)
        column = patch_array(column, edit.row_indices, new_values)
    except pa.ArrowException as error:
        raise ValueError(
            f"column {field.name!r} has the Parquet type {field.type}, which cannot hold its new "
            f"cells ({error}): write a text file or a workbook"
        ) from error
    return table.set_column(edit.field_index, field, column)


def _allow_text_labels(pandas_metadata: bytes) -> bytes:
    """Remove a declaration that the column labels are not text, which added names would violate."""
    metadata = json.loads(pandas_metadata)
    levels = metadata.get("column_indexes", [])
    label_types = [level["pandas_type"] for level in levels]
    if label_types in ([], ["unicode"], ["object"], ["string"]):
        return pandas_metadata
    return json.dumps(metadata | {"column_indexes": []}).encode()
