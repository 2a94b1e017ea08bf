"""Seeded random tables over all supported column types, for the tests of lossless output."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa

ROW_COUNT = 60
WORDS = ["plain", "two words", "a,b", 'say "hi"', "Łódź", "line\nbreak", "semi;colon", "東京"]
_START = datetime.datetime(2024, 1, 1)


def create_arrow_columns(rng):
    """Return one array of each type. A tenth of the cells of each are null."""
    counts = rng.integers(0, 1000, ROW_COUNT)
    numbers = rng.normal(50, 10, ROW_COUNT)
    words = rng.choice(WORDS, ROW_COUNT).tolist()
    moments = [_START + datetime.timedelta(seconds=int(count) * 4321) for count in counts]
    values_by_name = {
        "int8": (counts % 100, pa.int8()),
        "uint16": (counts, pa.uint16()),
        "large_id": (1234567890123456789 + np.arange(ROW_COUNT), pa.int64()),
        "large_level": (2**62 + counts % 3, pa.int64()),
        "float32": (numbers.astype(np.float32), pa.float32()),
        "float64": (numbers, pa.float64()),
        "boolean": (counts % 2 == 0, pa.bool_()),
        "string": (words, pa.string()),
        "large_string": (words, pa.large_string()),
        "dictionary": (words, pa.dictionary(pa.int32(), pa.string())),
        "decimal": ([Decimal(int(count)) / 100 for count in counts], pa.decimal128(10, 2)),
        "date": ([moment.date() for moment in moments], pa.date32()),
        "timestamp": (counts * 10**12 + 123_456_789, pa.timestamp("ns")),
        "zoned": (moments, pa.timestamp("ms", "Europe/Rome")),
        "time": ([datetime.time(8 + count % 3) for count in counts], pa.time64("ns")),
        "duration": ([moment - _START for moment in moments], pa.duration("us")),
        "binary": ([bytes([count % 256, 255]) for count in counts], pa.binary()),
        "list": ([[2**60 + int(count), None] for count in counts], pa.list_(pa.int64())),
        "struct": ([{"a": int(count)} for count in counts], pa.struct({"a": pa.int64()})),
        "map": ([[("key", int(count))] for count in counts], pa.map_(pa.string(), pa.int64())),
        "null": ([None] * ROW_COUNT, pa.null()),
    }
    return {
        name: pa.array(values, arrow_type).take(
            pa.array(np.arange(ROW_COUNT), mask=draw_missing_mask(rng))
        )
        for name, (values, arrow_type) in values_by_name.items()
    }


def draw_missing_mask(rng):
    """Return a mask of a tenth of the rows."""
    return rng.permutation(ROW_COUNT) < ROW_COUNT // 10


def create_text_columns(rng):
    """Return columns of cell texts in notations that parsing and formatting would not reproduce."""
    counts = rng.integers(1, 1000, ROW_COUNT).tolist()
    moments = [_START + datetime.timedelta(seconds=count * 4321) for count in counts]
    columns = {
        "group": [f"group {count % 3}" for count in counts],
        "zeros": [f"{count / 100:.4f}" for count in counts],
        "exponent": [f"{count * 17:.3E}" for count in counts],
        "money": [f"${count * 37:,.2f}" for count in counts],
        "code": [f"{count % 5:03}" for count in counts],
        "phone": [f"+39333123{1000 + index}" for index in range(ROW_COUNT)],
        "large_id": [str(1234567890123456789 + index) for index in range(ROW_COUNT)],
        "region": [["NA", "EMEA", "APAC"][count % 3] for count in counts],
        "word": rng.choice(WORDS, ROW_COUNT).tolist(),
        "day": [f"{moment:%d/%m/%y}" for moment in moments],
        "moment": [f"{moment:%Y-%m-%dT%H:%M:%S}.250+02:00" for moment in moments],
    }
    return {
        name: np.where(draw_missing_mask(rng), "", texts).tolist()
        for name, texts in columns.items()
    }


def create_sheet_columns(rng):
    """Return columns of the cell types that a worksheet has, with None for empty cells."""
    counts = rng.integers(1, 1000, ROW_COUNT).tolist()
    moments = [_START + datetime.timedelta(seconds=count * 4321) for count in counts]
    columns = {
        "group": [f"group {count % 3}" for count in counts],
        "integer": counts,
        "float": rng.normal(50, 10, ROW_COUNT).round(3).tolist(),
        "boolean": [count % 2 == 0 for count in counts],
        "date": [datetime.datetime.combine(moment, datetime.time()) for moment in moments],
        "moment": moments,
        "time": [datetime.time(8 + count % 3) for count in counts],
        "duration": [moment - _START for moment in moments],
        "mixed": ["broken", *(count + 0.5 for count in counts[1:])],
        "text_number": [f"{count},5" for count in counts],
        "phone": [f"+39333123{1000 + index}" for index in range(ROW_COUNT)],
        "sku": [f"{10 + index}E{index % 7}" for index in range(ROW_COUNT)],
        "word": rng.choice(WORDS, ROW_COUNT).tolist(),
    }
    return {
        name: np.where(draw_missing_mask(rng), None, np.array(cells, object)).tolist()
        for name, cells in columns.items()
    }
