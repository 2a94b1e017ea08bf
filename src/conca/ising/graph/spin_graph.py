"""The weighted graph on which every Ising algorithm operates."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from conca.ising.costs import COSTS
from conca.kernels.ising import edge_list as kernels
from conca.kernels.ising.edge_list import ENERGY_LANES, Adjacency, EdgeList


@dataclass(frozen=True)
class StructureConfig:
    """Thresholds that classify a graph's structure. All values are heuristic."""

    #: Edges per spin from which the backbone is a proper subset of the edges.
    min_dense_edges_per_spin: int = 15
    #: A backbone edge carries more than this fraction of one endpoint's strength.
    min_backbone_edge_fraction: float = 0.1
    #: The backbone carries at least this fraction of the total absolute weight.
    min_backbone_weight_fraction: float = 0.5
    #: Mean degree above which a graph is never lattice-like.
    max_lattice_degree: int = 18
    #: The search radius, relative to the typical distance in a random graph of equal degree.
    radius_factor: float = 1.5
    #: A lattice-like graph has less than this fraction of its spins within the radius.
    max_reached_fraction: float = 0.85
    #: A magnitude is an outlier above this multiple of the upper quartile.
    outlier_ratio: float = 8


STRUCTURE = StructureConfig()


def find_outliers(magnitudes: np.ndarray) -> np.ndarray:
    """Return the mask of the `magnitudes` that are far above the others, as big-M terms are."""
    # An outlier implies a mean below this fraction of the maximum, which is cheap to rule out.
    max_mean_fraction = 0.25 + 0.75 / STRUCTURE.outlier_ratio
    if magnitudes.sum() >= max_mean_fraction * len(magnitudes) * magnitudes.max(initial=0):
        return np.zeros(len(magnitudes), bool)
    positive_magnitudes = magnitudes[magnitudes > 0]
    quartile_index = 3 * len(positive_magnitudes) // 4
    positive_magnitudes.partition(quartile_index)
    return magnitudes > STRUCTURE.outlier_ratio * positive_magnitudes[quartile_index]


def allocate_edges(capacity: int) -> EdgeList:
    """Return an uninitialized output buffer for `capacity` edges."""
    return EdgeList(
        np.empty(capacity, np.uint32), np.empty(capacity, np.uint32), np.empty(capacity)
    )


def select_edges(edges: EdgeList, selection: slice | np.ndarray) -> EdgeList:
    """Return the edges at the indices in `selection`."""
    return EdgeList(edges.rows[selection], edges.columns[selection], edges.weights[selection])


def canonicalize_edges(
    node_count: int, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray
) -> EdgeList:
    """Return sorted upper-triangular edges, with duplicates summed and self-loops dropped."""
    edges = EdgeList(
        np.minimum(rows, columns).astype(np.uint32, copy=False),
        np.maximum(rows, columns).astype(np.uint32, copy=False),
        np.ascontiguousarray(weights, np.float64),
    )
    # Radix sort: by column, then stably by row.
    order = np.arange(len(rows), dtype=np.uint32)
    column_order = np.empty_like(order)
    kernels.sort_by_key(edges.columns, order, np.zeros(node_count, np.uint32), column_order)
    kernels.sort_by_key(edges.rows, column_order, np.zeros(node_count, np.uint32), order)
    out = allocate_edges(len(rows))
    edge_count = kernels.sum_duplicates(edges, order, out)
    return select_edges(out, slice(edge_count))


def compute_quadratic_energies(
    edges: EdgeList, linear: np.ndarray, offset: float, states: np.ndarray
) -> np.ndarray:
    """Return offset + linear·x + Σ weight x[row] x[column] for each row x of `states`."""
    state_count, variable_count = states.shape
    full_batch_count, remainder = divmod(state_count, ENERGY_LANES)
    batch_count = math.ceil(state_count / ENERGY_LANES)
    transposed = np.zeros((batch_count, variable_count, ENERGY_LANES), np.int8)
    split = full_batch_count * ENERGY_LANES
    if full_batch_count:
        batches = states[:split].reshape(full_batch_count, ENERGY_LANES, variable_count)
        transposed[:full_batch_count] = batches.swapaxes(1, 2)
    if remainder:
        transposed[-1, :, :remainder] = states[split:].T
    energies = np.empty(batch_count * ENERGY_LANES)
    kernels.compute_energies(edges, linear, offset, transposed, energies)
    return energies[:state_count]


class WeightStatistics(NamedTuple):
    """Per-node and global statistics of the weights. The arrays include the ghost spin."""

    degrees: np.ndarray
    #: The sum of the absolute weights at each node, which bounds its local field.
    strengths: np.ndarray
    min_abs_weight: float
    max_abs_weight: float
    #: The greatest common divisor of the weights, or 0 if there is no usable one.
    unit: float

    @property
    def scale(self) -> float:
        """The divisor that makes the weights integers if possible, and otherwise at most 1."""
        return self.unit or self.max_abs_weight or 1.0


@dataclass(frozen=True, eq=False)
class SpinGraph:
    """The energy offset + Σ weight s[row] s[column] over `spin_count` spins and a ghost spin.

    The ghost spin has index `spin_count` and value +1, so external fields are ordinary edges. The
    energy is invariant under a global flip that includes the ghost spin. A state is an int8 array
    of length `spin_count + 1`.
    """

    spin_count: int
    edges: EdgeList
    offset: float = 0.0

    @property
    def edge_count(self) -> int:
        """The number of edges, including those to the ghost spin."""
        return len(self.edges.weights)

    @property
    def field_count(self) -> int:
        """The number of spins with a nonzero external field."""
        return int(self.statistics.degrees[-1])

    @cached_property
    def statistics(self) -> WeightStatistics:
        """The degrees, strengths and range of the weights."""
        degrees = np.zeros(self.spin_count + 1, np.uint32)
        strengths = np.zeros(self.spin_count + 1)
        weight_range = kernels.compute_weight_statistics(self.edges, degrees, strengths)
        return WeightStatistics(degrees, strengths, *weight_range)

    @cached_property
    def max_abs_field(self) -> float:
        """The upper bound of the absolute local fields, excluding that of the ghost spin."""
        return float(self.statistics.strengths[:-1].max(initial=0.0))

    @cached_property
    def has_uniform_weights(self) -> bool:
        """Whether the graph has edges and all weights are equal."""
        if self.statistics.min_abs_weight != self.statistics.max_abs_weight:
            return False
        return self.edges.weights.min() == self.edges.weights.max()

    @cached_property
    def field_ratio(self) -> float:
        """The RMS external field divided by the RMS coupling field, rounded to two decimals.

        The edges of spins with an outlying strength do not count.
        """
        if not self.field_count:
            return 0.0
        squared_weights = np.square(self.edges.weights / self.statistics.max_abs_weight)
        is_outlier = find_outliers(self.statistics.strengths[:-1])
        if is_outlier.any():
            is_outlier = np.append(is_outlier, False)
            squared_weights[is_outlier[self.edges.rows] | is_outlier[self.edges.columns]] = 0
            squared_weights /= squared_weights.max() or 1.0
        field_sum = float(squared_weights.sum(where=self.edges.columns == self.spin_count))
        coupling_sum = float(squared_weights.sum()) - field_sum
        return round((field_sum / (2 * coupling_sum + 1e-30)) ** 0.5, 2)

    @cached_property
    def backbone(self) -> EdgeList:
        """The dominant edges of a dense graph if they carry most of the weight, else `edges`."""
        if self.edge_count < STRUCTURE.min_dense_edges_per_spin * self.spin_count:
            return self.edges
        rows, columns, weights = self.edges
        strengths = self.statistics.strengths
        abs_weights = np.abs(weights)
        min_strengths = np.minimum(strengths.take(rows), strengths.take(columns))
        indices = np.flatnonzero(abs_weights > STRUCTURE.min_backbone_edge_fraction * min_strengths)
        if abs_weights[indices].sum() < STRUCTURE.min_backbone_weight_fraction * abs_weights.sum():
            return self.edges
        return select_edges(self.edges, indices)

    @cached_property
    def is_lattice_like(self) -> bool:
        """Whether distances in the backbone are longer than in a random graph of equal degree."""
        coupling_count = len(self.backbone.weights)
        if self.backbone is self.edges:
            coupling_count -= self.field_count
        mean_degree = 2 * coupling_count / self.spin_count
        if mean_degree <= 2:
            return True
        if mean_degree > STRUCTURE.max_lattice_degree:
            return False
        log_branching = math.log(max(mean_degree - 1, 2))
        radius = math.ceil(STRUCTURE.radius_factor * math.log(self.spin_count) / log_branching)
        reached_count = np.count_nonzero(self.compute_distances(radius) <= radius)
        return bool(reached_count < STRUCTURE.max_reached_fraction * self.spin_count)

    @cached_property
    def pass_cost(self) -> float:
        """The estimated cost in seconds of one pass over the edges, including call overhead."""
        return COSTS.pass_call + COSTS.pass_per_element * (self.spin_count + self.edge_count)

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        """Return the float64 energy of each row of `states`."""
        return compute_quadratic_energies(self.edges, np.zeros(0), self.offset, states)

    def compute_distances(self, radius: int) -> np.ndarray:
        """Return the backbone distances from the spin of highest degree, or 255 beyond `radius`."""
        distances = np.full(self.spin_count + 1, 255, np.uint8)
        distances[self.statistics.degrees[:-1].argmax()] = 0
        kernels.compute_distances(self.backbone, radius, distances)
        return distances

    def create_greedy_state(self) -> np.ndarray:
        """Return the state from one greedy pass over the edges."""
        state = np.empty(self.spin_count + 1, np.int8)
        kernels.assign_spins_greedily(self.edges, np.zeros(self.spin_count + 1), state)
        return state

    def label_rigid_clusters(self, states: np.ndarray) -> np.ndarray:
        """Label the connected clusters whose relative orientation is equal in all `states`.

        `states` has at most 32 rows. The ghost spin gets the highest label.
        """
        masks, labels = np.zeros((2, self.spin_count + 1), np.uint32)
        kernels.compute_difference_masks(states, masks)
        parents = np.arange(self.spin_count + 1, dtype=np.uint32)
        cluster_count = kernels.label_components(self.backbone, masks, parents, labels)
        if cluster_count > 1 and not self.field_count:
            # By global flip symmetry, one cluster can be merged into the ghost spin. Choose the
            # largest, which would otherwise be a high-degree node.
            largest = np.uint32(np.bincount(labels).argmax())
            shifted_labels = np.where(labels > largest, labels - 1, labels)
            labels = np.where(labels == largest, np.uint32(cluster_count - 2), shifted_labels)
        return labels

    def contract_nodes(self, labels: np.ndarray, signs: np.ndarray) -> SpinGraph:
        """Return the graph over spins t, where s = signs * t[labels].

        The ghost spin must have the highest label.
        """
        spin_count = int(labels[-1])
        out = allocate_edges(self.edge_count)
        edge_count, loop_weight = kernels.relabel_edges(self.edges, labels, signs, out)
        edges = canonicalize_edges(spin_count + 1, *select_edges(out, slice(edge_count)))
        return SpinGraph(spin_count, edges, self.offset + loop_weight)

    def build_adjacency(
        self,
        node_indices: np.ndarray | None = None,
        row_lengths: np.ndarray | None = None,
        *,
        edges: EdgeList | None = None,
    ) -> Adjacency:
        """Return CSR adjacency lists, with node i renumbered to `node_indices[i]`.

        Rows are padded to `row_lengths` with zero-weight edges to the ghost spin. `edges`
        substitutes a reweighted copy of this graph's edges.
        """
        if node_indices is None:
            node_indices = np.arange(self.spin_count + 1, dtype=np.uint32)
        if row_lengths is None:
            row_lengths = self.statistics.degrees
        if edges is None:
            edges = self.edges
        indptr = np.zeros(len(row_lengths) + 1, np.uint32)
        np.cumsum(row_lengths, out=indptr[1:])
        indices = np.full(indptr[-1], self.spin_count, np.uint32)
        adjacency = Adjacency(indptr, indices, np.zeros(indptr[-1]))
        kernels.fill_adjacency(edges, node_indices, indptr[:-1].copy(), adjacency)
        return adjacency
