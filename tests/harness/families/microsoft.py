"""The ops of `com.microsoft`, over their optional inputs and attributes, against onnxruntime's own kernels."""

from itertools import product

import numpy as np

from harness import case, family, literal

_OPSETS = (11, 13, 17, 21, 23)
_RANDOM = np.random.default_rng(0)


def fused(inputs, node, outputs="y", opsets=_OPSETS, **keywords):
    for opset in opsets:
        body = f"{outputs} = com.microsoft.{node}"
        yield case(inputs, body, opset=opset, avoid_ops=["com.microsoft"], **{"sizes": (1, 3), **keywords})


def floats(*shape):
    return literal(np.round(_RANDOM.uniform(-1, 1, shape), 3).astype("f"))


def integers(dtype, *shape, most=60):
    return literal(_RANDOM.integers(-most if dtype == "int8" else 0, most, shape).astype(dtype))


def either(*texts):
    """Give each way to list some of these optional inputs."""
    return [", ".join(chosen) for chosen in product(*(('""', text) for text in texts))]


@family("fused_gelu")
def gelus():
    for node, dtype in product(
        ("Gelu(x)", "FastGelu(x)", "FastGelu(x, #[4]?)", "BiasGelu(x, #[4]?)"), ("float", "float16")
    ):
        yield from fused(f"{dtype}[n, 4] x", node.replace("#", dtype), opsets=range(9, 26))


@family("fused_conv")
def convolutions():
    activations = ["Relu", "Tanh", "Sigmoid", 'LeakyRelu", activation_params = [0.3], auto_pad = "NOTSET']
    activations += [f'{name}", activation_params = [0.2, 0.6], auto_pad = "NOTSET' for name in ("Clip", "HardSigmoid")]
    for activation, rest in product(activations, either(floats(4), "z")):
        node = (
            f'FusedConv<activation = "{activation}", pads = [1, 0, 1, 0], group = 2>(x, {floats(4, 1, 3, 1)}, {rest})'
        )
        yield from fused("float[n, 2, 3, 2] x, float[n, 4, 3, 2] z", node)


@family("fused_gemm")
def gemms():
    parameters = (
        "",
        ", activation_alpha = 0.3",
        ", activation_alpha = 0.3, activation_beta = 0.4, activation_gamma = 2.0",
    )
    names = ("Relu", "LeakyRelu", "Elu", "HardSigmoid", "Selu", "Softplus", "ThresholdedRelu", "Tanh", "ScaledTanh")
    for name, given, bias in product(names, parameters, either(floats(3))):
        node = (
            f'FusedGemm<activation = "{name}"{given}, transB = 1, alpha = 0.5, beta = 2.0>(x, {floats(3, 4)}, {bias})'
        )
        yield from fused("float[n, 4] x", node, opsets=(9, 17))


@family("fused_matmul")
def matmuls():
    shapes = ("2", "2, 2", "2, 2, 2", "2, 2, 2, 2")
    for a, b, flags in product(shapes, shapes, product((0, 1), repeat=4)):
        given = ", ".join(
            f"{name} = {flag}" for name, flag in zip(("transA", "transB", "transBatchA", "transBatchB"), flags)
        )
        yield from fused(f"float[{a}] x, float[{b}] z", f"FusedMatMul<alpha = 0.5, {given}>(x, z)", opsets=(13,))


@family("skip_layer_norm", "skip_rms_norm")
def skip_normalizations():
    for skip, outputs, epsilon in product(
        ("n, 2, 4", "1, 2, 4", "2, 4"), ("y", 'y, "", "", y2'), ("", "<epsilon = 0.1>")
    ):
        inputs, scale = f"float[n, 2, 4] x, float[{skip}] z", floats(4)
        for rest in either(floats(4), floats(4)):
            yield from fused(inputs, f"SkipLayerNormalization{epsilon}(x, z, {scale}, {rest})", outputs)
        for rest in either(floats(4)):
            yield from fused(inputs, f"SkipSimplifiedLayerNormalization{epsilon}(x, z, {scale}, {rest})", outputs)


@family("embed_layer_norm", "quantized_embed_layer_norm")
def embeddings():
    inputs, values = "int32[n, 3] i, int32[n, 3] s, int32[n, 3] m", {"i": [0, 4, 2], "s": [0, 1, 1], "m": [1, 1, 0]}
    for segments, rest, outputs in product(("s", '""'), either("m", "i"), ("y, y2", "y, y2, y3")):
        tables = (
            f"{floats(5, 4)}, {floats(6, 4)}, {floats(2, 4) if segments == 's' else segments}, {floats(4)}, {floats(4)}"
        )
        yield from fused(inputs, f"EmbedLayerNormalization(i, {segments}, {tables}, {rest})", outputs, values=values)
    for mask in either("m"):
        tables = ", ".join(integers("uint8", *shape) for shape in ((5, 4), (6, 4), (2, 4), (4,), (4,)))
        scales, zeros = "0.1, 0.2, 0.3, 0.05, 0.04", ", ".join(f"uint8{{{zero}}}" for zero in (3, 30, 9, 20, 40))
        yield from fused(
            inputs, f"QEmbedLayerNormalization(i, s, {tables}, {mask}, {scales}, {zeros})", "y, y2", values=values
        )


def _masks(keys):
    """Yield the declaration of a mask for a batch of 2 and 3 queries, with the values that it takes."""
    yield "int32[2] m", [keys, 1, 2, keys - 1, 0, 2]
    yield "int32[4] m", [keys, 2, 1, 0]
    yield f"int32[2, {keys}] m", [1, 1, 0, 1, 0, 1, 1] + [0] * 2 * keys
    yield f"int32[2, 3, {keys}] m", [1, 1, 0, 1, 0, 1, 1]


@family("fused_attention", "quantized_attention")
def attentions():
    for how, past, bias in product(
        ("", ", unidirectional = 1", ", scale = 0.3, mask_filter_value = -3.0"), (0, 2), (0, 1)
    ):
        outputs, cache = ("y, y2", "p") if past else ("y", '""')
        for mask, numbers in (("int32 unused", [0]), *_masks(3 + past)):
            inputs, name = f"{mask}, float[2, 2, 2, {past}, 2] p", "m" if " m" in mask else '""'
            values, added = {mask.split()[-1]: numbers}, floats(1, 2, 3, 3 + past) if bias else '""'
            node = f"Attention<num_heads = 2{how}>(x, {floats(4, 12)}, {floats(12)}, {name}, {cache}, {added})"
            yield from fused(f"float[2, 3, 4] x, {inputs}", node, outputs, (11, 17), values=values)
            weights = f"{integers('int8', 4, 12)}, {floats(12)}, 0.05, {floats(12) if bias else 0.02}"
            node = f'QAttention<num_heads = 2{how}>(x, {weights}, {name}, uint8{{9}}, "", {cache})'
            yield from fused(f"uint8[2, 3, 4] x, {inputs}", node, outputs, (13,), values=values)
    node = f"Attention<num_heads = 2, qkv_hidden_sizes = [2, 2, 6]>(x, {floats(4, 10)}, {floats(10)}, m)"
    yield from fused("float[n, s, 4] x, int32[k] m", node, values={"m": [1, 1, 1, 0]}, sizes=(1, 2, 4))


@family("multi_head_attention")
def multi_head_attentions():
    for how, past, bias, added in product(
        ("", ", unidirectional = 1", ", scale = 0.3"), (0, 2), either(floats(12)), (0, 1)
    ):
        for mask, numbers in (("int32 unused", [0]), *_masks(3 + past)):
            inputs = f"float[2, 3, 4] q, float[2, 3, 4] k, float[2, 3, 4] v, {mask}, float[2, 2, {past}, 2] p"
            rest = ["m" if " m" in mask else '""', floats(2, 1, 3, 3 + past) if added else '""', *["p"] * past]
            node = f"MultiHeadAttention<num_heads = 2{how}>(q, k, v, {bias}, {', '.join(rest)})"
            yield from fused(inputs, node, "y, y2, y3", (11, 17), values={mask.split()[-1]: numbers})
    for keys, bias, how in product(("n, 5, 4", "n, 2, 5, 2"), either(floats(12)), ("", ", unidirectional = 1")):
        node = f"MultiHeadAttention<num_heads = 2{how}>(q, k, v, {bias})"
        yield from fused(f"float[n, s, 4] q, float[{keys}] k, float[{keys}] v", node)


@family("fused_rotary")
def rotations():
    forms = [("n, 3, 16", 4, ""), ("n, 2, 3, 8", 4, ""), ("n, 2, 3, 8", 2, ", rotary_embedding_dim = 4, num_heads = 2")]
    forms += [("n, 3, 16", 2, ", rotary_embedding_dim = 4, num_heads = 2"), ("n, 3, 16", 4, ", num_heads = 2")]
    forms += [("n, 3, 16", 4, ", rotary_embedding_dim = 4, num_heads = 2"), ("n, 2, 3, 8", 2, "")]
    for (shape, half, how), positions, interleaved in product(forms, ("1", "n, 3"), (0, 1)):
        node = f"RotaryEmbedding<interleaved = {interleaved}{how}>(x, i, {floats(9, half)}, {floats(9, half)})"
        yield from fused(f"float[{shape}] x, int64[{positions}] i", node, values={"i": [2, 5, 0]})


@family("group_query_attention")
def grouped_attentions():
    """The runs are a prompt, a padded one, steps and a second prompt, with a cache that grows or has a fixed length."""
    runs = [
        (3, 0, [2, 2], 3),
        (3, 0, [2, 1], 3),
        (1, 4, [4, 4], 5),
        (1, 4, [4, 2], 5),
        (1, 8, [4, 2], 5),
        (3, 8, [2, 0], 3),
    ]
    runs += [(2, 3, [4], 5), (2, 8, [4], 5), (5, 0, [4, 1], 5)]
    options = ["", ", scale = 0.2, softcap = 0.5", ", local_window_size = 2", ", smooth_softmax = 1"]
    options += [", local_window_size = 2, softcap = 0.5"]
    options += [", do_rotary = 1", ", do_rotary = 1, rotary_interleaved = 1"]
    for (length, past, last, total), how, is_packed, extra in product(runs, options, (0, 1), range(4)):
        inputs = (
            f"float[n, s, {128 if is_packed else 64}] q, float[n, s, 32] k, float[n, 2, t, 16] p, float[n, 2, t, 16] u"
        )
        inputs += ", int32[n] e, int32 total, int64[n, s] i"
        tables = f"{floats(9, 8)}, {floats(9, 8)}" if "rotary" in how else '"", ""'
        rest = ["", ", i", f', "", {floats(1, 4, length, total)}', f', "", "", {floats(4)}'][extra]
        given = '"", ""' if is_packed else "k, k"
        node = f"GroupQueryAttention<num_heads = 4, kv_num_heads = 2{how}>(q, {given}, p, u, e, total, {tables}{rest})"
        values = {"e": last, "total": [total], "i": [1, 4, 2, 6, 0, 3, 5, 2, 1, 0][: len(last) * length]}
        yield from fused(
            inputs, node, "y, y2, y3", (13, 21), values=values, sizes={"n": len(last), "s": length, "t": past}
        )


@family("standard_quantizer")
def quantizers():
    for dtype, (scale, axis) in product(
        ("uint8", "int8", "uint16", "int16"), (("float{0.013}", ""), ("float[3]?", "<axis = 0>"))
    ):
        zero = f"{dtype}[3]?" if axis else f"{dtype}{{5}}"
        yield from fused("float[3, n] x", f"QuantizeLinear{axis}(x, {scale}, {zero})")
        yield from fused(f"{dtype}[3, n] x", f"DequantizeLinear{axis}(x, {scale}, {zero})")


@family("quantized_arithmetic", "quantized_unary", "quantized_softmax", "quantized_concat", "quantized_where")
def quantized_ops():
    pools = ["QLinearGlobalAveragePool<channels_last = 1>", "QLinearGlobalAveragePool<channels_last = 0>"]
    pools += [
        f"QLinearAveragePool<kernel_shape = [2, 2], pads = [1, 0, 0, 0], strides = [2, 2], {how} = 1>"
        for how in ("channels_last", "count_include_pad", "ceil_mode")
    ]
    for dtype, zero in product(("uint8", "int8"), ('""', "#{7}")):
        x, z, y = f"x, 0.0517, {zero}", "z, 0.0731, #{3}", f"0.0413, {zero}"
        nodes = [f"QLinear{name}({x}, {z}, {y})" for name in ("Add", "Mul")]
        nodes += [f"{name}({x}, {y})" for name in ("QLinearSigmoid", "QLinearLeakyRelu<alpha = 0.3>", *pools)]
        nodes += [f"QLinearSoftmax<opset = {opset}, axis = 2>({x}, 0.00390625, #{{0}})" for opset in (11, 13)]
        nodes += [f"QLinearConcat<axis = 1>({y}, {x}, {z})", f"QLinearWhere(c, {x}, {z}, {y})"]
        for node in nodes:
            yield from fused(
                "#[n, 2, 3, 3] x, #[n, 2, 3, 3] z, bool[3] c".replace("#", dtype), node.replace("#", dtype)
            )


@family("channels_first")
def channels_last():
    for dtype, is_last in product(("uint8", "int8"), (0, 1)):
        inputs, zero = f"{dtype}[n, 2, 3, 2] x", f"{dtype}{{2}}"
        weights = f"{integers('int8', 3, 2, 2, 2)}, float[3]?, int8{{0}}"
        yield from fused(
            inputs, f"QLinearConv<channels_last = {is_last}>(x, 0.0517, {zero}, {weights}, 3.17, {zero}, int32[3]?)"
        )
        yield from fused(inputs, f"NhwcMaxPool<kernel_shape = [2, 2], ceil_mode = {is_last}>(x)")


@family("integer_matmul", "dynamic_matmul", "quantized_gemm")
def integer_products():
    for dtype, size, bias in product(("uint8", "int8"), ("", "[1]", "[3]"), either(floats(3))):
        weights, scale = integers(dtype, 4, 3), f"float{size}?" if size else "0.3"
        for zero in either(f"{dtype}{size}{{2}}"):
            yield from fused("float[n, 2, 4] x", f"DynamicQuantizeMatMul(x, {weights}, {scale}, {zero}, {bias})")
            node = f"MatMulIntegerToFloat(x, {weights}, 0.1, {scale}, uint8{{4}}, {zero}, {bias})"
            yield from fused("uint8[n, 2, 4] x", node)
        for rest, turned in product(("", ", int32[3]?", ", int32[3]?, 7.13, uint8{90}"), (0, 1)):
            given = f"{integers(dtype, 3, 4) if turned else weights}, {scale}, {dtype}{size}{{2}}"
            yield from fused(
                "uint8[n, 4] x", f"QGemm<transB = {turned}, alpha = 0.5>(x, 0.1, uint8{{4}}, {given}{rest})"
            )


@family("packed_matmul")
def packed_products():
    for bits, width, zero, bias in product((2, 4, 8), (16, 40, 48), range(3), either(floats(3))):
        blocks = -(-width // 16)
        packed = integers("uint8", 3, blocks, 2 * bits, most=256)
        zeros = ['""', integers("uint8", 3 * -(-blocks * bits // 8), most=256), floats(3, blocks)][zero]
        how = f"K = {width}, N = 3, bits = {bits}, block_size = 16"
        yield from fused(
            f"float[n, {width}] x", f'MatMulNBits<{how}>(x, {packed}, {floats(3 * blocks)}, {zeros}, "", {bias})'
        )


@family("packed_gather")
def packed_tables():
    for (dtype, bits), width, has_zero in product(
        (("uint8", 4), ("uint8", 8), ("uint8", 2), ("uint4", 4), ("int4", 4)), (32, 48), (0, 1)
    ):
        blocks = width // 16
        if dtype == "uint8":
            table, zero = (integers(dtype, 5, -(-size * bits // 8), most=256) for size in (width, blocks))
        else:
            low = -8 if dtype == "int4" else 0
            table, zero = (literal(_RANDOM.integers(low, low + 16, (5, size)), dtype) for size in (width, blocks))
        node = f"GatherBlockQuantized<bits = {bits}, block_size = 16>({table}, i, {floats(5, blocks)}{f', {zero}' * has_zero})"
        yield from fused("int64[n, 2] i", node, values={"i": [0, 4, -2, 1, 7, -9]})
