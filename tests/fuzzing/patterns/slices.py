"""Cutting tensors up and joining them."""

import numpy as np

from fuzzing.arguments import axis_of, vector
from fuzzing.builder import MAX, MIN, Rejected
from fuzzing.patterns import pattern


def sliced(b, x, axis=None):
    axes = b.rng.permutation(x.rank)[: b.between(1, 2)].tolist() if axis is None else [axis]
    if not axes:
        raise Rejected
    steps = [b.choice([1, 1, 1, 1, 2, -1, -2]) for _ in axes]
    starts = [b.choice([0, 0, 1, 2, -1, -2, -9, 9]) for _ in axes]
    ends = [b.choice([MAX if step > 0 else MIN, x.shape[a], 1, 2, 3, -1, -2, 0, -9]) for a, step in zip(axes, steps)]
    if b.opset < 10 or b.chance(0.6):
        return b.listed("Slice", x, starts=starts, ends=ends, axes=axes, steps=steps)
    bounds = [vector(b, each) if max(map(abs, each)) < 99 else b.ints(each) for each in (starts, ends)]
    return b.add("Slice", x, *bounds, b.ints(axes), b.ints(steps))


@pattern
def slice_chain(b):
    x = b.pick("fi", range(1, 6))
    axis = axis_of(b, x) if b.chance() else None
    for _ in range(b.between(1, 2)):
        x = sliced(b, x, axis)


def cut_up(b, x, axis):
    edges = sorted({0, *(b.between(0, x.shape[axis]) for _ in range(2))})
    ends = [*edges[1:], b.choice([MAX, x.shape[axis]])]
    return [b.listed("Slice", x, starts=[edges[i]], ends=[ends[i]], axes=[axis]) for i in b.rng.permutation(len(edges))]


@pattern
def adjacent_slices(b):
    x = b.pick(ranks=range(1, 6))
    cut_up(b, x, axis_of(b, x))


@pattern
def concat(b):
    x = b.pick(ranks=range(1, 6))
    axis = axis_of(b, x)

    def fitting():
        if b.chance(0.3):
            return b.floats([b.between(0, 2) if i == axis % x.rank else size for i, size in enumerate(x.shape)])
        return b.pick(ranks=[x.rank], fits=lambda v: np.array_equal(np.delete(v.shape, axis), np.delete(x.shape, axis)))

    joined = b.add("Concat", x, *(fitting() for _ in range(b.between(0, 2))), axis=axis)
    if b.chance(0.3):
        b.add("Concat", fitting(), joined, axis=axis)
    elif b.chance():
        b.listed(
            "Slice",
            joined,
            starts=[b.choice([0, x.shape[axis]])],
            ends=[b.choice([x.shape[axis], MAX, -1])],
            axes=[axis],
        )
    else:
        sliced(b, joined, axis)


@pattern
def split(b):
    x = b.pick("fi", range(1, 6))
    axis, first = axis_of(b, x), b.between(0, 2)
    if b.chance():
        parts = b.listed("Split", x, outputs=2, attributes={"axis": axis}, split=[first, x.shape[axis] - first])
    else:
        parts = b.add("Split", x, outputs=2, axis=axis, **({"num_outputs": 2} if b.opset >= 18 else {}))
    if b.chance(0.3):
        b.add("Concat", *parts[:: b.choice([1, 1, -1])], axis=axis)


@pattern
def pad(b):
    x = b.pick(ranks=range(1, 4))
    pads = [b.choice([0, 0, 0, 1, -1]) for _ in range(2 * x.rank)]
    b.add("Pad", x, vector(b, pads)) if b.opset >= 11 else b.add("Pad", x, pads=pads)


@pattern
def sequence(b):
    x = b.pick(ranks=range(1, 5))
    axis = axis_of(b, x)
    split = b.choice([None, None, 2, [1, x.shape[axis] - 1]])
    if b.chance(0.6):
        keepdims = b.between(0, 1) if split is None else 1
        items = b.add("SplitToSequence", x, *([] if split is None else [b.ints(split)]), axis=axis, keepdims=keepdims)
    else:
        items = b.add("SequenceConstruct", x, b.add("Neg", x))
        items = b.add("SequenceInsert", items, x) if b.chance(0.3) else items
    if b.chance(0.3):
        b.add("ConcatFromSequence", items, axis=axis, new_axis=int(split is None and b.chance()))
    for _ in range(b.between(0, 3)):
        b.add("SequenceAt", items, b.ints(b.between(-1, 1)))
