"""QuantizeLinear and DequantizeLinear in plain arithmetic, for an opset that lacks their form."""

import numpy as np
from onnx import TensorProto

from folding.analysis.arguments import operand, optional, result
from folding.dtypes import FLOAT, INTEGERS, NUMPY, integer_range
from folding.errors import NotChanged, Reason, require
from folding.graph.ir import Node, Value
from folding.kernels.checks import checked_axis
from folding.storage.tensors import ArrayTensor
from passes.engine.builder import dtype_of, known_shape, reduced
from passes.engine.proposal import Proposal
from passes.engine.rule import lowering
from passes.lowering.terms import Term


def _spread(node: Node, proposal: Proposal, position: int) -> Term | None:
    """Emit a scale or a zero point as floats that broadcast to the data."""
    if (value := optional(node, position)) is None:
        return None
    term, attributes = Term(proposal, value).to(FLOAT), node.operation.attributes
    if known_shape(value) in ((), (1,)) and not attributes.get("block_size"):
        return term.reshaped([])
    shape = known_shape(operand(node))
    axis = checked_axis(attributes.get("axis", 1), len(shape))
    if not attributes.get("block_size"):
        return term.reshaped([-1] + [1] * (len(shape) - axis - 1))
    if not isinstance(size := shape[axis], int):
        raise NotChanged(Reason.DYNAMIC_AXIS, "the axis of its blocks is dynamic")
    blocks = proposal.constant(ArrayTensor(np.arange(size, dtype=np.int64) // attributes["block_size"]), "blocks")
    return term.apply("Gather", term.like(blocks), axis=axis)


@lowering("DequantizeLinear", exact=False)
def dequantize_formula(node: Node, proposal: Proposal) -> list[Value]:
    """DequantizeLinear(x, scale, zero) -> (Cast(x) - zero) * scale"""
    x, scale, zero = Term(proposal, operand(node)).to(FLOAT), _spread(node, proposal, 1), _spread(node, proposal, 2)
    assert scale
    return [((x - zero if zero else x) * scale).to(dtype_of(result(node))).value]


@lowering("QuantizeLinear", exact=False)
def quantize_formula(node: Node, proposal: Proposal) -> list[Value]:
    """QuantizeLinear(x, scale, zero) -> Cast(Clip(Round(x / scale) + zero))"""
    x, scale, zero = Term(proposal, operand(node)), _spread(node, proposal, 1), _spread(node, proposal, 2)
    dtype = dtype_of(result(node))
    is_plain = x.dtype == operand(node, 1).fact.dtype == FLOAT and not node.operation.attributes.get("precision")
    require(is_plain and dtype in INTEGERS, Reason.NO_LOWERING, "it does not go from float32 to integers")
    assert scale
    rounded = (x / scale).apply("Round")
    return [(rounded + zero if zero else rounded).clamped(*integer_range(NUMPY[dtype])).to(dtype).value]


@lowering("DynamicQuantizeLinear", exact=False)
def dynamic_quantize_formula(node: Node, proposal: Proposal) -> list[Value]:
    """DynamicQuantizeLinear(x) -> QuantizeLinear(x), with the scale and zero point that fit its range to 0..255"""
    x = Term(proposal, operand(node))
    flat = x.reshaped([-1]).apply("Concat", x.like(0).reshaped([1]), axis=0).value  # the range always holds 0
    low, high = (x.like(reduced(proposal, op_type, flat, [0])).reshaped([]) for op_type in ("ReduceMin", "ReduceMax"))
    scale = x.like(1).where(high > low, (high - low) / 255)
    zero = (-low / scale).clamped(0, 255).apply("Round").to(TensorProto.UINT8)
    return [x.apply("QuantizeLinear", scale, zero).value, scale.value, zero.value]
