"""Lowerings of elementwise arithmetic."""

from functools import reduce
from math import frexp, inf
from operator import add, mul

import ml_dtypes
import numpy as np

from folding.analysis.arguments import constant_of, operand, result
from folding.analysis.range_rules import largest_finite, of_dtype
from folding.analysis.ranges import range_of
from folding.dtypes import FLOAT16, FLOATS, NUMPY
from folding.errors import Reason, require, required
from folding.graph.ir import Node
from folding.storage.tensors import ArrayTensor
from passes.lowering.terms import Term, formula

_MOST_FACTORS = 8  # that a Pow may become


@formula("Neg")
def neg_formula(x: Term) -> Term:
    """Neg(x) -> x * -1"""
    return x * -1


@formula("Sub")
def sub_formula(a: Term, b: Term) -> Term:
    """Sub(a, b) -> a + b * -1"""
    return a + b * -1


@formula("Reciprocal")
def reciprocal_formula(x: Term) -> Term:
    """Reciprocal(x) -> 1 / x"""
    return 1 / x


@formula("Div", exact=False, wide=True)
def div_formula(a: Term, b: Term) -> Term:
    """Div(a, constant floats) -> a * their reciprocals"""
    divisor = constant_of(b.value) if a.dtype in FLOATS else None
    require(divisor, Reason.NO_LOWERING, "its divisor is not a constant of floats")
    numbers, tiny = required(divisor).array(), float(ml_dtypes.finfo(NUMPY[b.dtype]).tiny)
    require(((tiny <= abs(numbers)) & (abs(numbers) <= 1 / tiny)).all(), Reason.PRECISION, "a reciprocal does not fit")
    return a * a.like(a.proposal.constant(ArrayTensor(np.asarray(1 / numbers))))


@formula("Abs")
def abs_formula(x: Term) -> Term:
    """Abs(x) -> Where(x > 0, x, 0 - x), or before opset 9 Relu(x) + Relu(-x)"""
    return (0 - x).where(x > 0, x) if x.opset >= 9 else x.apply("Relu") + (-x).apply("Relu")


@formula("Sign")
def sign_formula(x: Term) -> Term:
    """Sign(x) -> Where(x > 0, 1, Where(x < 0, -1, 0))"""
    keeps_nan = range_of(x.value).nan and x.dtype != FLOAT16  # as onnxruntime does
    return (x * x if keeps_nan else x.like(0)).where(x < 0, -1).where(x > 0, 1)


@formula("Ceil", "Floor")
def mirrored_rounding(x: Term, *, node: Node) -> Term:
    """Ceil(x) -> -Floor(-x), and the reverse"""
    return -(-x).apply("Floor" if node.kind == "Ceil" else "Ceil")


@formula("Round")
def round_formula(x: Term) -> Term:
    """Round(x) -> Ceil(x), less 1 if that is further than a half, or a half and odd"""
    above = x.apply("Ceil")
    gap, half = above - x, above * 0.5
    return above.where((gap > 0.5) | (gap.apply("Equal", 0.5) & (half.apply("Ceil") > half)), above - 1)


@formula("Sum", "Mean", exact=False, wide=True)
def sum_formula(*terms: Term, node: Node) -> Term:
    """Sum(a, b, ...) -> a + b + ..., and for Mean a Div"""
    total: Term = reduce(add, terms)
    return total / len(terms) if node.kind == "Mean" else total


@formula("Pow", exact=False)
def pow_formula(x: Term, exponent: Term, *, node: Node) -> Term:
    """Pow(x, a small whole number) -> x * x * ..., and Pow(x, 0.5) -> Sqrt(x)"""
    x.require_floats()
    power = range_of(exponent.value).number or 0
    is_small = abs(power) in range(1, _MOST_FACTORS + 1) or power == 0.5
    require(is_small, Reason.NO_LOWERING, "its exponent is not a constant: 0.5, or a small whole number other than 0")
    keeps_shape = exponent.value.fact.shape == () or operand(node).fact.shape == (result(node).fact.shape or ())
    require(keeps_shape, Reason.NO_LOWERING, "its exponent may broadcast its base")
    if power == 0.5:
        root = x.apply("Sqrt")
        return root if range_of(x.value).low > -inf else root.where(x < -largest_finite(x.dtype), inf)
    return reduce(mul, [x if power > 0 else 1 / x] * abs(int(power)))


@formula("Mod")
def mod_formula(a: Term, b: Term, *, fmod: int) -> Term:
    """Mod(a, b) -> a - a / b * b, plus b where the signs ask for it"""
    dividend, divisor = range_of(a.value), range_of(b.value)
    if a.dtype in FLOATS:
        step = abs(divisor.number or 0)
        detail = "the quotient of floats is exact only for fmod=1 and a constant divisor of 1, 2, 4 and so on"
        require(fmod and step >= 1 and frexp(step)[0] == 0.5, Reason.NO_LOWERING, detail)
        size = a.apply("Abs")
        rest = size - (size / b.apply("Abs")).apply("Floor") * step
        return rest * a.where(size > 0, a.like(1).where(a < 0, -1))  # a zero keeps its sign
    if divisor.holds(-1) and dividend.low == of_dtype(a.dtype).low:  # that quotient overflows, and ends the process
        b = b.where(b.apply("Equal", -1), 1)
    rest = a - a / b * b
    if fmod or min(dividend.low, divisor.low) >= 0:
        return rest
    return rest.where((rest if divisor.low >= 0 else rest.where(b < 0, -rest)) < 0, rest + b)


@formula("Tan", exact=False, wide=True)
def tan_formula(x: Term) -> Term:
    """Tan(x) -> Sin(x) / Cos(x)"""
    return x.apply("Sin") / x.apply("Cos")


@formula("Cosh", "Sinh", exact=False, wide=True)
def hyperbolic_formula(x: Term, *, node: Node) -> Term:
    """Cosh(x) -> (Exp(x) + Exp(-x)) / 2, and Sinh(x) -> Cosh(x) * Tanh(x)"""
    root = (x.apply("Abs") * 0.5).apply("Exp")  # Exp(x) overflows before Cosh(x) does
    cosh = root * 0.5 * root + 0.5 / root / root
    return cosh if node.kind == "Cosh" else cosh * x.apply("Tanh")
