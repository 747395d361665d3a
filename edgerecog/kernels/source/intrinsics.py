"""The decorators and numba intrinsics that the kernels are written with.

A kernel allocates no heap memory, raises no exception and uses no negative index. Each array parameter
is annotated with its shape, such as `Annotated[Float32Array, "n 4"]`: a name stands for the same size
wherever it appears, and a leading "out" marks an array that the kernel writes to. The loader validates
every call against these annotations. List a new kernel in `library.Library` so that mypy knows it.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils, types
from numba.np import arrayobj

Function = TypeVar("Function", bound=Callable[..., Any])

JIT_OPTIONS = {"error_model": "numpy", "fastmath": True, "no_cpython_wrapper": True}
KERNELS: list[Any] = []

intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic(prefer_literal=True)

# Numba computes in 64 bits unless operands are cast, which would halve the number of SIMD lanes or worse.
f32: Callable[[Any], Any] = np.float32
i32: Callable[[Any], Any] = np.int32
i16: Callable[[Any], Any] = np.int16


def inline_function(function: Function) -> Function:
    """Decorate a helper that is inlined into the kernels that call it."""
    return cast(Function, numba.njit(**JIT_OPTIONS)(function))


def kernel(function: Function) -> Function:
    """Decorate a function that the compiled library exports, and register it in `KERNELS`."""
    dispatcher = inline_function(function)
    KERNELS.append(dispatcher)
    return dispatcher


def _wrap_pointer(context: Any, builder: Any, array_type: Any, data: Any, shape: list[Any]) -> Any:
    """Emit a C-contiguous array of `shape` that borrows the memory at `data`."""
    strides = [context.get_constant(types.intp, array_type.dtype.bitwidth // 8)]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    array = arrayobj.make_array(array_type)(context, builder)
    arrayobj.populate_array(array, data, shape, strides, strides[-1], None)
    return array._getvalue()


@intrinsic
def _stack_array(typing_context: Any, shape: Any, dtype: Any) -> Any:
    sizes = [size.literal_value for size in getattr(shape, "types", [shape])]
    array_type = types.Array(dtype.dtype, len(sizes), "C")

    def generate_code(context: Any, builder: Any, *_: Any) -> Any:
        data = cgutils.alloca_once(builder, context.get_data_type(array_type.dtype), size=math.prod(sizes))
        data.align = 64
        constant_sizes = [context.get_constant(types.intp, size) for size in sizes]
        return _wrap_pointer(context, builder, array_type, data, constant_sizes)

    return array_type(shape, dtype), generate_code


stack_array: Callable[[int | tuple[int, ...], Any], Any] = _stack_array
"""Allocate an uninitialized array of a constant shape, valid until the calling function returns."""


@intrinsic
def _ravel(typing_context: Any, array_type: Any) -> Any:
    flat_type = array_type.copy(ndim=1)

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        array = arrayobj.make_array(array_type)(context, builder, arguments[0])
        return _wrap_pointer(context, builder, flat_type, array.data, [array.nitems])

    return (flat_type(array_type), generate_code) if array_type.layout == "C" else None


ravel: Callable[[Any], Any] = _ravel
"""Return a 1-D view of a C-contiguous array. Numba's own `reshape` would call into its C runtime."""


@intrinsic
def _reshape(typing_context: Any, array_type: Any, shape: Any) -> Any:
    result_type = array_type.copy(ndim=len(shape))

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        array = arrayobj.make_array(array_type)(context, builder, arguments[0])
        sizes = [
            context.cast(builder, size, size_type, types.intp)
            for size, size_type in zip(cgutils.unpack_tuple(builder, arguments[1]), shape, strict=True)
        ]
        return _wrap_pointer(context, builder, result_type, array.data, sizes)

    return (result_type(array_type, shape), generate_code) if array_type.layout == "C" else None


reshape: Callable[[Any, tuple[int, ...]], Any] = _reshape
"""Return a C-contiguous view of the start of a C-contiguous array, which must be large enough for `shape`."""


@intrinsic
def _float_to_bits(typing_context: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.int32))

    return types.int32(types.float32), generate_code


@intrinsic
def _bits_to_float(typing_context: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.float32))

    return types.float32(types.int32), generate_code


# Non-negative floats have the same order as their bit patterns, and an integer minimum vectorizes.
float_to_bits: Callable[[Any], Any] = _float_to_bits
bits_to_float: Callable[[Any], Any] = _bits_to_float


@intrinsic
def _select(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.select(*arguments)

    return (if_true(types.boolean, if_true, if_false), generate_code) if if_true == if_false else None


select: Callable[[Any, Any, Any], Any] = _select
"""Return `if_true if condition else if_false` without a branch, which would prevent vectorization."""


@intrinsic
def _shr16(typing_context: Any, value: Any, bit_count: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = [
            context.cast(builder, argument, argument_type, types.int16)
            for argument, argument_type in zip(arguments, signature.args, strict=True)
        ]
        return builder.ashr(*operands)

    return types.int16(value, bit_count), generate_code


shr16: Callable[[Any, int], Any] = _shr16
"""Return `i16(value) >> bit_count`. Numba would shift in 64 bits, with a quarter of the SIMD lanes."""
