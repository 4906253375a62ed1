"""Random nodes of the kernels with many attributes: whatever folds has the values that onnxruntime gives."""

import os

import numpy as np
import pytest

from oracle import RUNTIME_ERRORS, assert_same, folded, one_node, run

DRAWS = int(os.environ.get("DRAWS", 60))
MAKERS = {}


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return self.rng.integers(low, high + 1, count).tolist()

    def shape(self, low=1, high=4):
        return self.ints(1, 4, self.int(low, high))

    def floats(self, shape, dtype="f4"):
        return np.asarray(self.rng.standard_normal(shape)).astype(dtype)

    def ties(self, shape, dtype="f4"):
        return np.asarray(self.rng.integers(0 if dtype[0] == "u" else -3, 4, shape)).astype(dtype)

    def some(self, **attributes):
        return {name: value for name, value in attributes.items() if self.pick(0, 1)}


def maker(*op_types):
    """A maker gives the inputs of a node, and the keywords for `one_node`."""
    return lambda make: MAKERS.update(dict.fromkeys(op_types, make))


@maker("Elu", "Selu", "Celu", "HardSigmoid", "LeakyRelu", "ThresholdedRelu", "Swish")
def scaled_activation(d, op):
    return [4 * d.floats(d.shape(0))], {"opset": 24, **d.some(alpha=d.pick(0.3, 1.0, 2.5))}


@maker("HardSwish", "Mish", "Softplus", "Softsign", "Gelu", "Shrink")
def activation(d, op):
    extra = {"Gelu": {"approximate": "tanh"}, "Shrink": {"bias": 0.25, "lambd": 1.5}}.get(op, {})
    return [d.pick(1, 30) * d.floats(d.shape(0))], {"opset": 22, **d.some(**extra)}


@maker("PRelu")
def prelu(d, op):
    shape = d.shape()
    return [d.floats(shape), d.floats([d.pick(n, 1) for n in shape[d.int(0, len(shape)) :]])], {}


@maker("Softmax", "LogSoftmax", "Hardmax")
def softmax(d, op):
    x = d.pick(d.floats, d.ties)(d.shape(2))
    x[x > 1.5] = d.pick(-np.inf, 50, 1)
    return [x], {"opset": d.pick(9, 11, 13), **d.some(axis=d.int(-x.ndim, x.ndim - 1))}


@maker("BatchNormalization", "InstanceNormalization", "GroupNormalization")
def channel_norm(d, op):
    channels = d.pick(2, 4, 6)
    inputs = [d.floats([2, channels, 3, *d.shape(0, 2)]), d.floats(channels), d.floats(channels)]
    if op == "BatchNormalization":
        return [*inputs, d.floats(channels), np.abs(d.floats(channels))], {"opset": d.pick(7, 9, 15)}
    groups = {"num_groups": d.pick(1, 2)} if op == "GroupNormalization" else {}
    return inputs, {"opset": 21, **groups, **d.some(epsilon=0.1)}


@maker("LayerNormalization", "RMSNormalization")
def trailing_norm(d, op):
    shape = [*d.shape(0, 3), 5]
    axis = d.int(-len(shape), len(shape) - 1)
    layer = op == "LayerNormalization"
    inputs = [d.floats(shape), *(d.floats(shape[axis:]) for _ in range(d.int(1, 1 + layer)))]
    return inputs, {"opset": 23, "axis": axis, "outputs": d.pick(1, 3) if layer else 1, **d.some(epsilon=0.1)}


@maker("LpNormalization", "MeanVarianceNormalization", "LRN")
def other_norm(d, op):
    attributes = {
        "LpNormalization": d.some(p=1, axis=d.int(-4, 3)),
        "MeanVarianceNormalization": d.some(axes=[2, 3]),
        "LRN": {"size": d.pick(1, 3, 5, 9), **d.some(alpha=0.5, beta=1.5, bias=2.0)},
    }
    return [d.pick(d.floats, d.ties)([2, d.int(1, 6), 3, 4])], attributes[op]


def window(d, rank, dilated=True):
    padding = d.pick({}, {"pads": d.ints(0, 2, 2 * rank)}, {"auto_pad": d.pick("VALID", "SAME_UPPER", "SAME_LOWER")})
    return padding | d.some(strides=d.ints(1, 3, rank)) | (d.some(dilations=d.ints(1, 2, rank)) if dilated else {})


@maker("Conv", "ConvTranspose")
def convolution(d, op):
    rank, group, depth, width = d.int(1, 3), d.int(1, 2), d.int(1, 3), d.int(1, 2)
    x, attributes = d.floats([d.int(1, 2), group * depth, *d.ints(3, 6, rank)]), window(d, rank)
    channels = [group * width, depth] if op == "Conv" else [group * depth, width]
    if op == "ConvTranspose":
        sizes = [n * s + d.int(-1, 2) for n, s in zip(x.shape[2:], attributes.get("strides", [1] * rank))]
        attributes |= d.pick({}, d.some(output_padding=d.ints(0, 1, rank), output_shape=sizes))
    inputs = [x, d.floats(channels + d.ints(1, 3, rank)), d.pick(None, d.floats(group * width))]
    return inputs, {"opset": d.pick(9, 11, 22), "group": group, **attributes}


@maker("MaxPool", "AveragePool", "LpPool")
def pool(d, op):
    rank, opset = d.int(1, 3), d.pick(9, 19, 22)
    own = {
        "MaxPool": d.some(outputs=2, storage_order=1),
        "AveragePool": d.some(count_include_pad=1),
        "LpPool": d.some(p=d.int(1, 3)),
    }
    attributes = own[op] | window(d, rank, opset > 9) | (d.some(ceil_mode=1) if opset > 9 else {})
    x = d.ties([2, 2, *d.ints(3, 7, rank)], d.pick("f4", "i1", "u1") if op == "MaxPool" and opset > 9 else "f4")
    return [x], {"opset": opset, "kernel_shape": d.ints(2, 3, rank), **attributes}


@maker("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(d, op):
    return [d.floats(d.shape(3, 5))], d.some(p=3) if op == "GlobalLpPool" else {}


@maker("Resize")
def resize(d, op):
    mode, opset = d.pick("nearest", "linear", "cubic"), d.pick(11, 13, 19, 19)
    x = d.pick(d.floats, d.floats, lambda shape: d.ties(shape, "i4"))([1, 2, *d.ints(1, 9, 2)])
    transformations = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    transformations += {11: ["tf_half_pixel_for_nn"], 13: [], 19: ["half_pixel_symmetric"]}[opset]
    attributes = {"mode": mode, "coordinate_transformation_mode": d.pick(*transformations)} | d.some(
        nearest_mode=d.pick("floor", "ceil", "round_prefer_ceil"), cubic_coeff_a=-0.5, extrapolation_value=7.0
    )
    attributes |= d.some(exclude_outside=1) if mode == "cubic" else {}
    leading = [1, 2]
    if opset == 19:
        attributes |= d.some(antialias=1) if mode != "nearest" else {}
        if d.pick(0, 1):
            leading, attributes["axes"] = [], d.pick([2, 3], [3, 2], [-1, -2])
            attributes |= d.some(keep_aspect_ratio_policy=d.pick("not_larger", "not_smaller"))
    whole = [1] * len(leading)
    roi = [0] * len(leading) + [d.pick(0, 0.25, -0.3) for _ in "hw"] + whole + [d.pick(1, 0.8, 1.2) for _ in "hw"]
    scales = np.array(whole + [d.pick(0.3, 0.5, 0.6, 1, 1.5, 1.7, 2, 3) for _ in "hw"], "f4")
    target = d.pick([scales], [np.zeros(0, "f4") if opset == 11 else None, np.array(leading + d.ints(1, 12, 2))])
    return [x, np.array(roi, "f4"), *target], {"opset": opset, **attributes}


@maker("Upsample")
def upsample(d, op):
    x, scales = d.floats([1, 2, *d.ints(1, 6, 2)]), [1.0, 1.0, *(d.pick(1.0, 1.5, 2.0, 2.7) for _ in "hw")]
    mode = d.pick("nearest", "linear")
    return d.pick(
        ([x], {"opset": 7, "scales": scales, "mode": mode}), ([x, np.array(scales, "f4")], {"opset": 9, "mode": mode})
    )


@maker("TopK")
def top_k(d, op):
    x = d.ties(d.shape(), d.pick("f4", "i8", "i4"))
    axis = d.int(-x.ndim, x.ndim - 1)
    return [x, np.array([d.int(1, x.shape[axis])])], {"outputs": 2, "axis": axis, **d.some(largest=0)}


@maker("Unique")
def unique(d, op):
    x = d.ties(d.shape(1, 3), d.pick("f4", "i8", "i1")) // 2
    x = d.pick(x, x.astype(str).astype(object))
    return [x], {"outputs": d.int(1, 4), **d.some(sorted=0, axis=d.int(-x.ndim, x.ndim - 1))}


@maker("Einsum")
def einsum(d, op):
    equation = d.pick(
        "ij,jk", "ij,jk->ki", "...ij,...jk->...ik", "ii->i", "i...i", "i,j->ij", "ij,ij,j->", "b i,b j ->b"
    )
    sizes = dict(zip("ijkb", d.ints(1, 4, 4)))
    terms = equation.replace(" ", "").replace("...", "b").partition("->")[0].split(",")
    dtype = d.pick("f4", "f8", "i8")
    return [d.ties([sizes[label] for label in term], dtype) for term in terms], {"equation": equation}


@maker("CenterCropPad")
def center_crop_pad(d, op):
    x = d.floats(d.ints(1, 6, 3))
    axes = d.pick(None, [1], [-1, 0])
    return [x, np.array(d.ints(1, 7, len(axes or x.shape)))], {"axes": axes} if axes else {}


@maker("ReverseSequence")
def reverse_sequence(d, op):
    x, time = d.floats(d.shape(2)), d.int(0, 1)
    return [x, np.array(d.ints(1, x.shape[time], x.shape[1 - time]))], {"time_axis": time, "batch_axis": 1 - time}


@maker("TensorScatter")
def tensor_scatter(d, op):
    cache, axis, mode = d.floats(d.ints(2, 4, 4)), d.int(1, 3), d.pick("linear", "circular")
    update = d.floats([d.int(1, n) if i == axis else n for i, n in enumerate(cache.shape)])
    starts = d.ints(0, 9 if mode == "circular" else cache.shape[axis] - update.shape[axis], len(cache))
    return [cache, update, d.pick(None, np.array(starts))], {"opset": 24, "axis": axis, "mode": mode}


@maker("StringConcat", "StringSplit")
def strings(d, op):
    def texts(count):
        return np.array(["".join(d.pick(*"aé-  ") for _ in range(d.int(0, 7))) for _ in range(count)], object)

    if op == "StringConcat":
        return [texts(3), texts(2)[:, None]], {"opset": 20}
    return [texts(2)], {"opset": 20, "outputs": 2, **d.some(delimiter=d.pick("-", " ", "a-"), maxsplit=d.int(0, 3))}


@maker("HannWindow", "HammingWindow", "BlackmanWindow")
def signal_window(d, op):
    return [np.array(d.int(2, 400))], d.some(periodic=0, output_datatype=11)


@maker("QuantizeLinear", "DequantizeLinear")
def quantization(d, op):
    dtype, axis, shape = d.pick("u1", "i1", "i2", "u2"), d.int(-2, 1), d.ints(2, 7, 2)
    blocks = [-(-n // 3) if i == axis % 2 else n for i, n in enumerate(shape)]
    own, attributes = d.pick(((), {}), (shape[axis], {"axis": axis}), (blocks, {"axis": axis, "block_size": 3}))
    x = d.pick(d.ties, d.floats)(shape) * d.pick(1, 99) if op == "QuantizeLinear" else d.ties(shape, dtype)
    scale = np.asarray(d.rng.choice([0.1, 2, 0.37], own), "f4")
    return [x, scale, d.pick(None, d.ties(own, dtype))], {"opset": 21, **attributes}


@maker("DynamicQuantizeLinear")
def dynamic_quantization(d, op):
    return [d.floats(d.shape()) + d.pick(0, 5, -5)], {"outputs": 3}


@maker("Attention")
def attention(d, op):
    heads, shared, queries, keys, past = d.pick(2, 4), 2, d.int(1, 4), d.int(1, 4), d.pick(0, 0, 2)
    q, k, v = d.floats([2, heads, queries, 4]), d.floats([2, shared, keys, 4]), d.floats([2, shared, keys, 3])
    attributes = {
        "opset": d.pick(23, 24, 25),
        **d.some(is_causal=1, scale=0.3, softcap=1.5, qk_matmul_output_mode=d.int(1, 3)),
    }
    if attributes["opset"] == 25:
        attributes |= d.some(left_window_size=d.int(0, 2), right_window_size=d.int(0, 2))
    if d.pick(0, 1):
        q, k, v = (x.swapaxes(1, 2).reshape(2, x.shape[2], -1) for x in (q, k, v))
        attributes |= {"q_num_heads": heads, "kv_num_heads": shared}
    noise = d.floats([*d.pick([], [heads], [2, 1], [2, heads]), d.pick(queries, queries, 1), keys + past])
    mask = d.pick(None, noise, noise > -1, np.where(noise > -1, 0, d.pick(-np.inf, -1e9)).astype("f4"))
    if past:
        caches = [d.floats([2, shared, past, 4]), d.floats([2, shared, past, 3])]
        return [q, k, v, mask, *caches], {"outputs": d.int(3, 4), **attributes}
    padded = attributes["opset"] > 23 and d.pick(0, 1)
    return [q, k, v, mask, *([None, None, np.array(d.ints(0, keys, 2))] if padded else [])], attributes


@maker("RotaryEmbedding")
def rotary_embedding(d, op):
    turned, by_position = d.pick(4, 8), d.pick(0, 1)
    x, attributes = d.pick((d.floats([2, 2, 3, 8]), {}), (d.floats([2, 3, 16]), {"num_heads": 2}))
    caches = [d.floats([*([5] if by_position else [2, 3]), turned // 2]) for _ in range(2)]
    positions = [d.rng.integers(0, 5, [2, 3])] * by_position
    return [x, *caches, *positions], {
        "opset": 23,
        "rotary_embedding_dim": turned % 8,
        **attributes,
        **d.some(interleaved=1),
    }


@maker("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")
def loss(d, op):
    extra = d.shape(0, 2)
    inputs = [d.pick(1, 20) * d.floats([3, 4, *extra]), d.rng.integers(0, 4, [3, *extra]), np.abs(d.floats(4))]
    outputs = d.int(1, 2) if op[0] == "S" else 1
    return inputs[: d.int(2, 3)], {
        "outputs": outputs,
        **d.some(reduction=d.pick("none", "sum"), ignore_index=d.int(-1, 3)),
    }


@maker("LSTM", "GRU", "RNN")
def recurrent(d, op):
    direction, gates = d.pick("forward", "reverse", "bidirectional"), {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
    ways, steps = 1 + (direction == "bidirectional"), d.int(1, 4)
    optional = [
        d.floats([ways, 6 * gates]),
        np.array(d.ints(steps - d.pick(0, 0, 1), steps, 2), "i4"),
        d.floats([ways, 2, 3]),
    ]
    optional += [d.floats([ways, 2, 3]), d.floats([ways, 9])] * (op == "LSTM")
    inputs = [d.floats([steps, 2, 2]), d.floats([ways, 3 * gates, 2]), d.floats([ways, 3 * gates, 3])]
    attributes = {"hidden_size": 3, "direction": direction, "outputs": d.int(1, 2 + (op == "LSTM"))}
    return inputs + [d.pick(None, x) for x in optional], attributes | (
        d.some(linear_before_reset=1) if op == "GRU" else {}
    )


@maker("GridSample")
def grid_sample(d, op):
    rank = d.pick(2, 2, 3)
    grid = d.pick(d.floats, lambda shape: d.ties(shape) / 2)([1, *[2] * rank, rank])
    attributes = d.some(mode=d.pick("nearest", "cubic"), padding_mode=d.pick("border", "reflection"), align_corners=1)
    return [d.floats([1, 2, *d.ints(2, 5, rank)]), grid], {"opset": d.pick(20, 22), **attributes}


@maker("AffineGrid")
def affine_grid(d, op):
    rank = d.int(2, 3)
    return [d.floats([2, rank, rank + 1]), np.array([2, 1, *d.ints(2, 5, rank)])], {
        "opset": 20,
        **d.some(align_corners=1),
    }


@maker("DFT")
def fourier(d, op):
    inputs, axis = [d.floats([2, *d.ints(1, 8, 2), d.int(1, 2)]), d.pick(None, np.array(d.int(1, 9)))], d.pick(1, 2, -2)
    attributes = d.some(inverse=1, onesided=1)
    return d.pick(
        (inputs, {"opset": 17, **d.some(axis=axis), **attributes}),
        ([*inputs, np.array(axis)], {"opset": 20, **attributes}),
    )


@maker("Col2Im")
def columns_to_image(d, op):
    image, block, strides, dilations, pads = (
        d.ints(4, 6, 2),
        d.ints(1, 2, 2),
        d.ints(1, 2, 2),
        d.ints(1, 2, 2),
        d.ints(0, 1, 4),
    )
    count = np.prod(
        [
            (n + a + b - e * (k - 1) - 1) // s + 1
            for n, k, s, e, a, b in zip(image, block, strides, dilations, pads, pads[2:])
        ]
    )
    x = d.floats([2, 2 * np.prod(block), count])
    return [x, np.array(image), np.array(block)], {"strides": strides, "dilations": dilations, "pads": pads}


@maker("Det")
def determinant(d, op):
    return [d.floats([*d.shape(0, 2), *[d.int(1, 4)] * 2])], {}


@maker("CausalConvWithState")
def causal_convolution(d, op):
    taps = d.int(2, 4)
    optional = [d.pick(None, d.floats(shape)) for shape in (3, [2, 3, taps - 1])]
    return [d.floats([2, 3, d.int(1, 5)]), d.floats([3, 1, taps]), *optional], {
        "opset": 27,
        "outputs": 2,
        **d.some(activation="silu"),
    }


@pytest.mark.parametrize("op_type", MAKERS)
def test_what_folds_matches_the_runtime(op_type):
    compared = 0
    for seed in range(DRAWS):
        inputs, keywords = MAKERS[op_type](Dice(seed), op_type)
        model = one_node(op_type, inputs, **keywords)
        answer = folded(model, fold_quantized=True)
        try:
            want = isinstance(answer, list) and run(model)
        except RUNTIME_ERRORS:
            continue
        if want:
            try:
                assert_same(answer, want, 2e-5)
            except AssertionError as error:
                pytest.fail(f"seed {seed}: {keywords} on {[np.shape(x) for x in inputs]}: {error}")
            compared += 1
    assert compared >= DRAWS // 4
