"""Random masks over training rows: which cells are hidden, and which of them the loss scores."""

from dataclasses import dataclass

import numpy as np

from conca.kernels.tables.gradient_update import MaskedBatch
from conca.tables.schema.columns import UNKNOWN_STATE


@dataclass(frozen=True)
class MaskingConfig:
    """The distribution of masks and loss weights. All values are heuristic."""

    #: The fraction of rows that imitate a sparse query, which keeps about `sparse_known_count`
    #: cells and masks at least `min_sparse_mask_rate` of the row.
    sparse_row_fraction: float = 0.2
    sparse_known_count: int = 2
    min_sparse_mask_rate: float = 0.5
    #: The loss scores at most this many cells per row in expectation, or this fraction of the
    #: columns if that is more. A few cells give nearly the gradient of all masked ones.
    scored_cell_count: int = 6
    min_scored_fraction: float = 0.25
    #: With a target: the fractions of rows that mask it, and that mask nothing else.
    target_masked_fraction: float = 0.75
    target_only_fraction: float = 0.25
    #: With a target: its loss weight, the factor on that in a sparse row, and the factor on the
    #: weights of all other cells.
    target_weight: float = 2.4
    sparse_target_factor: float = 4
    non_target_factor: float = 0.4


MASKING = MaskingConfig()


def compute_scored_fraction(column_count: int) -> float:
    """Compute the upper bound on the probability that the loss scores a cell."""
    return max(MASKING.scored_cell_count / column_count, MASKING.min_scored_fraction)


def mask_rows(codes: np.ndarray, target_index: int | None, rng: np.random.Generator) -> MaskedBatch:
    """Mask at least one cell in each row of `codes`, preferring the column `target_index`."""
    row_count, column_count = codes.shape
    uniform_draws = rng.random(codes.shape, np.float32)
    uniform_draws[np.arange(row_count), rng.integers(column_count, size=row_count)] = 0
    mask_rates = rng.random((row_count, 1), np.float32) ** 2
    is_sparse_row = rng.random(row_count) < MASKING.sparse_row_fraction
    mask_rates[is_sparse_row] = max(
        MASKING.min_sparse_mask_rate, 1 - MASKING.sparse_known_count / column_count
    )
    is_masked = uniform_draws <= mask_rates
    is_scored = is_masked & (uniform_draws <= compute_scored_fraction(column_count)) & (codes >= 0)
    scored_indicators = is_scored.astype(np.float32)
    loss_weights = scored_indicators / np.sqrt(scored_indicators.sum(axis=1, keepdims=True) + 1)

    if target_index is not None:
        has_target = codes[:, target_index] >= 0
        target_draws = np.where(has_target, rng.random(row_count), 1)
        masks_only_target = target_draws < MASKING.target_only_fraction
        is_masked[masks_only_target] = False
        loss_weights[masks_only_target] = 0
        loss_weights *= np.float32(MASKING.non_target_factor)
        masks_target = target_draws < MASKING.target_masked_fraction
        is_masked[masks_target, target_index] = True
        loss_weights[masks_target, target_index] = MASKING.target_weight
        loss_weights[is_sparse_row, target_index] *= MASKING.sparse_target_factor

    return MaskedBatch(np.where(is_masked, np.int16(UNKNOWN_STATE), codes), codes, loss_weights)
