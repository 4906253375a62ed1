"""Emit the nodes that put elements into another order."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, pairwise, permutations

from folding.analysis.arguments import shape_of
from folding.analysis.permutations import (
    Factor,
    Factors,
    as_transpose,
    block_move,
    by_axis,
    merged,
    permuted,
    sizes_of_factors,
    unmoved,
)
from folding.errors import NotChanged, Reason, require
from folding.graph.ir import Value
from folding.shapes.calculus import exact_quotient
from folding.shapes.dims import Shape, low, nominal, product
from passes.engine.builder import in_shape, transposed
from passes.engine.proposal import Proposal
from passes.engine.sizes import Locator

_MOST_FACTORS = 12  # of a permutation for which several steps are searched


def block_of(kind: str, mode: str, source: Shape, order: Factors, shape: Shape) -> int | None:
    """Give the block size with which this block move puts a source into this order and shape, if there is one."""
    if len(source) != 4 or len(shape) != 4:
        return None
    deep, wide = (source, shape) if kind == "DepthToSpace" else (shape, source)
    block = exact_quotient(wide[3], deep[3])
    if not isinstance(block, int) or block < 2 or not all(low(size) > 0 for size in source[1:]):
        return None
    if (deep[0], deep[1], deep[2] * block) != (wide[0], wide[1] * block * block, wide[2]):
        return None
    own = permuted(unmoved(source), *block_move(kind, mode, source, block))
    return block if as_transpose(own) == as_transpose(order) else None


def rearranged(proposal: Proposal, data: Value, order: Factors, shape: Shape) -> Value:
    """Give the data in this order and shape: by one node if that can be had, or else with the fewest Reshapes."""
    source = shape_of(data)
    for kind, mode in (("SpaceToDepth", "DCR"), ("DepthToSpace", "DCR"), ("DepthToSpace", "CRD")):
        with suppress(NotChanged):
            if block := block_of(kind, mode, source, order, shape):
                return proposal.emit(kind, data, blocksize=block, **({"mode": mode} if mode == "CRD" else {}))
    if len(order) < 2:
        return in_shape(proposal, data, shape)
    with suppress(NotChanged):  # the result's axes may be whole axes of the source
        sizes, perm = _whole_axes(order, shape)
        is_source = len(source) == len(shape) and sizes == tuple(size for size in source if size != 1)
        before = source if is_source else _filled(shape, sizes)
        return transposed(proposal, in_shape(proposal, data, before), _with_ones(before, perm, shape))
    with suppress(NotChanged):  # or the source's axes may stay whole in the result
        sizes, back = _whole_axes(_inverse(order), source)
        perm = _with_ones(source, [back.index(axis) for axis in range(len(back))], _filled(source, sizes))
        return in_shape(proposal, transposed(proposal, data, perm), shape)
    sizes, perm = as_transpose(order)
    return in_shape(proposal, transposed(proposal, in_shape(proposal, data, sizes), perm), shape)


def _inverse(order: Factors) -> Factors:
    """List the factors in the order of the source, each with its place in the result."""
    return [Factor((i,), order[i].size) for i in sorted(range(len(order)), key=lambda i: order[i].place)]


def _whole_axes(order: Factors, shape: Shape) -> tuple[Shape, list[int]]:
    """Give the Transpose whose result has the axes of this shape, apart from those of size 1."""
    axes = list(filter(None, by_axis(order, shape)))
    require(all(len(axis) == 1 for axis in axes), Reason.SHAPE_MISMATCH, "an axis has several factors")
    return as_transpose([factor for [factor] in axes])


def _filled(like: Shape, sizes: Shape) -> Shape:
    """Put these sizes in the places where a shape does not have 1."""
    rest = iter(sizes)
    return tuple(1 if size == 1 else next(rest) for size in like)


def _with_ones(before: Shape, perm: Sequence[int], after: Shape) -> list[int]:
    """Extend a permutation of the axes that are not of size 1 to all axes of these two shapes."""
    others = [axis for axis, size in enumerate(before) if size != 1]
    ones, moved = (axis for axis, size in enumerate(before) if size == 1), (others[axis] for axis in perm)
    return [next(ones if size == 1 else moved) for size in after]


def in_order_within(proposal: Proposal, data: Value, order: Factors, most: int, locate: Locator) -> Value:
    """Put the data's elements into this order, in any shape, by Transposes of at most so many axes."""
    left = _inverse(order)
    if len(left) > most:
        require(most > 2 and len(left) <= _MOST_FACTORS, Reason.NO_LOWERING, "it moves too many axes")
    while len(left) > 1:
        if len(left) <= most:
            (sizes, perm), left = as_transpose(_inverse(left)), []
        else:
            sizes, perm, left = min(_steps(left, min(most, 4)), key=_merit)
        data = transposed(proposal, in_shape(proposal, data, sizes, locate), perm)
    return data


def _steps(factors: Factors, count: int) -> Iterator[tuple[Shape, list[int], Factors]]:
    """Yield each Transpose of so many blocks of factors, with what is left to do after it. One always joins two."""
    for cuts in combinations(range(1, len(factors)), count - 1):
        blocks = [factors[start:end] for start, end in pairwise((0, *cuts, len(factors)))]
        sizes = tuple(product(sizes_of_factors(block)) for block in blocks)
        for perm in permutations(range(count)):
            yield sizes, list(perm), merged([factor for axis in perm for factor in blocks[axis]])


def _merit(step: tuple[Shape, list[int], Factors]) -> tuple[int, int]:
    """Rank a step by how few factors it leaves, and then by how long the rows are that it copies whole."""
    sizes, perm, left = step
    return len(left), -nominal(sizes[-1]) if perm[-1] == len(perm) - 1 else 0
