"""Compilation of every kernel that a search can reach, during the first search.

Reduction and recombination derive graphs whose size and weights depend on the seed and on the time
limit, so any search may come to need any storage format.
"""

import numpy as np

from conca.ising.graph.reduction import reduce_graph
from conca.ising.graph.spin_graph import SpinGraph, canonicalize_edges
from conca.ising.replicas.batch import Precision, ReplicaBatch, SimdGraphLayout
from conca.ising.replicas.biased_batch import BiasedLayout, BiasedReplicaBatch
from conca.ising.replicas.single import SingleReplica, SingleReplicaLayout
from conca.ising.solvers.local_search import LOCAL_SEARCH
from conca.kernels.ising.edge_list import add_local_fields
from conca.kernels.jit import compile_group
from conca.runtime.budget import Budget

_SMALL_SPIN_COUNT = 64  # a complete graph of this size has int16 biased rows
_LARGE_SPIN_COUNT = 600  # a complete graph of this size has an int8 coupling matrix


def compile_search_kernels(graph: SpinGraph) -> None:
    """Make sure that the cache has all kernels for `graph` and the graphs that derive from it."""
    compile_group("ising", "graph_search", _call_graph_kernels)
    compile_group("ising", "single_replica_search", _call_single_replica_kernels)
    if graph.spin_count >= LOCAL_SEARCH.min_batch_spin_count:
        compile_group("ising", "replica_batch_search", _call_batch_kernels)


def _create_graph(spin_count: int, *, is_complete: bool, is_integer: bool) -> SpinGraph:
    """Return a complete graph or a path, with unit or with random weights."""
    rows = np.arange(spin_count - 1)
    columns = rows + 1
    if is_complete:
        rows, columns = np.triu_indices(spin_count, 1)
    weights = np.ones(len(rows)) if is_integer else np.random.default_rng(0).random(len(rows))
    return SpinGraph(spin_count, canonicalize_edges(spin_count + 1, rows, columns, weights))


def _call_graph_kernels() -> None:
    graph = _create_graph(_SMALL_SPIN_COUNT, is_complete=True, is_integer=True)
    state = graph.create_greedy_state()
    graph.compute_energies(state[None])
    add_local_fields(graph.edges, state, np.zeros(len(state)))
    graph.build_adjacency()
    graph.contract_nodes(graph.label_rigid_clusters(state[None]), state)
    graph.compute_distances(radius=1)

    path = _create_graph(_SMALL_SPIN_COUNT, is_complete=False, is_integer=True)
    reduction = reduce_graph(path, Budget(np.random.default_rng(0), cost_limit=1.0))
    reduction.expand_states(np.ones((1, reduction.graph.spin_count + 1), np.int8))


def _call_single_replica_kernels() -> None:
    real_graph = _create_graph(_SMALL_SPIN_COUNT, is_complete=True, is_integer=False)
    layouts = [SingleReplicaLayout(real_graph), SingleReplicaLayout(real_graph, precise=True)]
    for spin_count in _SMALL_SPIN_COUNT, _LARGE_SPIN_COUNT:
        integer_graph = _create_graph(spin_count, is_complete=True, is_integer=True)
        layouts.append(SingleReplicaLayout(integer_graph))
    for layout in layouts:
        replica = SingleReplica(layout, np.random.default_rng(0))
        replica.run_sweeps(np.ones(1))
        replica.run_tabu_moves(move_count=1, mean_tenure=1)


def _call_batch_kernels() -> None:
    rng = np.random.default_rng(0)
    graph = _create_graph(_SMALL_SPIN_COUNT, is_complete=True, is_integer=True)
    for dtype in np.int8, np.int16, np.float32:
        layout = SimdGraphLayout(graph, Precision(dtype, 1.0), fix_ghost_spin=True)
        biased_batch = BiasedReplicaBatch(BiasedLayout(layout), hot=2.0, cold=1.0, rng=rng)
        for batch in ReplicaBatch(layout, rng), biased_batch:
            batch.run_sweeps(np.ones(1))
            batch.compute_energies()
            batch.resample_replicas(np.arange(batch.replica_count, dtype=np.float64))
            batch.get_states(np.arange(1))
