"""A MatMul whose one side repeats along a batch axis, as the keys of grouped-query attention do.

q[n, 8, L, 64] @ k[n, 2 x 4 copies, 64, T]   ->   q[n, 2, 4 * L, 64] @ k[n, 2, 64, T]      the rows are *regrouped*
q[n * 4, L, 64] @ t[n copies x 4, 64, T]     ->   q[n, 4, L, 64] @ t[1, 4, 64, T]          the product broadcasts
"""

from folding.analysis.arguments import operand, result, shape_of
from folding.analysis.cost import NODE, PACKED
from folding.analysis.repeats import one_copy
from folding.analysis.work import elements_of
from folding.errors import Reason, matched, require
from folding.graph.ir import Node, Value
from folding.shapes.dims import Shape, nominal
from passes.engine.builder import in_shape, stretched
from passes.engine.price import Policy
from passes.engine.pricing import NEW_SHAPES
from passes.engine.proposal import Proposal
from passes.engine.sizes import Locator, Places
from passes.repeats.planning import Plan, Role

_REGROUPING = 2 * NODE + NEW_SHAPES


def grouped_product(
    proposal: Proposal, node: Node, plan: Plan, inputs: list[Value | None], locate: Locator
) -> Value | None:
    """Emit the product with its other side in groups, or give None if it is as well off just broadcasting.

    A runtime packs the right operand once for each matrix of the product. Regrouped rows make fewer and larger ones.
    """
    a, b = map(matched, inputs)
    rank, shape = len(shape_of(result(node))), one_copy(shape_of(result(node)), plan.known.repeat)
    vanishing = [
        (side, own - len(shape_of(operand(node, side))), copies)
        for side, taken in plan.takes.items()
        for own, copies in taken.items()
        if min(len(shape_of(a)), len(shape_of(b))) > 2
        and own + rank - len(shape_of(operand(node, side))) not in plan.known.repeat
        and (copies.own != 1 or (side == 1 and own == len(shape_of(b)) - 3))
    ]
    if not vanishing:
        require(plan.role is Role.COPY, Reason.RANK_MISMATCH, "an operand has no batch axis")
        return None
    side, axis, copies = max(vanishing, key=lambda each: each[2].own != 1)  # beside blocks, whole copies broadcast

    count = copies.outer * copies.inner
    if plan.role is Role.GROUPS or isinstance(count, int):
        proposal.policy = Policy.LONG_CACHE
    if plan.role is Role.GROUPS:
        # The other side may have been left to broadcast.
        own = list(shape_of(a if side else b))
        own[axis] = copies.outer * copies.own * copies.inner
        a, b = (
            (stretched(proposal, a, tuple(own), locate), b) if side else (a, stretched(proposal, b, tuple(own), locate))
        )

    def reshaped(value: Value, sizes: Shape, count: int = 1) -> Value:
        """Put these sizes in the place of `count` axes, from the one that repeats on."""
        own = shape_of(value)
        return in_shape(proposal, value, (*own[:axis], *sizes, *own[axis + count :]), locate)

    if side == 1 and axis == -3 and (copies.own == 1 or copies.outer == 1):
        saved = PACKED * elements_of(b.fact) * (nominal(count) - 1)
        if plan.role is Role.COPY and (saved <= _REGROUPING or b.fact.constant or shape_of(a)[-3] != count):
            return None
        product = proposal.copy(node, reshaped(a, (copies.own, count * shape_of(a)[-2]), 2), b)
    else:
        kept = [size != 1 for size in copies]
        parts = tuple(size for size, is_kept in zip(copies, kept) if is_kept)
        ones = tuple(size for size, is_kept in zip((1, copies.own, 1), kept) if is_kept)
        product = proposal.copy(node, reshaped(a, parts if side else ones), reshaped(b, ones if side else parts))
    return in_shape(proposal, product, shape, lambda size: locate(size) or Places(product).get(size))
