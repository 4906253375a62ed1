"""Read a node as a linear layer, or refuse if it is not one."""

from collections.abc import Sequence
from math import prod

import numpy as np

from folding.analysis.arguments import constant_of, operand, optional, shape_of
from folding.analysis.modelled import WINDOW, Modelled
from folding.dtypes import FLOATS, Array
from folding.errors import Reason, matched, require, required
from folding.graph.ir import Node, Value
from folding.kernels.sliding import Slide, centred, slides
from folding.ops.traits import QUANTIZATION
from folding.shapes.calculus import at_most, maximum
from folding.shapes.dims import Shape
from passes.linear.layer import Layer, diagonal
from passes.linear.weights import held, outputs_scaled, stored, swapped, unrounded

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
AFFINE = ("Mul", "Div", "Add", "Sub", "BatchNormalization")

_LAYER = Modelled(f"{WINDOW} group output_padding alpha beta transA transB", inputs=3)
_POOL = Modelled(f"{WINDOW} count_include_pad")
_ARITHMETIC = Modelled(inputs=2)
_NORMALIZATION = Modelled("epsilon momentum", inputs=5)


def is_quantized(value: Value) -> bool:
    return value.producer is not None and value.producer.operation.op_type in QUANTIZATION


def data_of(node: Node) -> Value | None:
    """Give the one input that is not constant, or None if there are more."""
    values = [value for value in node.inputs if value and not value.fact.constant]
    return values[0] if len(values) == 1 else None


def weights_position(node: Node) -> int:
    return 0 if node.kind == "MatMul" and operand(node).fact.constant else 1


def is_transposed(node: Node) -> bool:
    """Tell whether the first axis of a node's weights is that of the input channels."""
    return node.kind != "Conv" and weights_position(node) == 1 and not node.operation.attributes.get("transB")


def layer_of(node: Node) -> Layer:
    """Describe one of `LAYERS`, whose weights must be stored, as a layer."""
    _LAYER.require(node)
    position, attributes = weights_position(node), node.operation.attributes
    data, value = operand(node, 1 - position), operand(node, position)
    tensor, groups = required(value.tensor and constant_of(value)), attributes.get("group", 1)
    is_float = tensor.dtype in FLOATS and 0 not in tensor.shape and not is_quantized(data)
    require(is_float and data is data_of(node), Reason.QUANTIZED, "it is not a float layer")
    is_conv = node.kind in ("Conv", "ConvTranspose")
    fits = len(tensor.shape) > 2 if is_conv else len(tensor.shape) == 2 and (position or len(shape_of(data)) > 1)
    require(fits and groups > 0 and not tensor.shape[0] % groups, Reason.RANK_MISMATCH, "the weights do not fit")
    weights = swapped(stored(tensor), groups) if is_transposed(node) else stored(tensor)
    channels = weights.shape[0]
    if attributes.get("alpha", 1) != 1:
        weights = outputs_scaled(weights, np.full(channels, attributes["alpha"]))
    bias = None
    if given := optional(node, 2):
        bias = unrounded(required(constant_of(given))) * attributes.get("beta", 1)
        fits = bias.shape == (channels,) or (not is_conv and bias.shape[-1:] in ((), (1,), (channels,)))
        require(fits, Reason.SHAPE_MISMATCH, "the bias does not fit")
        bias = bias * np.ones(channels)
        bias = bias.ravel() if bias.size == channels else bias
    if not is_conv:
        return Layer(weights, bias, position - 2, (), 1, node, attributes.get("transA") or None, is_stored=True)
    own = _slides(node, tensor.shape[2:])
    fixed = None
    if node.kind == "ConvTranspose" or (attributes["auto_pad"].startswith("SAME") and not all(map(_is_dense, own))):
        fixed = node.kind, *(str(attributes.get(name)) for name in ("auto_pad", "output_padding"))
    return Layer(weights, bias, -1 - len(own), own, groups, node, fixed, is_stored=True)


def _is_dense(slide: Slide) -> bool:
    return slide.stride == slide.dilation == 1


def _slides(node: Node, taps: tuple[int, ...]) -> tuple[Slide, ...]:
    """Give a node's slides with the padding of `auto_pad`, which is right for those that are dense."""
    attributes = node.operation.attributes
    own = slides(attributes, taps)
    is_valid = tuple(attributes.get("kernel_shape", taps)) == taps and min(attributes.get("pads") or [0]) >= 0
    require(is_valid, Reason.BAD_ATTRIBUTE, "an invalid window")
    if attributes["auto_pad"].startswith("SAME"):
        own = [centred(slide, slide.taps - 1, attributes["auto_pad"] == "SAME_UPPER") for slide in own]
    return tuple(own)


def pool_of(node: Node, channels: int) -> Layer:
    """Describe an AveragePool as a layer, if it divides each window by the same number."""
    _POOL.require(node)
    attributes = node.operation.attributes
    taps = tuple(attributes["kernel_shape"])
    weights = held(np.full((channels, 1, *taps), 1 / prod(taps)))
    layer = Layer(weights, None, -1 - len(taps), _slides(node, taps), channels)
    is_plain = attributes["auto_pad"] == "NOTSET"
    require(is_plain and (attributes["count_include_pad"] or not layer.is_padded), Reason.BAD_ATTRIBUTE, "it is uneven")
    require(windows_fit(layer.slides, shape_of(operand(node))), Reason.DYNAMIC_AXIS, "a window may be cut short")
    return layer


def windows_fit(own: Sequence[Slide], shape: Shape) -> bool:
    """Tell whether a pool's windows lie in its padded input. With a stride, onnxruntime takes a shorter axis too."""
    return all(
        slide.stride == 1 or at_most(slide.reach - slide.before - slide.after, maximum(size, 1))
        for slide, size in zip(own, shape[2:])
    )


def affine_of(node: Node, like: Layer, channels: int, axis: int | None, least: Shape = ()) -> Layer:
    """Describe one of `AFFINE` as a layer on the axes of another.

    `axis` is where the node has the channels, or None if it has them on no one axis. `least` is how the shape of its
    data ends, should the rank be unknown.
    """
    (_NORMALIZATION if node.kind == "BatchNormalization" else _ARITHMETIC).require(node)
    data = matched(data_of(node))
    require(data.fact.dtype in FLOATS and not is_quantized(data), Reason.QUANTIZED, "it is not a float layer")
    shape = least if data.fact.shape is None else data.fact.shape

    def vector(value: Value | None, trailing: int = 0) -> Array:
        tensor = required(constant_of(value))
        own = tensor.shape + (1,) * trailing
        fits = len(own) <= len(shape)
        if fits and prod(own) != 1:
            fits = axis is not None and -axis <= len(own) and prod(own) == own[axis] == shape[axis] == channels
        require(fits, Reason.SHAPE_MISMATCH, "the constant varies along another axis, or stretches the data")
        return unrounded(tensor).ravel()

    if node.kind == "BatchNormalization":
        infers = len(node.outputs) == 1 and data is operand(node) and len(shape_of(data)) > 1
        require(infers, Reason.BAD_ATTRIBUTE, "it trains")
        gamma, beta, mean, variance = (vector(value, len(shape) - 2) for value in node.inputs[1:])
        scale = gamma / np.sqrt(variance + node.operation.attributes["epsilon"])
        return diagonal(scale, beta - mean * scale, channels, like)
    leads = data is operand(node)
    constant = vector(operand(node, int(leads)))
    if node.kind == "Mul":
        return diagonal(constant, None, channels, like)
    if node.kind == "Div":
        require(leads, Reason.RUNTIME_INPUT, "it divides by the data")
        return diagonal(1 / constant, None, channels, like)
    if node.kind == "Sub":
        return diagonal(1, -constant, channels, like) if leads else diagonal(-1, constant, channels, like)
    return diagonal(1, constant, channels, like)
