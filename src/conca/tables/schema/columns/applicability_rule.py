"""The condition on another column under which a column does not apply to a row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True, kw_only=True)
class ApplicabilityRule:
    """A column is not applicable where its filter column has certain values.

    The term is from surveys, in which the answer to a filter question skips later questions.
    """

    #: The index of the filter column among the modeled columns.
    filter_index: int
    #: Closed intervals of values of the filter column, in which None is unbounded. If there are
    #: none, the condition is that the filter column is blank: a checkbox, or the column itself.
    intervals: list[tuple[float | None, float | None]]
    #: The condition as text, such as "moved is no".
    description: str

    def is_matched(self, values: np.ndarray) -> np.ndarray:
        """Test the condition in each row of `values`, of shape (row_count, column_count)."""
        filter_values = values[:, self.filter_index]
        if not self.intervals:
            return np.isnan(filter_values)
        is_matched = np.zeros(len(values), bool)
        for lower, upper in self.intervals:
            is_above_lower = filter_values >= (-np.inf if lower is None else lower)
            is_matched |= is_above_lower & (filter_values <= (np.inf if upper is None else upper))
        return is_matched & np.isfinite(filter_values)

    def to_saved(self) -> dict[str, Any]:
        """Serialize the rule under the keys of the model file format."""
        return {
            "filter": self.filter_index,
            "intervals": [list(interval) for interval in self.intervals],
            "description": self.description,
        }

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        """Deserialize the result of `to_saved`."""
        return cls(
            filter_index=saved["filter"],
            intervals=[(lower, upper) for lower, upper in saved["intervals"]],
            description=saved["description"],
        )
