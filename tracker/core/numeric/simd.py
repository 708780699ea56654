"""A SIMD vector of 16 float32 lanes as a Numba type, with `+`, `-` and `*`.

A feature cell is two or three vectors. LLVM lowers them to the processor's vector instructions; its
auto-vectorizer does not handle loops this short. An offset counts elements from the start of a C-contiguous
array of any shape, and is checked if Numba's bounds checking is enabled.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16
BLOCK_SIZE = 8

Lanes = Any
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):
    pass


_lanes_type = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)  # type: ignore[no-untyped-call]


def _get_pointer(context: Any, builder: Any, array_type: Any, arguments: Any, count: int) -> Any:
    """Return a pointer to `count` elements at `array[offset]`, which are the first two `arguments`."""
    array = context.make_array(array_type)(context, builder, arguments[0])
    if context.enable_boundscheck:
        for index in (arguments[1], builder.add(arguments[1], arguments[1].type(count - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    pointer = builder.gep(array.data, [arguments[1]])
    vector = ir.VectorType(context.get_data_type(array_type.dtype), count)
    return pointer if count == 1 else builder.bitcast(pointer, vector.as_pointer())


def _create_int_vector(values: list[int]) -> Any:
    return ir.VectorType(ir.IntType(32), len(values))(values)


def _shuffle_lanes(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, _create_int_vector(order))


def _broadcast_scalar(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    """Return `value` if it is a vector, or else the scalar `value` in every lane."""
    if value_type == _lanes_type:
        return value
    number = context.cast(builder, value, value_type, types.float32)
    return _shuffle_lanes(
        builder, builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0)), [0] * LANES
    )


@intrinsic
def load(_typing: Any, array: Any, offset: Any) -> Any:
    """Load the 16 elements at `offset` of a float32 or uint8 `array`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(context.get_data_type(array.dtype), LANES)
        values = builder.load(_get_pointer(context, builder, array, arguments, LANES), align=1, typ=vector)
        return values if vector == _VECTOR else builder.uitofp(values, _VECTOR)

    return _lanes_type(array, types.intp), generate_code


@intrinsic
def store(_typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Store the vector `value` at `offset` of a float32 `array`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_pointer(context, builder, array, arguments, LANES), align=4)

    return types.void(array, types.intp, _lanes_type), generate_code


@intrinsic
def load_scalar(_typing: Any, array: Any, offset: Any) -> Any:
    """Load the element at `offset` of `array`, without the negative-index check of normal indexing."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, array, arguments, 1))

    return array.dtype(array, types.intp), generate_code


@intrinsic
def prefetch(_typing: Any, array: Any, offset: Any) -> Any:
    """Prefetch the cache line at `offset` of `array`. An out-of-bounds `offset` has no effect."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        options = map(cgutils.int32_t, (0, 3, 1))  # Read access, all cache levels, data cache.
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *options])

    return types.void(array, types.intp), generate_code


@intrinsic
def broadcast_pair(_typing: Any, even: Any, odd: Any) -> Any:
    """Return the vector `even, odd, even, odd, ...`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _VECTOR(None)
        for lane, value in enumerate(arguments):
            vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
        return _shuffle_lanes(builder, vector, [lane % 2 for lane in range(LANES)])

    return _lanes_type(types.float32, types.float32), generate_code


@intrinsic
def swap_pairs(_typing: Any, value: Any) -> Any:
    """Swap each even lane of `value` with the next odd lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _shuffle_lanes(builder, arguments[0], [lane ^ 1 for lane in range(LANES)])

    return _lanes_type(_lanes_type), generate_code


@intrinsic
def zero_upper_half(_typing: Any, value: Any) -> Any:
    """Zero lanes 8 to 15 of `value`, so that LLVM can remove their computation on narrow processors."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        order = [lane if lane < BLOCK_SIZE else LANES for lane in range(LANES)]
        return builder.shuffle_vector(arguments[0], _VECTOR([0.0] * LANES), _create_int_vector(order))

    return _lanes_type(_lanes_type), generate_code


@intrinsic
def round_mantissa(_typing: Any, value: Any) -> Any:
    """Round each lane of `value` to 16 significant bits, which zeroes its low byte."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        half = _create_int_vector([0x80] * LANES)
        mask = _create_int_vector([~0xFF] * LANES)
        bits = builder.bitcast(arguments[0], mask.type)
        return builder.bitcast(builder.and_(builder.add(bits, half), mask), _VECTOR)

    return _lanes_type(_lanes_type), generate_code


@intrinsic
def transpose_block(
    _typing: Any,
    source: Any,
    source_offset: Any,
    source_stride: Any,
    target: Any,
    target_offset: Any,
    target_stride: Any,
) -> Any:
    """Copy an 8 x 8 block of floats from `source` to `target`, transposed. Strides are between rows."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_row_pointers(array_type: Any, array: Any, start: Any, stride: Any) -> list[Any]:
            starts = (builder.add(start, builder.mul(stride, stride.type(row))) for row in range(BLOCK_SIZE))
            return [
                _get_pointer(context, builder, array_type, (array, offset), BLOCK_SIZE) for offset in starts
            ]

        row_type = ir.VectorType(ir.FloatType(), BLOCK_SIZE)
        block = [builder.load(row, align=4, typ=row_type) for row in get_row_pointers(source, *arguments[:3])]
        for size in (1, 2, 4):  # Swap the off-diagonal quadrants of each square of side 2 * size.
            for upper in (row for row in range(BLOCK_SIZE) if not row & size):
                block[upper], block[upper + size] = (
                    builder.shuffle_vector(block[upper], block[upper + size], _create_int_vector(order))
                    for order in (
                        [BLOCK_SIZE + lane - size if lane & size else lane for lane in range(BLOCK_SIZE)],
                        [BLOCK_SIZE + lane if lane & size else lane + size for lane in range(BLOCK_SIZE)],
                    )
                )
        for values, row in zip(block, get_row_pointers(target, *arguments[3:]), strict=True):
            builder.store(values, row, align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate_code


@intrinsic
def reduce_sum(_typing: Any, value: Any) -> Any:
    """Return the sum of the lanes of `value`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for distance in (8, 4, 2, 1):
            vector = builder.fadd(
                vector, _shuffle_lanes(builder, vector, [lane ^ distance for lane in range(LANES)])
            )
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(_lanes_type), generate_code


def _create_lanewise_intrinsic(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    """Return an intrinsic that applies `instruction` to a vector and a vector or scalar."""

    def apply(_typing: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return instruction(
                builder, arguments[0], _broadcast_scalar(context, builder, arguments[1], right)
            )

        return _lanes_type(_lanes_type, right), generate_code

    return intrinsic(apply)


def _overload_operator(python_operator: Any, name: str) -> None:
    apply = _create_lanewise_intrinsic(
        lambda builder, left, right: getattr(builder, name)(left, right, flags=["contract"])
    )
    overload(python_operator)(
        lambda left, right: (lambda left, right: apply(left, right)) if left == _lanes_type else None
    )


def _create_select_intrinsic(comparison: str) -> Any:
    return _create_lanewise_intrinsic(
        lambda builder, left, right: builder.select(
            builder.fcmp_ordered(comparison, left, right), left, right
        )
    )


minimum = _create_select_intrinsic("<")
maximum = _create_select_intrinsic(">")

for _name in ("add", "sub", "mul"):
    _overload_operator(getattr(operator, _name), f"f{_name}")
    _overload_operator(getattr(operator, f"i{_name}"), f"f{_name}")
