"""Swendsen-Wang updates of the energy Σ field[i, x[i]] - Σ strength [x[row] == x[column]].

`LANES` chains form a tile, whose arrays have one entry per *site* `node * LANES + lane`. A
vectorized pass draws the bonds, and attaches each node to the tree of its first bonded neighbor.
Only the few bonds that join two such trees need a scalar union-find step.

Without fields, a Metropolis sweep follows each update. On a critical square lattice it costs less
than half as much, and shortens the autocorrelation time by 40%.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.categorical import draw_category, fill_uniforms
from conca.kernels.ising.edge_list import Adjacency
from conca.kernels.jit import inline, kernel
from conca.kernels.simd import (
    Vector,
    convert,
    count_trailing_zeros,
    load,
    splat,
    store,
    to_bitmask,
    where,
)
from conca.kernels.vector_math import exp, log, minimum

LANES = 8
#: The edges whose lane masks fill one 64-bit integer.
EDGES_PER_MASK = 64 // LANES

_LANE_INDICES = np.arange(LANES, dtype=np.uint32)


class BondGraph(NamedTuple):
    """A ferromagnet. Self-loops of node 0 pad the edges to a multiple of `EDGES_PER_MASK`."""

    #: uint32: the first site of each edge's earlier node.
    row_sites: np.ndarray
    #: uint32: the first site of each edge's later node. Edges are sorted by it.
    column_sites: np.ndarray
    #: uint32: the index of each edge's strength in `strengths`.
    strength_indices: np.ndarray
    #: float32: the distinct strengths, which are non-negative.
    strengths: np.ndarray
    #: The edges in both directions, with first sites as indices and float32 strengths as weights.
    adjacency: Adjacency
    #: float64 of shape (node_count, state_count), or with no rows if all fields are zero.
    fields: np.ndarray


class ClusterBuffers(NamedTuple):
    """The scratch arrays of `run_cluster_updates`."""

    #: float32, one per distinct strength and lane.
    break_probabilities: np.ndarray
    #: uint32, one per site: the union-find forest, in which a parent never exceeds its child.
    parents: np.ndarray
    #: int64, one per `EDGES_PER_MASK` edges: a bit for each edge and lane that joins two trees.
    merge_masks: np.ndarray
    #: float32, one per bit of a merge mask.
    bond_uniforms: np.ndarray
    #: float32, at least one per site.
    site_uniforms: np.ndarray
    #: float64, with the shape of the fields.
    cluster_fields: np.ndarray
    #: float64, one per state.
    cumulative_weights: np.ndarray


@inline
def _grow_trees(
    graph: BondGraph, states: np.ndarray, stream: np.ndarray, buffers: ClusterBuffers
) -> None:
    """Draw the bonds, and fill `buffers.parents` and `buffers.merge_masks`."""
    parents = buffers.parents
    lane_indices = load(_LANE_INDICES, 0, LANES)
    for site in range(0, len(parents), LANES):
        store(parents, site, lane_indices + site)
    for mask_index in range(len(buffers.merge_masks)):
        fill_uniforms(stream, buffers.bond_uniforms)
        merge_mask = 0
        for offset in range(EDGES_PER_MASK):
            edge = np.uint64(mask_index * EDGES_PER_MASK + offset)
            first_lane = graph.strength_indices[edge] * LANES
            break_probabilities = load(buffers.break_probabilities, first_lane, LANES)
            row = graph.row_sites[edge]
            column = graph.column_sites[edge]
            is_drawn = load(buffers.bond_uniforms, offset * LANES, LANES) >= break_probabilities
            is_bonded = is_drawn & (load(states, row, LANES) == load(states, column, LANES))
            row_roots = load(parents, row, LANES)
            column_roots = load(parents, column, LANES)
            column_sites = lane_indices + column
            is_attached = is_bonded & (column_roots == column_sites)
            # A plain `where` would compile to a masked store, which is slow on AMD processors.
            column_roots = minimum(column_roots, where(is_attached, row_roots, column_sites))
            store(parents, column, column_roots)
            merge_mask |= to_bitmask(is_bonded & (row_roots != column_roots)) << (offset * LANES)
        buffers.merge_masks[mask_index] = merge_mask


@inline
def _merge_clusters(parents: np.ndarray, row: int, column: int) -> None:
    # Three unconditional steps reach most roots, which makes the loop's branch predictable.
    row_tree = parents[row]
    column_tree = parents[column]
    row_root = parents[parents[row_tree]]
    column_root = parents[parents[column_tree]]
    while (parents[row_root] ^ row_root) | (parents[column_root] ^ column_root):
        parents[row_root] = parents[parents[row_root]]
        parents[column_root] = parents[parents[column_root]]
        row_root = parents[row_root]
        column_root = parents[column_root]
    root = min(row_root, column_root)
    parents[max(row_root, column_root)] = root
    parents[row_tree] = root
    parents[column_tree] = root


@inline
def _merge_trees(graph: BondGraph, buffers: ClusterBuffers) -> None:
    for mask_index in range(len(buffers.merge_masks)):
        mask = buffers.merge_masks[mask_index]
        while mask:
            bit = np.uint64(mask_index * EDGES_PER_MASK * LANES + count_trailing_zeros(mask))
            mask &= mask - 1
            edge = bit // np.uint64(LANES)
            lane = bit % np.uint64(LANES)
            _merge_clusters(
                buffers.parents, graph.row_sites[edge] + lane, graph.column_sites[edge] + lane
            )


@inline
def _draw_uniform_states(states: np.ndarray, state_count: int, buffers: ClusterBuffers) -> None:
    for site in range(0, len(states), LANES):
        uniforms = load(buffers.site_uniforms, site, LANES)
        store(states, site, convert(uniforms * state_count, np.int32))
    for site in range(len(states)):
        states[site] = states[buffers.parents[site]]


@inline
def _run_metropolis_sweep(
    graph: BondGraph, states: np.ndarray, betas: Vector, uniforms: np.ndarray
) -> None:
    """Propose a uniformly drawn other state to each site, given one of `uniforms` per site."""
    indptr, neighbor_sites, strengths = graph.adjacency
    state_count = graph.fields.shape[1]
    for node in range(len(indptr) - 1):
        site = node * LANES
        current = load(states, site, LANES)
        # The integer part selects the proposal, and the fractional part decides its acceptance.
        scaled_uniforms = load(uniforms, site, LANES) * (state_count - 1)
        shifts = convert(scaled_uniforms, np.int32)
        thresholds = log(1 - (scaled_uniforms - convert(shifts, np.float32)))
        proposed = current + shifts + 1
        proposed = where(proposed < state_count, proposed, proposed - state_count)
        gains = splat(0, np.float32, LANES)
        for entry in range(indptr[node], indptr[node + 1]):
            neighbors = load(states, neighbor_sites[entry], LANES)
            edge_strengths = splat(strengths[entry], np.float32, LANES)
            gained = where(neighbors == proposed, edge_strengths, 0)
            gains += gained - where(neighbors == current, edge_strengths, 0)
        is_accepted = thresholds < betas * gains
        store(states, site, where(is_accepted, proposed, current))


@inline
def _draw_states_in_fields(
    states: np.ndarray, fields: np.ndarray, lane: int, beta: float, buffers: ClusterBuffers
) -> None:
    """Draw the state of each cluster of one `lane`, from the sum of its `fields`."""
    node_count, state_count = fields.shape
    cluster_fields = buffers.cluster_fields
    for node in range(node_count):
        for value in range(state_count):
            cluster_fields[node, value] = fields[node, value]
    for node in range(node_count - 1, -1, -1):
        parent_node = buffers.parents[node * LANES + lane] // LANES
        if parent_node != node:
            for value in range(state_count):
                cluster_fields[parent_node, value] += cluster_fields[node, value]
    for node in range(node_count):
        site = node * LANES + lane
        if buffers.parents[site] == site:
            states[site] = draw_category(
                cluster_fields[node], beta, buffers.site_uniforms[site], buffers.cumulative_weights
            )
        else:
            states[site] = states[buffers.parents[site]]


@kernel
def run_cluster_updates(
    graph: BondGraph,
    tiles: np.ndarray,
    betas: np.ndarray,
    stream: np.ndarray,
    buffers: ClusterBuffers,
) -> None:
    """Update the int32 `tiles`, of shape (tile_count, site_count), once per row of `betas`.

    `betas` is float32, with one column per lane of each tile.
    """
    for tile in range(len(tiles)):
        states = tiles[tile]
        cached_betas = splat(-1, np.float32, LANES)
        for step in range(len(betas)):
            tile_betas = load(betas[step], tile * LANES, LANES)
            if to_bitmask(tile_betas != cached_betas):
                cached_betas = tile_betas
                for index in range(len(graph.strengths)):
                    exponents = tile_betas * -graph.strengths[index]
                    store(buffers.break_probabilities, index * LANES, exp(exponents))
            _grow_trees(graph, states, stream, buffers)
            _merge_trees(graph, buffers)
            fill_uniforms(stream, buffers.site_uniforms)
            if len(graph.fields):
                for lane in range(LANES):
                    beta = betas[step, tile * LANES + lane]
                    _draw_states_in_fields(states, graph.fields, lane, beta, buffers)
            else:
                _draw_uniform_states(states, graph.fields.shape[1], buffers)
                fill_uniforms(stream, buffers.site_uniforms)
                _run_metropolis_sweep(graph, states, tile_betas, buffers.site_uniforms)
