"""SIMD intrinsics that rearrange lanes, and the vector square root.

As in `simd`, each function runs at compile time. It receives Numba types and returns a signature
and a function that emits LLVM instructions.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from conca.kernels.simd import Vector

#: Side length of the square tile that `transpose_tile` holds in registers.
TILE_SIDE = 8

_INDEX_TYPE = ir.IntType(32)
_FLOATS_PER_REGISTER = 8

type _Definition = tuple[Signature, Callable[..., ir.Value | None]]


@intrinsic
def sqrt(typing_context: Context, vector: Vector) -> _Definition:
    """Compute the square root of each lane."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence
    ) -> ir.Value:
        prototype = ir.FunctionType(arguments[0].type, [arguments[0].type])
        name = f"llvm.sqrt.{vector.suffix}"
        function = cgutils.get_or_insert_function(builder.module, prototype, name)
        return builder.call(function, arguments)

    return vector(vector), emit_code


@intrinsic
def permute_lanes(typing_context: Context, vector: Vector, indices: Vector) -> _Definition:
    """Return `vector[indices]`, which LLVM lowers to one permutation where the CPU has one."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence
    ) -> ir.Value:
        source, source_lanes = arguments
        result = source
        for lane in map(_INDEX_TYPE, range(vector.lanes)):
            element = builder.extract_element(source, builder.extract_element(source_lanes, lane))
            result = builder.insert_element(result, element, lane)
        return result

    return vector(vector, indices), emit_code


@intrinsic
def interleave_blocks(typing_context: Context, first: Vector, second: Vector) -> _Definition:
    """Alternate 8-lane blocks of `first` and `second`. This is free with 256-bit registers."""
    lane_count = first.lanes
    shuffle_mask = [
        block_start + operand_offset + lane
        for block_start in range(0, lane_count, _FLOATS_PER_REGISTER)
        for operand_offset in (0, lane_count)
        for lane in range(_FLOATS_PER_REGISTER)
    ]

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence
    ) -> ir.Value:
        mask = ir.VectorType(_INDEX_TYPE, 2 * lane_count)(shuffle_mask)
        return builder.shuffle_vector(*arguments, mask)

    return Vector(first.dtype, 2 * lane_count)(first, second), emit_code


def _emit_register_transpose(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    """Transpose `TILE_SIDE` row vectors, swapping one bit of the row and column index per round."""
    mask_type = ir.VectorType(_INDEX_TYPE, TILE_SIDE)
    indices = range(TILE_SIDE)
    for bit in 1, 2, 4:
        low_mask = [TILE_SIDE + lane - bit if lane & bit else lane for lane in indices]
        high_mask = [TILE_SIDE + lane if lane & bit else lane + bit for lane in indices]
        rows = [
            builder.shuffle_vector(
                rows[row & ~bit], rows[row | bit], mask_type(high_mask if row & bit else low_mask)
            )
            for row in indices
        ]
    return rows


@intrinsic
def transpose_tile(
    typing_context: Context,
    source: types.Array,
    source_corner: types.UniTuple,
    target: types.Array,
    target_corner: types.UniTuple,
) -> _Definition:
    """Transpose an 8 × 8 float32 tile of `source` into `target`. Corners are (row, column)."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence
    ) -> None:
        def emit_row_pointer(array_index: int, row_offset: int) -> ir.Value:
            array_type = signature.args[array_index]
            row, column = cgutils.unpack_tuple(builder, arguments[array_index + 1])
            array = context.make_array(array_type)(context, builder, arguments[array_index])
            position = [builder.add(row, row.type(row_offset)), column]
            pointer = cgutils.get_item_pointer(context, builder, array_type, array, position)
            return builder.bitcast(pointer, ir.VectorType(ir.FloatType(), TILE_SIDE).as_pointer())

        rows = [builder.load(emit_row_pointer(0, offset), align=1) for offset in range(TILE_SIDE)]
        for offset, transposed_row in enumerate(_emit_register_transpose(builder, rows)):
            builder.store(transposed_row, emit_row_pointer(2, offset), align=1)

    return types.none(source, source_corner, target, target_corner), emit_code
