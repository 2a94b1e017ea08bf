"""Block Gibbs chains on a torch device. Importing this module imports torch."""

import numpy as np
import torch

from conca.boltzmann.inference.chains import BlockGibbsChains, validate_betas
from conca.kernels.boltzmann.torch_backend import TorchGibbsSampler
from conca.utils.random import create_torch_generator


class TorchGibbsChains:
    """Unclamped chains on `device` that continue from the states of `host_chains`."""

    def __init__(
        self, host_chains: BlockGibbsChains, device: torch.device, rng: np.random.Generator
    ) -> None:
        network = host_chains.network
        generator = create_torch_generator(rng, device)
        self._sampler = TorchGibbsSampler(network, network.weights, generator)
        self._visible = self._sampler.to_tensor(host_chains.batch.visible)
        self._visible_count = host_chains.parameters.visible_count

    def _copy_betas(self, betas: np.ndarray) -> torch.Tensor:
        return self._sampler.to_tensor(validate_betas(betas, len(self._visible)))

    def advance(self, betas: np.ndarray) -> None:
        for step_betas in self._copy_betas(betas):
            self._visible = self._sampler.run_gibbs_step(self._visible, beta=step_betas[:, None])

    def compute_log_density(self, betas: np.ndarray) -> np.ndarray:
        log_density = self._sampler.compute_log_density(self._visible, self._copy_betas(betas))
        return log_density.cpu().double().numpy()

    def get_states(self, chain_indices: np.ndarray) -> np.ndarray:
        states = self._visible[self._sampler.to_tensor(chain_indices), : self._visible_count]
        return states.cpu().numpy()
