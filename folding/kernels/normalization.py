"""The normalisations."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from folding.dtypes import FLOAT, NUMPY, Array
from folding.errors import Reason, require
from folding.kernels.checks import broadcast_shape, checked_axes, checked_axis, spend
from folding.kernels.registry import kernel
from folding.kernels.rounding import approximate, finite, wide

_WHAT = "a normalisation"


def _moments(x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """Compute the mean and the variance, with the axes kept."""
    require(x.size, Reason.UNDEFINED_RESULT, "there are no elements to normalise")
    values = finite(x)
    return values.mean(tuple(axes), keepdims=True), values.var(tuple(axes), keepdims=True)


def _by_channel(x: Array, *vectors: Array) -> list[Array]:
    """Reshape vectors with one value for each channel so that they broadcast against x."""
    require(x.ndim >= 2, Reason.RANK_MISMATCH, "data has rank {}", x.ndim)
    fits = all(vector.shape == x.shape[1:2] for vector in vectors)
    require(fits, Reason.SHAPE_MISMATCH, "a parameter does not have one value for each of {} channels", x.shape[1])
    return [finite(vector).reshape(vector.shape + (1,) * (x.ndim - 2)) for vector in vectors]


def _trailing_axes(x: Array, axis: int, stash_type: int, *parameters: Array | None) -> range:
    require(stash_type == TensorProto.FLOAT, Reason.NO_KERNEL, "stash_type is not float")
    fits = all(broadcast_shape(x.shape, p.shape) == x.shape for p in parameters if p is not None)
    require(fits, Reason.SHAPE_MISMATCH, "the scale or the bias is larger than X")
    return range(checked_axis(axis, x.ndim), x.ndim)


@kernel("BatchNormalization", since=7)
def batch_normalization(
    x: Array, scale: Array, bias: Array, mean: Array, variance: Array, *, epsilon: float, spatial: int = 1
) -> Array:
    """Normalise by the given statistics. A node in training mode never gets here: its statistics are no constants."""
    require(spatial, Reason.NO_KERNEL, "spatial is 0")
    scale, bias, mean, variance = _by_channel(x, scale, bias, mean, variance)
    return approximate(finite((finite(x) - mean) / np.sqrt(variance + epsilon) * scale + bias), x.dtype, _WHAT)


def _by_group(x: Array, scale: Array, bias: Array, groups: int, epsilon: float) -> Array:
    gain, offset = _by_channel(x, scale, bias)
    require(x.size, Reason.UNDEFINED_RESULT, "there are no elements to normalise")
    require(groups > 0 and not x.shape[1] % groups, Reason.BAD_ATTRIBUTE, "the channels do not make {} groups", groups)
    rows = x.reshape(len(x), groups, -1)
    mean, variance = _moments(rows, [2])
    standard = ((wide(rows) - mean) / np.sqrt(variance + epsilon)).reshape(x.shape)
    return approximate(finite(standard) * gain + offset, x.dtype, _WHAT)


@kernel("InstanceNormalization", since=6)
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    return _by_group(x, scale, bias, scale.size, epsilon)


@kernel("GroupNormalization", since=21)
def group_normalization(
    x: Array, scale: Array, bias: Array, *, epsilon: float, num_groups: int, stash_type: int
) -> Array:
    require(stash_type == TensorProto.FLOAT, Reason.NO_KERNEL, "stash_type is not float")
    return _by_group(x, scale, bias, num_groups, epsilon)


@kernel("LayerNormalization", since=17)
def layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Array, ...]:
    mean, variance = _moments(x, _trailing_axes(x, axis, stash_type, scale, bias))
    inverse = finite(1 / np.sqrt(variance + epsilon))
    result = (wide(x) - mean) * inverse * finite(scale) + (0 if bias is None else finite(bias))
    return approximate(result, x.dtype, _WHAT), mean.astype(NUMPY[FLOAT]), inverse.astype(NUMPY[FLOAT])


@kernel("RMSNormalization")
def rms_normalization(x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int) -> Array:
    mean, variance = _moments(x, _trailing_axes(x, axis, stash_type, scale))
    return approximate(finite(wide(x) / np.sqrt(variance + mean**2 + epsilon)) * finite(scale), scale.dtype, _WHAT)


@kernel("MeanVarianceNormalization")
def mean_variance_normalization(x: Array, *, axes: Sequence[int], epsilon: float = 1e-9) -> Array:
    require(axes, Reason.BAD_ATTRIBUTE, "axes is empty")
    mean, variance = _moments(x, checked_axes(axes, x.ndim))
    detail = "the variance is so small beside the mean that rounding decides the result"
    require((variance > 1e-4 * mean**2).all(), Reason.RUNTIMES_DISAGREE, detail)
    return approximate((wide(x) - mean) / (np.sqrt(variance) + epsilon), x.dtype, _WHAT)


@kernel("LpNormalization")
def lp_normalization(x: Array, *, axis: int, p: int) -> Array:
    require(p in (1, 2), Reason.BAD_ATTRIBUTE, "p is {}", p)
    norm = np.linalg.norm(finite(x), p, checked_axis(axis, x.ndim), keepdims=True)
    info = np.finfo(np.promote_types(x.dtype, np.float32))
    fits = ((norm == 0) | ((norm**p > info.tiny * 2**24) & (norm**p < info.max))).all()
    require(fits, Reason.RUNTIMES_DISAGREE, "the sum behind the norm leaves the range of {}", info.dtype)
    return approximate(np.where(norm == 0, 0, wide(x) / norm), x.dtype, _WHAT)


@kernel("LRN")
def local_response_normalization(x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Array:
    require(x.ndim >= 3, Reason.RANK_MISMATCH, "data has rank {}", x.ndim)
    require(size > 0, Reason.BAD_ATTRIBUTE, "size is {}", size)
    spend((x.size + 5000) * min(size, 2 * x.shape[1]))
    squares, total = np.square(finite(x)), np.zeros(x.shape)
    for shift in range(-min((size - 1) // 2, x.shape[1]), min(size // 2, x.shape[1]) + 1):
        count = max(x.shape[1] - abs(shift), 0)
        total[:, max(-shift, 0) :][:, :count] += squares[:, max(shift, 0) :][:, :count]
    return approximate(finite(wide(x) / (bias + alpha / size * total) ** beta), x.dtype, _WHAT)
