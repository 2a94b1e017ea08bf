"""Collective operations under `torchrun`. Outside it, this process is rank 0 of 1."""

import atexit
import os
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, distributed, nn

#: Maps the completed fraction of training to the loss on a new batch.
type Objective = Callable[[float], Tensor]


def get_world_size() -> int:
    """Return the number of ranks."""
    is_initialized = distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if is_initialized else 1


def get_rank() -> int:
    """Return the index of this process among the ranks."""
    return distributed.get_rank() if get_world_size() > 1 else 0


def initialize_process_group() -> None:
    """Create the default process group under `torchrun`, unless the script has done so."""
    is_launched = distributed.is_available() and distributed.is_torchelastic_launched()
    if is_launched and int(os.environ["WORLD_SIZE"]) > 1 and not distributed.is_initialized():
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
        atexit.register(_destroy_process_group)


def _destroy_process_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def select_rank_device(device: torch.device) -> torch.device:
    """Return `device`. Among several ranks, plain "cuda" selects the GPU of the local rank."""
    if get_world_size() > 1 and device.type == "cuda":
        if device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    return device


def gather_values[Value](value: Value) -> list[Value]:
    """Return the `value` of every rank, ordered by rank."""
    values = [value] * get_world_size()
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def broadcast_value[Value](value: Value) -> Value:
    """Return the `value` of rank 0."""
    values = [value]
    if get_world_size() > 1:
        distributed.broadcast_object_list(values)
    return values[0]


def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    """Overwrite `tensors` in place with those of rank 0."""
    if get_world_size() == 1:
        return
    for tensor in tensors:
        buffer = tensor.detach().contiguous()
        distributed.broadcast(buffer, 0)
        tensor.data.copy_(buffer)


def average_over_ranks(values: Tensor) -> Tensor:
    """Return the detached mean of `values` over the ranks, which is equal on all of them."""
    if get_world_size() == 1:
        return values.detach()
    total = values.detach().clone()
    distributed.all_reduce(total)
    return total / get_world_size()


class _ObjectiveModule(nn.Module):
    """An objective as the module that `DistributedDataParallel` requires."""

    def __init__(self, weights: list[nn.Parameter], objective: Objective) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)
        self.objective = objective

    def forward(self, fraction: float) -> Tensor:
        # A newly allocated gradient can have other strides than its weight, which DDP warns about.
        for weight in self.weights:
            weight.grad = torch.zeros_like(weight)
        # DDP waits for every gradient, and score matching gives none to the output bias.
        return self.objective(fraction) + 0 * sum(weight.sum() for weight in self.weights)


def distribute_objective(weights: list[nn.Parameter], objective: Objective) -> Objective:
    """Wrap `objective` so that `backward` averages the gradients of `weights` over the ranks."""
    if get_world_size() == 1:
        return objective
    return nn.parallel.DistributedDataParallel(_ObjectiveModule(weights, objective))
