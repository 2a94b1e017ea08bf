"""Linear-time passes over an edge list. The caller allocates every output array."""

from typing import NamedTuple

import numpy as np

from conca.kernels.jit import inline, kernel
from conca.kernels.simd import Vector, convert, load, splat, store

#: States whose energies `compute_energies` evaluates in one vector.
ENERGY_LANES = 8
#: The smallest usable weight unit, relative to the maximum absolute weight.
_MIN_RELATIVE_UNIT = 2.0**-20


class EdgeList(NamedTuple):
    """An undirected weighted graph in coordinate format.

    In canonical form each pair appears once, with `rows < columns` and a nonzero weight.
    """

    rows: np.ndarray  # uint32
    columns: np.ndarray  # uint32
    weights: np.ndarray  # float64


class Adjacency(NamedTuple):
    """Adjacency lists in CSR format, with each edge listed under both of its endpoints."""

    indptr: np.ndarray  # uint32
    indices: np.ndarray  # uint32
    weights: np.ndarray  # float64


@kernel
def sort_by_key(keys: np.ndarray, order: np.ndarray, counts: np.ndarray, out: np.ndarray) -> None:
    """Write `order` to `out`, stably sorted by `keys[order]` with a counting sort.

    `counts` must contain one zero per possible key.
    """
    for key in keys:
        counts[key] += 1
    start = 0
    for key in range(counts.size):
        end = start + counts[key]
        counts[key] = start
        start = end
    for index in order:
        out[counts[keys[index]]] = index
        counts[keys[index]] += 1


@inline
def write_edge(edges: EdgeList, index: int, row: int, column: int, weight: float) -> None:
    """Store one edge at `index` of `edges`."""
    edges.rows[index] = row
    edges.columns[index] = column
    edges.weights[index] = weight


@kernel
def sum_duplicates(edges: EdgeList, order: np.ndarray, out: EdgeList) -> int:
    """Copy `edges` to `out` in sorted `order`, and return the number of edges written.

    Duplicate edges are summed. Zero weights and self-loops are dropped.
    """
    rows, columns, weights = edges
    edge_count = 0
    weight = 0.0
    for k in range(order.size):
        row = rows[order[k]]
        column = columns[order[k]]
        weight += weights[order[k]]
        if k + 1 == order.size or rows[order[k + 1]] != row or columns[order[k + 1]] != column:
            if weight != 0 and row != column:
                write_edge(out, edge_count, row, column, weight)
                edge_count += 1
            weight = 0.0
    return edge_count


@inline
def _is_near_integer(number: float) -> bool:
    return abs(number - np.rint(number)) <= 1e-13 * number


@inline
def _find_weight_unit(weights: np.ndarray, min_abs_weight: float, max_abs_weight: float) -> float:
    """Return the greatest common divisor of `weights`, or 0 if it is too small to use."""
    min_unit = max_abs_weight * _MIN_RELATIVE_UNIT
    unit = min_abs_weight
    inverse_unit = 1 / unit
    for weight in weights:
        if _is_near_integer(abs(weight) * inverse_unit):
            continue
        # Euclid's algorithm, with a tolerance for floating-point rounding errors.
        divisor = abs(weight)
        remainder = unit
        while remainder > min_unit / 16:
            dividend = divisor
            divisor = remainder
            remainder = abs(dividend - divisor * np.rint(dividend / divisor))
        unit = min_abs_weight / np.rint(min_abs_weight / divisor)
        inverse_unit = 1 / unit
        if unit < min_unit or not _is_near_integer(abs(weight) * inverse_unit):
            return 0.0
    return unit if min_unit <= unit <= max_abs_weight else 0.0


@kernel
def compute_weight_statistics(
    edges: EdgeList, degrees: np.ndarray, strengths: np.ndarray
) -> tuple[float, float, float]:
    """Accumulate each node's degree and sum of absolute weights into `degrees` and `strengths`.

    Returns the minimum absolute weight, the maximum absolute weight and the weight unit.
    """
    rows, columns, weights = edges
    min_abs_weight = np.inf
    max_abs_weight = 0.0
    for k in range(weights.size):
        abs_weight = abs(weights[k])
        degrees[rows[k]] += 1
        degrees[columns[k]] += 1
        strengths[rows[k]] += abs_weight
        strengths[columns[k]] += abs_weight
        min_abs_weight = min(min_abs_weight, abs_weight)
        max_abs_weight = max(max_abs_weight, abs_weight)
    unit = _find_weight_unit(weights, min_abs_weight, max_abs_weight)
    return min_abs_weight, max_abs_weight, unit


@kernel
def fill_adjacency(
    edges: EdgeList, node_indices: np.ndarray, cursors: np.ndarray, out: Adjacency
) -> None:
    """Write each edge under both endpoints, with node i renumbered to `node_indices[i]`.

    `cursors` must contain a copy of the row offsets in `out.indptr`.
    """
    rows, columns, weights = edges
    for k in range(weights.size):
        row = node_indices[rows[k]]
        column = node_indices[columns[k]]
        out.indices[cursors[row]] = column
        out.weights[cursors[row]] = weights[k]
        out.indices[cursors[column]] = row
        out.weights[cursors[column]] = weights[k]
        cursors[row] += 1
        cursors[column] += 1


@inline
def add_local_fields_inline(edges: EdgeList, state: np.ndarray, fields: np.ndarray) -> None:
    """The body of `add_local_fields`, for calls from other kernels."""
    rows, columns, weights = edges
    for k in range(weights.size):
        fields[rows[k]] += weights[k] * state[columns[k]]
        fields[columns[k]] += weights[k] * state[rows[k]]


@kernel
def add_local_fields(edges: EdgeList, state: np.ndarray, fields: np.ndarray) -> None:
    """Add to `fields[i]` the weighted sum of `state` over the neighbors of node i."""
    add_local_fields_inline(edges, state, fields)


@kernel
def assign_spins_greedily(edges: EdgeList, fields: np.ndarray, state: np.ndarray) -> None:
    """Set each spin of `state` opposite to the field from lower indices and the ghost spin.

    `fields` must contain zeros.
    """
    rows, columns, weights = edges
    ghost_index = state.size - 1
    for k in range(weights.size):
        if columns[k] == ghost_index:
            fields[rows[k]] += weights[k]
    for k in range(weights.size):
        if columns[k] != ghost_index:
            fields[columns[k]] += -weights[k] if fields[rows[k]] > 0 else weights[k]
    for node in range(state.size):
        state[node] = -1 if fields[node] > 0 else 1


@inline
def _load_values(values: np.ndarray, node: int) -> Vector:
    return convert(load(values, node * ENERGY_LANES, ENERGY_LANES), np.float64)


@inline
def _add_compensated(partial_sum: Vector, error: Vector, term: Vector) -> tuple[Vector, Vector]:
    """Add `term` with Knuth's TwoSum, and return the new sum and accumulated rounding error."""
    new_sum = partial_sum + term
    rounded_term = new_sum - partial_sum
    return new_sum, error + ((partial_sum - (new_sum - rounded_term)) + (term - rounded_term))


@kernel
def compute_energies(
    edges: EdgeList, linear: np.ndarray, offset: float, states: np.ndarray, out: np.ndarray
) -> None:
    """Write the float64 energies of `states`, shape (batches, variables, lanes), to `out`.

    Summation is compensated, so that degenerate states get energies that compare equal.
    """
    rows, columns, weights = edges
    zero = splat(0, np.float64, ENERGY_LANES)
    for batch_index in range(len(states)):
        values = states[batch_index]
        energy = zero + offset
        error = zero
        row_sum = zero
        for node in range(linear.size):
            term = _load_values(values, node) * linear[node]
            energy, error = _add_compensated(energy, error, term)
        for k in range(weights.size):
            row_sum += _load_values(values, columns[k]) * weights[k]
            if k + 1 == weights.size or rows[k + 1] != rows[k]:
                term = row_sum * _load_values(values, rows[k])
                energy, error = _add_compensated(energy, error, term)
                row_sum = zero
        store(out, batch_index * ENERGY_LANES, energy + error)


@kernel
def compute_difference_masks(states: np.ndarray, masks: np.ndarray) -> None:
    """Set bit k of `masks[i]` if `states[k, i]` differs from `states[0, i]`."""
    for k in range(1, len(states)):
        for node in range(masks.size):
            masks[node] |= np.uint32(states[k, node] != states[0, node]) << k


@kernel
def compute_distances(edges: EdgeList, radius: int, distances: np.ndarray) -> None:
    """Fill in the graph distances up to `radius` from the nodes whose `distances` entry is 0.

    Paths through the ghost spin are excluded.
    """
    rows, columns, _ = edges
    ghost_index = distances.size - 1
    for depth in range(radius):
        for k in range(rows.size):
            row_distance = distances[rows[k]]
            column_distance = distances[columns[k]]
            if (
                min(row_distance, column_distance) == depth
                and max(row_distance, column_distance) > depth + 1
                and columns[k] != ghost_index
            ):
                distances[rows[k] if row_distance > column_distance else columns[k]] = depth + 1


@kernel
def relabel_edges(
    edges: EdgeList, labels: np.ndarray, signs: np.ndarray, out: EdgeList
) -> tuple[int, float]:
    """Substitute `signs[i] * spin[labels[i]]` for spin i, and write the resulting edges to `out`.

    Returns the number of edges written and the total weight of the edges that became self-loops.
    """
    rows, columns, weights = edges
    edge_count = 0
    loop_weight = 0.0
    for k in range(weights.size):
        row = labels[rows[k]]
        column = labels[columns[k]]
        weight = weights[k] * (signs[rows[k]] * signs[columns[k]])
        # The store is unconditional to keep the loop branch-free; the next edge overwrites a loop.
        write_edge(out, edge_count, row, column, weight)
        is_loop = row == column
        edge_count += 0 if is_loop else 1
        loop_weight += weight if is_loop else 0.0
    return edge_count, loop_weight


@inline
def _find_root(parents: np.ndarray, node: int) -> int:
    """Return the union-find root of `node`, with path halving."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def label_components(
    edges: EdgeList, masks: np.ndarray, parents: np.ndarray, labels: np.ndarray
) -> int:
    """Label the connected components of nodes with equal `masks`, and return their count.

    Labels increase with a component's highest node index. `parents` must contain 0, 1, 2, ...
    """
    rows, columns, _ = edges
    for k in range(rows.size):
        if masks[rows[k]] == masks[columns[k]]:
            row_root = _find_root(parents, rows[k])
            column_root = _find_root(parents, columns[k])
            parents[min(row_root, column_root)] = max(row_root, column_root)
    component_count = 0
    for node in range(parents.size):
        if parents[node] == node:
            labels[node] = component_count
            component_count += 1
    for node in range(parents.size):
        labels[node] = labels[_find_root(parents, node)]
    return component_count


@kernel
def color_greedily(adjacency: Adjacency, forbidden_for: np.ndarray, colors: np.ndarray) -> None:
    """Assign each node the lowest color that no neighbor with a lower index has.

    `forbidden_for` is a scratch buffer that must contain one -1 per node.
    """
    indptr, indices, _ = adjacency
    for node in range(len(colors)):
        for k in range(indptr[node], indptr[node + 1]):
            if indices[k] < node:
                forbidden_for[colors[indices[k]]] = node
        colors[node] = 0
        while forbidden_for[colors[node]] == node:
            colors[node] += 1
