"""The activations, layers and normalizations that onnxruntime's optimizers fuse."""

from collections.abc import Sequence
from typing import Any

from folding.dtypes import FLOAT, FLOAT16, INT32, INT64
from folding.errors import Reason, require
from folding.graph.ir import Node
from folding.ops.schemas import has_op
from passes.engine.builder import reduced
from passes.lowering.terms import Term, fused

_EPSILON = 1e-12
# The activations that are fused into a layer, each with the attributes that its parameters stand for.
_ACTIVATIONS: dict[str, tuple[str, ...]] = dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ())
_ACTIVATIONS |= dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",))
_ACTIVATIONS |= {"HardSigmoid": ("alpha", "beta"), "Selu": ("alpha", "gamma")}


@fused("Gelu", "BiasGelu", "FastGelu")
def fused_gelu(x: Term, bias: Term | None = None, *, node: Node) -> Term:
    """BiasGelu(x, bias) -> Gelu(x + bias), and FastGelu -> its form with Tanh"""
    return (x + bias if bias else x).apply("Gelu", approximate="tanh" if "Fast" in node.kind else "none")


def _activated(x: Term, activation: str, parameters: dict[str, float]) -> Term:
    if not activation:
        return x
    require(activation in _ACTIVATIONS, Reason.BAD_ATTRIBUTE, 'onnxfold does not model the activation "{}"', activation)
    is_whole = parameters.keys() >= set(_ACTIVATIONS[activation])
    require(is_whole, Reason.BAD_ATTRIBUTE, "a parameter of its activation is missing")
    return x.apply(activation, **{name: parameters[name] for name in _ACTIVATIONS[activation]})


@fused("FusedConv")
def fused_conv(
    x: Term,
    weights: Term,
    bias: Term | None = None,
    summand: Term | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Term:
    """FusedConv(x, w, b, z) -> the activation of Conv(x, w, b) + z"""
    y = x.apply("Conv", weights, *filter(None, [bias]), **window)
    y = y + summand if summand else y
    if activation == "Clip" and len(activation_params) == 2:
        return y.apply("Clip", *activation_params)
    return _activated(y, activation, dict(zip(("alpha", "beta"), activation_params)))


@fused("FusedGemm")
def fused_gemm(a: Term, b: Term, c: Term | None = None, *, activation: str = "", **attributes: Any) -> Term:
    """FusedGemm(a, b, c) -> the activation of Gemm(a, b, c)"""
    own = [name for name in attributes if name.startswith("activation_")]
    parameters = {name.removeprefix("activation_"): attributes.pop(name) for name in own}
    return _activated(a.apply("Gemm", b, *filter(None, [c]), **attributes), activation, parameters)


@fused("FusedMatMul")
def fused_matmul(a: Term, b: Term, *, alpha: float = 1, **flags: int) -> Term:
    """FusedMatMul(a, b) -> MatMul(Transpose(a), Transpose(b)) * alpha"""

    def turned(x: Term, side: str) -> Term:
        order = list(range(len(x.shape)))
        if flags.get(f"transBatch{side}"):
            order = [*order[1:-1], 0, order[-1]]
        return x.transposed(*order[:-2], *order[-2:][:: -1 if flags.get(f"trans{side}") else 1])

    is_plain = min(len(a.shape), len(b.shape)) > 1 or not any(flags.values())
    require(is_plain, Reason.RUNTIMES_DISAGREE, "it transposes beside a vector")
    product = turned(a, "A") @ turned(b, "B")
    return product if alpha == 1 else product * alpha


@fused("SkipLayerNormalization")
def skip_layer_norm(
    x: Term, skip: Term, scale: Term, shift: Term | None = None, bias: Term | None = None, *, epsilon: float = _EPSILON
) -> list[Term | None]:
    """SkipLayerNormalization(x, skip, scale, shift, bias) -> LayerNormalization(x + bias + skip, scale, shift)"""
    total = _skipped(x, skip, bias)
    parameters = (each.to(total.dtype) for each in (scale, shift) if each)
    return [total.apply("LayerNormalization", *parameters, epsilon=epsilon).to(x.dtype), None, None, total.to(x.dtype)]


@fused("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Term, skip: Term, scale: Term, bias: Term | None = None, *, epsilon: float = _EPSILON
) -> list[Term | None]:
    """SkipSimplifiedLayerNormalization(x, skip, scale, bias) -> RMSNormalization(x + bias + skip, scale)"""
    total = _skipped(x, skip, bias)
    if has_op("RMSNormalization", x.opset):
        y = total.apply("RMSNormalization", scale.to(total.dtype), epsilon=epsilon).to(x.dtype)
    else:
        squares = x.like(reduced(x.proposal, "ReduceMean", total.apply("Pow", 2).value, [-1]))
        y = (total / (squares + epsilon).apply("Sqrt")).to(x.dtype) * scale
    return [y, None, None, total.to(x.dtype)]


def _skipped(x: Term, skip: Term, bias: Term | None) -> Term:
    """Add in float32 as onnxruntime does, since the sum may be too large for float16."""
    dtype = FLOAT if x.dtype == FLOAT16 else x.dtype
    return (x.to(dtype) + bias.to(dtype) if bias else x.to(dtype)) + skip.to(dtype)


@fused("EmbedLayerNormalization")
def embed_layer_norm(
    ids: Term,
    segment_ids: Term | None,
    words: Term,
    positions: Term,
    segments: Term | None,
    scale: Term,
    shift: Term,
    mask: Term | None = None,
    position_ids: Term | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> list[Term]:
    """EmbedLayerNormalization(ids, ...) -> LayerNormalization(the sum of three Gathers), and the length of each mask"""
    total = words.at(ids) + positions.at(position_ids or ids.size(1).counted())
    total = total + segments.at(segment_ids) if segments and segment_ids else total
    return [total.apply("LayerNormalization", scale, shift, epsilon=epsilon), _lengths(ids, mask), total]


@fused("QEmbedLayerNormalization")
def quantized_embed_layer_norm(
    ids: Term, segment_ids: Term | None, *others: Term | None, epsilon: float = _EPSILON
) -> list[Term]:
    """QEmbedLayerNormalization(ids, ...) -> LayerNormalization(the sum of three dequantized Gathers)"""

    def dequantized(position: int, rows: Term | None = None) -> Term:
        table, scale, zero = (others[position + offset] for offset in (0, 6, 11))
        require(table and scale and zero, Reason.BAD_ARITY, "a table lacks its scale or its zero point")
        assert table and scale and zero
        return (table.at(rows) if rows else table).apply("DequantizeLinear", scale, zero)

    total = dequantized(0, ids) + dequantized(1, ids.size(1).counted())
    total = total + dequantized(2, segment_ids) if segment_ids else total
    return [
        total.apply("LayerNormalization", dequantized(3), dequantized(4), epsilon=epsilon),
        _lengths(ids, others[5]),
    ]


def _lengths(ids: Term, mask: Term | None) -> Term:
    """Count the ones in each row of a mask. Without a mask, onnxruntime gives zeros."""
    ones = mask.apply("Equal", 1).to(INT32) if mask else ids * 0
    return ones.apply("ReduceSum", ids.constant([1], INT64), keepdims=0)
