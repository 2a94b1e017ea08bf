"""Annealing over sequences whose cost is a sum over consecutive items: 2-opt and 3-opt moves.

A sequence starts and ends at item 0. Cut p separates the positions p and p + 1.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.constrained.common import (
    ENERGY,
    copy_array,
    draw_index,
    draw_threshold,
    update_record,
)
from conca.kernels.jit import inline, kernel

PHASE_COUNT = 4
_MAX_SHORT_SEGMENT = 3


class SequenceModel(NamedTuple):
    #: The cost of each item followed by each other item.
    costs: np.ndarray
    #: The cheapest successors of each item.
    neighbors: np.ndarray
    #: Whether reversing a segment, which never contains item 0, keeps its inner cost.
    is_symmetric: bool


class SequenceState(NamedTuple):
    #: The item at each position, with item 0 at both ends.
    items: np.ndarray
    best_items: np.ndarray
    #: The position of each item. That of item 0 is the last.
    positions: np.ndarray
    status: np.ndarray
    seed: np.ndarray


@inline
def _get_cost(model: SequenceModel, state: SequenceState, source: int, target: int) -> float:
    """Return the cost of the item at position `source` followed by that at `target`."""
    return model.costs[state.items[np.uint32(source)], state.items[np.uint32(target)]]


@inline
def reverse_segment(state: SequenceState, first_cut: int, second_cut: int) -> int:
    """Reverse the items between two cuts, and return the work."""
    items = state.items
    for offset in range((second_cut - first_cut) // 2):
        left = first_cut + 1 + offset
        right = second_cut - offset
        items[left], items[right] = items[right], items[left]
        state.positions[items[left]] = left
        state.positions[items[right]] = right
    return 10 + second_cut - first_cut


@inline
def _draw_cut_before_neighbor(model: SequenceModel, state: SequenceState, position: int) -> int:
    rank = draw_index(state.seed, model.neighbors.shape[1])
    return state.positions[model.neighbors[state.items[position], rank]] - 1


@inline
def _try_reversal(
    model: SequenceModel, state: SequenceState, cut: int, other_cut: int, threshold: float
) -> tuple[float, int]:
    """Reverse the segment between two cuts if acceptable. Return the change made and the work."""
    low = min(cut, other_cut)
    high = max(cut, other_cut)
    change = _get_cost(model, state, low, high) + _get_cost(model, state, low + 1, high + 1)
    change -= _get_cost(model, state, low, low + 1) + _get_cost(model, state, high, high + 1)
    if change > threshold or high - low < 2:
        return 0.0, 0
    return change, reverse_segment(state, low, high)


@inline
def _try_exchange(
    model: SequenceModel, state: SequenceState, cuts: tuple[int, int, int], threshold: float
) -> tuple[float, int]:
    """Exchange the segments between three cuts, with the best of three orientations."""
    low = min(cuts)
    high = max(cuts)
    middle = cuts[0] + cuts[1] + cuts[2] - low - high
    if middle in (low, high):
        return 0.0, 0
    entering = _get_cost(model, state, low, middle + 1)
    leaving = _get_cost(model, state, middle, high + 1)
    change = entering + _get_cost(model, state, high, low + 1) + leaving
    is_first_reversed = False
    is_second_reversed = False
    if model.is_symmetric:
        first_change = entering + _get_cost(model, state, high, middle)
        first_change += _get_cost(model, state, low + 1, high + 1)
        second_change = leaving + _get_cost(model, state, low, high)
        second_change += _get_cost(model, state, middle + 1, low + 1)
        is_first_reversed = first_change < min(change, second_change)
        is_second_reversed = second_change < change and not is_first_reversed
        change = min(change, first_change, second_change)
    for cut in cuts:
        change -= _get_cost(model, state, cut, cut + 1)
    if change > threshold:
        return 0.0, 0
    if not is_first_reversed:
        reverse_segment(state, low, middle)
    if not is_second_reversed:
        reverse_segment(state, middle, high)
    return change, 2 * reverse_segment(state, low, high)


@inline
def try_move(
    model: SequenceModel, state: SequenceState, phase: int, threshold: float
) -> tuple[float, int]:
    """Propose a move that joins an item to a cheap successor, of the kind that `phase` selects.

    Returns the change made and the work, which is 0 if the change would exceed `threshold`.
    """
    cut_count = state.positions.size
    cut: int = np.int64(draw_index(state.seed, cut_count))  # type: ignore[assignment]
    second_cut = _draw_cut_before_neighbor(model, state, cut)
    if model.is_symmetric and phase < 2:
        # Cutting after both items joins them, and so does cutting before both.
        first_cut = (cut - phase) % cut_count
        second_cut = (second_cut + 1 - phase) % cut_count
        return _try_reversal(model, state, first_cut, second_cut, threshold)
    if phase % 2:
        third_cut = _draw_cut_before_neighbor(model, state, second_cut)
    else:
        third_cut = second_cut + 1 + draw_index(state.seed, _MAX_SHORT_SEGMENT)
    return _try_exchange(model, state, (cut, second_cut, third_cut % cut_count), threshold)


@inline
def refresh_sequence(model: SequenceModel, state: SequenceState) -> float:
    """Recompute `state.positions`, and return the cost of the sequence."""
    energy = 0.0
    for cut in range(state.positions.size):
        energy += _get_cost(model, state, cut, cut + 1)
        state.positions[state.items[cut + 1]] = cut + 1
    return energy


@kernel
def anneal_sequence(
    model: SequenceModel, state: SequenceState, temperature: float, work_limit: float
) -> float:
    """Propose moves of each kind in turn, and return the fraction accepted uphill."""
    energy = refresh_sequence(model, state)
    proposal_count = 0
    uphill_count = 0
    work = 0
    while work < work_limit:
        if update_record(state.status, 0.0, energy):
            copy_array(state.items, state.best_items)
        proposal_count += 1
        threshold = draw_threshold(state.seed, temperature)
        change, move_work = try_move(model, state, proposal_count % PHASE_COUNT, threshold)
        energy += change
        work += 30 + move_work
        if change > 1e-3 * temperature:
            uphill_count += 1
    state.status[ENERGY] = energy
    return uphill_count / proposal_count
