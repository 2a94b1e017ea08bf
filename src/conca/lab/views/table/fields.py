"""Modeled columns as the query form presents them: labels, groups of bins and target outcomes."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

import conca

# A categorical column with more levels gets a text field instead of a drop-down list.
_MAX_SELECT_OPTION_COUNT = 250
_NUMERIC_GROUP_COUNT = 6
_OPTION_SEPARATORS = (";", "|", ",")


class Outcome(NamedTuple):
    """An event whose probability a recommendation maximizes."""

    #: The value for the `want` parameter of `TableModel.advise`, such as ">=5".
    condition: str
    #: The field's groups that satisfy `condition`.
    groups: slice


@dataclass(frozen=True)
class Field:
    """A modeled column, with values formatted as in its file.

    The columns of `TableModel.predict_proba` are partitioned into consecutive groups, each shown as
    one bar: a single level, an option of a multi-select column, or a range of numeric bins.

    Attributes
    ----------
    name : hashable
        The column name.
    is_categorical : bool
        False for a numeric or date column.
    group_labels : list of str
        The label of each group.
    group_starts : ndarray of shape (len(group_labels),)
        The index of each group's first column in `predict_proba`.
    outcomes : dict of str to Outcome
        The selectable outcomes, by label. A multi-select column has none.
    example_value : str
        A typical value, for the placeholder of a text field.
    option_separator : str
        The character between the options of a multi-select cell. Empty for other columns.
    """

    name: Hashable
    is_categorical: bool
    group_labels: list[str]
    group_starts: np.ndarray
    outcomes: dict[str, Outcome]
    example_value: str
    option_separator: str = ""

    @property
    def is_multi_select(self) -> bool:
        """Whether a cell lists any number of `group_labels`."""
        return bool(self.option_separator)

    @property
    def has_option_list(self) -> bool:
        """Whether the form shows a drop-down list for this column."""
        return self.is_categorical and len(self.group_labels) <= _MAX_SELECT_OPTION_COUNT

    def split_options(self, text: str) -> list[str]:
        """Return the labels in `text`, of which only a multi-select value can have several."""
        labels = text.split(self.option_separator) if self.is_multi_select else [text]
        return [label for label in labels if label]

    def can_display(self, text: str) -> bool:
        """Return whether the column's control can have the value `text`."""
        return not self.has_option_list or set(self.split_options(text)) <= set(self.group_labels)


def create_field(model: conca.TableModel, cells: pd.Series, role: str) -> Field:
    """Create the field of the training column `cells` from its marginal under `model`."""
    marginal = model.predict_proba({}, cells.name).iloc[0]
    if role == "multi_select":
        return _create_multi_select_field(cells, marginal.index.tolist())
    if role in ("category", "ordinal"):
        return _create_categorical_field(model, cells.name, marginal)
    return _create_numeric_field(model, cells.name, marginal)


def _create_multi_select_field(cells: pd.Series, options: list[str]) -> Field:
    """Take as the separator the most frequent of the candidates that occur in no option."""
    cell_text = "".join(map(str, cells.dropna().unique()))
    option_text = "".join(options)
    candidates = [separator for separator in _OPTION_SEPARATORS if separator not in option_text]
    return Field(
        name=cells.name,
        is_categorical=True,
        group_labels=options,
        group_starts=np.arange(len(options)),
        outcomes={},
        example_value="",
        option_separator=max(candidates, key=cell_text.count),
    )


def _create_categorical_field(
    model: conca.TableModel, name: Hashable, marginal: pd.Series
) -> Field:
    labels = [model.spell(name, level) for level in marginal.index]
    by_frequency = np.argsort(-marginal.to_numpy(), kind="stable")
    outcomes = {
        labels[index]: Outcome(labels[index], slice(index, index + 1))
        for index in np.sort(by_frequency[:_MAX_SELECT_OPTION_COUNT])
    }
    return Field(
        name=name,
        is_categorical=True,
        group_labels=labels,
        group_starts=np.arange(len(labels)),
        outcomes=outcomes,
        example_value=labels[marginal.argmax()],
    )


def _create_numeric_field(model: conca.TableModel, name: Hashable, marginal: pd.Series) -> Field:
    """Merge the bins into groups of approximately equal marginal probability."""
    probabilities = marginal.to_numpy()
    midpoint_quantiles = probabilities.cumsum() - probabilities / 2
    group_indices = (midpoint_quantiles * _NUMERIC_GROUP_COUNT).astype(int)
    _, first_bins = np.unique(group_indices, return_index=True)
    last_bins = np.append(first_bins[1:], len(probabilities)) - 1

    bins = marginal.index
    has_intervals = isinstance(bins, pd.IntervalIndex)  # Otherwise each bin is a single value.
    left_edges = bins.left if has_intervals else bins
    right_edges = bins.right if has_intervals else bins
    lower_bounds = [model.spell(name, value) for value in left_edges[first_bins]]
    upper_bounds = [model.spell(name, value) for value in right_edges[last_bins]]

    outcomes = {}
    for index, bound in enumerate(lower_bounds[1:], start=1):
        outcomes[f"at least {bound}"] = Outcome(f">={bound}", slice(index, None))
    for index, bound in enumerate(upper_bounds[:-1]):
        outcomes[f"at most {bound}"] = Outcome(f"<={bound}", slice(index + 1))
    labels = [
        lower if lower == upper else f"{lower} to {upper}"
        for lower, upper in zip(lower_bounds, upper_bounds, strict=True)
    ]
    return Field(
        name=name,
        is_categorical=False,
        group_labels=labels,
        group_starts=first_bins,
        outcomes=outcomes,
        example_value=lower_bounds[len(lower_bounds) // 2],
    )
