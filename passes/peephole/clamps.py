"""Rules for clamps: Relu, Clip, and Min or Max with one number."""

from math import inf
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from folding.analysis.arguments import constant_of, operand, optional, result
from folding.analysis.axis_maps import has_one_scale
from folding.analysis.range_rules import RANGED_DTYPES, largest_finite, of_dtype
from folding.analysis.ranges import range_of
from folding.dtypes import FLOAT, FLOAT16, FLOATS
from folding.errors import Reason, matched, require, required
from folding.graph.ir import Node, Value
from passes.engine.builder import number
from passes.engine.proposal import Proposal
from passes.engine.rule import rule

_CLAMPS = ("Relu", "Clip", "Min", "Max")


class _Clamp(NamedTuple):
    data: Value
    low: float
    high: float

    def applied(self, value: float) -> float:
        return min(max(value, self.low), self.high)


def _number(value: Value) -> float:
    return matched(range_of(value).number if value.fact.constant else None)


def _clamp_of(node: Node) -> _Clamp:
    data, dtype = operand(node), result(node).fact.dtype
    require(dtype in RANGED_DTYPES, Reason.DTYPE_MISMATCH, "its dtype has no range")
    whole = of_dtype(dtype)
    if node.kind == "Relu":
        return _Clamp(data, 0, whole.high)
    if node.kind == "Clip":
        # A bound that is left out is the largest finite number: of float32, if a runtime widens float16.
        is_whole = dtype != FLOAT16 or (optional(node, 1) and optional(node, 2))
        require(is_whole, Reason.RUNTIMES_DISAGREE, "runtimes differ on the bound that it leaves out")
        bounds = [-largest_finite(dtype) if dtype in FLOATS else whole.low, largest_finite(dtype)]
        for side, name in enumerate(("min", "max")):
            if node.operation.version < 11:
                require(dtype == FLOAT, Reason.DTYPE_MISMATCH, "its bounds have another dtype")
                bounds[side] = node.operation.attributes[name]
            elif given := optional(node, 1 + side):
                bounds[side] = _number(given)
        require(bounds[0] <= bounds[1], Reason.BAD_ARGUMENT, "its bounds cross")
        return _Clamp(data, *bounds)
    require(len(node.inputs) == 2, Reason.BAD_ARITY, "it has no one bound")
    data, bound = (operand(node, 1), data) if data.fact.constant else (data, operand(node, 1))
    keeps_shape = bound.fact.shape == () or required(data.fact.shape) == result(node).fact.shape
    require(keeps_shape, Reason.SHAPE_MISMATCH, "the bound stretches the data")
    limit = _number(bound)
    return _Clamp(data, limit, whole.high) if node.kind == "Max" else _Clamp(data, whole.low, limit)


@rule("algebra", *_CLAMPS)
def needless_clamp(node: Node, proposal: Proposal) -> Value | None:
    """Relu(x), Clip(x), Min(x, c) or Max(x, c) whose bounds x cannot pass -> x"""
    data, low, high = _clamp_of(node)
    known = range_of(data)
    if known.low < low or known.high > high:
        return None
    # Between 0.0 and -0.0, Min and Max may take either.
    is_tied = node.kind in ("Min", "Max") and data.fact.dtype in FLOATS and 0 in (low, high) and known.holds(0)
    return None if is_tied and proposal.run.options.exact else data


@rule("algebra", *_CLAMPS)
def clamp_chain(node: Node, proposal: Proposal) -> Value | None:
    """Min(Max(x, a), b) -> Clip(x, a, b), also for any two of Relu, Clip, Min and Max"""
    outer = _clamp_of(node)
    inner = _clamp_of(matched(proposal.sole_source(outer.data, *_CLAMPS)))
    data, low, high = inner.data, outer.applied(inner.low), outer.applied(inner.high)
    if proposal.run.options.exact and data.fact.dtype in FLOATS and 0 in (*outer[1:], *inner[1:]):
        return None  # the sign of a zero may change
    whole = of_dtype(data.fact.dtype)
    if high == whole.high:
        return proposal.emit("Relu", data) if low == 0 else proposal.emit("Max", data, number(proposal, low, data))
    if low == whole.low:
        return proposal.emit("Min", data, number(proposal, high, data))
    if proposal.opset < 11:
        return proposal.emit("Clip", data, min=float(low), max=float(high))
    return proposal.emit("Clip", data, number(proposal, low, data), number(proposal, high, data))


@rule("algebra", "QuantizeLinear")
def clamp_before_quantize(node: Node, proposal: Proposal) -> Value | None:
    """QuantizeLinear(Relu(x)) that saturates at the same bounds -> QuantizeLinear(x), with `--fold-quantized`"""
    inner, dtype = proposal.source(operand(node), *_CLAMPS), result(node).fact.dtype
    if not (inner and proposal.run.options.fold_quantized and dtype in (TensorProto.INT8, TensorProto.UINT8)):
        return None
    data, low, high = _clamp_of(inner)
    scale = required(constant_of(operand(node, 1))).array()
    if not has_one_scale(node) or scale.dtype != np.float32 or data.fact.dtype != FLOAT or not 0 < scale.item() < inf:
        return None
    zero, ends = _number(given) if (given := optional(node, 2)) else 0, of_dtype(dtype)
    # A quarter of a step keeps each bound clear of the place where the rounding turns.
    saturates = low / scale.item() + zero <= ends.low + 0.25 and high / scale.item() + zero >= ends.high - 0.25
    return proposal.copy(node, data, *node.inputs[1:]) if saturates else None
