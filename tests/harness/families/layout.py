"""Chains of reshapes and transposes."""

from itertools import permutations, product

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
