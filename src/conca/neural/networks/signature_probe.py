"""Trial calls that validate a user's network, and detect how it takes a second input."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from conca.neural.tensors import use_eval_mode

#: The exceptions that torch modules raise for inputs of the wrong shape, dtype or number.
_CALL_ERRORS = (RuntimeError, IndexError, TypeError, ValueError)


def _call_with_both_inputs(net: nn.Module, first: Tensor, second: Tensor) -> Tensor:
    return net(first, second)


def _call_with_first_input(net: nn.Module, first: Tensor, second: Tensor) -> Tensor:
    return net(first)


def _call_with_concatenated_inputs(net: nn.Module, first: Tensor, second: Tensor) -> Tensor:
    return net(torch.cat([first.flatten(1), second.reshape(len(first), -1)], 1))


#: The ways to pass a second input, such as a noise level or a target, by their stored names.
CALL_CONVENTIONS: dict[str, Callable[[nn.Module, Tensor, Tensor], Tensor]] = {
    "argument": _call_with_both_inputs,
    "none": _call_with_first_input,
    "columns": _call_with_concatenated_inputs,
}


class NetworkSignature(NamedTuple):
    """A key of `CALL_CONVENTIONS`, and the number of outputs per row under that convention."""

    call_convention: str
    output_size: int


def _format_shapes(tensors: Collection[Tensor]) -> str:
    return " and ".join(str(tuple(tensor.shape)) for tensor in tensors)


def format_output(output: object) -> str:
    """Return the shape of a tensor, or the type of any other `output`, for an error message."""
    if isinstance(output, Tensor):
        return f"shape {tuple(output.shape)}"
    return f"type {type(output).__name__}"


def _accepts_arguments(net: nn.Module, arguments: Collection[Tensor]) -> bool:
    try:
        inspect.signature(net.forward).bind(*arguments)
    except TypeError:
        return False
    return True


class _FixedLabelNetwork(nn.Module):
    """Calls a network of three arguments with the label 0 for every row."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.net(first, second, first.new_zeros(len(first), dtype=torch.long))


def bind_label(net: nn.Module) -> nn.Module | None:
    """Return `net` as a network of two arguments, or None if it takes no labels as its third."""
    return _FixedLabelNetwork(net) if _accepts_arguments(net, [torch.empty(0)] * 3) else None


def detect_signature(
    net: nn.Module,
    first_shape: tuple[int, ...],
    second_shape: tuple[int, ...],
    output_sizes: Mapping[str, Collection[int]],
    requirement: str,
) -> NetworkSignature:
    """Return the first call convention under which `net` gives a valid output.

    Parameters
    ----------
    net : nn.Module
        The user's network.
    first_shape, second_shape : tuple of int
        Shape of one row of each input.
    output_sizes : mapping
        The conventions to try, in order, each with its valid numbers of outputs per row.
    requirement : str
        Start of the message of the `ValueError` that is raised if every convention fails.
    """
    row_count = 3
    reference_tensor = next(net.parameters(), torch.zeros(()))
    inputs = [
        reference_tensor.new_zeros(row_count, *shape) for shape in (first_shape, second_shape)
    ]
    failures = []
    for convention, valid_sizes in output_sizes.items():
        if convention == "argument" and not _accepts_arguments(net, inputs):
            continue
        try:
            with torch.no_grad(), use_eval_mode(net):
                output = CALL_CONVENTIONS[convention](net, *inputs)
        except _CALL_ERRORS as error:
            failures.append(f"fails: {error}")
            continue
        if isinstance(output, Tensor) and output.numel() / row_count in valid_sizes:
            return NetworkSignature(convention, output.numel() // row_count)
        failures.append(f"returns {format_output(output)}")
    raise ValueError(
        f"{requirement}, but for inputs of shapes {_format_shapes(inputs)} it {failures[0]}"
    )


def detect_output_shape(
    name: str, net: nn.Module, reference_tensor: Tensor, *input_shapes: tuple[int, ...]
) -> tuple[int, ...]:
    """Return the shape of one output row of the network `name`, for rows of `input_shapes`."""
    row_count = 2
    inputs = [reference_tensor.new_zeros(row_count, *shape) for shape in input_shapes]
    try:
        with torch.no_grad(), use_eval_mode(net):
            output = net(*inputs)
    except _CALL_ERRORS as error:
        raise ValueError(
            f"the {name} fails on a batch of shape {_format_shapes(inputs)}: {error}"
        ) from error
    if not isinstance(output, Tensor) or output.dim() < 2 or len(output) != row_count:
        raise ValueError(
            f"the {name} must return a tensor with one row per example, but for a batch of shape "
            f"{_format_shapes(inputs)} it returns {format_output(output)}"
        )
    return tuple(output.shape[1:])
