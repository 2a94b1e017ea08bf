"""Chromatic Gibbs sweeps and simulated bifurcation in torch.

Spins are ±1, with shape (nodes, replicas). Nodes of one color share no edge, so a color class is
updated in parallel, with local fields from one matrix product.
"""

import itertools
import warnings
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

_MIN_DENSE_FRACTION = 0.1  # fraction of nonzero entries above which a dense product is faster
_MIN_PROBABILITY = 2.0**-25  # a float32 draw can be exactly 0, whose logit is infinite
_TIME_STEP = 1.25  # of simulated bifurcation, as in Goto et al. (2021)


class _ColorClass(NamedTuple):
    nodes: slice
    coupling_rows: torch.Tensor


def _to_tensor(matrix: sparse.csr_array, device: torch.device, *, dense: bool) -> torch.Tensor:
    if dense:
        return torch.from_numpy(matrix.toarray()).to(device)
    # torch warns that its CSR support is in beta.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        tensor = torch.sparse_csr_tensor(
            torch.from_numpy(matrix.indptr),
            torch.from_numpy(matrix.indices),
            torch.from_numpy(matrix.data),
            matrix.shape,
            check_invariants=False,
        )
        return tensor.to(device)


class TorchCouplings:
    """A symmetric coupling matrix on a torch device.

    The nodes of `matrix` are sorted by color, with `color_sizes[c]` nodes of color c.
    """

    def __init__(
        self, matrix: sparse.csr_array, color_sizes: np.ndarray, device: torch.device
    ) -> None:
        self.is_dense = matrix.nnz > _MIN_DENSE_FRACTION * matrix.shape[0] ** 2
        self.matrix = _to_tensor(matrix, device, dense=self.is_dense)
        self._one = torch.ones((), dtype=self.matrix.dtype, device=device)
        self._color_classes: list[_ColorClass] = []
        for start, end in itertools.pairwise([0, *np.cumsum(color_sizes).tolist()]):
            if self.is_dense:
                coupling_rows = self.matrix[start:end]
            else:
                coupling_rows = _to_tensor(matrix[start:end], device, dense=False)
            self._color_classes.append(_ColorClass(slice(start, end), coupling_rows))

    def draw_uniform(
        self, replica_count: int, generator: torch.Generator, low: float, high: float
    ) -> torch.Tensor:
        """Return uniform draws from [`low`, `high`), shape (nodes, `replica_count`)."""
        draws = self._one.new_empty((self.matrix.shape[0], replica_count))
        return draws.uniform_(low, high, generator=generator)

    def compute_signs(self, values: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
        """Return the signs of `values` as ±1. Unlike `torch.sign`, it never returns 0."""
        return torch.copysign(self._one, values, out=out)

    def run_heat_bath_sweep(
        self, spins: torch.Tensor, generator: torch.Generator, beta: torch.Tensor
    ) -> None:
        """Update `spins` in place by one sweep. `beta` has shape (1,) or (replicas,)."""
        logits = self.draw_uniform(spins.shape[1], generator, 0, 1).logit_(_MIN_PROBABILITY)
        for nodes, coupling_rows in self._color_classes:
            fields = coupling_rows @ spins
            self.compute_signs(logits[nodes].addcmul_(fields, beta, value=-2), out=spins[nodes])

    def compute_energies(self, spins: torch.Tensor) -> np.ndarray:
        """Return the float64 energy of each column of `spins`."""
        return (self.matrix @ spins).mul_(spins).sum(0, dtype=torch.float64).cpu().numpy() / 2

    def run_bifurcation_step(
        self, positions: torch.Tensor, momenta: torch.Tensor, coupling_scale: float, pump: float
    ) -> None:
        """Update `positions` and `momenta` in place by one step of discrete simulated bifurcation.

        `pump` increases from -1 to 0 over a run. The boundaries at ±1 are perfectly inelastic.
        """
        signs = self.compute_signs(positions)
        momenta.addmm_(self.matrix, signs, alpha=-_TIME_STEP * coupling_scale)
        momenta.add_(positions, alpha=_TIME_STEP * pump)
        positions.add_(momenta, alpha=_TIME_STEP)
        # A mask product avoids the host synchronization of boolean indexing.
        momenta.mul_(positions.abs().le_(1))
        positions.clamp_(-1, 1)
