"""Constant channels, and the input channels that a layer can do without. Structured pruning leaves both.

    a = Conv(x, w, b)       row 2 of w is zeros, so channel 2 of a is b[2]
    r = Relu(a)             channel 2 is Relu(b[2])
    y = Conv(r, v)          can leave channel 2 unread, and add what it would have given

A layer also leaves a channel unread that only zeros multiply. The pass `unread` then removes such channels further up.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from folding.analysis.arguments import constant_of, operand, result, shape_of
from folding.analysis.axis_maps import axis_map, reduced_by
from folding.analysis.cost import LANES
from folding.analysis.modelled import is_open
from folding.analysis.sensitivity import STABLE
from folding.dtypes import FLOATS, NUMPY, Array
from folding.errors import NotChanged, Reason, matched, require
from folding.graph.ir import Node, Value
from folding.ops.traits import ELEMENTWISE, PICKING, REDUCTIONS
from folding.shapes.dims import low
from folding.storage.tensors import ArrayTensor, Tensor
from passes.linear.decoding import LAYERS, data_of, is_transposed, layer_of, weights_position
from passes.linear.layer import Layer
from passes.linear.weights import applied, inputs_scaled, peaks
from passes.run import Run

_SAMPLED = 64  # rows of the weights that are looked at for a zero, before any more is read
_PER_CHANNEL = (ELEMENTWISE & STABLE) | {"BatchNormalization"}
_KEEPING = PICKING | {"MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"}
_AVERAGING = {"AveragePool", "GlobalAveragePool", "ReduceMean", "Resize", "Upsample"}


class Channels(NamedTuple):
    """The channels of a value that hold one number each."""

    axis: int  # counted from the end
    numbers: Array  # for each channel; NaN for one that is not constant

    @property
    def known(self) -> Array:
        return np.isfinite(self.numbers)


class Reading(NamedTuple):
    """What a layer needs of its input, if that is not all channels."""

    axes: dict[int, int]  # of these channels, by the position of the data and of the weights
    kept: list[int]
    shift: Array | None  # what the others add to the result, in a shape that broadcasts to it


def readings_of(run: Run, nodes: Iterable[Node]) -> dict[Node, Reading]:
    """Follow constant channels forwards through these nodes, and find the layers that can leave channels unread."""
    constant: dict[Value, Channels] = {}
    readings = {}
    for node in nodes:
        is_reached = bool(constant) and not constant.keys().isdisjoint(node.inputs)
        if not (is_reached or node.kind in LAYERS) or not (node.operation.known and node.outputs[0] and is_open(node)):
            continue
        if not (is_reached or run.once(_has_zeros, operand(node, weights_position(node)).tensor)):
            continue
        with suppress(NotChanged):
            if node.kind in LAYERS:
                layer = layer_of(node)
                numbers = _constant_inputs(layer, constant.get(matched(data_of(node))))
                if reading := _reading(node, layer, numbers):
                    readings[node] = reading
                channels = _through_layer(layer, numbers)
            else:
                channels = _through(run, node, constant)
            if channels.known.any() and result(node).fact.dtype in FLOATS:
                constant[result(node)] = channels
    return readings


def _has_zeros(tensor: Tensor | None) -> bool:
    """Tell from the first row and a part of the first column whether weights may have a channel of zeros."""
    if not tensor or tensor.lazy or tensor.dtype not in FLOATS or len(tensor.shape) < 2 or 0 in tensor.shape:
        return False
    first, taps = slice(1), (slice(1),) * (len(tensor.shape) - 2)
    rows = slice(0, None, -(-tensor.shape[0] // _SAMPLED) | 1)  # an odd step also meets every second or fourth row
    is_dense = tensor.part((first, slice(None), *taps)).all() and tensor.part((rows, first, *taps)).all()
    tensor.release()
    return not is_dense


def _constant_inputs(layer: Layer, given: Channels | None) -> Array:
    """Give the number of each input channel that adds the same to every position of the result, and NaN for others."""
    if given is None or given.axis != layer.axis or len(given.numbers) != layer.inputs or layer.fixed == 1:
        return np.full(layer.inputs, np.nan)
    return np.where(given.known & ((given.numbers == 0) | (not layer.is_padded)), given.numbers, np.nan)


def _through_layer(layer: Layer, numbers: Array) -> Channels:
    require(layer.bias is None or layer.bias.ndim == 1, Reason.RANK_MISMATCH, "the bias has rows")
    varies = peaks(inputs_scaled(layer.weights, np.isnan(numbers) * 1.0), layer.groups)[0] != 0
    total = applied(layer.weights, np.nan_to_num(numbers)) + (0 if layer.bias is None else layer.bias)
    return Channels(layer.axis, np.where(varies, np.nan, total))


def _reading(node: Node, layer: Layer, numbers: Array) -> Reading | None:
    if layer.groups > 1 or layer.fixed == 1:  # a Gemm that transposes its data
        return None
    is_needed = np.isnan(numbers) & (peaks(layer.weights, 1)[1] != 0)
    count = max(int(is_needed.sum()), 1)
    count += -count % LANES if layer.inputs >= LANES else 0  # kernels work on whole vectors of channels
    if count >= layer.inputs:
        return None
    is_needed[np.flatnonzero(~is_needed)[: count - is_needed.sum()]] = True
    shift = applied(layer.weights, np.where(is_needed, 0, np.nan_to_num(numbers)))
    stored = shift.astype(NUMPY[result(node).fact.dtype]).reshape(-1, *[1] * (-1 - layer.axis))
    require(np.isfinite(stored).all(), Reason.PRECISION, "the bias would not be finite")
    position = weights_position(node)
    axes = {
        1 - position: len(shape_of(operand(node, 1 - position))) + layer.axis,
        position: int(not is_transposed(node)),
    }
    return Reading(axes, np.flatnonzero(is_needed).tolist(), stored if shift.any() else None)


def _through(run: Run, node: Node, constant: dict[Value, Channels]) -> Channels:
    """Give the constant channels of a node's result, if the node leaves their axis alone."""
    position, (axis, numbers) = next((i, constant[value]) for i, value in enumerate(node.inputs) if value in constant)
    require(len(node.outputs) == 1, Reason.BAD_ARITY, "it has several results")
    own, shape = len(shape_of(operand(node, position))) + axis, shape_of(result(node))
    passing = [(at, sources) for at, sources in axis_map(node).items() if sources.get(position) == own]
    require(passing and shape[passing[0][0]] == len(numbers), Reason.BAD_AXIS, "it mixes the channels")
    at, sources = passing[0]
    if node.kind in _PER_CHANNEL:
        return Channels(at - len(shape), _evaluated(run, node, constant, sources, len(numbers)))
    require(position == 0 and node.kind in _KEEPING | _AVERAGING, Reason.NO_KERNEL, "it may change them")
    attributes = node.operation.attributes
    is_padded = any(attributes.get("pads") or ()) or attributes.get("auto_pad", "").startswith("SAME")
    before = shape_of(operand(node))
    mixed = reduced_by(node) if node.kind in REDUCTIONS else () if node.kind in PICKING else range(1, len(before))
    is_dilated = set(attributes.get("dilations") or ()) - {1}
    may_be_empty = (is_dilated and is_padded) or any(low(before[each]) < 1 for each in mixed)
    require(not may_be_empty, Reason.DYNAMIC_AXIS, "it may work on no elements")
    counts_padding = attributes.get("count_include_pad") and (is_padded or attributes.get("ceil_mode"))
    is_uneven = counts_padding or attributes.get("mode") == "cubic"
    return Channels(at - len(shape), np.where(numbers == 0, 0, np.nan) if is_uneven else numbers)


def _evaluated(run: Run, node: Node, constant: dict[Value, Channels], sources: dict[int, int], count: int) -> Array:
    """Run an elementwise node on one row, which has a number for each channel."""
    given, tensors = [], list[Tensor | None]([None] * len(node.inputs))
    for position, value in enumerate(node.inputs):
        if value:
            given.append(_row(value, sources.get(position), constant.get(value), count))
            row = np.nan_to_num(given[-1], nan=1).astype(NUMPY[value.fact.dtype])
            tensors[position] = ArrayTensor(row[None] if position == 0 else row[0, ...] if node.kind == "Clip" else row)
    made = run.sweep.evaluator.evaluate(node.operation, tensors)[0]
    assert isinstance(made, Tensor)
    numbers = np.where(np.isnan(given).any(0), np.nan, made.array().astype(np.float64).ravel())
    # A product with 0 is 0 wherever the original's is finite.
    return np.where(np.equal(given, 0).any(0), 0, numbers) if node.kind == "Mul" else numbers


def _row(value: Value, axis: int | None, channels: Channels | None, count: int) -> Array:
    """Give the number that an input has in each channel, or NaN. The channels lie on this axis, if on any."""
    require(value.fact.dtype in FLOATS, Reason.DTYPE_MISMATCH, "it is no float")
    shape, tensor = shape_of(value), constant_of(value)
    if tensor and all(size == 1 for at, size in enumerate(shape) if at != axis):
        channels = Channels(0, tensor.array().astype(np.float64).ravel())
    elif channels is None or channels.axis + len(shape) != axis:
        return np.full(count, np.nan)
    require(len(channels.numbers) in (1, count), Reason.SHAPE_MISMATCH, "the channels do not fit")
    return np.broadcast_to(np.where(channels.known, channels.numbers, np.nan), count)
