"""Annealed sampling from one diffusion model, or from the product of several."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from conca.neural.diffusion.noise_conditional_energy import NoiseConditionalEnergy
from conca.neural.inference.annealed_sampling import AnnealingSchedule, generate_samples
from conca.neural.tensors import EVALUATION_CHUNK_SIZE
from conca.utils.random import create_torch_generator


@dataclass(frozen=True)
class ScheduleConfig:
    """The resolution and the stochasticity of a sampler. The values below are heuristic."""

    #: Default number of steps per unit of log sigma.
    step_density: int
    #: Minus the log of the fraction of the noise that is retained, per unit of log sigma.
    churn: float


ODE_SCHEDULE = ScheduleConfig(step_density=6, churn=0.0)
LANGEVIN_SCHEDULE = ScheduleConfig(step_density=14, churn=4.0)
#: With fixed values or several models, the score is approximate, and the states must also mix.
CONSTRAINED_SCHEDULE = ScheduleConfig(step_density=40, churn=12.0)


class _SharedUnits(NamedTuple):
    """The units in which a product of models takes the same steps as one standardized model."""

    #: Location and scale in the units of the data, shape (feature_count,).
    mean: Tensor
    scale: Tensor
    #: Expert i receives `shifts[i] + ratios[i] * rows`. Shape (expert_count, feature_count).
    shifts: Tensor
    ratios: Tensor


class ProductOfExperts(nn.Module):
    """The sum of the energies of one or more `experts`, in the units of the data.

    `fixed_values` is always a full state, with NaN for the free variables.
    """

    def __init__(self, experts: Sequence[NoiseConditionalEnergy]) -> None:
        super().__init__()
        self.experts = list(experts)
        self._submodules = nn.ModuleList(experts)  # Registers the experts, so that `to` moves them.
        self.has_energy = all(expert.config.output == "energy" for expert in experts)
        self.is_pixel_data = any(expert.config.is_pixel_data for expert in experts)

    @property
    def reference_state(self) -> Tensor:
        """A state with the shape, dtype and device of the samples."""
        return self.experts[0].standardizer.mean

    def forward(self, states: Tensor, sigma: float = 0.0) -> Tensor:
        """Return the total energy of each of `states`."""
        return torch.stack([expert(states, sigma).to(states) for expert in self.experts]).sum(0)

    def require_energy(self) -> None:
        """Raise `ValueError` if an expert is a score network."""
        if not self.has_energy:
            raise ValueError(
                "a model with output='score' supports only annealed sampling at temperature=1: "
                "fit Diffusion(output='energy') for minimize, log_partition, as_energy and MCMC"
            )

    def _is_constrained(self, fixed_values: Tensor) -> bool:
        return len(self.experts) > 1 or not fixed_values.isnan().all()

    def should_use_mcmc(self, fixed_values: Tensor) -> bool:
        """Whether annealing would be approximate, and the energies are normalized."""
        is_normalized = all(expert.config.has_scalar_output for expert in self.experts)
        return is_normalized and self._is_constrained(fixed_values)

    def draw_samples(
        self,
        sample_count: int,
        fixed_values: Tensor,
        generator: torch.Generator,
        method: str = "auto",
        level_count: int | None = None,
    ) -> Tensor:
        """Draw states that agree with `fixed_values`, by `method` "auto", "ode" or "langevin"."""
        reference_tensor = self.experts[0].reference_tensor
        units = self._compute_shared_units()

        def denoise_rows(rows: Tensor, sigma: float) -> Tensor:
            denoised = rows
            for expert, shift, ratio in zip(self.experts, units.shifts, units.ratios, strict=True):
                expert_rows = torch.addcmul(shift, rows, ratio).to(expert.reference_tensor)
                noise = expert.predict_noise(expert_rows, expert_rows.new_full((1,), sigma))
                denoised = torch.addcmul(denoised, noise.to(reference_tensor), ratio, value=-sigma)
            return denoised

        def draw_initial_rows(count: int) -> Tensor:
            draws = [expert.prior.draw_samples(count, generator) for expert in self.experts]
            stacked = torch.stack([draw.to(reference_tensor) for draw in draws])
            return ((stacked - units.shifts[:, None]) * units.ratios[:, None]).sum(0)

        rows = generate_samples(
            denoise_rows,
            draw_initial_rows,
            self._create_schedule(method, fixed_values, level_count),
            ((fixed_values.flatten() - units.mean) / units.scale).to(reference_tensor),
            generator,
            sample_count=sample_count,
            chunk_size=max(1, EVALUATION_CHUNK_SIZE // max(32, len(units.mean))),
        )
        states = (rows * units.scale + units.mean).view(-1, *fixed_values.shape)
        return torch.where(fixed_values.isnan(), self._clip_samples(states), fixed_values)

    def draw_starts(self, fixed_values: Tensor) -> Tensor:
        """Draw deterministic samples, from which MCMC and local searches find the modes."""
        sample_count = 16 if self.is_pixel_data else 256
        generator = create_torch_generator(0, fixed_values.device)
        return self.draw_samples(sample_count, fixed_values, generator, level_count=50)

    def _compute_shared_units(self) -> _SharedUnits:
        # A step along the summed scores leads to the precision-weighted mean of the experts'
        # denoised estimates, so the shared precision is the sum of their precisions.
        standardizers = [expert.standardizer for expert in self.experts]
        scales = torch.stack([each.scale.flatten().double().cpu() for each in standardizers])
        means = torch.stack([each.mean.flatten().double().cpu() for each in standardizers])
        scale = scales.pow(-2).sum(0).rsqrt()
        mean = (means * (scale / scales) ** 2).sum(0)
        reference_tensor = self.experts[0].reference_tensor
        return _SharedUnits(
            mean=mean.to(self.reference_state),
            scale=scale.to(self.reference_state),
            shifts=((mean - means) / scales).to(reference_tensor),
            ratios=(scale / scales).to(reference_tensor),
        )

    def _create_schedule(
        self, method: str, fixed_values: Tensor, level_count: int | None
    ) -> AnnealingSchedule:
        is_constrained = self._is_constrained(fixed_values)
        if is_constrained and method == "ode":
            raise ValueError(
                "method='ode' supports neither given= nor composed models: "
                "use method='auto' or 'langevin'"
            )
        if is_constrained:
            config = CONSTRAINED_SCHEDULE
        elif method == "langevin" or (method == "auto" and self.is_pixel_data):
            config = LANGEVIN_SCHEDULE
        else:
            config = ODE_SCHEDULE

        sigma_max = max(expert.config.sigma_max for expert in self.experts)
        sigma_min = min(expert.config.sigma_min for expert in self.experts)
        log_sigma_range = math.log(sigma_max / sigma_min)
        if level_count is None:
            level_count = math.ceil(config.step_density * log_sigma_range)
        if is_constrained:  # The churn per step is constant, so more levels give more mixing.
            step_churn = config.churn / config.step_density
        else:  # The total churn is constant, so more levels give smaller steps.
            step_churn = config.churn * log_sigma_range / level_count
        return AnnealingSchedule(
            sigmas=np.geomspace(sigma_max, sigma_min, level_count).tolist(),
            retained_noise=math.exp(-step_churn),
            extrapolation=0.5,
        )

    def _clip_samples(self, states: Tensor) -> Tensor:
        """Clamp pixels to the range of the data, and set constant variables to their values."""
        for expert in self.experts:
            standardizer = expert.standardizer
            minimum = standardizer.inverse_transform(standardizer.minimum)
            maximum = standardizer.inverse_transform(standardizer.maximum)
            if expert.config.is_pixel_data:
                states = states.clamp(minimum.min().to(states), maximum.max().to(states))
            is_constant = standardizer.minimum == standardizer.maximum
            states = torch.where(is_constant, minimum.to(states), states)
        return states
