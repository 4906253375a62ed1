"""Values of which something is known: masks, clamps, guarded attention, pruned layers and linear subgraphs."""

import numpy as np

from fuzzing.arguments import broadcastable
from fuzzing.patterns import pattern


@pattern
def filled_mask(b):
    x = b.pick(ranks=range(1, 5))
    like = x if b.chance(0.7) else b.pick(ranks=range(1, 5))
    mask = b.add("Expand", b.constant(b.between(0, 1), np.float32), b.add("Shape", like))
    use = b.between(0, 3)
    if use == 0:
        b.add("Mul", x, mask)
    elif use == 1:
        b.add("Softmax", b.add("Add", x, b.add("Where", b.add("Cast", mask, to=9), b.constant(0, "f"), b.floats([]))))
    elif use == 2:
        b.listed("ReduceSum", mask, attributes={"keepdims": b.between(0, 1)}, axes=[b.between(0, mask.rank - 1)])
    else:
        b.add("Where", b.add("Less", b.add("Relu", x), mask), x, mask)


@pattern
def clamps(b):
    x = b.pick()
    for _ in range(b.between(2, 3)):
        op = b.choice(["Relu", "Clip", "Min", "Max", "Abs", "Mul", "Div", "Add", "Sub"])
        count = {"Relu": 0, "Abs": 0, "Clip": b.between(1, 2)}.get(op, 1)
        shape = broadcastable(b, x.shape) if op != "Clip" and b.chance(0.2) else []
        x = b.add(op, x, *(b.floats(shape) for _ in range(count)), offered=b.chance(0.3))
    b.add("Neg", x)


@pattern
def guarded_attention(b):
    x = b.pick(ranks=range(2, 5))
    if b.chance(0.3):
        x = b.add("Sub", x, b.listed("ReduceMax", x, axes=[x.rank - 1]))
    p = b.add("Softmax", x, axis=x.rank - b.choice([1, 1, 2]))
    guarded = b.add("Where", b.add("IsNaN", p), b.constant(0, "f"), p, offered=False)
    b.add("MatMul", guarded, b.floats([x.shape[-1], 2]))


@pattern
def pruned_layers(b):
    x = b.pick(ranks=[3, 4], fits=lambda v: 0 < v.sample.size < 200)
    is_conv, width = b.chance(), b.choice([4, 16])

    def layer(data, outputs):
        inputs, taps = data.shape[1 if is_conv else -1], b.choice([1, 3])
        weights = b.rng.integers(-2, 3, (outputs, inputs, *[taps] * (x.rank - 2) * is_conv)).astype("f") / 2
        weights[(slice(None),) * b.between(0, 1) + (slice(b.between(0, 3), None, b.between(1, 2)),)] = 0
        if not is_conv:
            return b.add(
                "Add", b.add("MatMul", data, b.constant(weights.T)), b.floats([outputs]), offered=b.chance(0.2)
            )
        pads = [b.between(0, taps // 2)] * 2 * (x.rank - 2)
        return b.add("Conv", data, b.constant(weights), b.floats([outputs]), pads=pads, offered=b.chance(0.2))

    hidden = layer(x, width)
    hidden = (
        b.add(b.choice(["Relu", "Abs", "Neg"]), hidden, offered=False)
        if b.chance(0.7)
        else b.add("Mul", hidden, hidden)
    )
    b.add("Neg", layer(hidden, 3))


@pattern
def rescaled_layer(b):
    x = b.pick(ranks=range(2, 5), fits=lambda v: v.sample.size)
    weights = b.floats([x.shape[-1], 3])
    h = b.add("MatMul", x, weights) if b.chance() else b.add("Einsum", x, weights, equation="...a,ab->...b")
    b.add("Add", h, b.add("Mul", b.add("Sub", h, b.floats([3]), offered=False), b.floats([]), offered=False))


@pattern
def joined_layers(b):
    x = b.pick(ranks=[3, 4], fits=lambda v: v.sample.size)
    shapes = [[b.between(1, 3), x.shape[1], *[1] * (x.rank - 2)] for _ in range(2)]
    b.add("Concat", *(b.add("Conv", x, b.floats(shape), offered=False) for shape in shapes), axis=b.choice([1, 1, 2]))
