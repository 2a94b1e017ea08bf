"""The contract that every column type must satisfy."""

import json

import numpy as np
import pandas as pd
import pytest

from conca.tables.schema.columns import (
    COLUMN_TYPES,
    UNKNOWN_STATE,
    ColumnOptions,
    ModeledColumn,
    UnmodeledColumn,
    load_column,
)
from conca.tables.schema.role_inference import infer_column

ROW_COUNT = 300


def create_cells(role):
    """Generate training cells that are typical of `role`."""
    rng = np.random.default_rng(0)
    cells_by_role = {
        "category": [f"town {number}" for number in rng.zipf(1.3, ROW_COUNT) % 60],
        "number": rng.lognormal(size=ROW_COUNT).round(2),
        "date": pd.Timestamp("2020-01-01")
        + pd.to_timedelta(rng.integers(900, size=ROW_COUNT), "D"),
        "ordinal": pd.Categorical.from_codes(
            rng.integers(3, size=ROW_COUNT), ["cold", "warm", "hot", "unused"], ordered=True
        ),
        "multi_select": [
            "; ".join(sorted(rng.choice(list("abcdef"), rng.integers(1, 4), replace=False)))
            for _ in range(ROW_COUNT)
        ],
        "time": [
            f"{minute // 60:02}:{minute % 60:02}" for minute in rng.integers(1440, size=ROW_COUNT)
        ],
        "identifier": [f"A{number}" for number in range(ROW_COUNT)],
        "text": [f"note number {number}" for number in range(ROW_COUNT)],
        "ignore": rng.random(ROW_COUNT),
        "constant": ["Italy"] * ROW_COUNT,
        "empty": [None] * ROW_COUNT,
    }
    return pd.Series(cells_by_role[role], name="column")


def create_column(role):
    requested_role = role if COLUMN_TYPES[role].is_selectable else None
    return infer_column(create_cells(role), requested_role, ColumnOptions(max_state_count=250))


def list_roles(base_type):
    return [
        role for role, column_type in COLUMN_TYPES.items() if issubclass(column_type, base_type)
    ]


def serialize_column(column):
    return json.dumps(column.to_saved(), default=np.ndarray.tolist)


@pytest.mark.parametrize("role", COLUMN_TYPES)
def test_serialization_preserves_the_type_and_all_fields(role):
    column = create_column(role)
    restored = load_column(json.loads(serialize_column(column)))
    assert type(restored) is type(column) is COLUMN_TYPES[role]
    assert serialize_column(restored) == serialize_column(column)


@pytest.mark.parametrize("role", list_roles(UnmodeledColumn))
def test_unmodeled_column_generates_one_placeholder_per_row(role):
    assert len(create_column(role).generate_placeholders(7, np.random.default_rng(0))) == 7


@pytest.mark.parametrize("role", list_roles(ModeledColumn))
def test_cells_and_text_convert_to_values_without_loss(role):
    cells = create_cells(role)
    column = create_column(role)
    values = column.parse_cells(cells)
    pd.testing.assert_series_equal(column.to_cells(values), cells, check_names=False)
    np.testing.assert_array_equal(column.parse_cells(column.format_values(values[:9])), values[:9])


@pytest.mark.parametrize("role", list_roles(ModeledColumn))
def test_missing_and_unparsable_cells_have_the_unknown_state(role):
    column = create_column(role)
    values = column.parse_cells([None, "nonsense"])
    np.testing.assert_array_equal(values, [np.nan, np.inf])
    assert column.encode_values(values).tolist() == [UNKNOWN_STATE] * 2
    assert "'nonsense'" in column.format_parse_error("nonsense")


@pytest.mark.parametrize("role", list_roles(ModeledColumn))
def test_values_derived_from_a_state_encode_to_that_state(role):
    column = create_column(role)
    states = np.tile(np.arange(column.value_state_count), 20)
    one_hot = np.eye(column.value_state_count)[states]
    for values in (
        column.get_typical_values(states),
        column.sample_values(states, np.random.default_rng(0)),
        column.estimate_robust_values(one_hot),
    ):
        np.testing.assert_array_equal(column.encode_values(values), states)
        assert not column.is_out_of_range(values).any()
    probability_frame = column.to_probability_frame(one_hot, pd.RangeIndex(len(states)))
    np.testing.assert_allclose(probability_frame.sum(axis=1), 1)
