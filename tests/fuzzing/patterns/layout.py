"""Reshapes and transposes."""

from fuzzing.arguments import vector
from fuzzing.patterns import pattern


def reshape(b, x):
    sizes = list(x.shape)
    for _ in range(b.between(0, 2)):
        at = b.between(0, len(sizes))
        if b.chance(0.3):
            sizes.insert(at, 1)
        elif b.chance() and at < len(sizes) - 1:
            sizes[at : at + 2] = [sizes[at] * sizes[at + 1]]
        elif at < len(sizes) and sizes[at] % 2 == 0:
            sizes[at : at + 1] = [sizes[at] // 2, 2]
        elif at < len(sizes) - 1:
            sizes[at], sizes[at + 1] = sizes[at + 1], sizes[at]
    allowzero = b.opset >= 14 and b.chance(0.4)
    if not allowzero:
        sizes = [0 if x.shape[i : i + 1] == (size,) and b.chance(0.3) else size for i, size in enumerate(sizes)]
    if sizes and b.chance():
        sizes[b.between(0, len(sizes) - 1)] = -1
    return b.add("Reshape", x, vector(b, sizes), **({"allowzero": 1} if allowzero else {}))


def transpose(b, x):
    return b.add("Transpose", x, **({"perm": b.rng.permutation(x.rank).tolist()} if x.rank and b.chance(0.9) else {}))


def moved(b, x):
    route = b.between(0, 6)
    if route == 0:
        return b.listed("Unsqueeze", x, axes=[b.between(0, x.rank)])
    if route == 1:
        ones = [axis for axis, size in enumerate(x.shape) if size == 1]
        return b.listed("Squeeze", x, axes=[b.choice(ones)]) if b.chance(0.9) else b.add("Squeeze", x, offered=False)
    if route == 2:
        return b.add("Flatten", x, axis=b.between(0, x.rank))
    return reshape(b, x) if route < 5 else transpose(b, x)


@pattern
def layout_chain(b):
    x = b.pick("ffi")
    for _ in range(b.between(1, 3)):
        x = moved(b, x)


@pattern
def batched_transpose(b):
    x = b.pick(ranks=[3, 4])
    x = b.add("Tile", b.listed("Unsqueeze", x, axes=[0]), b.ints([2, 1, 1, 1])) if x.rank == 3 else x
    turned = b.add("Transpose", b.add("Reshape", x, vector(b, [-1, *x.shape[-2:]])), perm=[0, 2, 1])
    b.add("Reshape", turned, vector(b, [*x.shape[:-2], *x.shape[-2:][::-1]]))


@pattern
def elementwise_between_reshapes(b):
    x = b.pick(ranks=range(1, 5))
    inner = reshape(b, x)
    other = b.choice([inner, b.floats([]), b.floats(inner.shape[-1:])])
    b.add("Reshape", b.add(b.choice(["Add", "Mul", "Max"]), b.add("Abs", inner), other), vector(b, list(x.shape)))


@pattern
def pixel_shuffle(b):
    x = b.pick(ranks=[4], fits=lambda v: 0 < v.sample.size < 400)
    deep = b.add("Concat", x, b.add("Neg", x), b.add("Abs", x), x, axis=1, offered=False)
    n, c, h, w = x.shape
    fine, perm = b.choice([([n, c, 2, 2, h, w], [0, 1, 4, 2, 5, 3]), ([n, 2, 2, c, h, w], [0, 3, 4, 1, 5, 2])])
    turned = b.add("Transpose", b.add("Reshape", deep, vector(b, fine)), perm=perm)
    wide = b.add("Reshape", turned, vector(b, [n, c, 2 * h, 2 * w]))
    if b.chance():
        turned = b.add(
            "Transpose", b.add("Reshape", b.add("Neg", wide), vector(b, [n, c, h, 2, w, 2])), perm=[0, 1, 3, 5, 2, 4]
        )
        b.add("Conv", b.add("Reshape", turned, vector(b, list(deep.shape))), b.floats([2, 4 * c, 1, 1]))


@pattern
def resize_to_computed_sizes(b):
    x = b.pick(ranks=[4], fits=lambda v: 0 < v.sample.size < 400)
    sizes = b.add("Mul", b.add("Cast", b.add("Shape", x), to=1), b.constant([1, 1, 2, b.choice([1, 1.5, 3])], "f"))
    empty = b.constant([], "f")
    b.add("Resize", x, empty, empty, b.add("Cast", b.add("Floor", sizes), to=7), mode=b.choice(["nearest", "linear"]))
