"""Annealing by ejection chains, for every kind of variable and constraint.

A move changes one variable. While the move is not acceptable, it is extended by a step of another
variable that repairs a constraint which the move broke. Violations of hard constraints are
penalized with weights that rise while they are violated and decay otherwise.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.constrained.common import (
    BEST_VIOLATION,
    ENERGY,
    STEP_COUNT,
    VIOLATED_COUNT,
    Objective,
    SparseRows,
    compute_violation,
    copy_array,
    draw_fraction,
    draw_index,
    draw_threshold,
    get_coupling,
    get_entry,
    update_fields,
    update_record,
)
from conca.kernels.jit import inline, kernel

#: The kinds of constraint. An invariant is a hard constraint with a prohibitive, constant weight.
ADAPTIVE = 0
INVARIANT = 1
SOFT_LINEAR = 2
SOFT_QUADRATIC = 3

MAX_CHAIN_LENGTH = 8
_MAX_REPAIR_CANDIDATES = 48
_MIN_ADAPTATION_PERIOD = 32
# Above this variable count, the record is checked once per slice, since each update copies a state.
_MAX_EAGER_RECORD_SIZE = 4096


class ChainModel(NamedTuple):
    """An integer program. An *entry* is a pair of a variable and a constraint that contains it."""

    objective: Objective
    lower: np.ndarray
    upper: np.ndarray
    #: The entries by variable: their constraints and linear coefficients.
    columns: SparseRows
    #: The entries by constraint: their variables, with indices into `columns` as the values.
    rows: SparseRows
    #: For each entry, the constraint's second derivatives by the other variable.
    products: SparseRows
    #: For each value of `products`, the entry of that other variable.
    product_entries: np.ndarray
    row_lower: np.ndarray
    row_upper: np.ndarray
    kinds: np.ndarray
    min_weights: np.ndarray
    max_weights: np.ndarray


class ChainState(NamedTuple):
    values: np.ndarray
    best_values: np.ndarray
    #: The gradient of the objective by variable, without its squares.
    fields: np.ndarray
    #: The gradient of a constraint by entry.
    gradients: np.ndarray
    activities: np.ndarray
    weights: np.ndarray
    chain_variables: np.ndarray
    chain_steps: np.ndarray
    #: The undo log of the pending move: each changed constraint, and its previous activity.
    log_rows: np.ndarray
    log_activities: np.ndarray
    status: np.ndarray
    seed: np.ndarray


class WeightRates(NamedTuple):
    """The factors by which adaptive weights change after each sweep."""

    violated: float
    #: For satisfied constraints, if the state is feasible and if it is not.
    feasible: float
    infeasible: float


@inline
def _compute_penalty(model: ChainModel, state: ChainState, row: int, activity: float) -> float:
    violation = compute_violation(activity, model.row_lower[row], model.row_upper[row])
    if model.kinds[row] == SOFT_QUADRATIC:
        violation *= violation
    return state.weights[row] * violation


@inline
def _compute_activity_change(
    model: ChainModel, state: ChainState, length: int, entry: int, variable: int, step: float
) -> float:
    """Return the change of an entry's constraint by a step after the first `length` steps."""
    gradient = state.gradients[entry]
    if model.products.values.size:
        gradient += step * get_entry(model.products, entry, variable) / 2
        for link in range(length):
            product = get_entry(model.products, entry, state.chain_variables[link])
            gradient += state.chain_steps[link] * product
    return step * gradient


@inline
def _evaluate_step(
    model: ChainModel, state: ChainState, length: int, variable: int, step: float
) -> tuple[float, int]:
    """Return the change in penalized energy by a step after `length` steps, and the work."""
    objective = model.objective
    gradient = state.fields[variable]
    gradient += objective.squares[variable] * (2 * state.values[variable] + step)
    if objective.couplings.values.size:
        for link in range(length):
            coupling = get_coupling(objective, state.chain_variables[link], variable)
            gradient += state.chain_steps[link] * coupling
    change = step * gradient
    work = 12
    for entry in range(model.columns.indptr[variable], model.columns.indptr[variable + 1]):
        row = model.columns.indices[entry]
        activity = state.activities[row]
        shift = _compute_activity_change(model, state, length, entry, variable, step)
        previous_penalty = _compute_penalty(model, state, row, activity)
        change += _compute_penalty(model, state, row, activity + shift) - previous_penalty
        work += 25 if model.products.values.size else 5
    return change, work


@inline
def _stage_step(model: ChainModel, state: ChainState, link: int, log_size: int) -> int:
    """Apply step `link` to the activities only, and return the new size of the undo log."""
    variable = state.chain_variables[link]
    step = state.chain_steps[link]
    for entry in range(model.columns.indptr[variable], model.columns.indptr[variable + 1]):
        row = model.columns.indices[entry]
        state.log_rows[log_size] = row
        state.log_activities[log_size] = state.activities[row]
        state.activities[row] += _compute_activity_change(model, state, link, entry, variable, step)
        log_size += 1
    return log_size


@inline
def _select_broken_row(model: ChainModel, state: ChainState, log_size: int) -> tuple[int, float]:
    """Return a constraint that the move broke, or -1, and the penalty that repairs can remove.

    An invariant has priority, and its repair is always worth trying.
    """
    selected_row = -1
    broken_count = 0
    total_increase = 0.0
    for position in range(log_size):
        row = state.log_rows[position]
        activity = state.activities[row]
        if model.row_lower[row] <= activity <= model.row_upper[row]:
            continue
        increase = _compute_penalty(model, state, row, activity)
        increase -= _compute_penalty(model, state, row, state.log_activities[position])
        if increase > 0:
            if model.kinds[row] == INVARIANT:
                return row, np.inf
            total_increase += increase
            broken_count += 1
            if draw_index(state.seed, broken_count) == 0:
                selected_row = row
    return selected_row, total_increase


@inline
def _append_repair(
    model: ChainModel, state: ChainState, length: int, row: int
) -> tuple[float, int]:
    """Store a step that repairs `row` as link `length`. Return its change (or inf) and the work.

    The first repair is random, for variety. Later ones are greedy, so that the chain closes.
    """
    activity = state.activities[row]
    shortfall = min(max(activity, model.row_lower[row]), model.row_upper[row]) - activity
    start = np.int64(model.rows.indptr[row])
    size = np.int64(model.rows.indptr[row + 1]) - start
    offset = np.int64(draw_index(state.seed, size))
    remaining_count = 1 if length == 1 else _MAX_REPAIR_CANDIDATES
    best_change = np.inf
    work = 20
    for _ in range(size):
        offset = offset + 1 if offset + 1 < size else np.int64(0)
        position = np.uint32(start + offset)
        variable = model.rows.indices[position]
        gradient = state.gradients[model.rows.values[position]]
        bound = model.upper[variable] if gradient * shortfall > 0 else model.lower[variable]
        step = bound - state.values[variable]
        work += 3
        if step == 0 or gradient == 0:
            continue
        is_in_chain = False
        for link in range(length):
            is_in_chain |= state.chain_variables[link] == variable
        if is_in_chain:
            continue
        if abs(step) > 1:
            distance = max(1.0, np.ceil(abs(shortfall / gradient) - 1e-6))
            step = np.copysign(min(distance, abs(step)), step)
        change, step_work = _evaluate_step(model, state, length, variable, step)
        work += step_work
        if change < best_change:
            best_change = change
            state.chain_variables[length] = variable
            state.chain_steps[length] = step
        remaining_count -= 1
        if remaining_count == 0:
            break
    return best_change, work


@inline
def _apply_step(model: ChainModel, state: ChainState, variable: int, step: float) -> int:
    """Change one variable, update all cached sums, and return the work."""
    status = state.status
    square_gradient = model.objective.squares[variable] * (2 * state.values[variable] + step)
    status[ENERGY] += step * (state.fields[variable] + square_gradient)
    state.values[variable] += step
    work = update_fields(model.objective, state.fields, variable, step)
    for entry in range(model.columns.indptr[variable], model.columns.indptr[variable + 1]):
        row = model.columns.indices[entry]
        _count_row(model, state, row, -1.0)
        state.activities[row] += _compute_activity_change(model, state, 0, entry, variable, step)
        _count_row(model, state, row, 1.0)
        work += 8
        for term in range(model.products.indptr[entry], model.products.indptr[entry + 1]):
            state.gradients[model.product_entries[term]] += step * model.products.values[term]
            work += 2
    return work


@inline
def _count_row(model: ChainModel, state: ChainState, row: int, sign: float) -> None:
    """Add `sign` times a constraint's share to the energy, or to the count of violations."""
    activity = state.activities[row]
    if model.kinds[row] >= SOFT_LINEAR:
        state.status[ENERGY] += sign * _compute_penalty(model, state, row, activity)
    elif activity < model.row_lower[row] or activity > model.row_upper[row]:
        state.status[VIOLATED_COUNT] += sign


@inline
def _draw_step(model: ChainModel, state: ChainState, variable: int) -> float:
    """Return a nonzero step within the bounds: a unit, or log-uniform up to the value's scale."""
    value = state.values[variable]
    lower = model.lower[variable]
    upper = model.upper[variable]
    if upper - lower == 1:
        return lower + upper - 2 * value
    distance = 1.0
    if draw_index(state.seed, 2):
        max_distance = min(upper - lower, 64 + 4 * abs(value))
        distance = np.floor((max_distance + 1) ** draw_fraction(state.seed))
    if value == lower or (value < upper and draw_index(state.seed, 2)):
        return min(distance, upper - value)
    return -min(distance, value - lower)


@inline
def _adapt_weights(model: ChainModel, state: ChainState, rates: WeightRates) -> float:
    """Update the weights, and return the total violation of the hard constraints."""
    decay = rates.infeasible if state.status[VIOLATED_COUNT] else rates.feasible
    total_violation = 0.0
    for row in range(state.weights.size):
        if model.kinds[row] < SOFT_LINEAR:
            violation = compute_violation(
                state.activities[row], model.row_lower[row], model.row_upper[row]
            )
            total_violation += violation
            weight = state.weights[row] * (rates.violated if violation > 0 else decay)
            state.weights[row] = min(max(weight, model.min_weights[row]), model.max_weights[row])
    return total_violation


@inline
def _refresh_state(model: ChainModel, state: ChainState) -> None:
    """Recompute the cached sums, by stepping from the origin to the current values."""
    copy_array(model.objective.linear, state.fields)
    copy_array(model.columns.values, state.gradients)
    state.status[ENERGY] = 0
    state.status[VIOLATED_COUNT] = 0
    for row in range(state.activities.size):
        state.activities[row] = 0
        _count_row(model, state, row, 1.0)
    for variable in range(state.values.size):
        value = state.values[variable]
        if value:
            state.values[variable] = 0
            _apply_step(model, state, variable, value)


@kernel
def anneal_chains(
    model: ChainModel,
    state: ChainState,
    rates: WeightRates,
    temperature: float,
    work_limit: float,
    is_stale: bool,
) -> float:
    """Propose a move from each variable in turn, and return the fraction accepted uphill."""
    if is_stale:
        _refresh_state(model, state)
    status = state.status
    variable_count = state.values.size
    period = max(variable_count, _MIN_ADAPTATION_PERIOD)
    variable = int(status[STEP_COUNT]) % variable_count
    countdown = period - int(status[STEP_COUNT]) % period
    proposal_count = 0
    uphill_count = 0
    work = 0
    while work < work_limit:
        threshold = draw_threshold(state.seed, temperature)
        state.chain_variables[0] = variable
        state.chain_steps[0] = _draw_step(model, state, variable)
        change, step_work = _evaluate_step(model, state, 0, variable, state.chain_steps[0])
        work += step_work
        length = 1
        log_size = 0
        while threshold < change < np.inf and length < MAX_CHAIN_LENGTH:
            log_size = _stage_step(model, state, length - 1, log_size)
            row, removable_penalty = _select_broken_row(model, state, log_size)
            work += 10 + 4 * log_size
            if row < 0 or change - removable_penalty > threshold:
                break
            repair_change, step_work = _append_repair(model, state, length, row)
            change += repair_change
            work += step_work
            length += 1
        for position in range(log_size - 1, -1, -1):
            state.activities[state.log_rows[position]] = state.log_activities[position]

        violation = np.inf
        if change <= threshold:
            for link in range(length):
                step = state.chain_steps[link]
                work += _apply_step(model, state, state.chain_variables[link], step)
            if change > 1e-3 * temperature:
                uphill_count += 1
            if status[VIOLATED_COUNT] == 0 and variable_count <= _MAX_EAGER_RECORD_SIZE:
                violation = 0.0
        proposal_count += 1
        variable = variable + 1 if variable + 1 < variable_count else 0
        countdown -= 1
        if countdown == 0:
            countdown = period
            violation = _adapt_weights(model, state, rates)
            work += 3 * state.weights.size
        if work >= work_limit and status[VIOLATED_COUNT] == 0:
            violation = 0.0
        is_candidate = violation < np.inf or status[BEST_VIOLATION] == np.inf
        if is_candidate and update_record(status, min(violation, 1e300), status[ENERGY]):
            copy_array(state.values, state.best_values)
    status[STEP_COUNT] += proposal_count
    return uphill_count / proposal_count
