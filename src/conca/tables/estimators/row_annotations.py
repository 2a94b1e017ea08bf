"""The arguments `sample_weight` and `groups` of `TableModel.fit`."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from conca.tables.schema.column_names import ColumnNames
from conca.tables.schema.columns import IdentifierColumn, IgnoredColumn
from conca.tables.schema.table_schema import TableSchema
from conca.utils.exceptions import ParameterError

#: A column name, or one element per row.
type RowAnnotation = Hashable | ArrayLike

#: An identifier with fewer distinct values is not a default for `groups`.
_MIN_DEFAULT_GROUP_COUNT = 4


class Annotation(NamedTuple):
    """One element per row, and the name of the column that contains them, if any."""

    cells: pd.Series
    name: Hashable | None


class RowAnnotations(NamedTuple):
    """The parsed arguments, with the roles that exclude their columns from the model."""

    weights: np.ndarray
    groups: Annotation | None
    implied_roles: dict[Hashable, str]


def read_annotations(
    frame: pd.DataFrame,
    target: Hashable | None,
    sample_weight: RowAnnotation | None,
    groups: RowAnnotation | None,
) -> RowAnnotations:
    """Validate `sample_weight` and `groups` for the training `frame`."""
    weights = np.ones(len(frame))
    group_labels = None
    implied_roles = {}
    if sample_weight is not None:
        weight_cells, weight_name = _read_annotation("sample_weight", sample_weight, frame, target)
        weights = _parse_weights(weight_cells)
        implied_roles[weight_name] = IgnoredColumn.role
    if groups is not None:
        group_labels = _read_annotation("groups", groups, frame, target)
        implied_roles[group_labels.name] = IdentifierColumn.role
    implied_roles.pop(None, None)
    return RowAnnotations(weights, group_labels, implied_roles)


def _read_annotation(
    parameter: str, annotation: RowAnnotation, frame: pd.DataFrame, target: Hashable | None
) -> Annotation:
    """Read the argument `parameter` from `frame` if it is a name, and else check its length."""
    if np.ndim(annotation) == 0:  # type: ignore[arg-type]
        names = ColumnNames(frame.columns.tolist())
        name = names.resolve_name(annotation)
        if target is not None and np.ndim(target) == 0 and names.find_name(target) == name:  # type: ignore[arg-type]
            raise ParameterError(
                parameter, f"is {name!r}, which is the target: choose another column"
            )
        return Annotation(frame[name], name)
    array = np.asarray(annotation)
    if array.shape != (len(frame),):
        raise ParameterError(
            parameter,
            f"has shape {array.shape}, expected a column name or one element for each of the "
            f"{len(frame):,} rows",
        )
    return Annotation(pd.Series(array), None)


def _parse_weights(cells: pd.Series) -> np.ndarray:
    """Convert `cells` to finite, nonnegative weights, of which at least two are positive."""
    weights = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    is_invalid = ~(np.isfinite(weights) & (weights >= 0))
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        raise ParameterError(
            "sample_weight",
            f"is {cells.iloc[row_index]} at row index {row_index}, expected a finite number of at "
            "least 0",
        )
    if (positive_count := np.count_nonzero(weights)) < 2:
        raise ParameterError(
            "sample_weight", f"is positive in {positive_count} rows, expected at least 2"
        )
    return weights


def to_group_indices(labels: pd.Series) -> np.ndarray:
    """Number the distinct `labels` from 0. Each missing label is a group of its own."""
    indices, unique_labels = pd.factorize(labels)
    is_missing = indices < 0
    indices[is_missing] = len(unique_labels) + np.arange(np.count_nonzero(is_missing))
    return indices


def find_default_groups(schema: TableSchema, frame: pd.DataFrame) -> Annotation:
    """Group by the repeated identifier with the fewest distinct values, or else by row."""
    groups = Annotation(pd.Series(range(len(frame))), None)
    min_group_count = len(frame)
    for name, column in schema.columns.items():
        if isinstance(column, IdentifierColumn):
            group_count = to_group_indices(frame[name]).max() + 1
            if _MIN_DEFAULT_GROUP_COUNT <= group_count < min_group_count:
                groups = Annotation(frame[name], name)
                min_group_count = group_count
    return groups
