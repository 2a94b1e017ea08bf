"""L-BFGS from a batch of starts, each with its own history and backtracking line search.

References
----------
Nocedal, "Updating quasi-Newton matrices with limited storage", Mathematics of Computation, 1980.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.inference.hmc import EvaluatedStates
from conca.neural.tensors import EnergyFunction

UNBOUNDED_ENERGY_MESSAGE = (
    "the energy does not increase in every direction, so it has no minimum or no finite partition "
    "function: add a confining term, such as a small multiple of the squared norm of the state"
)


@dataclass(frozen=True)
class LBFGSConfig:
    """Settings of the batched L-BFGS. The first two are conventional, the others heuristic."""

    max_history_length: int = 10
    #: The fraction of the predicted decrease that an accepted step must achieve.
    armijo_constant: float = 1e-4
    #: The factor by which the line search shortens or extends a step.
    step_length_factor: int = 4
    #: Consecutive negligible steps after which a start has converged.
    converged_step_count: int = 3
    #: A start has diverged beyond this absolute coordinate, or below `min_energy`.
    max_coordinate: float = 1e10
    min_energy: float = -1e30


LBFGS_CONFIG = LBFGSConfig()


class Minima(NamedTuple):
    """States of shape (count, variables) and their energies, in order of increasing energy."""

    states: Tensor
    energies: Tensor


class _CurvaturePair(NamedTuple):
    """The s, y and ρs of L-BFGS, with ρ = 1 / sᵀy, or 0 for starts whose pair is to be ignored."""

    step: Tensor
    gradient_change: Tensor
    scaled_step: Tensor


def _compute_row_dots(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1, keepdim=True)


class BatchedLBFGS:
    """L-BFGS with one batched evaluation of `energy` per iteration.

    A start whose trial step fails the Armijo test stays in place, and retries with a shorter step
    in the next iteration.

    Parameters
    ----------
    energy : callable
        The function to minimize.
    starts : Tensor of shape (starts, variables)
        The initial states.
    initial_step : Tensor of shape (starts, 1)
        The maximum norm of each first step.
    tolerance : float, default=0.0
        A step is negligible if its predicted decrease is below `tolerance` plus rounding error.
    max_history_length : int, default=10
        The number of curvature pairs that each start retains.
    is_out_of_range : callable, optional
        Returns a mask of further states that count as infinitely distant.

    Attributes
    ----------
    position : EvaluatedStates
        The current iterates.
    """

    def __init__(
        self,
        energy: EnergyFunction,
        starts: Tensor,
        initial_step: Tensor,
        tolerance: float = 0.0,
        max_history_length: int = LBFGS_CONFIG.max_history_length,
        is_out_of_range: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self._is_out_of_range = is_out_of_range
        self._energy = energy
        self._tolerance = tolerance
        self.position = self._evaluate_states(starts)
        self._min_initial_energy = self.position.energies.min()
        history_length = min(max_history_length, starts.shape[1] + 2)
        self._history: deque[_CurvaturePair] = deque(maxlen=history_length)
        gradient_norms = self.position.gradient.abs().amax(1, keepdim=True)
        self._inverse_hessian_scale = initial_step / gradient_norms.clamp_min(1e-25)
        self._step_length = torch.ones_like(self._inverse_hessian_scale)
        self._negligible_step_counts = torch.zeros_like(self.position.energies)

    @property
    def is_converged(self) -> Tensor:
        """A mask of the starts that have stopped moving, including those that have diverged."""
        return self._negligible_step_counts >= LBFGS_CONFIG.converged_step_count

    @property
    def converged_fraction(self) -> Tensor:
        """The mean of `is_converged`, as a scalar tensor."""
        return self.is_converged.float().mean()

    @property
    def is_diverged(self) -> Tensor:
        """A mask of the starts along whose path the energy appears to be unbounded below."""
        is_out_of_range = self.position.states.abs().amax(1) > LBFGS_CONFIG.max_coordinate
        if self._is_out_of_range is not None:
            is_out_of_range |= self._is_out_of_range(self.position.states)
        # A start with an exponentially large energy can also descend to a very distant state.
        is_low = self.position.energies <= self._min_initial_energy
        return (is_out_of_range & is_low) | (self.position.energies < LBFGS_CONFIG.min_energy)

    def run_iterations(
        self, max_iterations: int, converged_fraction: float = 0.7
    ) -> Iterator[None]:
        """Iterate until all starts have converged, yielding after each iteration.

        Once more than `converged_fraction` have converged, the others get about 25% more
        iterations, since they mostly approach minima that are already known.
        """
        for iteration in range(max_iterations):
            current_fraction = float(self.converged_fraction)
            if current_fraction > converged_fraction:
                max_iterations = min(max_iterations, 3 + iteration * 5 // 4)
            if current_fraction == 1 or iteration >= max_iterations:
                return
            self._run_iteration()
            yield

    def get_minima(self, *, include_unconverged: bool = False) -> Minima:
        """Return the converged iterates with finite energy.

        If no start has diverged, the result includes the lowest iterate and, with
        `include_unconverged`, all iterates with finite energy.
        """
        states, energies, _ = self.position
        is_diverged = self.is_diverged
        is_finite = energies.isfinite()
        is_selected = self.is_converged & ~is_diverged & is_finite
        if is_diverged.sum() > 3 * is_selected.sum():
            raise ValueError(UNBOUNDED_ENERGY_MESSAGE)
        if not is_finite.any():
            raise ValueError(
                f"the energy is not finite at any of {len(states)} initial states: "
                "pass a state with finite energy as start="
            )
        if not is_diverged.any():
            if include_unconverged:
                is_selected = is_finite
            is_selected[energies.argmin()] = True
        sorted_energies, order = energies[is_selected].sort()
        return Minima(states[is_selected][order], sorted_energies)

    def _evaluate_states(self, states: Tensor) -> EvaluatedStates:
        """Evaluate `states`, mapping NaN energies to infinity and non-finite gradients to 0."""
        _, energies, gradient = EvaluatedStates.from_energy(self._energy, states)
        return EvaluatedStates(
            states,
            energies.nan_to_num(nan=math.inf, posinf=math.inf, neginf=-math.inf),
            gradient.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0),
        )

    def _compute_direction(self) -> Tensor:
        """Multiply the negative gradient by the inverse Hessian, with the two-loop recursion."""
        direction = -self.position.gradient
        alphas = []
        for pair in reversed(self._history):
            alpha = _compute_row_dots(pair.scaled_step, direction)
            direction = torch.addcmul(direction, alpha, pair.gradient_change, value=-1)
            alphas.append(alpha)
        direction = direction * self._inverse_hessian_scale
        for pair, alpha in zip(self._history, reversed(alphas), strict=True):
            projection = _compute_row_dots(pair.gradient_change, direction)
            direction = torch.addcmul(direction, alpha, pair.step)
            direction.addcmul_(projection, pair.scaled_step, value=-1)
        return direction.nan_to_num_(nan=0.0, posinf=0.0, neginf=0.0)

    def _run_iteration(self) -> None:
        current = self.position
        is_diverged = self.is_diverged
        step = self._compute_direction() * self._step_length
        trial = self._evaluate_states(current.states + step)
        predicted_decrease = -_compute_row_dots(step, current.gradient)[:, 0]
        decrease = current.energies - trial.energies
        required_decrease = LBFGS_CONFIG.armijo_constant * predicted_decrease.abs()
        is_accepted = (decrease >= required_decrease) & ~is_diverged
        self.position = current.replace_where(is_accepted, trial)

        gradient_change = torch.where(is_accepted[:, None], trial.gradient - current.gradient, 0.0)
        is_convex = self._update_history(step, gradient_change, predicted_decrease)
        self._update_step_length(is_accepted[:, None], is_convex)

        rounding_error = torch.finfo(decrease.dtype).eps * self.position.energies.abs()
        is_below_tolerance = predicted_decrease.abs() <= rounding_error + self._tolerance
        is_unchanged = (trial.states == current.states).all(1)
        is_negligible = is_below_tolerance | is_unchanged | is_diverged
        self._negligible_step_counts = torch.where(
            is_negligible, self._negligible_step_counts + 1, 0.0
        )

    def _update_history(
        self, step: Tensor, gradient_change: Tensor, predicted_decrease: Tensor
    ) -> Tensor:
        """Append a curvature pair, and return the mask of starts with positive curvature."""
        curvature = _compute_row_dots(step, gradient_change)
        is_convex = curvature > (1e-3 * predicted_decrease[:, None]).clamp_min(1e-30)
        inverse_curvature = torch.where(is_convex, 1 / curvature, 0.0)
        self._history.append(_CurvaturePair(step, gradient_change, inverse_curvature * step))
        scale = curvature / _compute_row_dots(gradient_change, gradient_change)
        self._inverse_hessian_scale = torch.where(is_convex, scale, self._inverse_hessian_scale)
        return is_convex

    def _update_step_length(self, is_accepted: Tensor, is_convex: Tensor) -> None:
        factor = LBFGS_CONFIG.step_length_factor
        # Without positive curvature the quadratic model gives no step length, so extrapolate.
        accepted_length = torch.where(is_convex, 1.0, factor * self._step_length)
        step_length = torch.where(is_accepted, accepted_length, self._step_length / factor)
        self._step_length = step_length.clamp_(1e-30, 1e12)
