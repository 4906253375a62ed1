"""Rules that leave out an optional input which equals its default, and with it the nodes that built it."""

from math import isfinite

from onnx import TensorProto

from folding.descriptions.arguments import RECURRENT, RESHAPES, is_all, operand, optional
from folding.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16, INT32, INT64
from folding.graph.ir import Node, Value
from folding.kernels.creation import attribute_array
from folding.shapes.dims import Dim, low
from passes.engine.proposal import Proposal, is_open
from passes.engine.rule import rule

# Each element of their result is one of their first input's.
_PICKS = frozenset({*RESHAPES, "Expand", "Tile", "Slice", "Split", "Gather", "Transpose", "Identity"})
_MOST_VISITED = 256  # values or nodes, for one input
_LENGTHS, _STATES = 4, (5, 6, 7)  # among the inputs of a recurrent op; the last holds the peepholes


def _is_filled_with(value: Value, wanted: Dim) -> bool:
    """Whether every element is this number, whatever the shape."""
    seen, pending = set[Value](), [value]
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            sources = _sources(value, wanted)
            if sources is None or len(seen) + len(sources) > _MOST_VISITED:
                return False
            pending += sources
    return True


def _sources(value: Value, wanted: Dim) -> list[Value] | None:
    """The values that must be filled with the number for this one to be. None if it may hold another."""
    fact, node = value.fact, value.producer
    if fact.symbols:
        return [] if set(fact.symbols) == {wanted} else None
    if fact.tensor:
        is_filled = isinstance(wanted, int) and is_all(value, wanted)
        return [] if is_filled and (wanted or not any(fact.tensor.tobytes())) else None  # -0.0 is not the default
    if node is None or not is_open(node):
        return None
    inputs = [given for given in node.inputs if given]
    if node.kind == "ConstantOfShape":
        return [] if _fills_with(node.operation.attributes.get("value"), wanted) else None
    if node.kind == "Cast":
        keeping = {BOOL, FLOAT16, FLOAT, DOUBLE, INT32, INT64} if wanted == 0 else {INT32, INT64}
        return inputs if {fact.dtype, inputs[0].fact.dtype} <= keeping else None
    return inputs if node.kind == "Concat" else inputs[:1] if node.kind in _PICKS else None


def _fills_with(filling: TensorProto | None, wanted: Dim) -> bool:
    if filling is None:
        return wanted == 0
    array = attribute_array(filling)
    return not any(array.tobytes()) if wanted == 0 else array.ravel().tolist() == [wanted]


def _without(node: Node, positions: list[int], proposal: Proposal) -> bool:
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
    return [position for position in positions if (value := optional(node, position)) and _is_filled_with(value, 0)]


def _measures_only_for_defaults(state: Value) -> bool:
    """Whether the Shape nodes behind a state serve nothing but inputs that recurrent ops may do without."""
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


def _may_do_without(reader: Node, value: Value) -> bool:
    if reader.kind not in RECURRENT:
        return False
    positions = set(value.uses[reader])
    return positions == {_LENGTHS} or (positions.issubset(_STATES) and _is_filled_with(value, 0))


@rule("algebra", *RECURRENT, lowers=True)
def default_state(node: Node, proposal: Proposal) -> bool:
    """LSTM(x, w, r, b, full lengths, zeros, zeros) -> LSTM(x, w, r, b), and so for GRU and RNN"""
    # Where the batch size is dynamic, tract loads no such node without a state. A bidirectional LSTM runs there on a
    # batch of 1 at most, so that one does without if the whole chain of nodes behind its state goes too.
    is_two_way = node.kind == "LSTM" and node.operation.attributes["direction"] == "bidirectional"
    states = ((position, operand(node, position)) for position in _zeros(node, *_STATES))
    needless = [
        at for at, state in states if state.fact.constant or (is_two_way and _measures_only_for_defaults(state))
    ]
    if node.kind == "GRU":  # OpenCV 4 takes none without a state, and a stored one costs no node
        needless = [position for position in needless if not operand(node, position).tensor]
    lengths = optional(node, _LENGTHS)
    if lengths and (shape := operand(node).fact.shape) and len(shape) == 3:
        length = shape[1 if node.operation.attributes.get("layout") else 0]
        # Without lengths, onnxruntime aborts on an empty sequence, or leaves a state unset.
        needless += [_LENGTHS] if low(length) > 0 and _is_filled_with(lengths, length) else []
    return _without(node, needless, proposal)


@rule("algebra", "Conv", "ConvTranspose", "Gemm", exact=False, lowers=True)
def zero_bias(node: Node, proposal: Proposal) -> bool:
    """Conv(x, w, zeros) -> Conv(x, w), and so for ConvTranspose, and for Gemm if the zeros are built on each run"""
    bias = optional(node, 2)
    if node.kind == "Gemm":  # runtimes find attention by a Gemm's stored bias
        is_finite = isfinite(node.operation.attributes["beta"])
        if bias is None or bias.fact.constant or proposal.opset < 11 or not is_finite:
            return False
    return _without(node, _zeros(node, 2), proposal)
