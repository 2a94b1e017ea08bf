"""Stochastic gradient ascent on the log-likelihood.

CD, PCD and tempered training share one update, and differ only in their negative samples.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.boltzmann.inference.chains import BlockGibbsChains, allocate_chain_batch
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.config import UPDATE_HEURISTICS, Penalties, UpdateConfig
from conca.boltzmann.training.tempered_phase import TemperedNegativePhase
from conca.kernels.aligned_arrays import allocate_aligned_zeros
from conca.kernels.boltzmann import phases
from conca.kernels.boltzmann.arrays import (
    LANES,
    TARGET,
    ChainBatch,
    NetworkArrays,
    SparseBuffer,
    SparseRows,
    allocate_matrix,
)
from conca.kernels.boltzmann.gradient_update import apply_gradient
from conca.kernels.boltzmann.mean_field import run_mean_field
from conca.kernels.boltzmann.optimizer_state import (
    COUPLING_PENALTIES,
    L2_PENALTY,
    RMSPROP_DECAY,
    SPARSITY_PENALTY,
    WEIGHT_PENALTIES,
    LayerOptimizerState,
    MatrixOptimizerState,
    OptimizerState,
)
from conca.kernels.boltzmann.smoothing import apply_smoothing_prior
from conca.kernels.boltzmann.sparse_matmul import pack_weights
from conca.runtime.cost_model import COST_MODEL
lazy from conca.boltzmann.training.torch_backend import TorchUpdater

_UPDATES_PER_SMOOTHING = 20
_MIN_LADDER_COUNT = 8
_MIN_ROWS_PER_THREAD = 16


@dataclass(frozen=True)
class _PhaseOptions:
    """How one call of `run_updates` runs the two phases. The betas have one row per Gibbs step."""

    positive_betas: np.ndarray
    negative_betas: np.ndarray
    is_persistent: bool
    uses_mean_field: bool
    thread_count: int


class _BatchSlice(NamedTuple):
    """The rows of a mini-batch that one thread processes."""

    rows: slice
    positive: ChainBatch
    negative: ChainBatch


class GradientOptimizer:
    """The parameters in the kernels' layout, the RMSprop state, and the chains of both phases."""

    def __init__(
        self, initial_parameters: RBMParameters, config: UpdateConfig, rng: np.random.Generator
    ) -> None:
        if config.flip_clusters is not None:
            initial_parameters = initial_parameters.replace_arrays(
                flip_clusters=config.flip_clusters
            )
        self.initial_parameters = initial_parameters
        self.config = config
        self.rng = rng
        self.update_count = 0

        chain_count = config.batch_size
        if config.method == "tempered":
            chain_count = max(_MIN_LADDER_COUNT, chain_count // UPDATE_HEURISTICS.rows_per_ladder)
        unpacked_network = initial_parameters.to_network()
        self.state = _allocate_optimizer_state(
            initial_parameters, unpacked_network, config, config.batch_size + chain_count
        )
        visible_width = len(unpacked_network.weights)
        hidden_width = len(unpacked_network.transposed_weights)
        self.network = unpacked_network._replace(
            weights=allocate_matrix(visible_width, hidden_width // 2),
            transposed_weights=allocate_matrix(hidden_width, visible_width // 2),
            is_packed=True,
        )
        self._pack_weights()
        self.positive = allocate_chain_batch(self.network, config.batch_size, rng)
        self.negative_chains = BlockGibbsChains(initial_parameters, chain_count, rng, self.network)

        neighbors = config.neighbor_weights
        smoothed_count = 0 if neighbors is None else len(neighbors.counts)
        self._smoothing_scratch = allocate_aligned_zeros(3, smoothed_count, hidden_width)
        self._smoothness = 0.0
        self.tempered_phase: TemperedNegativePhase | None = None
        self._torch_updater: TorchUpdater | None = None

    def __getstate__(self) -> dict[str, object]:
        """Omit the torch updater: it contains only copies, and unpickling would need its device."""
        return {**self.__dict__, "_torch_updater": None}

    def _pack_weights(self) -> None:
        pack_weights(self.state.weights.values, self.network, self.state.scratch)

    def get_parameter_views(self) -> dict[str, np.ndarray]:
        """Return writable views of the trained arrays, named as in `RBMParameters`."""
        network = self.network
        visible = slice(self.initial_parameters.visible_count)
        hidden = slice(self.initial_parameters.hidden_count)
        views = {
            "weights": self.state.weights.values[visible, hidden],
            "visible_bias": network.visible_bias[TARGET, visible],
            "hidden_bias": network.hidden_bias[TARGET, hidden],
        }
        if len(network.couplings):
            views["couplings"] = network.couplings[visible, visible]
        if network.precision.size:
            views["precision"] = network.precision[TARGET, visible]
        return views

    def copy_parameters(self) -> RBMParameters:
        """Return a snapshot of the current parameters."""
        return self.initial_parameters.replace_arrays(**self.get_parameter_views())

    def load_parameters(self, parameters: RBMParameters) -> None:
        """Continue from `parameters`, with the negative chains at the last mini-batch."""
        arrays = parameters.get_model_arrays()
        for name, view in self.get_parameter_views().items():
            view[...] = arrays[name]
        self._pack_weights()
        if self.update_count:
            self.reset_negative_chains(self.positive.visible[:, : parameters.visible_count])
        self.tempered_phase = None

    def reset_negative_chains(self, rows: np.ndarray) -> None:
        """Move the negative chains to `rows`, which are repeated or truncated to fit."""
        self.negative_chains.set_states(np.resize(rows, self.negative_chains.visible.shape))
        self.negative_chains.run_target_steps(1)  # the next update starts from the hidden layer

    def set_penalties(self, penalties: Penalties) -> None:
        coefficients = self.state.penalties
        coefficients[WEIGHT_PENALTIES, L2_PENALTY] = penalties.weight_decay
        coefficients[WEIGHT_PENALTIES, SPARSITY_PENALTY] = penalties.weight_sparsity
        coefficients[COUPLING_PENALTIES, SPARSITY_PENALTY] = penalties.coupling_sparsity
        self._smoothness = penalties.smoothness

    def run_updates(
        self,
        rows: SparseRows,
        batch_indices: np.ndarray,
        learning_rates: np.ndarray,
        *,
        has_missing: bool,
        thread_count: int = 1,
        restart_chains: bool = False,
    ) -> None:
        """Run one update per learning rate, on the `rows` in the same row of `batch_indices`.

        With `restart_chains`, persistent chains restart at the data in each update, as in "cd".
        """
        self._validate_batches(rows, batch_indices, len(learning_rates))
        batch_indices = np.ascontiguousarray(batch_indices, np.int64)
        options = self._create_phase_options(has_missing, thread_count, restart_chains)
        neighbors = self.config.neighbor_weights
        chunk_size = len(learning_rates) if neighbors is None else _UPDATES_PER_SMOOTHING
        for start in range(0, len(learning_rates), chunk_size):
            chunk = slice(start, start + chunk_size)
            update_numbers = self.update_count + 1 + np.arange(len(learning_rates[chunk]))
            # This corrects the bias of second moments that were initialized to zero.
            rates = learning_rates[chunk] * np.sqrt(1 - RMSPROP_DECAY**update_numbers)
            self._dispatch_updates(rows, batch_indices[chunk], rates, options)
            self.update_count += len(rates)
            if neighbors is not None:
                smoothing_rate = float(rates.sum() * self._smoothness)
                apply_smoothing_prior(
                    self.network, self.state, neighbors, self._smoothing_scratch, smoothing_rate
                )

    def _validate_batches(
        self, rows: SparseRows, batch_indices: np.ndarray, update_count: int
    ) -> None:
        """Check the shapes and indices, because the kernels have no bounds checks."""
        expected_shape = (update_count, self.config.batch_size)
        if batch_indices.shape != expected_shape:
            raise ValueError(
                f"batch_indices has shape {batch_indices.shape}, expected {expected_shape}"
            )
        visible_count = self.initial_parameters.visible_count
        if rows.unit_count != visible_count:
            raise ValueError(f"rows has {rows.unit_count} units, expected {visible_count}")
        row_count = len(rows.starts) - 1
        if batch_indices.min() < 0 or batch_indices.max() >= row_count:
            raise ValueError(
                f"batch_indices ranges from {batch_indices.min()} to {batch_indices.max()}, "
                f"expected values from 0 to {row_count - 1}"
            )

    def _create_phase_options(
        self, has_missing: bool, thread_count: int, restart_chains: bool
    ) -> _PhaseOptions:
        config = self.config
        uses_mean_field = config.uses_mean_field and has_missing
        positive_step_count = 0
        if has_missing and not uses_mean_field:
            positive_step_count = UPDATE_HEURISTICS.positive_step_count
        negative_step_count = 0 if config.method == "tempered" else config.step_count
        update_cost = config.estimate_update_cost(self.initial_parameters, has_missing)
        return _PhaseOptions(
            positive_betas=np.ones((positive_step_count, 1), np.float32),
            negative_betas=np.ones((negative_step_count, 1), np.float32),
            is_persistent=config.method != "cd" and not restart_chains,
            uses_mean_field=uses_mean_field,
            thread_count=1 if update_cost < COST_MODEL.min_thread_cost else thread_count,
        )

    def _dispatch_updates(
        self, rows: SparseRows, batch_indices: np.ndarray, rates: np.ndarray, options: _PhaseOptions
    ) -> None:
        """Run the updates on the torch device, in a Python loop, or in one kernel call."""
        needs_python_loop = (
            options.thread_count > 1 or options.uses_mean_field or self.config.method == "tempered"
        )
        if self.config.device is not None:
            self._run_on_device(rows, batch_indices, rates, options)
        elif needs_python_loop:
            self._run_python_loop(rows, batch_indices, rates, options)
        else:
            phases.run_updates(
                self.network,
                rows,
                batch_indices,
                rates,
                self.positive,
                self.negative_chains.batch,
                self.state,
                options.positive_betas,
                options.negative_betas,
                options.is_persistent,
            )

    def _run_on_device(
        self, rows: SparseRows, batch_indices: np.ndarray, rates: np.ndarray, options: _PhaseOptions
    ) -> None:
        assert self.config.device is not None
        if self._torch_updater is None:
            negative = self.negative_chains.batch
            self._torch_updater = TorchUpdater(
                self.network, self.state, self.positive, negative, self.config.device
            )
        self._torch_updater.run_updates(
            rows,
            batch_indices,
            rates,
            positive_step_count=len(options.positive_betas),
            negative_step_count=len(options.negative_betas),
            is_persistent=options.is_persistent,
            seed=int(self.rng.integers(2**62)),
        )
        self._pack_weights()

    def _run_python_loop(
        self, rows: SparseRows, batch_indices: np.ndarray, rates: np.ndarray, options: _PhaseOptions
    ) -> None:
        """Run both phases of each update on slices of the mini-batch, one slice per thread."""
        network = self.network
        first_slice, *other_slices = self._split_batch(options.thread_count)

        def run_phases(row_indices: np.ndarray, part: _BatchSlice) -> None:
            initial_means = self.state.visible.center
            phases.run_positive_phase(
                network,
                rows,
                row_indices[part.rows],
                initial_means,
                part.positive,
                options.positive_betas,
            )
            if options.uses_mean_field:
                run_mean_field(network, part.positive, UPDATE_HEURISTICS.positive_step_count)
            phases.run_negative_phase(
                network, part.positive, part.negative, options.negative_betas, options.is_persistent
            )

        # One pool serves all updates: each lasts about a millisecond, too short to start threads.
        with ThreadPoolExecutor(1 + len(other_slices)) as pool:
            for index, (row_indices, rate) in enumerate(zip(batch_indices, rates, strict=True)):
                if self.config.method == "tempered":
                    self._draw_tempered_negatives(self.update_count + index + 1)
                futures = [pool.submit(run_phases, row_indices, part) for part in other_slices]
                run_phases(row_indices, first_slice)
                for future in futures:
                    future.result()
                apply_gradient(network, self.positive, self.negative_chains.batch, self.state, rate)

    def _split_batch(self, thread_count: int) -> list[_BatchSlice]:
        batch_size = self.config.batch_size
        slice_count = min(thread_count, max(1, batch_size // _MIN_ROWS_PER_THREAD))
        slice_size = math.ceil(batch_size / slice_count)
        negative = self.negative_chains.batch
        row_slices = [
            slice(start, start + slice_size) for start in range(0, batch_size, slice_size)
        ]
        return [
            _BatchSlice(rows, self.positive.slice_chains(rows), negative.slice_chains(rows))
            for rows in row_slices
        ]

    def _draw_tempered_negatives(self, update_number: int) -> None:
        chains = self.negative_chains
        if self.tempered_phase is None:
            self.tempered_phase = TemperedNegativePhase.from_annealing(
                self.copy_parameters(), self.network, chains.chain_count, self.rng
            )
        chains.visible[:] = self.tempered_phase.draw_samples(self.config.step_count, update_number)


def _allocate_optimizer_state(
    parameters: RBMParameters, network: NetworkArrays, config: UpdateConfig, row_count: int
) -> OptimizerState:
    """Allocate the state for an unpacked `network` and `row_count` rows in both phases together."""
    if parameters.means is None:
        raise ValueError("parameters.means is None, but the centered gradient requires it")
    visible_width = len(network.weights)
    hidden_width = len(network.transposed_weights)
    coupling_width = len(network.couplings)
    coupling_mask = None
    if coupling_width:
        coupling_mask = np.tril(parameters.units.compute_coupling_mask())
        if config.coupling_mask is not None:
            coupling_mask &= config.coupling_mask
    visible_row_count = row_count if coupling_width else 0  # only the coupling gradient reads them
    hidden_means = parameters.compute_hidden_means(parameters.means)
    return OptimizerState(
        visible=_allocate_layer_state(parameters.means, visible_row_count, visible_width),
        hidden=_allocate_layer_state(hidden_means, row_count, hidden_width),
        weights=_allocate_matrix_state(network.weights, hidden_width, config.weight_mask),
        couplings=_allocate_matrix_state(network.couplings, coupling_width, coupling_mask),
        precision_gradient=allocate_aligned_zeros(visible_width),
        precision_second_moments=allocate_aligned_zeros(visible_width),
        scratch=allocate_aligned_zeros(LANES // 2, max(visible_width, hidden_width)),
        visible_columns=SparseBuffer.allocate_rows(visible_width, row_count),
        penalties=np.zeros((2, 2), np.float32),
    )


def _allocate_layer_state(means: np.ndarray, row_count: int, width: int) -> LayerOptimizerState:
    center, center_error, bias_gradient, second_moments = allocate_aligned_zeros(4, width)
    center[: len(means)] = means
    centered_rows = allocate_matrix(row_count, width // 2)
    return LayerOptimizerState(center, center_error, bias_gradient, second_moments, centered_rows)


def _allocate_matrix_state(
    values: np.ndarray, width: int, mask: np.ndarray | None
) -> MatrixOptimizerState:
    row_count = len(values)
    trainable_mask = np.zeros((0 if mask is None else row_count, width), np.uint8)
    if mask is not None:
        trainable_mask[: mask.shape[0], : mask.shape[1]] = mask
    return MatrixOptimizerState(
        values=values,
        gradient=allocate_aligned_zeros(row_count, width),
        second_moments=allocate_aligned_zeros(row_count, width),
        trainable_mask=trainable_mask,
    )
