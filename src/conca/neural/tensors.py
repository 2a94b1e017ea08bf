"""Tensor helpers: conversion, devices, random draws from explicit generators, and gradients."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

#: Maps a batch of states to one energy per state.
EnergyFunction = Callable[[Tensor], Tensor]

#: Maximum number of tensor elements per batch outside training, which bounds peak memory.
EVALUATION_CHUNK_SIZE = 2**17

#: Lower bound on a log ratio before `exp`, which is slow on arguments that underflow.
MIN_LOG_RATIO = -50


class NonNumericInputError(ValueError, TypeError):
    """Non-numeric input, for which conca raises `ValueError` and scikit-learn `TypeError`."""


class EnergyAndGradient(NamedTuple):
    """The energy of each state, and its gradient with the shape of the states."""

    energies: Tensor
    gradient: Tensor


def as_tensor(name: str, values: Any) -> Tensor:
    """Convert the argument `name` to a real tensor, preserving the dtype of `values`.

    The result may share memory with `values`, so it must not be modified in place.
    """
    tensor = values if isinstance(values, Tensor) else _convert_array_like(name, values)
    if tensor.is_complex():
        # scikit-learn's estimator checks require the first four words.
        raise ValueError(
            f"Complex data not supported: {name} has dtype {tensor.dtype}; "
            "split it into real and imaginary parts"
        )
    return tensor


def _convert_array_like(name: str, values: Any) -> Tensor:
    try:
        array = np.asarray(values)
        if array.dtype == object and hasattr(values, "to_numpy"):
            # Nullable pandas dtypes contain pd.NA, which NumPy cannot cast to float.
            array = values.to_numpy(na_value=np.nan)
        if array.dtype == object:
            array = array.astype(np.float64)
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))
    except (TypeError, ValueError) as error:
        cause = "it is sparse, so call toarray()" if hasattr(values, "toarray") else error
        raise NonNumericInputError(
            f"{name} must be a dense array or tensor of numbers, "
            f"got {type(values).__name__}: {cause}"
        ) from error


def as_array(tensor: Tensor) -> np.ndarray:
    """Convert `tensor` to a NumPy array. bfloat16, which NumPy lacks, becomes float32."""
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    return tensor.numpy()


def ensure_on_device[Module: nn.Module](module: Module, device: torch.device) -> Module:
    """Return `module` if all its tensors are on `device`, and otherwise a copy on `device`."""
    tensors = itertools.chain(module.parameters(), module.buffers())
    if all(tensor.device == device for tensor in tensors):
        return module
    return copy.deepcopy(module).to(device)


@contextlib.contextmanager
def use_eval_mode(module: nn.Module) -> Iterator[None]:
    """Disable dropout and batch statistics, so that the output depends on the input row alone."""
    training_modules = [submodule for submodule in module.modules() if submodule.training]
    try:
        for submodule in training_modules:
            submodule.training = False
        yield
    finally:
        for submodule in training_modules:
            submodule.training = True


def apply_thread_limit() -> None:
    """Apply the `torch.set_num_threads` limit to the calling thread.

    MKL ignores the limit in a new thread until that thread has queried PyTorch for it.
    """
    torch.get_num_threads()


@contextlib.contextmanager
def seed_global_rng(generator: torch.Generator) -> Iterator[None]:
    """Seed the global generators from the initial seed of `generator`, and restore them on exit.

    Layer initialization and dropout accept no explicit generator.
    """
    device = generator.device
    seed = generator.initial_seed() + 1
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            rng_state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(rng_state, accelerator)
        yield


def draw_normal(reference_tensor: Tensor, generator: torch.Generator | None, *shape: int) -> Tensor:
    """Draw standard normal values with the dtype, device and default shape of a reference."""
    return torch.randn(
        shape or reference_tensor.shape,
        generator=generator,
        dtype=reference_tensor.dtype,
        device=reference_tensor.device,
    )


def draw_uniform(
    reference_tensor: Tensor, generator: torch.Generator | None, *shape: int
) -> Tensor:
    """Draw uniform values in [0, 1) with the dtype, device and default shape of a reference."""
    return torch.rand(
        shape or reference_tensor.shape,
        generator=generator,
        dtype=reference_tensor.dtype,
        device=reference_tensor.device,
    )


def reshape_per_row(values: Tensor, rows: Tensor) -> Tensor:
    """Reshape `values`, one per row, to broadcast against `rows`."""
    return values.view(-1, *[1] * (rows.dim() - 1))


def logsumexp_first_axis(log_values: Tensor) -> Tensor:
    """Compute `logsumexp` over axis 0, with the exponents clamped to `MIN_LOG_RATIO`."""
    if len(log_values) == 1:
        return log_values[0]
    maximum = log_values.detach().amax(0)
    return (log_values - maximum).clamp_min(MIN_LOG_RATIO).exp().sum(0).log() + maximum


def compute_energy_and_gradient(
    energy: EnergyFunction, states: Tensor, *, create_graph: bool = False
) -> EnergyAndGradient:
    """Evaluate `energy` and its gradient. With `create_graph`, both are differentiable."""
    with torch.enable_grad():
        if not (create_graph and states.requires_grad):
            states = states.detach().requires_grad_()
        energies = energy(states)
        (gradient,) = torch.autograd.grad(
            energies, states, torch.ones_like(energies), create_graph=create_graph
        )
    return EnergyAndGradient(energies if create_graph else energies.detach(), gradient)
