"""The result of a change of variables, and the composition of several.

Autograd costs more per operation than small tensors take to compute, so each bijection also gives
its gradient in closed form.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor


class Transformed(NamedTuple):
    """Rows after a bijection, and the log determinant of its Jacobian for each row."""

    rows: Tensor
    log_jacobian: Tensor
    #: Maps the gradient of an energy at `rows` to that of `energy - log_jacobian` at the inputs.
    pull_back_gradient: Callable[[Tensor], Tensor]


def apply_transforms(
    transforms: Sequence[Callable[[Tensor], Transformed]], rows: Tensor
) -> Transformed:
    """Apply `transforms` in order, and add their log Jacobians."""
    if not transforms:
        return Transformed(rows, rows.new_zeros(len(rows)), lambda gradient: gradient)
    last_transform = transforms[-1]
    if len(transforms) == 1:
        return last_transform(rows)
    inner = apply_transforms(transforms[:-1], rows)
    outer = last_transform(inner.rows)
    return Transformed(
        outer.rows,
        inner.log_jacobian + outer.log_jacobian,
        lambda gradient: inner.pull_back_gradient(outer.pull_back_gradient(gradient)),
    )
