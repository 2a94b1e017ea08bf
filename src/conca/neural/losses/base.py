"""The base class of the losses."""

from typing import Any

import torch
from torch import Tensor, nn

from conca.neural.tensors import EnergyFunction


class Loss(nn.Module):
    """A training objective, called as `loss(energy, batch)` for any batched function `energy`.

    Learned and adapted state is in `parameters()` and `state_dict()`.

    Parameters
    ----------
    generator : torch.Generator, optional
        The source of random numbers. The default is PyTorch's global generator.
    """

    #: Whether a lower value on validation data indicates a better model.
    supports_validation = True

    def __init__(self, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.generator = generator

    def forward(self, energy: EnergyFunction, batch: Tensor) -> Tensor:
        """Compute the loss on a batch.

        Parameters
        ----------
        energy : callable
            Maps a tensor of shape (m, ...) to m energies.
        batch : Tensor of shape (n, ...)
            Floating-point examples, one per row.

        Returns
        -------
        Tensor
            The scalar to minimize.
        """
        _check_batch(batch)

        def compute_row_energies(rows: Tensor) -> Tensor:
            states = rows if batch.dim() == 2 else rows.view(-1, *batch.shape[1:])
            energies = energy(states)
            if energies.numel() != len(rows):
                raise ValueError(
                    f"energy returned shape {tuple(energies.shape)}, expected ({len(rows)},): "
                    "return one number per example"
                )
            return energies if energies.dim() == 1 else energies.reshape(-1)

        return self.of_rows(compute_row_energies, batch.flatten(1).contiguous())

    def of_rows(self, energy: EnergyFunction, rows: Tensor) -> Tensor:
        """Compute the loss on flattened examples.

        Parameters
        ----------
        energy : callable
            Maps a tensor of shape (m, d) to m energies.
        rows : Tensor of shape (n, d)
            The flattened examples.

        Returns
        -------
        Tensor
            The scalar to minimize.
        """
        raise NotImplementedError

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # Buffer shapes depend on the first batch, so they are resized before loading.
        for name in self._buffers:
            if prefix + name in state_dict:
                self._buffers[name] = torch.empty_like(state_dict[prefix + name])
        super()._load_from_state_dict(state_dict, prefix, *args)


def _check_batch(batch: object) -> None:
    if not isinstance(batch, Tensor):
        raise ValueError(f"batch must be a floating-point tensor, got {type(batch).__name__}")
    if not batch.is_floating_point() or batch.dim() < 2:
        raise ValueError(
            f"batch has dtype {batch.dtype} and shape {tuple(batch.shape)}, "
            "expected a floating-point tensor with one row per example"
        )
