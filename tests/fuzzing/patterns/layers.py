"""Layers with weights, and what exporters put around them."""

import numpy as np

from fuzzing.builder import Rejected
from fuzzing.patterns import pattern
from fuzzing.patterns.layout import moved, reshape, transpose


def affine(b, x, channels, trailing):
    """Follow a layer with scales, biases and normalisations."""
    for _ in range(b.between(1, 3)):
        op = b.choice(["Mul", "Div", "Add", "Sub", "BatchNormalization", "move"])
        shape = b.choice([[], [1], [channels, *[1] * trailing], [channels, *[1] * trailing], list(x.shape[-1:])])
        if op == "move":
            x = moved(b, x)
        elif op == "BatchNormalization" and x.rank > 1:
            variance = b.constant(b.rng.choice([0.25, 1, 4], x.shape[1]), np.float32)
            x = b.add(op, x, *(b.floats([x.shape[1]]) for _ in range(3)), variance, epsilon=0.0)
        elif op == "Div":
            x = b.add(op, x, b.constant(b.rng.choice([-2, 0.5, 4], shape), np.float32))
        elif op != "BatchNormalization":
            x = b.add(op, *(x, b.floats(shape))[:: b.choice([1, 1, -1])])


@pattern
def convolution(b):
    x = b.pick(ranks=[3, 4], fits=lambda v: v.sample.size)
    spatial = x.rank - 2
    if b.chance(0.3):
        x = b.listed("Pad", x, pads=[b.between(0, 1) * (i % x.rank > 1) for i in range(2 * x.rank)])
    window = {"strides": [b.between(1, 2)] * spatial, "pads": [b.between(0, 1) for _ in range(2 * spatial)]}
    if b.chance(0.2):
        window = {"strides": window["strides"], "auto_pad": b.choice(["SAME_UPPER", "VALID"])}
    kernel, group = [b.between(1, 3)] * spatial, b.choice([1, x.shape[1]])
    route, channels = b.between(0, 3), 2 * group
    if route == 0:
        b.add("MaxPool", x, kernel_shape=kernel, **window, **({"ceil_mode": b.between(0, 1)} if b.opset >= 10 else {}))
        return
    op, shape = ("ConvTranspose", [x.shape[1], 2]) if route == 1 else ("Conv", [channels, x.shape[1] // group])
    weights = b.floats([*shape, *kernel], offered=b.chance(0.2))
    affine(
        b,
        b.add(op, x, weights, *([b.floats([channels])] if b.chance() else []), group=group, **window),
        channels,
        spatial,
    )


@pattern
def resize(b):
    x = b.pick(ranks=[4], fits=lambda v: v.sample.size)
    scales = b.constant([1, 1, b.choice([0.5, 1.5, 2]), b.choice([1, 2, 3])], np.float32)
    b.add("Resize", x, b.constant([], np.float32), scales)


@pattern
def projection(b):
    x, width = b.pick(ranks=[2], fits=lambda v: v.sample.size), 2 * b.between(1, 2)
    if b.chance():
        b.add("Gemm", b.add("Transpose", x, offered=False), b.floats([x.shape[0], width]), b.floats([width]))
        return
    tokens = b.listed("Unsqueeze", x, axes=[b.between(0, 1)])
    y = b.add("Add", b.add("MatMul", tokens, b.floats([x.shape[1], width])), b.floats([width]))
    b.add("Reshape", y, b.ints([-1, 2, width // 2]))


@pattern
def dense(b):
    x = b.pick(ranks=range(1, 5))
    x = reshape(b, x) if b.chance(0.3) else x
    if not x.rank:
        raise Rejected
    width = b.between(1, 4)
    if x.rank == 2 and b.chance():
        x, flipped = transpose(b, x) if b.chance(0.3) else x, b.between(0, 1)
        weights, bias = (
            b.floats([x.shape[1], width][:: -1 if flipped else 1]),
            b.floats(b.choice([[width], [], [1, width]])),
        )
        y = b.add("Gemm", x, weights, bias, transB=flipped, alpha=b.choice([1.0, 2.0]), beta=b.choice([1.0, 0.5]))
    else:
        y = b.add("MatMul", x, b.floats([x.shape[-1], width], offered=b.chance(0.2)))
        y = b.add("Add", y, b.floats([width])) if b.chance() else y
    reshape(b, y) if b.chance(0.3) else affine(b, y, width, 0)
