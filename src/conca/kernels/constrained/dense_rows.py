"""Annealing by flips and exchanges of binary variables under a few dense linear constraints.

Each constraint has an adaptive weight on its violation. An inequality also pays a fraction of that
weight on its activity: this Lagrangian term makes it cheap to release capacity for a later move.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.constrained.common import (
    BEST_ENERGY,
    BEST_VIOLATION,
    ENERGY,
    STEP_COUNT,
    Objective,
    compute_violation,
    copy_array,
    draw_fraction,
    draw_threshold,
    get_coupling,
    update_fields,
    update_record,
)
from conca.kernels.constrained.ejection_chain import WeightRates
from conca.kernels.jit import inline, kernel
from conca.kernels.simd import load, reduce_sum, splat, to_bitmask
from conca.kernels.vector_math import maximum

ROW_LANES = 4
_ADAPTATION_PERIOD = 256
_SINGLE_FLIP_PERIOD = 4
_MAX_SHIFT = 1024  # bounds the work of a flip on a large model


class DenseModel(NamedTuple):
    """A binary program whose constraint count is padded to a multiple of `ROW_LANES`."""

    objective: Objective
    #: Shape (variable_count + 1, row_count). The last row is zero, and stands for no variable.
    columns: np.ndarray
    row_lower: np.ndarray
    row_upper: np.ndarray
    #: 1 if a constraint has only an upper bound, -1 if only a lower bound, and otherwise 0.
    row_signs: np.ndarray
    min_weights: np.ndarray
    max_weights: np.ndarray


class DenseState(NamedTuple):
    values: np.ndarray
    best_values: np.ndarray
    #: The variables at 1 and then those at 0. The most recently flipped are next to the boundary.
    order: np.ndarray
    fields: np.ndarray
    activities: np.ndarray
    weights: np.ndarray
    multipliers: np.ndarray
    status: np.ndarray
    seed: np.ndarray


@inline
def _evaluate_penalty(
    model: DenseModel, state: DenseState, added: int, removed: int
) -> tuple[float, bool]:
    """Return the penalty after an exchange, and whether the constraints then hold."""
    row_count = state.activities.size
    total = splat(0, np.float64, ROW_LANES)
    violated_lanes = 0
    for row in range(0, row_count, ROW_LANES):
        activity = load(state.activities, row, ROW_LANES)
        activity += load(model.columns, added * row_count + row, ROW_LANES)
        activity -= load(model.columns, removed * row_count + row, ROW_LANES)
        excess = maximum(
            activity - load(model.row_upper, row, ROW_LANES),
            load(model.row_lower, row, ROW_LANES) - activity,
        )
        violated_lanes |= to_bitmask(excess > 0)
        violation_term = load(state.weights, row, ROW_LANES) * maximum(excess, 0)
        total += violation_term + load(state.multipliers, row, ROW_LANES) * activity
    return reduce_sum(total), violated_lanes == 0


@inline
def _flip_variable(model: DenseModel, state: DenseState, variable: int) -> int:
    step = 1.0 - 2.0 * state.values[variable]
    state.values[variable] = 1 - state.values[variable]
    state.status[ENERGY] += step * state.fields[variable]
    for row in range(state.activities.size):
        state.activities[row] += step * model.columns[variable, row]
    return state.activities.size + update_fields(model.objective, state.fields, variable, step)


@inline
def _move_entry(order: np.ndarray, source: int, target: int) -> int:
    """Move one entry of `order`, shift up to `_MAX_SHIFT` entries, and return the work."""
    variable = order[source]
    near_source = min(max(source, target - _MAX_SHIFT), target + _MAX_SHIFT)
    order[source] = order[near_source]
    direction = 1 if target > source else -1
    for position in range(near_source, target, direction):
        order[position] = order[position + direction]
    order[target] = variable
    return abs(target - near_source)


@inline
def _draw_distance(seed: np.ndarray, count: int) -> int:
    """Return an integer in [0, `count`) that favors the recently flipped variables."""
    fraction = draw_fraction(seed)
    return int(count * fraction * (0.1 + 0.9 * fraction * fraction))


@inline
def _adapt_weights(
    model: DenseModel, state: DenseState, rates: WeightRates, multiplier_ratio: float
) -> float:
    """Update the weights and multipliers, and return the total violation."""
    total_violation = 0.0
    for row in range(state.activities.size):
        total_violation += compute_violation(
            state.activities[row], model.row_lower[row], model.row_upper[row]
        )
    decay = rates.infeasible if total_violation else rates.feasible
    for row in range(state.activities.size):
        is_satisfied = model.row_lower[row] <= state.activities[row] <= model.row_upper[row]
        weight = state.weights[row] * (decay if is_satisfied else rates.violated)
        state.weights[row] = min(max(weight, model.min_weights[row]), model.max_weights[row])
        state.multipliers[row] = multiplier_ratio * model.row_signs[row] * state.weights[row]
    return total_violation


@kernel
def anneal_exchanges(
    model: DenseModel,
    state: DenseState,
    rates: WeightRates,
    multiplier_ratio: float,
    temperature: float,
    work_limit: float,
    is_stale: bool,
) -> float:
    """Propose flips and exchanges, and return the fraction accepted uphill."""
    status = state.status
    order = state.order
    variable_count = order.size
    if is_stale:
        copy_array(model.objective.linear, state.fields)
        copy_array(model.columns[variable_count], state.activities)
        status[ENERGY] = 0
    one_count = 0
    for variable in range(variable_count):
        one_count += state.values[variable]
        if is_stale and state.values[variable]:
            state.values[variable] = 0
            _flip_variable(model, state, variable)

    penalty, is_feasible = _evaluate_penalty(model, state, variable_count, variable_count)
    if is_feasible and update_record(status, 0.0, status[ENERGY]):  # such as a warm start
        copy_array(state.values, state.best_values)
    first_step = int(status[STEP_COUNT])
    step = first_step
    uphill_count = 0
    work = 0
    while work < work_limit:
        if step % _ADAPTATION_PERIOD == 0:
            violation = _adapt_weights(model, state, rates, multiplier_ratio)
            penalty, _ = _evaluate_penalty(model, state, variable_count, variable_count)
            if update_record(status, violation, status[ENERGY]):
                copy_array(state.values, state.best_values)
        step += 1
        work += 24 + state.activities.size

        phase = step % (2 * _SINGLE_FLIP_PERIOD)
        added = variable_count
        removed = variable_count
        added_position = one_count + _draw_distance(state.seed, variable_count - one_count)
        removed_position = one_count - 1 - _draw_distance(state.seed, one_count)
        change = 0.0
        if phase != 0 and one_count < variable_count:
            added = order[added_position]
            change += state.fields[added]
        if phase != _SINGLE_FLIP_PERIOD and one_count > 0:
            removed = order[removed_position]
            change -= state.fields[removed]
            if added < variable_count and model.objective.couplings.values.size:
                change -= get_coupling(model.objective, added, removed)
        new_penalty, is_feasible = _evaluate_penalty(model, state, added, removed)
        is_improved = status[ENERGY] + change < status[BEST_ENERGY] or status[BEST_VIOLATION] > 0
        is_record = is_feasible & is_improved
        change += new_penalty - penalty
        if not is_record and change > draw_threshold(state.seed, temperature):
            continue

        penalty = new_penalty
        if change > 1e-3 * temperature:
            uphill_count += 1
        work += 30
        if added < variable_count:
            work += _flip_variable(model, state, added)
            work += _move_entry(order, added_position, one_count)
            one_count += 1
        if removed < variable_count:
            work += _flip_variable(model, state, removed)
            work += _move_entry(order, removed_position, one_count - 1)
            one_count -= 1
        if is_record and update_record(status, 0.0, status[ENERGY]):
            copy_array(state.values, state.best_values)
            work += variable_count // 32
    status[STEP_COUNT] = step
    return uphill_count / (step - first_step)
