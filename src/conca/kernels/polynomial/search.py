"""Single-flip searches: simulated annealing, tabu search and clause weighting."""

from typing import NamedTuple

import numpy as np

from conca.kernels.ising.thresholds import draw_table_index
from conca.kernels.jit import inline, kernel
from conca.kernels.polynomial.packed_terms import PackedTerms, update_packed_deltas
from conca.kernels.polynomial.tracker import (
    ACTIVE_COUNT,
    ENERGY,
    Tracker,
    add_to_deltas,
    update_tracker,
)

#: Indices into `Walk.scalars`.
BEST_ENERGY = 0
STEP = 1
SOFT_FACTOR = 2

# The violated clauses of each kind that a weighting step inspects, and the literals of each.
_MAX_SAMPLED_CLAUSES = 12
_MAX_SAMPLED_LITERALS = 64


class Walk(NamedTuple):
    """The current and the best state of a search."""

    state: np.ndarray  # int8
    best_state: np.ndarray  # int8
    #: The step until which each variable may not flip.
    tabu_steps: np.ndarray  # int64
    scalars: np.ndarray  # float64


@inline
def _draw_index(seed: np.uint64, count: int) -> tuple[np.uint64, np.int64]:
    """Return the next `seed`, and a uniform index below `count`."""
    seed, _ = draw_table_index(seed)
    return seed, np.int64((seed >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))


@inline
def _record_if_best(walk: Walk, energy: float) -> None:
    if energy < walk.scalars[BEST_ENERGY]:
        walk.scalars[BEST_ENERGY] = energy
        state = walk.state
        best_state = walk.best_state
        for variable in range(state.size):
            best_state[variable] = state[variable]


@kernel
def run_metropolis_sweeps(
    tracker: Tracker, walk: Walk, temperatures: np.ndarray, thresholds: np.ndarray, seed: np.uint64
) -> int:
    """Run one sweep per temperature with the table `thresholds`, and return the flip count."""
    state = walk.state
    flip_count = 0
    for temperature in temperatures:
        for variable in range(state.size):
            seed, index = draw_table_index(seed)
            if tracker.deltas[variable] < -2 * temperature * thresholds[index]:
                state[variable] ^= 1
                update_tracker(tracker, variable, state[variable])
                flip_count += 1
        _record_if_best(walk, tracker.totals[ENERGY])
    return flip_count


@inline
def _select_tabu_move(
    deltas: np.ndarray, walk: Walk, step: int, gap: float, start: np.int64
) -> np.int64:
    """Return the best allowed variable, the first from `start` among ties.

    A tabu variable is allowed if its delta is below `gap`, and so leads to a new best energy.
    """
    best_variable = start
    best_delta = np.inf
    tabu_steps = walk.tabu_steps
    for first, end in (start, tabu_steps.size), (0, start):
        for variable in range(np.uint64(first), np.uint64(end)):
            delta = deltas[variable]
            if delta < best_delta and (tabu_steps[variable] <= step or delta < gap):
                best_variable = np.int64(variable)
                best_delta = delta
    return best_variable


@kernel
def run_tabu_moves(
    tracker: Tracker,
    packed: PackedTerms,
    walk: Walk,
    move_count: int,
    mean_tenure: int,
    tolerance: float,
    seed: np.uint64,
) -> None:
    """Make `move_count` moves. If `packed` has words, it replaces the tracker's term values.

    Only an improvement above `tolerance` overrides the tabu status, so drift causes no cycles.
    """
    state = walk.state
    first_step = int(walk.scalars[STEP])
    for step in range(first_step, first_step + move_count):
        gap = walk.scalars[BEST_ENERGY] - tracker.totals[ENERGY] - tolerance
        seed, start = _draw_index(seed, state.size)
        variable = _select_tabu_move(tracker.deltas, walk, step, gap, start)
        state[variable] ^= 1
        if packed.negative_bits.size:
            tracker.totals[ENERGY] += tracker.deltas[variable]
            update_packed_deltas(packed, tracker.deltas, variable)
        else:
            update_tracker(tracker, variable, state[variable])
        seed, jitter = _draw_index(seed, mean_tenure + 1)
        walk.tabu_steps[variable] = step + 2 + mean_tenure // 2 + jitter
        _record_if_best(walk, tracker.totals[ENERGY])
    walk.scalars[STEP] += move_count


class _Move(NamedTuple):
    variable: np.int64
    delta: float


@inline
def _scan_clause(
    hard: Tracker, soft: Tracker, source: Tracker, term: int, walk: Walk, best: _Move, start: int
) -> _Move:
    """Return the better of `best` and the allowed flips in `term` of `source`, the oldest on ties.

    Of a long clause, only the literals from a position derived from `start` are inspected.
    """
    indptr, literals, _ = source.terms
    first = indptr[term]
    end = indptr[term + 1]
    if end - first > _MAX_SAMPLED_LITERALS:
        first += start % (end - first - _MAX_SAMPLED_LITERALS + 1)
        end = first + _MAX_SAMPLED_LITERALS
    tabu_steps = walk.tabu_steps
    for k in range(first, end):
        variable = np.int64(literals[k] >> 1)
        delta = hard.deltas[variable] + walk.scalars[SOFT_FACTOR] * soft.deltas[variable]
        is_older_tie = delta == best.delta and tabu_steps[variable] < tabu_steps[best.variable]
        if (delta < best.delta or is_older_tie) and tabu_steps[variable] <= walk.scalars[STEP]:
            best = _Move(variable, delta)
    return best


@inline
def _scan_violated_clauses(
    hard: Tracker, soft: Tracker, source: Tracker, walk: Walk, best: _Move, seed: np.uint64
) -> tuple[np.uint64, _Move]:
    """Return the next `seed`, and the better of `best` and the flips in a sample of `source`."""
    active_count = int(source.totals[ACTIVE_COUNT])
    for sample in range(min(active_count, _MAX_SAMPLED_CLAUSES)):
        seed, index = _draw_index(seed, active_count)
        term = source.active_terms[index if active_count > _MAX_SAMPLED_CLAUSES else sample]
        best = _scan_clause(hard, soft, source, term, walk, best, np.int64(seed >> np.uint64(40)))
    return seed, best


@inline
def _raise_weights(hard: Tracker, walk: Walk, soft_increment: float, seed: np.uint64) -> None:
    """Raise the weights of violated hard clauses or, if there are none, of all soft clauses."""
    active_count = int(hard.totals[ACTIVE_COUNT])
    if not active_count:
        walk.scalars[SOFT_FACTOR] += soft_increment
    for sample in range(min(active_count, _MAX_SAMPLED_CLAUSES)):
        seed, index = _draw_index(seed, active_count)
        term = hard.active_terms[index if active_count > _MAX_SAMPLED_CLAUSES else sample]
        hard.term_values[term] += 1
        add_to_deltas(hard, term, -1.0)


@kernel
def run_weighting_steps(
    hard: Tracker,
    soft: Tracker,
    walk: Walk,
    step_count: int,
    violation_cost: float,
    soft_increment: float,
    seed: np.uint64,
) -> None:
    """Descend under dynamic clause weights, which rise at each local minimum.

    The recorded energy is the soft cost plus `violation_cost` per violated hard clause.
    """
    state = walk.state
    no_move = _Move(np.int64(0), np.inf)
    for _ in range(step_count):
        walk.scalars[STEP] += 1
        move = no_move
        for source in hard, soft:
            seed, move = _scan_violated_clauses(hard, soft, source, walk, move, seed)
        if move.delta >= 0:
            _record_if_best(walk, soft.totals[ENERGY] + violation_cost * hard.totals[ACTIVE_COUNT])
            source = hard if hard.totals[ACTIVE_COUNT] else soft
            if not source.totals[ACTIVE_COUNT]:
                return
            _raise_weights(hard, walk, soft_increment, seed)
            seed, index = _draw_index(seed, int(source.totals[ACTIVE_COUNT]))
            start = np.int64(seed >> np.uint64(40))
            move = _scan_clause(
                hard, soft, source, source.active_terms[index], walk, no_move, start
            )
            if move.delta == np.inf:
                continue
        state[move.variable] ^= 1
        for tracker in hard, soft:
            update_tracker(tracker, move.variable, state[move.variable])
        seed, jitter = _draw_index(seed, 3)
        walk.tabu_steps[move.variable] = int(walk.scalars[STEP]) + 2 + jitter
    _record_if_best(walk, soft.totals[ENERGY] + violation_cost * hard.totals[ACTIVE_COUNT])
