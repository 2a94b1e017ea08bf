"""One Gibbs step from given 0/1 rows, for a binary RBM without couplings."""

import numpy as np

from conca.boltzmann.matrices import map_row_chunks
from conca.boltzmann.parameters import RBMParameters
from conca.kernels.aligned_arrays import allocate_aligned_zeros
from conca.kernels.boltzmann.arrays import LANES
from conca.kernels.boltzmann.quantized_gibbs import (
    RESIDUAL_RESOLUTION,
    STRIP_WIDTH,
    LayerScratch,
    QuantizedLayer,
    sample_layer,
)
from conca.kernels.random import create_random_stream

_MAX_INTEGER_SUM = np.iinfo(np.int16).max


class BinaryStepSampler:
    """The quantized weights of `parameters` in both directions."""

    def __init__(self, parameters: RBMParameters) -> None:
        self._hidden_layer = _quantize_layer(parameters.weights, parameters.hidden_bias)
        self._visible_layer = _quantize_layer(parameters.weights.T, parameters.visible_bias)

    def run_step(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the boolean states one Gibbs step after the boolean `rows`."""
        stream = create_random_stream(rng)
        visible_count = rows.shape[1]
        visible_width = len(self._visible_layer.bias)
        hidden_width = len(self._hidden_layer.bias)

        def step_chunk(chunk: np.ndarray) -> np.ndarray:
            visible = np.zeros((len(chunk), visible_width), np.uint8)
            visible[:, :visible_count] = chunk.view(np.uint8)
            hidden = np.empty((len(chunk), hidden_width), np.uint8)
            scratch = LayerScratch(
                indices=np.empty(len(chunk) * max(visible_width, hidden_width), np.uint32),
                starts=np.empty(len(chunk) + 1, np.int64),
                sums=np.empty(STRIP_WIDTH, np.int16),
                margins=np.empty(LANES, np.float32),
            )
            sample_layer(hidden, visible, self._hidden_layer, scratch, stream)
            sample_layer(visible, hidden, self._visible_layer, scratch, stream)
            return visible[:, :visible_count].view(bool)

        return map_row_chunks(step_chunk, rows, visible_width + hidden_width)


def _quantize_layer(weights: np.ndarray, bias: np.ndarray) -> QuantizedLayer:
    """Quantize `weights` of shape (input_count, unit_count), with one step size per unit."""
    input_count, unit_count = weights.shape
    padding_count = -unit_count % STRIP_WIDTH
    padded = np.pad(weights, [(0, 0), (0, padding_count)])
    max_sums = np.maximum(padded.clip(min=0).sum(axis=0), -padded.clip(max=0).sum(axis=0))
    # Rounding adds at most half a step to each weight, and at most doubles it.
    level_count = max(_MAX_INTEGER_SUM - input_count // 2, _MAX_INTEGER_SUM // 2) - 1
    steps = np.maximum(max_sums / level_count, 1e-20).astype(np.float32)
    scaled = padded / steps
    integers = np.rint(scaled)
    residuals = np.rint((scaled - integers) * RESIDUAL_RESOLUTION)
    blocks = integers.reshape(input_count, -1, STRIP_WIDTH).swapaxes(0, 1)
    strips = allocate_aligned_zeros(*blocks.shape, dtype=np.int16)
    strips[...] = blocks
    return QuantizedLayer(
        strips=strips,
        residuals=np.ascontiguousarray(residuals.T, np.int16),
        steps=steps,
        bias=np.pad(bias, (0, padding_count), constant_values=-np.inf).astype(np.float32),
    )
