"""A run of Reshapes and Transposes as the one permutation of elements that it is.

The source's positions are counted by *factors*, as a number is by its digits. A Reshape only groups them into other
axes, and a Transpose puts them into another order. Factors that stay neighbours are merged into one.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from folding.analysis.arguments import operand, perm_of, shape_of
from folding.errors import Reason, matched, require
from folding.graph.ir import Node
from folding.ops.traits import RESHAPES, VIEWS
from folding.shapes.calculus import exact_quotient
from folding.shapes.dims import Dim, Shape, product

BLOCK_MOVES = ("DepthToSpace", "SpaceToDepth")
PERMUTING = (*sorted(VIEWS), *BLOCK_MOVES)


class Factor(NamedTuple):
    place: tuple[int, ...]  # in the source; sorting by it gives the order there
    size: Dim


Factors = list[Factor]  # from the outermost to the innermost


def unmoved(shape: Shape) -> Factors:
    return merged([Factor((), product(shape))])


def sizes_of_factors(factors: Iterable[Factor]) -> Shape:
    return tuple(factor.size for factor in factors)


def merged(order: Factors) -> Factors:
    """Drop the factors of size 1, and join those that follow each other in the source too."""
    kept = [factor for factor in order if factor.size != 1]
    numbers = {place: number for number, place in enumerate(sorted(factor.place for factor in kept))}
    joined: Factors = []
    for i, factor in enumerate(kept):
        if i and numbers[factor.place] == numbers[kept[i - 1].place] + 1:
            joined[-1] = Factor(joined[-1].place, joined[-1].size * factor.size)
        else:
            joined.append(factor)
    return joined


def by_axis(order: Factors, shape: Shape) -> list[Factors]:
    """Give the factors of each axis of this shape. One that two axes share is parted."""
    pending, axes = order[::-1], list[Factors]()
    for size in shape:
        axes.append([])
        while size != 1:
            require(pending, Reason.SHAPE_MISMATCH, "it is not known how its axes divide")
            factor = pending.pop()
            if (rest := exact_quotient(size, factor.size)) is None:
                inner = exact_quotient(factor.size, size)
                require(inner is not None, Reason.SHAPE_MISMATCH, "it is not known how its axes divide")
                pending.append(Factor((*factor.place, 1), matched(inner)))
                factor, rest = Factor((*factor.place, 0), size), 1
            axes[-1].append(factor)
            size = rest
    require(not pending, Reason.SHAPE_MISMATCH, "it is not known how its axes divide")
    return axes


def permuted(order: Factors, shape: Shape, perm: Sequence[int]) -> Factors:
    """Give the order after a Transpose of the elements, seen in this shape."""
    axes = by_axis(order, shape)
    return merged([factor for axis in perm for factor in axes[axis]])


def block_move(kind: str, mode: str, shape: Shape, block: int) -> tuple[Shape, Sequence[int]]:
    """Spell one of `BLOCK_MOVES` as a shape and its Transpose. The mode CRD of SpaceToDepth is a pixel unshuffle."""
    require(len(shape) == 4 and block > 0, Reason.RANK_MISMATCH, "it needs four axes")
    batch, channels, height, width = shape
    if kind == "SpaceToDepth":
        rows, columns = (matched(exact_quotient(size, block)) for size in (height, width))
        perm = (0, 1, 3, 5, 2, 4) if mode == "CRD" else (0, 3, 5, 1, 2, 4)
        return (batch, channels, rows, block, columns, block), perm
    channels = matched(exact_quotient(channels, block * block))
    if mode == "CRD":
        return (batch, channels, block, block, height, width), (0, 1, 4, 2, 5, 3)
    return (batch, block, block, channels, height, width), (0, 3, 4, 1, 5, 2)


def order_after(nodes: Sequence[Node]) -> Factors:
    """Give the order of the first node's input after a run of `PERMUTING` nodes."""
    order = unmoved(shape_of(operand(nodes[0])))
    for node in nodes:
        shape, get = shape_of(operand(node)), node.operation.attributes.get
        if node.kind in BLOCK_MOVES:
            order = permuted(order, *block_move(node.kind, get("mode", "DCR"), shape, get("blocksize", 0)))
        elif node.kind not in RESHAPES:
            order = permuted(order, shape, perm_of(node))
    return order


def as_transpose(order: Factors) -> tuple[Shape, list[int]]:
    """Give the shape in which a Transpose of the source makes this order, and its permutation."""
    source = sorted(order, key=lambda factor: factor.place)
    return sizes_of_factors(source), list(map(source.index, order))
