"""Chains of reshapes and transposes."""

from itertools import permutations, product

import numpy as np

from harness import case, family, shapes, typed

RESHAPES = [
    *(f"Reshape({{}}, {target})" for target in ([-1], [0, -1], [-1, 0], [1, 0, -1], [0, 0, 1], [2, -1])),
    "Reshape<allowzero = 1>({}, [0, 2])",
    *(f"Unsqueeze({{}}, {axes})" for axes in ([0], [-1], [0, 2])),
    *(f"Squeeze({{}}, {axes})" for axes in ([0], [-1])),
    *(f"Flatten<axis = {axis}>({{}})" for axis in (0, 1)),
]


@family("reshape_chain")
def two_reshapes():
    data = [(2,), ("n",), (0, 2), (1, 2), (2, 3), ("n", 1), (2, "n"), ("n", "m"), ("n", 1, "m")]
    for shape, first, second in product(data, RESHAPES, RESHAPES):
        yield case(f"{typed(shape)} x", f"t = {first.format('x')}; y = {second.format('t')}")
    for first, second in product(RESHAPES, repeat=2):
        yield case("float[1, n] x", f"t = {first.format('x')}; y = {second.format('t')}", opset=11)


@family("reshape_chain")
def computed_second_target():
    targets = [
        "s = Shape(z)",
        "a = Shape(z); s = Add(a, [1, 1])",
        "a = Shape<end = 1>(z); s = Concat<axis = 0>(a, [-1])",
    ]
    targets += ["a = Shape(z); s = Sub(a, [1, 0])", "a = Shape(z); s = Max(a, [1, 1])"]
    for first, target, allowzero in product(RESHAPES, targets, (0, 1)):
        body = f"t = {first.format('x')}; {target}; y = Reshape<allowzero = {allowzero}>(t, s)"
        yield case("float[n, m] x, float[k, l] z", body, sizes=(0, 1, 2))


@family("transpose_chain")
def two_transposes():
    perms = ["", *(f"<perm = {list(perm)}>" for perm in permutations(range(3)))]
    for shape, first, second, t in product([(2, 3, 2), ("n", "n", "n"), (0, "n", 1)], perms, perms, ("t", "y2")):
        yield case(f"{typed(shape)} x", f"{t} = Transpose{first}(x); y = Transpose{second}({t})")


@family("transpose_of_ones")
def moved_ones():
    for shape, perm, opset in product(shapes([3], (0, 1, 2, "n", "m")), permutations(range(3)), (11, 18)):
        yield case(f"{typed(shape)} x", f"y = Transpose<perm = {list(perm)}>(x)", opset=opset)


@family("transpose_after_split")
def unbound():
    for perm, axis, opset, lead in product(permutations(range(4)), range(-4, 4), (12, 18), (2, "n")):
        shape = [lead, 3, 16, 17]
        shape[perm[axis]] = 2
        split = f"t = Transpose<perm = {list(perm)}>(x); a, b = Split<axis = {axis}>(t, [1, 1])"
        yield case(f"{typed(shape)} x", f"{split}; y1 = Squeeze(a, [{axis}]); y2 = Squeeze(b, [{axis}])", opset=opset)


@family("transpose_between_reshapes")
def merged_and_parted():
    merges = ([-1, 2, 3], [0, -1, 3], [0, 0, -1], [-1, 3, 2])
    data = [(*lead, 2, 3) for lead in shapes([2], (1, 2, "n"))]
    lasts = ([2, 2, 3, 2], [2, -1, 3, 2], [-1, 2, 3, 2], [3, 2, 2, -1], [2, 3, -1, 2], [2, 2, 2, 3], [3, -1, 1, 2])
    for shape, merge, perm, last in product(data, merges, permutations(range(3)), lasts):
        body = f"t = Reshape(x, {merge}); u = Transpose<perm = {list(perm)}>(t); y = Reshape(u, {last})"
        yield case(f"{typed(shape)} x", body)
    for shape, merge, last in product(shapes([3], (0, 1, 2)), ([-1, 2], [2, -1], [0, -1]), permutations(range(3))):
        body = f"t = Reshape(x, {merge}); u = Transpose(t); y = Reshape<allowzero = 1>(u, {[shape[i] for i in last]})"
        yield case(f"{typed(shape)} x", body)


def _some_view(rng, name, shape):
    """Draw a Transpose, or a Reshape that parts or merges axes, and give it with the shape of its result."""
    if rng.random() < 0.5:
        perm = rng.permutation(len(shape)).tolist()
        return f"Transpose<perm = {perm}>({name})", [shape[axis] for axis in perm]
    primes = [p for size in shape for p in rng.permutation([2] * (size & -size).bit_length() + [3] * 6).tolist()]
    sizes, left = [1], int(np.prod(shape))
    for prime in primes:
        if left % prime == 0:
            left //= prime
            sizes[-1:] = [sizes[-1], prime] if rng.random() < 0.6 else [sizes[-1] * prime]
    return f"Reshape({name}, {sizes})", sizes


@family("transpose_between_reshapes")
def runs_of_views():
    rng = np.random.default_rng(0)
    for _ in range(1500):
        first = shape = rng.choice([1, 2, 3, 4, 6], rng.integers(2, 5)).tolist()
        steps = []
        for i in range(rng.integers(3, 6)):
            step, shape = _some_view(rng, f"v{i}", shape)
            steps.append(f"v{i + 1} = {step}")
        yield case(f"{typed(first)} v0", f"{'; '.join(steps)}; y = Neg(v{len(steps)})")


@family("transpose_between_reshapes")
def pixel_shuffles():
    for perm, lead, opset in product(permutations(range(1, 6)), (1, "n"), (10, 18)):
        turn = f"b = Transpose<perm = {[0, *perm]}>(a)"
        for fine in ([0, 2, 2, 2, 3, 5], [0, 2, 2, 2, 5, 3]):
            yield case(
                f"float[{lead}, 8, 3, 5] x",
                f"a = Reshape(x, {fine}); {turn}; y = Reshape(b, [0, 2, 6, 10])",
                opset=opset,
            )


@family("transpose_between_reshapes", "unshuffle_before_conv")
def pixel_unshuffles():
    perms = ([0, 1, 3, 5, 2, 4], [0, 1, 5, 3, 2, 4], [0, 3, 5, 1, 2, 4], [0, 1, 3, 5, 4, 2])
    readers = (
        "Conv(c, float[4,12,3,3]?, float[4]?)",
        "Conv(c, float[3,12,1,1]?)",
        "Conv<group = 2>(c, float[4,6,1,1]?)",
    )
    for perm, lead, opset, reader in product(perms, (1, "n"), (10, 18), readers):
        body = f"a = Reshape(x, [0, 3, 4, 2, 5, 2]); b = Transpose<perm = {perm}>(a); c = Reshape(b, [0, 12, 4, 5])"
        yield case(f"float[{lead}, 3, 8, 10] x", f"{body}; y = {reader}", opset=opset)


@family("reshapes_cancel")
def elementwise_between_reshapes():
    others = ("0.5", "float[1]?", "float[3]?", "float[2, 3]?", "float[2, 1]?", "float[1, 1, 1, 1]?", "a", "c")
    targets = ([-1, 3], [-1, 2, 3], [-1, 3, 2], [-1], [0, 0, 0])
    for shape, inner, outer, other in product([(2, 2, 3), ("n", 2, 3), ("n", 3)], targets, targets, others):
        body = f"a = Reshape(x, {inner}); c = Reshape(z, {inner}); b = Tanh(a); d = Sub(b, {other}); y = Reshape(d, {outer})"
        yield case(f"{typed(shape)} x, {typed(shape)} z", body, sizes=(0, 1, 2))


@family("needless_expand")
def unsqueezed_operands():
    for shape, axes, other in product(shapes([0, 1, 2], (1, 2, "n")), ([0], [1], [0, 1]), shapes([1, 3], (1, 2))):
        yield case(f"{typed(shape)} x, {typed(other)} z", f"u = Unsqueeze(x, {axes}); y = Sub(z, u)")


@family("resize_scales")
def computed_sizes():
    ways = ["m = Mul(s, {ints})", "c = Cast<to = 1>(s); f = Mul(c, {floats}); g = Floor(f); m = Cast<to = 7>(g)"]
    modes = [f'mode = "{mode}"' for mode in ("nearest", "linear", "cubic")]
    points = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    for way, factor, mode, point, opset in product(ways, (1, 2, 3, 7, 1.5, 0.5), modes, points, (11, 19)):
        sizes = way.format(ints=[1, 1, 2, int(factor)], floats=f"float[4]{{1, 1, 2, {factor}}}")
        resize = f'Resize<{mode}, coordinate_transformation_mode = "{point}">(x, float[0]{{}}, float[0]{{}}, m)'
        yield case("float[1, 2, h, w] x", f"s = Shape(x); {sizes}; y = {resize}", opset=opset, sizes=(0, 1, 2, 5))
