"""Discovery of the conditions under which a column is blank because it does not apply."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.tables.schema.columns import CategoryColumn, DateColumn, ModeledColumn, NumberColumn
from conca.tables.schema.columns.applicability_rule import ApplicabilityRule
from conca.tables.schema.g_test import INVERSE_ERROR_RATE
from conca.tables.schema.name_semantics import NameSemantics


@dataclass(frozen=True)
class ApplicabilityConfig:
    """The thresholds of the search. All values are heuristic."""

    #: Rules are searched in a random sample of at most this many rows.
    max_row_count: int = 20_000
    #: The fraction of the matching rows that may have a value, to allow for entry errors.
    max_exception_rate: float = 0.02
    #: The other rows must have values at this multiple of the rate of the matching rows.
    min_rate_ratio: float = 20
    #: A level is part of a rule only if chance explains its blanks with at most exp(-this value).
    min_level_surprisal: float = 3
    #: A category with more levels is not a filter column.
    max_level_count: int = 100
    #: A threshold needs this mean number of rows per value of its filter column, since blanks at
    #: one end of a counter are a gap in the records, and must match this fraction of the blanks.
    min_rows_per_value: float = 3
    min_threshold_fraction: float = 1 / 3
    #: A further rule for a column must match this fraction of the blanks that are left.
    min_added_fraction: float = 0.1
    max_rule_count: int = 3
    #: In a date with more blanks than this, a blank means that the event did not occur.
    min_event_blank_rate: float = 0.5


APPLICABILITY = ApplicabilityConfig()

_MAX_LISTED_LEVEL_COUNT = 4


class _FilterCounts(NamedTuple):
    """For each distinct value of a filter column, its rows and those with each column present."""

    values: np.ndarray
    #: Shape (value_count, 1).
    row_counts: np.ndarray
    #: Shape (value_count, incomplete_column_count).
    present_counts: np.ndarray


class _Candidate(NamedTuple):
    """A significant rule for the incomplete column at `position`."""

    position: int
    log_likelihood_ratio: float
    rule: ApplicabilityRule


def find_applicability_rules(
    columns: Sequence[ModeledColumn], values: np.ndarray
) -> dict[int, list[ApplicabilityRule]]:
    """Find the rules of each column by index, from the training `values` of `columns`."""
    if len(values) > APPLICABILITY.max_row_count:
        values = np.random.default_rng(0).choice(values, APPLICABILITY.max_row_count, replace=False)
    incomplete_indices = [
        index
        for index, column in enumerate(columns)
        if column.missing_rate > 0 and not column.is_checkbox
    ]
    if not incomplete_indices:
        return {}
    is_present = ~np.isnan(values[:, incomplete_indices])
    min_evidence = math.log(INVERSE_ERROR_RATE * len(columns) * len(incomplete_indices))
    candidates_by_index = defaultdict(list)
    for filter_index, column in enumerate(columns):
        filter_values = values[:, filter_index]
        for candidate in _find_candidates(
            filter_index, column, filter_values, is_present, min_evidence
        ):
            candidates_by_index[incomplete_indices[candidate.position]].append(candidate)
    rules_by_index = {
        index: _select_rules(candidates, values, index)
        for index, candidates in candidates_by_index.items()
    }
    for index in incomplete_indices:
        if index not in rules_by_index and _is_event_date(columns[index]):
            # No other column records whether the event occurred, so the date is its own filter.
            description = "its event is not recorded, as in most rows"
            rule = ApplicabilityRule(filter_index=index, intervals=[], description=description)
            rules_by_index[index] = [rule]
    return rules_by_index


def _is_event_date(column: ModeledColumn) -> bool:
    """Test whether `column` is a date that most rows lack, such as that of a transplant."""
    return (
        isinstance(column, DateColumn)
        and column.missing_rate > APPLICABILITY.min_event_blank_rate
        and column.missing_codes is None
        and not NameSemantics.from_name(column.name).is_birth
    )


def _find_candidates(
    filter_index: int,
    column: ModeledColumn,
    filter_values: np.ndarray,
    is_present: np.ndarray,
    min_evidence: float,
) -> Iterator[_Candidate]:
    """Find the significant rules whose filter is `column`."""
    if isinstance(column, CategoryColumn) and len(column.levels) <= APPLICABILITY.max_level_count:
        if column.is_checkbox:
            filter_values = np.isnan(filter_values).astype(float)
        counts = _count_by_value(filter_values, is_present)
        yield from _find_level_rules(filter_index, column, counts, min_evidence)
    elif isinstance(column, NumberColumn) and column.step >= 1:
        counts = _count_by_value(filter_values, is_present)
        yield from _find_threshold_rules(filter_index, column, counts, 1, min_evidence)
        negated = _FilterCounts(
            -counts.values[::-1], counts.row_counts[::-1], counts.present_counts[::-1]
        )
        yield from _find_threshold_rules(filter_index, column, negated, -1, min_evidence)
    elif isinstance(column, NumberColumn) and column.state_bounds.lower[0] == 0:
        # In a measured quantity, blanks beyond a threshold are more likely to be nonresponse, so
        # the only candidate is an amount of 0.
        counts = _count_by_value(np.sign(filter_values), is_present)
        if 0 in counts.values:
            yield from _find_threshold_rules(filter_index, column, counts, 1, min_evidence)


def _count_by_value(filter_values: np.ndarray, is_present: np.ndarray) -> _FilterCounts:
    """Group the rows by their finite `filter_values`."""
    rows = np.flatnonzero(np.isfinite(filter_values))
    rows = rows[np.argsort(filter_values[rows])]
    values, starts, row_counts = np.unique(
        filter_values[rows], return_index=True, return_counts=True
    )
    # The counts fit in int16, because `max_row_count` does.
    present_counts = np.add.reduceat(is_present[rows], starts, dtype=np.int16).astype(int)
    return _FilterCounts(values, row_counts[:, None], present_counts)


def _compute_log_likelihoods(row_counts: np.ndarray, present_counts: np.ndarray) -> np.ndarray:
    """Compute the maximum Bernoulli log likelihood of `present_counts` among `row_counts`."""
    absent_counts = row_counts - present_counts
    present_terms = present_counts * np.log(np.maximum(present_counts, 1))
    absent_terms = absent_counts * np.log(np.maximum(absent_counts, 1))
    return present_terms + absent_terms - row_counts * np.log(np.maximum(row_counts, 1))


def _compute_split_ratios(
    counts: _FilterCounts, row_counts: np.ndarray, present_counts: np.ndarray
) -> np.ndarray:
    """Compute the log likelihood ratio of a separate rate of blanks in a subset of the rows."""
    total_rows = counts.row_counts.sum(axis=0)
    total_present = counts.present_counts.sum(axis=0)
    return (
        _compute_log_likelihoods(row_counts, present_counts)
        + _compute_log_likelihoods(total_rows - row_counts, total_present - present_counts)
        - _compute_log_likelihoods(total_rows, total_present)
    )


def _is_blank_subset(
    counts: _FilterCounts, row_counts: np.ndarray, present_counts: np.ndarray
) -> np.ndarray:
    """Test whether a subset of the rows is blank except for entry errors."""
    other_rows = counts.row_counts.sum(axis=0) - row_counts
    other_present = counts.present_counts.sum(axis=0) - present_counts
    other_rates = other_present / np.maximum(other_rows, 1)
    max_rates = np.minimum(
        APPLICABILITY.max_exception_rate, other_rates / APPLICABILITY.min_rate_ratio
    )
    return present_counts <= max_rates * row_counts


def _find_level_rules(
    filter_index: int, column: CategoryColumn, counts: _FilterCounts, min_evidence: float
) -> Iterator[_Candidate]:
    """For each incomplete column, test the union of the levels in which it is blank."""
    is_blank = _is_blank_subset(counts, counts.row_counts, counts.present_counts)
    other_rows = (counts.row_counts * ~is_blank).sum(axis=0)
    other_absent = other_rows - (counts.present_counts * ~is_blank).sum(axis=0)
    surprisals = counts.row_counts * np.log((other_rows + 1) / (other_absent + 0.5))
    is_blank &= surprisals >= APPLICABILITY.min_level_surprisal
    row_counts = (counts.row_counts * is_blank).sum(axis=0)
    present_counts = (counts.present_counts * is_blank).sum(axis=0)
    ratios = _compute_split_ratios(counts, row_counts, present_counts)
    for position in np.flatnonzero(ratios > min_evidence).tolist():
        levels = counts.values[is_blank[:, position]]
        if ratios[position] < min_evidence + math.log(math.comb(len(counts.values), len(levels))):
            continue
        yield _Candidate(
            position, ratios[position], _create_level_rule(filter_index, column, levels)
        )


def _create_level_rule(
    filter_index: int, column: CategoryColumn, levels: np.ndarray
) -> ApplicabilityRule:
    """Create the rule for `levels`. In a checkbox, level 0 is checked and level 1 is blank."""
    if column.is_checkbox and levels[0] == 1:
        description = f"{column.name} is blank"
        return ApplicabilityRule(filter_index=filter_index, intervals=[], description=description)
    labels = column.format_values(levels[:_MAX_LISTED_LEVEL_COUNT])
    if len(levels) > len(labels):
        labels.append(f"one of {len(levels) - len(labels)} other levels")
    return ApplicabilityRule(
        filter_index=filter_index,
        intervals=[(level, level) for level in levels.tolist()],
        description=f"{column.name} is {' or '.join(labels)}",
    )


def _find_threshold_rules(
    filter_index: int, column: NumberColumn, counts: _FilterCounts, sign: int, min_evidence: float
) -> Iterator[_Candidate]:
    """Test the maximum likelihood threshold on `counts.values`, which were multiplied by `sign`.

    If the rate of blanks changes gradually, the rows below that threshold are not all blank.
    """
    if len(counts.values) < 2 or counts.row_counts.mean() < APPLICABILITY.min_rows_per_value:
        return
    row_counts = counts.row_counts.cumsum(axis=0)[:-1]
    present_counts = counts.present_counts.cumsum(axis=0)[:-1]
    ratios = _compute_split_ratios(counts, row_counts, present_counts)
    best = ratios.argmax(axis=0)
    best_cells = (best, np.arange(len(best)))
    is_significant = ratios[best_cells] > min_evidence + math.log(len(counts.values))
    is_blank = _is_blank_subset(counts, row_counts[best, 0], present_counts[best_cells])
    blank_counts = (counts.row_counts - counts.present_counts).sum(axis=0)
    is_major = row_counts[best, 0] >= APPLICABILITY.min_threshold_fraction * blank_counts
    is_extreme_value = best == 0
    is_accepted = is_significant & is_blank & (is_major | is_extreme_value)
    for position in np.flatnonzero(is_accepted).tolist():
        threshold = sign * float(counts.values[best[position]])
        [text] = column.format_values(np.array([threshold]))
        rule = ApplicabilityRule(
            filter_index=filter_index,
            intervals=[(None, threshold) if sign > 0 else (threshold, None)],
            description=f"{column.name} is at {'most' if sign > 0 else 'least'} {text}",
        )
        yield _Candidate(position, ratios[best[position], position], rule)


def _select_rules(
    candidates: list[_Candidate], values: np.ndarray, column_index: int
) -> list[ApplicabilityRule]:
    """Select the strongest rule, and then those that explain further blanks of `column_index`."""
    is_unexplained = np.isnan(values[:, column_index])
    rules: list[ApplicabilityRule] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.log_likelihood_ratio):
        is_matched = candidate.rule.is_matched(values)
        added_count = np.count_nonzero(is_matched & is_unexplained)
        if not rules or added_count > APPLICABILITY.min_added_fraction * is_unexplained.sum():
            rules.append(candidate.rule)
            is_unexplained &= ~is_matched
        if len(rules) == APPLICABILITY.max_rule_count:
            break
    return rules
