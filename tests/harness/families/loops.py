"""Loop and Scan: what moves out of a body, and unrolling."""

from itertools import product

from harness import case, family

_STEPS = {"k": [0, 1, 3]}


def loop(arguments, body, outputs="y", state="float[?] h", results="float[?] next"):
    head = f"step (int64 i, bool going, {state}) => (bool go, {results})"
    return f"{outputs} = Loop<body = {head} {{ {body} }}>({arguments})"


@family("unroll")
def counted_loops():
    conditions = ("go = Identity(going)", "go = Less(i, 1)", "s = ReduceSum<keepdims = 0>(h); go = Less(s, 0.5)")
    updates = (
        "f = Cast<to = 1>(i); next = Add(h, f)",
        "next = Concat<axis = 0>(h, x)",
        "next = Identity(x)",
        "f = Cast<to = 1>(going); next = Mul(h, f)",
    )
    starts = ("bool{1}", "bool{0}", '""', "c")
    for trips, start, condition, update, opset in product((-1, 0, 1, 2, 3), starts, conditions, updates, (9, 13, 18)):
        body = loop(f"{trips}, {start}, x", f"{condition}; {update}")
        yield case("float[n] x, bool c", body, opset=opset, sizes=(1, 2), values={"c": [0, 1]})


@family("unroll")
def loops_that_count_for_themselves():
    for trips, bound, first in product(('""', 2, 40, "k"), (0, 3, 34), (0, 2)):
        body = f"m = Add(j, 1); go = Less(m, {bound}); next = Sin(h); row = Neg(h)"
        results = "int64 m, float[?] next, float[2] row"
        text = loop(f"{trips}, bool{{1}}, {first}, x", body, "y1, y2, y3", "int64 j, float[?] h", results)
        yield case("float[2] x, int64 k", text, values=_STEPS)
        yield case("float[2] x, int64 k", text, values=_STEPS, max_growth=1 << 20)


@family("unroll")
def rows_and_swapped_state():
    ends = ("float[?] b, float[?] a", "float[?] next, float[?] next", "float[?] a, float[?] next")
    for trips, end, row, opset in product((0, 1, 3), ends, ("float[2] r", "float[?] r", "float[?] a"), (11, 18)):
        body = "go = Identity(going); next = Sub(a, b); r = Neg(a)"
        text = loop(f"{trips}, bool{{1}}, x, z", body, "y1, y2, y3", "float[?] a, float[?] b", f"{end}, {row}")
        yield case("float[2] x, float[2] z", text, opset=opset)


@family("unroll")
def bodies_with_subgraphs():
    then, otherwise = "a () => (float[?] p) { p = Add(h, x) }", "b () => (float[?] q) { q = Neg(float[2]{1, 2}) }"
    for trips, test in product((1, 3), ("t = Less(i, 1)", "t = Identity(c)")):
        body = f"go = Identity(going); {test}; next = If<then_branch = {then}, else_branch = {otherwise}>(t)"
        yield case("float[2] x, bool c", loop(f"{trips}, bool{{1}}, x", body), values={"c": [0, 1]})
    for outer, inner in product((2, "k"), (2, "k", "i")):
        head = "inner (int64 j, bool on, float[?] u) => (bool more, float[?] v)"
        nested = f"next = Loop<body = {head} {{ more = Not(bool{{0}}); v = Add(u, h) }}>({inner}, bool{{1}}, x)"
        yield case(
            "float[n] x, int64 k", loop(f"{outer}, bool{{1}}, x", f"go = Identity(going); {nested}"), values=_STEPS
        )


@family("unroll")
def scans():
    head = "step (float[?] h, float[?] r) => (float[?] next, float[?] out) { next = Sub(r, h); out = Mul(next, r) }"
    for rows, taken, given, back, reverse in product((1, 2, "n"), (0, 1, -2), (0, 1, -1), (0, 1), (0, 1)):
        lists = f"scan_input_axes = [{taken}], scan_output_axes = [{given}], scan_input_directions = [{back}]"
        scan = f"Scan<num_scan_inputs = 1, {lists}, scan_output_directions = [{reverse}], body = {head}>(z, x)"
        shape = f"3, {rows}" if taken == 1 else f"{rows}, 3"
        for opset in (11, 18):
            yield case(f"float[{shape}] x, float[3] z", f"y1, y2 = {scan}; y3 = Shape(y2)", opset=opset, sizes=(1, 2))


@family("hoist")
def state_that_may_never_change():
    updates = ("w2 = Identity(w)", "w2 = Identity(z)", "w2 = Neg(w)", "w2 = Identity(h)", "w2 = Mul(w, 1.0)")
    for update, first, outputs, opset in product(updates, ("z", "float[2]{1, 2}"), ("y, u", "y, y2", "u, y"), (9, 18)):
        body = f"go = Identity(going); e = Neg(w); next = Mul(h, e); {update}"
        text = loop(f"k, bool{{1}}, x, {first}", body, outputs, "float[?] h, float[?] w", "float[?] next, float[?] w2")
        yield case("float[2] x, float[2] z, int64 k", text, opset=opset, values=_STEPS)


@family("hoist")
def work_that_may_fail_before_a_loop_of_no_steps():
    works = (
        "e = Sin(z)",
        "e = Add(z, z)",
        "e = Add(z, x)",
        "e = Reshape(z, [2])",
        "e = Gather(z, [1])",
        "e = MatMul(z, x)",
        "e = MatMul(z, z)",
        "t = Transpose(z); e = Abs(t)",
        "d = Div(4, k); e = Cast<to = 1>(d)",
        "d = Shape(z); e = Cast<to = 1>(d)",
    )
    for work, trips, start in product(works, ("k", 40), ("bool{1}", "c")):
        body = f"go = Identity(going); {work}; s = ReduceSum(e); next = Add(h, s)"
        values = _STEPS | {"c": [0, 1]}
        yield case("float[2] x, float[m] z, int64 k, bool c", loop(f"{trips}, {start}, x", body), values=values)
