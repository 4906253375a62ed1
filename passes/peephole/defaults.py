"""Rules that leave out an optional input which equals its default, and with it the nodes that built it."""

from math import isfinite

import numpy as np

from folding.analysis.arguments import operand, optional
from folding.analysis.ranges import fill_of, is_zero
from folding.graph.ir import Node, Value
from folding.ops.traits import RECURRENT
from folding.shapes.dims import low
from passes.engine.price import Policy
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.next_tools import quirks

_MOST_VISITED = 256  # nodes, for one input
_LENGTHS, _STATES = 4, (5, 6, 7)  # among the inputs of a recurrent op; the last holds the peepholes


def _without(node: Node, positions: list[int], proposal: Proposal) -> bool:
    """Replace a node by a copy without the inputs at these positions, and tell whether there were any."""
    if not positions:
        return False
    inputs = [None if position in positions else value for position, value in enumerate(node.inputs)]
    while inputs[-1] is None:
        inputs.pop()
    for old, new in zip(node.outputs, proposal.copy_all(node, inputs)):
        if old:
            proposal.replace(old, new)
    return True


def _zeros(node: Node, *positions: int) -> list[int]:
    return [position for position in positions if (value := optional(node, position)) and is_zero(value)]


def _measures_only_for_defaults(state: Value) -> bool:
    """Tell whether the Shape nodes behind a state serve only inputs that recurrent ops may do without."""
    seen, pending = set[Node](), [state.producer]
    while pending and len(seen) <= _MOST_VISITED:
        node = pending.pop()
        if node is None or node in seen:
            continue
        if node.is_sink or node.kind in RECURRENT:
            return False
        seen.add(node)
        if node.kind != "Shape":
            pending += (value.producer for value in node.inputs if value and not value.fact.constant)
        for value in filter(None, node.outputs):
            pending += (reader for reader in value.uses if not _may_do_without(reader, value))
    return not pending


def _may_go(node: Node, state: Value) -> bool:
    """Tell whether a state of zeros may be left out. One that is computed goes only with its whole chain of nodes."""
    if state.fact.constant:
        return not (state.tensor and quirks.needs_stored_state(node))
    return not quirks.needs_dynamic_state(node) and _measures_only_for_defaults(state)


def _may_do_without(reader: Node, value: Value) -> bool:
    if reader.kind not in RECURRENT:
        return False
    positions = set(value.uses[reader])
    return positions == {_LENGTHS} or (positions.issubset(_STATES) and is_zero(value))


@rule("algebra", *RECURRENT, policy=Policy.ANY_PRICE)
def default_state(node: Node, proposal: Proposal) -> bool:
    """LSTM(x, w, r, b, full lengths, zeros, zeros) -> LSTM(x, w, r, b), also for GRU and RNN"""
    needless = [position for position in _zeros(node, *_STATES) if _may_go(node, operand(node, position))]
    lengths = optional(node, _LENGTHS)
    if lengths and (shape := operand(node).fact.shape) and len(shape) == 3:
        length = shape[1 if node.operation.attributes.get("layout") else 0]
        # Without lengths, onnxruntime aborts on an empty sequence, or leaves a state unset.
        fill = fill_of(lengths)
        if low(length) > 0 and (fill.item() if isinstance(fill, np.ndarray) else fill) == length:
            needless.append(_LENGTHS)
    return _without(node, needless, proposal)


@rule("algebra", "Conv", "ConvTranspose", "Gemm", exact=False, policy=Policy.ANY_PRICE)
def zero_bias(node: Node, proposal: Proposal) -> bool:
    """Conv(x, w, zeros) -> Conv(x, w), also for ConvTranspose, and for Gemm if the zeros are built on each run"""
    bias = optional(node, 2)
    if node.kind == "Gemm":  # runtimes find attention by a Gemm's stored bias
        is_finite = isfinite(node.operation.attributes["beta"])
        if bias is None or bias.fact.constant or proposal.opset < 11 or not is_finite:
            return False
    return _without(node, _zeros(node, 2), proposal)
