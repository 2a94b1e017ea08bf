"""The reference distribution of an RBM's annealing path, and the chains on that path."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy import torch

from conca.boltzmann.inference import costs
from conca.boltzmann.inference.chains import BlockGibbsChains, SingleSiteChains, get_precision
from conca.boltzmann.inference.mode_mixture import (
    FactorizedMixture,
    MixtureProposalChains,
    fit_mode_mixture,
)
from conca.boltzmann.parameters import RBMParameters
from conca.inference.protocols import Chains, SamplerConfig
from conca.kernels.boltzmann.arrays import REFERENCE, NetworkArrays
lazy from conca.boltzmann.inference.torch_backend import TorchGibbsChains


@dataclass(frozen=True)
class ChainConfig:
    """Heuristic sizes of chain batches and pilot runs."""

    cpu_batch_size: int = 32
    device_batch_size: int = 256
    #: Chains from each of the two starting distributions of a pilot anneal, and their steps.
    pilot_chain_count: int = 32
    pilot_step_count: int = 60
    #: Gibbs steps that sample the missing values of an initial state.
    imputation_step_count: int = 30
    #: Above this Gibbs step cost, a temperature ladder does not converge within the warm-up budget,
    #: and long single-temperature chains do better.
    max_tempering_step_cost: float = 4e-6


CHAIN_CONFIG = ChainConfig()


class ReferenceLogNormalizers(NamedTuple):
    """The log normalizers of the factorized reference distribution."""

    variables: np.ndarray  # one per visible variable
    hidden_layer: float


@dataclass(frozen=True)
class GibbsSampler:
    """An RBM with its factorized reference distribution, and the device of its Gibbs steps."""

    parameters: RBMParameters
    device: torch.device | None = None

    @cached_property
    def network(self) -> NetworkArrays:
        """The kernel arrays. If `parameters` has no means, a pilot anneal estimates them."""
        parameters = self.parameters
        if parameters.means is None:
            rng = np.random.default_rng(0)
            states = _run_pilot_anneal(parameters, parameters.to_network(), rng)
            means = parameters.reconstruct_visible(states).mean(axis=0)
            parameters = parameters.replace_arrays(means=means)
        return parameters.to_network()

    @property
    def chain_batch_size(self) -> int:
        if self.device is None:
            return CHAIN_CONFIG.cpu_batch_size
        return CHAIN_CONFIG.device_batch_size

    def compute_reference_log_normalizers(self) -> ReferenceLogNormalizers:
        network = self.network
        visible_count = self.parameters.visible_count
        fields = network.visible_bias[REFERENCE, :visible_count].astype(np.float64)
        precision = get_precision(network, REFERENCE, visible_count)
        hidden_terms = np.logaddexp(0, network.hidden_bias[REFERENCE], dtype=np.float64)
        return ReferenceLogNormalizers(
            variables=self.parameters.units.compute_log_normalizers(fields, precision),
            hidden_layer=float(hidden_terms.sum()),
        )

    def create_chains(self, chain_count: int, rng: np.random.Generator) -> BlockGibbsChains:
        """Create CPU chains drawn from the reference distribution."""
        return BlockGibbsChains(self.parameters, chain_count, rng, self.network)

    def create_chains_at(self, rows: np.ndarray, rng: np.random.Generator) -> BlockGibbsChains:
        """Create unclamped CPU chains at `rows` of units, sampling their missing values first."""
        chains = self.create_chains(len(rows), rng)
        chains.clamp_states(rows)
        if np.isnan(rows).any():
            chains.run_target_steps(CHAIN_CONFIG.imputation_step_count)
        chains.set_states(chains.visible)
        return chains

    def create_pilot_chains(self, rng: np.random.Generator) -> BlockGibbsChains:
        """Create CPU chains in the modes that annealing finds, and at the stored mode samples."""
        states = _run_pilot_anneal(self.parameters, self.network, rng)
        if self.parameters.mode_samples is not None:
            states = np.vstack([states, self.parameters.mode_samples])
        return self.create_chains_at(states, rng)

    def move_to_device(self, chains: BlockGibbsChains, rng: np.random.Generator) -> Chains:
        return chains if self.device is None else TorchGibbsChains(chains, self.device, rng)

    def fit_reference_mixture(self, rng: np.random.Generator) -> FactorizedMixture | None:
        """Return a mixture that covers the RBM's separated modes, or None if there is none."""
        if not self.parameters.visible_count:
            return None
        chains = self.create_pilot_chains(rng)
        mixture = fit_mode_mixture(chains)
        if mixture is None:
            return None
        mixture = mixture.fit_component_weights(rng)
        is_adequate = mixture.is_adequate_proposal(chains.visible.astype(np.float64), rng)
        return mixture if is_adequate else None


def _run_pilot_anneal(
    parameters: RBMParameters, network: NetworkArrays, rng: np.random.Generator
) -> np.ndarray:
    """Return the final states of short anneals from the reference and from unbiased units.

    Either starting distribution alone may lead all chains into the same mode.
    """
    unbiased_network = network._replace(
        visible_bias=network.visible_bias.copy(), hidden_bias=network.hidden_bias.copy()
    )
    unbiased_network.visible_bias[REFERENCE] = 0
    unbiased_network.hidden_bias[REFERENCE, : parameters.hidden_count] = 0
    final_states = []
    for pilot_network in network, unbiased_network:
        chains = BlockGibbsChains(parameters, CHAIN_CONFIG.pilot_chain_count, rng, pilot_network)
        chains.advance(np.linspace(0, 1, CHAIN_CONFIG.pilot_step_count)[:, None])
        final_states.append(chains.visible)
    return np.vstack(final_states, dtype=np.float64)


@dataclass(frozen=True)
class RBMChainFactory:
    """The `ChainFactory` of an RBM at one temperature.

    It creates independence chains if `mixture` is set, which requires temperature 1. Otherwise it
    creates block Gibbs chains at temperature 1, and single-site chains at any other.
    """

    sampler: GibbsSampler
    temperature: float = 1.0
    #: The part of log Z that the chains' log density omits.
    log_z_offset: float = 0.0
    mixture: FactorizedMixture | None = None

    @cached_property
    def config(self) -> SamplerConfig:
        parameters = self.sampler.parameters
        gibbs_step_cost = costs.estimate_gibbs_step_cost(parameters)
        if self.mixture is not None:
            step_cost = costs.estimate_independence_step_cost(parameters)
        elif self.temperature == 1:
            step_cost = gibbs_step_cost
        else:
            step_cost = costs.estimate_single_site_sweep_cost(parameters)
        return SamplerConfig(
            step_cost=step_cost,
            chain_batch_size=self.sampler.chain_batch_size,
            supports_tempering=gibbs_step_cost < CHAIN_CONFIG.max_tempering_step_cost,
        )

    @property
    def reference_log_z(self) -> float:
        if self.mixture is not None:
            return self.log_z_offset
        normalizers = self.sampler.compute_reference_log_normalizers()
        return float(normalizers.variables.sum()) + normalizers.hidden_layer + self.log_z_offset

    @property
    def has_mode_samples(self) -> bool:
        return self.sampler.parameters.mode_samples is not None and self.temperature == 1

    def create_chains(self, chain_count: int, rng: np.random.Generator) -> Chains:
        sampler = self.sampler
        if self.mixture is not None:
            return self._create_chains_at(self.mixture.draw_samples(chain_count, rng), rng)
        if self.temperature == 1:
            return sampler.move_to_device(sampler.create_chains(chain_count, rng), rng)
        parameters = sampler.parameters
        return SingleSiteChains(parameters, chain_count, rng, sampler.network, self.temperature)

    def create_chains_at_modes(self, chain_count: int, rng: np.random.Generator) -> Chains:
        mode_samples = self.sampler.parameters.mode_samples
        assert mode_samples is not None
        return self.create_chains_from_rows(mode_samples, chain_count, rng)

    def create_chains_from_rows(
        self, rows: np.ndarray, chain_count: int, rng: np.random.Generator
    ) -> Chains:
        """Create chains at temperature 1 that start at `rows`, drawn with replacement."""
        return self._create_chains_at(rng.choice(rows, chain_count), rng)

    def _create_chains_at(self, rows: np.ndarray, rng: np.random.Generator) -> Chains:
        chains = self.sampler.create_chains_at(rows, rng)
        if self.mixture is not None:
            return MixtureProposalChains(self.mixture, chains, rng)
        return self.sampler.move_to_device(chains, rng)
