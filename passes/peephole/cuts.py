"""Take a slice of the result of a Slice or a Concat directly from that node's inputs."""

from bisect import bisect_left
from itertools import accumulate

from folding import limits
from folding.analysis.arguments import operand, result, shape_of
from folding.analysis.windows import cuts_of
from folding.dtypes import INT64_MAX
from folding.errors import matched
from folding.graph.ir import Node, Value
from folding.kernels.checks import checked_axis
from folding.kernels.slicing import Cut
from folding.shapes.calculus import at_most
from folding.shapes.dims import Dim, low, nominal
from folding.shapes.indexing import position, with_size
from passes.engine.builder import sliced
from passes.engine.proposal import Proposal


def cut_from_slice(proposal: Proposal, value: Value, outer: dict[int, Cut]) -> Value | None:
    """Emit cuts of a Slice's result as one Slice of its input, or give None."""
    inner = proposal.sole_source(value, "Slice")
    if inner is None:
        return None
    data, cuts = operand(inner), cuts_of(inner)
    for axis, cut in outer.items():
        both = _composed(cuts[axis], cut, shape_of(data)[axis]) if axis in cuts else cut
        if both is None:
            return None
        cuts[axis] = both
    return sliced(proposal, data, cuts)


def _composed(first: Cut, second: Cut, size: Dim) -> Cut | None:
    """Give the one cut that equals two cuts in turn on an axis of this size, or None."""
    if min(first.step, second.step) < 1 or max(first.step, second.step) > limits.AXIS_SIZE:
        return None
    if isinstance(size, int):
        taken = range(size)[slice(*first)][slice(*second)]
        return Cut(taken[0], taken[-1] + 1, taken.step) if taken else Cut(0, 0, 1)
    if first.step != 1 or min(first.start, second.start) < 0:
        return None
    # On an axis of unknown size, ends can be combined only if both count from the same side.
    start = min(first.start + second.start, INT64_MAX)
    if second.end >= limits.AXIS_SIZE:
        return Cut(start, first.end, second.step)
    if min(first.end, second.end) >= 0:
        return Cut(start, min(first.end, first.start + second.end), second.step)
    if second.end < 0 and (first.end < 0 or first.end >= limits.AXIS_SIZE):
        return Cut(start, max(min(first.end, 0) + second.end, -INT64_MAX), second.step)
    return None


def cut_from_concat(proposal: Proposal, value: Value, outer: dict[int, Cut]) -> Value | None:
    """Emit cuts of a Concat's result as a Slice of one input or a Concat of several whole ones, or give None."""
    inner = proposal.source(value, "Concat")
    if inner is None:
        return None
    cuts, parts = dict(outer), inner.inputs
    axis = checked_axis(inner.operation.attributes["axis"], len(shape_of(value)))
    if axis not in cuts or cuts[axis].step < 1:
        return None
    edges, step = matched(proposal.run.round.once(_edges, inner, axis)), cuts[axis].step
    start, end = ends_of(cuts.pop(axis), edges[-1])
    nearest = max(bisect_left(edges, nominal(start), key=nominal) - 1, 0)  # what holds at every size holds at that one
    for i in range(nearest, len(parts)):
        left, right = edges[i : i + 2]
        if at_most(end + 1, left):
            break
        if at_most(left, start) and at_most(start, end) and at_most(end, right):
            first, last = start - left, INT64_MAX if end == right else end - left
            if isinstance(first, int) and isinstance(last, int):
                whole = (first, last, step) == (0, INT64_MAX, 1)
                return sliced(proposal, operand(inner, i), cuts if whole else cuts | {axis: Cut(first, last, step)})
    if not cuts and step == 1 and start in edges and end in edges and edges.index(end) > edges.index(start) + 1:
        return proposal.emit("Concat", *parts[edges.index(start) : edges.index(end)], axis=axis)
    return None


def _edges(concat: Node, axis: int) -> list[Dim] | None:
    """List where each input of a Concat starts on its axis, and where the last one ends."""
    shapes = [shape_of(matched(part)) for part in concat.inputs]
    others = {with_size(shape, axis, 1) for shape in (*shapes, shape_of(result(concat)))}
    if len(others) > 1 and not all(low(size) > 0 for shape in shapes for size in shape):
        return None  # onnxruntime lets an empty part have any shape
    return [0, *accumulate(shape[axis] for shape in shapes)]


def ends_of(cut: Cut, size: Dim) -> tuple[Dim, Dim]:
    return matched(position(cut.start, size)), matched(position(cut.end, size))
