"""Algebra that is exact in every bit, applied only where the shape provably stays."""

from folding.dtypes import INTEGERS
from folding.graph.ir import Node, Value
from folding.shapes.facts import static_shape
from passes.rules.rewriter import Rewriter, constant_of, operand, result, rule


def _is_all(value: Value, number: int) -> bool:
    tensor = constant_of(value)
    if tensor is None or 0 in tensor.shape:
        return False
    first = tensor.part((slice(0, 1),) * len(tensor.shape))
    return bool((first == number).all()) and all((block == number).all() for block in tensor.blocks())


def _if_same_shape(node: Node, value: Value) -> Value | None:
    """The input that the node's result equals, unless the other inputs broadcast it."""
    if value.fact.shape is None:
        return value if all(other is value or (other and other.fact.shape == ()) for other in node.inputs) else None
    return value if value.fact.shape == result(node).fact.shape else None


def _without_neutral(node: Node, neutral: int, commutes: bool) -> Value | None:
    a, b = operand(node), operand(node, 1)
    if _is_all(b, neutral) and (same := _if_same_shape(node, a)):
        return same
    return _if_same_shape(node, b) if commutes and _is_all(a, neutral) else None


@rule("algebra", "Mul", "Div")
def times_one(node: Node, edit: Rewriter) -> Value | None:
    """x * 1, 1 * x, x / 1 -> x"""
    return _without_neutral(node, 1, commutes=node.kind == "Mul")


@rule("algebra", "Add", "Sub")
def plus_zero(node: Node, edit: Rewriter) -> Value | None:
    """x + 0, 0 + x, x - 0 -> x, for integers: adding 0.0 would clear the sign of -0.0"""
    return _without_neutral(node, 0, commutes=node.kind == "Add") if result(node).fact.dtype in INTEGERS else None


@rule("algebra", "And", "Or")
def constant_logic(node: Node, edit: Rewriter) -> Value | None:
    """x and true, x or false -> x; x and false -> false; x or true -> true"""
    neutral = int(node.kind == "And")
    if same := _without_neutral(node, neutral, commutes=True):
        return same
    decisive = next((value for value in node.inputs if value and _is_all(value, 1 - neutral)), None)
    shape = static_shape(result(node).fact.shape)
    if decisive is None or shape is None:
        return None
    # The frontier then stores the broadcast, if that is cheap.
    return _if_same_shape(node, decisive) or (
        edit.emit("Expand", decisive, edit.integers(shape)) if edit.opset >= 8 else None
    )


@rule("algebra", "Where")
def constant_where(node: Node, edit: Rewriter) -> Value | None:
    """Where(true, a, b) -> a; Where(false, a, b) -> b"""
    for position, truth in ((1, 1), (2, 0)):
        if _is_all(operand(node), truth):
            return _if_same_shape(node, operand(node, position))
    return None


@rule("algebra", "Where")
def where_not(node: Node, edit: Rewriter) -> Value | None:
    """Where(Not(c), a, b) -> Where(c, b, a), where all readers of the Not can do without it"""
    condition = operand(node)
    inner = edit.source(condition, "Not")
    if inner is None or condition.pinned:
        return None
    if not all(reader.kind == "Where" and condition not in reader.inputs[1:] for reader in condition.uses):
        return None
    return edit.emit("Where", operand(inner), operand(node, 2), operand(node, 1))
