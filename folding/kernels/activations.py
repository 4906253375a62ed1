"""Activation functions, and the Softmax family."""

import math
from collections.abc import Callable

import numpy as np

from folding.dtypes import Array, is_float
from folding.errors import Reason, require
from folding.kernels.checks import broadcast_shape, checked_axis, no_nan
from folding.kernels.registry import kernel
from folding.kernels.rounding import approximate, finite, rounded, wide
from folding.kernels.transcendental import erf, sigmoid
from folding.ops.operations import Operation


def _softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, 0))


def _hard_sigmoid(x: Array, alpha: float, beta: float) -> Array:
    return np.asarray(np.clip(alpha * x + beta, 0, 1))


def _gelu(x: Array, approximate: str) -> Array:
    require(approximate in ("none", "tanh"), Reason.BAD_ATTRIBUTE, 'there is no approximation "{}"', approximate)
    curve = erf(x / math.sqrt(2)) if approximate == "none" else np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    return np.asarray(0.5 * x * (1 + curve))


def _celu(x: Array, alpha: float) -> Array:
    require(alpha > 0, Reason.BAD_ATTRIBUTE, "alpha is {}", alpha)
    return np.where(x > 0, x, alpha * np.expm1(x / alpha))


def _swish(x: Array, alpha: float) -> Array:
    return np.asarray(x * sigmoid(alpha * x))


def _register(op_type: str, curve: Callable[..., Array], since: int = 1) -> None:
    """Register the kernel of an activation. Its curve takes float64 values and the op's attributes."""

    @kernel(op_type, since=since, elementwise=True)
    def activation(x: Array, *, operation: Operation) -> Array:
        return approximate(curve(finite(x), **operation.attributes), x.dtype, op_type)


_register("Elu", lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), 6)
_register("Selu", lambda x, alpha, gamma: gamma * np.where(x > 0, x, alpha * np.expm1(x)), 6)
_register("Celu", _celu)
_register("Gelu", _gelu)
_register("HardSigmoid", _hard_sigmoid, 6)
_register("HardSwish", lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5))
_register("Mish", lambda x: x * np.tanh(_softplus(x)))
_register("Softplus", _softplus)
_register("Softsign", lambda x: x / (1 + np.abs(x)))
_register("Swish", _swish)


def _register_gated(op_type: str, curve: Callable[..., Array]) -> None:
    @kernel(op_type)
    def gated(gate: Array, value: Array, *, operation: Operation) -> Array:
        require(gate.shape == value.shape, Reason.SHAPE_MISMATCH, "the gate and the value differ in shape")
        return approximate(curve(finite(gate), **operation.attributes) * finite(value), gate.dtype, op_type)


_register_gated("GeGLU", _gelu)
_register_gated("SwiGLU", _swish)


@kernel("LeakyRelu", since=6, elementwise=True)
def leaky_relu(x: Array, *, alpha: float) -> Array:
    return rounded(np.where(x < 0, alpha * wide(x), wide(x)), x.dtype)


@kernel("PRelu", since=7)
def prelu(x: Array, slope: Array) -> Array:
    require(broadcast_shape(x.shape, slope.shape) == x.shape, Reason.SHAPE_MISMATCH, "the slope is larger than X")
    if is_float(x.dtype):
        return rounded(np.where(x < 0, wide(x) * finite(slope), wide(x)), x.dtype)
    return np.where(x < 0, x * slope, x)


@kernel("ThresholdedRelu", elementwise=True)
def thresholded_relu(x: Array, *, alpha: float) -> Array:
    return np.where(wide(x) > alpha, x, np.zeros((), x.dtype))


@kernel("Shrink", elementwise=True)
def shrink(x: Array, *, bias: float, lambd: float) -> Array:
    values = finite(x)
    return rounded(np.where(values < -lambd, values + bias, np.where(values > lambd, values - bias, 0)), x.dtype)


def _log_softmax(x: Array, axis: int) -> Array:
    """Compute LogSoftmax in float64. Masks put -inf among the values, which is fine if each row has a finite one."""
    peak = finite(wide(x).max(axis, keepdims=True))
    shifted = wide(x) - peak
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def _hardmax(x: Array, axis: int) -> Array:
    no_nan(x)
    result = np.zeros_like(x)
    np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def _register_along_axis(op_type: str, function: Callable[[Array, int], Array]) -> None:
    @kernel(op_type)
    def along_axis(x: Array, *, axis: int, version: int) -> Array:
        axis = checked_axis(axis, x.ndim)
        rows = x if version >= 13 else x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))  # all axes from there on
        return function(rows, axis).reshape(x.shape) if x.size else x


_register_along_axis("Softmax", lambda x, axis: approximate(np.exp(_log_softmax(x, axis)), x.dtype, "Softmax"))
_register_along_axis("LogSoftmax", lambda x, axis: approximate(_log_softmax(x, axis), x.dtype, "LogSoftmax"))
_register_along_axis("Hardmax", _hardmax)


@kernel("LogCumSumExp")
def log_cum_sum_exp(x: Array, *, axis: int) -> Array:
    return approximate(np.logaddexp.accumulate(wide(x), checked_axis(axis, x.ndim)), x.dtype, "a logarithm")
