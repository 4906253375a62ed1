"""Lowerings of activations."""

from collections.abc import Callable
from math import inf, pi, sqrt

from folding.analysis.range_rules import largest_finite
from folding.analysis.ranges import range_of
from folding.dtypes import FLOAT, FLOAT16, FLOATS
from folding.errors import Reason, require
from folding.graph.ir import Node
from passes.lowering.terms import Term, formula


@formula("Relu", exact=False)
def relu_formula(x: Term) -> Term:
    """Relu(x) -> Max(x, 0)"""
    return x.clamped(0, inf)


@formula("Clip", exact=False)
def clip_formula(x: Term, low: Term | None = None, high: Term | None = None, *, node: Node) -> Term:
    """Clip(x, low, high) -> Min(Max(x, low), high)"""
    x = x.to(FLOAT) if x.dtype == FLOAT16 and x.opset < 12 else x  # as onnxruntime does, which shows in the defaults
    for op_type, name, given, sign in (("Max", "min", low, -1), ("Min", "max", high, 1)):
        bound = given and given.to(x.dtype)
        if bound is None and x.dtype in FLOATS:  # one that is left out is the largest finite number
            bound = x.like(node.operation.attributes.get(name, sign * largest_finite(x.dtype)))
        if bound and range_of(bound.value).nan:  # onnxruntime ignores a bound that is NaN
            x = x.where(x < bound if op_type == "Max" else x > bound, bound)
        elif bound:
            x = x.apply(op_type, bound)
    return x


def _rectified(x: Term, negative: Callable[[Term], Term]) -> Term:
    """Apply a function, which must take 0 to 0, to the negative elements."""
    if x.opset < 9:  # there is no Where yet
        return x.apply("Relu") + negative(-(-x).apply("Relu"))
    return x.where(x < 0, negative(x))


@formula("LeakyRelu", "PRelu", exact=False)
def leaky_relu_formula(x: Term, given: Term | None = None, *, alpha: float = 0) -> Term:
    """LeakyRelu(x), PRelu(x, slope) -> Where(x < 0, x * slope, x)"""
    slope, detail = given or x.like(alpha), "its slope may not be finite, and there is no Where before opset 9"
    require(x.opset >= 9 or slope.is_finite(), Reason.UNSUPPORTED_OPSET, detail)
    return _rectified(x, lambda x: x * slope)


@formula("Elu", "Selu", "Celu", exact=False)
def elu_formula(x: Term, *, node: Node, alpha: float, gamma: float = 1) -> Term:
    """Elu(x) -> Where(x < 0, (Exp(x) - 1) * alpha, x), also for Selu and Celu"""
    require(alpha or node.kind != "Celu", Reason.UNDEFINED_RESULT, "it divides by an alpha of 0")
    return _rectified(x, lambda x: ((x / alpha if node.kind == "Celu" else x).apply("Exp") - 1) * alpha) * gamma


@formula("ThresholdedRelu", wide=True)
def thresholded_relu_formula(x: Term, *, alpha: float) -> Term:
    """ThresholdedRelu(x) -> Where(x > alpha, x, 0)"""
    if alpha < 0:  # -0.0 passes, and onnxruntime's Where makes it 0.0
        require(
            not x.proposal.run.options.exact, Reason.INEXACT, "written with a Where, it may lose the sign of a zero"
        )
        x.proposal.rounds_anew = True
    return x.like(0).where(x > alpha, x)


@formula("Shrink", exact=False, wide=True)
def shrink_formula(x: Term, *, bias: float, lambd: float) -> Term:
    """Shrink(x) -> Where(x < -lambd, x + bias, Where(x > lambd, x - bias, 0))"""
    x.require_floats()
    return x.like(0).where(x > lambd, x - bias).where(x < -lambd, x + bias)


@formula("HardSigmoid", exact=False)
def hard_sigmoid_formula(x: Term, *, alpha: float, beta: float) -> Term:
    """HardSigmoid(x) -> Clip(x * alpha + beta, 0, 1)"""
    return (x * alpha + beta).clamped(0, 1)


@formula("HardSwish", exact=False)
def hard_swish_formula(x: Term) -> Term:
    """HardSwish(x) -> x * HardSigmoid(x)"""
    return x * x.apply("HardSigmoid", alpha=1 / 6, beta=0.5)


@formula("Sigmoid", exact=False, wide=True)
def sigmoid_formula(x: Term) -> Term:
    """Sigmoid(x) -> 1 / (Exp(-x) + 1)"""
    return 1 / ((-x).apply("Exp") + 1)


@formula("Swish", "com.microsoft::QuickGelu", exact=False)
def swish_formula(x: Term, *, alpha: float = 1.702) -> Term:
    """Swish(x), QuickGelu(x) -> x * Sigmoid(x * alpha)"""
    return x * (x if alpha == 1 else x * alpha).apply("Sigmoid")


@formula("Gelu", exact=False)
def gelu_formula(x: Term, *, approximate: str) -> Term:
    """Gelu(x) -> x * 0.5 * (Erf(x / Sqrt(2)) + 1), or its form with Tanh"""
    if approximate == "tanh":
        return x * 0.5 * (((x * x * x * 0.044715 + x) * sqrt(2 / pi)).apply("Tanh") + 1)
    return x * 0.5 * ((x / sqrt(2)).apply("Erf") + 1)


@formula("Softplus", exact=False, wide=True)
def softplus_formula(x: Term) -> Term:
    """Softplus(x) -> Relu(x) + Log(1 + Exp(-Abs(x)))"""
    small = (-x.apply("Abs")).apply("Exp")
    rounded = small + 1
    # What the sum with 1 rounds away is added back, or the result would vanish below -17.
    return x.apply("Relu") + (rounded.apply("Log") + (small - (rounded - 1)) / rounded)


@formula("Mish", exact=False)
def mish_formula(x: Term) -> Term:
    """Mish(x) -> x * Tanh(Softplus(x))"""
    return x * x.apply("Softplus").apply("Tanh")


@formula("Softsign", exact=False)
def softsign_formula(x: Term) -> Term:
    """Softsign(x) -> x / (Abs(x) + 1)"""
    return x / (x.apply("Abs") + 1)
