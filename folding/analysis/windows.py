"""The part of its input that a Slice, Split or Gather takes, which the code calls a *window*.

`windows_of` decodes all three into constant cuts or lists of positions. `spans_of` gives a Slice's window as positions
counted from the front, which may be symbolic.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

from folding.analysis.arguments import axis_of, list_of, operand, optional, result, shape_of
from folding.errors import Reason, matched, require, required
from folding.graph.ir import Node, Value
from folding.kernels.slicing import Cut, check_step, slice_arguments
from folding.shapes.calculus import at_most
from folding.shapes.dims import Dim, Shape
from folding.shapes.facts import static_shape
from folding.shapes.indexing import position


class Span(NamedTuple):
    start: Dim
    length: Dim
    step: int = 1

    def within(self, outer: "Span") -> "Span":
        """Give the positions on the axis that this span picks from those of `outer`."""
        step = 1 if self.length == 1 else self.step * outer.step
        return Span(outer.start + self.start * outer.step, self.length, step)

    def covers(self, size: Dim) -> bool:
        """Tell whether the span takes a whole axis of this size in order, given that it fits the axis."""
        return self.step > 0 and same(self.length, size)


Spans = tuple[Span, ...]  # one for each axis


def same(a: Dim, b: Dim) -> bool:
    return a == b or (at_most(a, b) and at_most(b, a))


def whole(shape: Shape) -> Spans:
    return tuple(Span(0, size) for size in shape)


def lengths(spans: Spans) -> Shape:
    return tuple(span.length for span in spans)


Taken = dict[int, Cut | list[int]]  # by axis; one that is not in it is taken whole


def windows_of(node: Node) -> dict[Value, Taken]:
    """Give what each result of a Slice, Split or Gather takes. Refuse unless that is constant."""
    if node.kind == "Slice":
        return {result(node): dict(cuts_of(node))}
    axis = axis_of(node)
    if node.kind == "Gather":
        indices = operand(node, 1)
        require(len(shape_of(indices)) <= 1, Reason.RANK_MISMATCH, "the indices are no list")
        return {result(node): {axis: required(indices.fact.integers())}}
    parts = [matched(value) for value in node.outputs]
    edges = accumulate(required(static_shape(tuple(shape_of(part)[axis] for part in parts))), initial=0)
    return {part: {axis: Cut(start, end)} for part, (start, end) in zip(parts, pairwise(edges))}


def bounds_of(node: Node) -> dict[int, tuple[Dim, Dim, int]]:
    """Give the start, end and step of a Slice on each axis that it lists. Starts and ends may be symbolic."""

    def bounds(place: int, name: str) -> Shape:
        value = optional(node, place)
        return value.fact.symbols if value and value.fact.symbols else tuple(required(list_of(node, place, name)))

    rank, axes, steps = len(shape_of(operand(node))), list_of(node, 3, "axes"), list_of(node, 4, "steps")
    listed = slice_arguments(rank, bounds(1, "starts"), bounds(2, "ends"), axes, steps)
    checked = {}
    for axis, (start, end, step) in listed.items():
        assert isinstance(step, int)
        check_step(end, step, axis)
        checked[axis] = start, end, step
    return checked


def cuts_of(node: Node) -> dict[int, Cut]:
    """Give the cuts of a Slice whose bounds are constant, on the axes that it does not take whole."""
    before, after = shape_of(operand(node)), shape_of(result(node))
    listed = {axis: Cut(*required(static_shape(bounds))) for axis, bounds in bounds_of(node).items()}
    return {axis: cut for axis, cut in listed.items() if cut.step < 0 or before[axis] != after[axis]}


def spans_of(node: Node) -> Spans:
    """Give the positions that a Slice takes on every axis."""
    before, after = shape_of(operand(node)), shape_of(result(node))
    spans = list(whole(before))
    for axis, (start, _, step) in bounds_of(node).items():
        first = position(start, before[axis], margin=int(step < 0))
        spans[axis] = Span(matched(first), after[axis], 1 if after[axis] == 1 else step)
    return tuple(spans)
