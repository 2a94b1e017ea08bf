"""A `Potential` in the unconstrained variables in which the chains move."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from conca.neural.inference.bijection import Transformed, apply_transforms
from conca.neural.inference.bounds import BoundsTransform
from conca.neural.inference.cost_model import OPERATION_COSTS, EvaluationCost
from conca.neural.inference.potential import Potential
from conca.neural.inference.transport import ConditionalAffine, SinhArcsinh, TransportMap
from conca.neural.tensors import EnergyAndGradient, compute_energy_and_gradient

#: The approximate number of tensor operations in one transform.
TRANSFORM_OPERATION_COUNT = 14


@dataclass(frozen=True)
class LatentEnergy:
    """The negative log density of latent rows z, whose image x has exp(-potential / temperature).

    The map from z to x is `transport`, followed by the transform of the bounds. The density
    includes their Jacobians, so it has the partition function of x.
    """

    potential: Potential
    temperature: float
    transport: TransportMap = field(default_factory=TransportMap)
    #: Receives the estimated cost of each call.
    record_cost: Callable[[float], None] | None = None

    def __call__(self, latents: Tensor) -> Tensor:
        if latents.dim() > 2:
            return self(latents.flatten(0, -2)).view(latents.shape[:-1])
        self._record_call(latents)
        if not self.transforms:
            return self._compute_tempered_energies(latents)
        rows, log_jacobian, _ = self.to_rows(latents)
        return self._compute_tempered_energies(rows) - log_jacobian

    def compute_energy_and_gradient(self, latents: Tensor) -> EnergyAndGradient:
        """Evaluate the energy and its gradient, with autograd only for the potential."""
        if latents.dim() > 2:
            energies, gradient = self.compute_energy_and_gradient(latents.flatten(0, -2))
            return EnergyAndGradient(
                energies.view(latents.shape[:-1]), gradient.reshape_as(latents)
            )
        self._record_call(latents)
        if not self.transforms:
            return compute_energy_and_gradient(self._compute_tempered_energies, latents)
        rows, log_jacobian, pull_back_gradient = self.to_rows(latents)
        energies, gradient = compute_energy_and_gradient(self._compute_tempered_energies, rows)
        return EnergyAndGradient(energies - log_jacobian, pull_back_gradient(gradient))

    @cached_property
    def transforms(self) -> tuple[SinhArcsinh | ConditionalAffine | BoundsTransform, ...]:
        """The bijections from latent rows to the rows of the potential, in order."""
        if self.potential.bounds_transform is None:
            return self.transport.layers
        return (*self.transport.layers, self.potential.bounds_transform)

    @cached_property
    def cost(self) -> EvaluationCost:
        """The estimated cost of a call, with its transforms."""
        operation_count = TRANSFORM_OPERATION_COUNT * len(self.transforms)
        element_count = operation_count * self.potential.dimension
        return EvaluationCost(
            self.potential.cost.per_call + operation_count * OPERATION_COSTS.per_call,
            self.potential.cost.per_row + element_count * OPERATION_COSTS.per_element,
        )

    def to_rows(self, latents: Tensor) -> Transformed:
        """Convert latent rows to rows of the potential's free variables."""
        return apply_transforms(self.transforms, latents)

    def to_float64(self) -> LatentEnergy:
        """Return a copy that computes in float64, without the transport map."""
        return replace(self, potential=self.potential.to_float64(), transport=TransportMap())

    def _record_call(self, latents: Tensor) -> None:
        if self.record_cost is not None:
            self.record_cost(self.cost.estimate_gradient_cost(latents.shape[0]))

    def _compute_tempered_energies(self, rows: Tensor) -> Tensor:
        energies = self.potential(rows)
        return energies if self.temperature == 1 else energies / self.temperature


def can_use_float64(energy: LatentEnergy, latents: Tensor) -> bool:
    """Return whether `energy` is in float32, and can evaluate `latents` in float64 instead."""
    if energy.potential.fixed_values.dtype != torch.float32:
        return False
    try:
        energy.to_float64()(latents.double())
    except RuntimeError, TypeError:
        return False
    return True


def measure_rounding_error(
    energy: LatentEnergy, draw_probes: Callable[[LatentEnergy], Tensor]
) -> float:
    """Return the root mean square difference between `energy` in float32 and in float64.

    `draw_probes` receives the float64 energy, and returns typical rows of it. The result is 0 for
    other dtypes, and if the device or the function does not support float64.
    """
    if energy.potential.fixed_values.dtype != torch.float32:
        return 0.0
    try:
        precise_energy = energy.to_float64()
        probes = draw_probes(precise_energy)
        precise_energies = precise_energy(probes)
    except RuntimeError, TypeError:
        return 0.0
    rounded_energies = replace(energy, transport=TransportMap())(probes.float())
    errors = (rounded_energies - precise_energies)[precise_energies.isfinite()]
    return float(errors.nan_to_num(nan=1.0).square().mean().sqrt()) if len(errors) else 0.0
