"""Move a layer that works on each position alone, such as a 1x1 Conv, to where there are the fewest positions.

It commutes with whatever takes weighted averages of positions, in each channel alike: a Resize, a pool, a mean.
"""

from functools import partial, reduce

import numpy as np

from folding.analysis.arguments import axis_of, operand, result, shape_of
from folding.analysis.axis_maps import axis_map
from folding.analysis.repeats import made_by
from folding.errors import Reason, matched, require, required
from folding.graph.ir import Node, Value
from folding.shapes.dims import Shape, low
from folding.shapes.facts import static_shape
from passes.engine.builder import in_shape, resized
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.engine.sizes import Places
from passes.linear.decoding import LAYERS, is_quantized
from passes.linear.finding import copies_weights, input_of, layer_at, layer_giving
from passes.linear.layer import Layer
from passes.linear.placing import placed
from passes.linear.weights import columns_of

_RESIZES = ("Resize", "Upsample")
_AVERAGES = ("GlobalAveragePool", "AveragePool", "ReduceMean")


def _require_pointwise(layer: Layer) -> None:
    require(layer.is_pointwise, Reason.BAD_ATTRIBUTE, "it has a window")
    require(layer.bias is None or layer.bias.ndim == 1, Reason.RANK_MISMATCH, "the bias has rows")


def _keeps_channels(node: Node, axis: int) -> bool:
    """Tell whether a node leaves this axis alone, and where it is when counted from the end."""
    before, after = (len(shape_of(value)) + axis for value in (operand(node), result(node)))
    return axis_map(node).get(after) == {0: before}


def _with_channels(shape: Shape, layer: Layer, count: int) -> Shape:
    return (*shape[: layer.axis], count, *shape[len(shape) + layer.axis + 1 :])


def _averaged(proposal: Proposal, node: Node, data: Value, shape: Shape) -> Value:
    """Emit a Resize or an average on data with other channels."""
    if node.kind not in _RESIZES:
        return proposal.copy(node, data, *node.inputs[1:])
    places = Places(*filter(None, (data, *node.inputs[1:])), *proposal.graph.root.inputs)
    return resized(proposal, node, data, shape, places.get)


def _enlarger(proposal: Proposal, value: Value, axis: int) -> Node | None:
    """Give the Resize, Expand or Tile that makes this value for one reader, if it leaves the channels alone."""
    node = proposal.sole_source(value, *_RESIZES, "Expand", "Tile")
    if node is None or is_quantized(operand(node)):
        return None
    if node.kind in _RESIZES:
        return node if _keeps_channels(node, axis) else None
    before, repeat = shape_of(operand(node)), made_by(node)
    is_broadcast = bool(repeat) and all(copies.own == 1 for copies in repeat.values())
    return node if is_broadcast and len(before) >= -axis and before[axis] == shape_of(value)[axis] else None


def _before(proposal: Proposal, layer: Layer, node: Node, add: Node | None = None) -> Value:
    """Emit a layer on what a node enlarges. The result is resized, or else left to broadcast."""
    data, shape = operand(node), shape_of(result(node))
    if node.kind not in _RESIZES:
        padded = (1,) * (len(shape) - len(shape_of(data))) + shape_of(data)
        return placed(proposal, layer, in_shape(proposal, data, padded), add)
    return _averaged(proposal, node, placed(proposal, layer, data, add), _with_channels(shape, layer, layer.outputs))


@rule("weights", "Conv", "MatMul", after=_RESIZES, exact=False)
def layer_before_resize(node: Node, proposal: Proposal) -> bool:
    """Conv(Resize(x)) with a 1x1 kernel -> Resize(Conv(x))"""
    resize = next(filter(None, (proposal.sole_source(operand(node, i), *_RESIZES) for i in (0, 1))), None)
    if resize is None:
        return False
    layer, add = layer_at(proposal, node)
    _require_pointwise(layer)
    resize = matched(_enlarger(proposal, input_of(layer), layer.axis))
    proposal.replace(result(add or node), _before(proposal, layer, resize, add))
    return True


@rule("weights", *_AVERAGES, *_RESIZES, after=[*LAYERS, "Add"], exact=False)
def layer_after_average(node: Node, proposal: Proposal) -> Value | None:
    """AveragePool(Conv(x)) with a 1x1 kernel -> Conv(AveragePool(x)), also for MatMul, a mean and a Resize"""
    layer, add = layer_giving(proposal, operand(node))
    _require_pointwise(layer)
    data, attributes = input_of(layer), node.operation.attributes
    if not _keeps_channels(node, layer.axis) or len(shape_of(result(node))) < max(2 + len(layer.slides), 2):
        return None
    if matched(layer.node).kind != "MatMul" and len(shape_of(result(node))) != len(shape_of(data)):
        return None
    # The average of a bias is the bias, unless zeros of the padding count, or there is nothing to average.
    passing = {sources[0] for sources in axis_map(node).values()}
    may_be_empty = any(low(size) < 1 for axis, size in enumerate(shape_of(data)) if axis not in passing)
    is_dilated = set(attributes.get("dilations") or ()) - {1}
    if may_be_empty or (layer.shifts and (attributes.get("count_include_pad") or is_dilated)):
        return None
    if layer.slides and any(low(size) < 1 for size in shape_of(result(node))[2:]):  # a Conv takes no empty image
        return None
    average = _averaged(proposal, node, data, _with_channels(shape_of(result(node)), layer, layer.inputs))
    return placed(proposal, layer, average, add)


@rule("weights", "Conv", "MatMul", "Gemm", after=["Concat"], exact=False)
def layer_along_concat(node: Node, proposal: Proposal) -> bool:
    """Conv(Concat(a, Resize(b), Expand(c))) with a 1x1 kernel -> Conv(a) + Resize(Conv(b)) + Conv(c)"""
    concat = next(filter(None, (proposal.sole_source(operand(node, i), "Concat") for i in (0, 1))), None)
    parts = [matched(value) for value in concat.inputs] if concat else []
    if concat is None or not any(proposal.sole_source(part, *_RESIZES, "Expand", "Tile") for part in parts):
        return False
    layer, add = layer_at(proposal, node)
    _require_pointwise(layer)
    is_along = input_of(layer) is result(concat) and axis_of(concat) == len(shape_of(result(concat))) + layer.axis
    if not is_along or layer.groups > 1 or copies_weights(layer._replace(is_stored=False)):
        return False
    enlargers = {part: _enlarger(proposal, part, layer.axis) for part in parts}
    if not any(enlargers.values()) or all(each and each.kind not in _RESIZES for each in enlargers.values()):
        return False
    groups: list[list[Value]] = []  # each enlarged part by itself, and the neighbours between them together
    for previous, part in zip([None, *parts], parts):
        if previous is None or enlargers[previous] or enlargers[part]:
            groups.append([])
        groups[-1].append(part)
    widths = [sum(required(static_shape(tuple(shape_of(part)[layer.axis] for part in group)))) for group in groups]
    require(all(widths), Reason.SHAPE_MISMATCH, "a part has no channels")
    # The bias goes where it costs least: to a part that is enlarged only afterwards.
    biased = next(i for i, group in enumerate(groups) if enlargers[group[0]])
    terms = []
    for i, (group, end) in enumerate(zip(groups, np.cumsum(widths).tolist())):
        weights = columns_of(layer.weights, range(end - widths[i], end))
        own = layer._replace(weights=weights, bias=layer.bias if i == biased else None, is_stored=False)
        if enlarger := enlargers[group[0]]:
            terms.append(_before(proposal, own, enlarger))
        else:
            terms.append(placed(proposal, own, proposal.copy(concat, *group) if group[1:] else group[0]))
    proposal.replace(result(add or node), reduce(partial(proposal.emit, "Add"), terms))
    return True
