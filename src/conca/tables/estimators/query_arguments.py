"""Validation of the arguments of table queries, and their conversion to column indices."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from conca.tables.schema.columns import MultiSelectColumn
from conca.tables.schema.table_schema import ParsedRows, TableSchema
from conca.utils.exceptions import ParameterError


class AdviceColumns(NamedTuple):
    """The columns whose values can be chosen, and the desired outcomes, by column index."""

    choice_indices: list[int]
    outcomes: dict[int, object]


def parse_single_row(
    schema: TableSchema, parameter: str, row: Any, *, requires_exact_levels: bool = False
) -> ParsedRows:
    """Parse the argument `parameter` as one row. None is a row without known cells."""
    if row is None:
        row = {}
    elif isinstance(row, np.ndarray | list) and np.ndim(row) == 1:
        row = np.array([row], object)
    rows = schema.parse_rows(row, requires_exact_levels=requires_exact_levels)
    if len(rows.values) != 1:
        raise ParameterError(parameter, f"has {len(rows.values)} rows, expected one row")
    return rows


def resolve_advice_columns(
    schema: TableSchema, choose: Sequence[Hashable] | str, want: Mapping[Any, Any]
) -> AdviceColumns:
    """Validate the arguments `choose` and `want` of `TableModel.advise`."""
    choice_names = choose if pd.api.types.is_list_like(choose) else [choose]
    choice_indices = list(dict.fromkeys(map(schema.get_column_index, choice_names)))
    if not choice_indices:
        raise ParameterError("choose", f"must name at least one column, got {choose!r}")
    if not isinstance(want, Mapping) or not want:
        raise ParameterError("want", f"must map at least one column to a value, got {want!r}")
    outcomes = {schema.get_column_index(name): outcome for name, outcome in want.items()}
    for index in choice_indices:
        if index in outcomes:
            name = schema.modeled_columns[index].name
            raise ParameterError("choose", f"contains {name!r}, which is part of the outcome")
    for parameter, indices in (("choose", choice_indices), ("want", outcomes)):
        for column in (schema.modeled_columns[index] for index in indices):
            if isinstance(column, MultiSelectColumn):
                raise ParameterError(
                    parameter,
                    f"contains the multi-select column {column.name!r}: fit again with the "
                    "role 'category' for it, or with one column per option",
                )
    return AdviceColumns(choice_indices, outcomes)
