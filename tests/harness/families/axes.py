"""Slices that move up, and Transposes that cancel."""

from itertools import permutations, product

from harness import MAX, case, family, typed

# Each turns x, of rank 3 with 2 channels on axis 1, into t.
OPS = [
    "t = Sigmoid(x)",
    "t = Mul(x, x)",
    "t = Add(x, float[2, 1]?)",
    "a = Neg(x); b = Abs(a); t = Sub(b, a)",
    "a = Exp(x); y2 = Neg(a); t = Neg(a)",
    "a = Exp(x); y2 = Shape(a); t = Neg(a)",
    "a = Cast<to = 11>(x); t = Clip(a, double{-1}, double{1})",
    "a = Transpose<perm = [0, 2, 1]>(x); t = MatMul(a, float[2, 3]?)",
    "t = MatMul(float[3, 2]?, x)",
    "a = Transpose<perm = [0, 2, 1]>(x); t = MatMul(a, x)",
    't = Einsum<equation = "abc,bd->cda">(x, float[2, 3]?)',
    "a = ReduceMean(x, [1]); b = Sub(x, a); t = Mul(b, b)",
    "a = Unsqueeze(x, [3]); b = Exp(a); t = ReduceMax<keepdims = 0>(b, [3])",
    *(f"t = Softmax<axis = {axis}>(x)" for axis in (0, 1, -1)),
    "a = Transpose<perm = [2, 0, 1]>(x); t = LayerNormalization(a, float[2]?, float[2]?)",
    "t = BatchNormalization(x, float[2]?, float[2]?, float[2]?, float[2]?)",
    "a = Neg(x); t = InstanceNormalization(a, float[2]?, float[2]?)",
    "t = Conv<pads = [1, 1]>(x, float[3, 2, 3]?, float[3]?)",
    "t = Conv<group = 2>(x, float[2, 1, 1]?, float[2]?)",
    "t = Conv<group = 2>(x, float[4, 1, 1]?)",
    "t = ConvTranspose(x, float[2, 3, 2]?, float[3]?)",
    "t = MaxPool<kernel_shape = [2], pads = [1, 0]>(x)",
    "a = Neg(x); t = Pad(a, [0, 0, 1, 0, 0, 0])",
    'a = Neg(x); t = Pad<mode = "edge">(a, [0, 1, 0, 0, 0, 0])',
    't = Resize<mode = "nearest">(x, float[0]{}, float[3]{1, 1, 2})',
    "s = Shape<end = 2>(x); z = Concat<axis = 0>(s, [5]); t = Resize(x, float[0]{}, float[0]{}, z)",
    "a = Exp(x); t = Concat<axis = 1>(a, x)",
    "a = Exp(x); t, y2 = Split<axis = 1>(a, [1, 1])",
    "a = Exp(x); t, u = Split<axis = 1>(a, [1, 1])",
    "a = Exp(x); t = Gather<axis = 1>(a, [1, 0, 1])",
    "a = Exp(x); t = Slice(a, [1], [9], [2])",
    "q = QuantizeLinear(x, float[2]?, int8[2]{0, 1}); t = DequantizeLinear(q, float[2]?, int8[2]{0, 1})",
    "q, s, z = DynamicQuantizeLinear(x); t = DequantizeLinear(q, s, z)",
    "a = Transpose<perm = [0, 2, 1]>(x); b = Reshape(a, [-1, 2]); c = Gemm(b, float[2, 2]?, float[2]?); s = Shape(a); t = Reshape(c, s)",
]
SHAPES = [(3, 2, 3), (1, 2, 2), ("n", 2, "m"), (2, 2, "m"), (0, 2, 3)]


@family("unread")
def one_picker():
    cuts = [(0, 1, 1), (1, 2, 1), (-1, MAX, 1), (0, MAX, 2), (1, 3, 1), (2, 1, 1), (-2, -1, 1), (1, -MAX, -1)]
    for op, shape, axis in product(OPS, SHAPES, range(3)):
        picks = [f"Slice(t, [{start}], [{end}], [{axis}], [{step}])" for start, end, step in cuts]
        picks += [f"Gather<axis = {axis}>(t, {indices})" for indices in (0, -1, [1], [2, 0])]
        for pick in picks[len(op) % 3 :: 3] if shape != SHAPES[2] else picks:
            yield case(f"{typed(shape)} x", f"{op}; y = {pick}", sizes=(0, 1, 3))


@family("unread")
def two_pickers():
    picks = ["Slice(t, [0], [1], [1])", "Slice(t, [2], [4], [1])", "Slice(t, [0, 1], [1, 9], [0, 1], [1, 3])"]
    picks += ["Gather<axis = 1>(t, -1)", "Gather<axis = 1>(t, [3, 0])", "Gather(t, 0)"]
    for first, second, shape in product(picks, picks, [(2, 6), ("n", 6), ("n", "m")]):
        yield case(f"{typed(shape)} x", f"a = Exp(x); t = Mul(a, x); y1 = {first}; y2 = {second}", sizes=(0, 1, 5))
        body = f"t = Exp(x); a = {first}; b = Sin(a); y = {second.replace('(t', '(b')}"
        yield case(f"{typed(shape)} x", body, sizes=(0, 1, 5))


@family("unread")
def axes_that_may_be_stretched():
    picks = ["Slice(t, [0], [1])", "Slice(t, [1], [2])", f"Slice(t, [-1], [{MAX}])", "Slice(t, [0], [2])", "Gather(t, -1)", "Gather(t, 1)"]  # fmt: skip
    for pick, other, opset in product(picks, ["m", 1, 3], (11, 18)):
        yield case(f"float[n, 2] x, float[{other}, 2] z", f"a = Exp(x); t = Add(a, z); y = {pick}", opset=opset)


BETWEEN = [
    "u = Relu(t)",
    "u = Add(t, float[2]?)",
    "u = Mul(t, float[2, 1]?)",
    "u = Add(t, t)",
    "v = Transpose<perm = PERM>(z); u = Sub(t, v)",
    "u = Tanh(t); y2 = Neg(u)",
    "u = Pad(t, [0, 1, 0, 2, 0, 0])",
    "u = Slice(t, [1], [9], [-1])",
    "v = Neg(t); u = Concat<axis = 1>(t, v)",
    "u, v = Split<axis = 1>(t, [1, 1]); y2 = Transpose(v)",
    "u = Gather<axis = 2>(t, [1, 0, 0])",
    "u = Softmax<axis = 0>(t)",
    "u = ReduceSum(t, [0, 2])",
    "u = ArgMax<axis = 1>(t)",
    "q = QuantizeLinear(t, float[2]?, int8[2]{0, 1}); u = DequantizeLinear<axis = 2>(q, float[2]?, int8[2]{3, 1})",
]


@family("transposes_cancel")
def around_a_web():
    for op, first, shape, opset in product(BETWEEN, permutations(range(3)), [(2, 2, 2), ("n", "n", "n")], (11, 18)):
        for second in ([first.index(axis) for axis in range(3)], [2, 1, 0]):
            body = f"t = Transpose<perm = PERM>(x); {op}; y = Transpose<perm = {second}>(u)".replace(
                "PERM", str(list(first))
            )
            yield case(f"{typed(shape)} x, {typed(shape)} z", body, opset=opset)


@family("transposes_cancel")
def around_a_dropped_axis():
    ops = ["Gather<axis = {}>(t, 1)", "ReduceMax<keepdims = 0>(t, [{}])", "ArgMin<keepdims = 0, axis = {}>(t)"]
    for op, axis, perm in product(ops, range(-1, 3), permutations(range(3))):
        body = f"t = Transpose<perm = {list(perm)}>(x); u = {op.format(axis)}; y = Transpose(u)"
        yield case("float[2, n, 3] x", body)


@family("transpose_into_weights", "requantized_weight")
def quantized_weights():
    scales = ["float{0.1}", "float{1e-39}", "float{1e37}", "float[3]{0.5, 0.1, 3}"]
    for dtype, first, second, axis in product(("int8", "uint8"), scales, scales, (0, 1)):
        weights = f"{dtype}[3, 3]{{0, 1, 2, 127, 4, 5, 6, 7, {255 if dtype == 'uint8' else -128}}}"
        zeros = [f"{dtype}[3]{{0, 1, 9}}" if "[" in scale else f"{dtype}{{3}}" for scale in (first, second)]
        body = f"d = DequantizeLinear<axis = 0>({weights}, {first}, {zeros[0]}); t = Transpose(d); "
        yield case("float[1] x", f"{body} y = QuantizeLinear<axis = {axis}>(t, {second}, {zeros[1]})")


@family("reduce_keeps_axes")
def axes_put_back():
    for op, shape, axes, back in product(
        ("Sum", "Max"), [(2, 3), (1, 1), ("n", "m"), (0, 2)], *[([0], [-1], [0, 1])] * 2
    ):
        for opset in (11, 18):
            body = f"t = Reduce{op}<keepdims = 0>(x, {axes}); y = Unsqueeze(t, {back})"
            yield case(f"{typed(shape)} x", body, opset=opset)
