"""Vectorized heat-bath chains on dense couplings, in the layout of `conca.kernels.potts.dense`."""

import math

import numpy as np

from conca.kernels.aligned_arrays import allocate_aligned_zeros
from conca.kernels.categorical import allocate_uniforms
from conca.kernels.potts.dense import LANES, run_dense_sweeps
from conca.kernels.random import create_random_stream
from conca.potts.coefficients import STATE_DTYPE
from conca.potts.costs import COSTS


def count_blocks(state_count: int) -> int:
    """Return the number of vectors that hold one value per state."""
    return math.ceil(state_count / LANES)


class DenseLayout:
    """The float32 fields and couplings of each variable, initially zero."""

    def __init__(self, variable_count: int, state_count: int) -> None:
        self.variable_count = variable_count
        self.state_count = state_count
        block_count = count_blocks(state_count)
        unit_count = variable_count * state_count
        self.slabs = allocate_aligned_zeros(variable_count, block_count, unit_count * LANES)
        self.fields = allocate_aligned_zeros(variable_count, block_count * LANES)
        #: The cost of one sweep of one chain.
        self.sweep_cost = (
            COSTS.dense_per_unit * unit_count
            + COSTS.dense_per_vector * variable_count**2 * block_count
        )

    def set_variable(self, variable: int, fields: np.ndarray, couplings: np.ndarray) -> None:
        """Store the `fields` of `variable`, and its `couplings` of shape (q, unit_count)."""
        self.fields[variable, : self.state_count] = fields
        for block, slab in enumerate(self.slabs[variable]):
            block_couplings = couplings[block * LANES : (block + 1) * LANES]
            slab.reshape(-1, LANES)[:, : len(block_couplings)] = block_couplings.T


class DenseChainBatch:
    """Chains that start at the rows of `states`, and sweep under any layout of their shape."""

    def __init__(self, states: np.ndarray, state_count: int, rng: np.random.Generator) -> None:
        self.chain_count, variable_count = states.shape
        tile_count = math.ceil(self.chain_count / LANES)
        self._first_units = np.arange(variable_count, dtype=np.uint32) * state_count
        units = np.resize(states, (tile_count, LANES, variable_count)) + self._first_units
        offsets = np.ascontiguousarray(LANES * units.swapaxes(1, 2), np.uint32)
        self._slots = offsets.reshape(-1, LANES)
        self._tile_starts = np.arange(tile_count + 1) * variable_count
        self._stream = create_random_stream(rng)

    @property
    def states(self) -> np.ndarray:
        """A copy of the current states, one per row."""
        tile_count = len(self._tile_starts) - 1
        offsets = self._slots.reshape(tile_count, -1, LANES).swapaxes(1, 2)
        units = offsets.reshape(tile_count * LANES, -1)[: self.chain_count] // LANES
        return (units - self._first_units).astype(STATE_DTYPE, order="C")

    def run_sweeps(self, layout: DenseLayout, betas: np.ndarray) -> None:
        """Run one sweep per row of `betas`, as in `Chains.advance`."""
        tile_count = len(self._tile_starts) - 1
        lane_betas = np.zeros((len(betas), tile_count * LANES), np.float32)
        lane_betas[:, : self.chain_count] = betas
        run_dense_sweeps(
            layout.slabs,
            layout.fields,
            layout.state_count,
            self._slots,
            self._tile_starts,
            lane_betas,
            self._stream,
            allocate_uniforms(tile_count * LANES),
            allocate_aligned_zeros(LANES, LANES),
            allocate_aligned_zeros(tile_count, layout.fields.shape[1], LANES),
        )
