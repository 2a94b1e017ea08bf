"""The interfaces of a column type.

A modeled column converts between three representations:

- A *cell* is an element of the user's data frame.
- A *value* is a float64: a number, a date in seconds, or the index of a level. It is NaN for a
  missing cell and infinity for a cell that the column cannot parse.
- A *state* is the index of the active unit in the column's one-hot visible group. An int16 matrix
  of states, with a row per table row, is called `codes`.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from conca.tables.schema.cell_parsing import Cells, convert_dtype
from conca.tables.schema.columns.applicability_rule import ApplicabilityRule
from conca.tables.schema.columns.derivation import Derivation, load_derivation
from conca.tables.schema.missing_codes import MissingCodes
from conca.tables.schema.value_format import ValueFormat

#: The code of a cell that is marginalized out: all units of its visible group are off.
UNKNOWN_STATE = -1

#: Lower bound on a probability before a division or a logarithm.
MIN_PROBABILITY = 1e-300


class ColumnOptions(NamedTuple):
    """The inputs of column construction other than the cells."""

    #: Upper bound on the number of bins, or of levels that have their own state.
    max_state_count: int
    #: The format of the cells, or None if they are labels.
    value_format: ValueFormat | None = None
    is_first_column: bool = False
    is_target: bool = False


class StateBounds(NamedTuple):
    """The minimum and maximum number of each value state, each of shape (value_state_count,)."""

    lower: np.ndarray
    upper: np.ndarray


class PredictionErrors(NamedTuple):
    """The error of the model's predictions, and that of the best constant prediction."""

    model: float
    baseline: float


@dataclass(eq=False, kw_only=True)
class Column(ABC):
    """The metadata that every column type has."""

    #: The name of the type in `roles=`, in `columns_` and in model files.
    role: ClassVar[str]
    #: Whether users can request the role. Other roles are only inferred.
    is_selectable: ClassVar[bool] = True
    #: Whether values are numbers that can be averaged and clipped, as opposed to level indices.
    is_quantitative: ClassVar[bool] = False

    name: Hashable
    #: A description of the inferred type and its parameters, for display.
    note: str
    #: The pandas dtype of the training cells.
    dtype: str
    #: The fraction of training cells that were missing.
    missing_rate: float
    #: Whether missingness depends on other columns, and so is modeled as one extra, last state.
    has_missing_state: bool = False

    @classmethod
    @abstractmethod
    def from_cells(cls, cells: pd.Series, options: ColumnOptions) -> Column:
        """Create the column for training `cells` whose role the user requested.

        The result has another type if the cells require it, such as `EmptyColumn`.
        """

    def to_saved(self) -> dict[str, Any]:
        """Serialize the column under the keys of the model file format."""
        return {
            "name": self.name,
            "role": self.role,
            "note": self.note,
            "dtype": self.dtype,
            "blank_share": self.missing_rate,
            "blank_informs": self.has_missing_state,
            "examples": [],
        }

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        """Deserialize the result of `to_saved`."""
        return cls(**cls._deserialize_fields(saved))

    @classmethod
    def _deserialize_fields(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        """Map file keys to constructor arguments. A subclass adds its own fields."""
        return {
            "name": saved["name"],
            "note": saved["note"],
            "dtype": saved["dtype"],
            "missing_rate": saved["blank_share"],
            "has_missing_state": saved["blank_informs"],
        }


@dataclass(eq=False, kw_only=True)
class UnmodeledColumn(Column):
    """A column without visible units. Queries pass its cells through unchanged."""

    @classmethod
    def from_cells(cls, cells: pd.Series, options: ColumnOptions) -> Column:
        return cls(name=cells.name, dtype=str(cells.dtype), note="as you chose", missing_rate=0.0)

    def generate_placeholders(self, row_count: int, rng: np.random.Generator) -> pd.Series:
        """Generate the cells of `row_count` synthetic rows. By default they are missing."""
        return convert_dtype([None] * row_count, self.dtype)


@dataclass(eq=False, kw_only=True)
class ModeledColumn(Column):
    """A column with a one-hot group of visible units.

    In all methods, `values` and `states` have shape (row_count,), and `probabilities` has shape
    (row_count, value_state_count) with rows that sum to 1.
    """

    #: The adjective for a greater value, in descriptions of weights.
    comparative_adjective: ClassVar[str] = "higher"

    #: The cells that represent a missing value, such as -999.
    missing_codes: MissingCodes | None = None
    #: The conditions under which a cell is blank because the column does not apply to its row.
    applicability_rules: list[ApplicabilityRule] = field(default_factory=list)
    #: Whether a blank cell is a value, as in a checkbox, so that no query can withhold the cell.
    has_blank_value: bool = False
    #: How the values follow from other columns, if the table does not contain this one.
    derivation: Derivation | None = None

    def to_saved(self) -> dict[str, Any]:
        saved = super().to_saved()
        if self.missing_codes is not None:
            saved["missing_codes"] = self.missing_codes.to_saved()
        if self.applicability_rules:
            saved["not_applicable"] = [rule.to_saved() for rule in self.applicability_rules]
        if self.has_blank_value:
            saved["blank_is_value"] = True
        if self.derivation is not None:
            saved["derivation"] = self.derivation.to_saved()
        return saved

    @classmethod
    def _deserialize_fields(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        fields = super()._deserialize_fields(saved)
        if "missing_codes" in saved:
            fields["missing_codes"] = MissingCodes.from_saved(saved["missing_codes"])
        fields["has_blank_value"] = saved.get("blank_is_value", False)
        if "derivation" in saved:
            fields["derivation"] = load_derivation(saved["derivation"])
        rules = [ApplicabilityRule.from_saved(rule) for rule in saved.get("not_applicable", [])]
        return fields | {"applicability_rules": rules}

    @property
    def is_checkbox(self) -> bool:
        """Whether the column has one value, so that a blank means "not checked"."""
        return False

    # States

    @property
    @abstractmethod
    def value_state_count(self) -> int:
        """The number of states, excluding the missing state."""

    @property
    def state_count(self) -> int:
        """The number of states. The missing state, if any, has the index `value_state_count`."""
        return self.value_state_count + 1 if self.has_missing_state else self.value_state_count

    def add_missing_state(self) -> None:
        """Model missing cells as a state, because their occurrence depends on other columns."""
        self.has_missing_state = True
        self.has_blank_value = self.is_checkbox
        self.note += "; being empty tells about the row"

    @property
    @abstractmethod
    def exact_state_mask(self) -> np.ndarray:
        """Whether each value state represents a single value."""

    @property
    @abstractmethod
    def state_positions(self) -> np.ndarray | None:
        """The mean number of each value state, or None if the states have no numeric order."""

    @property
    def is_ordered(self) -> bool:
        """Whether the states represent numbers, so that numeric constraints can apply."""
        return self.state_positions is not None

    @property
    @abstractmethod
    def state_quantiles(self) -> np.ndarray:
        """Evenly spaced quantiles of each value state, one row each. Requires `is_ordered`."""

    @property
    def state_bounds(self) -> StateBounds:
        """The range of numbers in each value state. Requires `is_ordered`."""
        quantiles = self.state_quantiles
        return StateBounds(quantiles[:, 0], quantiles[:, -1])

    @property
    def covering_range(self) -> np.ndarray:
        """A minimum and a maximum that a model file may store. Requires `is_ordered`."""
        lower, upper = self.state_bounds
        return np.array([lower[0], upper[-1]])

    @property
    def is_continuous(self) -> bool:
        """Whether the column has so many values that they can identify a training row."""
        return False

    @property
    def resolution(self) -> float:
        """The step to which the values were rounded, or 0 if they were not rounded."""
        return 0.0

    # Conversions among cells, values and states

    @abstractmethod
    def parse_cells(self, cells: Cells) -> np.ndarray:
        """Convert `cells` to values: NaN where missing and infinity where unparsable."""

    def parse_cells_approximately(self, cells: pd.Series) -> np.ndarray:
        """As `parse_cells`, but replace an unseen value by the nearest seen one, if defined."""
        return self.parse_cells(cells)

    def find_unexpected_cells(self, cells: pd.Series, values: np.ndarray) -> np.ndarray:
        """Mark the `cells` whose `values` are infinite, unless training omitted their kind."""
        return np.isinf(values)

    @abstractmethod
    def parse_number(self, text: str) -> float:
        """Parse `text` on the scale of `state_positions`. The result is non-finite on failure."""

    @abstractmethod
    def encode_values(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` to states, with `UNKNOWN_STATE` for non-finite values."""

    @abstractmethod
    def to_numeric_values(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` to the numbers that they represent, or NaN. Requires `is_ordered`."""

    @abstractmethod
    def to_cells(self, values: np.ndarray) -> pd.Series:
        """Convert `values` to cells with the training dtype. This inverts `parse_cells`."""

    @abstractmethod
    def to_cells_like(self, values: np.ndarray, reference_cells: pd.Series) -> pd.Series:
        """Convert `values` to cells with the dtype and text format of `reference_cells`."""

    def to_predictions(self, values: np.ndarray) -> pd.Series:
        """Convert `values` to the cells that queries return."""
        return self.to_cells(values)

    @abstractmethod
    def to_probability_frame(self, probabilities: np.ndarray, index: pd.Index) -> pd.DataFrame:
        """Label `probabilities` by level or bin, as the result of `predict_proba`."""

    # Statistics of a distribution over the states

    @abstractmethod
    def get_typical_values(self, states: np.ndarray) -> np.ndarray:
        """Return one representative training value for each of `states`."""

    @abstractmethod
    def sample_values(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw one value from the training distribution within each of `states`."""

    @abstractmethod
    def estimate_values(self, probabilities: np.ndarray) -> np.ndarray:
        """Compute point estimates that are valid cell values, for imputation."""

    def predict_values(self, probabilities: np.ndarray) -> np.ndarray:
        """Compute the point estimates of `predict`, which need not be valid cell values."""
        return self.estimate_values(probabilities)

    def estimate_robust_values(self, probabilities: np.ndarray) -> np.ndarray:
        """Compute point estimates that are insensitive to the tails of the distribution."""
        return self.estimate_values(probabilities)

    def compute_quantiles(self, probabilities: np.ndarray, quantile_level: float) -> np.ndarray:
        """Compute the value at `quantile_level` in each row. Requires `is_ordered`."""
        return self.get_typical_values(self._find_quantile_states(probabilities, quantile_level))

    def _find_quantile_states(self, probabilities: np.ndarray, quantile_level: float) -> np.ndarray:
        """Find the first state in each row whose cumulative probability is `quantile_level`."""
        states = np.count_nonzero(probabilities.cumsum(axis=1) < quantile_level, axis=1)
        return np.minimum(states, self.value_state_count - 1)

    @abstractmethod
    def compute_value_fractions(self, values: np.ndarray) -> np.ndarray:
        """Compute P(value | state of the value) for each of the finite `values`."""

    @abstractmethod
    def compute_prediction_errors(
        self, probabilities: np.ndarray, true_values: np.ndarray
    ) -> PredictionErrors:
        """Evaluate the predictions from `probabilities` against the finite `true_values`."""

    # Ranges of values

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Round `values` to multiples of `resolution`."""
        return values

    def is_out_of_range(self, values: np.ndarray) -> np.ndarray:
        """Test whether each of `values` lies outside the range of the training values."""
        return np.zeros(len(values), bool)

    def remove_unseen_codes(self, values: np.ndarray) -> np.ndarray:
        """Make the missing-value codes that training lacked non-finite in `values`."""
        return values

    def compute_outlier_log_odds(self, values: np.ndarray) -> np.ndarray:
        """Compute the anomaly log odds of the finite `values` that their states do not show."""
        return np.zeros(len(values))

    # Text

    @abstractmethod
    def format_values(self, values: np.ndarray) -> list[str]:
        """Format `values` as the training table does."""

    def describe_value(self, value: float) -> str:
        """Format the finite `value` so coarsely that the text does not identify a cell."""
        return self.format_values(np.array([value]))[0]

    def format_state(self, state: int) -> str:
        """Format the typical value of `state`, which may be the missing state."""
        if state == self.value_state_count:
            return "empty"
        return self.format_values(self.get_typical_values(np.array([state])))[0]

    @abstractmethod
    def format_parse_error(self, cell: object) -> str:
        """Format the error message for a `cell` that `parse_cells` maps to infinity."""

    @abstractmethod
    def format_prediction_error(self, error: float) -> str:
        """Format one result of `compute_prediction_errors` with its unit."""
