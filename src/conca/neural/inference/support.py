"""Infinite energy for the states that a `torch.distributions` object rejects.

A distribution raises an error for an entire batch if one value is outside its support, or if one
parameter is invalid. It also computes a mask of the valid entries, which identifies those rows.
"""

import math
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from conca.neural.tensors import EnergyFunction


def is_validation_error(error: ValueError) -> bool:
    """Return whether `error` comes from the argument checks of `torch.distributions`."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__") == torch.distributions.Distribution.__module__


class _ValidationRecorder(TorchFunctionMode):
    """Records the mask of each failing argument check, and lets the check pass."""

    def __init__(self) -> None:
        super().__init__()
        self.masks: list[Tensor] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is not torch._is_all_true or result:
            return result
        self.masks.append(args[0])
        return ~result


def evaluate_within_support(energy: EnergyFunction, states: Tensor) -> Tensor:
    """Evaluate `energy`, with infinity for each state that fails a distribution's checks."""
    row_count = len(states)
    with _ValidationRecorder() as recorder:
        energies = energy(states)
    for mask in recorder.masks:
        batch_axes = [axis for axis, size in enumerate(mask.shape) if size == row_count]
        if row_count == 1:
            is_valid = mask.all()
        elif len(batch_axes) == 1:
            is_valid = mask.movedim(batch_axes[0], 0).reshape(row_count, -1).all(1)
        else:
            # The batch axis is ambiguous or was reshaped, so split the batch.
            return torch.cat([evaluate_within_support(energy, half) for half in states.chunk(2)])
        energies = energies.where(is_valid, math.inf)
    return energies
