"""Assignments to slices and reads of them, with their indices spelled out as exporters do."""

import numpy as np
from onnx import numpy_helper

from fuzzing.builder import MAX, Rejected
from fuzzing.patterns import pattern


def _cut(b):
    step = b.choice([1, 1, 1, 2, 3])
    return {"starts": [b.choice([0, 0, 1, 2, -1, -2])], "ends": [b.choice([MAX, MAX, 1, 2, 3, -1])], "steps": [step]}


def _sliced(b, x, axis, cut):
    return b.listed("Slice", x, starts=cut["starts"], ends=cut["ends"], axes=[axis], steps=cut["steps"])


def _positions(b, x, axis, cut=None):
    size = b.add("Gather", b.add("Shape", x), b.ints(axis))
    positions = b.add("Range", b.ints(0), size, b.ints(1), offered=False)
    return _sliced(b, positions, 0, cut) if cut else positions


def _spread(b, positions, axis, shape):
    along = b.add("Reshape", positions, b.ints([-1] + [1] * (shape.sample.size - 1 - axis)), offered=False)
    return b.add("Expand", along, shape, offered=False)


def _assigned(b, x, axis, cut, updates):
    how = {"reduction": b.choice(["add", "mul"])} if b.opset >= 16 and b.chance(0.2) else {}
    positions, form = _positions(b, x, axis, cut), b.between(0, 2)
    if form == 0:
        indices = _spread(b, positions, axis, b.add("Shape", updates))
        return b.add("ScatterElements", x, indices, updates, axis=axis, **how)
    if form == 1:
        perm = list(range(x.rank))
        perm[0], perm[axis] = axis, 0
        data, updates = (b.add("Transpose", var, perm=perm) for var in (x, updates))
        written = b.add("ScatterND", data, b.listed("Unsqueeze", positions, axes=[-1]), updates, **how)
        return b.add("Transpose", written, perm=perm)
    shape = b.listed("Slice", b.add("Shape", updates), starts=[0], ends=[axis + 1])
    ranges = [*(_positions(b, x, each) for each in range(axis)), positions]
    columns = [b.listed("Unsqueeze", _spread(b, own, each, shape), axes=[-1]) for each, own in enumerate(ranges)]
    return b.add("ScatterND", x, b.add("Concat", *columns, axis=-1, offered=False), updates, **how)


def _assignment(b, x, source, depth):
    axis, cut = b.between(0, x.rank - 1), _cut(b)
    old, given = _sliced(b, x, axis, cut), _sliced(b, source, axis, cut)
    if depth and b.chance(0.3):
        updates = _assignment(b, old, given, depth - 1)
    else:
        updates = b.add("Add", old, given) if b.chance(0.3) else b.add("Neg", given)
    return _assigned(b, x, axis, cut, updates)


@pattern
def assignments(b):
    if b.opset < 11:
        raise Rejected
    x = source = b.pick(ranks=range(1, 4))
    if b.chance(0.3):
        fill = numpy_helper.from_array(np.array([b.choice([0, 1.5])], x.sample.dtype))
        x = b.add("ConstantOfShape", b.add("Shape", x), value=fill)
    for _ in range(b.between(1, 3)):
        x = _assignment(b, x, source, 1)


@pattern
def window_read(b):
    x = b.pick("fi", range(1, 4))
    axis, cut = b.between(0, x.rank - 1), _cut(b)
    positions = _positions(b, x, axis, cut)
    if b.chance():
        b.add("Gather", x, positions, axis=axis)
    else:
        b.add("GatherElements", x, _spread(b, positions, axis, b.add("Shape", _sliced(b, x, axis, cut))), axis=axis)
