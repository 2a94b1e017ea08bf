"""The energy that `EBM` learns, in the units of the data, and annealed sampling from it."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from conca.inference.results import Samples
from conca.neural.density.importance import Proposal
from conca.neural.ebm.importance_inference import ImportanceInference, convert_proposal
from conca.neural.inference.annealed_sampling import AnnealingSchedule, generate_samples
from conca.neural.inference.energy import ConditionedEnergy
from conca.neural.networks.residual_energy import ResidualEnergy
from conca.neural.stored_names import stored_as
from conca.neural.tensors import EVALUATION_CHUNK_SIZE, compute_energy_and_gradient
from conca.neural.training.standardization import Standardizer


@dataclass(frozen=True)
class ScaledEnergyConfig:
    """Settings of inference on a learned energy. The values are heuristic."""

    #: The number of noise levels in annealed sampling.
    sigma_count: int = 60
    #: The number of starts of the mode search, and their scale relative to the data's.
    start_count: int = 256
    start_scale: float = 1.5
    #: The number of starts for a denoising energy, which has many variables.
    denoising_start_count: int = 16


SCALED_ENERGY_CONFIG = ScaledEnergyConfig()


class SigmaRange(NamedTuple):
    """The range of the noise standard deviation in multiscale denoising, in standardized units."""

    minimum: float
    maximum: float


@stored_as("ScaledEnergy", standardizer="scaling")
class ScaledEnergy(nn.Module):
    """A network on standardized states, as an energy in the units of the data.

    Without `sigma_range`, the input of `net` is clamped to the range of the data, and a quadratic
    penalty applies beyond it. A denoising energy is trained beyond that range, and needs neither.
    A `ResidualEnergy` has its own tails.
    """

    def __init__(
        self, net: nn.Module, standardizer: Standardizer, sigma_range: SigmaRange | None
    ) -> None:
        super().__init__()
        self.net = net
        self.standardizer = standardizer
        self.sigma_range = sigma_range

    @property
    def reference_tensor(self) -> Tensor:
        """A tensor with the dtype and device of the network."""
        return next(self.net.parameters(), self.standardizer.mean).detach()

    def forward(self, states: Tensor) -> Tensor:
        """Compute the energies of `states`, which are in the units of the data."""
        standardized = self.standardizer(states).to(self.reference_tensor.dtype)
        return self.compute_standardized_energies(standardized).to(states.dtype)

    def compute_standardized_energies(self, standardized: Tensor) -> Tensor:
        """Compute the energies of states that are in standardized units."""
        if self.sigma_range is not None:
            return self.net(standardized).reshape(-1) / self.sigma_range.minimum**2
        if isinstance(self.net, ResidualEnergy):
            return self.net(standardized)
        clamped = self.standardizer.clamp_with_penalty(standardized)
        return self.net(clamped.states).reshape(-1) + clamped.penalty

    def draw_starts(self, generator: torch.Generator) -> Tensor:
        """Draw starts for the mode search from the base or a Gaussian, as no data is stored."""
        config = SCALED_ENERGY_CONFIG
        if isinstance(self.net, ResidualEnergy):
            rows = self.net.draw_base_rows(config.start_count, generator)
            return self.standardizer.inverse_transform(rows.view(-1, *self.standardizer.shape))
        if self.sigma_range is None:
            draws = self.standardizer.draw_gaussian_states(config.start_count, generator)
            return self._clamp_to_data_units(config.start_scale * draws)
        draws = self.standardizer.draw_gaussian_states(config.denoising_start_count, generator)
        return self._clamp_to_data_units(draws)

    def draw_annealed_samples(
        self, sample_count: int, fixed_values: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Sample a denoising energy by annealing. `fixed_values` is a state, NaN where free."""
        assert self.sigma_range is not None
        sigma_min, sigma_max = self.sigma_range
        reference_tensor = self.reference_tensor

        def denoise_states(states: Tensor, sigma: float) -> Tensor:
            # Multiscale denoising trains one step size for all values of sigma.
            _, gradient = compute_energy_and_gradient(self.compute_standardized_energies, states)
            return states - sigma_min**2 * gradient

        def draw_initial_states(count: int) -> Tensor:
            return self.standardizer.draw_gaussian_states(count, generator).to(reference_tensor)

        sigmas = np.geomspace(sigma_max, sigma_min, SCALED_ENERGY_CONFIG.sigma_count).tolist()
        standardized = generate_samples(
            denoise_states,
            draw_initial_states,
            AnnealingSchedule(sigmas),
            self.standardizer(fixed_values).to(reference_tensor),
            generator,
            sample_count=sample_count,
            chunk_size=max(1, EVALUATION_CHUNK_SIZE // fixed_values.numel()),
        )
        states = self._clamp_to_data_units(standardized)
        return torch.where(fixed_values.isnan(), states, fixed_values)

    def _clamp_to_data_units(self, standardized: Tensor) -> Tensor:
        """Clamp `standardized` to the range of the data, and convert it to the data's units."""
        standardizer = self.standardizer
        clamped = standardized.clamp(standardizer.minimum, standardizer.maximum)
        return standardizer.inverse_transform(clamped)


class ConditionedScaledEnergy(ImportanceInference, ConditionedEnergy):
    """A conditioned `Energy` whose function is a `ScaledEnergy`."""

    has_fixed_thinning = True

    def _create_proposal(self) -> Proposal | None:
        module = cast(ScaledEnergy, self.energy.fn)
        if not isinstance(module.net, ResidualEnergy):
            return None
        fixed_values = self.potential.fixed_values
        fixed_row = module.standardizer(fixed_values).flatten().to(module.reference_tensor)
        # The energy does not include the Jacobian of standardization, so Z does.
        log_volume = float(module.standardizer.scale[fixed_values.isnan()].log().sum())
        proposal = module.net.create_proposal(fixed_row)
        return convert_proposal(proposal, module.standardizer, fixed_values, log_volume)

    def sample_directly(
        self, sample_count: int, temperature: float, rng: np.random.Generator
    ) -> Samples | None:
        """Return samples at temperature 1 by annealing or rejection, or None if neither applies."""
        module = cast(ScaledEnergy, self.energy.fn)
        if module.sigma_range is None or temperature != 1:
            return self._sample_by_rejection(sample_count, temperature, rng)
        states = module.draw_annealed_samples(
            sample_count, self.potential.fixed_values, self.create_generator(rng)
        )
        return self.create_direct_samples(states)
