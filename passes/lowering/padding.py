"""Pad as Slices and a Concat for each axis."""

from folding.analysis.arguments import list_of
from folding.dtypes import INT64, INT64_MAX
from folding.errors import Reason, require, required
from folding.graph.ir import Node
from folding.kernels.padding import margins
from folding.shapes.dims import low
from passes.lowering.terms import Term, formula


@formula("Pad")
def pad_as_concat(
    x: Term, _: Term | None = None, fill: Term | None = None, *__: Term | None, node: Node, mode: str
) -> Term:
    """Pad(x, constant widths) -> Concat(a fill or a Slice of x, x, another), along each axis"""
    widths = margins(required(list_of(node, 1, "pads")), list_of(node, 3, "axes"), len(x.shape))
    fill = fill.reshaped([]) if fill else x.like(node.operation.attributes.get("value", 0))
    for axis, (before, after) in enumerate(widths):
        if min(before, after) < 0:
            is_inside = max(before, after) <= 0 or (
                isinstance(size := x.shape[axis], int) and size > -min(before, after)
            )
            require(is_inside, Reason.DYNAMIC_AXIS, "it crops one end of an axis, perhaps beyond the other")
            x = x.cut(axis, max(-before, 0), after if after < 0 else INT64_MAX)
    for axis, (before, after) in enumerate(widths):
        if max(before, after) > 0:
            x = _padded(x, axis, max(before, 0), max(after, 0), mode, fill)
    return x


def _padded(x: Term, axis: int, before: int, after: int, mode: str, fill: Term) -> Term:
    if mode == "wrap" or (mode == "reflect" and max(before, after) >= low(x.shape[axis])):
        size = x.size(axis)
        period = size if mode == "wrap" else size.like(1).where(size > 1, size * 2 - 2)
        places = (size + before + after).counted() - before
        with x.proposal.at(max(x.opset, 10)):
            places = places.apply("Mod", period)
        return x.at(places if mode == "wrap" else (period - places).where(places < size, places), axis)
    if mode == "reflect":
        ends = [x.cut(axis, before, 0, -1) if before else None, x.cut(axis, -2, -2 - after, -1) if after else None]
    elif mode == "edge":
        ends = [_copies(x.cut(axis, 0, 1), axis, before), _copies(x.cut(axis, -1), axis, after)]
    else:
        require(mode == "constant", Reason.BAD_ATTRIBUTE, 'there is no mode "{}"', mode)
        sizes = x.apply("Shape")
        others = sizes * sizes.constant([other != axis for other in range(len(x.shape))], INT64)
        own = sizes.constant([other == axis for other in range(len(x.shape))], INT64)
        ends = [fill.apply("Expand", others + own * count) if count else None for count in (before, after)]
    first, *rest = filter(None, (ends[0], x, ends[1]))
    return first.joined(*rest, axis=axis)


def _copies(edge: Term, axis: int, count: int) -> Term | None:
    counts = [count if other == axis else 1 for other in range(len(edge.shape))]
    return edge.apply("Expand", edge.constant(counts, INT64)) if count else None
