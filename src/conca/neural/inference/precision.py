"""Evaluation in float64 of an energy that was written for float32."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from conca.neural.tensors import EnergyFunction

_IN_PLACE_OPERATORS = frozenset(
    {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__ipow__"}
)

_is_float64_forced = ContextVar("is_float64_forced", default=False)


def is_float64_forced() -> bool:
    """Return whether a `Float64Energy` is running. Compiled code would escape its conversions."""
    return _is_float64_forced.get()


def _promote_value(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.double() if value.dtype == torch.float32 else value
    if type(value) in (list, tuple):
        return type(value)(map(_promote_value, value))
    return torch.float64 if value is torch.float32 else value


class _Float64Mode(TorchFunctionMode):
    """Converts the float32 arguments and results of each torch operation to float64."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            return func(*args)
        options = {key: _promote_value(value) for key, value in (kwargs or {}).items()}
        if name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__")):
            # Writing to a converted copy would lose the update.
            return func(*args[:1], *_promote_value(args[1:]), **options)
        if name == "float":
            return args[0].double()
        return _promote_value(func(*_promote_value(args), **options))


class Float64Energy:
    """`energy` with every operation in float64, even on the float32 tensors that it captures."""

    def __init__(self, energy: EnergyFunction) -> None:
        self._energy = energy

    def __call__(self, states: Tensor) -> Tensor:
        with _is_float64_forced.set(True), _Float64Mode():
            return self._energy(states)
