"""Explicit vectors for Numba, as LLVM vector types that lower to AVX-512, AVX2 or NEON.

A vector has an element type and a number of lanes, both known at compile time. Arithmetic, bitwise
and comparison operators work lane by lane, and a scalar operand is cast to the vector's element
type. Comparisons give masks, which are vectors of booleans. Nothing checks bounds.

Each function here runs while a kernel compiles: it receives Numba types, and returns a signature
and a function that emits the instructions.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model
lazy from numba.core.base import BaseContext
lazy from numba.core.datamodel import DataModelManager
lazy from numba.core.typing import Context as TypingContext

type Values = Sequence[ir.Value]
#: An intrinsic's signature and code generator, or None if the argument types do not match.
type Overload = tuple[Signature, Callable[..., ir.Value | None]] | None

_INDEX = ir.IntType(32)


class Vector(types.Type):
    """The Numba type of `lanes` values of `dtype`, held in registers."""

    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"{dtype}x{lanes}")

    @property
    def kind(self) -> str:
        """LLVM's prefix for this element type: floating, signed or unsigned."""
        if isinstance(self.dtype, types.Float):
            return "f"
        return "s" if getattr(self.dtype, "signed", False) else "u"

    @property
    def suffix(self) -> str:
        """This type's suffix in the names of LLVM's intrinsics."""
        return f"v{self.lanes}{'f' if self.kind == 'f' else 'i'}{self.dtype.bitwidth}"


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _find_vector_type(*operand_types: types.Type) -> Vector:
    return next(operand_type for operand_type in operand_types if isinstance(operand_type, Vector))


def _broadcast_value(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, source: types.Type, vector: Vector
) -> ir.Value:
    if isinstance(source, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, source, vector.dtype)
    first = builder.insert_element(empty, scalar, _INDEX(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INDEX, vector.lanes)(None))


def _broadcast_operands(
    context: BaseContext, builder: ir.IRBuilder, operand_types: Sequence[types.Type], values: Values
) -> list[ir.Value]:
    vector = _find_vector_type(*operand_types)
    pairs = zip(values, operand_types, strict=True)
    return [_broadcast_value(context, builder, value, source, vector) for value, source in pairs]


def _call_llvm_intrinsic(
    builder: ir.IRBuilder, name: str, return_type: ir.Type, arguments: Values, **flags: list[str]
) -> ir.Value:
    prototype = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, prototype, f"llvm.{name}")
    return builder.call(function, arguments, **flags)


def _define_operator(
    symbols: list[Callable[..., object]], emit_code: Callable[..., ir.Value], *, is_comparison: bool
) -> None:
    class Template(AbstractTemplate):
        def generic(
            self, args: Sequence[types.Type], kws: dict[str, types.Type]
        ) -> Signature | None:
            if not any(isinstance(arg, Vector) for arg in args):
                return None
            vector = _find_vector_type(*args)
            if not all(arg == vector or isinstance(arg, types.Number) for arg in args):
                return None
            result = Vector(types.boolean, vector.lanes) if is_comparison else vector
            return result(*args)

    def lower_operator(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        kind = _find_vector_type(*signature.args).kind
        return emit_code(
            builder, kind, *_broadcast_operands(context, builder, signature.args, values)
        )

    for symbol in symbols:
        infer_global(symbol)(type(symbol.__name__, (Template,), {"key": symbol}))
        for pair in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
            lower_builtin(symbol, *pair)(lower_operator)


def _define_arithmetic(name: str, **instructions: str) -> None:
    def emit_code(builder: ir.IRBuilder, kind: str, left: ir.Value, right: ir.Value) -> ir.Value:
        flags = {"flags": ["contract"]} if kind == "f" else {}  # allows fused multiply-add
        return getattr(builder, instructions[kind])(left, right, **flags)

    symbols = [getattr(operator, f"__{prefix}{name}__") for prefix in ("", "i")]
    _define_operator(symbols, emit_code, is_comparison=False)


def _define_comparison(symbol: Callable[..., object], text: str) -> None:
    def emit_code(builder: ir.IRBuilder, kind: str, left: ir.Value, right: ir.Value) -> ir.Value:
        compare = {"f": builder.fcmp_ordered, "s": builder.icmp_signed, "u": builder.icmp_unsigned}
        return compare[kind](text, left, right)

    _define_operator([symbol], emit_code, is_comparison=True)


_define_arithmetic("add", f="fadd", s="add", u="add")
_define_arithmetic("sub", f="fsub", s="sub", u="sub")
_define_arithmetic("mul", f="fmul", s="mul", u="mul")
_define_arithmetic("truediv", f="fdiv")
_define_arithmetic("and", s="and_", u="and_")
_define_arithmetic("or", s="or_", u="or_")
_define_arithmetic("xor", s="xor", u="xor")
_define_arithmetic("lshift", s="shl", u="shl")
_define_arithmetic("rshift", s="ashr", u="lshr")
_define_comparison(operator.lt, "<")
_define_comparison(operator.le, "<=")
_define_comparison(operator.gt, ">")
_define_comparison(operator.ge, ">=")
_define_comparison(operator.eq, "==")
_define_comparison(operator.ne, "!=")


def _get_vector_pointer(
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    values: Values,
    vector: Vector,
) -> ir.Value:
    array, index = signature.args[:2]
    data = context.make_array(array)(context, builder, values[0]).data
    offset = context.cast(builder, values[1], index, types.intp)
    element = builder.gep(data, [offset], inbounds=True)
    return builder.bitcast(element, context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def load(
    typing_context: TypingContext, array: types.Array, index: types.Integer, lanes: types.Integer
) -> Overload:
    """`lanes` elements of a C-contiguous array, from flat index `index`."""
    if array.layout != "C" or not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        return builder.load(
            _get_vector_pointer(context, builder, signature, values, vector), align=1
        )

    return vector(array, index, lanes), emit_code


@intrinsic
def store(
    typing_context: TypingContext, array: types.Array, index: types.Integer, vector: Vector
) -> Overload:
    """Write a vector into a C-contiguous array of its element type, at flat index `index`."""
    if array.layout != "C" or array.dtype != vector.dtype:
        return None

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> None:
        builder.store(
            values[2], _get_vector_pointer(context, builder, signature, values, vector), align=1
        )

    return types.none(array, index, vector), emit_code


@intrinsic(prefer_literal=True)
def splat(
    typing_context: TypingContext, value: types.Number, dtype: types.DTypeSpec, lanes: types.Integer
) -> Overload:
    """`value` in every lane. Here and below, `dtype` is such as `np.float32` or `array.dtype`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(dtype.dtype, lanes.literal_value)

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        return _broadcast_value(context, builder, values[0], signature.args[0], vector)

    return vector(value, dtype, lanes), emit_code


@intrinsic
def convert(typing_context: TypingContext, vector: Vector, dtype: types.DTypeSpec) -> Overload:
    """The same numbers in another type, as by `astype`. A mask becomes zeros and ones."""
    result = Vector(dtype.dtype, vector.lanes)
    is_wider = getattr(vector.dtype, "bitwidth", 1) < result.dtype.bitwidth
    if vector.kind == result.kind == "f":
        name = "fpext" if is_wider else "fptrunc"
    elif result.kind == "f":
        name = f"{vector.kind}itofp"
    elif vector.kind == "f":
        name = f"fpto{result.kind}i"
    else:
        name = {"s": "sext", "u": "zext"}[vector.kind] if is_wider else "trunc"

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        return getattr(builder, name)(values[0], context.get_value_type(result))

    return result(vector, dtype), emit_code


@intrinsic
def reinterpret(typing_context: TypingContext, vector: Vector, dtype: types.DTypeSpec) -> Overload:
    """The same bits in another type, as by `view`."""
    result = Vector(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector, dtype), emit_code


@intrinsic
def where(
    typing_context: TypingContext, mask: Vector, if_true: types.Type, if_false: types.Type
) -> Overload:
    """As `np.where`. One of the two branches may be a scalar."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        branches = _broadcast_operands(context, builder, signature.args[1:], values[1:])
        return builder.select(values[0], *branches)

    return _find_vector_type(if_true, if_false)(mask, if_true, if_false), emit_code


def _define_reduction(**names: str) -> Callable[..., Any]:
    @intrinsic
    def reduce_lanes(typing_context: TypingContext, vector: Vector) -> Overload:
        def emit_code(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values
        ) -> ir.Value:
            name = names[vector.kind]
            element = context.get_value_type(vector.dtype)
            start = [element(0.0)] if name == "fadd" else []
            flags = {"fastmath": ["reassoc", "nnan"]} if vector.kind == "f" else {}
            name = f"vector.reduce.{name}.{vector.suffix}"
            return _call_llvm_intrinsic(builder, name, element, [*start, values[0]], **flags)

        return vector.dtype(vector), emit_code

    return reduce_lanes


reduce_sum = _define_reduction(f="fadd", s="add", u="add")
reduce_min = _define_reduction(f="fmin", s="smin", u="umin")
reduce_max = _define_reduction(f="fmax", s="smax", u="umax")


@intrinsic
def to_bitmask(typing_context: TypingContext, mask: Vector) -> Overload:
    """A mask of up to 64 lanes as the bits of an int64, lane 0 lowest."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit_code


@intrinsic
def count_trailing_zeros(typing_context: TypingContext, bits: types.Integer) -> Overload:
    """The index of the lowest set bit of a nonzero integer."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        return builder.cttz(values[0], cgutils.true_bit)

    return bits(bits), emit_code
