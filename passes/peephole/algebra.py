"""Algebra that is exact in every bit, applied only where the shape provably stays."""

from folding.analysis.arguments import operand, result
from folding.analysis.fills import is_all
from folding.dtypes import INTEGERS
from folding.graph.ir import Node, Value
from folding.shapes.facts import static_shape
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.engine.verifying import check_signed_zeros


def _if_same_shape(node: Node, value: Value) -> Value | None:
    """Give this input of the node if the result has its shape, or None if the other inputs may broadcast it."""
    if value.fact.shape is None:
        return value if all(other is value or (other and other.fact.shape == ()) for other in node.inputs) else None
    return value if value.fact.shape == result(node).fact.shape else None


def _without_neutral(node: Node, neutral: int, commutes: bool) -> Value | None:
    a, b = operand(node), operand(node, 1)
    if is_all(b, neutral) and (same := _if_same_shape(node, a)):
        return same
    return _if_same_shape(node, b) if commutes and is_all(a, neutral) else None


@rule("algebra", "Mul", "Div")
def times_one(node: Node, proposal: Proposal) -> Value | None:
    """x * 1, 1 * x, x / 1 -> x"""
    return _without_neutral(node, 1, commutes=node.kind == "Mul")


@rule("algebra", "Add", "Sub")
def plus_zero(node: Node, proposal: Proposal) -> Value | None:
    """x + 0, 0 + x, x - 0 -> x, for integers: adding 0.0 would clear the sign of -0.0"""
    return _without_neutral(node, 0, commutes=node.kind == "Add") if result(node).fact.dtype in INTEGERS else None


@rule("algebra", "And", "Or")
def constant_logic(node: Node, proposal: Proposal) -> Value | None:
    """x and true, x or false -> x; x and false -> false; x or true -> true"""
    neutral = int(node.kind == "And")
    if same := _without_neutral(node, neutral, commutes=True):
        return same
    decisive = next((value for value in node.inputs if value and is_all(value, 1 - neutral)), None)
    shape = static_shape(result(node).fact.shape)
    if decisive is None or shape is None:
        return None
    return _if_same_shape(node, decisive) or proposal.emit("Expand", decisive, proposal.integers(shape))


@rule("algebra", "Where")
def constant_where(node: Node, proposal: Proposal) -> Value | None:
    """Where(true, a, b) -> a; Where(false, a, b) -> b"""
    for position, truth in ((1, 1), (2, 0)):
        if is_all(operand(node), truth) and (same := _if_same_shape(node, operand(node, position))):
            check_signed_zeros(node, proposal.run.options.exact)
            return same
    return None


@rule("algebra", "Where")
def where_not(node: Node, proposal: Proposal) -> bool:
    """Where(Not(c), a, b) -> Where(c, b, a), where all readers of the Not can do without it"""
    negated = operand(node)
    inner = proposal.source(negated, "Not")
    readers = [r for r in proposal.visit_readers(negated, "Where") if negated.uses[r] == [0]] if inner else []
    if inner is None or negated.pinned or len(readers) < len(negated.uses):
        return False
    for reader in readers:
        check_signed_zeros(reader, proposal.run.options.exact)
        proposal.replace(result(reader), proposal.copy(reader, operand(inner), *reader.inputs[:0:-1]))
    return True
