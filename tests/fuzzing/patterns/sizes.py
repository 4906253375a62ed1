"""Arithmetic on sizes, and tensors that are made to a size."""

import numpy as np
from onnx import numpy_helper

from fuzzing.arguments import broadcastable, condition, some_size, vector
from fuzzing.patterns import pattern


@pattern
def size_arithmetic(b):
    value = b.pick("i", [0, 1], lambda v: v.sample.dtype == np.int64) if b.chance(0.4) else some_size(b)
    for _ in range(b.between(1, 3)):
        op = b.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Abs"])
        if op in ("Div", "Mod"):
            divisor = b.ints(b.choice([-3, -2, 1, 2, 3, 4])) if b.chance(0.8) else b.add("Add", some_size(b), b.ints(1))
            value = b.add(op, value, divisor, **({"fmod": b.between(0, 1)} if op == "Mod" else {}))
        elif op in ("Neg", "Abs"):
            value = b.add(op, value)
        else:
            value = b.add(op, value, some_size(b) if b.chance() else b.ints(b.between(-3, 4)))


@pattern
def size_choice(b):
    b.add("Where", condition(b), some_size(b), b.ints(b.between(0, 3)))


@pattern
def whole_shape(b):
    x = b.pick("fib")
    if b.chance(0.3):
        b.add("Size", x)
    elif x.rank:
        b.add(b.choice(["ReduceProd", "ReduceSum", "ReduceMax"]), b.add("Shape", x), keepdims=b.between(0, 1))


@pattern
def expand(b):
    x = b.pick("fb")
    sizes = [b.between(1, 3) if size == 1 else b.choice([size, 1]) for size in (*[1] * b.between(0, 1), *x.shape)]
    if sizes and b.chance():  # PyTorch's way to let -1 keep a size
        target = vector(b, [-1 if size == 1 else size for size in sizes])
        ones = b.add("ConstantOfShape", b.add("Shape", target), value=numpy_helper.from_array(np.ones(1, np.int64)))
        target = b.add("Where", b.add("Equal", target, b.add("Mul", ones, b.ints(-1))), ones, target)
    else:
        target = vector(b, sizes)
    wide = b.add("Expand", x, target)
    if b.chance():
        b.add("Add", wide, b.floats(broadcastable(b, wide.shape)) if b.chance() else b.pick())


@pattern
def creation(b):
    route = b.between(0, 2)
    if route == 0:
        b.add(
            "ConstantOfShape",
            vector(b, b.pick().shape),
            value=numpy_helper.from_array(np.full(1, b.between(0, 1), np.float32)),
        )
    elif route == 1:
        bounds = [b.listed("Squeeze", some_size(b), axes=[0]), b.ints(b.between(0, 2))][:: b.choice([1, -1])]
        b.add("Cast", b.add("Range", *bounds, b.ints(b.choice([1, 1, 2, -1]))), to=1)
    else:
        x = b.pick(ranks=range(1, 4))
        b.add("Tile", x, vector(b, [b.between(1, 2) for _ in x.shape]))


@pattern
def large_constant(b):
    """Around the limits of the size rule."""
    rows = b.choice([100, 400, 1000])
    table = b.floats([rows, 4]) if b.chance() else b.add("Expand", b.floats([1, 4]), b.ints([rows, 4]), offered=False)
    halves = [b.listed("Slice", table, starts=[at], ends=[at + 2], axes=[1]) for at in (0, 2)]
    x = b.add("ReduceMax", b.pick(fits=lambda v: v.sample.size), keepdims=0)
    for value in (*halves, table, b.add("Transpose", table)):
        if b.chance():
            b.add("ReduceMax", b.add("Add", value, x, offered=False), keepdims=0)
