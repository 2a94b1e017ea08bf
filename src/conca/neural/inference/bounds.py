"""Box constraints, and the bijection from unconstrained variables onto the box."""

import math
from typing import NamedTuple, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from conca.neural.inference.bijection import Transformed
from conca.neural.tensors import as_tensor

type BoundsLike = tuple[ArrayLike | Tensor | None, ArrayLike | Tensor | None]

#: The fraction of the rows, nearest to a limit, from which the tail at that limit is extrapolated.
TAIL_FRACTION = 0.25


class Bounds(NamedTuple):
    """The limits of each variable, in float64 on the CPU. An absent limit is infinite."""

    lower: Tensor
    upper: Tensor

    @classmethod
    def from_argument(cls, bounds: BoundsLike, shape: tuple[int, ...]) -> Self:
        """Validate the argument `bounds`, and broadcast its limits to `shape`."""
        if not isinstance(bounds, tuple | list) or len(bounds) != 2:
            raise ValueError(
                f"bounds must be a pair (lower, upper) of numbers, arrays or None, got {bounds!r}"
            )
        lower = _broadcast_limit("lower", bounds[0], -math.inf, shape)
        upper = _broadcast_limit("upper", bounds[1], math.inf, shape)
        is_empty = ~(lower < upper)
        if is_empty.any():
            raise ValueError(
                f"bounds must have lower < upper, got {lower[is_empty][0].item()} and "
                f"{upper[is_empty][0].item()}: use None or infinity for no limit, and given= to "
                "fix a variable"
            )
        return cls(lower, upper)

    def is_outside(self, states: Tensor) -> Tensor:
        """Return a mask of the values beyond their limits, which are rounded as `states` is."""
        return (states < self.lower.to(states)) | (states > self.upper.to(states))

    def check_states(self, name: str, states: Tensor) -> None:
        """Raise an error if the argument `name` has a value beyond its limits."""
        states = states.to(torch.result_type(states, 1.0))
        is_outside = self.is_outside(states)
        if is_outside.any():
            raise ValueError(
                f"{name} contains {states[is_outside][0].item():g}, which is outside bounds"
            )

    def get_interior_state(self) -> Tensor:
        """Return the image of the origin under `BoundsTransform`."""
        flat_bounds = Bounds(self.lower.flatten(), self.upper.flatten())
        origin = torch.zeros_like(flat_bounds.lower)
        return BoundsTransform(flat_bounds, origin)(origin[None]).rows.view_as(self.lower)


def _broadcast_limit(
    side: str, limit: ArrayLike | Tensor | None, default: float, shape: tuple[int, ...]
) -> Tensor:
    if isinstance(limit, tuple | list):
        limit = [default if entry is None else entry for entry in limit]
    values = as_tensor(f"the {side} limit in bounds", default if limit is None else limit)
    try:
        return values.detach().cpu().double().broadcast_to(shape).clone()
    except RuntimeError:
        raise ValueError(
            f"the {side} limit in bounds has shape {tuple(values.shape)}, which does not "
            f"broadcast to the shape {shape} of a state"
        ) from None


class VariableUnits(NamedTuple):
    """A typical value and a typical deviation of each variable."""

    centers: Tensor
    scales: Tensor


class BoundsTransform:
    """Maps z to `limit ± exp(z)` for one limit, and to a scaled `sigmoid(z)` for two.

    `bounds` are flat. A variable without limits is `center + scale * z` if `units` are given, and
    otherwise z. The transform computes in the dtype and on the device of `reference_tensor`.
    """

    def __init__(
        self, bounds: Bounds, reference_tensor: Tensor, units: VariableUnits | None = None
    ) -> None:
        lower = bounds.lower.to(reference_tensor)
        upper = bounds.upper.to(reference_tensor)
        has_lower = bounds.lower.isfinite()
        has_upper = bounds.upper.isfinite()
        device = reference_tensor.device
        #: A mask of the variables with at least one limit.
        self.is_bounded = (has_lower | has_upper).to(device)
        self._is_interval = (has_lower & has_upper).to(device)
        self._is_half_line = (has_lower ^ has_upper).to(device)
        self._has_intervals = bool(self._is_interval.any())
        self._has_half_lines = bool(self._is_half_line.any())
        self._has_one_kind = bool(self._is_interval.all() or self._is_half_line.all())
        if units is None:
            units = VariableUnits(torch.zeros_like(lower), torch.ones_like(lower))
        limits = torch.where(lower.isfinite(), lower, upper)
        self._origin = limits.where(self.is_bounded, units.centers)
        direction = torch.where(lower.isfinite(), 1.0, -1.0).to(lower)
        scales = torch.where(self._is_interval, upper - lower, direction)
        self._scale = scales.where(self.is_bounded, units.scales)
        self._log_scale = self._scale.abs().log().sum()
        self._limits = torch.stack([lower, upper])
        # A density may be singular at a limit, so rounding must not reach it.
        tiny = torch.finfo(lower.dtype).tiny
        self._minimum = lower.nextafter(upper).maximum(lower + tiny)
        self._maximum = upper.nextafter(lower).minimum(upper - tiny)
        self._max_exponent = math.log(torch.finfo(lower.dtype).max) - 1

    def __call__(self, latents: Tensor) -> Transformed:
        offsets = latents
        log_slopes = latents.new_zeros(()).expand_as(latents)
        if self._has_half_lines:
            exponents = latents.clamp_max(self._max_exponent)
            offsets = self._merge_columns(self._is_half_line, exponents.exp(), offsets)
            # Rows are constant beyond the clamp, so the Jacobian must decay there for a finite Z.
            decaying_exponents = exponents + exponents - latents
            log_slopes = self._merge_columns(self._is_half_line, decaying_exponents, log_slopes)
        if self._has_intervals:
            offsets = self._merge_columns(self._is_interval, latents.sigmoid(), offsets)
            magnitudes = latents.abs()
            negated_log_slopes = torch.add(magnitudes, (1 + (-magnitudes).exp()).log(), alpha=2)
            log_slopes = self._merge_columns(self._is_interval, -negated_log_slopes, log_slopes)
        exact_rows = torch.addcmul(self._origin, offsets, self._scale)
        rows = self.clamp_rows(exact_rows)

        def pull_back_gradient(gradient: Tensor) -> Tensor:
            # The gradient at a clamped value may be infinite, and does not reach the latent one.
            gradient = gradient.where(rows == exact_rows, 0.0) * self._scale
            result = gradient
            if self._has_half_lines:
                half_line_gradient = (gradient * offsets - 1).where(exponents == latents, 1.0)
                result = self._merge_columns(self._is_half_line, half_line_gradient, result)
            if self._has_intervals:
                interval_gradient = torch.addcmul(2 * offsets - 1, gradient, log_slopes.exp())
                result = self._merge_columns(self._is_interval, interval_gradient, result)
            return result

        return Transformed(rows, log_slopes.sum(-1) + self._log_scale, pull_back_gradient)

    def _merge_columns(self, mask: Tensor, values: Tensor, others: Tensor) -> Tensor:
        """Return `values` in the columns of `mask`, which is not empty, and `others` elsewhere."""
        return values if self._has_one_kind else torch.where(mask, values, others)

    def is_near_overflow(self, latents: Tensor) -> Tensor:
        """Return a mask of the rows with an exponent within 10% of the largest one."""
        return ((latents > 0.9 * self._max_exponent) & self._is_half_line).any(-1)

    def invert(self, rows: Tensor) -> Tensor:
        """Return the unconstrained variables. A value at a limit first moves slightly inside."""
        offsets = (rows - self._origin) / self._scale
        logarithms = offsets.where(offsets > 0, 1e-3).log()
        logits = offsets.logit(eps=1e-6)
        return torch.where(self._is_interval, logits, logarithms).where(self.is_bounded, offsets)

    def clamp_rows(self, rows: Tensor) -> Tensor:
        """Move values to the open interval between their limits."""
        return rows.clamp(self._minimum, self._maximum)

    def estimate_truncated_mass(self, rows: Tensor) -> float:
        """Estimate the probability between the limits and their nearest floating-point numbers.

        `rows` are draws from the target. A density that is singular at a limit follows a power law
        there, so the logarithm of the distance to that limit has an exponential tail.
        """
        is_finite = self._limits.isfinite()
        spacings = (torch.stack([self._minimum, self._maximum]) - self._limits)[is_finite].abs()
        distances = (rows[:, None] - self._limits)[:, is_finite].abs()
        log_distances = distances.log() - spacings.log()
        tail_count = math.ceil(TAIL_FRACTION * len(rows))
        tails = log_distances.topk(tail_count, dim=0, largest=False).values
        thresholds = tails[-1]
        mean_excesses = (thresholds - tails).mean(0)
        # The ratio is 0 / 0 if the entire tail has been rounded to the nearest number.
        exponents = (thresholds / mean_excesses).nan_to_num(nan=0.0)
        return float(TAIL_FRACTION * (-exponents).exp().sum())
