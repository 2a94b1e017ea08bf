"""Markov chains over the visible layer. They implement the `Chains` protocol."""

import numpy as np

from conca.boltzmann.parameters import RBMParameters
from conca.kernels.aligned_arrays import allocate_aligned_zeros
from conca.kernels.boltzmann import gibbs, log_density, single_site
from conca.kernels.boltzmann.arrays import TARGET, ChainBatch, NetworkArrays, SparseBuffer
from conca.kernels.random import RANDOM_LANES

# Cached inputs are updated incrementally, and recomputed this often to discard rounding errors.
_STEPS_PER_RECOMPUTATION = 200


def validate_betas(betas: np.ndarray, chain_count: int) -> np.ndarray:
    """Return a contiguous float32 copy of `betas`, which has one column or one per chain."""
    if betas.ndim != 2 or betas.shape[1] not in (1, chain_count):
        raise ValueError(
            f"betas has shape {betas.shape}, expected (row_count, 1) or (row_count, {chain_count})"
        )
    return np.array(betas, np.float32, order="C")


def allocate_chain_batch(
    network: NetworkArrays, chain_count: int, rng: np.random.Generator
) -> ChainBatch:
    """Allocate zeroed, unclamped chains for `network`, with generators seeded from `rng`."""
    visible_width = len(network.weights)
    hidden_width = len(network.transposed_weights)
    max_width = max(visible_width, hidden_width)
    return ChainBatch(
        visible=allocate_aligned_zeros(chain_count, visible_width),
        hidden=allocate_aligned_zeros(chain_count, hidden_width),
        hidden_input=allocate_aligned_zeros(chain_count, hidden_width),
        visible_input=allocate_aligned_zeros(chain_count, visible_width),
        coupling_input=allocate_aligned_zeros(chain_count, len(network.couplings)),
        is_free=np.ones((chain_count, visible_width), np.uint8),
        rng_states=rng.integers(1, 2**32, size=(chain_count, 4 * RANDOM_LANES), dtype=np.uint32),
        scratch=allocate_aligned_zeros(chain_count, max_width),
        changes=SparseBuffer.allocate_rows(chain_count, max_width),
    )


class BlockGibbsChains:
    """Block Gibbs chains, initialized with exact draws from the reference distribution.

    `network` defaults to `parameters.to_network()`. Several batches of chains may share one.
    """

    def __init__(
        self,
        parameters: RBMParameters,
        chain_count: int,
        rng: np.random.Generator,
        network: NetworkArrays | None = None,
    ) -> None:
        self.parameters = parameters
        self.chain_count = chain_count
        self.network = parameters.to_network() if network is None else network
        self.batch = allocate_chain_batch(self.network, chain_count, rng)
        self._incremental_step_count = 0
        gibbs.run_gibbs_steps(self.network, self.batch, np.zeros((1, 1), np.float32))

    @property
    def visible(self) -> np.ndarray:
        """A writable float32 view of the states, with shape (chain_count, visible_count)."""
        return self.batch.visible[:, : self.parameters.visible_count]

    def set_states(self, rows: np.ndarray) -> None:
        """Move the chains to `rows` and unclamp all units. A NaN keeps the unit's current value."""
        self._assign_states(rows, is_free=True)

    def clamp_states(self, rows: np.ndarray) -> None:
        """Clamp each chain to its row of `rows`, leaving the NaN units free."""
        self._assign_states(rows, is_free=np.isnan(rows))

    def _assign_states(self, rows: np.ndarray, is_free: np.ndarray | bool) -> None:
        np.copyto(self.visible, rows, where=~np.isnan(rows))
        self.batch.is_free[:, : self.parameters.visible_count] = is_free
        self.recompute_inputs()

    def recompute_inputs(self) -> None:
        """Recompute the cached inputs, as required after a write to `network` or `visible`."""
        gibbs.recompute_inputs(self.network, self.batch)
        self._incremental_step_count = 0

    def _run_kernel(self, betas: np.ndarray) -> None:
        gibbs.run_gibbs_steps(self.network, self.batch, betas)

    def advance(self, betas: np.ndarray) -> None:
        betas = validate_betas(betas, self.chain_count)
        for start in range(0, len(betas), _STEPS_PER_RECOMPUTATION):
            if self._incremental_step_count >= _STEPS_PER_RECOMPUTATION:
                self.recompute_inputs()
            chunk = betas[start : start + _STEPS_PER_RECOMPUTATION]
            self._run_kernel(chunk)
            self._incremental_step_count += len(chunk)

    def run_target_steps(self, step_count: int) -> None:
        """Take `step_count` steps at beta = 1."""
        self.advance(np.ones((step_count, 1)))

    def compute_log_density(self, betas: np.ndarray) -> np.ndarray:
        betas = validate_betas(betas, self.chain_count)
        result = np.empty((len(betas), self.chain_count))
        log_density.compute_log_density(self.network, self.batch, betas, result)
        return result

    def get_states(self, chain_indices: np.ndarray) -> np.ndarray:
        return self.visible[chain_indices]

    def compute_conditional_means(self) -> np.ndarray:
        """Return the Rao-Blackwellized states, directly after a step at beta = 1.

        A free unit gets its mean given all other units, and a clamped unit keeps its value.
        """
        batch = self.batch
        network = self.network
        visible = slice(self.parameters.visible_count)
        bias = network.visible_bias[TARGET, visible].astype(np.float64)
        fields = batch.visible_input[:, visible] + bias
        if batch.coupling_input.size:
            fields += batch.coupling_input[:, visible]
        precision = get_precision(network, TARGET, self.parameters.visible_count)
        means = self.parameters.units.compute_means(fields, precision)
        return np.where(batch.is_free[:, visible], means, self.visible)


class SingleSiteChains(BlockGibbsChains):
    """Chains at any `temperature`. They update one variable at a time, which is far slower."""

    def __init__(
        self,
        parameters: RBMParameters,
        chain_count: int,
        rng: np.random.Generator,
        network: NetworkArrays,
        temperature: float,
    ) -> None:
        super().__init__(parameters, chain_count, rng, network)
        self.temperature = temperature
        self._variables = np.stack([parameters.units.starts, parameters.units.levels], axis=1)

    def _run_kernel(self, betas: np.ndarray) -> None:
        single_site.run_single_site_sweeps(
            self.network, self.batch, self._variables, betas, self.temperature
        )

    def compute_log_density(self, betas: np.ndarray) -> np.ndarray:
        reference, target = super().compute_log_density(np.array([[0.0], [1.0]]))
        return (1 - betas) * reference + betas * target / self.temperature


def get_precision(network: NetworkArrays, endpoint: int, visible_count: int) -> np.ndarray:
    """Return the float64 precisions at `endpoint` of the path, which are 0 for discrete units."""
    if not network.precision.size:
        return np.zeros(visible_count)
    return network.precision[endpoint, :visible_count].astype(np.float64)
