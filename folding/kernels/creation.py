"""Ops that make a tensor from a description of it."""

from math import ceil, prod

import numpy as np
from onnx import SparseTensorProto, TensorProto

from folding.dtypes import NUMPY, Array, is_float
from folding.errors import NotChanged, Reason, require
from folding.kernels.checks import checked_axis, integers, reserve, scalar
from folding.kernels.movement import zero_of
from folding.kernels.registry import kernel
from folding.kernels.rounding import is_half, wide
from folding.kernels.scatter import scatter
from folding.kernels.slicing import tuple_coordinates
from folding.storage.elements import array_of


def attribute_array(tensor: TensorProto) -> Array:
    try:
        return array_of(tensor)
    except ValueError:
        raise NotChanged(Reason.BAD_ATTRIBUTE, "a tensor attribute does not fit its shape or type") from None


@kernel("Constant")
def sparse_constant(*, sparse_value: SparseTensorProto | None = None) -> Array:
    """Make a sparse Constant dense. The dense forms never get here: the graph holds them like initializers."""
    if sparse_value is None:
        raise NotChanged(Reason.BAD_ATTRIBUTE, "it needs exactly one value attribute")
    values, indices = attribute_array(sparse_value.values), attribute_array(sparse_value.indices)
    shape = tuple(sparse_value.dims)
    fits = values.ndim == 1 and indices.shape in (values.shape, (values.size, len(shape)))
    require(fits and min(shape, default=0) >= 0, Reason.BAD_ATTRIBUTE, "its indices do not fit its values and shape")
    reserve(shape, values.dtype)
    dense = np.full(prod(shape) if indices.ndim == 1 else shape, zero_of(values), values.dtype)
    coordinates = tuple_coordinates(dense.shape, indices[:, None] if indices.ndim == 1 else indices)
    return scatter(dense, coordinates, values, "none").reshape(shape)


@kernel("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: TensorProto | None = None) -> Array:
    fill = np.zeros(1, np.float32) if value is None else attribute_array(value)
    require(fill.size == 1, Reason.BAD_ATTRIBUTE, "value has {} elements, not 1", fill.size)
    target = integers(shape, "shape")
    require(min(target, default=0) >= 0, Reason.BAD_ARGUMENT, "{} is not a valid shape", target)
    reserve(target, fill.dtype)
    return np.broadcast_to(fill.reshape(()), target)


@kernel("Range")
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    dtype = start.dtype
    for name, bound in (("start", start), ("limit", limit), ("delta", delta)):
        require(bound.size == 1 and bound.ndim <= 1, Reason.RANK_MISMATCH, "{} is not a scalar", name)
    require(delta.item() != 0, Reason.BAD_ARGUMENT, "delta is 0")
    if not is_float(dtype):
        first, step = start.item(), delta.item()
        count = max(-((first - limit.item()) // step), 0)
        reserve([count], dtype)
        return np.arange(count, dtype=np.int64) * np.int64(step) + np.int64(first)
    require(not is_half(dtype) or stash_type == TensorProto.FLOAT, Reason.NO_KERNEL, "stash_type is not float")
    start, limit, delta = (b.reshape(()).astype(np.float32 if is_half(dtype) else dtype) for b in (start, limit, delta))
    lengths = [float((limit - start) / delta), float((wide(limit) - wide(start)) / wide(delta))]
    require(np.isfinite([*lengths, float(delta)]).all(), Reason.BAD_ARGUMENT, "its length is not finite")
    count, wide_count = (max(ceil(length), 0) for length in lengths)
    reserve([count], np.float64)
    require(count == wide_count, Reason.RUNTIMES_DISAGREE, "its length is {} or {}, by rounding", count, wide_count)
    steps = np.full(count, delta)
    steps[:1] = start
    running = np.cumsum(steps)
    same = np.array_equal(running, start + np.arange(count).astype(start.dtype) * delta)
    require(same, Reason.RUNTIMES_DISAGREE, "the spec's start + i * delta differs from onnxruntime's running sum")
    return running


@kernel("EyeLike")
def eye_like(data: Array, *, k: int, dtype: int | None = None) -> Array:
    require(data.ndim == 2, Reason.RANK_MISMATCH, "data has rank {}, not 2", data.ndim)
    require(dtype is None or dtype in NUMPY, Reason.BAD_ATTRIBUTE, "there is no dtype {}", dtype)
    rows, columns = data.shape
    kind = data.dtype if dtype is None else NUMPY[dtype]
    reserve(data.shape, kind)
    return np.eye(rows, columns, min(max(k, -rows), columns), kind)


@kernel("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int, version: int) -> Array:
    require(values.shape == (2,), Reason.SHAPE_MISMATCH, "values has the shape {}, not [2]", list(values.shape))
    depth = scalar(depth.reshape(()) if depth.shape == (1,) else depth, "depth")
    in_range = all((np.abs(wide(array)) < 2**62).all() for array in (indices, depth))
    require(in_range, Reason.UNDEFINED_RESULT, "an index or the depth does not fit int64")
    size, positions = int(depth), indices.astype(np.int64)
    require(size > 0, Reason.BAD_ARGUMENT, "depth is {}", size)
    detail = "a negative index is all off by the spec of this opset, but wraps in onnxruntime"
    require(version >= 11 or not (wide(indices) < 0).any(), Reason.RUNTIMES_DISAGREE, detail)
    fractional = ((wide(indices) < 0) & (wide(indices) != positions)).any()
    require(not fractional, Reason.RUNTIMES_DISAGREE, "runtimes truncate a negative index before or after wrapping")
    axis = checked_axis(axis, indices.ndim + 1)
    reserve((*indices.shape, size), values.dtype)
    reserve([size], np.int64)
    hot = np.where(positions < 0, positions + size, positions)[..., None] == np.arange(size)
    return np.moveaxis(np.where(hot, values[1:], values[:1]), -1, axis)
