"""Rules for Concat, Expand and Dropout."""

from functools import reduce
from itertools import accumulate

from folding.analysis.arguments import (
    operand,
    optional,
    result,
    shape_of,
)
from folding.analysis.axis_maps import axis_map
from folding.analysis.loops import flag_of
from folding.errors import matched
from folding.graph.ir import Node, Value
from folding.kernels.checks import checked_axis
from folding.ops.traits import BROADCASTING, RESHAPES
from folding.shapes.calculus import broadcast_shapes
from folding.shapes.dims import Shape
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.engine.verifying import check_signed_zeros


def _axis(node: Node) -> int:
    axis: int = node.operation.attributes["axis"]
    return axis if axis >= 0 else checked_axis(axis, len(shape_of(result(node))))


@rule("movement", "Concat")
def concat_chain(node: Node, proposal: Proposal) -> Value | None:
    """Concat(a, Concat(b, c), empty) -> Concat(a, b, c)"""
    axis = _axis(node)

    def joins(outer: Node, part: Value) -> Node | None:
        inner = proposal.sole_source(part, "Concat")
        return inner if inner and _axis(inner) == _axis(outer) and len(part.uses[outer]) == 1 else None

    if (outer := proposal.sole_reader(result(node), "Concat")) and joins(outer, result(node)):
        return None  # the last of a chain takes it all at once
    parts, pending = [], [(node, part) for part in reversed(node.inputs) if part]
    while pending:
        reader, part = pending.pop()
        if inner := joins(reader, part):
            pending += ((inner, each) for each in reversed(inner.inputs) if each)
        elif (part.fact.shape or ())[axis : axis + 1] != (0,):
            parts.append(part)
    return None if parts == node.inputs or not parts else proposal.copy(node, *parts)


@rule("movement", "Concat", after=["Split"])
def concat_of_split(node: Node, proposal: Proposal) -> Value | None:
    """Concat(all of Split(x), in order) -> x"""
    inner = proposal.source(operand(node), "Split")
    return operand(inner) if inner and inner.outputs == node.inputs and _axis(inner) == _axis(node) else None


def _stretcher(proposal: Proposal, value: Value) -> Node | None:
    """Give the producer of a value if it does what a broadcast does: it expands, or puts axes of size 1 in front."""
    node = proposal.source(value, "Expand", *RESHAPES)
    if node is None or node.kind == "Expand":
        return node
    before, after = operand(node).fact.shape, shape_of(value)
    return node if before is not None and (1,) * (len(after) - len(before)) + before == after else None


@rule("movement", *sorted(BROADCASTING), after=["Expand", *RESHAPES])
def needless_expand(node: Node, proposal: Proposal) -> Value | None:
    """Add(Expand(x), y) -> Add(x, y), where the broadcast gives the same shape, also for a leading Unsqueeze"""
    if not any(value and _stretcher(proposal, value) for value in node.inputs):
        return None
    inputs = [matched(value) for value in node.inputs]
    earlier: Shape = ()
    later = list(accumulate(map(shape_of, reversed(inputs)), broadcast_shapes, initial=earlier))[-2::-1]
    for position, given in enumerate(inputs):
        # For an exponent of one element, onnxruntime multiplies instead of calling pow, which rounds differently.
        inner = None if node.kind == "Pow" and position else _stretcher(proposal, given)
        if (
            inner
            and reduce(broadcast_shapes, (earlier, shape_of(operand(inner)), later[position]))
            == result(node).fact.shape
        ):
            check_signed_zeros(node, proposal.run.options.exact)
            inputs[position] = operand(inner)
        earlier = broadcast_shapes(earlier, shape_of(inputs[position]))
    return None if inputs == node.inputs else proposal.copy(node, *inputs)


@rule("movement", "Resize", exact=False, rounds=False)  # a runtime that weighs neighbours by 0 spreads NaN
def resize_to_same_size(node: Node, proposal: Proposal) -> Value | None:
    """Resize(x) to the sizes that x has -> x"""
    data, sizes = operand(node), optional(node, 3)
    is_given_sizes = sizes is not None and sizes.fact.shape != (0,)
    return data if is_given_sizes and axis_map(node) and shape_of(data) == shape_of(result(node)) else None


@rule("movement", "Dropout")
def inference_dropout(node: Node, proposal: Proposal) -> Value | None:
    """Dropout(x) outside training, with its mask unread -> x"""
    training = optional(node, 2)
    mask_is_read = any(mask and (mask.uses or mask.pinned) for mask in node.outputs[1:])
    return None if mask_is_read or (training and flag_of(training.fact) is not False) else operand(node)
