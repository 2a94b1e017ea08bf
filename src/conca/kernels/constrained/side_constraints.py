"""Annealing over sequences under arbitrary constraints on their permutation matrix.

Cell `row * size + column` of that matrix is 1 if item `column` is at position `row`. A move can
shift most items, so the constraints are evaluated in full, but only for the few moves that would be
accepted if they removed the whole penalty.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.constrained.common import (
    STEP_COUNT,
    SparseRows,
    compute_violation,
    copy_array,
    draw_index,
    draw_threshold,
    update_record,
)
from conca.kernels.constrained.sequence import (
    PHASE_COUNT,
    SequenceModel,
    SequenceState,
    refresh_sequence,
    reverse_segment,
    try_move,
)
from conca.kernels.jit import inline, kernel


class SideModel(NamedTuple):
    #: For each cell, its constraints and linear coefficients.
    columns: SparseRows
    #: For each cell, the other cells of its products and their coefficients.
    products: SparseRows
    #: The constraint of each value of `products`.
    product_rows: np.ndarray
    row_lower: np.ndarray
    row_upper: np.ndarray
    is_hard: np.ndarray
    is_squared: np.ndarray
    min_weights: np.ndarray
    max_weights: np.ndarray
    #: The factors by which a hard constraint's weight changes, if violated and if satisfied.
    weight_growth: float
    weight_decay: float
    is_cycle: bool


class SideState(NamedTuple):
    #: The items of the last accepted state, to which a rejected move reverts.
    accepted_items: np.ndarray
    #: One element: the position in the sequence of the matrix's first row.
    rotation: np.ndarray
    #: The cell of each row, in the last evaluated state and in the best one.
    cells: np.ndarray
    best_cells: np.ndarray
    #: A mask over the cells, which is all False between evaluations.
    is_set: np.ndarray
    activities: np.ndarray
    weights: np.ndarray


@inline
def _compute_activities(model: SideModel, state: SideState, items: np.ndarray) -> int:
    """Recompute `state.cells` and `state.activities` for `items`, and return the work."""
    size = state.cells.size
    first_item = 0 if model.is_cycle else 1
    position = state.rotation[0]
    for row in range(size):
        state.cells[row] = row * size + items[first_item + position] - first_item
        state.is_set[state.cells[row]] = True
        position = position + 1 if position + 1 < size else 0
    for constraint in range(state.activities.size):
        state.activities[constraint] = 0
    work = 8 * size + 4 * state.activities.size
    columns = model.columns
    products = model.products
    for row in range(size):
        cell = state.cells[row]
        for entry in range(columns.indptr[cell], columns.indptr[cell + 1]):
            state.activities[columns.indices[entry]] += columns.values[entry]
            work += 2
        for term in range(products.indptr[cell], products.indptr[cell + 1]):
            if state.is_set[products.indices[term]]:
                state.activities[model.product_rows[term]] += products.values[term]
            work += 1
    for row in range(size):
        state.is_set[state.cells[row]] = False
    return work


@inline
def _compute_penalties(model: SideModel, state: SideState) -> tuple[float, float, float]:
    """Return the penalty of all constraints, that of the soft ones, and the hard violation."""
    penalty = 0.0
    soft_penalty = 0.0
    hard_violation = 0.0
    for row in range(state.weights.size):
        violation = compute_violation(
            state.activities[row], model.row_lower[row], model.row_upper[row]
        )
        if model.is_squared[row]:
            violation *= violation
        penalty += state.weights[row] * violation
        if model.is_hard[row]:
            hard_violation += violation
        else:
            soft_penalty += state.weights[row] * violation
    return penalty, soft_penalty, hard_violation


@inline
def _adapt_weights(model: SideModel, state: SideState) -> None:
    for row in range(state.weights.size):
        is_satisfied = model.row_lower[row] <= state.activities[row] <= model.row_upper[row]
        weight = state.weights[row] * (model.weight_decay if is_satisfied else model.weight_growth)
        state.weights[row] = min(max(weight, model.min_weights[row]), model.max_weights[row])


@inline
def _rotate_cycle(model: SequenceModel, sequence: SequenceState, state: SideState) -> None:
    """Draw a new first position and, if that keeps the cost, a new direction."""
    state.rotation[0] = draw_index(sequence.seed, state.cells.size)
    if model.is_symmetric and draw_index(sequence.seed, 2):
        reverse_segment(sequence, 0, state.cells.size - 1)


@inline
def _revert_move(sequence: SequenceState, state: SideState) -> None:
    for position in range(1, sequence.items.size):
        sequence.items[position] = state.accepted_items[position]
        sequence.positions[sequence.items[position]] = position


@kernel
def anneal_constrained_sequence(
    sequence_model: SequenceModel,
    sequence: SequenceState,
    model: SideModel,
    state: SideState,
    temperature: float,
    work_limit: float,
) -> float:
    """Anneal the cost plus the weighted violations, and return the fraction accepted uphill."""
    status = sequence.status
    energy = refresh_sequence(sequence_model, sequence)
    copy_array(sequence.items, state.accepted_items)
    period = PHASE_COUNT * state.cells.size
    first_step = int(status[STEP_COUNT])
    step = first_step
    uphill_count = 0
    penalty = 0.0
    work = 0
    while work < work_limit:
        if step == first_step or step % period == 0:
            work += _compute_activities(model, state, sequence.items)
            if step % period == 0:
                _adapt_weights(model, state)
            penalty, soft_penalty, violation = _compute_penalties(model, state)
            if update_record(status, violation, energy + soft_penalty):
                copy_array(state.cells, state.best_cells)
        step += 1
        threshold = draw_threshold(sequence.seed, temperature)
        rotation = state.rotation[0]
        change = 0.0
        work += 35
        if model.is_cycle and step % period == 1:
            _rotate_cycle(sequence_model, sequence, state)
        else:
            phase = step % PHASE_COUNT
            change, move_work = try_move(sequence_model, sequence, phase, threshold + penalty)
            if move_work == 0:
                continue
            work += move_work
        work += _compute_activities(model, state, sequence.items)
        new_penalty, soft_penalty, violation = _compute_penalties(model, state)
        if update_record(status, violation, energy + change + soft_penalty):
            copy_array(state.cells, state.best_cells)
        if change + new_penalty - penalty > threshold:
            state.rotation[0] = rotation
            _revert_move(sequence, state)
            continue
        if change + new_penalty - penalty > 1e-3 * temperature:
            uphill_count += 1
        energy += change
        penalty = new_penalty
        copy_array(sequence.items, state.accepted_items)
    status[STEP_COUNT] = step
    return uphill_count / (step - first_step)
