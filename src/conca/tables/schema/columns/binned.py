"""The base class of the column types whose states are bins of a number line."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from conca.tables.schema.binning import (
    ValueCounts,
    count_values,
    create_bins,
    find_step,
    round_to_step,
)
from conca.tables.schema.cell_parsing import (
    TYPE_PROBE_CELL_COUNT,
    Cells,
    convert_dtype,
    detect_cell_format,
    has_text_cells,
    parse_numeric_cells,
)
from conca.tables.schema.columns.base import (
    MIN_PROBABILITY,
    UNKNOWN_STATE,
    Column,
    ColumnOptions,
    ModeledColumn,
    PredictionErrors,
)
from conca.tables.schema.columns.category import CategoryColumn
from conca.tables.schema.missing_codes import MIN_RARE_CODE_GAP
from conca.tables.schema.value_format import SECONDS_PER_DAY, ValueFormat
lazy from conca.tables.schema.value_summary import ValueSummary, summarize_values

# Significant digits of formatted values that are, and are not, multiples of a step.
_ROUNDED_DIGIT_COUNT = 15
_UNROUNDED_DIGIT_COUNT = 6

# A note names the mode if it has at least this count and this fraction of the values.
_MIN_NOTED_MODE_COUNT = 10
_MIN_NOTED_MODE_FRACTION = 0.25


@dataclass(frozen=True)
class OutlierScoreConfig:
    """Log odds `weight × log1p(slope × distance / width)` for a value outside the inlier range.

    `width` is the width of that range. Both constants are heuristic.
    """

    weight: float = 4
    slope: float = 5


OUTLIER_SCORE = OutlierScoreConfig()


@dataclass(eq=False, kw_only=True)
class BinnedColumn(ModeledColumn):
    """One state per bin of numbers. A frequent value has its own bin."""

    is_quantitative = True
    #: Whether the type's cells are written in a date format.
    has_date_format: ClassVar[bool]

    #: Shape (bin_count, quantile_count): evenly spaced order statistics of each bin, from its
    #: minimum to its maximum.
    bin_quantiles: np.ndarray
    #: The mean of each bin, with outliers clipped to `inlier_range`.
    bin_means: np.ndarray
    #: Whether each bin is sampled by interpolation, as opposed to a few recurring values.
    continuous_bin_mask: np.ndarray
    #: The minimum and maximum training value, excluding outliers, rounded outward.
    inlier_range: np.ndarray
    #: A coarse range that also covers the training outliers that no bin stores, if there are any.
    outlier_range: np.ndarray | None = None
    #: The largest round number that divides all values, or 0 if there is none.
    step: float
    value_format: ValueFormat
    #: Whether the training cells were strings.
    is_text_encoded: bool
    #: Whether queries are searched for codes that training lacked. Format 1 models do not.
    detects_unseen_codes: bool = False

    def __post_init__(self) -> None:
        lengths = (len(self.bin_quantiles), len(self.bin_means), len(self.continuous_bin_mask))
        if len(set(lengths)) > 1:
            raise ValueError(
                f"the bin quantiles, means and continuity flags of column {self.name!r} have "
                f"lengths {lengths}, expected equal lengths"
            )
        if self.bin_quantiles.ndim != 2 or self.inlier_range.shape != (2,):
            raise ValueError(
                f"column {self.name!r} has quantiles of shape {self.bin_quantiles.shape} and an "
                f"inlier range of shape {self.inlier_range.shape}, expected a matrix and (2,)"
            )

    @classmethod
    def from_cells(cls, cells: pd.Series, options: ColumnOptions) -> Column:
        value_format = options.value_format
        if value_format is None or bool(value_format.date) != cls.has_date_format:
            value_format = detect_cell_format(cells, expects_dates=cls.has_date_format)
        if value_format is None:
            raise ValueError(
                f"column {cells.name!r} cannot have the role {cls.role!r}, because its cells do "
                f"not parse as {cls.role}s: choose another role"
            )
        value_counts = count_values(parse_numeric_cells(cells, value_format))
        if value_counts.total_count == 0:
            return CategoryColumn.from_cells(cells, options)
        return cls.from_values(cells, value_counts, value_format, options)

    @classmethod
    def from_values(
        cls,
        cells: pd.Series,
        value_counts: ValueCounts,
        value_format: ValueFormat,
        options: ColumnOptions,
        measured_values: np.ndarray | None = None,
    ) -> Self:
        """Create the column for training `cells` with `value_counts` in `value_format`.

        The step is that of `measured_values`, which by default are all values.
        """
        if measured_values is None:
            measured_values = value_counts.values
        step = find_step(measured_values, SECONDS_PER_DAY if value_format.date else None)
        public_values = np.setdiff1d(value_counts.values, measured_values, assume_unique=True)
        summary = summarize_values(value_counts, step, public_values)
        bins = create_bins(summary.value_counts, summary.inlier_range, options.max_state_count)
        is_text_encoded = cells.dtype.kind == "O" and any(
            isinstance(cell, str) for cell in cells.dropna()[:TYPE_PROBE_CELL_COUNT]
        )
        return cls(
            name=cells.name,
            dtype=str(cells.dtype),
            note=_describe_values(value_counts, summary, value_format, step),
            missing_rate=1 - value_counts.total_count / len(cells),
            bin_quantiles=bins.quantiles,
            bin_means=bins.means,
            continuous_bin_mask=bins.continuous_mask,
            inlier_range=summary.inlier_range,
            outlier_range=summary.outlier_range,
            step=step,
            value_format=value_format,
            is_text_encoded=is_text_encoded,
        )

    def to_saved(self) -> dict[str, Any]:
        saved = super().to_saved() | {
            "quantiles": self.bin_quantiles,
            "means": self.bin_means,
            "smooth": self.continuous_bin_mask,
            "usual": self.inlier_range,
            "step": self.step,
            "style": self.value_format.to_saved(),
            "spelled": self.is_text_encoded,
        }
        if self.outlier_range is not None:
            saved["outlier_range"] = self.outlier_range
        if self.detects_unseen_codes:
            saved["detects_unseen_codes"] = True
        return saved

    @classmethod
    def _deserialize_fields(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        outlier_range = saved.get("outlier_range")
        return super()._deserialize_fields(saved) | {
            "outlier_range": None if outlier_range is None else np.array(outlier_range),
            "bin_quantiles": np.array(saved["quantiles"]),
            "bin_means": np.array(saved["means"]),
            "continuous_bin_mask": np.array(saved["smooth"]),
            "inlier_range": np.array(saved["usual"]),
            "step": saved["step"],
            "value_format": ValueFormat.from_saved(saved["style"]),
            "is_text_encoded": saved["spelled"],
            "detects_unseen_codes": saved.get("detects_unseen_codes", False),
        }

    # States

    @property
    def value_state_count(self) -> int:
        return len(self.bin_means)

    @property
    def exact_state_mask(self) -> np.ndarray:
        lower, upper = self.state_bounds
        return lower == upper

    @property
    def state_positions(self) -> np.ndarray:
        return self.bin_means

    @property
    def state_quantiles(self) -> np.ndarray:
        return self.bin_quantiles

    @property
    def covering_range(self) -> np.ndarray:
        bounds = np.append(self._stored_range, self.inlier_range)
        return np.array([bounds.min(), bounds.max()])

    @property
    def is_continuous(self) -> bool:
        return bool(self.continuous_bin_mask.any() or not self.exact_state_mask.all())

    @property
    def resolution(self) -> float:
        return self.step

    # Conversions among cells, values and states

    def parse_cells(self, cells: Cells) -> np.ndarray:
        return parse_numeric_cells(cells, self.value_format)

    def parse_number(self, text: str) -> float:
        return self.parse_cells([text])[0]

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        lower, upper = self.state_bounds
        bin_edges = upper[:-1] / 2 + lower[1:] / 2
        return np.where(np.isfinite(values), bin_edges.searchsorted(values), UNKNOWN_STATE)

    def to_numeric_values(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(values), values, np.nan)

    def to_cells(self, values: np.ndarray) -> pd.Series:
        return self._convert_values(values, self.dtype)

    def to_cells_like(self, values: np.ndarray, reference_cells: pd.Series) -> pd.Series:
        dtype = "str" if has_text_cells(reference_cells) else str(reference_cells.dtype)
        return self._convert_values(values, dtype)

    def to_predictions(self, values: np.ndarray) -> pd.Series:
        """Convert `values` to numbers, dates or durations, even if the training cells were text."""
        if self.dtype.startswith(("datetime", "timedelta")):
            return self.to_cells(values)
        return self._convert_values(values, "datetime64[us]" if self.has_date_format else "float64")

    def _convert_values(self, values: np.ndarray, dtype: str) -> pd.Series:
        """Convert `values`, with NaN for missing ones, to cells of `dtype`."""
        is_string_dtype = dtype.startswith(("str", "large_string"))
        if is_string_dtype or (dtype == "object" and self.is_text_encoded):
            texts = self.value_format.format_values(values)
            return convert_dtype([text or None for text in texts], dtype)
        if dtype.startswith("timedelta"):
            return pd.Series(pd.to_timedelta(values, "s")).astype(dtype)
        return self._convert_to_native_cells(values, dtype)

    @abstractmethod
    def _convert_to_native_cells(self, values: np.ndarray, dtype: str) -> pd.Series:
        """Convert `values` to cells of a `dtype` that is neither text nor a duration."""

    def to_probability_frame(self, probabilities: np.ndarray, index: pd.Index) -> pd.DataFrame:
        lower, upper = map(self.to_predictions, self.state_bounds)
        if self.exact_state_mask.all():
            return pd.DataFrame(probabilities, index, lower)
        intervals = pd.IntervalIndex.from_arrays(lower, upper, closed="both")
        return pd.DataFrame(probabilities, index, intervals)

    # Statistics of a distribution over the states

    def get_typical_values(self, states: np.ndarray) -> np.ndarray:
        """Return the median of each bin in `states`."""
        return self.bin_quantiles[states, self.bin_quantiles.shape[1] // 2]

    def sample_values(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.interpolate_bins(states, rng.random(len(states)))

    def interpolate_bins(self, states: np.ndarray, quantile_levels: np.ndarray) -> np.ndarray:
        """Evaluate the quantile function of each bin in `states` at its level in [0, 1]."""
        last_rank = self.bin_quantiles.shape[1] - 1
        ranks = quantile_levels * last_rank
        ranks = np.where(self.continuous_bin_mask[states], ranks, np.round(ranks))
        lower_ranks = np.minimum(ranks.astype(int), last_rank - 1)
        lower = self.bin_quantiles[states, lower_ranks]
        upper = self.bin_quantiles[states, lower_ranks + 1]
        interpolated = lower + (ranks - lower_ranks) * (upper - lower)
        return np.clip(self.round_values(interpolated), lower, upper)

    def estimate_values(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the mean of each row, clipped to the training range and rounded to `step`."""
        lower, upper = self.state_bounds
        return self.round_values(np.clip(probabilities @ self.bin_means, lower[0], upper[-1]))

    def estimate_robust_values(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the median of each row."""
        return self.compute_quantiles(probabilities, 0.5)

    def compute_quantiles(self, probabilities: np.ndarray, quantile_level: float) -> np.ndarray:
        states = self._find_quantile_states(probabilities, quantile_level)
        row_indices = np.arange(len(states))
        excess_mass = probabilities.cumsum(axis=1)[row_indices, states] - quantile_level
        bin_mass = np.maximum(probabilities[row_indices, states], MIN_PROBABILITY)
        return self.interpolate_bins(states, np.clip(1 - excess_mass / bin_mass, 0, 1))

    def compute_value_fractions(self, values: np.ndarray) -> np.ndarray:
        quantiles = self.bin_quantiles[self.encode_values(values)]
        return np.mean(quantiles == values[:, None], axis=1)

    def compute_prediction_errors(
        self, probabilities: np.ndarray, true_values: np.ndarray
    ) -> PredictionErrors:
        """Compute the root mean squared errors of the model and of the mean, without outliers."""
        true_values = np.clip(true_values, *self.inlier_range)
        scale = np.abs(self.inlier_range).max() or 1  # Prevents overflow of the squares.

        def compute_rmse(predictions: np.ndarray) -> float:
            return float(scale * np.sqrt(np.mean(((predictions - true_values) / scale) ** 2)))

        return PredictionErrors(
            model=compute_rmse(probabilities @ self.bin_means),
            baseline=compute_rmse(true_values.mean()),
        )

    # Ranges of values

    def round_values(self, values: np.ndarray) -> np.ndarray:
        return round_to_step(values, self.step)

    def is_out_of_range(self, values: np.ndarray) -> np.ndarray:
        lower, upper = self._stored_range if self.outlier_range is None else self.outlier_range
        return (values < lower) | (values > upper)

    @property
    def _stored_range(self) -> np.ndarray:
        """The minimum of the first bin and the maximum of the last."""
        return self.bin_quantiles[[0, -1], [0, -1]]

    def _find_remote_values(self, values: np.ndarray) -> np.ndarray:
        """Mark the finite `values` that are far enough from the training range to be codes."""
        lower, upper = self._stored_range.tolist()
        margin = MIN_RARE_CODE_GAP * (upper - lower)
        is_remote = (values < lower - margin) | (values > upper + margin)
        return is_remote & np.isfinite(values)

    def compute_outlier_log_odds(self, values: np.ndarray) -> np.ndarray:
        """Score the distance from `inlier_range`, which the two outermost bins do not encode."""
        lower, upper = self.inlier_range
        distances = np.maximum(np.maximum(lower - values, values - upper), 0)
        width = (upper - lower) or 1
        return OUTLIER_SCORE.weight * np.log1p(OUTLIER_SCORE.slope * distances / width)

    # Text

    def format_values(self, values: np.ndarray) -> list[str]:
        return _format_values(np.asarray(values, float), self.value_format, self.step)

    def describe_value(self, value: float) -> str:
        """Approximate `value`. An extreme one is described only by the bound that it exceeds."""
        lower, upper = self._stored_range
        if lower <= value <= upper:
            return self._approximate_value(value)
        relation = "less" if value < lower else "more"
        if self.has_date_format:
            relation = "earlier" if value < lower else "later"
        [bound] = self.format_values(np.clip([value], lower, upper))
        return f"{relation} than {bound}"

    def _approximate_value(self, value: float) -> str:
        """Round `value` to two significant digits."""
        return f"about {self.value_format.format_values(np.array([value]), 2)[0]}"

    def format_parse_error(self, cell: object) -> str:
        example = self.format_state(self.value_state_count // 2)
        return f"column {self.name!r} contains {cell!r}, expected a {self.role} such as {example}"

    def format_prediction_error(self, error: float) -> str:
        rounded_error = float(f"{error:.3g}")
        return f"±{rounded_error:,.12g}"


def _format_values(values: np.ndarray, value_format: ValueFormat, step: float) -> list[str]:
    """Format `values` in full if they are multiples of `step`, and abbreviated if `step` is 0."""
    digit_count = _ROUNDED_DIGIT_COUNT if step else _UNROUNDED_DIGIT_COUNT
    return value_format.format_values(values, digit_count)


def _describe_values(
    value_counts: ValueCounts, summary: ValueSummary, value_format: ValueFormat, step: float
) -> str:
    """Describe the range in `summary`, and the mode of `value_counts` if it is frequent."""
    values, counts = value_counts
    bounds = summary.value_counts.values[[0, -1]]
    minimum, maximum = _format_values(bounds, value_format, step)
    description = f"{minimum} to {maximum}"
    if not np.array_equal(bounds, values[[0, -1]]):
        description = f"about {description}"
    if summary.omitted_count > 0:
        description += f"; outliers not stored: {summary.omitted_count:,}"
    total_count = value_counts.total_count
    if counts.max() >= max(_MIN_NOTED_MODE_COUNT, _MIN_NOTED_MODE_FRACTION * total_count):
        [mode] = value_format.format_values(values[[counts.argmax()]])
        description += f"; {counts.max() / total_count:.0%} are {mode}"
    return description
