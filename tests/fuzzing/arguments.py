"""Arguments that fit a value: axes, sizes by the routes that exporters take, and conditions on them."""

import numpy as np

from fuzzing.builder import Rejected


def axis_of(b, var):
    if not var.rank:
        raise Rejected
    return b.between(-var.rank * (b.opset >= 11), var.rank - 1)


def size_of(b, var, axis):
    """One size as a vector of length 1, by one of the routes that exporters take."""
    axis %= var.rank
    route = b.between(0, 3)
    if route == 0 and b.opset >= 15:
        return b.add("Shape", var, start=axis, end=axis + 1)
    shape = b.add("Shape", var)
    if route == 1:
        return b.listed("Slice", shape, starts=[axis], ends=[axis + 1])
    return (
        b.add("Gather", shape, b.ints([axis]))
        if route == 2
        else b.listed("Unsqueeze", b.add("Gather", shape, b.ints(axis)), axes=[0])
    )


def computed(b, size):
    """A vector of length 1 that holds this size in the sample, taken from any axis that has it."""
    axes = [(var, axis) for var in b.values for axis in range(var.rank) if var.shape[axis] == size]
    known = [var for var in b.values if var.sample.dtype == np.int64 and var.shape == (1,) and var.sample[0] == size]
    if known and b.chance(0.4):
        return b.choice(known)
    if axes and b.chance(0.8):
        return size_of(b, *b.choice(axes))
    if size > 0 and b.chance(0.5):
        var = b.pick("fib", range(1, 6))
        axis = axis_of(b, var)
        have = var.shape[axis]
        if have and size % have == 0:
            return b.add("Mul", size_of(b, var, axis), b.ints([size // have]))
        return b.add("Add", size_of(b, var, axis), b.ints([size - have]))
    return b.ints([size])


def vector(b, sizes):
    if not len(sizes) or b.chance(0.3):
        return b.ints(sizes)
    return b.add("Concat", *(computed(b, size) for size in sizes), axis=0)


def broadcastable(b, shape):
    shape = [size if b.chance() else 1 for size in shape][b.between(0, len(shape)) :]
    return [b.choice([1, 2]), *shape] if b.chance(0.1) else shape


def some_size(b):
    var = b.pick("fib", range(1, 6))
    return size_of(b, var, axis_of(b, var))


def condition(b):
    left = b.pick("i", [0, 1], lambda v: v.sample.size == 1) if b.chance() else some_size(b)
    right = some_size(b) if b.chance(0.3) else b.ints(b.between(-1, 4))
    test = b.add(b.choice(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]), left, right)
    if b.chance(0.3):
        return b.add(b.choice(["And", "Or", "Xor"]), test, b.pick("b", [0, 1], lambda v: v.sample.size == 1))
    return b.add("Not", test) if b.chance(0.2) else test
