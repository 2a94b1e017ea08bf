"""Comparison of two rows, and ranking of choices by the probability of a desired outcome."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from conca.tables.distribution.cell_predictor import predict_column
from conca.tables.distribution.constraints import to_numeric_values
from conca.tables.distribution.joint import JointDistribution
from conca.tables.schema.columns import UNKNOWN_STATE, ModeledColumn
from conca.tables.schema.columns.base import MIN_PROBABILITY
from conca.tables.schema.derivations import hide_related_states, update_derived_values
from conca.utils.exceptions import ParameterError
from conca.utils.numerics import softmax

MAX_CHOICE_COUNT = 200_000

#: A quantitative column with more than twice as many bins offers only these quantiles, given the
#: known cells.
_CANDIDATE_QUANTILE_LEVELS = np.linspace(0.05, 0.95, 9)

_INEQUALITY_PATTERN = re.compile(r"\s*(?P<operator>[<>]=?)(?P<threshold>.+)")
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class AdviceConfig:
    """The thresholds of plausibility and support. All values are heuristic."""

    #: A chosen cell is implausible if the row's other cells reduce its probability by this factor.
    min_lift: float = 0.05
    #: A choice is ranked last if it has fewer training rows than `min_support`, and also fewer than
    #: `min_relative_support` of those of the most frequent choice.
    min_support: float = 10
    min_relative_support: float = 0.25


ADVICE = AdviceConfig()


@dataclass(frozen=True)
class Comparison:
    """The energies of two rows, and their relative probability.

    If the rows differ in one cell, the probability agrees with `predict_proba`, which uses more
    than the energy. Otherwise the row with the lower energy is more probable.

    Attributes
    ----------
    energy_a, energy_b : float
        The energies of the rows. `float(comparison)` is their difference.
    likelier : {"a", "b"}
        The more probable row.
    probability_a : float
        The probability of row a, given that the row is a or b.
    """

    energy_a: float
    energy_b: float
    likelier: str
    probability_a: float

    def __float__(self) -> float:
        return self.energy_a - self.energy_b


class _Outcome(NamedTuple):
    """A desired outcome in one column."""

    column_index: int
    #: P(outcome | state) for each value state.
    state_fractions: np.ndarray


def compare_rows(joint: JointDistribution, values: np.ndarray, codes: np.ndarray) -> Comparison:
    """Compare the two rows of `values`, whose states are `codes`."""
    # Free energies have the same normalizer only if the rows have the same known columns.
    if np.array_equal(codes[0] < 0, codes[1] < 0):
        energies = joint.compute_energies(codes)
    else:
        energies = _compute_negative_log_probabilities(joint, codes)
    logits = _compute_pooled_logits(joint, values, codes)
    probability_a = float(softmax(-energies if logits is None else logits)[0])
    energy_a, energy_b = energies.tolist()
    return Comparison(
        energy_a=energy_a,
        energy_b=energy_b,
        likelier="a" if probability_a >= 0.5 else "b",
        probability_a=probability_a,
    )


def _compute_pooled_logits(
    joint: JointDistribution, values: np.ndarray, codes: np.ndarray
) -> np.ndarray | None:
    """Compute the logits of the only cell whose value differs between two rows, or return None."""
    is_equal = np.isclose(values[0], values[1], rtol=0, atol=0, equal_nan=True)
    differing_indices = np.flatnonzero(~is_equal).tolist()
    if len(differing_indices) != 1 or not np.isfinite(values[:, differing_indices]).all():
        return None
    [column_index] = differing_indices
    distribution = predict_column(joint, values[:1], codes[:1], column_index)
    return distribution.logits[0, codes[:, column_index]]


def _compute_negative_log_probabilities(joint: JointDistribution, codes: np.ndarray) -> np.ndarray:
    """Compute -log p(known cells) for each row of `codes`, by the chain rule."""
    energies = np.zeros(len(codes))
    prefix_codes = np.full_like(codes, UNKNOWN_STATE)
    for column_index, states in enumerate(codes.T):
        conditional = softmax(joint.compute_logits(prefix_codes, column_index))
        probabilities = np.maximum(conditional[np.arange(len(codes)), states], MIN_PROBABILITY)
        energies -= np.where(states >= 0, np.log(probabilities), 0)
        prefix_codes[:, column_index] = states
    return energies


def rank_choices(
    joint: JointDistribution,
    fixed_values: np.ndarray,
    fixed_codes: np.ndarray,
    choice_indices: Sequence[int],
    desired_outcomes: Mapping[int, object],
    row_count: int,
) -> pd.DataFrame:
    """Rank the combinations of values for some columns by the probability of an outcome.

    Parameters
    ----------
    joint : JointDistribution
    fixed_values, fixed_codes : ndarray of shape (column_count,)
        The values and states of the known cells.
    choice_indices : sequence of int
        The columns whose values can be chosen.
    desired_outcomes : mapping
        A value, or an inequality such as ">=15", for each column index of the outcome.
    row_count : int
        The number of training rows.

    Returns
    -------
    pandas.DataFrame
        The plausible combinations with the fewest constraint violations, in descending order of
        `probability`, except that those with little `support` come last.
    """
    values = fixed_values[None].copy()
    codes = fixed_codes[None].copy()
    free_indices = [*choice_indices, *desired_outcomes]
    values[:, free_indices] = np.nan
    codes[:, free_indices] = UNKNOWN_STATE
    codes[:, update_derived_values(joint.columns, values, free_indices)] = UNKNOWN_STATE
    candidates = [_list_candidate_values(joint, values, codes, index) for index in choice_indices]
    choice_count = math.prod(map(len, candidates))
    if choice_count > MAX_CHOICE_COUNT:
        raise ParameterError(
            "choose",
            f"has {choice_count:,} combinations of values, above the limit of "
            f"{MAX_CHOICE_COUNT:,}: choose fewer columns",
        )
    values = np.tile(values, (choice_count, 1))
    codes = np.tile(codes, (choice_count, 1))
    for index, grid in zip(choice_indices, np.meshgrid(*candidates, indexing="ij"), strict=True):
        values[:, index] = grid.ravel()
        codes[:, index] = joint.columns[index].encode_values(values[:, index])
    for index in update_derived_values(joint.columns, values, choice_indices):
        codes[:, index] = joint.columns[index].encode_values(values[:, index])

    cell_violations = joint.constraints.count_violations(to_numeric_values(joint.columns, values))
    violation_counts = joint.count_structural_zeros(codes) + cell_violations.sum(axis=1)
    is_feasible = violation_counts == violation_counts.min()
    values = values[is_feasible]
    codes = codes[is_feasible]
    lifts = _compute_min_lifts(joint, values, codes, choice_indices)
    is_plausible = lifts >= ADVICE.min_lift * min(1, lifts.max())
    values = values[is_plausible]
    codes = codes[is_plausible]

    outcomes = [
        _Outcome(index, _compute_outcome_fractions(joint.columns[index], outcome))
        for index, outcome in desired_outcomes.items()
    ]
    probabilities = _compute_outcome_probabilities(joint, values, codes, outcomes)
    supports = row_count * _compute_choice_frequencies(joint, values, codes, choice_indices)
    min_support = min(ADVICE.min_support, ADVICE.min_relative_support * supports.max())
    ranking = np.lexsort((-probabilities, supports < min_support))

    cells_by_name = {}
    for index in choice_indices:
        column = joint.columns[index]
        cells_by_name[column.name] = column.to_predictions(values[ranking, index])
    table = pd.DataFrame(cells_by_name)
    table.insert(table.shape[1], "probability", probabilities[ranking], allow_duplicates=True)
    table.insert(
        table.shape[1], "support", supports[ranking].round().astype(int), allow_duplicates=True
    )
    return table


def _predict_probabilities(
    joint: JointDistribution, values: np.ndarray, codes: np.ndarray, column_index: int
) -> np.ndarray:
    """Compute the probabilities of the value states of `column_index`, in bounded memory."""
    probabilities = np.empty((len(codes), joint.columns[column_index].value_state_count))

    def predict_chunk(chunk: slice) -> None:
        distribution = predict_column(joint, values[chunk], codes[chunk], column_index)
        probabilities[chunk] = distribution.probabilities

    joint.process_in_chunks(predict_chunk, len(codes), thread_count=1)
    return probabilities


def _compute_min_lifts(
    joint: JointDistribution, values: np.ndarray, codes: np.ndarray, choice_indices: Sequence[int]
) -> np.ndarray:
    """Compute each row's least p(chosen cell | other known cells) / p(chosen cell)."""
    lifts = np.full(len(codes), np.inf)
    for index in choice_indices:
        other_codes = hide_related_states(joint.columns, codes, index)
        ratios = _predict_probabilities(joint, values, other_codes, index) / joint.compute_marginal(
            index
        )
        lifts = np.minimum(lifts, ratios[np.arange(len(codes)), codes[:, index]])
    return lifts


def _compute_choice_frequencies(
    joint: JointDistribution, values: np.ndarray, codes: np.ndarray, choice_indices: Sequence[int]
) -> np.ndarray:
    """Estimate the fraction of training rows with each row's chosen states, by the chain rule."""
    frequencies = np.ones(len(codes))
    prefix_codes = np.full_like(codes, UNKNOWN_STATE)
    for index in choice_indices:
        column = joint.columns[index]
        probabilities = _predict_probabilities(joint, values, prefix_codes, index)
        frequencies *= (1 - column.missing_rate) * probabilities[
            np.arange(len(codes)), codes[:, index]
        ]
        if not column.is_quantitative:  # Rare levels share a state.
            frequencies *= column.compute_value_fractions(values[:, index])
        prefix_codes[:, index] = codes[:, index]
    return frequencies


def _list_candidate_values(
    joint: JointDistribution, values: np.ndarray, codes: np.ndarray, column_index: int
) -> np.ndarray:
    """List the typical value of each state that is offered for `column_index` in one row."""
    column = joint.columns[column_index]
    states = np.arange(column.value_state_count)
    if column.is_quantitative and len(states) > 2 * len(_CANDIDATE_QUANTILE_LEVELS):
        [probabilities] = _predict_probabilities(joint, values, codes, column_index)
        states = np.unique(probabilities.cumsum().searchsorted(_CANDIDATE_QUANTILE_LEVELS))
    return column.get_typical_values(states)


def _compute_outcome_fractions(column: ModeledColumn, outcome: object) -> np.ndarray:
    """Compute P(outcome | state) for each value state. `outcome` is a value or an inequality."""
    values = column.parse_cells([outcome])
    if np.isfinite(values[0]):  # Tested first, because a level can look like an inequality.
        fractions = np.zeros(column.value_state_count)
        fractions[column.encode_values(values)] = column.compute_value_fractions(values)
        if not fractions.any():
            raise ParameterError(
                "want",
                f"has the value {outcome} for column {column.name!r}, which has a negligible "
                f"probability: use '>={outcome}' or '<={outcome}'",
            )
        return fractions

    inequality = _INEQUALITY_PATTERN.fullmatch(outcome) if isinstance(outcome, str) else None
    if inequality is None or not column.is_ordered:
        raise ValueError(column.format_parse_error(outcome))
    threshold = column.parse_number(inequality["threshold"])
    if not np.isfinite(threshold):
        raise ValueError(column.format_parse_error(inequality["threshold"]))
    is_satisfied = _OPERATORS[inequality["operator"]](column.state_quantiles, threshold)
    return is_satisfied.mean(axis=1)


def _compute_outcome_probabilities(
    joint: JointDistribution, values: np.ndarray, codes: np.ndarray, outcomes: list[_Outcome]
) -> np.ndarray:
    """Compute the joint probability of all `outcomes` in each row, by the chain rule."""
    (column_index, state_fractions), *remaining_outcomes = outcomes
    probabilities = _predict_probabilities(joint, values, codes, column_index) * state_fractions
    if remaining_outcomes:
        values = values.copy()
        codes = codes.copy()
        for state in np.flatnonzero(state_fractions):
            codes[:, column_index] = state
            values[:, column_index] = joint.columns[column_index].get_typical_values(
                codes[:, column_index]
            )
            probabilities[:, state] *= _compute_outcome_probabilities(
                joint, values, codes, remaining_outcomes
            )
    return probabilities.sum(axis=1)
