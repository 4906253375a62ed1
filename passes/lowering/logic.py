"""Lowerings of logic, comparisons, and the ops that choose by them."""

from functools import reduce
from math import inf

from folding.analysis.range_rules import largest_finite
from folding.analysis.ranges import range_of
from folding.dtypes import BOOL, FLOAT
from folding.errors import Reason, require
from folding.graph.ir import Node
from passes.lowering.terms import Term, formula


@formula("And", "Or", "Xor", "Not")
def logic_as_arithmetic(a: Term, b: Term | None = None, *, node: Node) -> Term:
    """And(a, b) -> Cast(Cast(a) * Cast(b)), also for Or with Add, and for Xor and Not with Sub"""
    return a.to(FLOAT).apply({"And": "Mul", "Or": "Add"}.get(node.kind, "Sub"), b.to(FLOAT) if b else 1)


@formula("Less", "Greater")
def mirrored_comparison(a: Term, b: Term, *, node: Node) -> Term:
    """Less(a, b) -> Greater(b, a), and the reverse"""
    return b > a if node.kind == "Less" else b < a


@formula("LessOrEqual", "GreaterOrEqual")
def weak_comparison(a: Term, b: Term, *, node: Node) -> Term:
    """LessOrEqual(a, b) -> Or(Less(a, b), Equal(a, b)), also for GreaterOrEqual"""
    return (a < b if node.kind == "LessOrEqual" else a > b) | a.apply("Equal", b)


def _or_nan(condition: Term, x: Term) -> Term:
    return condition | _is_nan(x) if range_of(x.value).nan else condition


def _is_nan(x: Term) -> Term:
    return ((x < 1) | (x > 0)).apply("Not")


@formula("Equal")
def equal_formula(a: Term, b: Term) -> Term:
    """Equal(a, b) -> Not(a < b or a > b or one is NaN)"""
    differs = a.apply("Xor", b) if a.dtype == BOOL else _or_nan(_or_nan((a < b) | (a > b), a), b)
    return differs.apply("Not")


@formula("IsNaN", wide=True)
def is_nan_formula(x: Term) -> Term:
    """IsNaN(x) -> Not(x < 1 or x > 0)"""
    return _is_nan(x)


@formula("IsInf")
def is_inf_formula(x: Term, *, detect_negative: int, detect_positive: int) -> Term:
    """IsInf(x) -> x < -largest or x > largest"""
    largest = largest_finite(x.dtype)
    return (x < -(largest if detect_negative else inf)) | (x > (largest if detect_positive else inf))


@formula("Max", "Min", exact=False)
def extreme_as_where(*terms: Term, node: Node) -> Term:
    """Max(a, b) -> Where(a < b or b is NaN, b, a), also for Min"""
    return reduce(lambda a, b: a.where(_or_nan(a < b if node.kind == "Max" else a > b, b), b), terms)


@formula("Where", exact=False)
def where_as_arithmetic(condition: Term, a: Term, b: Term) -> Term:
    """Where(c, a, b) with finite a and b -> Cast(c) * a + (1 - Cast(c)) * b"""
    require(a.is_finite() and b.is_finite(), Reason.NO_LOWERING, "its values are not known to be finite numbers")
    chosen = condition.to(a.dtype)
    return chosen * a + (1 - chosen) * b
