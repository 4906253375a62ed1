"""Rules for QuantizeLinear and DequantizeLinear that keep an integer weight an integer one."""

import numpy as np
from onnx import TensorProto

from folding.analysis.arguments import constant_of, operand, optional, result
from folding.analysis.axis_maps import axis_map
from folding.errors import required
from folding.graph.ir import Node, Value
from folding.kernels.rounding import wide
from passes.engine.proposal import Proposal
from passes.engine.rule import rule


@rule("axes", "QuantizeLinear")
def requantized_weight(node: Node, proposal: Proposal) -> Value | None:
    """QuantizeLinear(DequantizeLinear(w)) with the same scale and zero point -> w, for a constant of 8 bits"""
    inner = operand(node).producer
    if inner is None or inner.kind != "DequantizeLinear" or inner.frozen or not constant_of(operand(inner)):
        return None
    weights, scale = operand(inner), required(constant_of(operand(node, 1))).array()
    if weights.fact.dtype not in (TensorProto.INT8, TensorProto.UINT8) or weights.fact.dtype != result(node).fact.dtype:
        return None
    given = [[value.fact if (value := optional(each, i)) else None for i in (1, 2)] for each in (node, inner)]
    blocks = [each.operation.attributes.get("block_size") for each in (node, inner)]
    if given[0] != given[1] or any(blocks) or required(axis_map(node) or None) != axis_map(inner):
        return None
    # Any 8-bit integer survives the product and the quotient, unless the first leaves the normal numbers.
    if scale.dtype not in (np.float16, np.float32) or operand(node).fact.dtype != operand(node, 1).fact.dtype:
        return None
    info, sizes = np.finfo(scale.dtype), np.abs(wide(scale))
    is_safe = ((sizes >= info.tiny) & (sizes <= info.max / 256)).all() and not node.operation.attributes.get(
        "precision"
    )
    return weights if is_safe else None
