"""Along which axes a value only repeats a smaller tensor, and how a Reshape changes those axes."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from folding.analysis.arguments import axis_of, constant_of, operand, optional, result, shape_of
from folding.analysis.axis_maps import axis_map
from folding.errors import Reason, matched, require, required
from folding.graph.ir import Node
from folding.kernels.checks import checked_axes
from folding.shapes.calculus import exact_quotient
from folding.shapes.dims import Dim, Shape, product

SOURCES = ("Expand", "Tile", "ConstantOfShape", "Resize", "Upsample", "Gather")

# How a Resize finds the nearest element, for the ways in which position i reads i // factor.
_REPEATING = {("asymmetric", "floor")} | {
    (transformation, f"round_prefer_{side}")
    for transformation in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
    for side in ("floor", "ceil")
}


class Copies(NamedTuple):
    """An axis of `outer * own * inner` positions, of which only `own` differ: `a a b b a a b b` is (2, 2, 2)."""

    outer: Dim
    own: Dim = 1
    inner: Dim = 1

    def normal(self) -> "Copies":
        return Copies(self.outer * self.inner) if self.own == 1 else self


Repeat = dict[int, Copies]  # by axis


def one_copy(shape: Shape, repeat: Repeat) -> Shape:
    """Give the shape of the smaller value."""
    return tuple(repeat[axis].own if axis in repeat else size for axis, size in enumerate(shape))


def made_by(node: Node) -> Repeat:
    """Give the copies that one of `SOURCES` makes of its first input."""
    after = shape_of(result(node))
    before = () if node.kind == "ConstantOfShape" else shape_of(operand(node))
    if node.kind in ("Expand", "ConstantOfShape"):
        padded = (1,) * (len(after) - len(before)) + before
        return {axis: Copies(size) for axis, size in enumerate(after) if padded[axis] == 1 and size != 1}
    require(len(before) == len(after), Reason.RANK_MISMATCH, "it changes the rank")
    counts = {axis: matched(exact_quotient(a, b)) for axis, (a, b) in enumerate(zip(after, before)) if a != b}
    if node.kind == "Tile":
        return {axis: Copies(count, before[axis]).normal() for axis, count in counts.items()}
    is_repeat = _interleaves(node, counts) if node.kind == "Gather" else _enlarges(node, counts)
    return {axis: Copies(1, before[axis], count).normal() for axis, count in counts.items() if is_repeat}


def _interleaves(node: Node, counts: dict[int, Dim]) -> bool:
    """Tell whether the indices of a Gather are like 0, 0, 1, 1, 2, 2."""
    count = counts.get(axis_of(node))
    if not (isinstance(count, int) and count > 1 and (indices := operand(node, 1).fact.integers())):
        return False
    return indices == [i // count for i in range(len(indices))]


def _enlarges(node: Node, counts: dict[int, Dim]) -> bool:
    """Tell whether a Resize takes the nearest element, and has these whole factors."""
    get, rank = node.operation.attributes.get, len(shape_of(result(node)))
    way = get("coordinate_transformation_mode", "asymmetric"), get("nearest_mode", "floor")
    if get("mode") != "nearest" or way not in _REPEATING or not axis_map(node):
        return False
    if not all(isinstance(count, int) and count > 1 for count in counts.values()):
        return False
    if (sizes := optional(node, 3)) and sizes.fact.shape != (0,):
        return True
    given = optional(node, 2 if node.operation.version >= 11 else 1)
    scales = required(constant_of(given)).array().ravel() if given else np.array(get("scales"))
    return list(map(float, scales)) == [counts.get(axis, 1) for axis in checked_axes(get("axes") or range(rank), rank)]


def reshaped_repeat(repeat: Repeat, before: Shape, after: Shape) -> Repeat | None:
    """Give the repeat of a value in another shape, or None if its copies may not lie along whole axes there."""
    factors: list[tuple[bool, Dim]] = []  # of all positions, from the outermost on: whether it repeats, and its size
    for axis, size in enumerate(before):
        factors += zip((True, False, True), repeat.get(axis, Copies(1, size)))
    pending, found = _joined(factors)[::-1], {}
    for axis, size in enumerate(after):
        taken = []
        while size != 1:
            if not pending:
                return None
            repeats, factor = pending.pop()
            if (rest := exact_quotient(size, factor)) is not None:
                size = rest
            elif (rest := exact_quotient(factor, size)) is not None:
                pending.append((repeats, rest))
                factor, size = size, 1
            else:
                return None
            taken.append((repeats, factor))
        if sum(not repeats for repeats, _ in taken) > 1:
            return None
        if any(repeats for repeats, _ in taken):
            found[axis] = Copies(*([] if taken[0][0] else [1]), *(factor for _, factor in taken))
    return None if pending else found


def _joined(factors: list[tuple[bool, Dim]]) -> list[tuple[bool, Dim]]:
    runs = groupby((factor for factor in factors if factor[1] != 1), key=lambda factor: factor[0])
    return [(repeats, product(tuple(size for _, size in run))) for repeats, run in runs]
