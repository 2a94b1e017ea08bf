"""Constraint weighting for binary variables, a linear objective and hard linear constraints.

The search keeps the objective below the best feasible value, by the flips that violate least per
unit of objective, and repairs the resulting violations. Violated constraints gain weight before
each repair, so the search leaves every local minimum.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.constrained.common import (
    BEST_ENERGY,
    BEST_VIOLATION,
    ENERGY,
    STEP_COUNT,
    SparseRows,
    compute_violation,
    copy_array,
    draw_index,
    update_record,
)
from conca.kernels.jit import inline, kernel

# These limits bound the work of one step on a large model.
_MAX_CANDIDATE_COUNT = 512
_MAX_REWEIGHTED_COUNT = 32
_PRICE_SMOOTHING = 0.02


class WeightingModel(NamedTuple):
    costs: np.ndarray
    #: 1 / |cost|, or 0 where the cost is 0.
    inverse_costs: np.ndarray
    #: A change of the objective below this is a rounding error.
    tolerance: float
    columns: SparseRows
    rows: SparseRows
    row_lower: np.ndarray
    row_upper: np.ndarray
    #: The largest absolute coefficient of each constraint.
    row_scales: np.ndarray


class IndexSet(NamedTuple):
    """A set whose elements are `members[:size[0]]`, with `positions` as the inverse."""

    members: np.ndarray
    positions: np.ndarray
    size: np.ndarray


class WeightingState(NamedTuple):
    #: The step of each variable's next flip: 1 at value 0, and -1 at value 1.
    directions: np.ndarray
    best_directions: np.ndarray
    #: The change in weighted violation by flipping each variable.
    scores: np.ndarray
    flip_steps: np.ndarray
    #: Whether a variable's constraints have changed since its last flip.
    is_released: np.ndarray
    activities: np.ndarray
    weights: np.ndarray
    violated_rows: IndexSet
    #: The variables whose flip lowers the objective.
    improving_variables: IndexSet
    #: One running mean: the weighted violation that a unit of objective costs.
    price: np.ndarray
    status: np.ndarray
    seed: np.ndarray


@inline
def _add_member(index_set: IndexSet, member: int) -> None:
    index_set.members[index_set.size[0]] = member
    index_set.positions[member] = index_set.size[0]
    index_set.size[0] += 1


@inline
def _remove_member(index_set: IndexSet, member: int) -> None:
    index_set.size[0] -= 1
    last_member = index_set.members[index_set.size[0]]
    index_set.members[index_set.positions[member]] = last_member
    index_set.positions[last_member] = index_set.positions[member]


@inline
def _add_row_scores(model: WeightingModel, state: WeightingState, row: int, weight: float) -> int:
    """Add a constraint's share of the scores at `weight`, and return the work."""
    lower = model.row_lower[row]
    upper = model.row_upper[row]
    activity = state.activities[row]
    violation = compute_violation(activity, lower, upper)
    work = 4
    for entry in range(model.rows.indptr[row], model.rows.indptr[row + 1]):
        variable = model.rows.indices[entry]
        flipped = activity + state.directions[variable] * model.rows.values[entry]
        state.scores[variable] += weight * (compute_violation(flipped, lower, upper) - violation)
        work += 2
    return work


@inline
def _flip_variable(model: WeightingModel, state: WeightingState, variable: int) -> int:
    """Flip `variable`, update all cached sums, and return the work."""
    step = state.directions[variable]
    score = state.scores[variable]
    work = 40
    for column_entry in range(model.columns.indptr[variable], model.columns.indptr[variable + 1]):
        row = model.columns.indices[column_entry]
        lower = model.row_lower[row]
        upper = model.row_upper[row]
        old = state.activities[row]
        new = old + step * model.columns.values[column_entry]
        state.activities[row] = new
        work += 4
        scale = model.row_scales[row]
        if min(old, new) - scale >= lower and max(old, new) + scale <= upper:
            continue
        old_violation = compute_violation(old, lower, upper)
        new_violation = compute_violation(new, lower, upper)
        if new_violation > 0 and old_violation == 0:
            _add_member(state.violated_rows, row)
        elif old_violation > 0 and new_violation == 0:
            _remove_member(state.violated_rows, row)
        weight = state.weights[row]
        for entry in range(model.rows.indptr[row], model.rows.indptr[row + 1]):
            neighbor = model.rows.indices[entry]
            shift = state.directions[neighbor] * model.rows.values[entry]
            new_change = compute_violation(new + shift, lower, upper) - new_violation
            old_change = compute_violation(old + shift, lower, upper) - old_violation
            state.scores[neighbor] += weight * (new_change - old_change)
            state.is_released[neighbor] = True
            work += 4
    state.scores[variable] = -score
    state.directions[variable] = -step
    state.is_released[variable] = False
    state.flip_steps[variable] = state.status[STEP_COUNT]
    change = step * model.costs[variable]
    state.status[ENERGY] += change
    if change > 0:
        _add_member(state.improving_variables, variable)
    elif change < 0:
        _remove_member(state.improving_variables, variable)
    return work


@inline
def _select_improving_variable(model: WeightingModel, state: WeightingState, tenure: int) -> int:
    """Return the flip with the least violation per unit of objective; the oldest among ties."""
    members, _, size = state.improving_variables
    position = np.int64(draw_index(state.seed, size[0]))
    best_variable = members[position]
    best_ratio = np.inf
    max_flip_step = state.status[STEP_COUNT] - tenure
    for _ in range(min(size[0], _MAX_CANDIDATE_COUNT)):
        position = position + 1 if position + 1 < size[0] else np.int64(0)
        variable = members[np.uint32(position)]
        ratio = state.scores[variable] * model.inverse_costs[variable]
        if ratio > best_ratio or state.flip_steps[variable] > max_flip_step:
            continue
        if ratio < best_ratio or state.flip_steps[variable] < state.flip_steps[best_variable]:
            best_variable = variable
            best_ratio = ratio
    if 0 < best_ratio < np.inf:
        state.price[0] += _PRICE_SMOOTHING * (best_ratio - state.price[0])
    return best_variable


@inline
def _select_repair(model: WeightingModel, state: WeightingState, row: int, tenure: int) -> int:
    """Return the best flip toward satisfying `row`, the oldest if all are tabu, or -1."""
    sign = 1.0 if state.activities[row] < model.row_lower[row] else -1.0
    max_flip_step = state.status[STEP_COUNT] - tenure
    best_variable = -1
    best_score = np.inf
    best_flip_step = np.inf
    for entry in range(model.rows.indptr[row], model.rows.indptr[row + 1]):
        variable = model.rows.indices[entry]
        step = state.directions[variable]
        if sign * step * model.rows.values[entry] <= 0:
            continue
        flip_step = state.flip_steps[variable]
        score = np.inf
        if state.is_released[variable] and flip_step <= max_flip_step:
            score = state.scores[variable] + state.price[0] * step * model.costs[variable]
        if score < best_score or (score == best_score and flip_step < best_flip_step):
            best_variable = variable
            best_score = score
            best_flip_step = flip_step
    return best_variable


@inline
def _refresh_state(model: WeightingModel, state: WeightingState) -> None:
    state.status[ENERGY] = 0
    state.improving_variables.size[0] = 0
    for variable in range(state.directions.size):
        state.scores[variable] = 0
        if state.directions[variable] < 0:
            state.status[ENERGY] += model.costs[variable]
        if state.directions[variable] * model.costs[variable] < 0:
            _add_member(state.improving_variables, variable)
    state.violated_rows.size[0] = 0
    for row in range(state.activities.size):
        activity = 0.0
        for entry in range(model.rows.indptr[row], model.rows.indptr[row + 1]):
            if state.directions[model.rows.indices[entry]] < 0:
                activity += model.rows.values[entry]
        state.activities[row] = activity
        if activity < model.row_lower[row] or activity > model.row_upper[row]:
            _add_member(state.violated_rows, row)
        _add_row_scores(model, state, row, state.weights[row])


@kernel
def search_by_weighting(
    model: WeightingModel, state: WeightingState, tenure: int, work_limit: float, is_stale: bool
) -> None:
    """Flip one variable per step. A flip cannot be reversed for `tenure` steps."""
    if is_stale:
        _refresh_state(model, state)
    status = state.status
    violated_rows, _, violated_count = state.violated_rows
    work = 0
    while work < work_limit:
        if update_record(status, float(violated_count[0]), status[ENERGY]):
            copy_array(state.directions, state.best_directions)
            work += state.directions.size // 16
        status[STEP_COUNT] += 1
        is_too_high = status[ENERGY] >= status[BEST_ENERGY] - model.tolerance
        if status[BEST_VIOLATION] == 0 and (is_too_high or violated_count[0] == 0):
            if state.improving_variables.size[0] == 0:
                return  # no state has a lower objective than the record
            variable = _select_improving_variable(model, state, tenure)
            work += 2 * min(state.improving_variables.size[0], _MAX_CANDIDATE_COUNT)
        else:
            offset = draw_index(state.seed, violated_count[0])
            for position in range(min(violated_count[0], _MAX_REWEIGHTED_COUNT)):
                row = violated_rows[(offset + position) % violated_count[0]]
                increment = 1 / model.row_scales[row]
                state.weights[row] += increment
                work += 2 * _add_row_scores(model, state, row, increment)
            variable = _select_repair(model, state, violated_rows[offset], tenure)
        if variable >= 0:
            work += _flip_variable(model, state, variable)
