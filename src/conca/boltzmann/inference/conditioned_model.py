"""An RBM's free energy as a model for `minimize`, `sample` and `log_partition`."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
lazy import torch

from conca.boltzmann.inference import costs
from conca.boltzmann.inference.annealing import FreeEnergyAnnealer
from conca.boltzmann.inference.chain_factory import GibbsSampler, RBMChainFactory
from conca.boltzmann.inference.enumeration import create_enumerator
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.units import VisibleUnits
from conca.inference.conditioning import parse_given, parse_initial_state


@dataclass(frozen=True)
class FreeEnergyModel:
    """The `Model` whose energy is the free energy of the visible variables of `parameters`."""

    parameters: RBMParameters

    def condition_on(self, given: Any = None) -> ConditionedRBM:
        units = self.parameters.units
        fixed_values = parse_given(given, (len(units),))
        row = _encode_values(units, fixed_values, "given")
        parameters, energy_offset = self.parameters.fix_units(row)
        return ConditionedRBM(GibbsSampler(parameters), fixed_values, energy_offset)


@dataclass(frozen=True)
class ConditionedRBM:
    """The free energy over the free variables. A state is a row of their units."""

    sampler: GibbsSampler
    #: One value per variable of the full model, with NaN for the free ones.
    fixed_values: np.ndarray
    #: The energy of the terms that contain only fixed variables.
    energy_offset: float

    variables: ClassVar[None] = None
    transition_names: ClassVar[tuple[str, ...]] = ()
    optimizer_names: ClassVar[tuple[str, ...]] = ("auto", "anneal")

    @property
    def parameters(self) -> RBMParameters:
        """The RBM over the free units."""
        return self.sampler.parameters

    @property
    def is_thread_safe(self) -> bool:
        return self.sampler.device is None

    def to_device(self, device: torch.device) -> ConditionedRBM:
        """Move block Gibbs steps to `device`. Single-site steps and enumeration stay on the CPU."""
        return replace(self, sampler=GibbsSampler(self.parameters, device))

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        return self.parameters.compute_free_energy(states) + self.energy_offset

    def insert_fixed_values(self, states: np.ndarray) -> np.ndarray:
        full_states = np.tile(self.fixed_values, (len(states), 1))
        full_states[:, np.isnan(self.fixed_values)] = self.parameters.units.decode_units(states)
        return full_states

    def encode_initial_state(self, initial_state: Any) -> np.ndarray:
        values = parse_initial_state(initial_state, self.fixed_values)
        free_values = values[np.isnan(self.fixed_values)]
        row = _encode_values(self.parameters.units, free_values, "initial_state")
        return row.astype(np.float64)

    def _compute_log_z_offset(self, temperature: float) -> float:
        """Compute the terms of log Z from the fixed variables and the Gaussian scales."""
        return self.parameters.units.log_jacobian - self.energy_offset / temperature

    def run_warmup(
        self, temperature: float, transition: str, rng: np.random.Generator
    ) -> RBMChainFactory:
        """At temperature 1, fit a mixture as the reference distribution if modes are separated."""
        mixture = self.sampler.fit_reference_mixture(rng) if temperature == 1 else None
        log_z_offset = self._compute_log_z_offset(temperature)
        return RBMChainFactory(self.sampler, temperature, log_z_offset, mixture)

    def estimate_enumeration_cost(self, temperature: float) -> float:
        return costs.estimate_enumeration_cost(self.parameters, temperature)

    def compute_exact_log_z(self, temperature: float) -> float:
        log_z = create_enumerator(self.parameters, temperature).compute_log_z()
        return log_z + self._compute_log_z_offset(temperature)

    def draw_exact_samples(
        self, sample_count: int, temperature: float, rng: np.random.Generator
    ) -> np.ndarray:
        return create_enumerator(self.parameters, temperature).draw_samples(sample_count, rng)

    def create_optimizer(self, method: str) -> FreeEnergyAnnealer:
        return FreeEnergyAnnealer(self.sampler, self.energy_offset)


def _encode_values(units: VisibleUnits, values: np.ndarray, parameter: str) -> np.ndarray:
    """Return the row of units for one value per variable, which the argument `parameter` gave."""
    row = units.encode_variables(values[None])[0]
    is_fractional = units.is_binary & (row > 0) & (row < 1)
    if is_fractional.any():
        variable = units.variable_indices[is_fractional][0]
        low = units.location[variable]
        high = low + units.scale[variable]
        raise ValueError(
            f"{parameter} has the value {values[variable]:g} for binary variable {variable}, "
            f"expected {low:g} or {high:g}"
        )
    return row
