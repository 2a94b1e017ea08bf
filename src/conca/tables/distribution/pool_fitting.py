"""Estimation of the pool weights from the predictions of each member on its validation rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from conca.runtime.progress import track_items
from conca.tables.distribution.cell_predictor import CellPredictor, pool_outputs
from conca.tables.distribution.gaussian import GaussianTerm
from conca.tables.distribution.joint import JointDistribution
from conca.tables.distribution.mixture import MixtureTerm
from conca.tables.distribution.pooling import (
    REGIME_COUNT,
    TERM_COUNT,
    Pool,
    TermOutputs,
    compute_prior_weights,
    fit_pool_weights,
)
from conca.tables.distribution.sample_design import SampleDesign
from conca.tables.distribution.target_term import TargetTerm
from conca.tables.schema.columns import UNKNOWN_STATE
from conca.tables.schema.columns.base import PredictionErrors
from conca.tables.schema.derivations import hide_related_states


@dataclass(frozen=True)
class ValidationConfig:
    """The sizes of the validation batches, and the residual limits. All values are heuristic."""

    #: Per member: the bounds on the number of complete rows, and their budget in pairs of columns.
    min_row_count: int = 50
    max_row_count: int = 1000
    max_column_pair_count: int = 5_000_000
    #: Per member: the number of rows that are repeated with random masks, and their budget in
    #: multiplications by the Gaussian term.
    min_masked_row_count: int = 16
    max_masked_row_count: int = 256
    max_masked_cost: float = 1e8
    #: The residual limit is `limit_factor` times the z-score that the greater of `tail_fraction`
    #: and `min_tail_count` of the rows reach, and at least `min_residual_limit`.
    tail_fraction: float = 0.02
    min_tail_count: int = 3
    limit_factor: float = 1.2
    min_residual_limit: float = 3.0


VALIDATION = ValidationConfig()


class ColumnValidation(NamedTuple):
    """The errors of predicting one column from the others, in `row_count` validation rows."""

    errors: PredictionErrors
    row_count: int


class PoolFit(NamedTuple):
    pool: Pool
    #: By column index, for each column that has a value in a validation row.
    validations: dict[int, ColumnValidation]


class _ValidationBatch:
    """The validation rows of one member, followed by some of them with random cells masked."""

    def __init__(
        self,
        member: JointDistribution,
        values: np.ndarray,
        codes: np.ndarray,
        rows: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        assert member.pool is not None
        config = VALIDATION
        column_count = codes.shape[1]
        row_count = config.max_column_pair_count // column_count**2
        rows = rows[: np.clip(row_count, config.min_row_count, config.max_row_count)]
        masked_count = int(config.max_masked_cost / member.pool.coordinates.dimension**3)
        masked_count = np.clip(
            masked_count, config.min_masked_row_count, config.max_masked_row_count
        )
        masked_rows = np.repeat(rows, 2)[:masked_count]
        #: The index of each row in the training table.
        self.rows = np.concatenate([rows, masked_rows])
        self.is_complete = np.arange(len(self.rows)) < len(rows)
        mask_rates = np.where(self.is_complete, 0, rng.random(len(self.rows)))
        is_masked = rng.random((len(self.rows), column_count)) < mask_rates[:, None]
        sparse_rows = np.arange(len(rows), len(self.rows), 2)  # These keep a single cell.
        is_masked[sparse_rows] = True
        is_masked[sparse_rows, rng.integers(column_count, size=len(sparse_rows))] = False
        self.has_values = member.pool.coordinates.has_values(codes[self.rows])
        self._member = member
        self._values = values[self.rows]
        self._codes = np.where(is_masked, np.int16(UNKNOWN_STATE), codes[self.rows])
        self._predictor = CellPredictor(member, self._values, self._codes, range(column_count))

    def evaluate_terms(self, column_index: int) -> TermOutputs:
        """Evaluate the terms in the rows in which `column_index` has a value."""
        predictor = self._predictor
        codes = hide_related_states(self._member.columns, self._codes, column_index)
        if codes is not self._codes:
            predictor = CellPredictor(self._member, self._values, codes, [column_index])
        return predictor.evaluate_terms(column_index, self.has_values[:, column_index])


def create_prior_pool(
    gaussian: GaussianTerm,
    mixture: MixtureTerm | None,
    target: TargetTerm | None,
    codes: np.ndarray,
    design: SampleDesign,
) -> Pool:
    """Create the pool of the terms, with the weights and limits that apply without validation."""
    columns = gaussian.coordinates.columns
    weights = np.zeros((len(columns), REGIME_COUNT, TERM_COUNT))
    state_counts = [
        design.count_states(states, column.value_state_count)
        for column, states in zip(columns, codes.T, strict=True)
    ]
    residual_limits = np.full(len(columns), VALIDATION.min_residual_limit)
    pool = Pool(gaussian, mixture, target, state_counts, weights, residual_limits)
    for index, column_weights in enumerate(weights):
        terms = pool.list_terms(index)
        column_weights[:, terms] = compute_prior_weights(terms)
    return pool


def fit_pool(
    pool: Pool,
    members: Sequence[JointDistribution],
    values: np.ndarray,
    codes: np.ndarray,
    design: SampleDesign,
    rng: np.random.Generator,
) -> PoolFit:
    """Fit the weights and residual limits of `pool`. Each of `members` belongs to one split."""
    batches = [
        _ValidationBatch(member, values, codes, split.validation_rows, rng)
        for member, split in zip(members, design.splits, strict=True)
    ]
    pool = replace(pool, weights=pool.weights.copy(), residual_limits=pool.residual_limits.copy())
    all_rows = np.concatenate([batch.rows for batch in batches])
    has_values = np.concatenate([batch.has_values for batch in batches])
    is_complete = np.concatenate([batch.is_complete for batch in batches])
    validations = {}
    with track_items("validating", np.flatnonzero(has_values.any(axis=0)).tolist()) as indices:
        for index in indices:
            outputs = TermOutputs.from_parts([batch.evaluate_terms(index) for batch in batches])
            rows = all_rows[has_values[:, index]]
            weights = fit_pool_weights(outputs, codes[rows, index], design.weights[rows])
            pool.weights[index][:, outputs.terms] = weights

            is_scored = is_complete[has_values[:, index]]
            outputs = outputs.select_rows(is_scored)
            true_values = values[rows[is_scored], index]
            errors = pool_outputs(pool, index, outputs).compute_prediction_errors(true_values)
            validations[index] = ColumnValidation(errors, len(true_values))
            if outputs.normals:
                axis = pool.coordinates.number_axes[index]
                z_scores = outputs.normals[0].compute_z_scores(axis, true_values)
                pool.residual_limits[index] = _find_residual_limit(z_scores)
    return PoolFit(pool, validations)


def _find_residual_limit(z_scores: np.ndarray) -> float:
    """Find the z-score above which a residual is an outlier, whatever the weight of the tails."""
    config = VALIDATION
    tail_count = max(config.min_tail_count, math.ceil(config.tail_fraction * len(z_scores)))
    threshold = np.sort(z_scores)[-tail_count:][0]
    return max(config.min_residual_limit, config.limit_factor * float(threshold))
