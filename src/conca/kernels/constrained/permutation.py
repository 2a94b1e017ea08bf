"""Annealing and robust tabu search (Taillard 1991) over permutations, by swaps.

Variable `row * size + column` is 1 if `columns[row] == column`. With cached fields and pair terms,
a swap is evaluated in constant time for any quadratic objective.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.constrained.common import (
    BEST_ENERGY,
    ENERGY,
    MAX_THRESHOLD,
    STEP_COUNT,
    Objective,
    copy_array,
    draw_fraction,
    draw_threshold,
    get_coupling,
    update_fields,
    update_record,
)
from conca.kernels.jit import inline, kernel

_MAX_TENURE_FACTOR = 8


class PermutationState(NamedTuple):
    columns: np.ndarray
    best_columns: np.ndarray
    fields: np.ndarray
    #: The field of each row's current variable.
    row_fields: np.ndarray
    #: For two rows, the coupling of their current variables plus that of their swapped ones.
    pair_terms: np.ndarray
    #: The step until which each variable may not be set.
    tabu_steps: np.ndarray
    status: np.ndarray
    seed: np.ndarray


@inline
def _get_variable(state: PermutationState, row: int, source_row: int) -> int:
    """Return the variable that assigns the column of `source_row` to `row`."""
    return np.uint32(row * state.columns.size + state.columns[np.uint32(source_row)])  # type: ignore[return-value]


@inline
def _update_row(objective: Objective, state: PermutationState, row: int) -> None:
    """Recompute the pair terms of `row`, and the fields of all rows."""
    variable = _get_variable(state, row, row)
    for other in range(state.columns.size):
        other_variable = _get_variable(state, other, other)
        term = get_coupling(objective, variable, other_variable) + get_coupling(
            objective, _get_variable(state, row, other), _get_variable(state, other, row)
        )
        state.pair_terms[row, other] = term
        state.pair_terms[other, row] = term
        state.row_fields[other] = state.fields[other_variable]


@inline
def _evaluate_swap(state: PermutationState, first: int, second: int) -> float:
    added = state.fields[_get_variable(state, first, second)]
    added += state.fields[_get_variable(state, second, first)]
    removed = state.row_fields[np.uint32(first)] + state.row_fields[np.uint32(second)]
    return added - removed + state.pair_terms[np.uint32(first), np.uint32(second)]


@inline
def _apply_swap(objective: Objective, state: PermutationState, first: int, second: int) -> int:
    """Swap the columns of two rows, update all cached sums, and return the work."""
    state.status[ENERGY] += _evaluate_swap(state, first, second)
    fields = state.fields
    first_removed = _get_variable(state, first, first)
    second_removed = _get_variable(state, second, second)
    first_added = _get_variable(state, first, second)
    second_added = _get_variable(state, second, first)
    work = 20 * state.columns.size
    if 8 * objective.couplings.values.size > objective.matrix.size > 0:
        # One pass over four rows. Converting each to float64 first keeps the sum exact.
        matrix = objective.matrix
        for index in range(fields.size):
            added = np.float64(matrix[first_added, index]) + matrix[second_added, index]
            removed = np.float64(matrix[first_removed, index]) + matrix[second_removed, index]
            fields[index] += added - removed
        work += fields.size * 2 // 3
    else:
        for removed_variable, added_variable in (
            (first_removed, first_added),
            (second_removed, second_added),
        ):
            work += update_fields(objective, fields, removed_variable, -1.0)
            work += update_fields(objective, fields, added_variable, 1.0)
    state.columns[first], state.columns[second] = state.columns[second], state.columns[first]
    for row in (first, second):
        _update_row(objective, state, row)
    if update_record(state.status, 0.0, state.status[ENERGY]):
        copy_array(state.columns, state.best_columns)
    return work


@inline
def _refresh_state(objective: Objective, state: PermutationState) -> None:
    copy_array(objective.linear, state.fields)
    state.status[ENERGY] = 0
    for row in range(state.columns.size):
        variable = _get_variable(state, row, row)
        state.status[ENERGY] += state.fields[variable]
        update_fields(objective, state.fields, variable, 1.0)
    for row in range(state.columns.size):
        _update_row(objective, state, row)
    if update_record(state.status, 0.0, state.status[ENERGY]):
        copy_array(state.columns, state.best_columns)


@kernel
def anneal_swaps(
    objective: Objective,
    state: PermutationState,
    temperature: float,
    work_limit: float,
    is_stale: bool,
) -> float:
    """Propose the swaps of each row in turn, and return the fraction accepted uphill."""
    if is_stale:
        _refresh_state(objective, state)
    size = state.columns.size
    max_change = MAX_THRESHOLD * temperature
    proposal_count = 0
    uphill_count = 0
    work = 0
    while work < work_limit:
        state.status[STEP_COUNT] += 1
        first = 1 + int(state.status[STEP_COUNT]) % (size - 1)
        for second in range(first):
            change = _evaluate_swap(state, first, second)
            if change < max_change and change < draw_threshold(state.seed, temperature):
                work += _apply_swap(objective, state, first, second)
                if change > 1e-3 * temperature:
                    uphill_count += 1
        proposal_count += first
        work += 20 + 4 * first
    return uphill_count / proposal_count


@kernel
def search_swaps(
    objective: Objective, state: PermutationState, work_limit: float, is_stale: bool
) -> None:
    """Make the best swap per step, unless it restores two recent assignments and is no record."""
    if is_stale:
        _refresh_state(objective, state)
    status = state.status
    size = state.columns.size
    work = 0
    while work < work_limit:
        status[STEP_COUNT] += 1
        step = status[STEP_COUNT]
        aspiration_change = status[BEST_ENERGY] - status[ENERGY]
        best_first = 1
        best_second = 0
        best_change = np.inf
        for first in range(1, size):
            for second in range(first):
                change = _evaluate_swap(state, first, second)
                if change < best_change and (
                    state.tabu_steps[_get_variable(state, first, second)] < step
                    or state.tabu_steps[_get_variable(state, second, first)] < step
                    or change < aspiration_change
                ):
                    best_first = first
                    best_second = second
                    best_change = change
        for row in (best_first, best_second):
            tenure = _MAX_TENURE_FACTOR * size * draw_fraction(state.seed) ** 3
            state.tabu_steps[_get_variable(state, row, row)] = step + tenure
        work += size * size + _apply_swap(objective, state, best_first, best_second)
