"""The lowerings of the ops that pad, gather, sample or recur, and of those that ONNX defines as functions."""

from itertools import product

from harness import case, family
from harness.families.formulas import avoided, opsets_of
from harness.families.microsoft import either, floats, integers


@family("pad_as_concat")
def pads():
    widths = ("0, 1, 0, 2", "2, 0, 1, 1", "-1, 1, 1, 0", "0, -1, 0, -1", "0, 4, 0, 0")
    for mode, pads, shape in product(("constant", "reflect", "edge", "wrap"), widths, ("3, 4", "n, m")):
        yield from avoided(f"float[{shape}] x", f'Pad<mode = "{mode}">(x, [{pads}])', sizes=(0, 1, 3))
    for dtype in ("float", "int64", "bool"):
        yield from avoided(f"{dtype}[n, 2] x, {dtype} v", "Pad(x, [1, 2], v, [-1])")


@family("pad_into_max_pool")
def pads_before_pools():
    fills = ("float{-inf}", "0.0", "float{-1}")
    for before, fill, pads, how in product(
        ("Identity", "Relu"),
        fills,
        ("0, 0, 0, 0, 0, 0, 1, 1", "0, 0, 2, 1, 0, 0, 3, 0"),
        ("", ", ceil_mode = 1", ", pads = [1, 0, 0, 1]"),
    ):
        body = f"a = {before}(x); p = Pad(a, [{pads}], {fill}); y = MaxPool<kernel_shape = [3, 3], strides = [2, 2]{how}>(p)"
        yield case("float[n, 2, 4, 5] x", body)


@family("pad_into_conv")
def pads_before_casts():
    for dtype in ("uint8", "float16", "int64"):
        body = "p = Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]); c = Cast<to = 1>(p); y = Conv(c, float[2, 2, 3, 3]?)"
        yield case(f"{dtype}[n, 2, 4, 5] x", body)


@family("tuples_as_gather")
def tuples():
    for data, indices, batch in product(("2, 3, 4", "2, 3, m, 2", "2, n, m"), ("2, 1", "2, 2", "2, k, 2", "3"), (0, 1)):
        node = "GatherND<batch_dims = 1>(x, i)" if batch else "GatherND(x, i)"
        yield from avoided(
            f"float[{data}] x, int64[{indices}] i", node, values={"i": [0, -1, 1, 1, -2, 0]}, sizes=(2, 3)
        )


@family("elements_as_gather")
def elements_along_dynamic_axes():
    for axis, indices in product((0, 1, -1), ("k, 2, m", "1, k, 2")):
        inputs, node = f"float[n, 3, m] x, int32[{indices}] i", f"GatherElements<axis = {axis}>(x, i)"
        yield from avoided(inputs, node, values={"i": [0, -1, 1, 1, -2]}, sizes=(1, 2))


@family("grid_sample_as_gathers")
def grids():
    modes = ("nearest", "linear", "cubic", "bilinear", "bicubic")
    for mode, padding, aligned in product(modes, ("zeros", "border", "reflection"), (0, 1)):
        node = f'GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {aligned}>(x, g)'
        yield from avoided("float[n, 2, h, 4] x, float[n, 2, 3, 2] g", node, sizes=(1, 3))
        yield from avoided("float[2, 1, 2, 3, 2] x, float[2, 1, 2, 2, 3] g", node)


@family("stft_as_conv")
def spectra():
    for parts, onesided, rest in product((1, 2), (0, 1), ("float[8]?", "float[8]?, 8", '"", 7')):
        yield from avoided(f"float[2, n, {parts}] x", f"STFT<onesided = {onesided}>(x, 3, {rest})", sizes=(8, 20))


@family("recurrence_as_steps")
def recurrences():
    forms = [("RNN", 1, ""), ("RNN", 1, ', activations = ["Relu", "Relu"]'), ("GRU", 3, ""), ("LSTM", 4, "")]
    forms += [("GRU", 3, ", linear_before_reset = 1"), ("LSTM", 4, ", clip = 0.5")]
    for (op_type, gates, how), direction in product(forms, ("forward", "reverse", "bidirectional")):
        ways = 2 if direction == "bidirectional" else 1
        optional = [floats(ways, 4 * gates), '""', "h"] + (["h", floats(ways, 6)] if op_type == "LSTM" else [])
        for rest, opset in product(dict.fromkeys(either(*optional)), (7, 14, 22)):
            given = f"x, {floats(ways, 2 * gates, 3)}, {floats(ways, 2 * gates, 2)}, {rest}"
            body = f'y, y2{", y3" * (op_type == "LSTM")} = {op_type}<hidden_size = 2, direction = "{direction}"{how}>({given})'
            yield case(f"float[3, n, 3] x, float[{ways}, n, 2] h", body, opset=opset, avoid_ops=[op_type], sizes=(1, 2))


@family("nonzero_of_ones")
def old_aranges():
    for fill, opset in product(("int64[1] {1}", "float[1] {0}"), (9, 11, 18)):
        body = f"s = Shape(x); o = ConstantOfShape<value = {fill}>(s); y = NonZero(o)"
        yield case("float[n] x", body, opset=opset, avoid_ops=["NonZero"])


@family("range_as_nonzero")
def ranges():
    for dtype, step in product(("int64", "int32", "float"), (1, 3, -2)):
        values = {"a": [0, 5, -3], "b": [0, 7, -4]}
        yield from avoided(f"{dtype} a, {dtype} b", f"Range(a, b, {dtype}{{{step}}})", values=values)


@family("quantize_formula", "dequantize_formula", "dynamic_quantize_formula")
def quantizers():
    for dtype in ("uint8", "int8"):
        forms = [("", f"0.013, {dtype}{{3}}"), ("<axis = 0>", f"float[3]?, {integers(dtype, 3)}")]
        for how, given in (*forms, ("<axis = 1, block_size = 2>", f"float[3, 3]?, {integers(dtype, 3, 3)}")):
            yield from avoided("float[3, 5] x", f"QuantizeLinear{how}(x, {given})")
            yield from avoided(f"{dtype}[3, 5] x", f"DequantizeLinear{how}(x, {given})")
    for opset, before in product(opsets_of("DynamicQuantizeLinear"), ("Identity", "Abs", "Relu")):
        body = f"a = {before}(x); y, y2, y3 = DynamicQuantizeLinear(a)"
        yield case("float[n, 5] x", body, opset=opset, avoid_ops=["DynamicQuantizeLinear"], sizes=(1, 3))


@family("function_body")
def functions():
    yield from avoided("float[n, 4, 5] x", "CenterCropPad<axes = [1, 2]>(x, [6, 3])")
    for op_type in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        yield from avoided("int64 n", f"{op_type}<periodic = 0>(n)", values={"n": [5, 8]})
    for op_type, rest in product(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), ("", ", float[4]?")):
        yield from avoided(
            "float[3, 4] x, int64[3] i", f"{op_type}<ignore_index = 1>(x, i{rest})", values={"i": [0, 1, 3]}
        )
    yield from avoided("float[1, 2, 5] x", "CausalConvWithState(x, float[2, 1, 3]?)")


_GELUS = (
    "a = Div(x, 1.4142135); e = Erf(a); p = Add(e, 1.0); m = Mul(x, p); y = Mul(m, 0.5)",  # PyTorch
    "h = Mul(0.5, x); a = Mul(x, -0.70710677); e = Erf(a); p = Sub(1.0, e); y = Mul(h, p)",  # tf2onnx, from Erfc
    "a = Div(x, 1.4142135); e = Erf(a); p = Add(e, 1.0); y = Mul(x, p)",
    "a = Div(x, 1.5); e = Erf(a); p = Add(e, 1.0); m = Mul(x, p); y = Mul(m, 0.5)",
    "a = Div(x, 1.4142135); e = Erf(a); y2 = Add(e, 1.0); m = Mul(x, y2); y = Mul(m, 0.5)",
    "c = Pow(x, 3.0); d = Mul(c, 0.044715); s = Add(x, d); a = Mul(s, 0.7978846); e = Tanh(a); p = Add(e, 1.0);"
    " h = Mul(x, 0.5); y = Mul(h, p)",
)
_CENTRED = (
    "m = ReduceMean(x, AXES); d = Sub(x, m); s = Mul(d, d); v = ReduceMean(s, AXES); e = Add(v, 0.001); r = Sqrt(e);"
)
_NORMALIZATIONS = (
    f"{_CENTRED} n = Div(d, r); h = Mul(n, float[4]?); y = Add(h, float[4]?)",  # PyTorch
    f"{_CENTRED} i = Reciprocal(r); g = Mul(i, float[4]?); a = Mul(x, g); b = Mul(m, g); c = Sub(float[1, 4]?, b); y = Add(a, c)",
    f"{_CENTRED} y = Div(d, r)",
    f"{_CENTRED} n = Div(d, r); y = Mul(n, float[3, 1]?)",
    "s = Pow(x, 2.0); v = ReduceMean(s, AXES); e = Add(v, 0.001); r = Sqrt(e); i = Div(1.0, r); n = Mul(x, i);"
    " y = Mul(float[4]?, n)",
)
_OTHERS = (
    "a = Add(x, 3.0); c = Clip(a, 0.0, 6.0); m = Mul(x, c); y = Div(m, 6.0)",
    "h = HardSigmoid<alpha = 0.16666667>(x); y = Mul(x, h)",
    "h = HardSigmoid(x); y = Mul(x, h)",
    "s = Softplus(x); t = Tanh(s); y = Mul(x, t)",
    "e = Exp(x); a = Add(e, 1.0); s = Log(a); t = Tanh(s); y = Mul(t, x)",
)


@family("as_standard_op")
def spelled_out():
    bodies = [body.replace("AXES", axes) for body in _NORMALIZATIONS for axes in ("[-1]", "[1, 2]", "[1]")]
    for body, opset in product((*_GELUS, *bodies, *_OTHERS), (13, 17, 20, 23)):
        avoid_ops = ["Erf", "Tanh", "Sqrt", "Clip", "HardSigmoid"]
        yield case("float[n, 3, 4] x", body, opset=opset, avoid_ops=avoid_ops, sizes=(1, 2))


@family("scale_into_batch_norm")
def scaled_normalizations():
    norm = "n = BatchNormalization(x, float[3]?, float[3]?, float[3]?, float[3]?)"
    for op_type, constant in product(
        ("Mul", "Div", "Add", "Sub"), ("float[3, 1]?", "0.5", "float[3]?", "float[1, 1, 3, 1]?", "0.0")
    ):
        yield case("float[n, 3, 3] x", f"{norm}; y = {op_type}(n, {constant})")
        yield case("float[n, 3, 3] x", f"{norm}; y = {op_type}({constant}, n)")


@family("threshold_in_float")
def thresholds():
    values = {"x": [0.029999997, 0.03, 0.030000001, 0.5, 0, 1e-45, 3.4028235e38, "inf", "-inf", "nan"]}
    for op_type, bound in product(
        ("Greater", "Less", "GreaterOrEqual", "LessOrEqual", "Equal"), (0.03, 0.5, 1e-60, 1e300, -1e300)
    ):
        for arguments in (f"d, double{{{bound}}}", f"double{{{bound}}}, d"):
            yield case("float[10] x", f"d = Cast<to = 11>(x); y = {op_type}({arguments})", values=values)
