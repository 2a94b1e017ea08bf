"""Flip deltas of a dense spin polynomial from bit masks, 32 terms of equal magnitude per word."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from conca.kernels.jit import inline
from conca.kernels.simd import Vector, convert, load, reinterpret, splat, store

WORD_BITS = 32
#: The word count and the variable count are padded to multiples of this.
VECTOR_WIDTH = 8


class PackedTerms(NamedTuple):
    """Each variable's terms as the bits of the words from `indptr[i]` to `indptr[i + 1]`."""

    indptr: np.ndarray  # int64
    #: Four times the absolute weight of the terms in each word.
    word_weights: np.ndarray  # float64
    #: Shape (words, variables): the terms of a word that contain a variable.
    member_masks: np.ndarray  # uint32
    #: The transpose of `member_masks`, contiguous.
    sign_masks: np.ndarray  # uint32
    #: Shape (variables, variables): the change of the deltas from a flip if no term is negative.
    max_changes: np.ndarray  # float64
    #: The terms whose current value is negative. This is the only mutable array.
    negative_bits: np.ndarray  # uint32


@intrinsic
def _count_bits(typing_context: Any, vector: Vector) -> tuple[Any, Any]:
    """The number of set bits in each lane."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        prototype = ir.FunctionType(values[0].type, [values[0].type])
        name = f"llvm.ctpop.{vector.suffix}"
        return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), values)

    return vector(vector), emit_code


@inline
def update_packed_deltas(packed: PackedTerms, deltas: np.ndarray, variable: int) -> None:
    """Update `deltas` and `packed.negative_bits` for a flip of `variable`."""
    indptr, word_weights, member_masks, sign_masks, max_changes, negative_bits = packed
    padded_count = member_masks.shape[1]
    for start in range(0, padded_count, VECTOR_WIDTH):
        negative_sums = splat(0, np.float64, VECTOR_WIDTH)
        for word in range(np.uint64(indptr[variable]), np.uint64(indptr[variable + 1])):
            members = load(member_masks[word], start, VECTOR_WIDTH)
            counts = reinterpret(_count_bits(members & negative_bits[word]), np.int32)
            negative_sums += convert(counts, np.float64) * word_weights[word]
        changes = load(max_changes[variable], start, VECTOR_WIDTH) - 2 * negative_sums
        store(deltas, start, load(deltas, start, VECTOR_WIDTH) + changes)
    for start in range(0, negative_bits.size, VECTOR_WIDTH):
        flipped_terms = load(sign_masks[variable], start, VECTOR_WIDTH)
        store(negative_bits, start, load(negative_bits, start, VECTOR_WIDTH) ^ flipped_terms)
