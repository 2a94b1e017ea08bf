"""An energy as a function of flat rows of its free variables, which is what the samplers use."""

from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.inference.bounds import Bounds, BoundsTransform, VariableUnits
from conca.neural.inference.cost_model import EvaluationCost
from conca.neural.inference.precision import Float64Energy
from conca.neural.tensors import EnergyFunction, draw_normal, draw_uniform

#: The largest scale of a start in an unconstrained variable, beyond which its transform saturates.
MAX_BOUNDED_START_SCALE = 3.0

#: With this many examples, variables are standardized if their scales differ by a larger ratio.
MIN_STANDARDIZATION_EXAMPLES = 32
MAX_SCALE_RATIO = 30.0


class Starts(NamedTuple):
    """Initial states (count, variables) of a local search, and its first step sizes (count, 1)."""

    states: Tensor
    initial_steps: Tensor


class Potential:
    """An energy with fixed values applied, called on rows of shape (..., dimension).

    Rows are in at least float32, even if `energy` computes in half precision.

    Parameters
    ----------
    energy : callable
        The energy of a batch of full states.
    fixed_values : Tensor
        A full state, NaN where a variable is free, in the dtype and on the device of `energy`.
    examples : Tensor or None
        Full states near which local searches start.
    cost : EvaluationCost
        The estimated cost of `energy`.
    bounds : Bounds, optional
        The limits of a full state.
    precise_values : Tensor, optional
        `fixed_values` before they were rounded to the dtype of `energy`, for `to_float64`.

    Attributes
    ----------
    shape : torch.Size
        The shape of a full state.
    dimension : int
        The number of free variables.
    reference_tensor : Tensor
        An empty tensor with the dtype and device of the rows.
    bounds_transform : BoundsTransform or None
        The map from unconstrained rows onto the bounds. It is None if no free variable has a limit,
        and `examples` show no large differences in scale.
    """

    def __init__(
        self,
        energy: EnergyFunction,
        fixed_values: Tensor,
        examples: Tensor | None,
        cost: EvaluationCost,
        bounds: Bounds | None = None,
        precise_values: Tensor | None = None,
    ) -> None:
        self.energy = energy
        self.fixed_values = fixed_values
        self.precise_values = fixed_values if precise_values is None else precise_values
        self.cost = cost
        self._free_indices = fixed_values.flatten().isnan().nonzero()[:, 0]
        self.shape = fixed_values.shape
        self.dimension = len(self._free_indices)
        row_dtype = torch.promote_types(fixed_values.dtype, torch.float32)
        self.reference_tensor = fixed_values.new_empty(0, dtype=row_dtype)
        self._examples = examples
        self.bounds = bounds
        self.bounds_transform = self._create_bounds_transform()

    def __call__(self, rows: Tensor) -> Tensor:
        if rows.dim() > 2:
            return self(rows.flatten(0, -2)).view(rows.shape[:-1])
        return self.energy(self.insert_fixed_values(rows)).to(rows.dtype)

    def to_float64(self) -> Potential:
        """Return a copy that evaluates the energy in float64."""
        energy = Float64Energy(self.energy)
        fixed_values = self.precise_values.to(self.fixed_values.device, torch.float64)
        return Potential(energy, fixed_values, self._examples, self.cost, self.bounds)

    def apply_bounds(self, latents: Tensor) -> Tensor:
        """Convert unconstrained rows to rows within the bounds."""
        return latents if self.bounds_transform is None else self.bounds_transform(latents).rows

    def remove_bounds(self, rows: Tensor) -> Tensor:
        """Convert rows within the bounds to unconstrained rows."""
        return rows if self.bounds_transform is None else self.bounds_transform.invert(rows)

    def extract_free_values(self, states: Tensor) -> Tensor:
        """Convert full states to rows of their free variables."""
        rows = states.reshape(-1, self.shape.numel()).to(self.reference_tensor)
        return rows[:, self._free_indices]

    def insert_fixed_values(self, rows: Tensor) -> Tensor:
        """Convert rows of free variables to full states in the shape and dtype of the energy."""
        states = rows.to(self.fixed_values.dtype)
        if self.dimension < self.fixed_values.numel():
            fixed_rows = self.fixed_values.flatten().expand(len(rows), -1)
            states = fixed_rows.index_copy(1, self._free_indices, states)
        batch_shape = (rows.shape[0], *self.shape)
        return states if states.shape == batch_shape else states.reshape(batch_shape)

    def draw_starts(self, count: int, generator: torch.Generator) -> Starts:
        """Draw `count` unconstrained rows around the examples, or else around the origin."""
        noise = draw_normal(self.reference_tensor, generator, count, self.dimension)
        if self._examples is not None:
            example_rows = self.remove_bounds(self.extract_free_values(self._examples))
            return _create_starts_near_examples(example_rows, noise, generator)
        starts = _create_multiscale_starts(noise, generator)
        if self.bounds_transform is None:
            return starts
        is_bounded = self.bounds_transform.is_bounded
        scales = (4 * starts.initial_steps).clamp_max(MAX_BOUNDED_START_SCALE)
        return Starts(torch.where(is_bounded, noise * scales, starts.states), scales / 4)

    def get_default_center(self) -> Tensor:
        """Return the unconstrained mean of the examples, or else the origin."""
        if self._examples is None:
            return self.reference_tensor.new_zeros(self.dimension)
        return self.remove_bounds(self.extract_free_values(self._examples)).mean(0)

    def _create_bounds_transform(self) -> BoundsTransform | None:
        units = self._estimate_units()
        if self.bounds is None and units is None:
            return None
        bounds = self.bounds or Bounds.from_argument((None, None), tuple(self.shape))
        indices = self._free_indices.cpu()
        free_bounds = Bounds(*(limit.flatten()[indices] for limit in bounds))
        transform = BoundsTransform(free_bounds, self.reference_tensor, units)
        return transform if units is not None or transform.is_bounded.any() else None

    def _estimate_units(self) -> VariableUnits | None:
        """Return the moments of the examples, if one step size cannot serve all free variables."""
        if self._examples is None or len(self._examples) < MIN_STANDARDIZATION_EXAMPLES:
            return None
        rows = self.extract_free_values(self._examples)
        centers = rows.mean(0)
        stds = (rows - centers).square().mean(0).sqrt()
        is_varying = (rows != rows[0]).any(0)
        if not is_varying.any():
            return None
        min_std = stds[is_varying].min()
        if stds.max() <= MAX_SCALE_RATIO * min_std:
            return None
        return VariableUnits(centers, stds.where(is_varying, min_std))


def _create_multiscale_starts(noise: Tensor, generator: torch.Generator) -> Starts:
    """Scale the rows of `noise` by 0.1 to 1,000, since the units of the variables are unknown."""
    scales = 10 ** (4 * draw_uniform(noise, generator, len(noise), 1) ** 1.5 - 1)
    # Many energies are finite only in the positive orthant, so every fourth start lies in it.
    noise[::4].abs_()
    return Starts(noise * scales, scales / 4)


def _create_starts_near_examples(
    examples: Tensor, noise: Tensor, generator: torch.Generator
) -> Starts:
    """Perturb randomly selected `examples` by `noise` at 1/200 of their standard deviation."""
    count = len(noise)
    std = (examples - examples.mean(0)).square().mean().sqrt()
    initial_steps = torch.where(std > 0, std, 1.0).expand(count, 1) / 20
    order = torch.randperm(max(count, len(examples)), generator=generator, device=noise.device)
    states = examples[order[:count] % len(examples)] + noise * initial_steps / 10
    return Starts(states, initial_steps)
