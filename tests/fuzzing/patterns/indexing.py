"""Gathers, reductions and scatters."""

import numpy as np

from fuzzing.arguments import axis_of
from fuzzing.patterns import pattern


@pattern
def indexing(b):
    x = b.pick("fi", range(1, 5))
    axis = axis_of(b, x)
    if b.chance(0.2):
        b.add("NonZero", x)
    elif b.chance(0.3):
        b.listed("ReduceSum", x, attributes={"keepdims": b.between(0, 1)}, axes=[axis])
    else:
        b.add("Gather", x, b.ints(b.rng.integers(-1, 1 + (x.shape[axis] > 1), [2] * b.between(0, 1))), axis=axis)


@pattern
def scatter(b):
    x = b.pick(ranks=range(1, 4))
    rows = b.rng.permutation(x.shape[0]) if b.chance(0.3) else np.arange(x.shape[0])
    rows = rows[: b.choice([0, 1, len(rows), len(rows)])]
    shape = (len(rows), *x.shape[1:])
    updates = b.add("Neg", x) if shape == x.shape and b.chance() else b.floats(shape)
    reduction = {"reduction": "add"} if b.opset >= 16 and b.chance(0.3) else {}
    if b.chance():
        b.add("ScatterND", x, b.ints(rows[:, None]), updates, **reduction)
    else:
        b.add(
            "ScatterElements",
            x,
            b.ints(np.broadcast_to(rows.reshape(-1, *[1] * (x.rank - 1)), shape)),
            updates,
            **reduction,
        )
