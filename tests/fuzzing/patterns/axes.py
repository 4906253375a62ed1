"""Work of which only a part is read, and work between Transposes."""

from fuzzing.patterns import pattern


def some_work(b, x):
    axis, route = b.between(0, x.rank - 1), b.between(0, 7)
    if route == 0:
        return b.add("MatMul", x, b.floats((x.shape[-1], b.between(1, 4))))
    if route == 1:
        return b.add(b.choice(["Add", "Mul"]), x, b.floats(x.shape[axis:] if b.chance() else x.shape[-1:]))
    if route == 2:
        return b.add("Add", x, b.pick(fits=lambda var: var.shape == x.shape))
    if route == 3:
        return b.add("Sub", x, b.listed("ReduceSum", x, axes=[axis]))
    if route == 4:
        return b.listed("Pad", x, pads=[int(i == axis) for i in range(2 * x.rank)])
    if route == 5:
        return b.add("Concat", x, b.add("Neg", x), axis=axis)
    if route == 6:
        flat = b.add("Abs", b.add("Flatten", x, axis=axis))
        return b.add("Reshape", flat, b.add("Shape", x))
    return b.add(b.choice(["Relu", "Neg"]), x)


@pattern
def partly_read(b):
    x = b.pick(ranks=range(1, 5))
    for _ in range(b.between(1, 3)):
        x = some_work(b, x)
    for _ in range(b.between(1, 2)):
        axis = b.between(0, x.rank - 1)
        at = b.between(-x.shape[axis], x.shape[axis] - 1)
        if b.chance():
            b.add("Gather", x, b.ints(at if b.chance() else [at, 0]), axis=axis)
        else:
            b.listed("Slice", x, starts=[at], ends=[at + b.between(1, 2) or 2**63 - 1], axes=[axis])


@pattern
def between_transposes(b):
    x = b.pick(ranks=range(2, 5))
    perm = b.rng.permutation(x.rank)
    x = b.add("Transpose", x, perm=perm.tolist())
    for _ in range(b.between(1, 3)):
        x = some_work(b, x)
    b.add("Transpose", x, perm=(perm.argsort() if b.chance(0.8) else perm).tolist())
    if b.chance(0.2):
        unbound(b, b.listed("Unsqueeze", x, axes=[0]))


def unbound(b, x):
    """A Transpose that is taken apart along one axis, on enough elements for its kind to matter."""
    x = b.add("Tile", x, b.ints([2, *[1] * (x.rank - 2), 96]))
    perm = b.rng.permutation(x.rank).tolist()
    axis = perm.index(0)
    for part in b.listed("Split", b.add("Transpose", x, perm=perm, offered=False), 2, {"axis": axis}, split=[1, 1]):
        b.listed("Squeeze", part, axes=[axis])
