"""Correlation analysis of the columns: pixel neighborhoods and clusters of near duplicates."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
lazy from scipy.cluster.hierarchy import linkage

from conca.boltzmann.training.dataset import gather_dense_rows
from conca.kernels.boltzmann.arrays import SparseBuffer, SparseRows

_CHUNK_ROWS = 1000


@dataclass(frozen=True)
class NeighborhoodConfig:
    """Heuristic thresholds that detect image data from its nearest-neighbor correlation graph."""

    neighbor_count: int = 8
    #: A unit's weight in its own neighborhood, on the scale of a squared correlation. It makes an
    #: uncorrelated column its own neighborhood.
    self_weight: float = 0.05
    #: Minimum size, as a fraction of the units, of the largest strongly connected component.
    min_component_fraction: float = 0.55
    #: Minimum mean correlation between the neighbors in that component.
    min_mean_correlation: float = 0.38


@dataclass(frozen=True)
class FlipClusterConfig:
    """Heuristic thresholds for flip clusters. A distance is 1 - |correlation|."""

    #: A cluster must contain a merge at no more than this distance.
    max_duplicate_distance: float = 0.1
    max_cluster_distance: float = 0.5
    #: Minimum difference between the merge distances of a cluster and of its parent.
    min_parent_gap: float = 0.02
    #: Columns with a smaller sum of squared deviations are correlated by chance.
    min_scatter: float = 2.5
    #: With couplings, the cost of a flip is quadratic in the cluster size.
    max_cluster_size: int = 200


NEIGHBORHOODS = NeighborhoodConfig()
FLIP_CLUSTERS = FlipClusterConfig()


@dataclass(frozen=True)
class Neighborhoods:
    """The result of `find_neighborhoods`."""

    #: For each observed unit, its most correlated units with weights that sum to 1.
    weights: SparseBuffer
    #: Whether the largest component of the neighbor graph is large and strongly correlated.
    is_image_like: bool


def compute_scatter_matrix(
    rows: SparseRows, row_indices: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """Sum the centered outer products of the rows at `row_indices`, imputing NaN by `means`."""
    unit_count = len(means)
    scatter = np.zeros((unit_count, unit_count), np.float32)
    for start in range(0, len(row_indices), _CHUNK_ROWS):
        chunk = gather_dense_rows(rows, row_indices[start : start + _CHUNK_ROWS])
        centered = chunk[:, :unit_count] - means.astype(np.float32)
        centered[np.isnan(centered)] = 0
        scatter += centered.T @ centered
    return scatter


def find_neighborhoods(scatter: np.ndarray) -> Neighborhoods:
    """Find each unit's most correlated units from a `scatter` matrix."""
    unit_count = len(scatter)
    neighbor_count = min(NEIGHBORHOODS.neighbor_count, unit_count - 1)
    # Adding 1 shrinks the spurious correlations of nearly constant columns.
    norms = np.sqrt(np.diag(scatter) + 1)
    correlations = scatter / np.outer(norms, norms)
    np.fill_diagonal(correlations, -np.inf)
    ranking = np.argpartition(-correlations, neighbor_count, axis=1)
    neighbors = np.sort(ranking[:, :neighbor_count], axis=1)
    neighbor_correlations = np.take_along_axis(correlations, neighbors, axis=1).clip(0)

    self_weights = np.full(unit_count, NEIGHBORHOODS.self_weight)
    raw_weights = np.column_stack([neighbor_correlations**2, self_weights])
    size = neighbor_count + 1
    weights = SparseBuffer.allocate_rows(unit_count, size)
    weights.counts[:] = size
    weights.indices[:, :size] = np.column_stack([neighbors, np.arange(unit_count)])
    weights.values[:, :size] = raw_weights / raw_weights.sum(axis=1, keepdims=True)
    return Neighborhoods(weights, _is_image_like(neighbors, neighbor_correlations))


def _is_image_like(neighbors: np.ndarray, neighbor_correlations: np.ndarray) -> bool:
    """Whether most units form one correlated component, unlike separate cliques of duplicates."""
    unit_count, neighbor_count = neighbors.shape
    row_starts = neighbor_count * np.arange(unit_count + 1)
    edges = (np.ones(neighbors.size), neighbors.ravel(), row_starts)
    graph = csr_array(edges, shape=(unit_count, unit_count))
    _, component_labels = connected_components(graph, connection="strong")
    in_largest_component = component_labels == np.bincount(component_labels).argmax()
    correlations = neighbor_correlations[in_largest_component]
    mean_correlation = correlations.sum() / max(1, correlations.size)
    return bool(
        in_largest_component.mean() > NEIGHBORHOODS.min_component_fraction
        and mean_correlation > NEIGHBORHOODS.min_mean_correlation
    )


def find_flip_clusters(scatter: np.ndarray, is_binary: np.ndarray) -> np.ndarray | None:
    """Find clusters of binary units that nearly duplicate or negate each other.

    Such units pin each other under single-unit updates, so chains must flip them together. The
    clusters are subtrees of an average-linkage clustering and may be nested. Returns
    (cluster label, unit) pairs, or None if there are none.
    """
    config = FLIP_CLUSTERS
    units = np.flatnonzero(is_binary & (np.diag(scatter) > config.min_scatter))
    leaf_count = len(units)
    norms = np.sqrt(np.diag(scatter)[units])
    distances = 1 - abs(scatter[np.ix_(units, units)]) / np.outer(norms, norms)
    condensed_distances = distances[~np.tri(leaf_count, dtype=bool)].clip(0)
    if condensed_distances.min(initial=1) > config.max_duplicate_distance:
        return None
    tree = linkage(condensed_distances, "average")
    children = tree[:, :2].astype(int)
    merge_distances = tree[:, 2]
    parent_distances = np.ones(2 * leaf_count)
    parent_distances[children] = merge_distances[:, None]

    # Both lists are indexed by tree node: the leaves first, then one node per merge.
    members = [[unit] for unit in units]
    min_distances = [1.0] * leaf_count
    pairs = []
    for label, (left, right) in enumerate(children[merge_distances < config.max_cluster_distance]):
        members.append(members[left] + members[right])
        min_distances.append(min(min_distances[left], min_distances[right], merge_distances[label]))
        parent_gap = parent_distances[leaf_count + label] - merge_distances[label]
        if (
            parent_gap > config.min_parent_gap
            and min_distances[-1] <= config.max_duplicate_distance
            and len(members[-1]) <= config.max_cluster_size
        ):
            pairs += [(label, unit) for unit in members[-1]]
    return np.array(pairs) if pairs else None
