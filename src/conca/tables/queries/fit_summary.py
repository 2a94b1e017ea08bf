"""Summary statistics of a fitted table model: `TableModel.findings_`.

The summary is JSON data. The keys of the typed dictionaries below are the keys of `findings_`, of
the `--json` output and of the model file, so they cannot be renamed.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from conca.tables.distribution.joint import JointDistribution
from conca.tables.queries.anomalies import compute_anomaly_scores, compute_expected_values
from conca.tables.queries.constraint_descriptions import describe_constraints
from conca.tables.schema.columns import ModeledColumn
from conca.tables.schema.derivations import (
    list_hidden_indices,
)
lazy from conca.tables.distribution.pool_fitting import ColumnValidation


@dataclass(frozen=True)
class FitSummaryConfig:
    """Sample sizes and cost limits of the summary. All values are heuristic."""

    #: A column with fewer validation values gets no error estimate.
    min_validation_row_count: int = 10
    #: Limit on the estimated cost of screening the training rows for anomalies, in seconds.
    max_screening_cost: float = 25.0
    #: Estimated cost of screening one row, in seconds per column pair and per visible state.
    screening_unit_cost: float = 25e-9
    #: Number of rows that the first block selects for rescoring.
    anomaly_candidate_count: int = 300
    #: Maximum number of anomalies in the summary.
    max_anomaly_count: int = 15
    #: A row is reported only if its anomaly score, in log odds, is above this threshold.
    anomaly_score_threshold: float = 1.0


CONFIG = FitSummaryConfig()


class ColumnQuality(TypedDict):
    """The validation error of predicting one column from the others.

    Errors are misclassification rates for a category, and otherwise root mean squared errors.
    """

    column: Hashable
    error: float
    #: The error of always predicting the mode or the mean.
    baseline: float
    #: The number of validation rows.
    rows: int


class Anomaly(TypedDict):
    """An anomalous training row, and its most anomalous cell."""

    #: The row number, 1-based.
    row: int
    #: The anomaly score.
    oddness: float
    column: Hashable
    #: The cell's level, or its number or date rounded, since a model file holds no single cell.
    value: str
    expected: str


class FitSummary(TypedDict):
    """The statistics that `fit` computes about its training table."""

    quality: list[ColumnQuality]
    #: [first column name, second column name, strength from 0 to 1], strongest first.
    dependencies: list[list[Hashable]]
    #: Descriptions of the exact constraints.
    rules: list[str]
    #: The number of leading rows that were screened for anomalies.
    screened: int
    #: The most anomalous of those rows, by decreasing score.
    oddest: list[Anomaly]


def summarize_fit(
    joint: JointDistribution,
    values: np.ndarray,
    codes: np.ndarray,
    validations: Mapping[int, ColumnValidation],
    dependencies: Iterable[tuple[int, int, float]],
    thread_count: int,
) -> FitSummary:
    """Compute the summary of a fitted distribution.

    Parameters
    ----------
    joint
        The fitted distribution.
    values, codes : ndarray of shape (row_count, modeled_column_count)
        The numeric value and the state index of each training cell.
    validations : mapping
        The validation errors by column index.
    dependencies : iterable of (int, int, float)
        Pairs of modeled column indices, with the strength of their dependency.
    thread_count : int
        Number of threads for anomaly scoring.

    Returns
    -------
    FitSummary
    """
    names = [column.name for column in joint.columns]
    screened_count = min(len(codes), _compute_screening_limit(joint))
    return FitSummary(
        quality=_list_qualities(joint, validations),
        dependencies=[
            [names[first], names[second], strength]
            for first, second, strength in dependencies
            if first not in list_hidden_indices(joint.columns, second)
            and second not in list_hidden_indices(joint.columns, first)
        ],
        rules=describe_constraints(joint, codes),
        screened=screened_count,
        oddest=_find_anomalies(
            joint, values[:screened_count], codes[:screened_count], thread_count
        ),
    )


def compute_error_reduction(quality: ColumnQuality) -> float:
    """Return the fraction of the baseline error that the model removes, or 0 for no baseline."""
    return 1 - quality["error"] / quality["baseline"] if quality["baseline"] else 0.0


def _list_qualities(
    joint: JointDistribution, validations: Mapping[int, ColumnValidation]
) -> list[ColumnQuality]:
    """List the errors of the columns that have enough validation rows.

    An error has two biases. The validation rows influenced the bins, the constraints, early
    stopping and the pool weights, which lowers it. One member of each term is less accurate than
    their ensemble, which raises it.
    """
    return [
        ColumnQuality(
            column=joint.columns[index].name,
            error=errors.model,
            baseline=errors.baseline,
            rows=row_count,
        )
        for index, (errors, row_count) in validations.items()
        if row_count >= CONFIG.min_validation_row_count and joint.columns[index].derivation is None
    ]


def _compute_screening_limit(joint: JointDistribution) -> int:
    """Return the number of rows that can be screened within `CONFIG.max_screening_cost`."""
    state_count = joint.rbm.visible_count
    row_cost = CONFIG.screening_unit_cost * (len(joint.columns) ** 2 + state_count)
    return int(CONFIG.max_screening_cost / row_cost)


def _find_anomalies(
    joint: JointDistribution,
    values: np.ndarray,
    codes: np.ndarray,
    thread_count: int,
) -> list[Anomaly]:
    """Find the most anomalous rows. The first block screens all rows, and the best are rescored."""
    candidates = np.arange(len(codes))
    if len(codes) > 2 * CONFIG.anomaly_candidate_count:
        first_block = joint.replace_terms(joint.rbm.select_blocks(slice(1)), joint.pool)
        screening_scores, _ = compute_anomaly_scores(first_block, values, codes, thread_count)
        candidates = np.argsort(-screening_scores, kind="stable")[: CONFIG.anomaly_candidate_count]
    scores, column_indices = compute_anomaly_scores(
        joint, values[candidates], codes[candidates], thread_count
    )
    anomalies = []
    for index in np.argsort(-scores, kind="stable")[: CONFIG.max_anomaly_count]:
        if not scores[index] > CONFIG.anomaly_score_threshold:
            break
        row_index = int(candidates[index])
        column_index = column_indices[index]
        column = joint.columns[column_index]
        row_values = values[[row_index]]
        expected_values = compute_expected_values(
            joint, row_values, codes[[row_index]], column_index
        )
        anomalies.append(
            Anomaly(
                row=row_index + 1,
                oddness=float(scores[index]),
                column=column.name,
                value=_describe_cell(column, row_values[0, column_index]),
                expected=_describe_cell(column, expected_values[0]),
            )
        )
    return anomalies


def _describe_cell(column: ModeledColumn, value: float) -> str:
    """Describe `value` without disclosing more than a level or an approximate magnitude."""
    return column.describe_value(value) if np.isfinite(value) else "an unexpected value"
