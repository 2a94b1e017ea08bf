"""Anomaly scores of rows, and the cell in each row that is most likely erroneous."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from conca.tables.distribution.cell_predictor import predict_column
from conca.tables.distribution.constraints import to_numeric_values
from conca.tables.distribution.gaussian import Normal
from conca.tables.distribution.joint import JointDistribution
from conca.tables.distribution.pooling import Pool
from conca.tables.schema.columns.derivation import LevelEncoding
from conca.tables.schema.derivations import (
    compose_values,
    get_source_index,
    hide_related_states,
    list_hidden_indices,
)
from conca.tables.schema.table_schema import ParsedRows
from conca.utils.numerics import logsumexp


@dataclass(frozen=True)
class ErrorModelConfig:
    """The model of an erroneous cell. All values but the last are heuristic."""

    #: The fraction of errors that are uniform over the states. The others follow the marginal.
    uniform_error_fraction: float = 0.1
    #: The log odds of a cell that its column cannot parse.
    unparsable_log_odds: float = 10.0
    #: The log odds added per violated numeric constraint, for at most `max_violation_count`.
    violation_log_odds: float = 8.0
    max_violation_count: int = 2
    #: Beyond its limit, a residual's odds grow with this power, as in the tail of a t distribution.
    residual_exponent: float = 8.0
    #: The number of RBM blocks that score cells. On 10 development tables, all four would double
    #: the cost, and raise the mean AUC only from 0.752 to 0.756.
    block_count: int = 2


ERROR_MODEL = ErrorModelConfig()


class AnomalyScores(NamedTuple):
    """Each row's log odds of having an erroneous cell, and that cell's most probable column."""

    scores: np.ndarray
    column_indices: np.ndarray


def compute_cell_log_odds(
    joint: JointDistribution, values: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """Compute log p(cell | error) - log p(cell | other cells) for each cell, or -inf if missing."""
    log_odds = np.full(codes.shape, -np.inf, order="F")
    outlier_log_odds = np.zeros(codes.shape, order="F")
    uniform_fraction = ERROR_MODEL.uniform_error_fraction
    all_surprisals = joint.compute_surprisals(codes)
    for index, column in enumerate(joint.columns):
        if isinstance(column.derivation, LevelEncoding):
            continue
        surprisals = all_surprisals[:, index]
        other_codes = hide_related_states(joint.columns, codes, index)
        if other_codes is not codes:
            logits = joint.compute_logits(other_codes, index)[:, : column.value_state_count]
            states = np.clip(codes[:, index], 0, column.value_state_count - 1)
            surprisals = logsumexp(logits) - logits[np.arange(len(codes)), states]
        error_probabilities = (1 - uniform_fraction) * joint.compute_marginal(index)
        error_probabilities += uniform_fraction / column.value_state_count
        is_finite = np.isfinite(values[:, index])
        states = np.where(is_finite, codes[:, index], 0)
        state_log_odds = np.log(error_probabilities).take(states) + surprisals
        np.copyto(log_odds[:, index], state_log_odds, where=is_finite)
        if column.is_quantitative:
            finite_values = values[is_finite, index]
            outlier_log_odds[is_finite, index] = column.compute_outlier_log_odds(finite_values)
    numeric_values = to_numeric_values(joint.columns, values)
    if joint.pool is not None:
        _add_residual_log_odds(log_odds, joint.pool, values, codes)
        # The terms only approximate a formula, which one erroneous operand would have violated.
        is_confirmed = joint.constraints.find_confirmed_cells(numeric_values)
        np.minimum(log_odds, 0, out=log_odds, where=is_confirmed)
    log_odds += outlier_log_odds
    violation_counts = joint.constraints.count_violations(numeric_values)
    violation_counts = np.minimum(violation_counts, ERROR_MODEL.max_violation_count)
    log_odds += ERROR_MODEL.violation_log_odds * violation_counts
    return np.where(np.isinf(values), ERROR_MODEL.unparsable_log_odds, log_odds)


def _add_residual_log_odds(
    log_odds: np.ndarray, pool: Pool, values: np.ndarray, codes: np.ndarray
) -> None:
    """Add the evidence of each number whose residual under the Gaussian term exceeds its limit.

    The bins do not show such a residual: an outlier in the training rows gets a bin of its own,
    which the RBM learns, whereas it barely changes the Gaussian.
    """
    coordinates = pool.coordinates
    axes = coordinates.number_axes
    if not axes:
        return
    conditionals = pool.gaussian.compute_conditionals(
        coordinates.encode_rows(values, codes), list(axes)
    )
    for index, normal in conditionals.items():
        if list_hidden_indices(coordinates.columns, index):
            points = coordinates.encode_rows(
                values, hide_related_states(coordinates.columns, codes, index)
            )
            normal = pool.gaussian.compute_conditionals(points, [index])[index]
        assert isinstance(normal, Normal)
        ratios = (
            normal.compute_z_scores(axes[index], values[:, index]) / pool.residual_limits[index]
        )
        log_odds[:, index] += ERROR_MODEL.residual_exponent * np.log(np.fmax(ratios, 1))


def compute_anomaly_scores(
    joint: JointDistribution, values: np.ndarray, codes: np.ndarray, thread_count: int
) -> AnomalyScores:
    """Compute the logarithm of the mean cell odds of each row."""
    if joint.pool is not None:  # A model of format version 1 keeps its scores.
        rbm = joint.rbm.select_blocks(slice(ERROR_MODEL.block_count))
        joint = joint.replace_terms(rbm, joint.pool)
    scores = np.zeros(len(codes))
    column_indices = np.zeros(len(codes), int)

    def score_chunk(chunk: slice) -> None:
        log_odds = compute_cell_log_odds(joint, values[chunk], codes[chunk])
        column_indices[chunk] = log_odds.argmax(axis=1)
        # A missing cell has odds of 1, so that the number of missing cells does not bias the score.
        log_odds[np.isinf(log_odds)] = 0
        scores[chunk] = logsumexp(log_odds) - np.log(log_odds.shape[1])

    joint.process_in_chunks(score_chunk, len(codes), thread_count)
    source_indices = [get_source_index(joint.columns, index) for index in range(codes.shape[1])]
    return AnomalyScores(scores, np.take(source_indices, column_indices))


def compute_expected_values(
    joint: JointDistribution, values: np.ndarray, codes: np.ndarray, column_index: int
) -> np.ndarray:
    """Estimate the value of `column_index` from the other cells, subject to the constraints."""
    other_codes = hide_related_states(joint.columns, codes, column_index)
    estimates = values.copy()
    for index in (column_index, *list_hidden_indices(joint.columns, column_index)):
        estimates[:, index] = _estimate_column(joint, values, other_codes, index)
    return compose_values(joint.columns, estimates, column_index, estimates[:, column_index])


def _estimate_column(
    joint: JointDistribution, values: np.ndarray, codes: np.ndarray, column_index: int
) -> np.ndarray:
    """Compute a robust estimate of one modeled column, without its derived columns."""
    numeric_values = to_numeric_values(joint.columns, values)
    penalties = joint.compute_penalties(codes, numeric_values, column_index)
    distribution = predict_column(joint, values, codes, column_index).subtract_penalties(penalties)
    estimates = distribution.estimate_robust_values()
    return joint.clip_values(estimates, numeric_values, column_index)


def rank_anomalies(
    joint: JointDistribution,
    rows: ParsedRows,
    codes: np.ndarray,
    max_row_count: int | None,
    thread_count: int,
) -> pd.DataFrame:
    """Build the result of `TableModel.odd` for the `max_row_count` highest scores, or for all."""
    scores, column_indices = compute_anomaly_scores(joint, rows.values, codes, thread_count)
    ranking = np.argsort(-scores, kind="stable")[:max_row_count]
    labels, actual_cells, expected_cells = np.full((3, len(ranking)), None)
    for column_index, column in enumerate(joint.columns):
        is_present = ~np.isnan(rows.values[ranking, column_index])
        is_attributed = is_present & (column_indices[ranking] == column_index)
        if not is_attributed.any():
            continue
        row_indices = ranking[is_attributed]
        label = rows.frame_labels[column_index]
        expected_values = compute_expected_values(
            joint, rows.values[row_indices], codes[row_indices], column_index
        )
        labels[is_attributed] = label
        actual_cells[is_attributed] = rows.frame[label].iloc[row_indices].to_numpy(object)
        expected_cells[is_attributed] = column.to_predictions(expected_values).to_numpy(object)
    return pd.DataFrame(
        {
            "oddness": scores[ranking],
            "column": labels,
            "value": actual_cells,
            "expected": expected_cells,
        },
        rows.frame.index[ranking],
    )
