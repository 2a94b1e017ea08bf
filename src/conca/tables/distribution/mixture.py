"""The mixture term: clusters of rows, each with Gaussian numbers and independent levels.

It captures what one Gaussian cannot: curved relations among numbers, and variances and slopes that
differ between clusters. Its conditionals are exact for any set of known cells.

References
----------
Hunt and Jorgensen (2003). Mixture model clustering for mixed data with missing information.
Computational Statistics & Data Analysis 41.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conca.kernels.tables.mixture import (
    COMPONENT_COUNT,
    Components,
    MixtureBuffers,
    condition_components,
    integrate_components,
)
from conca.tables.distribution.coordinates import Coordinates
from conca.tables.distribution.gaussian import Normal
from conca.tables.schema.columns import UNKNOWN_STATE

#: Added to the probability of each state, which float32 resolves to about this value.
_MIN_STATE_PROBABILITY = 1e-6


class MixtureRows(NamedTuple):
    """Rows as the kernels take them; see `kernels.tables.mixture`."""

    numbers: np.ndarray
    level_indices: np.ndarray


class MixtureConditional(NamedTuple):
    """The conditional distribution of one column in each row."""

    #: Shape (value_state_count, row_count): the log of the conditional over the marginal.
    log_ratios: np.ndarray
    #: For a number, the mean and standard deviation of its coordinate.
    normal: Normal | None


class MixtureLayout:
    """The assignment of columns to the numbers and to the levels of a mixture."""

    def __init__(self, coordinates: Coordinates) -> None:
        self.coordinates = coordinates
        self.number_columns = list(coordinates.number_axes)
        self.level_columns = list(coordinates.indicator_states)
        state_counts = [coordinates.columns[index].state_count for index in self.level_columns]
        #: The level index of the first state of each of `level_columns`, then the level count.
        self.level_offsets = np.cumsum([0, *state_counts])

    def encode_rows(self, points: np.ndarray, codes: np.ndarray) -> MixtureRows:
        """Convert rows with the coordinates `points` and the states `codes` to new arrays."""
        states = codes[:, self.level_columns]
        level_indices = np.where(states >= 0, self.level_offsets[:-1] + states, UNKNOWN_STATE)
        numbers = points[:, self.coordinates.is_number]
        return MixtureRows(np.ascontiguousarray(numbers), np.ascontiguousarray(level_indices))

    def allocate_buffers(self) -> MixtureBuffers:
        dimension = len(self.number_columns)
        return MixtureBuffers(
            missing_indices=np.empty(dimension, np.int64),
            covariances=np.empty((dimension, dimension, COMPONENT_COUNT)),
            residuals=np.empty((dimension, COMPONENT_COUNT)),
            gradients=np.empty((dimension, COMPONENT_COUNT)),
        )


class MixtureTerm(NamedTuple):
    """An ensemble of mixtures, whose conditional probabilities are averaged."""

    layout: MixtureLayout
    members: Sequence[Components]

    def select_member(self, member_index: int) -> MixtureTerm:
        """Return the term that consists of one member."""
        return MixtureTerm(self.layout, [self.members[member_index]])

    def compute_conditional(
        self, points: np.ndarray, codes: np.ndarray, column_index: int
    ) -> MixtureConditional:
        """Compute the distribution of `column_index`, given the other known cells of each row."""
        layout = self.layout
        # An additional last row without known cells gives the marginal.
        rows = layout.encode_rows(
            np.vstack([points, np.full(points.shape[1], np.nan)]),
            np.vstack([codes, np.full(codes.shape[1], UNKNOWN_STATE)]),
        )
        normal = None
        if column_index in layout.number_columns:
            masses, normal = self._predict_number(rows, column_index)
            normal = normal.select_rows(np.s_[:-1])
        else:
            masses = self._predict_level(rows, column_index)
        log_masses = np.log(masses + _MIN_STATE_PROBABILITY, dtype=np.float32)
        return MixtureConditional(log_masses[:, :-1] - log_masses[:, -1:], normal)

    def _condition_members(self, rows: MixtureRows, number_index: int) -> np.ndarray:
        """Stack the three outputs of `condition_components`, each with a leading member axis."""
        outputs = np.empty((3, len(self.members), len(rows.numbers), COMPONENT_COUNT))
        buffers = self.layout.allocate_buffers()
        for index, components in enumerate(self.members):
            condition_components(components, *rows, number_index, buffers, *outputs[:, index])
        outputs[0] /= len(self.members)
        return outputs

    def _predict_number(self, rows: MixtureRows, column_index: int) -> tuple[np.ndarray, Normal]:
        """Compute the probabilities of the states of a number, and its first two moments."""
        number_index = self.layout.number_columns.index(column_index)
        rows.numbers[:, number_index] = np.nan
        outputs = self._condition_members(rows, number_index)
        weights, means, variances = outputs
        row_means = np.einsum("mrk,mrk->r", weights, means)
        row_variances = np.einsum(
            "mrk,mrk->r", weights, variances + np.square(means - row_means[:, None])
        )
        np.sqrt(variances, out=variances)
        edges = self.layout.coordinates.number_axes[column_index].edges[1:-1].astype(np.float32)
        masses = np.empty((len(edges) + 1, len(row_means)), np.float32)
        integrate_components(*outputs.astype(np.float32), edges, masses)
        return masses, Normal(row_means, np.sqrt(row_variances))

    def _predict_level(self, rows: MixtureRows, column_index: int) -> np.ndarray:
        """Compute the probabilities of the value states of a category."""
        position = self.layout.level_columns.index(column_index)
        rows.level_indices[:, position] = UNKNOWN_STATE
        weights = self._condition_members(rows, number_index=-1)[0]
        start = self.layout.level_offsets[position]
        stop = start + self.layout.coordinates.columns[column_index].value_state_count
        log_probabilities = [member.level_log_probabilities[start:stop] for member in self.members]
        return np.tensordot(np.exp(log_probabilities), weights, ([0, 2], [0, 2]))
