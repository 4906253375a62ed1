"""Rules that rest on ranges: fills, clamps, conversions and the guard of a Softmax."""

from itertools import product

from harness import case, family, shapes, typed

INF, NAN = float("inf"), float("nan")
EDGES = [0.0, -0.0, NAN, INF, -INF, -1.5, 1e-40, 0.5, 2.5, 7.0, -3e38]


@family("known_fill", "times_one", "plus_zero", "constant_where", "constant_logic")
def masks():
    uses = [
        "f = Cast<to=1>(m); y = Mul(x, f)",
        "f = Cast<to=1>(m); d = Sub(1.0, f); b = Mul(d, -1e9); a = Add(x, b); y = Softmax(a)",
        "f = Cast<to=9>(m); b = Where(f, 0.0, float{-inf}); a = Add(x, b); y = Exp(a)",
        "f = Cast<to=9>(m); b = Where(f, 0.0, float{-inf}); a = Add(x, b); y = Div(1.0, a)",
        "f = Equal(m, 0); y = Where(f, -1.0, x)",
        "f = Cast<to=9>(m); p = Less(x, 1.0); y = And(p, f)",
        "r = Relu(x); y = Less(r, 0.0)",
        "r = Abs(x); y = GreaterOrEqual(r, 0.0)",
        "f = Cast<to=1>(m); y = Pow(x, f)",
    ]
    for use, shape, own, number in product(uses, [(2,), ("n", 2)], shapes([1, 2], (1, 2, "m")), (0, 1)):
        body = f"s = Shape(z); m = Expand({number}, s); {use}"
        yield case(f"{typed(shape)} x, {typed(own)} z", body, values={"x": EDGES}, sizes=(0, 1, 2))


@family("sum_of_ones")
def counts():
    for shape, axes, keep, dtype, opset in product(
        shapes([1, 2], (0, 2, "n", "m")), ([0], [-1], [0, 1]), (0, 1), ("int64", "float", "float16"), (11, 18)
    ):
        body = f"s = Shape(x); m = Expand({dtype}{{1}}, s); y = ReduceSum<keepdims={keep}>(m, {axes})"
        yield case(f"{typed(shape)} x", body, opset=opset)


@family("idempotent")
def twice():
    for inner, outer in product(("Floor", "Ceil", "Round", "Sign", "Abs", "Relu", "Exp"), repeat=2):
        yield case("float[3] x", f"t = {inner}(x); y = {outer}(t)", values={"x": EDGES})


@family("needless_clamp", "clamp_chain")
def clamps():
    for dtype, opset in (("float", 10), ("float", 18), ("float16", 18), ("double", 18), ("int64", 18)):
        bounds = [f"{dtype}{{{n}}}" for n in (-1, 0, 2)]
        steps = ["Relu(X)", "Abs(X)", *(f"{op}(X, {bound})" for op in ("Min", "Max") for bound in bounds)]
        if opset < 11:
            steps += ["Clip<min=0.0>(X)", "Clip<min=-1.0, max=2.0>(X)"]
        else:
            steps += [f"Clip(X, {a}, {b})" for a, b in product((*bounds, '""'), bounds)] + [f"Clip(X, {bounds[1]})"]
        numbers = [0, -2, 1, 9, 2**62, -(2**62)] if dtype == "int64" else EDGES[:-1]
        for first, second in product(steps, repeat=2):
            body = f"t = {first.replace('X', 'x')}; y = {second.replace('X', 't')}"
            yield case(f"{dtype}[{len(numbers)}] x", body, opset=opset, values={"x": numbers})


@family("clamp_before_quantize", "requantized_weight")
def quantizers():
    befores = ["t = Relu(x)", "t = Clip(x, 0.0, 6.0)", "t = Clip(x, -12.8, 12.7)", "t = Clip(x, 0.0, 25.5)"]
    pair = "q = QuantizeLinear(x, 0.1, ZERO); d = DequantizeLinear(q, 0.1, ZERO)"
    befores += [f"{pair}; t = {move}" for move in ("Transpose(d)", "Slice(d, [1], [9])", "Neg(d)")]
    for before, zero, scale in product(befores, ("uint8{0}", "uint8{3}", "int8{-128}", "int8{0}"), (0.1, 0.01, -0.1)):
        body = f"{before}; y = QuantizeLinear(t, {scale}, ZERO)".replace("ZERO", zero)
        yield case(
            "float[3,3] x", body, values={"x": [0.0, -0.04, -0.06, 5.9, 7, 13, -13, 30, -30]}, fold_quantized=True
        )


@family("cast_chain", "cast_into_table")
def casts_around_moves():
    moves = ["Transpose(a)", "Gather(a, i)", "Reshape(a, [-1])", "Tile(a, [2,1])"]
    for move, dtype, middle, to in product(moves, ("float16", "double", "int32", "bool"), (1, 7), (1, 6, 9, 10)):
        yield case(
            f"{dtype}[3,2] x, int64[2] i",
            f"a = Cast<to={middle}>(x); b = {move}; y = Cast<to={to}>(b)",
            values={"i": [2, 0]},
        )
        yield case("int64[n] i", f"b = Gather({dtype}[3,2]?, i); y = Cast<to={to}>(b)", values={"i": [2, 0]})


@family("shift_before_softmax")
def shifted_rows():
    for op, axes, axis, keep, opset in product(("Softmax", "LogSoftmax"), ([1], [2], [1, 2]), (1, 2), (0, 1), (11, 18)):
        body = f"m = ReduceMax<keepdims={keep}>(x, {axes}); d = Sub(x, m); y = {op}<axis={axis}>(d)"
        yield case("float[2,2,n] x", body, opset=opset)


@family("guard_after_product")
def guards():
    rows = [0.5, 1, -2, -INF, -INF, -INF, 1, -INF, 3, NAN, 1, 2, INF, 0, 1]
    for shape, values, axis, zero, opset in product(
        [(2, "n"), ("m", 2, "n"), ("n",)],
        [("n", 2), (2, "n", 1), ("n",)],
        (-1, 0),
        ("0.0", "float[1,1]{0}", "1.0"),
        (11, 18),
    ):
        body = f"p = Softmax<axis={axis}>(x); t = IsNaN(p); g = Where(t, {zero}, p); y = MatMul(g, v)"
        yield case(f"{typed(shape)} x, {typed(values)} v", body, opset=opset, values={"x": rows})


@family("constants_in_a_row")
def arithmetic():
    numbers = ("2.0", "0.3", "float[2]?", "float[2,1]?", "0.0")
    steps = [
        f"{op}({operands})"
        for op in ("Mul", "Div", "Add", "Sub")
        for k in numbers
        for operands in (f"X, {k}", f"{k}, X")
    ]
    for first, second, start in product(steps, steps, ("Neg(x)", "Mul(x, 3.0)")):
        yield case(
            "float[n,2] x", f"s = {start}; t = {first.replace('X', 's')}; y = {second.replace('X', 't')}", sizes=(1, 2)
        )


@family("gelu_halves_first")
def spelled_gelus():
    factors = ("0.5, a", "a, 0.5", "a, a", "a, 0.25", "a, float[1, 1]{0.5}")
    for halved, last in product(factors, ("x, h", "h, x", "h, h", "d, h")):
        body = f"d = Div(x, 1.4142135); e = Erf(d); a = Add(e, 1.0); h = Mul({halved}); y = Mul({last})"
        yield case("float[n] x", body, values={"x": [0, -0.0, -3, 0.7, 3e38, -3e38, float("inf")]}, sizes=(0, 7))
