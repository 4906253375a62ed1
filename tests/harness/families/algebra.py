"""Neutral elements, constant logic and Where."""

from itertools import product

from harness import case, family, shapes, typed

EDGES = [0.0, -0.0, float("nan"), float("inf"), -1.5, 1e-40]
DATA = shapes([0, 1], (0, 1, 2, "n")) + shapes([2], (1, "n"))
CONSTANT = [(), (0,), (1,), (2,), (1, 1), (2, 1)]


def with_constant(ops, dtypes, numbers):
    for op, dtype, shape, own, number in product(ops, dtypes, DATA, CONSTANT, numbers):
        constant = f"{typed(own, dtype)}{{{number}}}"
        values = {"x": EDGES} if dtype.startswith("float") else {"x": [0, 1]} if dtype == "bool" else {}
        for operands in (f"x, {constant}", f"{constant}, x"):
            yield case(f"{typed(shape, dtype)} x", f"y = {op}({operands})", values=values)


def with_mixed_constant(ops, dtype, neutral):
    for op, elements in product(ops, product((neutral, 1 - neutral if dtype == "bool" else 2), repeat=3)):
        yield case(f"{dtype}[n, 3] x", f"y = {op}(x, {dtype}[3]{{{', '.join(map(str, elements))}}})")


def with_unknown_rank(ops, dtype, neutral):
    for op, own in product(ops, CONSTANT):
        yield case(f"{dtype}[n] x", f"t = Squeeze(x); u = {op}(t, {typed(own, dtype)}{{{neutral}}}); y = Shape(u)")


@family("times_one")
def ones():
    yield from with_constant(["Mul", "Div"], ["float", "float16", "int32"], [1, -1])
    yield from with_mixed_constant(["Mul", "Div"], "float", 1)
    yield from with_unknown_rank(["Mul", "Div"], "float", 1)


@family("plus_zero")
def zeros():
    yield from with_constant(["Add", "Sub"], ["float", "int64", "uint8"], [0, 1])
    yield from with_mixed_constant(["Add", "Sub"], "int32", 0)


@family("constant_logic")
def truths():
    yield from with_constant(["And", "Or", "Xor"], ["bool"], [0, 1])
    yield from with_mixed_constant(["And", "Or"], "bool", 1)
    for opset, op, truth in product((7, 8), ("And", "Or"), (0, 1)):
        yield case("bool[2, 3] x", f"y = {op}(x, bool{{{truth}}})", opset=opset)


@family("constant_where")
def decided_conditions():
    for own, truth, a, b in product(CONSTANT, (0, 1), DATA, DATA):
        yield case(f"{typed(a)} a, {typed(b)} b", f"y = Where({typed(own, 'bool')}{{{truth}}}, a, b)")
    for elements in ("0, 1", "1, 0"):
        yield case("float[2] a, float[2] b", f"y = Where(bool[2]{{{elements}}}, a, b)")


@family("where_not")
def negated_conditions():
    others = ["", "y2 = Where(t, b, a)", "y2 = And(t, c)", "y2 = Identity(t)"]
    for own, a, b, other in product([(), (2,), ("n", 1)], DATA, [(), (2,), ("n",)], others):
        yield case(
            f"{typed(own, 'bool')} c, {typed(a)} a, {typed(b)} b",
            f"t = Not(c); y = Where(t, a, b); {other}",
            values={"c": [0, 1]},
        )
