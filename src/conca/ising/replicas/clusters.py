"""Swendsen-Wang cluster updates (1987), and the chains of unfrustrated spin graphs that use them.

Local updates slow down near a critical point and cannot remove domain walls below it. A cluster
update changes whole correlated regions at once. `Ferromagnet` also serves Potts models.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from conca.inference.protocols import SamplerConfig
from conca.ising.graph.spin_graph import SpinGraph
from conca.ising.replicas.chains import compute_uniform_log_z
from conca.kernels.aligned_arrays import allocate_aligned_zeros
from conca.kernels.categorical import allocate_uniforms
from conca.kernels.ising.edge_list import Adjacency, EdgeList, label_components
from conca.kernels.random import create_random_stream
from conca.kernels.swendsen_wang import (
    EDGES_PER_MASK,
    LANES,
    BondGraph,
    ClusterBuffers,
    run_cluster_updates,
)

_MAX_STRENGTH = 1e30  # summable in float32, and far beyond the strength of a certain bond


@dataclass(frozen=True)
class ClusterConfig:
    """Settings of cluster updates. Costs are estimated seconds, timed on a square lattice."""

    cost_per_edge: float = 2e-9
    cost_per_node: float = 1e-9
    cost_per_field: float = 2e-9
    #: Clusters are used if the summed strengths of some node exceed this. Below it, local updates
    #: mix rapidly: it is the mean-field critical point of the Ising model.
    min_node_strength: float = 2.0


CLUSTER_CONFIG = ClusterConfig()


@dataclass(frozen=True, eq=False)
class Ferromagnet:
    """The energy Σ fields[i, x[i]] - Σ strength [x[row] == x[column]], over the temperature."""

    node_count: int
    graph: BondGraph

    @classmethod
    def from_edges(cls, edges: EdgeList, fields: np.ndarray) -> Ferromagnet:
        """Lay out upper-triangular `edges` of strengths, and `fields` of shape (n, q)."""
        order = np.argsort(edges.columns, kind="stable")
        padding = (0, -len(order) % EDGES_PER_MASK)
        rows = edges.rows[order].astype(np.uint32)
        columns = edges.columns[order].astype(np.uint32)
        strengths = np.minimum(edges.weights[order], _MAX_STRENGTH).astype(np.float32)
        distinct_strengths, strength_indices = np.unique(
            np.pad(strengths, padding), return_inverse=True
        )
        graph = BondGraph(
            row_sites=np.pad(LANES * rows, padding),
            column_sites=np.pad(LANES * columns, padding),
            strength_indices=strength_indices.astype(np.uint32),
            strengths=distinct_strengths,
            adjacency=_build_site_adjacency(len(fields), rows, columns, strengths),
            fields=fields if fields.any() else np.empty((0, fields.shape[1])),
        )
        return cls(len(fields), graph)

    @property
    def has_fields(self) -> bool:
        return len(self.graph.fields) > 0

    @property
    def update_cost(self) -> float:
        """The cost of one update of one chain."""
        return (
            CLUSTER_CONFIG.cost_per_edge * len(self.graph.row_sites)
            + CLUSTER_CONFIG.cost_per_node * self.node_count
            + CLUSTER_CONFIG.cost_per_field * self.graph.fields.size
        )


def _build_site_adjacency(
    node_count: int, rows: np.ndarray, columns: np.ndarray, strengths: np.ndarray
) -> Adjacency:
    nodes = np.concatenate([rows, columns])
    order = np.argsort(nodes, kind="stable")
    indptr = np.searchsorted(nodes[order], np.arange(node_count + 1)).astype(np.uint32)
    neighbor_sites = LANES * np.concatenate([columns, rows])
    return Adjacency(indptr, neighbor_sites[order], np.tile(strengths, 2)[order])


class ClusterBatch:
    """Chains of `ferromagnet` in SIMD lanes, which start at the rows of `states`."""

    def __init__(self, ferromagnet: Ferromagnet, states: np.ndarray, stream: np.ndarray) -> None:
        graph = ferromagnet.graph
        self.ferromagnet = ferromagnet
        self._stream = stream
        self._chain_count, node_count = states.shape
        tile_count = math.ceil(self._chain_count / LANES)
        self._tiles = allocate_aligned_zeros(tile_count, node_count, LANES, dtype=np.int32)
        self._buffers = ClusterBuffers(
            break_probabilities=allocate_aligned_zeros(len(graph.strengths) * LANES),
            parents=allocate_aligned_zeros(node_count * LANES, dtype=np.uint32),
            merge_masks=np.empty(len(graph.row_sites) // EDGES_PER_MASK, np.int64),
            bond_uniforms=allocate_uniforms(EDGES_PER_MASK * LANES),
            site_uniforms=allocate_uniforms(node_count * LANES),
            cluster_fields=np.empty_like(graph.fields),
            cumulative_weights=np.empty(graph.fields.shape[1]),
        )
        self.set_states(states)

    def set_states(self, states: np.ndarray) -> None:
        """Move the chains to the rows of `states`."""
        tile_count, node_count, _ = self._tiles.shape
        self._tiles[...] = np.resize(states, (tile_count, LANES, node_count)).swapaxes(1, 2)

    def get_states(self, dtype: DTypeLike) -> np.ndarray:
        """Return a copy of the states in `dtype`, one per row."""
        lane_states = self._tiles.swapaxes(1, 2).astype(dtype, order="C")
        return lane_states.reshape(-1, lane_states.shape[2])[: self._chain_count]

    def run_updates(self, betas: np.ndarray) -> None:
        """Run one cluster update per row of `betas`, as in `Chains.advance`."""
        tile_count = len(self._tiles)
        lane_betas = np.zeros((len(betas), tile_count * LANES), np.float32)
        lane_betas[:, : self._chain_count] = betas
        tiles = self._tiles.reshape(tile_count, -1)
        run_cluster_updates(self.ferromagnet.graph, tiles, lane_betas, self._stream, self._buffers)


def find_ground_state(graph: SpinGraph) -> np.ndarray | None:
    """Return a state that satisfies every edge, or None if `graph` is frustrated."""
    # Node 2i is spin i at +1, and node 2i + 1 is spin i at -1. Each edge joins the compatible ones.
    rows, columns, weights = graph.edges
    partners = 2 * columns + (weights > 0).astype(np.uint32)
    double_cover = EdgeList(
        np.concatenate([2 * rows, 2 * rows + 1]), np.concatenate([partners, partners ^ 1]), weights
    )
    node_count = 2 * (graph.spin_count + 1)
    masks, labels = np.zeros((2, node_count), np.uint32)
    label_components(double_cover, masks, np.arange(node_count, dtype=np.uint32), labels)
    if np.any(labels[0::2] == labels[1::2]):
        return None
    return np.where(labels[0::2] < labels[1::2], 1, -1).astype(np.int8)


@dataclass(frozen=True, eq=False)
class ClusterChainFactory:
    """The `ChainFactory` of an unfrustrated graph, which is a two-state ferromagnet in a gauge."""

    graph: SpinGraph
    temperature: float
    #: The spins that correspond to state 0 of `ferromagnet`.
    ground_state: np.ndarray
    ferromagnet: Ferromagnet

    @classmethod
    def from_graph(cls, graph: SpinGraph, temperature: float) -> ClusterChainFactory | None:
        """Return None if `graph` is frustrated, or so weakly coupled that local updates suffice."""
        if 2 * graph.max_abs_field <= CLUSTER_CONFIG.min_node_strength * temperature:
            return None
        ground_state = find_ground_state(graph)
        if ground_state is None:
            return None
        edges = graph.edges._replace(weights=2 * np.abs(graph.edges.weights) / temperature)
        ferromagnet = Ferromagnet.from_edges(edges, np.zeros((graph.spin_count + 1, 2)))
        return cls(graph, temperature, ground_state, ferromagnet)

    @property
    def config(self) -> SamplerConfig:
        return SamplerConfig(
            self.ferromagnet.update_cost,
            chain_batch_size=LANES,
            is_rapidly_mixing=True,  # at any temperature (Guo and Jerrum, 2018)
        )

    @property
    def reference_log_z(self) -> float:
        return compute_uniform_log_z(self.graph)

    def create_chains(self, chain_count: int, rng: np.random.Generator) -> ClusterChains:
        """Return `chain_count` chains with uniformly random spins."""
        return ClusterChains(self, chain_count, rng)


class ClusterChains:
    """`Chains` on the path exp(-beta * energy / temperature). A step is one cluster update."""

    def __init__(
        self, factory: ClusterChainFactory, chain_count: int, rng: np.random.Generator
    ) -> None:
        self._factory = factory
        states = rng.integers(2, size=(chain_count, len(factory.ground_state)), dtype=np.int8)
        self._batch = ClusterBatch(factory.ferromagnet, states, create_random_stream(rng))

    def advance(self, betas: np.ndarray) -> None:
        """Run one cluster update per row of `betas`."""
        self._batch.run_updates(betas)

    def compute_log_density(self, betas: np.ndarray) -> np.ndarray:
        """Return the unnormalized log density of each chain at each row of `betas`."""
        energies = self._factory.graph.compute_energies(self._compute_spins())
        return betas * (energies / -self._factory.temperature)

    def get_states(self, chain_indices: np.ndarray) -> np.ndarray:
        """Return a copy of the states of the selected chains, one per row."""
        return self._compute_spins()[chain_indices]

    def _compute_spins(self) -> np.ndarray:
        spins = (1 - 2 * self._batch.get_states(np.int8)) * self._factory.ground_state
        return spins * spins[:, -1:]  # the global flip that sets the ghost spin to +1
