"""A MatMul whose one side repeats along a batch axis, as the keys of grouped-query attention do.

With 8 heads of queries, and 2 heads of keys that are each copied 4 times, there are two forms without the copies:

    q[n, 2, 4 * L, 64] @ k[n, 2, 64, T]            The rows are *regrouped*, which makes fewer and larger products.
    q[n, 2, 4, L, 64] @ k[n, 2, 1, 64, T]          The product *broadcasts*. Its matrices are the same, and so its bits.
"""

from typing import NamedTuple

from folding.analysis.arguments import operand, perm_of, result, shape_of
from folding.analysis.cost import NODE, PACKED
from folding.analysis.repeats import Copies, one_copy
from folding.analysis.views import extra_ones
from folding.analysis.work import elements_of
from folding.errors import Reason, matched, require
from folding.graph.ir import Node, Value
from folding.shapes.dims import Shape, nominal
from folding.shapes.facts import static_shape
from passes.engine.builder import in_shape, reshaped, stretched, transposed
from passes.engine.price import Policy
from passes.engine.pricing import NEW_SHAPES
from passes.engine.proposal import Proposal
from passes.engine.sizes import Locator, Places
from passes.repeats.planning import Plan, Role

_REGROUPING = 2 * NODE + NEW_SHAPES


class _Repeated(NamedTuple):
    side: int  # 0 for the left operand, and 1 for the right
    axis: int  # counted from the end
    copies: Copies


def grouped_product(
    proposal: Proposal, node: Node, plan: Plan, inputs: list[Value | None], locate: Locator, may_regroup: bool
) -> Value | None:
    """Emit the product with its other side in groups, or give None if a plain MatMul broadcasts as it is."""
    operands = list(map(matched, inputs))
    if (repeated := _repeated_axis(node, plan, operands)) is None:
        require(plan.role is Role.COPY, Reason.RANK_MISMATCH, "an operand has no batch axis")
        return None
    side, axis, copies = repeated
    count = copies.outer * copies.inner
    if plan.role is Role.GROUPS or isinstance(count, int):
        proposal.policy = Policy.LONG_CACHE
    if plan.role is Role.GROUPS:  # the other side may have been left to broadcast
        other, whole = operands[1 - side], shape_of(operands[1 - side])
        operands[1 - side] = stretched(proposal, other, (*whole[:axis], count * copies.own, *whole[axis + 1 :]), locate)
    a, b = operands
    shape = one_copy(shape_of(result(node)), plan.known.repeat)
    can_regroup = side == 1 and axis == -3 and (copies.own == 1 or copies.outer == 1)
    if can_regroup and may_regroup and not plan.keeps_matrices:
        # A runtime packs the right operand once for each matrix of the product.
        saved = PACKED * elements_of(b.fact) * (nominal(count) - 1)
        if plan.role is Role.COPY and (saved <= _REGROUPING or b.fact.constant or shape_of(a)[-3] != count):
            return None
        *batch, _, rows, width = shape_of(a)
        product = proposal.copy(node, in_shape(proposal, a, (*batch, copies.own, count * rows, width), locate), b)
        return in_shape(proposal, product, shape, lambda size: locate(size) or Places(product).get(size))
    if can_regroup and plan.role is Role.COPY:
        return None
    parts = tuple(size for size in copies if size != 1)
    ones = tuple(size for size, whole in zip((1, copies.own, 1), copies) if whole != 1)
    a, b = (_with_axes(proposal, x, axis, 1, ones if own == side else parts, locate) for own, x in enumerate(operands))
    product = proposal.copy(node, a, b)
    return _with_axes(proposal, product, axis + 1 - len(parts), len(parts), (shape[axis],), locate)


def _repeated_axis(node: Node, plan: Plan, operands: list[Value]) -> _Repeated | None:
    """Find the batch axis whose copies end here, if it repeats in blocks or holds the heads of the right side."""
    if min(len(shape_of(value)) for value in operands) <= 2:
        return None
    rank, found = len(shape_of(result(node))), []
    for side, taken in plan.takes.items():
        for own, copies in taken.items():
            axis = own - len(shape_of(operand(node, side)))
            if axis + rank not in plan.known.repeat and (copies.own != 1 or (side, axis) == (1, -3)):
                found.append(_Repeated(side, axis, copies))
    return max(found, key=lambda each: each.copies.own != 1, default=None)  # beside blocks, whole copies broadcast


def _with_axes(proposal: Proposal, value: Value, axis: int, count: int, sizes: Shape, locate: Locator) -> Value:
    """Put these sizes in the place of `count` batch axes, from the one on that `axis` counts from the end."""
    own, node = shape_of(value), value.producer
    before, after = own[:axis], own[axis + count :]
    shape = (*before, *sizes, *after)
    if node in proposal.nodes and extra_ones(shape, own):
        # Runtimes fuse a Transpose and a scale into the MatMul only if they come last. So the new axis comes first.
        if node.kind == "Transpose" and list(perm_of(node)[:-2]) == list(range(len(own) - 2)):
            data, last = _with_axes(proposal, operand(node), axis, count, sizes, locate), len(shape) - 1
            return transposed(
                proposal, data, [*range(last - 1), *(each + last + 1 - len(own) for each in perm_of(node)[-2:])]
            )
        if node.kind in ("Mul", "Div") and operand(node, 1).fact.shape in ((), (1,)):
            return proposal.copy(
                node, _with_axes(proposal, operand(node), axis, count, sizes, locate), operand(node, 1)
            )
    if direct := reshaped(proposal, value, shape):
        return direct
    if not static_shape(sizes):
        return in_shape(proposal, value, shape, lambda size: locate(size) or Places(value).get(size))
    # With axes of size 1 to keep the rank, each dynamic size stays in its place, from where a Reshape copies it.
    width = max(count, len(sizes))
    for middle in (own[axis : axis + count], sizes):
        value = in_shape(proposal, value, (*before, *(1,) * (width - len(middle)), *middle, *after))
    return in_shape(proposal, value, shape)
