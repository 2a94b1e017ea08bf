"""The base class of `TableModel` and `TableNeuron`: their schema, and its serialization."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from conca.io.model_file import serialize_random_state
from conca.tables.formats.dialect import Dialect, TableFile
from conca.tables.schema.columns import Column, ModeledColumn, load_column
from conca.tables.schema.frames import as_frame
from conca.tables.schema.levels import to_level
from conca.tables.schema.table_schema import TableSchema
from conca.tables.schema.value_format import format_value
from conca.utils.exceptions import NotFittedError, ParameterError
from conca.utils.params import ParamsMixin
from conca.utils.random import Seed
lazy from conca.tables.schema.schema_inference import SchemaHints, infer_schema, list_codes

#: A column name, which also matches in another letter case or spacing.
type ColumnName = Hashable
#: The requested role of some columns.
type Roles = Mapping[Any, str]
#: The missing-value code, or the list of codes, of some columns.
type MissingValues = Mapping[Any, Any]


@dataclass(frozen=True)
class TableMetadata:
    """What a fitted estimator records about its training table."""

    schema: TableSchema
    #: The index of the target in `schema.modeled_columns`, or None.
    target_index: int | None
    dialect: Dialect
    row_count: int

    @property
    def target_name(self) -> Hashable | None:
        """The name of the target column, or None."""
        if self.target_index is None:
            return None
        return self.schema.modeled_columns[self.target_index].name

    def to_saved(self) -> dict[str, Any]:
        """Serialize the metadata under the keys of the model file format."""
        columns = [*self.schema.columns.values(), *self.schema.derived_columns]
        return {
            "columns": [column.to_saved() for column in columns],
            "target": self.target_name,
            "dialect": self.dialect.to_saved(),
            "n_rows": self.row_count,
        }

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        """Deserialize the result of `to_saved`."""
        schema = TableSchema([load_column(entry) for entry in saved["columns"]])
        target_index = None if saved["target"] is None else schema.get_column_index(saved["target"])
        return cls(schema, target_index, Dialect.from_saved(saved["dialect"]), saved["n_rows"])


def as_table_file(table: Any) -> TableFile:
    """Return `as_frame(table)` with the dialect of a `TableFile`, or else the default dialect."""
    return TableFile(as_frame(table), table.dialect if isinstance(table, TableFile) else Dialect())


def infer_metadata(
    table: TableFile, hints: SchemaHints, target: ColumnName | None
) -> TableMetadata:
    """Infer the schema of the training `table`, and find `target` in it."""
    if pd.api.types.is_list_like(target):
        raise ParameterError(
            "target",
            f"must be a column name, got a {type(target).__name__}: to fit on X and y, use "
            "TableClassifier or TableRegressor",
        )
    schema = infer_schema(
        table.frame, replace(hints, value_formats=table.dialect.styles, target=target)
    )
    target_index = None if target is None else schema.get_column_index(target)
    return TableMetadata(schema, target_index, table.dialect, len(table.frame))


class BaseTableEstimator(ParamsMixin, ABC):
    """An estimator that infers the type of each column of its training table."""

    roles: Roles | None
    missing_values: MissingValues | None
    random_state: Seed

    def __repr__(self) -> str:
        arguments = [
            f"{name}={value!r}" for name, value in self.get_params().items() if value is not None
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"

    @abstractmethod
    def _get_metadata(self) -> TableMetadata:
        """Return the metadata of the training table, or raise `NotFittedError`."""

    def _require_fit[Fit](self, fit: Fit | None) -> Fit:
        """Return `fit`, or raise `NotFittedError` if it is None."""
        if fit is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted: call fit first")
        return fit

    @property
    def _schema_hints(self) -> SchemaHints:
        return SchemaHints(self.roles or {}, self.missing_values or {})

    @property
    def schema(self) -> TableSchema:
        """The typed columns of the training table."""
        return self._get_metadata().schema

    @property
    def columns_(self) -> pd.DataFrame:
        """A row per column, with its `role`, its `empty` fraction and a `note` on its values."""
        columns = self.schema.columns
        rows = [(column.role, column.missing_rate, column.note) for column in columns.values()]
        return pd.DataFrame(rows, index=list(columns), columns=["role", "empty", "note"])

    @property
    def target_(self) -> Hashable | None:
        """The name of the target column, or None."""
        return self._get_metadata().target_name

    @property
    def dialect_(self) -> Dialect:
        """The dialect of the training file, for `open_table` and `write_table`."""
        return self._get_metadata().dialect

    @property
    def n_rows_(self) -> int:
        """The number of training rows."""
        return self._get_metadata().row_count

    def resolve_target_column(self, column: ColumnName | None) -> Column:
        """Return the column named `column`, or the target if `column` is None."""
        name = self.target_ if column is None else column
        if name is None:
            raise ParameterError("column", "is required, because this model has no target")
        return self.schema.get_column(name)

    def spell(self, column: ColumnName, value: Any) -> str:
        """Format a value as the training table does.

        Parameters
        ----------
        column : str or int
            The name of the value's column.
        value : object
            A cell or a prediction.

        Returns
        -------
        str
            For example "1.234,5" or "31/01/2024". A value that the column cannot parse keeps its
            default text.
        """
        typed_column = self.schema.get_column(column)
        if isinstance(typed_column, ModeledColumn):
            values = typed_column.parse_cells([value])
            if math.isfinite(values[0]):
                return typed_column.format_values(values)[0]
        return format_value(value)

    def parse(self, df: Any) -> pd.DataFrame:
        """Convert cells to the numbers on which the model is trained.

        Parameters
        ----------
        df : table
            The rows.

        Returns
        -------
        pandas.DataFrame
            A float column for each modeled column: a number, a date or time in seconds, or the
            code of a level. An absent, missing, coded-missing or unparsable cell is NaN.
        """
        schema = self.schema
        rows = schema.parse_rows(df, unseen_policy="ignore")
        names = [column.name for column in schema.modeled_columns if column.derivation is None]
        values = rows.values[:, : len(names)]
        return pd.DataFrame(np.where(np.isinf(values), np.nan, values), rows.frame.index, names)

    def _serialize_shared_parameters(self) -> dict[str, Any]:
        """Serialize `roles`, `missing_values` and `random_state` under their file keys."""
        saved: dict[str, Any] = {
            # A JSON object would convert integer column names to strings.
            "roles": list((self.roles or {}).items()),
            "random_state": serialize_random_state(self.random_state),
        }
        if self.missing_values:
            saved["missing_values"] = [
                [name, list(map(to_level, list_codes(codes)))]
                for name, codes in self.missing_values.items()
            ]
        return saved

    @staticmethod
    def _deserialize_shared_parameters(saved: Mapping[str, Any]) -> dict[str, Any]:
        """Map the result of `_serialize_shared_parameters` to constructor arguments."""
        return {
            "roles": dict(saved["roles"]) or None,
            "missing_values": dict(saved.get("missing_values", [])) or None,
            "random_state": saved["random_state"],
        }
