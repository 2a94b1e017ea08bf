"""The choice between the Numba kernels and their torch implementations."""

lazy import torch

from conca.utils.exceptions import ParameterError

type Device = str | int | torch.device | None


def resolve_device(device: Device) -> torch.device | None:
    """Return a usable torch device, or None for the Numba kernels (None and "cpu").

    "cpu:0" is torch's CPU device, on which the torch implementations run without a GPU.
    """
    if device is None or str(device) == "cpu":
        return None
    try:
        return torch.empty(0, device=device).device
    except ImportError:
        raise ParameterError(
            "device", f"{device!r} requires torch: install conca's neural extra"
        ) from None
    except Exception as error:  # torch raises a different exception type for each missing backend
        reason = str(error).splitlines()[0]
        raise ParameterError("device", f"{device!r} is not available: {reason}") from None
