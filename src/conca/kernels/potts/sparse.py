"""Energies, heat-bath sweeps and tabu search on sparse couplings, with float64 local energies.

The local energy of a unit is its field plus its couplings to the active units of other variables.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.categorical import draw_category, fill_uniforms
from conca.kernels.jit import inline, kernel


class UnitGraph(NamedTuple):
    """The fields, and the symmetric couplings between units in CSR format."""

    #: Variable i owns the units from `unit_starts[i]` to `unit_starts[i + 1]`.
    unit_starts: np.ndarray  # int64
    fields: np.ndarray  # float64
    indptr: np.ndarray  # int64
    indices: np.ndarray  # uint32
    weights: np.ndarray  # float64


class TabuState(NamedTuple):
    """The arrays that consecutive calls of `run_tabu_moves` share."""

    state: np.ndarray
    best_state: np.ndarray
    #: For each unit, the index of the first move that may activate it again.
    expiry_moves: np.ndarray
    local_energies: np.ndarray


@inline
def _add_couplings(graph: UnitGraph, unit: int, sign: float, local_energies: np.ndarray) -> None:
    indices = graph.indices
    weights = graph.weights
    for k in range(np.uint64(graph.indptr[unit]), np.uint64(graph.indptr[unit + 1])):
        local_energies[indices[k]] += sign * weights[k]


@inline
def _fill_local_energies(graph: UnitGraph, state: np.ndarray, local_energies: np.ndarray) -> None:
    for unit in range(len(local_energies)):
        local_energies[unit] = graph.fields[unit]
    for variable in range(len(state)):
        _add_couplings(graph, graph.unit_starts[variable] + state[variable], 1.0, local_energies)


@inline
def _assign_value(
    graph: UnitGraph, variable: int, value: int, state: np.ndarray, local_energies: np.ndarray
) -> None:
    if value != state[variable]:
        start = graph.unit_starts[variable]
        _add_couplings(graph, start + state[variable], -1.0, local_energies)
        _add_couplings(graph, start + value, 1.0, local_energies)
        state[variable] = value


@inline
def _sum_energy(graph: UnitGraph, state: np.ndarray, local_energies: np.ndarray) -> float:
    """Return the energy, summed with Knuth's TwoSum so that degenerate states compare equal."""
    energy = 0.0
    error = 0.0
    for variable in range(len(state)):
        unit = graph.unit_starts[variable] + state[variable]
        term = (graph.fields[unit] + local_energies[unit]) / 2
        new_energy = energy + term
        rounded_term = new_energy - energy
        error += (energy - (new_energy - rounded_term)) + (term - rounded_term)
        energy = new_energy
    return energy + error


@kernel
def compute_sparse_energies(
    graph: UnitGraph, states: np.ndarray, local_energies: np.ndarray, out: np.ndarray
) -> None:
    """Write the energy of each row of `states` to `out`, leaving the last row's local energies."""
    for row in range(len(states)):
        _fill_local_energies(graph, states[row], local_energies)
        out[row] = _sum_energy(graph, states[row], local_energies)


@kernel
def run_sparse_sweeps(
    graph: UnitGraph,
    states: np.ndarray,
    betas: np.ndarray,
    stream: np.ndarray,
    uniforms: np.ndarray,
    local_energies: np.ndarray,
    buffer: np.ndarray,
) -> None:
    """Run one heat-bath sweep of `states` per row of `betas`, which has one column per chain.

    `uniforms` has at least one entry per variable, and `buffer` one per state of any variable.
    """
    starts = graph.unit_starts
    for chain in range(len(states)):
        state = states[chain]
        _fill_local_energies(graph, state, local_energies)
        for beta in betas[:, chain]:
            fill_uniforms(stream, uniforms)
            for variable in range(len(state)):
                energies = local_energies[starts[variable] : starts[variable + 1]]
                value = draw_category(energies, beta, uniforms[variable], buffer)
                _assign_value(graph, variable, value, state, local_energies)


@kernel
def run_descent_sweep(graph: UnitGraph, state: np.ndarray, local_energies: np.ndarray) -> float:
    """Give each variable in turn its best value, and return the energy of the result."""
    _fill_local_energies(graph, state, local_energies)
    for variable in range(len(state)):
        start = graph.unit_starts[variable]
        best_unit = start + state[variable]
        for unit in range(start, graph.unit_starts[variable + 1]):
            if local_energies[unit] < local_energies[best_unit]:
                best_unit = unit
        _assign_value(graph, variable, best_unit - start, state, local_energies)
    return _sum_energy(graph, state, local_energies)


@inline
def _find_best_move(
    graph: UnitGraph, tabu: TabuState, move: int, first_variable: int, aspiration_delta: float
) -> tuple[int, int, float]:
    """Return the variable, value and energy change of the best allowed move; -1 if there is none.

    A tabu move is allowed if its energy change is below `aspiration_delta`. The scan starts at
    `first_variable`, which breaks ties.
    """
    state, _, expiry_moves, local_energies = tabu
    best_variable = -1
    best_value = -1
    best_delta = np.inf
    variable = first_variable
    for _ in range(len(state)):
        start = np.uint64(graph.unit_starts[variable])
        active_unit = start + np.uint64(state[variable])
        active_energy = local_energies[active_unit]
        for unit in range(start, np.uint64(graph.unit_starts[variable + 1])):
            delta = local_energies[unit] - active_energy
            if (delta < best_delta) & (unit != active_unit):
                is_allowed = expiry_moves[unit] <= move or delta < aspiration_delta
                if is_allowed:
                    best_variable = variable
                    best_value = np.int64(unit - start)  # type: ignore[assignment]
                    best_delta = delta
        variable = variable + 1 if variable + 1 < len(state) else 0
    return best_variable, best_value, best_delta


@kernel
def run_tabu_moves(
    graph: UnitGraph,
    tabu: TabuState,
    first_move: int,
    tenures: np.ndarray,
    first_variables: np.ndarray,
) -> None:
    """Make one move per entry of `tenures`, the number of moves for which its reverse is tabu."""
    state, best_state, expiry_moves, local_energies = tabu
    _fill_local_energies(graph, best_state, local_energies)
    best_energy = _sum_energy(graph, best_state, local_energies)
    _fill_local_energies(graph, state, local_energies)
    energy = _sum_energy(graph, state, local_energies)
    for index in range(len(tenures)):
        move = first_move + index
        variable, value, delta = _find_best_move(
            graph, tabu, move, first_variables[index], best_energy - energy
        )
        if variable < 0:
            continue
        expiry_moves[graph.unit_starts[variable] + state[variable]] = move + 1 + tenures[index]
        _assign_value(graph, variable, value, state, local_energies)
        energy += delta
        if energy < best_energy:
            best_energy = energy
            for other_variable in range(len(state)):
                best_state[other_variable] = state[other_variable]
