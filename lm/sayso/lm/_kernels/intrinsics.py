"""Loads, 64-byte comparisons and bit counts as portable LLVM intrinsics.

All values are int64, because numba promotes mixed signedness to float. A comparison returns a mask
with bit i set for byte i.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sayso.lm._layout import DESCRIPTOR, LANES

_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_BYTE, LANES)
_Operation = Callable[..., int]


def _make_unary_intrinsic(emit: Callable[[Any, Any], Any]) -> _Operation:
    def resolve_type(context: Any, a: Any) -> Any:
        return types.int64(types.int64), lambda _, builder, __, args: emit(builder, *args)

    return cast(_Operation, intrinsic(resolve_type))


def _make_binary_intrinsic(emit: Callable[[Any, Any, Any], Any]) -> _Operation:
    def resolve_type(context: Any, a: Any, b: Any) -> Any:
        signature = types.int64(types.int64, types.int64)
        return signature, lambda _, builder, __, args: emit(builder, *args)

    return cast(_Operation, intrinsic(resolve_type))


def _emit_load(builder: Any, address: Any, llvm_type: Any) -> Any:
    return builder.load(builder.inttoptr(address, llvm_type.as_pointer()), align=1)


def _emit_broadcast(builder: Any, byte: Any) -> Any:
    vector = builder.insert_element(_VECTOR(None), builder.trunc(byte, _BYTE), _INT(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, LANES)(None))


def _emit_comparison_mask(builder: Any, operator: str, address: Any, other: Any) -> Any:
    lanes = builder.icmp_unsigned(operator, _emit_load(builder, address, _VECTOR), other)
    return builder.bitcast(lanes, _WORD)


def _emit_prefetch(builder: Any, address: Any) -> Any:
    pointer = builder.inttoptr(address, _BYTE.as_pointer())
    llvm_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=llvm_type)
    builder.call(function, [pointer, _INT(0), _INT(3), _INT(1)])
    return address


def _emit_keep_low_bits(builder: Any, mask: Any, count: Any) -> Any:
    masked = builder.and_(mask, builder.not_(builder.shl(_WORD(-1), count)))
    return builder.select(builder.icmp_unsigned("<", count, _WORD(64)), masked, mask)


load8 = _make_unary_intrinsic(lambda b, address: b.zext(_emit_load(b, address, _BYTE), _WORD))
load16 = _make_unary_intrinsic(
    lambda b, address: b.zext(_emit_load(b, address, ir.IntType(16)), _WORD)
)
load32 = _make_unary_intrinsic(lambda b, address: b.zext(_emit_load(b, address, _INT), _WORD))
load64 = _make_unary_intrinsic(lambda b, address: _emit_load(b, address, _WORD))
prefetch = _make_unary_intrinsic(_emit_prefetch)

compare_equal = _make_binary_intrinsic(
    lambda b, address, byte: _emit_comparison_mask(b, "==", address, _emit_broadcast(b, byte))
)
compare_less = _make_binary_intrinsic(
    lambda b, address, byte: _emit_comparison_mask(b, "<", address, _emit_broadcast(b, byte))
)
compare_unequal = _make_binary_intrinsic(
    lambda b, left, other: _emit_comparison_mask(b, "!=", left, _emit_load(b, other, _VECTOR))
)

popcount = _make_unary_intrinsic(lambda b, mask: b.ctpop(mask))
count_leading_zeros = _make_unary_intrinsic(lambda b, mask: b.ctlz(mask, ir.IntType(1)(0)))
count_trailing_zeros = _make_unary_intrinsic(lambda b, mask: b.cttz(mask, ir.IntType(1)(0)))
keep_low_bits = _make_binary_intrinsic(_emit_keep_low_bits)
min_int = _make_binary_intrinsic(lambda b, x, y: b.select(b.icmp_signed("<", x, y), x, y))
max_int = _make_binary_intrinsic(lambda b, x, y: b.select(b.icmp_signed(">", x, y), x, y))


def _define_safe_address_intrinsic(context: Any, shard: Any, offset: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        def load_field(name: str) -> Any:
            index = _WORD((DESCRIPTOR.names or ()).index(name))
            return builder.load(builder.gep(builder.bitcast(args[0], _WORD.as_pointer()), [index]))

        padding = load_field("padding")
        is_in_bounds = builder.icmp_unsigned("<", args[1], padding)
        return builder.add(load_field("address"), builder.select(is_in_bounds, args[1], padding))

    return types.int64(shard, types.int64), emit


def _define_buffer_address_intrinsic(context: Any, buffer: Any) -> Any:
    def emit(target: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.ptrtoint(target.make_array(buffer)(target, builder, args[0]).data, _WORD)

    return types.int64(buffer), emit


# get_safe_address(shard, offset) clamps `offset`, so 64 bytes can always be read from the result.
get_safe_address = cast(_Operation, intrinsic(_define_safe_address_intrinsic))
get_buffer_address = cast(_Operation, intrinsic(_define_buffer_address_intrinsic))
