"""Formulas in one value, in a normal form that does not depend on how an exporter has written them.

A formula is a polynomial. Its variables are the value, the constant tensors, and the results of functions such as Erf
or a mean. So `x * 0.5 * (Erf(x / 1.414) + 1)` and `(x + x * Erf(0.707 * x)) / 2` have one form. Exporters round their
numbers, so coefficients are compared with a tolerance.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from functools import reduce
from math import inf, isclose
from operator import mul

from folding.analysis.arguments import operand, optional, shape_of
from folding.analysis.axis_maps import reduced_by
from folding.analysis.ranges import range_of
from folding.errors import NoMatch, Reason, matched
from folding.graph.ir import Node, Value
from folding.shapes.facts import static_size

Monomial = frozenset[tuple[int, int]]  # the number of each variable, with its power

OPS = frozenset("Add Sub Mul Div Neg Pow Reciprocal Sqrt Erf Tanh Exp Log Softplus Clip HardSigmoid".split())  # noqa: SIM905
OPS |= {"ReduceMean", "GlobalAveragePool"}

_MOST_TERMS = 16
_NO_FORMULA = NoMatch(Reason.RUNTIME_INPUT, "it is no simple formula")


class Variables:
    """The variables of some formulas, each a name and the formula that it is a function of, if any."""

    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance
        self.listed: list[tuple[Hashable, Formula | None]] = []

    def number(self, value: float) -> Formula:
        return Formula(self, {frozenset(): value} if value else {})

    def get(self, name: Hashable, argument: Formula | None = None) -> Formula:
        for number, (own, given) in enumerate(self.listed):
            if own == name and (argument is None or (given is not None and argument.equals(given))):
                return Formula(self, {frozenset({(number, 1)}): 1.0})
        self.listed.append((name, argument))
        return Formula(self, {frozenset({(len(self.listed) - 1, 1)}): 1.0})


class Formula:
    def __init__(self, variables: Variables, terms: dict[Monomial, float]) -> None:
        if len(terms) > _MOST_TERMS or not all(0 < abs(factor) < inf for factor in terms.values()):
            raise _NO_FORMULA.with_traceback(None)  # where terms cancel, the rounding may be the very point
        self.variables, self.terms = variables, terms

    def _of(self, other: Formula | float) -> Formula:
        return other if isinstance(other, Formula) else self.variables.number(other)

    def __add__(self, other: Formula | float) -> Formula:
        terms = dict(self.terms)
        for monomial, factor in self._of(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Formula(self.variables, terms)

    def __sub__(self, other: Formula | float) -> Formula:
        return self + self._of(other) * -1

    def __mul__(self, other: Formula | float) -> Formula:
        total = self.variables.number(0)
        for left, a in self.terms.items():
            for right, b in self._of(other).terms.items():
                powers = Counter(dict(left))
                powers.update(dict(right))
                total += Formula(self.variables, {frozenset(powers.items()): a * b})
        return total

    def __pow__(self, power: float, /) -> Formula:
        if abs(power) == 0.5:
            return self.through("Sqrt") ** (2 * power)
        if power in (1, 2, 3):
            return reduce(mul, [self] * int(power))
        ((monomial, factor),) = matched(self.terms.items() if power == -1 and len(self.terms) == 1 else None)
        return Formula(self.variables, {frozenset((number, -own) for number, own in monomial): 1 / factor})

    @property
    def constant(self) -> float:
        """The term that has no variable."""
        return self.terms.get(frozenset(), 0)

    def through(self, function: Hashable) -> Formula:
        """Apply a function. Erf and Tanh are odd, so their sign is taken out."""
        if function in ("Erf", "Tanh") and self.terms and max(self.terms.values()) < 0:
            return (self * -1).through(function) * -1
        return self.variables.get(function, self)

    def clipped(self, low: float, high: float) -> Formula:
        return ((self - low) * (1 / (high - low))).through("Clip to 0..1") * (high - low) + low

    def multiple_of(self, other: Formula) -> float | None:
        """Give the number by which the other formula must be multiplied to become this one, if there is one."""
        if self.terms.keys() != other.terms.keys() or not self.terms:
            return None
        first, *others = (factor / other.terms[monomial] for monomial, factor in self.terms.items())
        if not all(isclose(first, each, rel_tol=self.variables.tolerance) for each in others):
            return None
        return 1 if isclose(first, 1, rel_tol=self.variables.tolerance) else first

    def equals(self, other: Formula) -> bool:
        return self.multiple_of(other) == 1


def formula_of(node: Node, known: dict[Value, Formula], variables: Variables) -> Formula:
    """Give the formula of one of `OPS`, whose inputs must be constants or have formulas already."""

    def given(position: int) -> Formula:
        value = operand(node, position)
        if value in known:
            return known[value]
        matched(value.fact.tensor)
        return variables.number(number(value)) if static_size(value.fact.shape) == 1 else variables.get(value)

    def number(value: Value | None) -> float:
        return float(matched(range_of(matched(value)).number))

    x, attributes = given(0), node.operation.attributes
    match node.kind:
        case "Add" | "Sub":
            return x + given(1) if node.kind == "Add" else x - given(1)
        case "Mul" | "Div":
            return x * (given(1) if node.kind == "Mul" else given(1) ** -1)
        case "Neg":
            return x * -1
        case "Pow" | "Reciprocal":
            return x ** (number(optional(node, 1)) if node.kind == "Pow" else -1)
        case "Softplus":
            return (x.through("Exp") + 1).through("Log")
        case "HardSigmoid":
            return (x * float(attributes["alpha"]) + float(attributes["beta"])).clipped(0, 1)
        case "Clip":
            low, high = (
                attributes[name] if name in attributes else number(optional(node, i))
                for i, name in ((1, "min"), (2, "max"))
            )
            return x.clipped(*matched((low, high) if low < high else None))
        case "ReduceMean" | "GlobalAveragePool":
            rank = len(shape_of(operand(node)))
            axes = sorted(reduced_by(node)) if node.kind == "ReduceMean" else range(2, rank)
            return x.through(
                ("Mean", *matched([axis - rank for axis in axes] if attributes.get("keepdims", 1) else None))
            )
    return x.through(node.kind)
