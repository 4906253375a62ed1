"""The ops on 8-bit integers that onnxruntime's quantizers write, as standard quantized ops or between Q/DQ pairs."""

from typing import Any

from folding.dtypes import FLOAT
from folding.errors import Reason, require
from folding.graph.ir import Node
from passes.lowering.terms import Term, fused


def _floats(x: Term, scale: Term, zero: Term | None) -> Term:
    return x.apply("DequantizeLinear", scale.reshaped([]), zero.reshaped([]) if zero else 0)


def _integers(x: Term, scale: Term, zero: Term | None, like: Term) -> Term:
    return x.apply("QuantizeLinear", scale.reshaped([]), zero.reshaped([]) if zero else like.like(0))


def _channels_first(x: Term, is_last: int) -> Term:
    rank = len(x.shape) if is_last else 0
    return x.transposed(0, rank - 1, *range(1, rank - 1)) if is_last else x


def _channels_back(x: Term, is_last: int) -> Term:
    return x.transposed(0, *range(2, len(x.shape)), 1) if is_last else x


@fused("QuantizeLinear", "DequantizeLinear")
def standard_quantizer(x: Term, scale: Term, zero: Term | None = None, *, node: Node, axis: int = 1) -> Term:
    """onnxruntime's QuantizeLinear and DequantizeLinear -> the standard ones"""
    return x.apply(node.operation.op_type, scale, *filter(None, [zero]), axis=axis)


@fused("QLinearAdd", "QLinearMul")
def quantized_arithmetic(
    a: Term,
    a_scale: Term,
    a_zero: Term | None,
    b: Term,
    b_scale: Term,
    b_zero: Term | None,
    scale: Term,
    zero: Term | None = None,
    *,
    node: Node,
) -> Term:
    """QLinearAdd(a, b) -> QuantizeLinear(DequantizeLinear(a) + DequantizeLinear(b)), also for QLinearMul"""
    op_type = node.operation.op_type.removeprefix("QLinear")
    return _integers(_floats(a, a_scale, a_zero).apply(op_type, _floats(b, b_scale, b_zero)), scale, zero, a)


@fused("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool", "QLinearGlobalAveragePool")
def quantized_unary(
    x: Term,
    x_scale: Term,
    x_zero: Term | None,
    scale: Term,
    zero: Term | None = None,
    *,
    node: Node,
    channels_last: int = 0,
    **attributes: Any,
) -> Term:
    """QLinearSigmoid(x) -> QuantizeLinear(Sigmoid(DequantizeLinear(x))), also for LeakyRelu and the pools"""
    is_plain = "dilations" not in attributes and not (
        attributes.get("ceil_mode") and attributes.get("count_include_pad")
    )
    require(is_plain, Reason.RUNTIMES_DISAGREE, "its kernel counts a window otherwise than AveragePool does")
    floats = _floats(_channels_first(x, channels_last), x_scale, x_zero)
    y = floats.apply(node.operation.op_type.removeprefix("QLinear"), **attributes)
    return _channels_back(_integers(y, scale, zero, x), channels_last)


@fused("QLinearSoftmax")
def quantized_softmax(
    x: Term, x_scale: Term, x_zero: Term | None, scale: Term, zero: Term, *, opset: int, axis: int | None = None
) -> Term:
    """QLinearSoftmax(x) -> QuantizeLinear(Softmax(DequantizeLinear(x)))"""
    floats = _floats(x, x_scale, x_zero)
    with x.proposal.at(13 if opset >= 13 else 11):
        y = floats.apply("Softmax", axis=-1 if axis is None else axis)
    return _integers(y, scale, zero, x)


@fused("QLinearConcat")
def quantized_concat(scale: Term, zero: Term, *parts: Term, axis: int) -> Term:
    """QLinearConcat(a, b, ...) -> QuantizeLinear(Concat(DequantizeLinear(a), DequantizeLinear(b), ...))"""
    require(len(parts) % 3 == 0, Reason.BAD_ARITY, "an input lacks its scale or its zero point")
    first, *others = map(_floats, parts[::3], parts[1::3], parts[2::3])
    return _integers(first.joined(*others, axis=axis), scale, zero, zero)


@fused("QLinearWhere")
def quantized_where(
    condition: Term, a: Term, a_scale: Term, a_zero: Term, b: Term, b_scale: Term, b_zero: Term, scale: Term, zero: Term
) -> Term:
    """QLinearWhere(c, a, b) -> QuantizeLinear(Where(c, DequantizeLinear(a), DequantizeLinear(b)))"""
    return _integers(_floats(b, b_scale, b_zero).where(condition, _floats(a, a_scale, a_zero)), scale, zero, a)


@fused("QLinearConv", "NhwcMaxPool")
def channels_first(x: Term, *others: Term | None, node: Node, channels_last: int = 0, **window: Any) -> Term:
    """QLinearConv(x) with the channels last -> the standard op between Transposes, also for NhwcMaxPool"""
    op_type, is_last = node.operation.op_type.removeprefix("Nhwc"), channels_last or "Nhwc" in node.kind
    return _channels_back(_channels_first(x, is_last).apply(op_type, *filter(None, others), **window), is_last)


def _product(a: Term, b: Term, a_zero: Term | None, b_zero: Term | None) -> Term:
    return a.apply("MatMulInteger", b, a_zero or 0, b_zero or b.like(0))


@fused("MatMulIntegerToFloat")
def integer_matmul(
    a: Term,
    b: Term,
    a_scale: Term,
    b_scale: Term,
    a_zero: Term | None = None,
    b_zero: Term | None = None,
    bias: Term | None = None,
) -> Term:
    """MatMulIntegerToFloat(a, b, scales) -> Cast(MatMulInteger(a, b)) * scales + bias"""
    a_scale, b_scale = (each.reshaped([]) if each.shape == (1,) else each for each in (a_scale, b_scale))
    y = _product(a, b, a_zero, b_zero).to(a_scale.dtype) * (a_scale * b_scale)
    return y + bias if bias else y


@fused("DynamicQuantizeMatMul")
def dynamic_matmul(a: Term, b: Term, scale: Term, zero: Term | None = None, bias: Term | None = None) -> Term:
    """DynamicQuantizeMatMul(a, b, scale) -> Cast(MatMulInteger(DynamicQuantizeLinear(a), b)) * scales"""
    integers, a_scale, a_zero = map(a.like, a.proposal.emit_all("DynamicQuantizeLinear", [a.value], 3))
    y = _product(integers, b, a_zero, zero).to(FLOAT) * (
        a_scale * (scale.reshaped([]) if scale.shape == (1,) else scale)
    )
    return y + bias if bias else y


@fused("QGemm")
def quantized_gemm(
    a: Term,
    a_scale: Term,
    a_zero: Term,
    b: Term,
    b_scale: Term,
    b_zero: Term,
    c: Term | None = None,
    scale: Term | None = None,
    zero: Term | None = None,
    *,
    alpha: float = 1,
    **flags: int,
) -> Term:
    """QGemm(a, b, c) -> QuantizeLinear(Cast(MatMulInteger(a, b) + c) * scales)"""
    a, b = (x.transposed(1, 0) if flags.get(flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    total = _product(a, b, a_zero, b_zero)
    y = (total + c if c else total).to(FLOAT) * (a_scale * b_scale * alpha)
    return _integers(y, scale, zero, a) if scale else y
