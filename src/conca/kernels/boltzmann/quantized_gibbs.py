"""Exact sampling of one binary layer given another, from 16-bit integer weights.

Integer sums need half the cache bandwidth of float32 ones. They bound each field, which decides
nearly every draw. The remaining draws add the weights' quantization residuals.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.boltzmann.arrays import LANES
from conca.kernels.jit import inline, kernel
from conca.kernels.random import draw_uniform
from conca.kernels.simd import convert, count_trailing_zeros, load, splat, store, to_bitmask
from conca.kernels.vector_math import absolute, log

#: Both layers are padded to a multiple of this many units.
STRIP_WIDTH = 64
#: Residuals are integers in units of a quantization step divided by this.
RESIDUAL_RESOLUTION = 2**15


class QuantizedLayer(NamedTuple):
    """The weights into a layer: `steps * (integer + residual / RESIDUAL_RESOLUTION)`."""

    #: int16 (strip_count, input_count, STRIP_WIDTH). No partial sum over the inputs overflows.
    strips: np.ndarray
    residuals: np.ndarray  # int16 (unit_count, input_count)
    steps: np.ndarray  # float32, one per unit
    bias: np.ndarray  # float32; -inf for the padding units


class LayerScratch(NamedTuple):
    """The active inputs of each row, and the values of one strip."""

    indices: np.ndarray  # uint32, all rows consecutively, with capacity for every input
    starts: np.ndarray  # int64 offset of each row in `indices`, followed by the total
    sums: np.ndarray  # int16 (STRIP_WIDTH,)
    margins: np.ndarray  # float32 (LANES,)


@inline
def _find_active_inputs(inputs: np.ndarray, scratch: LayerScratch) -> None:
    count = np.uint64(0)
    scratch.starts[0] = 0
    for row in range(len(inputs)):
        for start in range(0, inputs.shape[1], STRIP_WIDTH):
            bits = to_bitmask(load(inputs[row], start, STRIP_WIDTH) != 0)
            while bits:
                scratch.indices[count] = start + count_trailing_zeros(bits)
                count += np.uint64(1)
                bits &= bits - 1
        scratch.starts[row + 1] = count


@kernel
def sample_layer(
    out: np.ndarray,
    inputs: np.ndarray,
    layer: QuantizedLayer,
    scratch: LayerScratch,
    stream: np.ndarray,
) -> None:
    """Sample each row of `out` given the same row of `inputs`. Both are padded uint8 masks."""
    _find_active_inputs(inputs, scratch)
    # The strip loop is outermost, so that one strip stays in cache for all rows.
    for strip_index in range(len(layer.strips)):
        strip = layer.strips[strip_index]
        for row in range(len(inputs)):
            indices = scratch.indices[scratch.starts[row] :]
            count = scratch.starts[row + 1] - scratch.starts[row]
            sums = splat(0, np.int16, STRIP_WIDTH)
            for entry in range(count):
                sums += load(strip, indices[np.uint64(entry)] * STRIP_WIDTH, STRIP_WIDTH)
            store(scratch.sums, 0, sums)
            for offset in range(0, STRIP_WIDTH, LANES):
                first_unit = strip_index * STRIP_WIDTH + offset
                steps = load(layer.steps, first_unit, LANES)
                fields = convert(load(scratch.sums, offset, LANES), np.float32) * steps
                draws = draw_uniform(stream)
                margins = fields + load(layer.bias, first_unit, LANES) - log(draws / (1 - draws))
                store(out[row], first_unit, convert(margins > 0, np.uint8))
                undecided_lanes = to_bitmask(absolute(margins) < steps * (count / 2))
                store(scratch.margins, 0, margins)
                while undecided_lanes:
                    lane = count_trailing_zeros(undecided_lanes)
                    unit = first_unit + lane
                    residuals = layer.residuals[unit]
                    residual_sum = 0
                    for entry in range(count):
                        residual_sum += residuals[indices[np.uint64(entry)]]
                    correction = layer.steps[unit] * residual_sum / RESIDUAL_RESOLUTION
                    out[row, unit] = scratch.margins[lane] + correction > 0
                    undecided_lanes &= undecided_lanes - 1
