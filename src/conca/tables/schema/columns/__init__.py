"""Column types: one class per role.

To add a type, subclass `ModeledColumn` or `UnmodeledColumn` and list the class in `COLUMN_TYPES`.
Users can then request its role, and model files can store it. To select it automatically as well,
add its detection rule to `role_inference`.
"""

from collections.abc import Mapping
from typing import Any

from conca.tables.schema.columns.base import (
    UNKNOWN_STATE,
    Column,
    ColumnOptions,
    ModeledColumn,
    UnmodeledColumn,
)
from conca.tables.schema.columns.binned import BinnedColumn
from conca.tables.schema.columns.category import CategoryColumn
from conca.tables.schema.columns.censored import CensoredColumn
from conca.tables.schema.columns.date import DateColumn
from conca.tables.schema.columns.multi_select import MultiSelectColumn
from conca.tables.schema.columns.number import NumberColumn
from conca.tables.schema.columns.ordinal import OrdinalColumn
from conca.tables.schema.columns.time_of_day import TimeColumn
from conca.tables.schema.columns.unmodeled import (
    ConstantColumn,
    EmptyColumn,
    IdentifierColumn,
    IgnoredColumn,
    TextColumn,
)

__all__ = [
    "COLUMN_TYPES",
    "SELECTABLE_ROLES",
    "UNKNOWN_STATE",
    "BinnedColumn",
    "CategoryColumn",
    "CensoredColumn",
    "Column",
    "ColumnOptions",
    "ConstantColumn",
    "DateColumn",
    "EmptyColumn",
    "IdentifierColumn",
    "IgnoredColumn",
    "ModeledColumn",
    "MultiSelectColumn",
    "NumberColumn",
    "OrdinalColumn",
    "TextColumn",
    "TimeColumn",
    "UnmodeledColumn",
    "load_column",
]

#: The class of each role.
COLUMN_TYPES: dict[str, type[Column]] = {
    column_type.role: column_type
    for column_type in (
        CategoryColumn,
        OrdinalColumn,
        MultiSelectColumn,
        NumberColumn,
        DateColumn,
        TimeColumn,
        IdentifierColumn,
        TextColumn,
        IgnoredColumn,
        ConstantColumn,
        EmptyColumn,
    )
}

#: The values that the `roles` parameter accepts.
SELECTABLE_ROLES = tuple(
    role for role, column_type in COLUMN_TYPES.items() if column_type.is_selectable
)


def load_column(saved: Mapping[str, Any]) -> Column:
    """Deserialize the result of `Column.to_saved` as the class of its role."""
    if "substitutes" in saved:  # A censored column has the role "number".
        return CensoredColumn.from_saved(saved)
    return COLUMN_TYPES[saved["role"]].from_saved(saved)
