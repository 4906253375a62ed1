"""Linear layers in a row become one. That changes rounding, so `exact` turns these rules off."""

from collections.abc import Hashable
from contextlib import suppress
from itertools import groupby

import ml_dtypes
import numpy as np

from folding.analysis.arguments import axis_of, operand, result, shape_of
from folding.analysis.axis_maps import axis_map
from folding.dtypes import NUMPY
from folding.errors import NotChanged, matched
from folding.graph.ir import Node, Value
from folding.ops.traits import VIEWS
from passes.engine.builder import in_shape
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.engine.sizes import Places
from passes.linear.decoding import AFFINE, LAYERS, affine_of, data_of, layer_of
from passes.linear.finding import copies_weights, input_of, layer_at, layer_giving
from passes.linear.layer import POINT, Layer, composed, diagonal
from passes.linear.picks import PICKS, pick_of
from passes.linear.placing import bias_of, check_input, check_scale, placed
from passes.linear.weights import applied, peaks, stacked, swapped, with_taps
from passes.next_tools.idioms import ends_fused_pattern

_LAYER_ENDS = (*LAYERS, "Add", *VIEWS)  # a layer, its bias, or a view of their result
_RULE_OF = {
    "BatchNormalization": "batch_norm_into_weights",
    **dict.fromkeys(("Mul", "Div"), "scale_into_weights"),
    **dict.fromkeys(("Add", "Sub"), "bias_into_weights"),
}


def _axis_across(move: Node, axis: int | None, forward: bool) -> int | None:
    """Follow the axis of the channels, counted from the end, through a view. Give None if the view merges it."""
    before, after = (len(value.fact.shape or ()) for value in (operand(move), result(move)))
    pairs = [(sources[0] - before, own - after) for own, sources in axis_map(move).items()]
    return dict(pairs if forward else [pair[::-1] for pair in pairs]).get(axis) if axis else None


def _moved(proposal: Proposal, value: Value, moves: list[Node]) -> Value:
    for move in moves:
        value = proposal.copy(move, value, *move.inputs[1:])
    return value


def _absorb(node: Node, proposal: Proposal) -> bool:
    """Take a scale or shift into the layer before it. A scale takes all that follows along, to save work."""
    value, moves = proposal.sole_sources(matched(data_of(node)), *VIEWS)
    if _RULE_OF[node.kind] == "bias_into_weights" and proposal.source(value, "MatMul"):
        return False  # a MatMul has no bias but this node
    layer, add = layer_giving(proposal, value)
    axis: int | None = layer.axis
    for move in moves:
        axis = _axis_across(move, axis, forward=True)
    least = () if moves else (layer.outputs,)
    after, last = affine_of(node, layer, layer.outputs, axis, least), node
    if _RULE_OF[node.kind] != "bias_into_weights":
        kinds = [kind for kind, name in _RULE_OF.items() if name not in proposal.run.skipped]
        with suppress(NotChanged):
            while reader := proposal.sole_reader(result(last), *kinds):
                after, last = composed(after, affine_of(reader, layer, layer.outputs, axis, least)), reader
                proposal.credits[reader] = _RULE_OF[reader.kind]
    elif (after.scale() != 1).any():
        return False
    layer = composed(layer, after)
    if copies_weights(layer):
        return False
    proposal.conditions.append(lambda _: check_scale(proposal, after))
    proposal.credits[node] = _RULE_OF[node.kind]
    proposal.replace(result(last), _moved(proposal, placed(proposal, layer, input_of(layer), add), moves))
    return True


@rule("weights", "BatchNormalization", after=_LAYER_ENDS, when=data_of, exact=False)
def batch_norm_into_weights(node: Node, proposal: Proposal) -> bool:
    """BatchNormalization(Conv(x, w, b)) -> Conv(x, w', b'), also for ConvTranspose, Gemm and MatMul"""
    return _absorb(node, proposal)


@rule("weights", "Mul", "Div", after=_LAYER_ENDS, when=data_of, exact=False)
def scale_into_weights(node: Node, proposal: Proposal) -> bool:
    """Conv(x, w, b) * c -> Conv(x, w * c, b * c), also for / and for ConvTranspose, Gemm and MatMul

    A MatMul's bias may lie in between, and views that keep the channels. For a scalar, any view may.
    """
    return _absorb(node, proposal)


@rule("weights", "Add", "Sub", after=_LAYER_ENDS, when=data_of, exact=False)
def bias_into_weights(node: Node, proposal: Proposal) -> bool:
    """Conv(x, w, b) + c -> Conv(x, w, b + c), also for - and for ConvTranspose, Gemm and a MatMul with a bias"""
    return _absorb(node, proposal)


@rule("weights", *LAYERS, after=[*AFFINE, *PICKS, *VIEWS], when=data_of, exact=False)
def input_into_weights(node: Node, proposal: Proposal) -> bool:
    """Conv(x * c + d, w, b) -> Conv(x, w', b'), also for BatchNormalization, reordered channels and joined Slices

    Zeros of the padding must not be shifted. Then the shift stays, as Conv(x + d / c, w', b).
    """
    value = proposal.sole_sources(matched(data_of(node)), *VIEWS)[0]
    first = proposal.sole_source(value, *AFFINE, *PICKS)
    if first is None or (first.kind in AFFINE and _starts_no_front(first)):
        return False
    layer, add = layer_at(proposal, node)
    front, data, moves = matched(_front(proposal, layer))
    dtype, data = result(node).fact.dtype, _moved(proposal, data, moves)
    if front.shifts and layer.is_padded:
        data, front = matched(_shifted_first(proposal, front, data, dtype)), front._replace(bias=None)
    layer = composed(front, layer)
    if copies_weights(layer):
        return False
    proposal.conditions.append(lambda _: check_input(proposal, front, dtype))
    proposal.replace(result(add or node), placed(proposal, layer, data, add))
    return True


def _starts_no_front(node: Node) -> bool:
    """Tell quickly whether an op before a layer is no scale or shift, or is the gain of a normalisation."""
    data = data_of(node)
    return data is None or ends_fused_pattern(data)


def _shifted_first(proposal: Proposal, front: Layer, data: Value, dtype: int) -> Value | None:
    """Emit the x + d / c of x * c + d, with the channels in any order, unless that could overflow or lose digits."""
    scale, info = peaks(front.weights, front.groups)[0], ml_dtypes.finfo(NUMPY[dtype])
    shift = applied(swapped(front.weights, front.groups), matched(front.bias) / scale / scale)
    sizes = np.abs(shift[shift != 0])
    fits = (sizes >= float(info.tiny)) & (sizes < float(info.max) * float(info.eps) / 8)
    if (front.is_diagonal and (front.scale() == 1).all()) or not fits.all():
        return None
    shift = shift.reshape(-1, *[1] * len(front.slides)) if np.ptp(shift) else np.array(shift[0])
    return proposal.emit("Add", data, bias_of(proposal, shift, dtype))


def _front(proposal: Proposal, layer: Layer) -> tuple[Layer, Value, list[Node]] | None:
    """Make one layer of the weightless nodes before a layer. Give it, what it reads, and the moves in between."""
    value, found = input_of(layer), None
    front, moves = diagonal(1, None, layer.inputs, layer), list[Node]()
    axis: int | None = layer.axis
    before_scales = found
    with suppress(NotChanged):
        while node := proposal.sole_source(value, *AFFINE, *PICKS, *VIEWS):
            if node.kind in AFFINE:
                step, value = affine_of(node, layer, front.inputs, axis), matched(data_of(node))
            elif node.kind in PICKS and axis and (pick := _pick(proposal, node, layer, axis, bool(moves))):
                step, value = pick
            elif node.kind in VIEWS:
                value, axis, before_scales = operand(node), _axis_across(node, axis, forward=False), found
                moves.insert(0, node)
                continue
            else:
                break
            front = composed(step, front)
            if front.shifts and layer.is_padded and not (front.is_pointwise and front.inputs == front.outputs):
                break
            found = front, value, moves.copy()
            if node.kind not in AFFINE:
                before_scales = found
            elif ends_fused_pattern(value):
                return before_scales
    return found


def _pick(proposal: Proposal, node: Node, layer: Layer, axis: int, is_moved: bool) -> tuple[Layer, Value] | None:
    with suppress(NotChanged):
        pick, step = pick_of(node, layer, axis, is_moved)
        if all(proposal.source(matched(each.outputs[0]), each.kind) for each in pick.nodes):
            return step, pick.data
    return None


@rule("weights", *LAYERS, after=_LAYER_ENDS, when=data_of, exact=False)
def layers_in_a_row(node: Node, proposal: Proposal) -> bool:
    """MatMul(MatMul(x, a), b) -> MatMul(x, a @ b), also for Gemm, and for a Conv before or after a 1x1 Conv

    Before a layer without a window, views that keep the channels may lie in between.
    """
    value, moves = proposal.sole_sources(matched(data_of(node)), *VIEWS)
    first, first_add = layer_giving(proposal, value)
    second, add = layer_at(proposal, node)
    axes: list[int | None] = [first.axis]  # of the channels, before and after each move
    for move in moves:
        axes.append(_axis_across(move, axes[-1], forward=True))
    if moves:
        if not (second.is_pointwise and axes[-1] == second.axis) or (second.bias is not None and second.bias.ndim > 1):
            return False
        weights = with_taps(second.weights, len(first.slides))
        second = second._replace(weights=weights, axis=first.axis, slides=(POINT,) * len(first.slides))
    layer = composed(first, second)
    layer = layer._replace(node=first.node) if moves else layer
    if any(copies_weights(layer._replace(node=each.node)) for each in (first, second)):
        return False
    value = placed(proposal, layer, input_of(first), first_add if moves else add or first_add)
    for move, axis in zip(moves, axes[1:]):
        shape = list(shape_of(result(move)))
        shape[matched(axis)] = layer.outputs
        places = Places(*filter(None, (value, *move.inputs[1:])))
        value = (
            proposal.copy(move, value)
            if move.kind == "Transpose"
            else in_shape(proposal, value, tuple(shape), places.get)
        )
    proposal.replace(result(add or node), value)
    return True


@rule("weights", "Concat", after=["Conv", "ConvTranspose"], exact=False)
def layers_joined(node: Node, proposal: Proposal) -> Value | None:
    """Concat(Conv(x, a), Conv(x, b)) on the channels -> Conv(x, Concat(a, b))"""

    def window_of(part: Value) -> Hashable:
        with suppress(NotChanged):
            layer = layers[part] = layer_of(matched(proposal.sole_source(part, "Conv", "ConvTranspose")))
            if layer.groups == 1 and not copies_weights(layer._replace(is_stored=False)):
                return input_of(layer), layer.slides, layer.fixed
        return part

    convs = [part.producer for part in node.inputs if part and proposal.sole_source(part, "Conv", "ConvTranspose")]
    if len({operand(matched(conv)) for conv in convs}) == len(convs) or axis_of(node) != 1:
        return None
    layers: dict[Value, Layer] = {}
    parts = []
    for window, group in groupby(map(matched, node.inputs), window_of):
        values = list(group)
        if len(values) > 1 and not isinstance(window, Value):
            own = [layers[value] for value in values]
            biases = [np.zeros(layer.outputs) if layer.bias is None else layer.bias for layer in own]
            bias = np.concatenate(biases) if any(layer.shifts for layer in own) else None
            layer = own[0]._replace(weights=stacked([layer.weights for layer in own]), bias=bias, is_stored=False)
            values = [placed(proposal, layer, input_of(layer))]
        parts += values
    if parts == node.inputs:
        return None
    return proposal.copy(node, *parts) if len(parts) > 1 else parts[0]
