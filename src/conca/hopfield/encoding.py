"""Conversion between the caller's arrays and the flat rows that networks operate on.

Rows of a binary network are int8 spins, with 0 for an unknown cell. Rows of a continuous network
are floats.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from conca.inference.conditioning import parse_given

type Patterns = ArrayLike | Mapping[Any, ArrayLike]

MAX_MAGNITUDE = 1e100
# Values whose maximum lies between 1 and this are treated as categories, not as gray levels.
_MIN_GRAYSCALE_MAXIMUM = 16
# Below this magnitude, and above its reciprocal, sums of squares are representable in float32.
_MAX_FLOAT32_MAGNITUDE = 1e12


class BinaryLevels(NamedTuple):
    """The caller's values for the spins -1 and +1."""

    off: float
    on: float

    @property
    def midpoint(self) -> float:
        return (self.off + self.on) / 2


_SPIN_LEVELS = BinaryLevels(-1, 1)
_UNIT_LEVELS = BinaryLevels(0, 1)
_BYTE_LEVELS = BinaryLevels(0, 255)


@dataclass(frozen=True)
class Encoding:
    """The caller's representation of one pattern. `levels` is None for continuous patterns."""

    shape: tuple[int, ...]
    dtype: np.dtype
    levels: BinaryLevels | None

    @property
    def cell_count(self) -> int:
        return math.prod(self.shape)

    def decode_rows(self, rows: np.ndarray) -> np.ndarray:
        """Convert rows (row_count, cell_count) to a new array of shape (row_count, *shape)."""
        if self.levels is not None:
            if self.levels != _SPIN_LEVELS:
                typed_levels = np.array(self.levels).astype(self.dtype)
                rows = np.where(rows > 0, typed_levels[1], typed_levels[0])
        elif self.dtype.kind == "b":
            rows = rows > 0.5
        elif self.dtype.kind != "f":
            rows = np.rint(rows)
        return rows.astype(self.dtype).reshape(len(rows), *self.shape)


class EncodedPatterns(NamedTuple):
    #: Shape (pattern_count, cell_count).
    rows: np.ndarray
    encoding: Encoding
    #: The keys of the mapping that the patterns came in, or None if they came in an array.
    names: list[str] | None


class EncodedCues(NamedTuple):
    #: Shape (cue_count, cell_count), with 0 in unknown cells.
    rows: np.ndarray
    #: Shaped like `rows`, or None if every cell is known.
    unknown_mask: np.ndarray | None
    #: The leading axes of the caller's array, in front of the axes of one cue.
    batch_shape: tuple[int, ...]
    encoding: Encoding


def encode_patterns(patterns: Patterns, *, is_binary: bool) -> EncodedPatterns:
    """Validate `patterns` and copy them to rows."""
    names = None
    values: object = patterns
    if isinstance(patterns, Mapping):
        names = [str(name) for name in patterns]
        values = list(patterns.values())
    array, unknown_mask = _to_numeric_array(values, "patterns")
    if array.ndim == 0 or array.size == 0 or (names and array.ndim == 1):
        raise ValueError(f"patterns has shape {array.shape}: pass one or more arrays of cells")
    array = np.atleast_2d(array)
    if unknown_mask is not None:
        index = int(unknown_mask.reshape(len(array), -1).any(axis=1).argmax())
        raise ValueError(f"pattern {index} has NaN or masked cells, which only a cue may have")

    flat = array.reshape(len(array), -1)
    if is_binary:
        levels = _infer_pattern_levels(array)
        rows = _to_spins(flat, levels) | 1  # A gray level at the midpoint becomes +1.
    else:
        levels = None
        rows = flat.astype(_select_float_dtype(array), order="C")
    return EncodedPatterns(rows, Encoding(array.shape[1:], array.dtype, levels), names)


def encode_cues(cues: ArrayLike, pattern_encoding: Encoding, name: str = "cues") -> EncodedCues:
    """Validate `cues` against the stored patterns' encoding and copy them to rows.

    `name` is the parameter that error messages refer to.
    """
    array, unknown_mask = _to_numeric_array(cues, name)
    batch_ndim = _count_batch_axes(array.shape, pattern_encoding, name)
    flat = array.reshape(-1, pattern_encoding.cell_count)
    known_values = flat
    if unknown_mask is not None:
        unknown_mask = unknown_mask.reshape(flat.shape)
        known_values = flat[~unknown_mask]

    dtype = array.dtype
    if pattern_encoding.levels is None:
        levels = None
        _validate_magnitude(known_values, name)
        rows = flat.astype(np.float64, order="C")
        if dtype.kind != "f":  # The result is an integer array only if the patterns are too.
            dtype = np.result_type(dtype, pattern_encoding.dtype)
    else:
        levels = _infer_cue_levels(known_values, pattern_encoding.levels, name)
        rows = np.ascontiguousarray(_to_spins(flat, levels))

    if unknown_mask is not None:
        rows[unknown_mask] = 0
    if levels is not None and not rows.all():  # A value at the midpoint is unknown too.
        unknown_mask = rows == 0
    encoding = Encoding(array.shape[batch_ndim:], dtype, levels)
    return EncodedCues(rows, unknown_mask, array.shape[:batch_ndim], encoding)


def encode_given(given: Any, encoding: Encoding, parameter: str = "given") -> np.ndarray:
    """Convert a partial state, the argument `parameter`, to a float64 row with NaN where free."""
    if hasattr(given, "filled"):  # A masked array.
        given = given.astype(np.float64).filled(np.nan)
    flat_shape = (encoding.cell_count,)
    if isinstance(given, Mapping):
        is_flat = not any(isinstance(key, tuple) for key in given)
    else:
        is_flat = np.shape(given) == flat_shape
    shape = flat_shape if is_flat else encoding.shape
    values = parse_given(given, shape, parameter=parameter).ravel()

    levels = encoding.levels
    if levels is None:
        _validate_magnitude(values[~np.isnan(values)], parameter)
        return values
    is_invalid = (values < levels.off) | (values > levels.on) | (values == levels.midpoint)
    if is_invalid.any():
        raise ValueError(
            f"{parameter} contains {values[is_invalid][0]:g}, expected {levels.off:g} or "
            f"{levels.on:g} as in the stored patterns"
        )
    return np.sign(values - levels.midpoint)


def _to_numeric_array(values: Any, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Return `values` as an array, possibly a view, and the mask of its NaN or masked entries.

    The mask is None if there are no such entries.
    """
    unknown_mask = np.ma.getmaskarray(values) if hasattr(values, "filled") else None
    try:
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be numbers or booleans, all of one shape ({error})"
        ) from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} has dtype {array.dtype.name}, expected numbers or booleans")

    # The minimum and maximum reveal NaN and infinity without allocating a mask.
    if array.dtype.kind == "f" and not np.isfinite(_compute_range(array)).all():
        is_nan = np.isnan(array)
        unknown_mask = is_nan if unknown_mask is None else is_nan | unknown_mask
        if (np.isinf(array) & ~unknown_mask).any():
            raise ValueError(f"{name} contains an infinite value, expected finite values")
    if unknown_mask is None or not unknown_mask.any():
        return array, None
    return array, unknown_mask


def _compute_range(values: np.ndarray) -> tuple[float, float]:
    """Return the minimum and the maximum. An empty array gives 1, which is valid at any levels."""
    if not values.size:
        return 1.0, 1.0
    return float(values.min()), float(values.max())


def _validate_magnitude(values: np.ndarray, name: str) -> float:
    """Return the largest absolute value, and raise `ValueError` if it exceeds `MAX_MAGNITUDE`."""
    magnitude = max(map(abs, _compute_range(values)))
    if magnitude > MAX_MAGNITUDE:
        raise ValueError(
            f"{name} has a value of magnitude {magnitude:g}, above the limit of "
            f"{MAX_MAGNITUDE:g}: rescale the data"
        )
    return magnitude


def _select_float_dtype(patterns: np.ndarray) -> type[np.floating]:
    """Return float32 if it represents `patterns` and their squared norms, and float64 otherwise."""
    magnitude = _validate_magnitude(patterns, "patterns")
    is_in_range = 1 / _MAX_FLOAT32_MAGNITUDE < magnitude < _MAX_FLOAT32_MAGNITUDE
    return np.float32 if is_in_range and np.can_cast(patterns.dtype, np.float32) else np.float64


def _to_spins(array: np.ndarray, levels: BinaryLevels) -> np.ndarray:
    """Return the sign of `array - levels.midpoint` as int8."""
    if array.dtype.kind in "iu":  # Comparing with a float would convert the whole array.
        is_above = array > math.floor(levels.midpoint)
        is_below = array < math.ceil(levels.midpoint)
    else:
        is_above = array > levels.midpoint
        is_below = array < levels.midpoint
    return is_above.view(np.int8) - is_below.view(np.int8)


def _infer_pattern_levels(patterns: np.ndarray) -> BinaryLevels:
    """Infer the levels of patterns that are constant, two-valued or grayscale images."""
    minimum, maximum = _compute_range(patterns)
    if minimum == maximum:
        if patterns.dtype.kind in "if" and abs(maximum) == 1:
            return _SPIN_LEVELS
        return BinaryLevels(min(minimum, 0), maximum if maximum > 0 else 1)

    off_count = np.count_nonzero(patterns == patterns.min())
    on_count = np.count_nonzero(patterns == patterns.max())
    if off_count + on_count == patterns.size:
        return BinaryLevels(minimum, maximum)

    is_image = minimum >= 0 and (patterns.ndim > 2 or patterns.dtype == np.uint8)
    if is_image and maximum <= 1:
        return _UNIT_LEVELS
    if is_image and _MIN_GRAYSCALE_MAXIMUM <= maximum <= 255:
        return _BYTE_LEVELS
    raise ValueError(
        f"patterns has more than two values, from {minimum:g} to {maximum:g}: pass ±1, 0/1, "
        "booleans (patterns > threshold) or images, or use ModernHopfield for real vectors"
    )


def _infer_cue_levels(
    known_values: np.ndarray, pattern_levels: BinaryLevels, name: str
) -> BinaryLevels:
    """Infer the levels of binary cues, which may differ from those of the patterns."""
    if known_values.dtype.kind == "b":
        return _UNIT_LEVELS
    minimum, maximum = _compute_range(known_values)
    off, on = pattern_levels

    # Cues that span the unit interval use the levels 0 and 1, although the patterns' levels would
    # read 0 as unknown (±1) or 1 as off (0 and 255).
    spans_unit_interval = 0 <= minimum < 0.5 < maximum <= 1
    if spans_unit_interval and off <= 0 and on >= 1:
        return _UNIT_LEVELS

    is_representable = (
        known_values.dtype.kind == "f"
        or (np.array(pattern_levels).astype(known_values.dtype) == pattern_levels).all()
    )
    is_in_range = off <= minimum and maximum <= on
    is_all_zero = minimum == maximum == 0
    if is_representable and is_in_range and not (is_all_zero and off < 0):
        return pattern_levels

    for levels in _UNIT_LEVELS, _SPIN_LEVELS, _BYTE_LEVELS:
        is_level = (known_values == levels.off) | (known_values == levels.on)
        if (is_level | (known_values == 0)).all():
            return levels
    raise ValueError(
        f"{name} has values from {minimum:g} to {maximum:g}, expected {off:g} or {on:g}: pass "
        f"those values or booleans ({name} > threshold), with NaN in unknown cells"
    )


def _count_batch_axes(shape: tuple[int, ...], pattern_encoding: Encoding, name: str) -> int:
    """Return the number of leading axes of `shape` that precede the axes of one cue.

    A flat cue matches a grid pattern of the same size and vice versa. Axes of length 1 are ignored.
    """
    pattern_shape = pattern_encoding.shape
    if shape[-len(pattern_shape) :] == pattern_shape:
        return len(shape) - len(pattern_shape)
    pattern_lengths = [length for length in pattern_shape if length > 1]
    for axis in reversed(range(len(shape))):
        cue_lengths = [length for length in shape[axis:] if length > 1]
        is_either_flat = len(cue_lengths) == 1 or len(pattern_lengths) == 1
        has_equal_size = math.prod(shape[axis:]) == pattern_encoding.cell_count
        if has_equal_size and (cue_lengths == pattern_lengths or is_either_flat):
            return axis
    raise ValueError(
        f"{name} has shape {shape}, expected trailing axes that match the pattern shape "
        f"{pattern_shape}"
    )
