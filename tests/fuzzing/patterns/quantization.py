"""Graphs as static quantizers write them: pairs of QuantizeLinear and DequantizeLinear, and integer weights."""

import numpy as np

from fuzzing.builder import Rejected
from fuzzing.patterns import pattern
from fuzzing.patterns.layout import moved


def _parameters(b, dtype):
    if b.opset < 10:
        raise Rejected
    return b.constant(b.choice([0.125, 0.5, 1]), np.float32), b.constant(b.choice([0, 0, 3]), dtype)


def quantized(b, x):
    parameters = _parameters(b, b.choice([np.int8, np.uint8]))
    return b.add("DequantizeLinear", b.add("QuantizeLinear", x, *parameters, offered=False), *parameters)


@pattern
def quantized_activation(b):
    x = quantized(b, b.pick(fits=lambda var: var.sample.dtype == np.float32))
    for _ in range(b.between(0, 2)):
        x = moved(b, x)
        x = quantized(b, x) if b.chance() else x


@pattern
def quantized_layer(b):
    """The weights may be stored the other way round. Their products with halves are exact.

    The weights are not empty, since onnxruntime's integer kernel then leaves its result unwritten.
    """
    x = b.pick(ranks=range(1, 4), fits=lambda var: var.sample.dtype == np.float32 and var.shape[-1] > 0)
    dtype = b.choice([np.int8, np.uint8])
    shape, is_turned = [x.shape[-1], b.between(1, 4)], b.chance(0.7)
    integers = b.constant(b.rng.integers(0, 9, shape[::-1] if is_turned else shape), dtype)
    weights = b.add("DequantizeLinear", integers, *_parameters(b, dtype), offered=False)
    weights = b.add("Transpose", weights, offered=False) if is_turned else weights
    y = b.add("MatMul", quantized(b, x) if b.chance() else x, weights)
    if b.chance(0.3):
        quantized(b, y)
