"""Hopfield layers with learned queries or learned memories.

The attribute names of the layers are keys in users' state dicts, and must not change.
"""

from typing import Unpack

import torch
from torch import Tensor, nn

from conca.neural.networks.hopfield_association import AssociationOptions, HopfieldAssociation
from conca.utils.validation import check_integer


class HopfieldPooling(nn.Module):
    """A layer that pools a bag of items into what learned queries retrieve from it.

    Parameters
    ----------
    dim : int
        Size of an item.
    n_queries : int, default 1
        Number of learned queries.
    **options
        The options of `HopfieldAssociation`, except for `memory_dim` and `value_dim`.

    References
    ----------
    Ramsauer et al. (2021), "Hopfield Networks is All You Need".
    """

    def __init__(self, dim: int, n_queries: int = 1, **options: Unpack[AssociationOptions]) -> None:
        super().__init__()
        self.association = HopfieldAssociation(dim, **options)
        self.queries = nn.Parameter(torch.randn(check_integer("n_queries", n_queries), dim))

    def forward(self, bags: Tensor, *, mask: Tensor | None = None) -> Tensor:
        """Return the pooled features of each bag.

        Parameters
        ----------
        bags : Tensor of shape (..., m, dim)
        mask : boolean Tensor of shape (..., m), optional
            True for the items that are present.

        Returns
        -------
        Tensor of shape (..., n_queries * output_dim)
        """
        return self.association(self.queries, bags, mask=mask).flatten(-2)

    def get_association_matrix(self, bags: Tensor, *, mask: Tensor | None = None) -> Tensor:
        """Return the weight of each item for each query.

        Parameters
        ----------
        bags, mask
            As in `forward`.

        Returns
        -------
        Tensor of shape (..., heads, n_queries, m)
        """
        return self.association.get_association_matrix(self.queries, bags, mask=mask)

    def energy(self, bags: Tensor, *, mask: Tensor | None = None, steps: int = 0) -> Tensor:
        """Return the energy of each query in each bag.

        Parameters
        ----------
        bags, mask
            As in `forward`.
        steps : int, default 0
            Number of updates before the energy is evaluated.

        Returns
        -------
        Tensor of shape (..., n_queries)
        """
        return self.association.energy(self.queries, bags, mask=mask, steps=steps)


def _flatten_mask(mask: Tensor | None, inputs: Tensor) -> Tensor | None:
    """Broadcast the batch axes of `mask`, if it has any, to those of `inputs`, and merge them."""
    if mask is None or mask.ndim <= 1:
        return mask
    batch_shape = inputs.shape[:-1]
    try:
        return mask.expand(*batch_shape, -1).flatten(0, -2)
    except RuntimeError:
        raise ValueError(
            f"mask has shape {tuple(mask.shape)}, whose leading axes do not broadcast to the "
            f"batch shape {tuple(batch_shape)} of inputs"
        ) from None


class HopfieldLookup(nn.Module):
    """A layer in which inputs retrieve from learned memories and their learned values.

    Parameters
    ----------
    dim : int
        Size of an input and a memory.
    n_memories : int
        Number of learned memories.
    value_dim : int, optional
        Size of a learned value. The default is `dim`.
    **options
        The options of `HopfieldAssociation`, except for `memory_dim` and `value_dim`.

    References
    ----------
    Ramsauer et al. (2021), "Hopfield Networks is All You Need".
    """

    def __init__(
        self,
        dim: int,
        n_memories: int,
        *,
        value_dim: int | None = None,
        **options: Unpack[AssociationOptions],
    ) -> None:
        super().__init__()
        self.association = HopfieldAssociation(dim, value_dim=value_dim, **options)
        self.memories = nn.Parameter(torch.randn(check_integer("n_memories", n_memories), dim))
        if self.association.value_dim == dim:
            self.values = nn.Parameter(self.memories.detach().clone())
        else:
            self.values = nn.Parameter(torch.randn(n_memories, self.association.value_dim))

    def forward(self, inputs: Tensor, *, mask: Tensor | None = None) -> Tensor:
        """Return what each input retrieves.

        Parameters
        ----------
        inputs : Tensor of shape (..., dim)
        mask : boolean Tensor of shape (n_memories,) or (..., n_memories), optional
            True for the memories that may be used. Its leading axes broadcast to those of `inputs`.

        Returns
        -------
        Tensor of shape (..., output_dim)
        """
        queries = inputs.reshape(-1, inputs.shape[-1])
        retrieved = self.association(
            queries, self.memories, self.values, mask=_flatten_mask(mask, inputs)
        )
        return retrieved.reshape(*inputs.shape[:-1], retrieved.shape[-1])

    def get_association_matrix(self, inputs: Tensor, *, mask: Tensor | None = None) -> Tensor:
        """Return the weight of each memory for each input.

        Parameters
        ----------
        inputs, mask
            As in `forward`.

        Returns
        -------
        Tensor of shape (..., heads, n_memories)
        """
        queries = inputs.reshape(-1, inputs.shape[-1])
        weights = self.association.get_association_matrix(
            queries, self.memories, mask=_flatten_mask(mask, inputs)
        ).transpose(0, 1)
        return weights.reshape(*inputs.shape[:-1], *weights.shape[1:])

    def energy(self, inputs: Tensor, *, mask: Tensor | None = None, steps: int = 0) -> Tensor:
        """Return the energy of each input.

        Parameters
        ----------
        inputs, mask
            As in `forward`.
        steps : int, default 0
            Number of updates before the energy is evaluated.

        Returns
        -------
        Tensor of shape (...)
        """
        queries = inputs.reshape(-1, inputs.shape[-1])
        energies = self.association.energy(
            queries, self.memories, mask=_flatten_mask(mask, inputs), steps=steps
        )
        return energies.reshape(inputs.shape[:-1])
