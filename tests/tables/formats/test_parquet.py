import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.random_tables import create_arrow_columns

import conca


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".xlsx"])
def test_index_column_is_kept_in_every_format(suffix, tmp_path):
    frame = pd.DataFrame({"size": [1.5, None]}, pd.Index(["C1", "C2"], name="customer"))
    frame.to_parquet(tmp_path / "input.parquet")
    table = conca.open_table(tmp_path / "input.parquet")
    conca.rewrite_table(table, table.frame.fillna(2.5), tmp_path / f"output{suffix}")
    output = conca.read_table(tmp_path / f"output{suffix}")
    if suffix != ".parquet":
        output = output.set_index("customer")
    pd.testing.assert_frame_equal(output, frame.fillna(2.5))


def test_column_added_to_integer_labels_is_readable(tmp_path):
    pd.DataFrame([[1, 2]]).to_parquet(tmp_path / "input.parquet")
    table = conca.open_table(tmp_path / "input.parquet")
    conca.rewrite_table(table, table.frame.assign(added=3), tmp_path / "output.parquet")
    assert pd.read_parquet(tmp_path / "output.parquet").to_numpy().tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    "timestamps",
    [pa.array([datetime.datetime(9999, 12, 31)]), pa.array([123_456_789], pa.timestamp("ns"))],
)
def test_int96_timestamps_keep_their_range_and_precision(timestamps, tmp_path):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"moment": timestamps}), tmp_path / "input.parquet", **options)
    table = conca.open_table(tmp_path / "input.parquet")
    conca.rewrite_table(table, table.frame, tmp_path / "output.parquet")
    output = pq.ParquetFile(
        tmp_path / "output.parquet", coerce_int96_timestamp_unit=timestamps.type.unit
    )
    assert output.schema.column(0).physical_type == "INT96"
    assert output.read()["moment"].combine_chunks() == timestamps


def test_value_outside_the_column_type_is_rejected(tmp_path):
    pd.DataFrame({"count": np.int8([1, 2])}).to_parquet(tmp_path / "input.parquet")
    table = conca.open_table(tmp_path / "input.parquet")
    with pytest.raises(ValueError, match="column 'count' has the Parquet type int8"):
        conca.rewrite_table(table, table.frame.assign(count=[1, 2.5]), tmp_path / "output.parquet")


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".xlsx"])
def test_conversion_keeps_large_integers_and_nested_values(suffix, tmp_path):
    source = pa.table(create_arrow_columns(np.random.default_rng(0)))
    conca.write_table(source, tmp_path / "input.parquet")
    assert pq.read_table(tmp_path / "input.parquet").schema.types == source.schema.types
    conca.write_table(conca.read_table(tmp_path / "input.parquet"), tmp_path / f"output{suffix}")
    output = conca.read_table(tmp_path / f"output{suffix}")
    assert list(map(int, output["large_id"].dropna())) == source["large_id"].drop_null().to_pylist()
    expected_lists = source["list"].drop_null().to_pylist()
    actual_lists = [str(cell).replace("null", "None") for cell in output["list"].dropna()]
    assert actual_lists == list(map(str, expected_lists))
