"""Gradient updates on a torch device. Importing this module imports torch."""

import numpy as np
import torch

from conca.kernels.boltzmann.arrays import ChainBatch, NetworkArrays, SparseRows
from conca.kernels.boltzmann.optimizer_state import (
    SPARSITY_PENALTY,
    WEIGHT_PENALTIES,
    OptimizerState,
)
from conca.kernels.boltzmann.torch_backend import (
    TorchGibbsSampler,
    TorchOptimizer,
    TorchSparseRows,
)


class TorchUpdater:
    """The torch equivalent of the `run_updates` kernel.

    The host arrays are authoritative: each call copies them to `device` and back.
    """

    def __init__(
        self,
        network: NetworkArrays,
        state: OptimizerState,
        positive: ChainBatch,
        negative: ChainBatch,
        device: torch.device,
    ) -> None:
        self._network = network
        self._state = state
        self._positive = positive
        self._negative = negative
        self._sampler = TorchGibbsSampler(network, state.weights.values, torch.Generator(device))
        self._optimizer = TorchOptimizer(self._sampler, state)
        self._device_rows: TorchSparseRows | None = None

    def run_updates(
        self,
        rows: SparseRows,
        batch_indices: np.ndarray,
        learning_rates: np.ndarray,
        *,
        positive_step_count: int,
        negative_step_count: int,
        is_persistent: bool,
        seed: int,
    ) -> None:
        """Run one update per row of `batch_indices`. The caller must repack the weights."""
        sampler = self._sampler
        optimizer = self._optimizer
        array_pairs = [
            *sampler.get_array_pairs(self._network, self._state.weights.values),
            *optimizer.get_array_pairs(self._state),
        ]
        for host_array, tensor in array_pairs:
            tensor.copy_(torch.from_numpy(host_array))
        if self._device_rows is None or self._device_rows.rows is not rows:
            self._device_rows = TorchSparseRows(sampler, rows)
        sampler.generator.manual_seed(seed)

        has_sparse_weights = bool(self._state.penalties[WEIGHT_PENALTIES, SPARSITY_PENALTY])
        dense_rows = self._device_rows.gather_dense_rows(batch_indices.ravel())
        batches = dense_rows.unflatten(0, batch_indices.shape)
        negative = sampler.to_tensor(self._negative.visible)
        for batch, learning_rate in zip(batches, learning_rates.tolist(), strict=True):
            positive = sampler.run_positive_phase(
                batch, optimizer.visible.center, positive_step_count
            )
            if not is_persistent:
                negative = positive
            for _ in range(negative_step_count):
                negative = sampler.run_gibbs_step(negative)
            optimizer.apply_gradient(positive, negative, learning_rate, has_sparse_weights)

        for host_array, tensor in array_pairs:
            torch.from_numpy(host_array).copy_(tensor)
        self._positive.visible[:] = positive.cpu().numpy()
        self._negative.visible[:] = negative.cpu().numpy()
