"""The estimated cost, in seconds on one core, of evaluating a PyTorch energy.

Costs are derived from operation counts, since timings would make seeded results depend on the
machine.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from conca.neural.tensors import EnergyFunction

#: The batch size of the calls that probe an energy function.
PROBE_ROW_COUNT = 3

_MATRIX_PRODUCT_NAMES = frozenset(
    {"linear", "matmul", "__matmul__", "mm", "addmm", "conv1d", "conv2d"}
)


@dataclass(frozen=True)
class OperationCosts:
    """Heuristic seconds per tensor operation. Changing a value changes seeded results."""

    per_call: float = 8e-6
    per_element: float = 6e-10
    per_multiply_add: float = 4e-11


OPERATION_COSTS = OperationCosts()


@dataclass(frozen=True)
class EvaluationCost:
    """The estimated seconds of one evaluation of an energy: `per_call + rows * per_row`."""

    per_call: float
    per_row: float

    def estimate_gradient_cost(self, row_count: int) -> float:
        """Estimate the seconds of a forward and backward pass over `row_count` rows."""
        return 3 * (self.per_call + 4 * OPERATION_COSTS.per_call + row_count * self.per_row)


class _OperationCounter(TorchFunctionMode):
    """Accumulates the cost of the torch operations on a batch of `PROBE_ROW_COUNT` rows."""

    def __init__(self) -> None:
        super().__init__()
        self.call_cost = 0.0
        self.batch_cost = 0.0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, Tensor):
            return result
        self.call_cost += OPERATION_COSTS.per_call
        has_batch_axis = result.dim() > 0 and len(result) == PROBE_ROW_COUNT
        if not has_batch_axis:
            return result
        self.batch_cost += OPERATION_COSTS.per_element * result.numel()
        if getattr(func, "__name__", "") in _MATRIX_PRODUCT_NAMES and len(args) > 1:
            # Each weight is used once per output position, which excludes the channel axis.
            position_count = result.numel() / result.shape[min(1, result.dim() - 1)]
            self.batch_cost += OPERATION_COSTS.per_multiply_add * position_count * args[1].numel()
        return result


def measure_cost(
    energy: EnergyFunction, fixed_values: Tensor, free_values: Tensor | float = 1.0
) -> EvaluationCost:
    """Count the operations of `energy` at `fixed_values`, with `free_values` in place of NaN."""
    is_free = fixed_values.isnan()
    states = torch.stack([torch.where(is_free, free_values, fixed_values)] * PROBE_ROW_COUNT)
    with torch.no_grad(), _OperationCounter() as counter:
        energy(states)
    sampler_overhead = 4 * OPERATION_COSTS.per_element * (int(is_free.sum()) + 4)
    row_cost = counter.batch_cost / PROBE_ROW_COUNT + sampler_overhead
    return EvaluationCost(counter.call_cost, row_cost)
