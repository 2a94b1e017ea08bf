"""Draws of cells from their pooled conditionals, subject to the constraints."""

from collections.abc import Sequence

import numpy as np

from conca.tables.distribution.cell_distribution import CellDistribution
from conca.tables.distribution.cell_predictor import evaluate_terms, pool_outputs, predict_column
from conca.tables.distribution.gaussian import SequentialGaussian
from conca.tables.distribution.joint import JointDistribution
from conca.tables.schema.columns import ModeledColumn
from conca.utils.numerics import logsumexp, sigmoid


class SequentialSampler:
    """Samples one column at a time, given the columns that were known before it.

    Parameters
    ----------
    joint : JointDistribution
    values, codes, numeric_values : ndarray of shape (row_count, column_count)
        The rows. The caller writes each draw to them before it samples the next column.
    column_order : sequence of int
        The columns to sample, in order. The columns that are known at first must be the same in
        all rows.
    """

    def __init__(
        self,
        joint: JointDistribution,
        values: np.ndarray,
        codes: np.ndarray,
        numeric_values: np.ndarray,
        column_order: Sequence[int],
    ) -> None:
        self._joint = joint
        self._values = values
        self._codes = codes
        self._numeric_values = numeric_values
        self._pending_indices = _list_known_order(joint.columns, codes[0], column_order)
        #: Whether a fixed number is outside its training range, so that draws may be as well.
        self.is_extrapolating = joint.pool is not None and any(
            column.is_out_of_range(column_values).any()
            for column, column_values in zip(joint.columns, values.T, strict=True)
        )
        if joint.pool is not None:
            self._gaussian = SequentialGaussian(
                joint.pool.gaussian, self._pending_indices, len(codes)
            )
            self._points = np.full((len(codes), joint.pool.coordinates.dimension), np.nan)

    def sample_column(self, column_index: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the values of `column_index`, which are NaN in the missing state."""
        joint = self._joint
        rbm_logits = joint.rbm.compute_logits(self._codes, column_index)
        penalties = joint.compute_penalties(self._codes, self._numeric_values, column_index)
        distribution = self._predict_column(column_index, rbm_logits).subtract_penalties(penalties)
        draws = distribution.sample_values(rng)
        if joint.columns[column_index].has_missing_state:
            logits = rbm_logits - penalties
            missing_probabilities = sigmoid(logits[:, -1] - logsumexp(logits[:, :-1]))
            draws = np.where(rng.random(len(draws)) < missing_probabilities, np.nan, draws)
        return draws

    def _predict_column(self, column_index: int, rbm_logits: np.ndarray) -> CellDistribution:
        joint = self._joint
        pool = joint.pool
        if pool is None or self.is_extrapolating:
            return predict_column(joint, self._values, self._codes, column_index)
        while self._pending_indices[0] != column_index:
            index = self._pending_indices.pop(0)
            points = pool.coordinates.encode_column(self._values, self._codes, index)
            self._points[:, pool.coordinates.get_slice(index)] = points
            self._gaussian.observe_column(index, points)
        conditional = self._gaussian.compute_conditional(column_index)
        outputs = evaluate_terms(
            joint, column_index, self._points, self._codes, rbm_logits, conditional
        )
        return pool_outputs(pool, column_index, outputs)


def _list_known_order(
    columns: Sequence[ModeledColumn], initial_codes: np.ndarray, column_order: Sequence[int]
) -> list[int]:
    """List the columns as they become known. An unsampled derived column follows its sources."""
    known_indices = dict.fromkeys(np.flatnonzero(initial_codes >= 0).tolist())
    sources_by_index = {
        index: column.derivation.source_indices
        for index, column in enumerate(columns)
        if column.derivation is not None and index not in column_order
    }
    for sampled_index in column_order:
        known_indices[sampled_index] = None
        for index, source_indices in sources_by_index.items():
            if all(source_index in known_indices for source_index in source_indices):
                known_indices[index] = None
    return list(known_indices)
