"""A fake GPU: it computes on the CPU, but rejects operations that mix host and device tensors."""

import contextlib
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("cpu:1")
_TRANSFER_FUNCTIONS = {"copy_", "_foreach_copy_", "_has_compatible_shallow_copy_type", "__set__"}
_SHAPE_ONLY_FUNCTIONS = {"view_as", "expand_as", "reshape_as"}
_HOST_ONLY_FUNCTIONS = {"numpy", "__array__"}


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._is_on_device = torch.device(device) == DEVICE

    @property
    def device(self):
        return DEVICE if self._is_on_device else torch.device("cpu")


def _find_tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in _find_tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def _is_on_device(tensor):
    return hasattr(tensor.untyped_storage(), "is_on_device")


def _mark_as_on_device(value):
    for tensor in _find_tensors(value):
        tensor.untyped_storage().is_on_device = True
    return value


def _targets_device(values):
    """Return whether the first device or tensor in `values` is on `DEVICE`; None without one."""
    for value in values:
        if isinstance(value, torch.device | str):
            return torch.device(value) == DEVICE
        if isinstance(value, torch.Tensor):
            return _is_on_device(value)
    return None


class _DeviceCheckMode(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = func.__name__
        if name == "__get__":
            value = func(*args)
            attribute = func.__self__.__name__
            if attribute in ("device", "grad") and _is_on_device(args[0]):
                return DEVICE if attribute == "device" else _mark_as_on_device(value)
            return value
        if name == "_parse_to" and _targets_device(args):  # as in module.to(tensor)
            return DEVICE, *func(*args, **kwargs)[1:]
        if name in _TRANSFER_FUNCTIONS or name == "_parse_to":
            return func(*args, **kwargs)
        is_result_on_device = _targets_device(
            [kwargs.get("device"), *(args[1:] if name == "to" else ())]
        )
        is_result_on_device = False if name == "cpu" else is_result_on_device
        inputs = _find_tensors([*args, *kwargs.values()])
        if name in ("to", "cpu", "new_tensor", *_SHAPE_ONLY_FUNCTIONS):
            inputs = inputs[:1]
        elif name in ("__getitem__", "__setitem__") and _is_on_device(args[0]):
            inputs = _find_tensors([args[0], *args[2:]])  # indices may stay on the host
        has_device_input = any(map(_is_on_device, inputs))
        if has_device_input and (
            name in _HOST_ONLY_FUNCTIONS or any(t.dim() and not _is_on_device(t) for t in inputs)
        ):
            raise RuntimeError(f"{name} mixes the device with the host")
        is_result_on_device = (
            has_device_input if is_result_on_device is None else is_result_on_device
        )
        if (
            kwargs.get("generator") is not None
            and (kwargs["generator"].device == DEVICE) != is_result_on_device
        ):
            raise RuntimeError(f"{name} has a generator from another device")
        result = func(*args, **kwargs)
        if is_result_on_device != has_device_input and inputs:
            result = result.clone()
        return _mark_as_on_device(result) if is_result_on_device else result


@contextlib.contextmanager
def use_fake_gpu():
    """Yield `DEVICE`, which is separate from the host within the block."""
    with mock.patch("torch.Generator", Generator), _DeviceCheckMode():
        yield DEVICE


def use_any_gpu():
    """Return a context that yields a CUDA device if one is available, and else the fake GPU."""
    has_cuda = torch.cuda.is_available()
    return contextlib.nullcontext(torch.device("cuda", 0)) if has_cuda else use_fake_gpu()
