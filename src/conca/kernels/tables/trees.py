"""Growth and evaluation of regression trees with vector outputs, for gradient boosting.

A tree is complete and binary: node n has the children 2n + 1 and 2n + 2. `splits[n]` is (column,
lower, upper), and a row goes to the first child if lower <= `slots[row, column]` <= upper. One
interval expresses a threshold, with unknown cells on either side, or a single level.

A *slot* is 0 for a cell without a value, and else the index from 1 of its level or interval.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.jit import inline, kernel
from conca.kernels.simd import Vector, load, splat, store, where

#: The upper bound of a split that sends all rows to the first child.
MAX_SLOT = np.iinfo(np.int16).max
#: The number of channels is a multiple of this number of float64 SIMD lanes.
CHANNEL_LANES = 4
#: The number of rows that descend a tree together, one per SIMD lane.
TILE_ROW_COUNT = 128


class TreeData(NamedTuple):
    """The inputs and the regularization that all trees of an ensemble share."""

    #: (row_count, column_count), int16.
    slots: np.ndarray
    #: (column_count + 1,): the index in a histogram of each column's slot 0.
    slot_offsets: np.ndarray
    #: (column_count,): whether splits of the column are thresholds.
    is_ordered: np.ndarray
    output_count: int
    l2_penalty: float
    min_leaf_size: float


class TreeBuffers(NamedTuple):
    """Scratch arrays. The last axis of the sums is as in the `derivatives` of `grow_tree`."""

    #: (row_count,): the node of each sampled row, numbered within its level.
    row_nodes: np.ndarray
    #: (leaf_count / 2, slot_count, channel_count)
    histograms: np.ndarray
    #: (leaf_count, channel_count)
    node_sums: np.ndarray
    #: (channel_count,)
    interval_sums: np.ndarray


@inline
def _select_child(slots: np.ndarray, row: int, splits: np.ndarray, node: int) -> int:
    """Return 0 if `row` goes to the first child of `node`, and else 1."""
    slot = slots[row, splits[node, 0]]
    return 0 if (splits[node, 1] <= slot) & (slot <= splits[node, 2]) else 1


@inline
def _score_split(first_sums: np.ndarray, sums: np.ndarray, data: TreeData) -> float:
    """Compute Σ gradient² / (hessian + L2) over both children, or 0 if one is too small."""
    if min(first_sums[-1], sums[-1] - first_sums[-1]) < data.min_leaf_size:
        return 0.0
    output_count = data.output_count
    score = 0.0
    for output in range(output_count):
        gradient = first_sums[output]
        hessian = first_sums[output_count + output]
        score += gradient**2 / (hessian + data.l2_penalty)
        other_hessian = sums[output_count + output] - hessian
        score += (sums[output] - gradient) ** 2 / (other_hessian + data.l2_penalty)
    return score


@inline
def _choose_split(
    data: TreeData,
    columns: np.ndarray,
    histogram: np.ndarray,
    sums: np.ndarray,
    interval_sums: np.ndarray,
    split: np.ndarray,
) -> float:
    """Write the best split of one node to `split`, and return its gain."""
    output_count = data.output_count
    parent_score = 0.0
    for output in range(output_count):
        parent_score += sums[output] ** 2 / (sums[output_count + output] + data.l2_penalty)
    best_score = parent_score
    split[0] = 0
    split[1] = 0
    split[2] = MAX_SLOT
    if sums[-1] < 2 * data.min_leaf_size:
        return 0.0
    for column in columns:
        offset = data.slot_offsets[column]
        is_ordered = data.is_ordered[column]
        has_unknown_cells = histogram[offset, -1] > 0
        for first_slot in range(2 if is_ordered and has_unknown_cells else 1):
            for channel in range(len(sums)):
                interval_sums[channel] = 0
            for slot in range(first_slot, data.slot_offsets[column + 1] - offset):
                if histogram[offset + slot, -1] == 0:
                    continue
                for channel in range(len(sums)):
                    previous_sum = interval_sums[channel] if is_ordered else 0.0
                    interval_sums[channel] = previous_sum + histogram[offset + slot, channel]
                score = _score_split(interval_sums, sums, data)
                if score > best_score:
                    best_score = score
                    split[0] = column
                    split[1] = first_slot if is_ordered else slot
                    split[2] = slot
    return best_score - parent_score


@inline
def _zero_channels(sums: np.ndarray, start: int, stop: int) -> None:
    """Set the elements of `sums` from the flat index `start` to `stop` to zero."""
    for offset in range(start, stop, CHANNEL_LANES):
        store(sums, offset, splat(0.0, np.float64, CHANNEL_LANES))


@inline
def _add_channels(sums: np.ndarray, offset: int, derivatives: np.ndarray, index: int) -> None:
    """Add `derivatives[index]` to `sums` at the flat index `offset`."""
    channel_count = derivatives.shape[1]
    for channel in range(0, channel_count, CHANNEL_LANES):
        increment = load(derivatives, index * channel_count + channel, CHANNEL_LANES)
        store(sums, offset + channel, load(sums, offset + channel, CHANNEL_LANES) + increment)


@inline
def _sum_by_node(derivatives: np.ndarray, rows: np.ndarray, buffers: TreeBuffers) -> None:
    row_nodes, _, node_sums, _ = buffers
    _zero_channels(node_sums, 0, node_sums.size)
    channel_count = derivatives.shape[1]
    for index in range(len(rows)):
        _add_channels(node_sums, row_nodes[index] * channel_count, derivatives, index)


@inline
def _build_histograms(
    data: TreeData,
    derivatives: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    node_count: int,
    buffers: TreeBuffers,
) -> None:
    row_nodes, histograms, node_sums, _ = buffers
    _, slot_count, channel_count = histograms.shape
    _zero_channels(histograms, 0, node_count * slot_count * channel_count)
    for index in range(len(rows)):
        if node_sums[row_nodes[index], -1] < 2 * data.min_leaf_size:
            continue
        node_offset = row_nodes[index] * slot_count
        row_slots = data.slots[rows[index]]
        for column in columns:
            slot = node_offset + data.slot_offsets[column] + row_slots[column]
            _add_channels(histograms, slot * channel_count, derivatives, index)


@kernel
def grow_tree(
    data: TreeData,
    derivatives: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    buffers: TreeBuffers,
    splits: np.ndarray,
    leaves: np.ndarray,
    column_gains: np.ndarray,
) -> None:
    """Grow one tree on `rows` and `columns`, level by level, with a Newton step in each leaf.

    `derivatives[i]` has the gradient of each output in `rows[i]`, then each hessian, then any
    padding, then 1. The gain of each split is added to `column_gains`. See
    Chen and Guestrin, "XGBoost", KDD 2016.
    """
    row_nodes, histograms, node_sums, interval_sums = buffers
    leaf_count, output_count = leaves.shape
    for index in range(len(rows)):
        row_nodes[index] = 0
    node_count = 1
    while True:
        _sum_by_node(derivatives, rows, buffers)
        if node_count == leaf_count:
            break
        _build_histograms(data, derivatives, rows, columns, node_count, buffers)
        for node in range(node_count):
            split = splits[node_count - 1 + node]
            gain = _choose_split(
                data, columns, histograms[node], node_sums[node], interval_sums, split
            )
            column_gains[split[0]] += gain
        for index in range(len(rows)):
            child = _select_child(
                data.slots, rows[index], splits, node_count - 1 + row_nodes[index]
            )
            row_nodes[index] = 2 * row_nodes[index] + child
        node_count *= 2
    for leaf in range(leaf_count):
        for output in range(output_count):
            hessian = node_sums[leaf, output_count + output] + data.l2_penalty
            leaves[leaf, output] = -node_sums[leaf, output] / hessian


@inline
def _find_leaves(slot_tile: np.ndarray, splits: np.ndarray) -> Vector:
    """Return the leaf index of each row of `slot_tile` in one tree.

    Each lane holds the first leaf below its row's current node, which identifies that node within
    its level. Testing every node on all lanes is faster than following each row's own path.
    """
    first_leaves = splat(0, np.uint16, TILE_ROW_COUNT)
    leaf_count = len(splits) + 1
    subtree_size = leaf_count
    node = 0
    while subtree_size > 1:
        for first_leaf in range(0, leaf_count, subtree_size):
            lower = splits[node, 1]
            upper = splits[node, 2]
            if lower > 0 or upper < MAX_SLOT:
                slots = load(slot_tile, splits[node, 0] * TILE_ROW_COUNT, TILE_ROW_COUNT)
                is_at_node = first_leaves == first_leaf
                is_outside = (slots < lower) | (slots > upper)
                middle_leaf = first_leaf + subtree_size // 2
                first_leaves = where(is_at_node & is_outside, middle_leaf, first_leaves)
            node += 1
        subtree_size //= 2
    return first_leaves


@kernel
def accumulate_tree_outputs(
    slot_tiles: np.ndarray,
    splits: np.ndarray,
    leaves: np.ndarray,
    leaf_indices: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Add to `outputs[row]` the row's leaf in each tree. `splits` and `leaves` have a tree axis.

    `slot_tiles` has the shape (tile_count, column_count, TILE_ROW_COUNT). `leaf_indices` is a
    uint16 buffer of length `TILE_ROW_COUNT`.
    """
    tree_count, _, output_count = leaves.shape
    for tile in range(len(slot_tiles)):
        tile_outputs = outputs[tile * TILE_ROW_COUNT : (tile + 1) * TILE_ROW_COUNT]
        for tree in range(tree_count):
            store(leaf_indices, 0, _find_leaves(slot_tiles[tile], splits[tree]))
            for output in range(output_count):
                for row in range(len(tile_outputs)):
                    tile_outputs[row, output] += leaves[tree, leaf_indices[row], output]
