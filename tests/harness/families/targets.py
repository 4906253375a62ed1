"""Computed shape arguments."""

from itertools import product

from harness import case, family, shapes, typed

# Vectors of length 1, from z of shape [n, m].
ENTRIES = {
    "n": "",
    "m": "",
    "both": "both = Mul(n, m)",
    "twice": "twice = Mul(n, [2])",
    "less": "less = Sub(n, [1])",
    "more": "more = Add(n, [1])",
    "back": "back = Neg(m)",
    "least": "least = Min(n, [2])",
    "half": "half = Div(n, [2])",
}


def entries(*names):
    return "; ".join(
        ["n = Shape<end = 1>(z); m = Shape<start = 1>(z)", *(ENTRIES.get(n, "") for n in sorted({*names}))]
    )


@family("reshape_target")
def computed_reshapes():
    names = ("n", "m", "both", "twice", "less", "[-1]", "[0]", "[2]")
    targets = shapes([1, 2], names) + shapes([3], ("n", "m", "[-1]", "[2]"))
    for shape, target, allowzero in product(
        [("n", "m"), ("n", 2), (2, "n"), ("n", "m", 2), ("k",), ("n", "k")], targets, (0, 1)
    ):
        body = (
            f"{entries(*target)}; s = Concat<axis = 0>({', '.join(target)}); y = Reshape<allowzero = {allowzero}>(x, s)"
        )
        yield case(f"{typed(shape)} x, float[n, m] z", body)


@family("expand_target", "expand_to_nothing")
def computed_expands():
    for shape, target in product(
        shapes([0, 1, 2], (1, 2, "n", "m")), shapes([1, 2], ("n", "m", "least", "[0]", "[1]", "[2]"))
    ):
        body = f"{entries(*target)}; s = Concat<axis = 0>({', '.join(target)}); y = Expand(x, s)"
        yield case(f"{typed(shape)} x, float[n, m] z", body)


@family("slice_bounds")
def computed_bounds():
    bounds = (*ENTRIES, "[0]", "[-1]")
    for shape, start, end, step in product([("n", 2), ("m", "n"), (3, "n")], bounds, bounds, (1, 2, -1)):
        for axis in (0, -1) if step == 1 else (0,):
            body = f"{entries(start, end)}; y = Slice(x, {start}, {end}, [{axis}], [{step}])"
            yield case(f"{typed(shape)} x, float[n, m] z", body, trust_dim_names=True)
    for start in ("less", "more"):  # an axis that is known not to be empty
        body = (
            f"t = Concat<axis = 0>(x, float[1]?); {entries(start)}; y = Slice(t, n, {start}); y2 = Slice(t, {start}, n)"
        )
        yield case("float[n] x, float[n, m] z", body, trust_dim_names=True)


@family("cast_like")
def casts_like():
    dtypes = ("bool", "uint8", "int32", "int64", "float16", "float", "double")
    for source, like, opset in product(dtypes, dtypes, (15, 19, 21)):
        yield case(f"{source}[n] x, {like}[m] z", "y = CastLike(x, z)", opset=opset, values={"x": [0, 1, 2.5, 100]})
