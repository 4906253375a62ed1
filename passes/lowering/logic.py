"""Lowerings of logic and comparisons."""

from math import inf

from folding.analysis.range_rules import largest_finite
from folding.dtypes import FLOAT
from folding.graph.ir import Node
from passes.lowering.terms import Term, formula


@formula("And", "Or", "Xor", "Not")
def logic_as_arithmetic(a: Term, b: Term | None = None, *, node: Node) -> Term:
    """And(a, b) -> Cast(Cast(a) * Cast(b)), and so for Or with Add, and for Xor and Not with Sub"""
    return a.to(FLOAT).apply({"And": "Mul", "Or": "Add"}.get(node.kind, "Sub"), b.to(FLOAT) if b else 1)


@formula("Less", "Greater")
def mirrored_comparison(a: Term, b: Term, *, node: Node) -> Term:
    """Less(a, b) -> Greater(b, a), and the reverse"""
    return b > a if node.kind == "Less" else b < a


@formula("LessOrEqual", "GreaterOrEqual")
def weak_comparison(a: Term, b: Term, *, node: Node) -> Term:
    """LessOrEqual(a, b) -> Or(Less(a, b), Equal(a, b)), and so for GreaterOrEqual"""
    return (a < b if node.kind == "LessOrEqual" else a > b) | a.apply("Equal", b)


@formula("IsNaN")
def is_nan_formula(x: Term) -> Term:
    """IsNaN(x) -> Not(x < 1 or x > 0)"""
    return ((x < 1) | (x > 0)).apply("Not")


@formula("IsInf")
def is_inf_formula(x: Term, *, detect_negative: int, detect_positive: int) -> Term:
    """IsInf(x) -> x < -largest or x > largest"""
    largest = largest_finite(x.dtype)
    return (x < -(largest if detect_negative else inf)) | (x > (largest if detect_positive else inf))
