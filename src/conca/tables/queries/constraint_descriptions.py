"""Text descriptions of a table's exact constraints, for the fit summary."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from conca.tables.distribution.joint import JointDistribution

_MAX_DESCRIPTION_COUNT = 25
_MAX_CONSEQUENT_COUNT = 8
_MIN_SUPPORT = 10  # training rows that satisfy the antecedent of a reported implication


class _Assignment(NamedTuple):
    """The condition that one modeled column is in one state."""

    column_index: int
    state: int


def describe_constraints(joint: JointDistribution, codes: np.ndarray) -> list[str]:
    """Describe the equalities, then the implications, then the order constraints of `joint`.

    `codes` are the states of the training cells, with shape (row_count, modeled_column_count).
    """
    names = [column.name for column in joint.columns]
    equalities = joint.constraints.format_equalities(names)
    orders = joint.constraints.format_orders(names)
    descriptions = equalities + _describe_implications(joint, codes) + orders
    return descriptions[:_MAX_DESCRIPTION_COUNT]


def _describe_implications(joint: JointDistribution, codes: np.ndarray) -> list[str]:
    """Describe the implications as "If ..., then ...", by decreasing support."""
    implications = _find_implications(joint)
    state_counts = [
        np.bincount(column_codes + 1, minlength=column.state_count + 1)[1:]  # code -1 is unknown
        for column_codes, column in zip(codes.T, joint.columns, strict=True)
    ]
    supports = {
        antecedent: state_counts[antecedent.column_index][antecedent.state]
        for antecedent in implications
    }
    descriptions: list[str] = []
    for antecedent in sorted(supports, key=supports.__getitem__, reverse=True):
        if supports[antecedent] < _MIN_SUPPORT or len(descriptions) == _MAX_DESCRIPTION_COUNT:
            break
        consequents = implications[antecedent]
        clauses = [
            _format_assignment(joint, consequent)
            for consequent in consequents[:_MAX_CONSEQUENT_COUNT]
        ]
        if len(consequents) > _MAX_CONSEQUENT_COUNT:
            clauses.append("...")
        descriptions.append(
            f"If {_format_assignment(joint, antecedent)}, then {', '.join(clauses)}"
        )
    return descriptions


def _find_implications(joint: JointDistribution) -> dict[_Assignment, list[_Assignment]]:
    """Map each assignment to those it implies: the only state of a column that it co-occurs with.

    Only states that represent a single value, or a missing value, are considered.
    """
    excluded_states: dict[tuple[_Assignment, int], set[int]] = defaultdict(set)
    for first_index, first_state, second_index, second_state in joint.structural_zeros.tolist():
        excluded_states[_Assignment(first_index, first_state), second_index].add(second_state)
        excluded_states[_Assignment(second_index, second_state), first_index].add(first_state)

    implications: dict[_Assignment, list[_Assignment]] = defaultdict(list)
    for (antecedent, column_index), states in excluded_states.items():
        state_count = joint.columns[column_index].state_count
        if len(states) != state_count - 1:
            continue
        (remaining_state,) = set(range(state_count)) - states
        consequent = _Assignment(column_index, remaining_state)
        if _is_exact(joint, antecedent) and _is_exact(joint, consequent):
            implications[antecedent].append(consequent)
    return implications


def _is_exact(joint: JointDistribution, assignment: _Assignment) -> bool:
    """Return whether the assigned state represents a single value or a missing value."""
    column = joint.columns[assignment.column_index]
    is_missing_state = assignment.state == column.value_state_count
    return is_missing_state or bool(column.exact_state_mask[assignment.state])


def _format_assignment(joint: JointDistribution, assignment: _Assignment) -> str:
    column = joint.columns[assignment.column_index]
    return f"{column.name} is {column.format_state(assignment.state)}"
