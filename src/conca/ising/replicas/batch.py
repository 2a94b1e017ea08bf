"""The memory layout and Metropolis sweeps of a batch with one replica per SIMD lane."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.ising.costs import COSTS
from conca.ising.graph.spin_graph import SpinGraph
from conca.kernels.aligned_arrays import allocate_aligned_zeros
from conca.kernels.ising import replica_batch as kernels
from conca.kernels.ising.replica_batch import LANES, LAST_PAIR_FLAG, PairedAdjacency
from conca.kernels.ising.thresholds import THRESHOLD_TABLE, draw_seed

_REORDER_WINDOW_BITS = 13  # spins are reordered within windows of 2^13 to keep memory access local


@dataclass(frozen=True)
class QuantizationConfig:
    """When the optimizers may store weights as narrow integers.

    The integer bounds follow from the ranges of int8 and int16. The other values are heuristic.
    """

    #: The largest weight in int8, so that a pair of doubled weights fits.
    max_int8_weight: float = 31.5
    max_int8_field: float = 127.5
    max_int16_field: float = 32000
    #: The largest fraction of edge endpoints at hubs, whose fields are summed in slower int32.
    max_hub_fraction: float = 0.25
    #: Rounding to int16 must leave `min_resolved_fraction` of the weights above this many steps.
    min_steps_per_weight: int = 30
    min_resolved_fraction: float = 0.75
    #: The approximate number of weights from which that fraction is estimated.
    weight_sample_size: int = 500


QUANTIZATION = QuantizationConfig()


class Precision(NamedTuple):
    """A storage format for weights: each is stored as `weight / scale` in `dtype`."""

    dtype: type[np.number]
    scale: float
    #: Further divisors of the weights in each node's row. Metropolis sweeps do not support them.
    row_scales: np.ndarray | None = None


class SweepResult(NamedTuple):
    """The number of sweeps that a kernel call completed, and their estimated cost in seconds."""

    sweep_count: int
    cost: float


def estimate_batch_sweep_cost(graph: SpinGraph, dtype: type[np.number]) -> float:
    """Return the estimated cost in seconds of one sweep of all lanes."""
    weight_load_ns = 0.0 if graph.has_uniform_weights else COSTS.batch_weight_load_ns
    endpoint_ns = weight_load_ns + COSTS.batch_per_byte_ns * np.dtype(dtype).itemsize
    spin_ns = COSTS.batch_sweep_ns + COSTS.batch_per_spin_ns * graph.spin_count
    return 1e-9 * (spin_ns + 2 * graph.edge_count * endpoint_ns)


def choose_search_precision(graph: SpinGraph) -> Precision:
    """Return the narrowest format that resolves the weights well enough for optimization."""
    degrees, strengths, _, max_abs_weight, unit = graph.statistics
    if unit and max_abs_weight / unit < QUANTIZATION.max_int8_weight:
        is_hub = strengths[:-1] > QUANTIZATION.max_int8_field * unit
        if degrees[:-1].sum(where=is_hub) <= QUANTIZATION.max_hub_fraction * degrees.sum():
            return Precision(np.int8, unit)
    int16_step = max(graph.max_abs_field, 4 * max_abs_weight) / QUANTIZATION.max_int16_field
    if unit >= int16_step > 0:
        return Precision(np.int16, unit)
    stride = 1 + graph.edge_count // QUANTIZATION.weight_sample_size
    abs_weights = np.abs(graph.edges.weights[::stride])
    is_resolved = abs_weights > QUANTIZATION.min_steps_per_weight * int16_step
    if is_resolved.size and is_resolved.mean() > QUANTIZATION.min_resolved_fraction:
        return Precision(np.int16, int16_step)
    return Precision(np.float32, graph.statistics.scale)


def _compute_sweep_order(pair_counts: np.ndarray) -> np.ndarray:
    """Return the nodes sorted by row length and then by index parity, within each window.

    Equal row lengths make the inner loop's branch predictable. Separating even from odd indices
    removes the data dependency between consecutive spins of a lattice.
    """
    nodes = np.arange(len(pair_counts), dtype=np.uint32)
    keys = (np.minimum(pair_counts, 127) * 2 + (nodes & 1)).astype(np.uint8)
    return np.lexsort((keys, (nodes >> _REORDER_WINDOW_BITS).astype(np.uint16)))


class SimdGraphLayout:
    """A graph in the format of `conca.kernels.ising.replica_batch`.

    With `fix_ghost_spin`, the ghost spin stays at +1 and its edges act as external fields.
    Otherwise it is updated like any other spin.
    """

    def __init__(self, graph: SpinGraph, precision: Precision, *, fix_ghost_spin: bool) -> None:
        self.graph = graph
        self.dtype = np.dtype(precision.dtype)
        self.scale = precision.scale
        self.sweep_cost = estimate_batch_sweep_cost(graph, precision.dtype)
        self._free_spin_count = graph.spin_count if fix_ghost_spin else graph.spin_count + 1
        is_integer = self.dtype.kind == "i"
        #: The bound on the scaled local fields, which only hubs exceed.
        self.max_field = 2.0 ** (8 * self.dtype.itemsize - 1) - 1 if is_integer else 1e30

        degrees = graph.statistics.degrees
        pair_counts = np.maximum((degrees + 1) >> 1, 1)
        order = np.append(_compute_sweep_order(pair_counts[:-1]), graph.spin_count)
        #: The index in this layout of each node of `graph`.
        self.node_indices = np.empty(graph.spin_count + 1, np.uint32)
        self.node_indices[order] = np.arange(graph.spin_count + 1)
        indptr, indices, weights = graph.build_adjacency(self.node_indices, 2 * pair_counts[order])
        weights *= 1 / self.scale
        #: The unit of each row relative to `scale`, in this layout's order.
        self.row_scales = np.ones(graph.spin_count + 1)
        ghost_row = slice(indptr[-2], indptr[-2] + degrees[-1])
        if precision.row_scales is not None:
            self.row_scales[:-1] = precision.row_scales[order[:-1]]
            weights /= np.repeat(self.row_scales, np.diff(indptr))
            # The ghost spin's row supplies the external fields, so it takes its neighbors' units.
            weights[ghost_row] /= self.row_scales[indices[ghost_row]]
        if is_integer:
            np.rint(weights, out=weights)

        biases: np.ndarray = np.zeros(graph.spin_count + 1, np.int32 if is_integer else self.dtype)
        kernels.sum_rows(indptr, weights, biases)
        max_fields = np.zeros_like(biases)
        kernels.sum_rows(indptr, np.abs(weights), max_fields)
        self._external_fields = np.zeros_like(biases)
        common_term = 0
        if fix_ghost_spin:
            self._external_fields[indices[ghost_row]] = weights[ghost_row]
            if graph.has_uniform_weights and precision.row_scales is None:
                common_term = np.rint(-2 * graph.edges.weights[0] / self.scale)
        pair_indptr = indptr >> 1
        neighbor_pairs = (indices * np.uint32(LANES)).view(np.uint64)
        neighbor_pairs[pair_indptr[1:] - 1] |= LAST_PAIR_FLAG
        self.adjacency = PairedAdjacency(
            indptr=pair_indptr,
            neighbor_pairs=neighbor_pairs,
            terms=(-2 * weights).astype(np.int64 if is_integer else self.dtype).astype(self.dtype),
            biases=biases,
            is_hub=max_fields > self.max_field,
            common_term=self.dtype.type(common_term),
        )

    def allocate_batches(self, batch_count: int) -> np.ndarray:
        """Return all-up spins, shape (`batch_count`, nodes, lanes)."""
        return allocate_aligned_zeros(
            batch_count, self.graph.spin_count + 1, LANES, dtype=self.dtype
        )

    def draw_random_batches(self, batch_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return uniformly random spins, shape (`batch_count`, nodes, lanes)."""
        batches = self.allocate_batches(batch_count)
        free_spins = batches[:, : self._free_spin_count]
        random_words = rng.bit_generator.random_raw(1 + free_spins.size // 64)
        bits = np.unpackbits(random_words.view(np.uint8), count=free_spins.size).view(np.int8)
        np.negative(bits.reshape(free_spins.shape), out=free_spins)
        return batches

    def extract_states(self, batches: np.ndarray, replica_indices: np.ndarray) -> np.ndarray:
        """Return the selected replicas as states of `graph`, one per row."""
        states = np.empty((len(replica_indices), len(self.node_indices)), np.int8)
        replica_count = len(batches) * LANES
        kernels.gather_states(batches, replica_indices % replica_count, self.node_indices, states)
        return states

    def compute_energies(self, batches: np.ndarray) -> np.ndarray:
        """Return the energy of every replica under the rounded weights."""
        energies = np.empty(len(batches) * LANES)
        kernels.compute_replica_energies(
            self.adjacency,
            self._external_fields,
            self.row_scales,
            batches,
            self._free_spin_count,
            energies,
        )
        return energies * self.scale + self.graph.offset


class ReplicaBatch:
    """`batch_count` times `LANES` replicas that run Metropolis sweeps together.

    The rows of `initial_states` are repeated to fill the lanes. Without them, spins are random.
    """

    def __init__(
        self,
        layout: SimdGraphLayout,
        rng: np.random.Generator,
        initial_states: np.ndarray | None = None,
        batch_count: int = 1,
    ) -> None:
        self.layout = layout
        self.replica_count = batch_count * LANES
        self._rng = rng
        self._thresholds = np.empty(len(THRESHOLD_TABLE), layout.dtype)
        if initial_states is None:
            self._batches = layout.draw_random_batches(batch_count, rng)
        else:
            if len(initial_states) > 1:  # a single row is broadcast
                initial_states = np.resize(initial_states, (LANES, initial_states.shape[1]))
            self._batches = layout.allocate_batches(batch_count)
            self._batches[:, layout.node_indices] = (initial_states >> 1).T  # ±1 to 0 and -1

    @property
    def sweep_cost(self) -> float:
        """The estimated cost in seconds of one sweep of all replicas."""
        return len(self._batches) * self.layout.sweep_cost

    def run_sweeps(self, temperatures: np.ndarray) -> SweepResult:
        """Run one sweep per entry of `temperatures`."""
        for batch in self._batches:
            kernels.run_metropolis_sweeps(
                self.layout.adjacency,
                batch[:-1],
                temperatures / self.layout.scale,
                THRESHOLD_TABLE,
                self._thresholds,
                self.layout.max_field,
                draw_seed(self._rng),
            )
        return SweepResult(len(temperatures), len(temperatures) * self.sweep_cost)

    def compute_energies(self) -> np.ndarray:
        """Return the energy of every replica under the rounded weights."""
        return self.layout.compute_energies(self._batches)

    def get_states(self, replica_indices: np.ndarray) -> np.ndarray:
        """Return a copy of the selected replicas, one per row."""
        return self.layout.extract_states(self._batches, replica_indices)

    def resample_replicas(self, log_weights: np.ndarray) -> None:
        """If the effective sample size is low, resample and reset `log_weights` to zero."""
        copy_counts = np.empty(self.replica_count, np.int64)
        if kernels.draw_copy_counts(log_weights, self._rng.random(), copy_counts):
            kernels.copy_replicas(self._batches, copy_counts)

    def _convert_layout(self, layout: SimdGraphLayout) -> None:
        """Continue from the current states in `layout`, which has the same graph."""
        if layout is self.layout:
            return
        batches = layout.allocate_batches(len(self._batches))
        batches[:] = self._batches
        self._batches = batches
        self.layout = layout
        self._thresholds = np.empty(len(THRESHOLD_TABLE), layout.dtype)
