"""Tabu search over one-hot groups, in which a move reassigns one group."""

from typing import NamedTuple

import numpy as np

from conca.kernels.constrained.common import (
    BEST_ENERGY,
    ENERGY,
    STEP_COUNT,
    Objective,
    copy_array,
    draw_index,
    update_fields,
    update_record,
)
from conca.kernels.jit import inline, kernel

_MAX_SCANNED_GROUP_COUNT = 1024  # bounds the work of one step on a large model
_RANDOM_TENURE = 10


class OneHotModel(NamedTuple):
    """Group g is the variables from `group_starts[g]` to `group_starts[g + 1]`."""

    #: It has no couplings within a group.
    objective: Objective
    group_starts: np.ndarray
    #: A lower bound on the fields of each group. A group that attains it cannot improve.
    min_fields: np.ndarray


class OneHotState(NamedTuple):
    #: The variable at 1 in each group.
    choices: np.ndarray
    best_choices: np.ndarray
    fields: np.ndarray
    #: The step until which each variable may not be chosen.
    tabu_steps: np.ndarray
    status: np.ndarray
    seed: np.ndarray


@inline
def _select_move(model: OneHotModel, state: OneHotState) -> tuple[int, int, int, int]:
    """Return the best allowed group and variable, the improvable group count, and the work."""
    group_count = state.choices.size
    step = state.status[STEP_COUNT]
    aspiration_change = state.status[BEST_ENERGY] - state.status[ENERGY]
    group = draw_index(state.seed, group_count)
    best_group = group
    best_variable = -1
    best_change = np.inf
    tie_count = 0
    improvable_count = 0
    work = 30
    for _ in range(min(group_count, _MAX_SCANNED_GROUP_COUNT)):
        group = group + 1 if group + 1 < group_count else 0
        choice = state.choices[np.uint32(group)]
        field = state.fields[choice]
        work += 1
        if field <= model.min_fields[np.uint32(group)]:
            continue
        improvable_count += 1
        for variable in range(model.group_starts[group], model.group_starts[group + 1]):
            change = state.fields[variable] - field
            work += 3
            if change > best_change or variable == choice:
                continue
            if state.tabu_steps[variable] > step and change >= aspiration_change:
                continue
            tie_count = tie_count + 1 if change == best_change else 1
            if draw_index(state.seed, tie_count) == 0:
                best_group = group
                best_variable = np.int64(variable)  # type: ignore[assignment]
                best_change = change
    return best_group, best_variable, improvable_count, work


@kernel
def search_groups(
    model: OneHotModel, state: OneHotState, tenure_factor: float, work_limit: float, is_stale: bool
) -> None:
    """Make the best move per step. The tenure grows with the number of improvable groups."""
    status = state.status
    if is_stale:
        copy_array(model.objective.linear, state.fields)
        status[ENERGY] = 0
        for choice in state.choices:
            status[ENERGY] += state.fields[choice]
            update_fields(model.objective, state.fields, choice, 1.0)
    work = 0
    while work < work_limit:
        status[STEP_COUNT] += 1
        group, variable, improvable_count, scan_work = _select_move(model, state)
        work += scan_work
        previous = state.choices[group]
        change = state.fields[variable] - state.fields[previous] if variable >= 0 else 0.0
        # A state is copied only where a descent ends.
        if change >= 0 and update_record(status, 0.0, status[ENERGY]):
            copy_array(state.choices, state.best_choices)
        if variable < 0:
            continue
        status[ENERGY] += change
        state.choices[group] = variable
        work += update_fields(model.objective, state.fields, previous, -1.0)
        work += update_fields(model.objective, state.fields, variable, 1.0)
        tenure = tenure_factor * improvable_count + draw_index(state.seed, _RANDOM_TENURE) + 1
        state.tabu_steps[previous] = status[STEP_COUNT] + tenure
    if update_record(status, 0.0, status[ENERGY]):
        copy_array(state.choices, state.best_choices)
