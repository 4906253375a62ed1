"""Elementwise ops, their neutral elements, casts, and nodes that repeat others."""

import numpy as np
from onnx import helper

from fuzzing.arguments import broadcastable
from fuzzing.patterns import pattern


@pattern
def constant(b):
    b.floats([b.between(1, 4) for _ in range(b.between(0, 3))], offered=True)


@pattern
def unary(b):
    b.add(b.choice(["Neg", "Abs", "Relu", "Identity", "Floor", "Dropout"]), b.pick())


@pattern
def binary(b):
    x = b.pick()
    other = b.floats(broadcastable(b, x.shape)) if b.chance(0.4) else b.pick()
    b.add(b.choice(["Add", "Sub", "Mul", "Max", "Less", "Greater"]), *b.choice([(x, other), (other, x)]))


@pattern
def repeat(b):
    node = b.choice(node for node in b.nodes if node.op_type not in ("Constant", "If", "Loop", "Scan"))
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    b.add(node.op_type, *(b.everything.get(name) for name in node.input), outputs=len(node.output), **attributes)


@pattern
def casts(b):
    x = b.pick("fib")
    for _ in range(b.between(1, 2)):
        x = b.add("Cast", x, to=b.choice([1, 6, 7, 7, 9, 11, 3]), offered=False)
    b.add("CastLike", x, b.pick("fi")) if b.chance(0.3) else b.add("Cast", x, to=b.choice([1, 7]))


@pattern
def neutral(b):
    x = b.pick("fib")
    x = b.add("Cast", x, to=b.choice([6, 7, 9])) if b.chance() else x
    op = b.choice(["And", "Or"] if x.sample.dtype == bool else ["Mul", "Div", "Add", "Sub"])
    number = b.between(0, 1) if x.sample.dtype == bool else int(op in ("Mul", "Div"))
    other = b.constant(np.full(broadcastable(b, x.shape), number), x.sample.dtype)
    b.add(op, *((other, x) if op != "Div" and b.chance() else (x, other)))


@pattern
def where(b):
    x = b.pick()
    if b.chance():
        test = b.constant(np.full(broadcastable(b, x.shape), b.chance()))
    else:
        test = b.add("Not", b.add("Less", x, b.floats([])), offered=b.chance())
    b.add("Where", test, *b.choice([(x, b.floats([])), (b.floats([]), x), (x, b.pick())]))
