"""Evenly spaced positions on an axis whose size may be dynamic, and how the axes of a view lie in its source."""

from typing import NamedTuple

from folding.descriptions.arguments import RESHAPES, list_of, operand, optional, perm_of, result, shape_of
from folding.errors import Reason, require, required
from folding.graph.ir import Node
from folding.kernels.slicing import check_step, slice_arguments
from folding.shapes.calculus import at_most
from folding.shapes.dims import Dim, Shape
from folding.shapes.indexing import position

VIEWS = ("Transpose", *RESHAPES)

Axes = tuple[int | None, ...]  # for each axis of a view, that of its source; None for a new one of size 1


class Span(NamedTuple):
    start: Dim
    length: Dim
    step: int = 1

    def within(self, outer: "Span") -> "Span":
        """Where these positions of `outer` lie on its axis."""
        step = 1 if self.length == 1 else self.step * outer.step
        return Span(outer.start + self.start * outer.step, self.length, step)

    def covers(self, size: Dim) -> bool:
        """Given that it fits an axis of this size."""
        return self.step > 0 and same(self.length, size)


Spans = tuple[Span, ...]  # one for each axis


def same(a: Dim, b: Dim) -> bool:
    return a == b or (at_most(a, b) and at_most(b, a))


def whole(shape: Shape) -> Spans:
    return tuple(Span(0, size) for size in shape)


def lengths(spans: Spans) -> Shape:
    return tuple(span.length for span in spans)


def spans_of(node: Node) -> Spans:
    """What a Slice takes. Its bounds may be symbolic."""
    before, after = shape_of(operand(node)), shape_of(result(node))
    starts, ends = _bounds(node, 1, "starts"), _bounds(node, 2, "ends")
    cuts = slice_arguments(len(before), starts, ends, list_of(node, 3, "axes"), list_of(node, 4, "steps"))
    spans = list(whole(before))
    for axis, (start, end, step) in cuts.items():
        assert isinstance(step, int)
        check_step(end, step, axis)
        first = position(start, before[axis], margin=int(step < 0))
        spans[axis] = Span(required(first), after[axis], 1 if after[axis] == 1 else step)
    return tuple(spans)


def _bounds(node: Node, place: int, name: str) -> Shape:
    value = optional(node, place)
    return value.fact.symbols if value and value.fact.symbols else tuple(required(list_of(node, place, name)))


def axes_of(node: Node) -> Axes:
    """For a Transpose, or a reshape that only adds and drops axes of size 1."""
    if node.kind == "Transpose":
        return tuple(perm_of(node))
    before, after = shape_of(operand(node)), shape_of(result(node))
    kept = [axis for axis, size in enumerate(before) if size != 1]
    keeps_axes = [before[axis] for axis in kept] == [size for size in after if size != 1]
    require(keeps_axes, Reason.SHAPE_MISMATCH, "it merges or parts axes")
    return tuple(None if size == 1 else kept.pop(0) for size in after)


def composed(outer: Axes, inner: Axes) -> Axes:
    """Of a view of a view."""
    return tuple(None if axis is None else inner[axis] for axis in outer)


def inverted(axes: Axes, rank: int) -> Axes:
    """The source, of this rank, as a view of the view."""
    return tuple(axes.index(axis) if axis in axes else None for axis in range(rank))
