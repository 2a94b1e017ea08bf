"""Markov chains of a Potts model: heat-bath sweeps, with cluster updates for a ferromagnet."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from conca.inference.protocols import ChainFactory, SamplerConfig
from conca.ising.replicas.clusters import CLUSTER_CONFIG, ClusterBatch, Ferromagnet
from conca.kernels.categorical import allocate_uniforms
from conca.kernels.ising.edge_list import EdgeList
from conca.kernels.potts.sparse import run_sparse_sweeps
from conca.kernels.random import create_random_stream
from conca.potts.coefficients import PottsCoefficients
from conca.potts.costs import estimate_sparse_sweep_cost
from conca.potts.dense_chains import DenseChainBatch, DenseLayout


@dataclass(frozen=True)
class ChainConfig:
    """Heuristic settings of Potts chains."""

    #: A dense batch reads all couplings once per sweep, so it needs more chains than a sparse one.
    dense_batch_size: int = 64
    sparse_batch_size: int = 16
    #: The typical local energy over the temperature up to which float32 is accurate enough.
    max_float32_energy: float = 1e4
    #: Finding a ferromagnet expands its blocks, which is not worth the memory for more states.
    max_cluster_state_count: int = 64
    #: The couplings that are expanded at a time.
    expansion_chunk_size: int = 2**17


CHAIN_CONFIG = ChainConfig()


def create_chain_factory(coefficients: PottsCoefficients, temperature: float) -> ChainFactory:
    """Return the fastest accurate chains for `coefficients` at `temperature`."""
    ferromagnet = find_ferromagnet(coefficients, temperature)
    if ferromagnet is None and _is_float32_layout_suitable(coefficients, temperature):
        return DenseChainFactory.from_coefficients(coefficients, temperature)
    return SparseChainFactory(coefficients, temperature, ferromagnet)


def find_ferromagnet(coefficients: PottsCoefficients, temperature: float) -> Ferromagnet | None:
    """Return the model as a ferromagnet, or None if it is none or is too weakly coupled.

    Each block of a ferromagnet has one value on its diagonal, and one higher value elsewhere.
    """
    state_count = coefficients.max_state_count
    if not 1 < state_count <= CHAIN_CONFIG.max_cluster_state_count:
        return None
    if np.any(coefficients.state_counts != state_count):
        return None
    variable_count = coefficients.variable_count
    couplings_per_variable = 1 + coefficients.couplings.size // variable_count
    chunk_size = 1 + CHAIN_CONFIG.expansion_chunk_size // couplings_per_variable
    parts = []
    for start in range(0, variable_count, chunk_size):
        rows = coefficients.couplings[start * state_count : (start + chunk_size) * state_count]
        edges = _extract_ferromagnetic_edges(sparse.csr_array(rows), state_count)
        if edges is None:
            return None
        parts.append(edges._replace(rows=edges.rows + start, weights=edges.weights / temperature))
    rows, columns, strengths = map(np.concatenate, zip(*parts, strict=True))
    if np.bincount(rows, strengths, minlength=1).max() <= CLUSTER_CONFIG.min_node_strength:
        return None
    is_upper = rows < columns
    fields = coefficients.fields.reshape(variable_count, state_count) / temperature
    return Ferromagnet.from_edges(
        EdgeList(rows[is_upper], columns[is_upper], strengths[is_upper]), fields
    )


def _extract_ferromagnetic_edges(couplings: sparse.csr_array, state_count: int) -> EdgeList | None:
    """Return the row, column and strength of each block, or None if one is not ferromagnetic."""
    matrix = couplings.tobsr((state_count, state_count))
    blocks = matrix.data.astype(np.float64)
    expected_blocks = np.where(
        np.eye(state_count, dtype=bool), blocks[:, :1, :1], blocks[:, :1, 1:2]
    )
    strengths = blocks[:, 0, 1] - blocks[:, 0, 0]
    if np.any(strengths < 0) or not np.array_equal(blocks, expected_blocks):
        return None
    rows = np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))
    return EdgeList(rows, matrix.indices, strengths)


def _is_float32_layout_suitable(coefficients: PottsCoefficients, temperature: float) -> bool:
    couplings = coefficients.couplings
    if not isinstance(couplings, np.ndarray) or couplings.size == 0:
        return False
    max_coupling = float(max(couplings.max(), -couplings.min()))
    typical_energy = max_coupling * math.sqrt(coefficients.variable_count)
    typical_energy += np.abs(coefficients.fields).max()
    return typical_energy < CHAIN_CONFIG.max_float32_energy * temperature


@dataclass(frozen=True, eq=False)
class _BaseChainFactory:
    """The path exp(-beta * energy / temperature), which starts at the uniform distribution."""

    coefficients: PottsCoefficients
    temperature: float

    @property
    def reference_log_z(self) -> float:
        return float(np.log(self.coefficients.state_counts).sum())

    def compute_log_density(self, states: np.ndarray, betas: np.ndarray) -> np.ndarray:
        """Return the unnormalized log density of each of `states` at each row of `betas`."""
        return betas * (self.coefficients.compute_energies(states) / -self.temperature)


@dataclass(frozen=True, eq=False)
class SparseChainFactory(_BaseChainFactory):
    """The `ChainFactory` of `SparseChains`."""

    ferromagnet: Ferromagnet | None = None

    @property
    def config(self) -> SamplerConfig:
        step_cost = estimate_sparse_sweep_cost(self.coefficients)
        if self.ferromagnet is not None:
            sweep_cost = step_cost if self.ferromagnet.has_fields else 0.0
            step_cost = sweep_cost + self.ferromagnet.update_cost
        return SamplerConfig(step_cost, CHAIN_CONFIG.sparse_batch_size)

    def create_chains(self, chain_count: int, rng: np.random.Generator) -> SparseChains:
        """Return `chain_count` chains in uniformly random states."""
        return SparseChains(self, self.coefficients.draw_uniform_states(chain_count, rng), rng)


class SparseChains:
    """`Chains` that update `states` in place, with float64 local energies."""

    def __init__(
        self, factory: SparseChainFactory, states: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._factory = factory
        self._states = states
        self._stream = create_random_stream(rng)
        self._cluster_batch = None
        if factory.ferromagnet is not None:
            self._cluster_batch = ClusterBatch(factory.ferromagnet, states, self._stream)

    def advance(self, betas: np.ndarray) -> None:
        """Run a heat-bath sweep, a cluster update or both, per row of `betas`."""
        batch = self._cluster_batch
        if batch is None:
            self._run_sweeps(betas)
        elif batch.ferromagnet.has_fields:
            # Sweeps remain necessary, because random fields pin large clusters.
            for step_betas in betas:
                self._run_sweeps(step_betas[None])
                batch.set_states(self._states)
                batch.run_updates(step_betas[None])
                self._states[...] = batch.get_states(self._states.dtype)
        else:
            batch.run_updates(betas)
            self._states[...] = batch.get_states(self._states.dtype)

    def compute_log_density(self, betas: np.ndarray) -> np.ndarray:
        """Return the unnormalized log density of each chain at each row of `betas`."""
        return self._factory.compute_log_density(self._states, betas)

    def get_states(self, chain_indices: np.ndarray) -> np.ndarray:
        """Return a copy of the states of the selected chains, one per row."""
        return self._states[chain_indices]

    def _run_sweeps(self, betas: np.ndarray) -> None:
        coefficients = self._factory.coefficients
        run_sparse_sweeps(
            coefficients.graph,
            self._states,
            np.full((len(betas), len(self._states)), betas / self._factory.temperature),
            self._stream,
            allocate_uniforms(coefficients.variable_count),
            np.empty(coefficients.unit_count),
            np.empty(coefficients.max_state_count),
        )


@dataclass(frozen=True, eq=False)
class DenseChainFactory(_BaseChainFactory):
    """The `ChainFactory` of `DenseChains`."""

    #: The coefficients divided by the temperature.
    layout: DenseLayout

    @classmethod
    def from_coefficients(
        cls, coefficients: PottsCoefficients, temperature: float
    ) -> DenseChainFactory:
        """Lay out dense `coefficients` for sampling at `temperature`."""
        state_count = coefficients.max_state_count
        layout = DenseLayout(coefficients.variable_count, state_count)
        for variable in range(coefficients.variable_count):
            units = slice(variable * state_count, (variable + 1) * state_count)
            fields = coefficients.fields[units] / temperature
            layout.set_variable(variable, fields, coefficients.couplings[units] / temperature)
        return cls(coefficients, temperature, layout)

    @property
    def config(self) -> SamplerConfig:
        return SamplerConfig(self.layout.sweep_cost, CHAIN_CONFIG.dense_batch_size)

    def create_chains(self, chain_count: int, rng: np.random.Generator) -> DenseChains:
        """Return `chain_count` chains in uniformly random states."""
        states = self.coefficients.draw_uniform_states(chain_count, rng)
        return DenseChains(self, DenseChainBatch(states, self.layout.state_count, rng))


@dataclass(frozen=True, eq=False)
class DenseChains:
    """`Chains` that sweep in SIMD lanes, with float32 local energies."""

    factory: DenseChainFactory
    batch: DenseChainBatch

    def advance(self, betas: np.ndarray) -> None:
        """Run one heat-bath sweep per row of `betas`."""
        self.batch.run_sweeps(self.factory.layout, betas)

    def compute_log_density(self, betas: np.ndarray) -> np.ndarray:
        """Return the unnormalized log density of each chain at each row of `betas`."""
        return self.factory.compute_log_density(self.batch.states, betas)

    def get_states(self, chain_indices: np.ndarray) -> np.ndarray:
        """Return a copy of the states of the selected chains, one per row."""
        return self.batch.states[chain_indices]
