"""Constants that go into the weights beside them, and the rules that make a Gemm."""

from itertools import product

from harness import case, family, shapes, typed

# The shape of x, and a layer with two output channels.
LAYERS = [
    (("n", 2, 3), "Conv(x, T[2, 2, 2]?)"),
    (("n", 2, 2, 2), "Conv<group = 2>(x, T[2, 1, 1, 1]?, T[2]?)"),
    (("n", 3, 1), "ConvTranspose(x, T[3, 2, 2]?, T[2]?)"),
    (("n", 4, 2), "ConvTranspose<group = 2>(x, T[4, 1, 1]?)"),
    (("n", 3), "Gemm(x, T[3, 2]?)"),
    (("n", 2), "Gemm<transB = 1, alpha = 2.0, beta = 0.5>(x, T[2, 2]?, T[2]?)"),
    ((3, 2), "Gemm<transA = 1>(x, T[3, 2]?, T[2, 1]?)"),
    ((2, 2), "Gemm<beta = 0.0>(x, T[2, 2]?, T?)"),
    ((3,), "MatMul(x, T[3, 2]?)"),
    (("n", 2), "MatMul(x, T[2, 2]?)"),
    (("n", 2, 2), "MatMul(x, T[2, 2]?)"),
    ((2, 2), "MatMul(T[2, 2]?, x)"),
    ((2, 2), "MatMul(x, T[2]?)"),
    ((2, 2), "MatMul(x, T[2, 2, 2]?)"),
]
CONSTANTS = [(), (1,), (2,), (1, 2), (2, 1), (2, 2), (2, 1, 1), (1, 2, 1), (1, 1, 1, 1, 1)]


def member(shape, body, dtype="float", **options):
    """T is the dtype."""
    body = body.replace("T[", f"{dtype}[").replace("T?", f"{dtype}?")
    return case(f"{typed(shape, dtype)} x", body, sizes=(1, 2, 3), **options)


def after_layers(ops):
    for (shape, layer), op, own, dtype in product(LAYERS, ops, CONSTANTS, ("float", "float16", "int32")):
        for operands in (f"t, {typed(own, 'T')}?", f"{typed(own, 'T')}?, t"):
            if dtype == "float" or operands[0] == "t":
                yield member(shape, f"t = {layer}; y = {op}({operands})", dtype)
    for (shape, layer), op in product(LAYERS, ops):
        yield member(shape, f"y1 = {layer}; y2 = {op}(y1, T?)")


@family("scale_into_weights")
def scaled_layers():
    yield from after_layers(["Mul", "Div"])
    for (shape, layer), op, number in product(LAYERS, ("Mul", "Div"), ("0.0", "-2.0")):
        yield member(shape, f"t = {layer}; y = {op}(t, {number})")


@family("scale_into_weights")
def scales_further_on():
    between = ["Add(t, T[2]?)", "Add(T[2, 1]?, t)", "Transpose(t)", "Reshape(t, [-1])", "Unsqueeze(t, [0])", "Relu(t)"]
    for (shape, layer), step, own in product(LAYERS, between, CONSTANTS[:5]):
        yield member(shape, f"t = {layer}; u = {step}; y = Mul(u, {typed(own, 'T')}?)")
    for own in CONSTANTS[:2]:
        yield member((3,), f"t = MatMul(x, T[3, 1]?); u = Squeeze(t); y = Mul(u, {typed(own, 'T')}?)")


@family("bias_into_weights")
def shifted_layers():
    yield from after_layers(["Add", "Sub"])


@family("batch_norm_into_weights")
def normalized_layers():
    for (shape, layer), opset, dtype, how in product(LAYERS, (9, 14, 15), ("float", "double"), ("", "<epsilon = 0.5>")):
        yield member(
            shape, f"t = {layer}; y = BatchNormalization{how}(t, T[2]?, T[2]?, T[2]?, T[2]?)", dtype, opset=opset
        )
    for shape, layer in LAYERS:
        yield member(
            shape, f"t = {layer}; y, m, v = BatchNormalization<training_mode = 1>(t, T[2]?, T[2]?, T[2]?, T[2]?)"
        )


@family("pad_into_conv")
def padded_convolutions():
    pads = [[0, 0, a, 0, 0, b] for a, b in product((-1, 0, 1, 2), repeat=2)] + [[1, 0, 1, 0, 0, 0]]
    fills = ["Pad(x, {})", "Pad(x, {}, 0.0)", "Pad(x, {}, 1.0)", 'Pad<mode = "edge">(x, {})']
    windows = ["", "<pads = [1, 0]>", "<strides = [2]>", '<auto_pad = "VALID">', '<auto_pad = "SAME_UPPER">']
    for own, fill, window, opset in product(pads, fills, windows, (10, 18)):
        yield member((1, 2, "n"), f"t = {fill.format(own)}; y = Conv{window}(t, T[2, 2, 2]?)", opset=opset)
    for axes in ([2], [-1], [3], [0]):
        yield member((1, 2, "n", 3), f"t = Pad(x, [1, 2], , {axes}); y = Conv(t, T[2, 2, 2, 2]?)")


@family("matmul_add_to_gemm")
def products_with_a_bias():
    for a, b, own in product([(3,), (2, 2, 3), *((size, 3) for size in (0, 1, 2, "n"))], (1, 2, "m"), CONSTANTS):
        for dtype, opset in (("float", 7), ("float", 18), ("double", 18), ("int32", 18)):
            body = f"t = MatMul(a, b); y = Add({typed(own, dtype)}?, t)"
            yield case(f"{typed(a, dtype)} a, {dtype}[3, {b}] b", body, opset=opset)


@family("gemm_between_reshapes")
def batched_projections():
    firsts = ["Unsqueeze(x, [0])", "Unsqueeze(x, [1])", "Reshape(x, [-1, 2, 2])", "Reshape(x, [0, -1, 2])"]
    lasts = ["Reshape(v, [-1, 4])", "Reshape(v, [0, 0, 2, 2])", "Reshape(v, [-1, 2, 2])", "Squeeze(v, [0])", "Neg(v)"]
    others = ["", "y2 = Neg(t)", "p = MatMul(t, float[2, 2]?); q = Add(p, float[2]?); y2 = Reshape(q, [-1])"]
    for rows, first, bias, last, other in product((2, "n"), firsts, [(4,), (), (1, 4)], lasts, others):
        body = f"t = {first}; u = MatMul(t, float[2, 4]?); v = Add(u, {typed(bias)}?); y = {last}; {other}"
        yield case(f"float[{rows}, 2] x", body)


@family("transpose_into_gemm")
def transposed_factors():
    for size, perms, flags in product((2, "n"), shapes([2], ("[1, 0]", "[0, 1]")), shapes([2], (0, 1))):
        for bias, t in product(("", ", float[2]?"), ("t", "y2")):
            gemm = f"Gemm<transA = {flags[0]}, transB = {flags[1]}, alpha = 2.0>({t}, u{bias})"
            body = f"{t} = Transpose<perm = {perms[0]}>(a); u = Transpose<perm = {perms[1]}>(b); y = {gemm}"
            yield case(f"float[{size}, {size}] a, float[{size}, {size}] b", body)
