"""The lowerings of `--avoid-ops` that work along axes or by positions, at each opset that has their op."""

from itertools import product
from math import inf, nan

from harness import case, family
from harness.families.formulas import FLOATS, avoided, extremes, opsets_of

_ROWS = [1, 2, 3, 0, 0, 0, -inf, -inf, -inf, -inf, 1, 2, inf, 1, 2, 400, 300, 1e-20]
_ROWS += [nan, 1, 2, 1, nan, 2, -90, -95, -99, -1, 0, 1]
_MOVED = ("float", "float16", "int64", "uint8", "bool")


def _reductions(rule, *op_types):
    @family(rule)
    def members():
        forms = ("(x)", "<keepdims = 0>(x, [-1])", "(x, [1])", "<axes = [0]>(x)", "<axes = [1], keepdims = 0>(x)")
        forms += ("(x, a)", "<noop_with_empty_axes = 1>(x, [])")
        for op_type, dtype, form in product(op_types, (*FLOATS, "int32"), forms):
            values = {"x": _ROWS if dtype in FLOATS else [1, 5, 2], "a": [1, -2]}
            yield from avoided(f"{dtype}[n, 3] x, int64[1] a", op_type + form, values=values, sizes=(0, 1, 2))


_reductions("reduction_as_sum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
_reductions("log_sum_exp_formula", "ReduceLogSumExp")
_reductions("mean_as_sum", "ReduceMean")


@family("softmax_formula")
def softmaxes():
    for op_type, dtype, axis in product(("Softmax", "LogSoftmax"), FLOATS, ("", "<axis = 0>", "<axis = -1>")):
        yield from avoided(f"{dtype}[n, 2, m] x", f"{op_type}{axis}(x)", sizes=(0, 1, 3))
        yield from avoided(
            f"{dtype}[1, 3] x", f"{op_type}{axis}(x)", values={"x": [*_ROWS[:6], *_ROWS[9:12], 400, 1, 0]}
        )


@family("lp_norm_formula")
def lp_norms():
    for dtype, p, axis in product(FLOATS, (1, 2), (0, 1, -1)):
        node = f"LpNormalization<p = {p}, axis = {axis}>(x)"
        yield from avoided(f"{dtype}[n, 3] x", node, values={"x": _ROWS}, sizes=(0, 1, 2))


@family("global_pool_formula")
def global_pools():
    for op_type, dtype, shape in product(("GlobalAveragePool", "GlobalMaxPool"), FLOATS, ("3", "m", "3, 3", "m, 1, 3")):
        rows = _ROWS[:18] if "," in shape else _ROWS  # in a long window onnxruntime keeps some NaNs
        yield from avoided(f"{dtype}[n, 2, {shape}] x", f"{op_type}(x)", values={"x": rows}, sizes=(0, 1, 3))


@family("batch_norm_formula")
def batch_norms():
    for dtype, shape in product(FLOATS, ("n, 3", "n, 3, 2", "2, 3, n, 1")):
        node = f"BatchNormalization<epsilon = 0.1>(x{f', {dtype}[3]?' * 4})"
        yield from avoided(f"{dtype}[{shape}] x", node, values={"x": _ROWS})
    yield from avoided("float[n, 3, 2] x", f"BatchNormalization<spatial = 0>(x{', float[3, 2]?' * 4})")
    yield from avoided("float16[n, 3] x, float[3] s", "BatchNormalization(x, s, s, float[3]?, float[3]?)")


def _running_sums(dtypes):
    for dtype, exclusive, reverse in product(dtypes, (0, 1), (0, 1)):
        for shape, axis in (("n, 5", -1), ("4, n, 2", 0), ("1, n", 0), ("n, 0", 1), ("3", 0), ("600", 0), ("n", 0)):
            node = f"CumSum<exclusive = {exclusive}, reverse = {reverse}>(x, {axis})"
            values = {"x": _ROWS[:21] if dtype in FLOATS else extremes(dtype)}
            yield from avoided(f"{dtype}[{shape}] x", node, values=values, sizes=(0, 2))


@family("cumsum_as_matmul")
def sums_of_integers():
    yield from _running_sums(("int32", "int64"))


@family("cumsum_as_shifts")
def sums_of_floats():
    yield from _running_sums(FLOATS)


@family("expand_formula")
def expansions():
    pairs = [("", "[2, 3]"), ("n, 1", "[2, 1, 3]"), ("n", "[3]"), ("1, 2", "[0, 1]"), ("2", "[1, 1]"), ("n, 1", "s")]
    for dtype, (shape, target), more in product((*_MOVED, "string"), pairs, ([], ["Tile"])):
        values = {"s": [1, 3, 3, 0, 1, 1]} | ({} if dtype == "string" else {"x": extremes(dtype)[::-1]})
        inputs = f"{dtype}{shape and f'[{shape}]'} x, int64[2] s"
        yield from avoided(inputs, f"Expand(x, {target})", *more, values=values, sizes=(0, 1, 3))


@family("tile_formula")
def tiles():
    counts = ("[2, 3]", "[1, 0]", "[1, 515]", "r", "t")
    for dtype, shape, repeats, more in product(("float", "bool", "string"), ("2, 1", "n, 2"), counts, ([], ["Expand"])):
        before = "s = Shape(z); t = Concat<axis = 0>(s, [2]); " if repeats == "t" else ""
        inputs, values = f"{dtype}[{shape}] x, int64[2] r, float[m] z", {"r": [2, 3, 0, 1, 1, 0]}
        yield from avoided(inputs, f"Tile(x, {repeats})", *more, before=before, values=values, sizes=(0, 2))


@family("constant_as_expand")
def constants():
    fills = ("", "<value = float[1] {-0.0}>", "<value = int64[1] {7}>", "<value = bool[1] {1}>")
    for fill, rank, more in product(fills, (0, 2), ([], ["Expand"])):
        yield from avoided(f"int64[{rank}] s", f"ConstantOfShape{fill}(s)", *more, values={"s": [2, 3, 0, 1]})


@family("trilu_as_where")
def triangles():
    for dtype, shape, upper, k in product(_MOVED, ("3, 4", "2, n, m"), (0, 1), ("", ", -1", ", k")):
        values = {"x": extremes(dtype), "k": [1, -2, 9]}
        node = f"Trilu<upper = {upper}>(x{k})"
        yield from avoided(f"{dtype}[{shape}] x, int64 k", node, values=values, sizes=(0, 1, 4))


@family("one_hot_formula")
def one_hots():
    sources = (("int64", "i = Identity(x); "), ("int32", "i = Identity(x); "), ("uint8", "i = Cast<to = 7>(x); "))
    for (dtype, before), axis, depth in product((*sources, ("float", "i = Abs(x); ")), (0, 1, -1), ("3", "[1]", "3.0")):
        node, values = f"OneHot<axis = {axis}>(i, {depth}, v)", {"x": [0, 2, 3, 1.5, 100], "v": [-0.0, 2, nan, inf]}
        values["x"] += [] if dtype == "uint8" else [-1, -3, -4]
        yield from avoided(f"{dtype}[n, 2] x, float[2] v", node, before=before, values=values, sizes=(0, 2))


@family("blocks_as_transpose")
def blocks():
    for op_type, mode in product(("DepthToSpace", "SpaceToDepth"), ("", ', mode = "CRD"')):
        for side, shape in (
            (2, "1, 8, 2, 4"),
            (3, "n, 18, 3, 6"),
            (2, "n, 8, h, w"),
            (2, "2, c, 2, w"),
            (1, "1, 2, h, 2"),
        ):
            yield from avoided(f"float[{shape}] x", f"{op_type}<blocksize = {side}{mode}>(x)", sizes=(0, 2, 4))


@family("size_as_product")
def sizes():
    for shape in ("n", "n, 3, m", "n, n"):
        yield from avoided(f"float[{shape}] x", "Size(x)")


@family("nonzero_as_mask")
def masked_writes():
    read, filled = "v = GatherND(x, i); ", "s = Shape(v); "
    updates = [read + each for each in ("u = Mul(v, 0.5)", "e = Exp(v); u = Sub(e, v)", "u = Add(v, float[1]?)")]
    updates += [read + filled + each for each in ("u = Expand(2.0, s)", "u = ConstantOfShape(s)")]
    updates += [read + each for each in ("u = Softmax<axis = 0>(v)", "e = ReduceMax(v); u = Sub(v, e)")]
    updates += [read + "e = Size(i); f = Cast<to = 1>(e); u = Div(v, f)", "u = GatherND(z, i)"]
    masks = ("m = Less(x, 0.0)", "m = Relu(x)", "r = Gather<axis = 1>(x, 0); m = Less(r, 0.0)", "m = Less(z, 0.0)")
    for mask, update, opset in product(masks, updates, opsets_of("ScatterND")):
        body = f"{mask}; p = NonZero(m); i = Transpose(p); {update}; y = ScatterND(x, i, u)"
        again = "; w = GatherND(y, i); t = Neg(w); y2 = ScatterND(y, i, t)" if opset % 2 else ""
        options = {"values": {"x": [-1, 2, nan, -inf, 0.0, -3, inf]}, "sizes": (0, 1, 3), "avoid_ops": ["NonZero"]}
        yield case("float[n, 3] x, float[k, 3] z", body + again, opset=opset, **options)


@family("nonzero_as_mask")
def counts():
    readers = ("y = Shape(p)", "y = Size(p)", "i = Transpose(p); y = Shape(i)", "y = Shape<start = -1>(p)")
    for dtype, shape, reader, opset in product(_MOVED, ("n", "2, n"), readers, opsets_of("NonZero")):
        options = {"values": {"x": extremes(dtype)}, "avoid_ops": ["NonZero"]}
        yield case(f"{dtype}[{shape}] x", f"p = NonZero(x); {reader}", opset=opset, **options)
