"""Copies of a value, and the work that is done on them."""

import numpy as np

from fuzzing.patterns import pattern


def worked_on(b, x):
    for _ in range(b.between(1, 3)):
        op = b.choice(["Abs", "MatMul", "Transpose", "Flatten", "Add", "Softmax"])
        if op == "MatMul":
            x = b.add(op, x, b.floats([x.shape[-1], 32]), offered=b.chance(0.2))
        elif op == "Add":
            x = b.add(op, x, b.pick(), offered=b.chance(0.2))
        else:
            x = b.add(op, x, offered=b.chance(0.2))
    b.add("Neg", x)


def computed_from(b, x, shape):
    """A value of this shape that is not constant, and does not repeat."""
    return b.add("Add", b.floats(shape), b.add("ReduceMean", x, keepdims=0, offered=False), offered=False)


@pattern
def copies_for_each_item(b):
    x = b.pick(ranks=range(1, 4))
    small = b.floats([1, 2, 3]) if b.chance() else b.listed("Unsqueeze", b.pick(ranks=[2]), axes=[0])
    target = b.add("Concat", b.listed("Slice", b.add("Shape", x), starts=[0], ends=[1]), b.ints([1, 1]), axis=0)
    worked_on(b, b.add(b.choice(["Expand", "Tile"]), small, target, offered=b.chance(0.2)))


@pattern
def grouped_keys(b):
    k, count = b.pick(ranks=[3, 4], fits=lambda v: 0 < v.sample.size < 200), b.between(2, 3)
    axis = k.rank - 3
    if b.chance():
        copies = b.add("Gather", k, b.ints(np.arange(k.shape[axis]).repeat(count)), axis=axis, offered=False)
    else:
        wide = b.add("Expand", b.listed("Unsqueeze", k, axes=[axis + 1]), b.ints([count, 1, 1]), offered=False)
        target = b.add("Mul", b.add("Shape", k), b.ints([1] * axis + [count, 1, 1]))
        copies = b.add("Reshape", wide, target, offered=False)
    q = computed_from(b, k, (*copies.shape[:-2], 2, copies.shape[-2]))
    b.add("MatMul", q, b.add("Neg", copies, offered=False) if b.chance() else copies)


@pattern
def enlarged_features(b):
    x = b.pick(ranks=[4], fits=lambda v: 0 < v.sample.size < 200)
    scales = b.constant([1, 1, b.between(1, 2), 2], np.float32)
    arguments = [b.constant([], np.float32), scales] if b.opset >= 11 else [scales]
    large = b.add("Resize", x, *arguments, mode=b.choice(["nearest", "linear"]), offered=False)
    if b.chance():
        large = b.add("Concat", large, computed_from(b, x, large.shape), axis=1, offered=False)
    mixed = (
        b.add("Conv", large, b.floats([2, large.shape[1], 1, 1]), b.floats([2]))
        if b.chance(0.7)
        else b.add("Abs", large)
    )
    b.add("GlobalAveragePool", mixed) if b.chance(0.3) else b.add("Neg", mixed)
