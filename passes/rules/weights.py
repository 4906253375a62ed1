"""Rules that absorb constants into the weights beside them. They change rounding, so `exact` turns them off."""

from math import prod
from typing import NamedTuple

import ml_dtypes
import numpy as np

from folding.analysis.numbering import QUANTIZERS
from folding.descriptions.arguments import (
    RESHAPES,
    constant_of,
    list_of,
    operand,
    optional,
    shape_of,
)
from folding.dtypes import FLOAT16, FLOATS, NUMPY, Array
from folding.errors import Reason, require, required
from folding.graph.ir import Node, Value
from folding.kernels.padding import margins
from folding.kernels.rounding import wide
from folding.storage.tensors import ArrayTensor, StreamedTensor, Tensor
from passes.engine.proposal import Proposal
from passes.engine.rule import rule

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_STREAMED_FROM = 64 << 10  # bytes
_SMALL = 4096  # bytes; a bias or a scale this small may be shared, and is then stored a second time


class _Layer(NamedTuple):
    """A linear node with constant weights."""

    node: Node
    weights: Tensor
    rank: int | None  # of its result
    channels: int  # of its result
    trailing: int  # axes of its result after the channels


def _layer(proposal: Proposal, value: Value) -> _Layer:
    """The layer that gives this value to nothing but the root."""
    node = required(proposal.sole_source(value, *_LAYERS))
    weights = required(operand(node, 1).tensor)
    shape, attributes = weights.shape, node.operation.attributes
    quantized = any(v and v.producer and v.producer.kind in QUANTIZERS for v in node.inputs)
    require(weights.dtype in FLOATS and prod(shape) and not quantized, Reason.QUANTIZED, "it is not a float layer")
    if node.kind in ("Conv", "ConvTranspose"):
        require(len(shape) > 2 and not shape[0] % max(attributes["group"], 1), Reason.RANK_MISMATCH, "invalid weights")
        channels = shape[0] if node.kind == "Conv" else shape[1] * attributes["group"]
        return _Layer(node, weights, len(shape), channels, len(shape) - 2)
    require(len(shape) == 2, Reason.RANK_MISMATCH, "the weights are no matrix")
    rank = None if value.fact.shape is None else len(value.fact.shape)
    return _Layer(node, weights, rank, shape[0 if attributes.get("transB") else 1], 0)


def _per_channel(layer: _Layer, value: Value) -> Array:
    """A constant that varies at most along the layer's channels and leaves its shape alone, as a vector."""
    tensor = required(constant_of(value))
    shape = (1,) * (layer.trailing + 1 - len(tensor.shape)) + tensor.shape
    along = shape[-1 - layer.trailing]
    fits = along in (1, layer.channels) and prod(shape) == along and len(tensor.shape) <= (layer.rank or 1)
    require(fits, Reason.SHAPE_MISMATCH, "the constant varies along another axis")
    return np.broadcast_to(wide(tensor.array()).ravel(), layer.channels)


def _like_weights(layer: _Layer, scale: Array) -> Array:
    """A scale for each output channel, shaped to multiply the weights."""
    node, shape = layer.node, layer.weights.shape
    if node.kind == "ConvTranspose":
        groups = node.operation.attributes["group"]
        return scale.reshape(groups, -1).repeat(shape[0] // groups, 0).reshape(shape[:2] + (1,) * layer.trailing)
    rows = node.kind == "Conv" or node.operation.attributes.get("transB")
    return scale.reshape((-1,) + (1,) * (len(shape) - 1)) if rows else scale


def _narrowed(values: Array, dtype: int) -> Array:
    """Refuses values that overflow the type, or are all so small that it would lose their digits."""
    info, peak = ml_dtypes.finfo(NUMPY[dtype]), float(np.abs(values).max(initial=0))
    require(peak <= float(info.max), Reason.RUNTIMES_DISAGREE, "the new values would overflow")
    require(not 0 < peak < float(info.tiny) * 16 or dtype != FLOAT16, Reason.INEXACT, "the new values would underflow")
    return values.astype(NUMPY[dtype])


def _rescaled(weights: Tensor, scale: Array) -> Tensor:
    def multiply(block: Array, factors: Array) -> Array:
        return _narrowed(wide(block) * factors, weights.dtype)

    if weights.nbytes < _STREAMED_FROM or not weights.streams or weights.steps > 4:
        return ArrayTensor(multiply(weights.array(), scale))
    scaled = StreamedTensor(weights.dtype, weights.shape, multiply, [weights, ArrayTensor(scale)])
    for _ in scaled.blocks():  # so that a refusal comes now, and not while the file is written
        pass
    return scaled


def _own(value: Value | None, reader: Node) -> bool:
    """Whether a constant goes with its reader, or is small enough for that not to matter."""
    return (
        value is None or (list(value.uses) == [reader] and not value.pinned) or required(value.tensor).nbytes < _SMALL
    )


def _absorbed(proposal: Proposal, layer: _Layer, scale: Array | None, shift: Array | None) -> Value | None:
    """The layer that gives `its result * scale + shift`."""
    node, dtype = layer.node, layer.weights.dtype
    op_type, attributes = node.kind, node.operation.given()
    weights, bias = operand(node, 1), optional(node, 2)
    if op_type == "MatMul" and shift is not None:
        require(layer.rank == 2, Reason.RANK_MISMATCH, "only Gemm has a bias")
        op_type = "Gemm"
    if (scale is not None and (len(weights.uses) > 1 or weights.pinned)) or not _own(bias, node):
        return None
    offset = shift
    if bias:
        old = wide(required(bias.tensor).array()) * attributes.pop("beta", 1)
        fits = old.shape == (layer.channels,) or (op_type == "Gemm" and old.shape[-1:] in ((), (1,), (layer.channels,)))
        require(fits, Reason.SHAPE_MISMATCH, "the bias does not fit")
        offset = old * (1 if scale is None else scale) + (0 if shift is None else shift)
    attributes.pop("beta", None)
    new_bias = None if offset is None else ArrayTensor(_narrowed(offset, dtype))
    if scale is not None:
        require(np.isfinite(scale).all(), Reason.UNDEFINED_RESULT, "the scale is not finite")
        weights = proposal.constant(_rescaled(layer.weights, _like_weights(layer, scale)), f"{weights.name}_scaled")
    inputs = [operand(node), weights, *([proposal.constant(new_bias, "bias")] if new_bias else [])]
    return proposal.inheriting(node, proposal.emit(op_type, *inputs, **attributes))


@rule("weights", "BatchNormalization", exact=False)
def batch_norm_into_weights(node: Node, proposal: Proposal) -> Value | None:
    """BatchNormalization(Conv(x, w, b)) -> Conv(x, w', b'), and so for ConvTranspose, Gemm and MatMul"""
    attributes = node.operation.attributes
    if attributes.get("training_mode") or not attributes.get("spatial", 1) or len(node.outputs) > 1:
        return None
    layer = _layer(proposal, operand(node))
    statistics = [required(constant_of(value)) for value in node.inputs[1:]]
    if layer.rank != layer.trailing + 2 or any(tensor.shape != (layer.channels,) for tensor in statistics):
        return None
    gamma, beta, mean, variance = (wide(tensor.array()) for tensor in statistics)
    scale = gamma / np.sqrt(variance + attributes["epsilon"])
    return _absorbed(proposal, layer, scale, beta - mean * scale)


def with_constant(node: Node) -> tuple[Value, Value] | None:
    """The run-time operand and the constant one, where the order of the two allows absorbing it."""
    a, b = operand(node), operand(node, 1)
    if b.fact.tensor:
        return a, b
    return (b, a) if a.fact.tensor and node.kind in ("Add", "Mul") else None


@rule("weights", "Mul", "Div", exact=False)
def scale_into_weights(node: Node, proposal: Proposal) -> Value | None:
    """Conv(x, w, b) * c -> Conv(x, w * c, b * c), and so for / and for ConvTranspose, Gemm and MatMul

    A MatMul's bias may lie in between, and for a scalar so may reshapes and transposes.
    """
    pair = with_constant(node)
    if pair is None:
        return None
    value, factor = pair
    moves: list[Node] = []
    while factor.fact.shape in ((), (1,)) and (move := proposal.sole_source(value, "Transpose", *RESHAPES)):
        moves.append(move)
        value = operand(move)
    add = proposal.sole_source(value, "Add")
    value, bias = (add and with_constant(add)) or (value, None)
    if not proposal.source(value, *(("MatMul",) if bias else _LAYERS)):
        return None
    if moves and factor.fact.shape and not pair[0].fact.shape:  # the factor may add an axis
        return None
    layer = _layer(proposal, value)
    scale = _per_channel(layer, factor) ** (1 if node.kind == "Mul" else -1)
    if add and bias and not _own(bias, add):
        return None
    scaled_bias = ArrayTensor(_narrowed(_per_channel(layer, bias) * scale, layer.weights.dtype)) if bias else None
    new = required(_absorbed(proposal, layer, scale, None))
    if add and scaled_bias:
        new = proposal.copy(add, new, proposal.constant(scaled_bias, "bias"))
    for move in reversed(moves):
        new = proposal.copy(move, new, *move.inputs[1:])
    return new


@rule("weights", "Add", "Sub", exact=False)
def bias_into_weights(node: Node, proposal: Proposal) -> Value | None:
    """Conv(x, w, b) + c -> Conv(x, w, b + c), and so for - and for ConvTranspose and Gemm"""
    pair = with_constant(node)
    if pair is None or not proposal.source(pair[0], "Conv", "ConvTranspose", "Gemm"):
        return None
    layer = _layer(proposal, pair[0])
    terms = _per_channel(layer, pair[1])
    return _absorbed(proposal, layer, None, terms if node.kind == "Add" else -terms)


@rule("weights", "Conv", exact=False)
def pad_into_conv(node: Node, proposal: Proposal) -> Value | None:
    """Conv(Pad(x) with zeros) -> Conv(x) with more padding"""
    inner, attributes = proposal.sole_source(operand(node), "Pad"), node.operation.given()
    if inner is None or attributes.pop("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return None
    fill = optional(inner, 2)
    value = wide(required(constant_of(fill)).array()) if fill else np.array(inner.operation.attributes.get("value", 0))
    data, rank = operand(inner), len(shape_of(operand(node, 1)))
    if (
        inner.operation.attributes["mode"] != "constant"
        or value.any()
        or (data.producer and data.producer.kind in QUANTIZERS)
    ):
        return None
    widths = margins(required(list_of(inner, 1, "pads")), list_of(inner, 3, "axes"), rank)
    if widths[:2] != [(0, 0), (0, 0)] or min(map(min, widths)) < 0:
        return None
    added = [width[side] for side in (0, 1) for width in widths[2:]]
    attributes["pads"] = [a + b for a, b in zip(attributes.get("pads") or [0] * len(added), added)]
    return proposal.emit("Conv", data, *node.inputs[1:], **attributes)
