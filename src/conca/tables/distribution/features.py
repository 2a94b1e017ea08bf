"""The feature basis in which the weights of the table RBM are trained.

The weights of a state are a linear combination of the coefficients of its features. An unordered
column has one indicator feature per state. An ordered column also has smooth features, which its
adjacent states share.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.kernels.tables.gradient_update import FeatureBasis
from conca.tables.distribution.rbm import compute_state_offsets
from conca.tables.distribution.sample_design import SampleDesign
from conca.tables.schema.binning import compute_normal_scores
from conca.tables.schema.columns import ModeledColumn


@dataclass(frozen=True)
class FeatureConfig:
    """The amplitudes of the features. All values are heuristic.

    Adam takes steps of similar size in all coefficients, so a larger feature is learned faster.
    """

    #: The feature that all states of a column share, which indicates that the cell is known.
    known_scale: float = 0.3
    linear_scale: float = 1.3
    quadratic_scale: float = 0.4
    #: The piecewise linear B-splines, whose knots are quantiles of the state coordinates.
    spline_scale: float = 0.6
    max_knot_count: int = 8
    #: The indicator of an ordered state, and that of a single value with a frequency above
    #: `min_point_mass_frequency`.
    indicator_scale: float = 0.25
    point_mass_scale: float = 0.5
    min_point_mass_frequency: float = 0.1
    #: The bound on standardized coordinates.
    max_coordinate: float = 4
    #: Gaussian units act through products of weights, so their weights take smaller steps.
    gaussian_scale: float = 0.15
    #: The count that is added to each state in the estimate of its frequency.
    pseudocount: float = 0.5


FEATURES = FeatureConfig()


class TableFeatures(NamedTuple):
    """The features of all columns, followed by one feature for the hidden biases."""

    basis: FeatureBasis
    #: The index of the first feature of each column and of the biases, then the feature count.
    feature_offsets: np.ndarray


def build_features(
    columns: Sequence[ModeledColumn], codes: np.ndarray, design: SampleDesign
) -> TableFeatures:
    """Build the block-diagonal feature matrix of `columns` for the training `codes`."""
    frequencies = [
        _estimate_state_frequencies(design.count_states(states, column.state_count))
        for column, states in zip(columns, codes.T, strict=True)
    ]
    matrices = [*map(_build_column_features, columns, frequencies, strict=True), np.ones((1, 1))]
    feature_offsets = np.cumsum([0, *(matrix.shape[1] for matrix in matrices)])
    row_lengths = np.concatenate([np.count_nonzero(matrix, axis=1) for matrix in matrices])
    feature_indices = [
        matrix.nonzero()[1] + offset
        for matrix, offset in zip(matrices, feature_offsets[:-1], strict=True)
    ]
    basis = FeatureBasis(
        indptr=np.cumsum([0, *row_lengths]),
        indices=np.concatenate(feature_indices),
        data=np.concatenate([matrix[matrix != 0] for matrix in matrices]).astype(np.float32),
        state_offsets=compute_state_offsets(columns),
        state_frequencies=np.concatenate(frequencies).astype(np.float32),
        gaussian_scale=FEATURES.gaussian_scale,
    )
    return TableFeatures(basis, feature_offsets)


def _estimate_state_frequencies(state_counts: np.ndarray) -> np.ndarray:
    """Estimate the smoothed frequency of each state."""
    counts = state_counts + FEATURES.pseudocount
    return counts / counts.sum()


def _build_column_features(column: ModeledColumn, frequencies: np.ndarray) -> np.ndarray:
    """Build the features of `column`, as a matrix of shape (state_count, feature_count)."""
    known_feature = np.full((column.state_count, 1), FEATURES.known_scale)
    positions = column.state_positions
    if positions is None or column.value_state_count < 3:
        return np.hstack([np.eye(column.state_count), known_feature])

    value_states = slice(column.value_state_count)
    value_frequencies = frequencies[value_states] / frequencies[value_states].sum()
    is_frequent = value_frequencies > FEATURES.min_point_mass_frequency
    indicator_scales = np.ones(column.state_count)
    indicator_scales[value_states] = np.where(
        column.exact_state_mask & is_frequent, FEATURES.point_mass_scale, FEATURES.indicator_scale
    )
    smooth_features = _build_smooth_features(_compute_coordinates(positions, value_frequencies))
    if column.has_missing_state:
        smooth_features = np.vstack([smooth_features, np.zeros(smooth_features.shape[1])])
    return np.hstack([np.diag(indicator_scales), known_feature, smooth_features])


def _compute_coordinates(positions: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Compute a standardized coordinate for each ordered state.

    It averages normal scores, which remove skewness, and standardized `positions`, which keep a
    linear relationship nearly linear.
    """
    bound = FEATURES.max_coordinate
    clipped_positions = np.clip(_standardize_values(positions, frequencies), -bound, bound)
    coordinates = compute_normal_scores(frequencies) + clipped_positions
    coordinates = _standardize_values(coordinates, frequencies)
    # The rare states of a nearly constant column would otherwise exceed the bound.
    return coordinates / max(1, np.abs(coordinates).max() / bound)


def _standardize_values(values: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Transform `values` to mean 0 and variance 1 under `frequencies`."""
    scaled = values / (np.abs(values).max() or 1)  # Prevents overflow of the squares.
    centered = scaled - frequencies @ scaled
    return centered / (np.sqrt(frequencies @ centered**2) or 1)


def _build_smooth_features(coordinates: np.ndarray) -> np.ndarray:
    """Evaluate the linear, quadratic and spline features at `coordinates`, one row each."""
    knot_count = min(FEATURES.max_knot_count, len(coordinates))
    knots = np.quantile(coordinates, np.linspace(0, 1, knot_count))
    splines = [
        FEATURES.spline_scale * np.interp(coordinates, knots, knot_values)
        for knot_values in np.eye(knot_count)
    ]
    linear = FEATURES.linear_scale * coordinates
    quadratic = FEATURES.quadratic_scale * (coordinates * coordinates - 1)
    return np.column_stack([linear, quadratic, *splines])
