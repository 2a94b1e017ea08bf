"""Preconditioned L-BFGS for a convex function of millions of float32 parameters.

SciPy's implementation needs float64, and at this size its own steps cost more than the gradients.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import saxpy

#: Returns the loss at a point, and its gradient as a new array.
type Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
#: Returns an approximation of the inverse Hessian times a vector, as a new array.
type Preconditioner = Callable[[np.ndarray], np.ndarray]

_SUFFICIENT_DECREASE = 1e-4  # the constant of the Armijo condition
_MAX_BACKTRACKING_COUNT = 8


class Iterate(NamedTuple):
    point: np.ndarray
    loss: float
    gradient: np.ndarray


class _Correction(NamedTuple):
    step: np.ndarray
    gradient_change: np.ndarray
    #: The inner product of the two.
    curvature: float


def iterate_lbfgs(
    objective: Objective, point: np.ndarray, precondition: Preconditioner, history_length: int
) -> Iterator[Iterate]:
    """Yield `point`, then each improvement, until rounding errors prevent a further one."""
    current: Iterate | None = Iterate(point, *objective(point))
    history: deque[_Correction] = deque(maxlen=history_length)
    while current is not None:
        yield current
        previous = current
        direction = _compute_direction(previous.gradient, history, precondition)
        current = _search_line(objective, previous, direction)
        if current is not None:
            gradient_change = current.gradient - previous.gradient
            curvature = float(direction @ gradient_change)
            if curvature > 0:
                history.append(_Correction(direction, gradient_change, curvature))


def _compute_direction(
    gradient: np.ndarray, history: deque[_Correction], precondition: Preconditioner
) -> np.ndarray:
    """Return the quasi-Newton step, by the two-loop recursion (Nocedal, 1980)."""
    direction = -gradient
    projections = []
    for step, gradient_change, curvature in reversed(history):
        projections.append(float(step @ direction) / curvature)
        direction = saxpy(gradient_change, direction, a=-projections[-1])
    direction = precondition(direction)
    if history:
        _, gradient_change, curvature = history[-1]
        direction *= curvature / float(gradient_change @ precondition(gradient_change))
    for step, gradient_change, curvature in history:
        coefficient = projections.pop() - float(gradient_change @ direction) / curvature
        direction = saxpy(step, direction, a=coefficient)
    return direction


def _search_line(objective: Objective, start: Iterate, step: np.ndarray) -> Iterate | None:
    """Shorten `step` in place until the loss decreases enough. Return None if it never does."""
    for _ in range(_MAX_BACKTRACKING_COUNT):
        slope = float(step @ start.gradient)
        if slope >= 0:
            return None
        point = start.point + step
        loss, gradient = objective(point)
        if loss < start.loss + _SUFFICIENT_DECREASE * slope:
            return Iterate(point, loss, gradient)
        parabola_minimum = -slope / (2 * (loss - start.loss - slope))
        step *= min(max(parabola_minimum, 0.1), 0.5)
    return None
