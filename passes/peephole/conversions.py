"""Rules for conversions that undo each other or can go into a constant, with only data movement in between."""

import numpy as np
from onnx import TensorProto

from folding.analysis.arguments import constant_of, operand, optional, result
from folding.analysis.axis_maps import axis_map, has_one_scale
from folding.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16, INTEGERS, PACKED_BITS, is_lossless
from folding.errors import Reason, matched, require, required
from folding.graph.ir import Node, Value
from folding.kernels.rounding import wide
from folding.ops.traits import COMPARISONS, PICKING, runtime_takes
from folding.storage.tensors import ArrayTensor
from passes.engine.proposal import Proposal
from passes.engine.rule import rule

_PLAIN_DTYPES = (INTEGERS - PACKED_BITS.keys()) | {BOOL, FLOAT16, FLOAT, DOUBLE}
_MOVES = tuple(PICKING - {"Split"})


def _moved(proposal: Proposal, value: Value, moves: list[Node]) -> Value:
    for move in moves:
        takes = runtime_takes(move.kind, proposal.opset, value.fact.dtype)
        require(takes, Reason.DTYPE_MISMATCH, "runtimes lack {} for this dtype", move.kind)
        value = proposal.copy(move, value, *move.inputs[1:])
    return value


@rule("movement", "Cast")
def cast_chain(node: Node, proposal: Proposal) -> Value | None:
    """Cast(lossless Cast(x)) -> Cast(x), also with Reshapes, Slices and similar ops in between"""
    value, moves = proposal.sole_sources(operand(node), *_MOVES)
    inner = proposal.source(value, "Cast")
    if inner is None or not is_lossless(operand(inner).fact.dtype, value.fact.dtype):
        return None
    data, to = _moved(proposal, operand(inner), moves), node.operation.attributes["to"]
    if data.fact.dtype == to:
        return data
    # A float that is out of range does not wrap as the integer that it came from would.
    wraps = data.fact.dtype in INTEGERS and value.fact.dtype not in INTEGERS and to in INTEGERS
    return proposal.emit("Cast", data, to=to) if to in _PLAIN_DTYPES and not wraps else None


@rule("movement", "Cast")
def cast_into_table(node: Node, proposal: Proposal) -> Value | None:
    """Cast(Gather(table, i)) -> Gather(table', i), if that table is no larger, also for Slice and similar ops"""
    table, moves = proposal.sole_sources(operand(node), *_MOVES)
    if not (moves and table.tensor and len(table.uses) == 1) or operand(node).fact.constant:
        return None
    converted = proposal.copy(node, table)
    return _moved(proposal, converted, moves) if proposal.is_constant(converted) else None


@rule("movement", "Cast", when=lambda node: node.operation.attributes["to"] == DOUBLE)
def threshold_in_float(node: Node, proposal: Proposal) -> bool:
    """Cast(float x to double) > constant -> x > the float just below that constant, also for other comparisons"""
    x, wider = operand(node), result(node)
    readers = proposal.visit_readers(wider, *COMPARISONS)
    if x.fact.dtype != FLOAT or wider.pinned or len(readers) < len(wider.uses):
        return False
    for reader in readers:
        side = wider.uses[reader][0]
        bound = matched(constant_of(operand(reader, 1 - side)))
        exact = matched(None if bound.is_weight else bound).array()
        nearest = exact.astype(np.float32)
        if reader.kind == "Equal" and (nearest != exact).any():
            return False
        # No float lies between the constant and its neighbour on the side that does not satisfy a strict comparison.
        is_down = (reader.kind in ("Greater", "LessOrEqual")) == (side == 0)
        other = np.nextafter(nearest, np.float32(-np.inf if is_down else np.inf))
        threshold = np.where(nearest > exact if is_down else nearest < exact, other, nearest)
        inputs = [x, proposal.constant(ArrayTensor(threshold), "threshold")]
        proposal.replace(result(reader), proposal.copy(reader, *inputs[:: -1 if side else 1]))
    return True


@rule("axes", "QuantizeLinear")
def requantized_weight(node: Node, proposal: Proposal) -> Value | None:
    """QuantizeLinear(DequantizeLinear(w)) with one scale and zero point -> w, for a constant of 8 bits

    With `--fold-quantized` w need not be constant, and Reshapes, Slices and similar ops may lie in between.
    """
    is_free = proposal.run.options.fold_quantized
    value, moves = (
        proposal.sole_sources(operand(node), *_MOVES) if is_free and has_one_scale(node) else (operand(node), [])
    )
    inner = value.producer
    if inner is None or inner.kind != "DequantizeLinear" or inner.frozen:
        return None
    integers, scale = operand(inner), required(constant_of(operand(node, 1))).array()
    dtype = integers.fact.dtype
    if dtype not in (TensorProto.INT8, TensorProto.UINT8) or dtype != result(node).fact.dtype:
        return None
    given = [[own.fact if (own := optional(each, i)) else None for i in (1, 2)] for each in (node, inner)]
    if given[0] != given[1] or any(each.operation.attributes.get("block_size") for each in (node, inner)):
        return None
    same_axis = has_one_scale(node) or matched(axis_map(node) or None) == axis_map(inner)
    if not same_axis or not (is_free or constant_of(integers)) or node.operation.attributes.get("precision"):
        return None
    # Any 8-bit integer survives the product and the quotient, unless the first leaves the normal numbers.
    if scale.dtype not in (np.float16, np.float32) or operand(node).fact.dtype != operand(node, 1).fact.dtype:
        return None
    info, sizes = np.finfo(scale.dtype), np.abs(wide(scale))
    return _moved(proposal, integers, moves) if ((sizes >= info.tiny) & (sizes <= info.max / 256)).all() else None
