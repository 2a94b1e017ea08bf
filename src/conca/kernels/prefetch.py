"""Software prefetching, for memory that a kernel will soon read in random order."""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import Signature
from numba.extending import intrinsic
lazy from numba.core.base import BaseContext
lazy from numba.core.typing import Context as TypingContext

from conca.kernels.jit import inline
from conca.kernels.simd import Overload, Values

_CACHE_LINE_BYTES = 64


@intrinsic
def _prefetch_entry(
    typing_context: TypingContext, array: types.Array, index: types.Integer
) -> Overload:
    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        pointer = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        # LLVM's flags for a read, with high locality, through the data cache.
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]
        prototype = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(function, [pointer, *flags])

    return types.none(array, index), emit_code


@inline
def prefetch_range(array: np.ndarray, start: int, count: int) -> None:
    """Request `count` entries of `array` from flat index `start`. They may lie beyond its end."""
    for index in range(start, start + count, _CACHE_LINE_BYTES // array.itemsize):
        _prefetch_entry(array, index)
