"""Arrays aligned for SIMD loads and stores."""

import math

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE_BYTES = 64
# Up to this many elements, querying the address costs more than misalignment does.
_MAX_UNALIGNED_SIZE = 200


def allocate_aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector spans two lines."""
    size = math.prod(shape)
    if size <= _MAX_UNALIGNED_SIZE:
        return np.zeros(shape, dtype)
    buffer = np.zeros(size + _CACHE_LINE_BYTES, dtype)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + size].reshape(shape)
