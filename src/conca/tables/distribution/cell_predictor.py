"""The pooled conditional of a cell, given the other known cells of its row."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from conca.tables.distribution.cell_distribution import (
    CellDistribution,
    Extrapolation,
    NumberDistribution,
    find_hard_limits,
)
from conca.tables.distribution.coordinates import Coordinates
from conca.tables.distribution.features import FEATURES
from conca.tables.distribution.gaussian import GaussianConditional, Normal
from conca.tables.distribution.joint import JointDistribution
from conca.tables.distribution.pooling import (
    GAUSSIAN_TERM,
    Pool,
    TermOutputs,
    compute_regime_shares,
)
from conca.tables.schema.columns import BinnedColumn
from conca.tables.schema.derivations import list_hidden_indices

#: Added to the weights with which normal distributions are averaged, because all may be 0.
_MIN_NORMAL_WEIGHT = 1e-3


def predict_column(
    joint: JointDistribution, values: np.ndarray, codes: np.ndarray, column_index: int
) -> CellDistribution:
    """Compute the distribution of `column_index` in each row. Its own cells are ignored."""
    return CellPredictor(joint, values, codes, [column_index]).predict_column(column_index)


class CellPredictor:
    """Predicts several columns of the same rows, with one marginalization of their missing cells.

    Parameters
    ----------
    joint : JointDistribution
        If it has no pool, as in a file of format version 1, the RBM alone predicts.
    values, codes : ndarray of shape (row_count, column_count)
    column_indices : sequence of int
        The columns that will be predicted.
    includes_known : bool
        If False, only cells without a value will be predicted, which is faster.
    """

    def __init__(
        self,
        joint: JointDistribution,
        values: np.ndarray,
        codes: np.ndarray,
        column_indices: Sequence[int],
        *,
        includes_known: bool = True,
    ) -> None:
        self._joint = joint
        self._values = values
        self._codes = codes
        if joint.pool is not None:
            self._points = joint.pool.coordinates.encode_rows(values, codes)
            self._conditionals = joint.pool.gaussian.compute_conditionals(
                self._points, column_indices, includes_known=includes_known
            )

    def predict_column(
        self, column_index: int, rows: np.ndarray | slice = np.s_[:]
    ) -> CellDistribution:
        """Compute the distribution of `column_index` in `rows`."""
        joint = self._joint
        if joint.pool is None:
            column = joint.columns[column_index]
            logits = joint.compute_logits(self._codes[rows], column_index)
            return CellDistribution(column, logits[:, : column.value_state_count])
        outputs = self.evaluate_terms(column_index, rows)
        extrapolation = self._find_extrapolation(joint.pool, column_index, rows)
        return pool_outputs(joint.pool, column_index, outputs, extrapolation)

    def evaluate_terms(self, column_index: int, rows: np.ndarray | slice) -> TermOutputs:
        """Evaluate each term for `column_index` in `rows`. The joint must have a pool."""
        codes = self._codes[rows]
        conditional = self._conditionals[column_index]
        conditional = (
            conditional.select_rows(rows) if isinstance(conditional, Normal) else conditional[rows]
        )
        rbm_logits = self._joint.rbm.compute_logits(codes, column_index)
        return evaluate_terms(
            self._joint, column_index, self._points[rows], codes, rbm_logits, conditional
        )

    @cached_property
    def _unclipped_points(self) -> np.ndarray:
        assert self._joint.pool is not None
        return self._joint.pool.coordinates.unclip_points(self._points, self._values)

    @cached_property
    def _is_unclipped(self) -> np.ndarray:
        return np.abs(self._unclipped_points - self._points) > 0

    def _find_extrapolation(
        self, pool: Pool, column_index: int, rows: np.ndarray | slice
    ) -> Extrapolation | None:
        """Evaluate the Gaussian term in those of `rows` that have an input outside its range."""
        clipped = self._conditionals[column_index]
        if not isinstance(clipped, Normal):
            return None
        is_outside = self._is_unclipped[rows] & (pool.coordinates.owner_indices != column_index)
        outside_rows = np.flatnonzero(is_outside.any(axis=1))
        if len(outside_rows) == 0:
            return None
        points = self._unclipped_points[rows][outside_rows]
        if pool.coordinates.number_axes[column_index].log_shift is not None:
            points = _limit_to_power_law(pool.coordinates, self._points[rows][outside_rows], points)
        points[:, pool.coordinates.get_slice(column_index)] = np.nan
        normal = pool.gaussian.compute_conditionals(points, [column_index])[column_index]
        assert isinstance(normal, Normal)
        clipped_means = clipped.means[rows][outside_rows]
        edges = pool.coordinates.number_axes[column_index].bounded_edges
        shifts = _compute_shifts(clipped_means, normal.means, edges[0], edges[-1])
        return Extrapolation(outside_rows, normal, shifts)


def _compute_shifts(
    clipped_means: np.ndarray, means: np.ndarray, lower: float, upper: float
) -> np.ndarray:
    """Return the change from `clipped_means` to `means`, less any return into `lower` to `upper`.

    Clipping some of many collinear inputs can put a mean far outside that range. The binned
    distribution stays at the range's end then, so the way back to it must not count.
    """
    bounded_means = np.clip(clipped_means, lower, upper)
    start_means = np.clip(
        means, np.minimum(clipped_means, bounded_means), np.maximum(clipped_means, bounded_means)
    )
    return means - start_means


def _limit_to_power_law(
    coordinates: Coordinates, clipped_points: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Compress the excess of each linear axis of `points` over `clipped_points` logarithmically.

    A log-scaled prediction would otherwise grow exponentially with that excess.
    """
    excesses = points - clipped_points
    for index, axis in coordinates.number_axes.items():
        if axis.log_shift is None:
            excess = excesses[:, coordinates.offsets[index]]
            excess[:] = np.sign(excess) * np.log1p(np.abs(excess))
    return clipped_points + excesses


def evaluate_terms(
    joint: JointDistribution,
    column_index: int,
    points: np.ndarray,
    codes: np.ndarray,
    rbm_logits: np.ndarray,
    gaussian_conditional: GaussianConditional,
) -> TermOutputs:
    """Convert the predictions of all terms for the rows with `points` and `codes` to log ratios."""
    pool = joint.pool
    assert pool is not None
    value_states = slice(joint.columns[column_index].value_state_count)
    rbm_ratios = rbm_logits.T[value_states].astype(np.float32)
    # The RBM's own marginal, like its visible biases, includes the pseudocount.
    rbm_ratios -= pool.compute_log_frequencies(column_index, FEATURES.pseudocount)
    log_ratios = [rbm_ratios - rbm_ratios.max(axis=0)]
    normals = []
    if isinstance(gaussian_conditional, Normal):
        normals.append(gaussian_conditional)
        log_ratios.append(pool.convert_normal(column_index, gaussian_conditional))
    else:
        log_ratios.append(pool.convert_indicator_logits(column_index, gaussian_conditional))
    if pool.mixture is not None:
        mixture_conditional = pool.mixture.compute_conditional(points, codes, column_index)
        log_ratios.append(pool.soften_tails(mixture_conditional.log_ratios))
        if mixture_conditional.normal is not None:
            normals.append(mixture_conditional.normal)

    is_known = codes >= 0
    is_known[:, column_index] = False
    known_counts = np.count_nonzero(is_known, axis=1)
    input_count = codes.shape[1] - 1 - len(list_hidden_indices(joint.columns, column_index))
    completeness = np.minimum(known_counts / max(1, input_count), 1)
    if (target := pool.get_target_term(column_index)) is not None:
        if target.importances.any():
            completeness = is_known @ target.importances / target.importances.sum()
        prediction = target.predict_cells(pool.gaussian, points, codes)
        if isinstance(prediction, Normal):
            # Unknown inputs leave more of the coordinate's unit variance unexplained.
            prediction = Normal(prediction.means, np.hypot(prediction.stds, 1 - completeness))
            normals.append(prediction)
            log_ratios.append(pool.convert_normal(column_index, prediction))
        else:
            log_frequencies = pool.compute_log_frequencies(column_index, FEATURES.pseudocount)
            log_ratios.append(prediction.T.astype(np.float32) - log_frequencies)

    shares = compute_regime_shares(known_counts, completeness)
    zero_energies = joint.compute_zero_energies(codes, column_index).T[value_states]
    log_frequencies = pool.compute_log_frequencies(column_index)
    terms = pool.list_terms(column_index)
    return TermOutputs(terms, np.stack(log_ratios), log_frequencies, zero_energies, shares, normals)


def pool_outputs(
    pool: Pool, column_index: int, outputs: TermOutputs, extrapolation: Extrapolation | None = None
) -> CellDistribution:
    """Combine `outputs` with the weights of `column_index`."""
    column = pool.coordinates.columns[column_index]
    weights = pool.weights[column_index][:, outputs.terms]
    logits = outputs.limit_structural_zeros(outputs.compute_logits(weights)).astype(float).T
    if not (outputs.normals and isinstance(column, BinnedColumn)):
        return CellDistribution(column, logits)

    normal_weights = weights.T[GAUSSIAN_TERM:] @ outputs.shares
    normal_weights[0] += _MIN_NORMAL_WEIGHT
    means, stds = np.swapaxes(outputs.normals, 0, 1)
    precisions = normal_weights / stds**2
    normal = Normal(
        means=np.average(means, axis=0, weights=precisions),
        stds=np.sqrt(normal_weights.sum(axis=0) / precisions.sum(axis=0)),
    )
    axis = pool.coordinates.number_axes[column_index]
    limits = find_hard_limits(column, pool.state_counts[column_index])
    return NumberDistribution(column, logits, axis, normal, extrapolation, limits)
