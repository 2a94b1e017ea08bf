"""The memory layout, Metropolis sweeps and tabu search of one replica with cached local fields."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conca.ising.costs import COSTS
from conca.ising.graph.spin_graph import SpinGraph
from conca.ising.replicas.batch import SweepResult
from conca.kernels.aligned_arrays import allocate_aligned_zeros
from conca.kernels.ising import single_replica as kernels
from conca.kernels.ising.edge_list import EdgeList
from conca.kernels.ising.single_replica import (
    BEST_ENERGY,
    CURRENT_ENERGY,
    VECTOR_WIDTH,
    CouplingArrays,
    ReplicaState,
)
from conca.kernels.ising.thresholds import THRESHOLD_TABLE, draw_seed
from conca.runtime.budget import Budget
from conca.runtime.cost_model import COST_MODEL

_CACHE_BYTES = 2**19
_MAX_INT8_WEIGHT = 63.5  # in weight units; the matrix stores doubled weights
_MAX_INT16_FIELD = 2**14
_MAX_EXACT_FLOAT32_FIELD = 2**23
_MAX_DESCENT_ROUNDS = 10**5
_SWEEPS_PER_DESCENT_ROUND = 3
# The drift of an incrementally updated energy, relative to the maximum absolute weight.
_ENERGY_DRIFT = {"float32": 2e-3, "float64": 1e-11}

#: `SpinGraph.field_ratio` above which a problem is assumed to be dominated by penalty terms.
PENALTY_FIELD_RATIO = 2


@dataclass(frozen=True)
class TabuConfig:
    """Parameters of tabu search. All values are heuristic.

    No single tenure suits all problems, so each segment of a search draws its own, log-uniformly.
    """

    #: The minimum tenure is `base_tenure + sqrt(spin_count) / sqrt_tenure_divisor`.
    base_tenure: int = 4
    sqrt_tenure_divisor: int = 5
    #: The ratio of the maximum to the minimum tenure.
    tenure_range: float = 2.6
    #: Penalty terms leave few good moves, which calls for shorter tenures.
    penalty_tenure_factor: float = 0.5
    #: The tenure is at most about `spin_count / max_tenure_divisor`.
    max_tenure_divisor: int = 4
    #: A segment has at most `segment_moves_per_spin * spin_count + base_segment_moves` moves.
    segment_moves_per_spin: int = 2
    base_segment_moves: int = 500


TABU = TabuConfig()


class SingleReplicaLayout:
    """A graph in the format of `conca.kernels.ising.single_replica`, dense or sparse.

    Weights with a common unit are stored exactly. Other weights are stored in float32, or in
    float64 with `precise`. The arrays are built on first use, so cost estimates are cheap.
    """

    def __init__(self, graph: SpinGraph, *, precise: bool = False) -> None:
        statistics = graph.statistics
        self.graph = graph
        self.scale = statistics.scale
        #: The dtype of the spins and the local fields.
        self.dtype = _choose_field_dtype(graph, precise=precise)
        is_integer = self.dtype.kind == "i"
        #: A strict bound on the scaled local fields.
        self.max_field = 2.0**15 - 1 if is_integer else 2.0**100
        self.padded_count = math.ceil(graph.spin_count / VECTOR_WIDTH) * VECTOR_WIDTH

        # int8 weights are faster only if an int16 matrix exceeds the cache, and each additional
        # dtype is another kernel to compile.
        matrix_size = self.padded_count**2
        fits_int8 = is_integer and statistics.max_abs_weight < _MAX_INT8_WEIGHT * statistics.unit
        uses_int8 = fits_int8 and 2 * matrix_size > _CACHE_BYTES
        self._weight_dtype = np.dtype(np.int8) if uses_int8 else self.dtype

        bytes_per_spin = self.dtype.itemsize
        if matrix_size * self._weight_dtype.itemsize > _CACHE_BYTES:
            bytes_per_spin += self._weight_dtype.itemsize
        dense_update_ns = self.padded_count * bytes_per_spin / COSTS.dense_row_bytes_per_ns
        sparse_update_ns = 2 * (graph.edge_count - graph.field_count) / graph.spin_count
        scan_per_spin_ns = COSTS.scan_per_spin_ns + COSTS.scan_per_byte_ns * self.dtype.itemsize
        self._is_dense = dense_update_ns < sparse_update_ns
        #: Estimated costs in seconds.
        self.flip_cost = 1e-9 * (COSTS.flip_ns + min(sparse_update_ns, dense_update_ns))
        self.scan_cost = 1e-9 * (COSTS.scan_ns + self.padded_count * scan_per_spin_ns)
        self.sweep_cost = self.scan_cost + COSTS.acceptance_rate * graph.spin_count * self.flip_cost
        self.tabu_move_cost = 2 * self.scan_cost + self.flip_cost

    @cached_property
    def scaled_edges(self) -> EdgeList:
        """The graph's edges with weights divided by `scale`."""
        weights = self.graph.edges.weights / self.scale
        if self.graph.statistics.unit:
            weights = np.rint(weights)
        return self.graph.edges._replace(weights=weights)

    @cached_property
    def couplings(self) -> CouplingArrays:
        """The couplings among the spins, excluding the ghost spin, which never flips."""
        ghost_index = self.graph.spin_count
        if self._is_dense:
            matrix = allocate_aligned_zeros(
                self.padded_count, self.padded_count, dtype=self._weight_dtype
            )
            kernels.fill_coupling_matrix(self.scaled_edges, ghost_index, matrix)
            no_indices = np.zeros(0, np.uint32)
            return CouplingArrays(matrix, no_indices, no_indices, np.zeros(0, self._weight_dtype))
        indptr, indices, weights = self.graph.build_adjacency(edges=self.scaled_edges)
        is_ghost_edge = indices == ghost_index
        indices[is_ghost_edge] = 0
        weights[is_ghost_edge] = 0
        empty_matrix = np.zeros((0, 0), self._weight_dtype)
        values = (2 * weights).astype(self._weight_dtype)
        return CouplingArrays(empty_matrix, indptr, indices, values)


def _choose_field_dtype(graph: SpinGraph, *, precise: bool) -> np.dtype:
    unit = graph.statistics.unit
    max_integer_field = graph.max_abs_field / unit if unit else math.inf
    if max_integer_field < _MAX_INT16_FIELD:
        return np.dtype(np.int16)
    if precise and max_integer_field >= _MAX_EXACT_FLOAT32_FIELD:
        return np.dtype(np.float64)
    return np.dtype(np.float32)


class SingleReplica:
    """One replica and the best state that it has visited. It starts at random by default."""

    def __init__(
        self,
        layout: SingleReplicaLayout,
        rng: np.random.Generator,
        initial_state: np.ndarray | None = None,
    ) -> None:
        self.layout = layout
        self.sweep_cost = layout.sweep_cost
        self._rng = rng
        spin_count = layout.graph.spin_count
        if initial_state is None:
            random_bytes = rng.bit_generator.random_raw(spin_count // 8 + 1).view(np.int8)
            initial_state = random_bytes[: spin_count + 1]  # only their signs are read
        buffers = allocate_aligned_zeros(5, layout.padded_count, dtype=layout.dtype)
        spins, fields, best_spins, self._tabu_counters, self._gains = buffers
        self._state = ReplicaState(spins, fields, best_spins, np.empty(2))
        # Numba dispatches faster on built-in tuples, which matters for the many short calls.
        self._kernel_arrays = (tuple(layout.couplings), tuple(self._state))
        kernels.initialize_state(
            layout.scaled_edges,
            self._state,
            initial_state.copy(),
            np.zeros(spin_count + 1),
            layout.max_field,
        )

    @property
    def best_energy(self) -> float:
        """The energy of the best visited state, under the rounded weights."""
        scaled_energy = float(self._state.energies[BEST_ENERGY])
        return scaled_energy * self.layout.scale + self.layout.graph.offset

    def get_state(self) -> np.ndarray:
        """Return a copy of the current state."""
        return self._to_graph_state(self._state.spins)

    def get_best_state(self) -> np.ndarray:
        """Return a copy of the best visited state."""
        return self._to_graph_state(self._state.best_spins)

    def compute_flip_deltas(self) -> np.ndarray:
        """Return the energy change from flipping each spin."""
        gains = (self._state.spins * self._state.fields)[: self.layout.graph.spin_count]
        return -2 * self.layout.scale * gains.astype(np.float64)

    def run_sweeps(self, temperatures: np.ndarray) -> SweepResult:
        """Run one sweep per entry of `temperatures`, stopping early after about one time slice."""
        layout = self.layout
        max_flip_count = 1 + int(2 * COST_MODEL.time_slice / layout.flip_cost)
        sweep_count, flip_count = kernels.run_metropolis_sweeps(
            *self._kernel_arrays,
            layout.graph.spin_count,
            temperatures / layout.scale,
            THRESHOLD_TABLE,
            max_flip_count,
            draw_seed(self._rng),
        )
        cost = sweep_count * layout.scan_cost + flip_count * layout.flip_cost
        return SweepResult(sweep_count, cost)

    def run_all_sweeps(self, temperatures: np.ndarray) -> None:
        """Run one sweep per entry of `temperatures`, without stopping early."""
        while len(temperatures):
            temperatures = temperatures[self.run_sweeps(temperatures).sweep_count :]

    def minimize_locally(self, budget: Budget) -> float:
        """Run zero-temperature sweeps until the energy stops decreasing, and return their cost."""
        energies = self._state.energies
        cost = 0.0
        for _ in range(_MAX_DESCENT_ROUNDS):
            previous_energy = energies[CURRENT_ENERGY]
            cost += self.run_sweeps(np.zeros(_SWEEPS_PER_DESCENT_ROUND)).cost
            has_improved = energies[CURRENT_ENERGY] < previous_energy
            if not has_improved or budget.is_expired:
                break
        return cost

    def run_tabu_moves(self, move_count: int, mean_tenure: int) -> None:
        """Make `move_count` tabu moves, with tenures drawn around `mean_tenure`."""
        layout = self.layout
        tolerance = 0.0 if layout.graph.statistics.unit else _ENERGY_DRIFT[layout.dtype.name]
        kernels.run_tabu_moves(
            *self._kernel_arrays,
            self._tabu_counters,
            self._gains,
            move_count,
            mean_tenure,
            -layout.max_field,
            tolerance,
            draw_seed(self._rng),
        )

    def run_tabu_search(self, budget: Budget) -> None:
        """Make tabu moves until `budget` is exhausted or its target energy is reached."""
        spin_count = self.layout.graph.spin_count
        move_cost = self.layout.tabu_move_cost
        min_tenure = TABU.base_tenure + spin_count**0.5 / TABU.sqrt_tenure_divisor
        if self.layout.graph.field_ratio > PENALTY_FIELD_RATIO:
            min_tenure *= TABU.penalty_tenure_factor
        max_tenure = 1 + spin_count // TABU.max_tenure_divisor
        max_move_count = min(
            COST_MODEL.time_slice / move_cost,
            TABU.segment_moves_per_spin * spin_count + TABU.base_segment_moves,
        )
        while True:
            tenure = int(min_tenure * TABU.tenure_range ** self._rng.random())
            move_count = max(1, int(min(max_move_count, budget.remaining_cost / move_cost)))
            self.run_tabu_moves(move_count, min(tenure, max_tenure))
            used_fraction = budget.record_cost(move_count * move_cost + COSTS.tabu_call)
            if used_fraction >= 1 or self.best_energy <= budget.target_energy:
                return

    def _to_graph_state(self, padded_spins: np.ndarray) -> np.ndarray:
        spin_count = self.layout.graph.spin_count
        state = np.empty(spin_count + 1, np.int8)
        state[:-1] = padded_spins[:spin_count]
        state[-1] = 1
        return state
