"""The encoding of variables as visible units."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from conca.boltzmann.matrices import Matrix
from conca.utils.numerics import sigmoid

#: Entries of `VisibleUnits.levels` for the variables that are not categorical.
GAUSSIAN = 0
BINARY = 1

_MIN_PROBABILITY = 1e-6  # keeps logits finite
#: A binary unit's value may leave [0, 1] by this much, as rounding errors from rescaling do.
BINARY_RANGE_TOLERANCE = 1e-6
# Heuristic thresholds that tell data in another coding from held-out rows of a min-max scaler.
_MAX_DISTANT_FRACTION = 0.25
_MAX_DISTANT_COUNT = 100

#: The treatment of a binary unit's value outside [0, 1]. "reject" suits training data and `given`.
#: "clip" and "extrapolate" suit held-out rows, and reject only data in another coding.
type RangePolicy = Literal["reject", "clip", "extrapolate"]


class VisibleUnits:
    """The types of a model's variables, and their encoding as visible units.

    A categorical variable with k levels takes the values 0 to k - 1 and is one-hot encoded in k
    units. Any other variable x has one unit with the value (x - location) / scale. NaN is a missing
    value.

    Parameters
    ----------
    levels : array-like of shape (variable_count,)
        `GAUSSIAN`, `BINARY`, or the level count of a categorical variable.
    location, scale : array-like of shape (variable_count,), optional
        The affine map from units to variables. The defaults are 0 and 1.

    Attributes
    ----------
    unit_count : int
        The total number of units.
    sizes, starts : ndarray of shape (variable_count,)
        The unit count and the first unit of each variable.
    variable_indices : ndarray of shape (unit_count,)
        The variable that each unit encodes.
    is_gaussian, is_binary, is_categorical : ndarray of shape (unit_count,)
        Masks of the units of each type.
    is_unscaled_binary : bool
        Whether all variables are 0/1, so that the encoding is the identity.
    """

    def __init__(
        self, levels: ArrayLike, location: ArrayLike | None = None, scale: ArrayLike | None = None
    ) -> None:
        self.levels = np.array(levels, dtype=np.int64)
        shape = self.levels.shape
        self.location = np.zeros(shape) if location is None else np.array(location, np.float64)
        self.scale = np.ones(shape) if scale is None else np.array(scale, np.float64)
        self._validate_arrays()
        self.sizes = np.maximum(self.levels, 1)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.unit_count = int(self.sizes.sum())
        self.variable_indices = np.repeat(np.arange(len(self.levels)), self.sizes)
        unit_levels = self.levels[self.variable_indices]
        self.is_gaussian = unit_levels == GAUSSIAN
        self.is_binary = unit_levels == BINARY
        self.is_categorical = unit_levels > BINARY
        self._level_indices = np.arange(self.unit_count) - self.starts[self.variable_indices]
        self._is_rescaled = bool(self.location.any() or (self.scale != 1).any())
        self.is_unscaled_binary = bool(self.is_binary.all()) and not self._is_rescaled

    def _validate_arrays(self) -> None:
        if (
            self.levels.ndim != 1
            or not self.location.shape == self.scale.shape == self.levels.shape
        ):
            raise ValueError(
                f"levels, location and scale have shapes {self.levels.shape}, "
                f"{self.location.shape} and {self.scale.shape}, expected equal 1-D shapes"
            )
        if (self.levels < 0).any():
            raise ValueError(f"levels contains {self.levels.min()}, expected non-negative integers")
        invalid_locations = self.location[~np.isfinite(self.location)]
        if invalid_locations.size:
            raise ValueError(f"location contains {invalid_locations[0]}, expected finite values")
        invalid_scales = self.scale[~np.isfinite(self.scale) | (self.scale <= 0)]
        if invalid_scales.size:
            raise ValueError(f"scale contains {invalid_scales[0]}, expected finite positive values")

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def gaussian(self) -> np.ndarray:
        """The mask of the Gaussian variables. `is_gaussian` has one entry per unit instead."""
        return self.levels == GAUSSIAN

    @property
    def log_jacobian(self) -> float:
        """The log Jacobian determinant of the map from Gaussian units to their variables."""
        return float(np.log(self.scale[self.gaussian]).sum())

    def select_variables(self, selection: np.ndarray) -> VisibleUnits:
        """Return the units of the variables in `selection`, a mask or an index array."""
        return VisibleUnits(self.levels[selection], self.location[selection], self.scale[selection])

    def compute_coupling_mask(self) -> np.ndarray:
        """Mask the unit pairs that may be coupled: discrete units of different variables."""
        is_discrete = ~self.is_gaussian
        is_other_variable = self.variable_indices[:, None] != self.variable_indices
        return is_other_variable & np.outer(is_discrete, is_discrete)

    def is_encoded(self, values: Matrix) -> bool:
        """Whether `values` has no missing entries and equals its own encoding."""
        entries = values if isinstance(values, np.ndarray) else values.data
        if not self.is_unscaled_binary or values.shape[1:] != (self.unit_count,):
            return False
        if entries.dtype == bool:
            return True
        if entries.dtype.kind not in "iuf":
            return False
        return bool(entries.min(initial=0) >= 0 and entries.max(initial=0) <= 1)

    def encode_variables(
        self, values: ArrayLike, range_policy: RangePolicy = "reject"
    ) -> np.ndarray:
        """Encode rows of variables as new float64 rows of units.

        A binary variable may contain an activation probability.
        """
        scaled = np.array(values, dtype=np.float64, order="C")
        if scaled.ndim != 2 or scaled.shape[1] != len(self):
            raise ValueError(
                f"the input has shape {scaled.shape}, expected rows of {len(self)} variables"
            )
        if self._is_rescaled:
            scaled = (scaled - self.location) / self.scale
        is_invalid = np.isinf(scaled)
        is_binary = self.levels == BINARY
        is_outside = is_binary & ((scaled < 0) | (scaled > 1))
        has_outside_values = is_outside.any()
        if has_outside_values and (range_policy == "reject" or self._has_other_coding(scaled)):
            is_invalid |= is_outside & (abs(scaled - 0.5) > 0.5 + BINARY_RANGE_TOLERANCE)
        if self.is_categorical.any():
            is_no_level = (scaled < 0) | (scaled >= self.levels) | (np.floor(scaled) < scaled)
            is_invalid |= (self.levels > BINARY) & is_no_level
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0]
            raise ValueError(self._format_invalid_value(column, scaled[row, column]))
        if has_outside_values and range_policy != "extrapolate":
            scaled[is_outside] = scaled[is_outside].clip(0, 1)
        if not self.is_categorical.any():
            return scaled
        rows = scaled.take(self.variable_indices, axis=1)
        return np.where(self.is_categorical & ~np.isnan(rows), rows == self._level_indices, rows)

    def _has_other_coding(self, scaled: np.ndarray) -> bool:
        """Whether many nonzero binary values are far outside [0, 1], as for ±1 or 0 to 255."""
        if self.is_gaussian.any():  # in real-valued data, a column may be two-valued by chance
            return False
        values = scaled[:, self.levels == BINARY]
        distant_count = np.count_nonzero((values <= -1) | (values >= 2))
        if distant_count <= _MAX_DISTANT_FRACTION * np.count_nonzero(abs(values) > 0):
            return False
        # A few real-valued rows may all be outliers.
        has_fractions = (np.modf(values)[0] ** 2 > 0).any()
        return bool(distant_count > _MAX_DISTANT_COUNT or not has_fractions)

    def _format_invalid_value(self, variable: int, scaled_value: float) -> str:
        location = self.location[variable]
        scale = self.scale[variable]
        level_count = self.levels[variable]
        prefix = f"variable {variable} has the value {location + scaled_value * scale:g}"
        if level_count == GAUSSIAN:
            return f"{prefix}, expected a finite number: use NaN for a missing value"
        if level_count > BINARY:
            return f"{prefix}, expected an integer level from 0 to {level_count - 1}"
        return (
            f"{prefix}, expected a binary value from {location:g} to {location + scale:g}: "
            "rescale the data to that range, or fit with units='gaussian'"
        )

    def decode_units(self, rows: np.ndarray) -> np.ndarray:
        """Decode rows of units as float64 rows of variables."""
        if self.is_categorical.any():
            level_terms = rows * np.where(self.is_categorical, self._level_indices, 1)
            rows = np.add.reduceat(level_terms, self.starts, axis=1)
        return self.location + self.scale * rows

    def binarize_stochastically(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        """Replace each binary unit's value in (0, 1) by a Bernoulli draw, in place."""
        is_fractional = self.is_binary & (rows > 0) & (rows < 1)
        rows[is_fractional] = rng.random(is_fractional.sum()) < rows[is_fractional]

    def _compute_variable_logsumexp(self, fields: np.ndarray) -> np.ndarray:
        """Compute the logsumexp of `fields` over the units of each variable."""
        maxima = np.maximum.reduceat(fields, self.starts, axis=-1)
        shifted = np.exp(fields - maxima[..., self.variable_indices])
        return maxima + np.log(np.add.reduceat(shifted, self.starts, axis=-1))

    def compute_log_normalizers(self, fields: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """Compute the log normalizer of each variable of a factorized distribution.

        `fields` has shape (..., unit_count), and the result has shape (..., variable_count).
        """
        log_normalizers = self._compute_variable_logsumexp(fields)
        log_normalizers[..., self.levels == BINARY] = np.logaddexp(0, fields[..., self.is_binary])
        variance = 1 / precision[self.is_gaussian]
        gaussian_terms = fields[..., self.is_gaussian] ** 2 * variance + np.log(
            2 * np.pi * variance
        )
        log_normalizers[..., self.gaussian] = gaussian_terms / 2
        return log_normalizers

    def compute_means(self, fields: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """Compute the unit means of the factorized distribution with `fields` and `precision`."""
        means = np.where(self.is_gaussian, fields / np.maximum(precision, 1e-300), sigmoid(fields))
        if self.is_categorical.any():
            log_normalizers = self._compute_variable_logsumexp(fields)[..., self.variable_indices]
            means = np.where(self.is_categorical, np.exp(fields - log_normalizers), means)
        return means

    def compute_fields(self, means: np.ndarray) -> np.ndarray:
        """Invert `compute_means` at precision 1, with probabilities clipped away from 0 and 1."""
        probabilities = np.clip(means, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        log_complements = np.where(self.is_binary, np.log1p(-probabilities), 0.0)
        return np.where(self.is_gaussian, means, np.log(probabilities) - log_complements)

    def sample_units(
        self, fields: np.ndarray, precision: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Sample a float64 row of units from the factorized distribution of each `fields` row."""
        means = self.compute_means(fields, precision)
        rows = (rng.random(fields.shape) < means).astype(np.float64)
        if self.is_categorical.any():
            scores = fields + rng.gumbel(size=fields.shape)
            maxima = np.maximum.reduceat(scores, self.starts, axis=1)[:, self.variable_indices]
            rows = np.where(self.is_categorical, scores == maxima, rows)
        std = precision[self.is_gaussian] ** -0.5
        rows[:, self.is_gaussian] = rng.normal(means[:, self.is_gaussian], std)
        return rows
