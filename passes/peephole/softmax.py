"""Rules that rest on what a Softmax does to a whole row."""

from folding.analysis.arguments import axis_of, operand, result, shape_of
from folding.analysis.axis_maps import reduced_by
from folding.analysis.ranges import is_all
from folding.dtypes import FLOATS
from folding.errors import matched
from folding.graph.ir import Node, Value
from folding.kernels.slicing import Cut
from folding.shapes.dims import low
from passes.engine.builder import number, reduced, sliced
from passes.engine.price import Policy
from passes.engine.proposal import Proposal
from passes.engine.rule import rule


def _row_axes(softmax: Node) -> list[int]:
    axis = axis_of(softmax)
    return [axis] if softmax.operation.version >= 13 else list(range(axis, len(shape_of(operand(softmax)))))


@rule("algebra", "Softmax", "LogSoftmax", after=["Sub"], exact=False)
def shift_before_softmax(node: Node, proposal: Proposal) -> Value | None:
    """Softmax(x - ReduceMax(x)) -> Softmax(x), which takes off the maximum by itself"""
    shift = matched(proposal.source(operand(node), "Sub"))
    data, peak = operand(shift), matched(proposal.source(operand(shift, 1), "ReduceMax"))
    is_of_row = peak.operation.attributes["keepdims"] and sorted(reduced_by(peak)) == _row_axes(node)
    return proposal.copy(node, data) if is_of_row and operand(peak) is data else None


@rule("algebra", "MatMul", after=["Where"], exact=False, rounds=False)
def guard_after_product(node: Node, proposal: Proposal) -> Value | None:
    """Where(IsNaN(p), 0, p) @ v -> Where(IsNaN(one column of p), 0, p @ v), for a Softmax p

    A row of a Softmax is NaN as a whole or not at all. Only the sign of a zero can change, and a NaN that an infinite
    value made of a row of zeros.
    """
    guard = matched(proposal.sole_source(operand(node), "Where"))
    test, zero, weights = matched(proposal.source(operand(guard), "IsNaN")), operand(guard, 1), operand(guard, 2)
    source, shape = weights, shape_of(weights)
    while (cast := proposal.source(source, "Cast")) and operand(cast).fact.dtype in FLOATS:
        source = operand(cast)
    last = len(shape) - 1
    is_guard = operand(test) is weights and is_all(zero, 0) and shape == shape_of(result(guard))
    if not is_guard or last not in _row_axes(matched(proposal.source(source, "Softmax"))):
        return None
    if min(len(shape), len(shape_of(operand(node, 1)))) < 2:
        return None
    if low(shape[last]) > 0:
        column = sliced(proposal, weights, {last: Cut(0, 1)})
    else:  # a sum has one column even if the rows are empty
        column = reduced(proposal, "ReduceSum", weights, [last])
    if not isinstance(shape[last], int):
        proposal.policy = Policy.LONG_ROWS
    product = proposal.copy(node, weights, operand(node, 1))
    return proposal.copy(guard, proposal.copy(test, column), number(proposal, 0, weights), product)
