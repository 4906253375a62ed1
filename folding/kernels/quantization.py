"""To and from quantized types. These kernels run only under `--fold-quantized`."""

import numpy as np
from onnx import TensorProto

from folding.dtypes import CODES, NAMES, NUMPY, Array, DType, integer_range, is_float
from folding.errors import Reason, require
from folding.kernels.casts import cast
from folding.kernels.checks import checked_axis, inexact, no_nan, reserve
from folding.kernels.registry import kernel
from folding.kernels.rounding import finite, is_half
from folding.ops.operations import Operation


def _spread(parameter: Array, shape: tuple[int, ...], axis: int, block_size: int) -> Array:
    """Give a scale or zero point as float32 that broadcasts to this shape."""
    values = parameter.astype(np.float32)
    if parameter.size == 1 and parameter.ndim <= 1 and not block_size:
        return values.reshape(())
    axis = checked_axis(axis, len(shape))
    require(block_size >= 0, Reason.BAD_ATTRIBUTE, "block_size is {}", block_size)
    expected = (*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :]) if block_size else (shape[axis],)
    detail = "a scale or zero point has the shape {}, not {}"
    require(parameter.shape == expected, Reason.SHAPE_MISMATCH, detail, list(parameter.shape), list(expected))
    if block_size:
        return values.take(np.arange(shape[axis]) // block_size, axis)
    return values.reshape(expected + (1,) * (len(shape) - axis - 1))


def _target(output_dtype: int, default: DType, operation: Operation) -> DType:
    code = output_dtype or CODES[default]
    allowed = operation.signature and code in operation.signature.outputs[0].dtypes
    require(allowed, Reason.BAD_ATTRIBUTE, "the result cannot have the dtype {}", NAMES.get(code, code))
    return NUMPY[code]


def _saturated(quotient: Array, zero: Array | float, dtype: DType) -> Array:
    no_nan(quotient)
    return np.asarray(np.clip(np.rint(quotient) + zero, *integer_range(dtype))).astype(np.int32).astype(dtype)


@kernel("QuantizeLinear")
def quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    operation: Operation,
) -> Array:
    given = NUMPY[TensorProto.UINT8] if zero_point is None else zero_point.dtype
    target = _target(output_dtype, given, operation)
    require(zero_point is None or target == given, Reason.DTYPE_MISMATCH, "output_dtype is not that of the zero point")
    plain = is_float(x.dtype) and x.dtype == scale.dtype and not precision
    require(plain, Reason.RUNTIMES_DISAGREE, "runtimes choose the precision of this division themselves")
    reserve(x.shape, np.float32)
    quotient = np.asarray(x.astype(np.float32) / _spread(scale, x.shape, axis, block_size))
    zero = 0.0 if zero_point is None else _spread(zero_point, x.shape, axis, block_size)

    def quantized(values: Array) -> Array:
        if not is_float(target):
            return _saturated(values, zero, target)
        require(not np.any(zero), Reason.UNDEFINED_RESULT, "the zero point of a float type is not 0")
        return np.asarray(
            cast(finite(values).astype(np.float32), to=CODES[target], saturate=saturate, version=operation.version)
        )

    result = quantized(quotient)
    if is_half(x.dtype):
        same = np.array_equal(result, quantized(quotient.astype(x.dtype).astype(np.float32)))
        require(same, Reason.RUNTIMES_DISAGREE, "the result differs in runtimes that divide in float32")
    return result


@kernel("DequantizeLinear")
def dequantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    operation: Operation,
) -> Array:
    target = _target(output_dtype, scale.dtype, operation)
    reserve(x.shape, target)
    values = x.astype(np.float32)
    if zero_point is not None:
        zero = _spread(zero_point, x.shape, axis, block_size)
        allowed = not zero.any() or (x.dtype != np.int32 and not is_float(x.dtype))
        require(allowed, Reason.UNDEFINED_RESULT, "the zero point of {} is not 0", x.dtype)
        values -= zero
    if x.dtype == np.int32 or is_half(target):
        inexact(f"{x.dtype} dequantized to {target}")
    values *= _spread(scale, x.shape, axis, block_size)
    result = values.astype(target, copy=False)  # float32 is wide enough, and a weight may be large
    overflows = is_half(target) and np.isinf(result).any()
    require(not overflows, Reason.RUNTIMES_DISAGREE, "it overflows {}, but not in runtimes that widen it", target)
    return result


@kernel("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Array) -> tuple[Array, Array, Array]:
    finite(x)
    low, high, byte = x.min(initial=0), x.max(initial=0), NUMPY[TensorProto.UINT8]
    scale = np.asarray((high - low) / np.float32(255))
    require(0 < scale < np.inf, Reason.UNDEFINED_RESULT, "the range of the values is {}", high - low)
    zero = _saturated(np.asarray(-low / scale), 0, byte)
    return _saturated(np.asarray(x / scale), zero, byte), scale, zero
