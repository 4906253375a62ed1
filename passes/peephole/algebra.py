"""Algebra that is exact in every bit. Most of it needs a tensor of one known number, such as a mask of ones."""

import numpy as np

from folding.analysis.arguments import operand, result, shape_of
from folding.analysis.range_rules import RANGE_RULES, terms_of_reduction
from folding.analysis.ranges import fill_of, is_all, is_zero, range_of
from folding.dtypes import FLOATS, INT64
from folding.errors import matched
from folding.graph.ir import Node, Value
from folding.ops.traits import MOVING
from folding.shapes.dims import high
from folding.shapes.facts import static_size
from folding.storage.tensors import ArrayTensor
from passes.engine.builder import cast, number, reshaped, stretched
from passes.engine.price import Policy
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.engine.sizes import Places, locator, size_vector
from passes.engine.verifying import check_signed_zeros

# The first ops give the same for 0.0 and -0.0. The second give the same but for the sign of a zero.
_BLIND = {"Softmax", "Exp", "Sigmoid", "Cos", "Abs", "IsNaN", "IsInf", "Shape", "Size"}
_BLIND |= {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_PASSING = MOVING | {"Add", "Sub", "Mul", "Where", "Max", "Min", "Cast", "Tanh", "ReduceMax"}
_MOST_READERS = 32  # that are asked whether they can tell the sign of a zero
_COUNTED_EXACTLY = 2**24  # ones, by a sum in float32


def _reads_fill(node: Node) -> bool:
    return range_of(operand(node)).number is not None or range_of(operand(node, 1)).number is not None


def _is_fill(node: Node) -> bool:
    made = result(node)
    return not (made.fact.constant or made.fact.symbols) and range_of(made).number is not None


def _alone(node: Node, proposal: Proposal, value: Value) -> Value | None:
    """Give this input in the place of a node whose other inputs only broadcast it."""
    others = [other for other in node.inputs if other and other is not value]
    if value.fact.shape is None:
        return value if all(other.fact.shape == () for other in others) else None
    if value.fact.shape != result(node).fact.shape and all(other.fact.constant for other in others):
        return None  # that is how people spell an Expand for a tool that lacks it
    return stretched(proposal, value, shape_of(result(node)))


def _beside(node: Node, neutral: int) -> tuple[Value, Value] | None:
    """Give the operand that is left if the other is the op's neutral element, and that other."""
    a, b = operand(node), operand(node, 1)
    if is_all(b, neutral):
        return a, b
    return (b, a) if node.kind in ("Add", "Mul", "And", "Or") and is_all(a, neutral) else None


@rule("algebra", "Mul", "Div", "Pow", when=_reads_fill)
def times_one(node: Node, proposal: Proposal) -> Value | None:
    """x * 1, 1 * x, x / 1, Pow(x, 1) -> x"""
    pair = _beside(node, 1) if node.kind != "Pow" or result(node).fact.dtype in FLOATS else None
    return _alone(node, proposal, pair[0]) if pair else None


def _hides_sign_of_zero(value: Value) -> bool:
    """Tell whether nothing can show that a 0.0 in this value has become -0.0."""
    values, asked = [value], 0
    for current in values:
        asked += len(current.uses)
        if current.pinned or asked > _MOST_READERS:
            return False
        for reader in current.uses:
            if reader.kind in _PASSING or (reader.kind == "Div" and current.uses[reader] == [0]):
                values += filter(None, reader.outputs)
            elif reader.kind not in _BLIND:
                return False
    return True


@rule("algebra", "Add", "Sub", when=_reads_fill)
def plus_zero(node: Node, proposal: Proposal) -> Value | None:
    """x + 0, 0 + x, x - 0 -> x, unless a reader could tell that adding 0.0 has cleared the sign of -0.0"""
    if (pair := _beside(node, 0)) is None:
        return None
    x, zero = pair
    is_exact = not range_of(x).minus_zero or (node.kind == "Sub" and is_zero(zero))
    return _alone(node, proposal, x) if is_exact or _hides_sign_of_zero(result(node)) else None


@rule("algebra", "And", "Or")
def constant_logic(node: Node, proposal: Proposal) -> Value | None:
    """x and true, x or false -> x"""
    pair = _beside(node, int(node.kind == "And"))
    return _alone(node, proposal, pair[0]) if pair else None


@rule("algebra", "Where")
def constant_where(node: Node, proposal: Proposal) -> Value | None:
    """Where(true, a, b) -> a; Where(false, a, b) -> b"""
    if (truth := range_of(operand(node)).number) is None:
        return None
    chosen = operand(node, 1 if truth else 2)
    if range_of(chosen).minus_zero and not _hides_sign_of_zero(result(node)):
        check_signed_zeros(node, proposal.run.options.exact)
    return _alone(node, proposal, chosen)


@rule("algebra", *sorted(RANGE_RULES.keys() - {"ConstantOfShape", "Identity", "Split"}), when=_is_fill)
def known_fill(node: Node, proposal: Proposal) -> Value | None:
    """f(x) whose range is one number -> Expand(that number), as for IsNaN(Cast(integers)) or Range(0, n) >= 0"""
    made = result(node)
    if not isinstance(fill := fill_of(made), np.ndarray):
        return None
    if node.kind == "Expand" and operand(node).fact.constant and static_size(operand(node).fact.shape) == 1:
        return None
    return stretched(proposal, proposal.constant(ArrayTensor(fill)), shape_of(made))


@rule("algebra", "ReduceSum")
def sum_of_ones(node: Node, proposal: Proposal) -> Value | None:
    """ReduceSum(ones) -> Expand(the size of the reduced axes)"""
    data, made = operand(node), result(node)
    if data.fact.constant or not is_all(data, 1):
        return None
    count = terms_of_reduction(node)
    if made.fact.dtype != INT64 and high(count) > _COUNTED_EXACTLY:
        if proposal.run.options.exact:
            return None
        proposal.rounds_anew = True
    vector = size_vector(proposal, (count,), locator(proposal, number(proposal, 1, data), ()))
    total = cast(proposal, vector if shape_of(made) else matched(reshaped(proposal, vector, ())), made.fact.dtype)
    return stretched(proposal, total, shape_of(made))


@rule("algebra", "Floor", "Ceil", "Round", "Sign", "Abs")
def idempotent(node: Node, proposal: Proposal) -> Value | None:
    """Floor(Floor(x)) -> Floor(x), also for Ceil and Round in any order, for Sign, and for Abs of what has no sign"""
    data = operand(node)
    if node.kind == "Abs":
        return data if range_of(data).low >= 0 and not range_of(data).minus_zero else None
    kinds = ("Sign",) if node.kind == "Sign" else ("Floor", "Ceil", "Round")
    return data if proposal.source(data, *kinds) else None


@rule("algebra", "Where", after=["Not"])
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


@rule("algebra", "Erf", after=["Div"], exact=False, policy=Policy.ANY_PRICE)
def gelu_halves_first(node: Node, proposal: Proposal) -> bool:
    """x * (0.5 * (Erf(x / c) + 1)) -> (x * 0.5) * (Erf(x / c) + 1), a Gelu on which OpenCV 4 does not crash"""
    x = operand(matched(proposal.source(operand(node), "Div")))
    total = result(matched(proposal.sole_reader(result(node), "Add")))
    halved = matched(proposal.sole_reader(total, "Mul"))
    half, last = operand(halved, int(operand(halved) is total)), matched(proposal.sole_reader(result(halved), "Mul"))
    if half.fact.shape != () or not is_all(half, 0.5) or x not in last.inputs:
        return False
    proposal.replace(result(last), proposal.copy(last, proposal.copy(halved, x, half), total))
    return True


@rule("algebra", "NonZero", policy=Policy.ANY_PRICE)  # runtimes can then infer the shapes that follow
def nonzero_of_ones(node: Node, proposal: Proposal) -> Value | None:
    """NonZero(a vector of ones) -> Unsqueeze(Range(its length)), which is how old exporters wrote `arange`"""
    ones = operand(node)
    if (
        len(shape_of(ones)) != 1
        or range_of(ones).holds(0)
        or proposal.opset < 11
        or "Range" in proposal.run.options.avoid_ops
    ):
        return None
    places = Places(*filter(None, ones.producer.inputs if ones.producer else ()), *proposal.graph.root.inputs, ones)
    length = matched(reshaped(proposal, size_vector(proposal, shape_of(ones), places.get), ()))
    positions = proposal.emit("Range", proposal.integers(0), length, proposal.integers(1))
    return proposal.emit_with_lists("Unsqueeze", positions, axes=[0])
