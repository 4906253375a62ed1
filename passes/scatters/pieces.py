"""A tensor as pieces of other tensors. Windows of it are read and written without moving any data.

A *layout* is a tree whose leaves are pieces and whose other nodes are joins. Where the order of two bounds depends on
the size of a dynamic axis, these functions raise `Declined`.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from folding.analysis.views import Axes, view_of_view
from folding.analysis.windows import Span, Spans, same, whole
from folding.errors import Declined, Reason
from folding.graph.ir import Value
from folding.shapes.calculus import at_most, ceil_div, minimum
from folding.shapes.dims import Dim, Shape, nominal
from folding.shapes.indexing import with_size


class Piece(NamedTuple):
    """A view of a window of a value."""

    value: Value
    sizes: Shape  # of the value; a scatter's indices may say more of its updates' shape than their own fact does
    spans: Spans  # the window, by axis of the value
    axes: Axes  # for each axis of the piece, the axis of the value, or None for a new one of size 1
    shape: Shape
    pieces: int = 1


class Join(NamedTuple):
    """Parts that follow each other on one axis, or that take turns on it."""

    axis: int
    parts: tuple[tuple[Dim, Layout], ...]  # each with its first position
    shape: Shape
    pieces: int  # how many it holds, at any depth
    interleaved: bool = False  # if set, position i of the axis lies in part i % len(parts)


Layout = Piece | Join


def piece_of(value: Value, shape: Shape) -> Piece:
    return Piece(value, shape, whole(shape), tuple(range(len(shape))), shape)


def pieces_in(layout: Layout) -> Iterator[Piece]:
    if isinstance(layout, Piece):
        yield layout
    else:
        for _, part in layout.parts:
            yield from pieces_in(part)


def viewed(layout: Layout, axes: Axes) -> Layout:
    """Give the layout with its axes rearranged: axis i is the old `axes[i]`, or a new one of size 1 for None."""
    if axes == tuple(range(len(layout.shape))):
        return layout
    shape = tuple(1 if axis is None else layout.shape[axis] for axis in axes)
    if isinstance(layout, Piece):
        return layout._replace(axes=view_of_view(axes, layout.axes), shape=shape)
    _ordered(layout.axis in axes)
    parts = tuple((start, viewed(part, axes)) for start, part in layout.parts)
    return layout._replace(axis=axes.index(layout.axis), parts=parts, shape=shape)


def read(layout: Layout, spans: Spans) -> Layout:
    """Give the layout of a window. The window must not be empty, and its steps must be positive."""
    joined = layout.axis if isinstance(layout, Join) else None  # first, so that the other cuts pass over fewer parts
    for axis in sorted(range(len(spans)), key=lambda axis: axis != joined):
        layout = _cut(layout, axis, spans[axis])
    return layout


def written(layout: Layout, spans: Spans, patch: Layout) -> Layout:
    """Give the layout with a window replaced by the patch. The window must be one that `read` takes."""
    partial = [axis for axis, span in enumerate(spans) if not span.covers(layout.shape[axis])]
    if not partial:
        return patch
    if isinstance(layout, Join) and layout.axis in partial:
        axis = layout.axis
    else:  # what is joined further in is copied once more, so that should be little
        axis = min(partial, key=lambda axis: nominal(spans[axis].length) / max(nominal(layout.shape[axis]), 1))
    span = spans[axis]
    if span.step > 1:
        return _written_in_steps(layout, axis, spans, patch)
    if len(partial) > 1:
        patch = written(_cut(layout, axis, span), _with_span(spans, axis, Span(0, span.length)), patch)
    return _replaced(layout, axis, span, patch)


def _written_in_steps(layout: Layout, axis: int, spans: Spans, patch: Layout) -> Layout:
    """Write the patch into a window whose step on this axis is above 1, as in `x[1::2] = v`.

    A region of `step * length` positions around the window is dealt out into `step` parts, here `x[0::2]` and
    `x[1::2]`. The patch is written into the part that holds the window, and an interleaved join of the parts replaces
    the region.
    """
    start, length, step = spans[axis]
    first = minimum(start - (start % step if isinstance(start, int) else 0), layout.shape[axis] - step * length)
    if isinstance(length, int) and (length < step or length == 2 or not at_most(0, first)):
        # Write a few positions one by one. Write the last by itself if the region would not fit the axis with it.
        counts = [1] * length if length < step else [length - 1, 1]
        done = 0
        for count in counts:
            own = Span(done, count)
            layout = written(layout, _with_span(spans, axis, own.within(spans[axis])), _cut(patch, axis, own))
            done += count
        return layout
    turn = start - first  # the index of the part that holds the window
    _ordered(at_most(0, first) and isinstance(turn, int))
    assert isinstance(turn, int)
    region = Span(first, step * length)
    before = _cut(layout, axis, region)
    turns = [_cut(before, axis, Span(each, length, step)) for each in range(step)]
    turns[turn] = written(turns[turn], _with_span(spans, axis, Span(0, length)), patch)
    woven = Join(axis, tuple(enumerate(turns)), before.shape, sum(part.pieces for part in turns), interleaved=True)
    return _replaced(layout, axis, region, woven)


def _with_span(spans: Spans, axis: int, span: Span) -> Spans:
    return (*spans[:axis], span, *spans[axis + 1 :])


def _ordered(condition: bool) -> None:
    """Decline the rewrite unless the condition holds, and blame a dynamic axis."""
    if not condition:
        raise Declined(Reason.DYNAMIC_AXIS, "where its slice lies depends on the size of an axis")


def _parts(layout: Layout, axis: int) -> tuple[tuple[Dim, Layout], ...]:
    """List the parts that follow each other on an axis, with their starts. Any other layout is its own one part."""
    if isinstance(layout, Join) and layout.axis == axis and not layout.interleaved:
        return layout.parts
    return ((0, layout),)


def _shifted(layout: Layout, axis: int, offset: Dim) -> list[tuple[Dim, Layout]]:
    """List the layout's parts on an axis, with the offset added to their starts."""
    return [(offset + start, part) for start, part in _parts(layout, axis)]


def _overlap(parts: Sequence[tuple[Dim, Layout]], start: Dim, end: Dim) -> range:
    """Give the indices of the parts that may overlap the positions from `start` up to, but not including, `end`.

    The parts are in order, so bisection finds the last that provably starts at or before `start`, and then the first
    that provably starts at or after `end`.
    """
    first = bisect_left(parts, True, 1, key=lambda part: not at_most(part[0], start)) - 1
    return range(first, bisect_left(parts, True, first + 1, key=lambda part: at_most(end, part[0])))


def _joined(axis: int, parts: Sequence[tuple[Dim, Layout]], shape: Shape, pieces: int) -> Layout:
    return parts[0][1] if len(parts) == 1 else Join(axis, tuple(parts), shape, pieces)


def _replaced(layout: Layout, axis: int, span: Span, patch: Layout) -> Layout:
    """Give the layout with the patch in place of a span of step 1 on one axis. The patch covers the other axes.

    The parts that the span overlaps are taken out, and what they hold before and after the span is put back around the
    patch.
    """
    parts, end = _parts(layout, axis), span.start + span.length
    hit = _overlap(parts, span.start, end)
    left, right = parts[hit.start][0], parts[hit.stop][0] if hit.stop < len(parts) else layout.shape[axis]
    middle = _shifted(patch, axis, span.start)
    if not same(left, span.start):
        middle = _shifted(_cut(layout, axis, Span(left, span.start - left)), axis, left) + middle
    if not same(end, right):
        middle += _shifted(_cut(layout, axis, Span(end, right - end)), axis, end)
    pieces = layout.pieces + sum(part.pieces for _, part in middle) - sum(parts[i][1].pieces for i in hit)
    return _joined(axis, (*parts[: hit.start], *middle, *parts[hit.stop :]), layout.shape, pieces)


def _cut(layout: Layout, axis: int, span: Span) -> Layout:
    """Give the layout of a span of one axis, with the other axes whole."""
    if span.covers(layout.shape[axis]):
        return layout
    shape = with_size(layout.shape, axis, span.length)
    if isinstance(layout, Piece):
        own = layout.axes[axis]
        _ordered(own is not None)
        assert own is not None
        return layout._replace(spans=_with_span(layout.spans, own, span.within(layout.spans[own])), shape=shape)
    parts: list[tuple[Dim, Layout]] = []
    if layout.axis != axis:
        parts = [(start, _cut(part, axis, span)) for start, part in layout.parts]
        return layout._replace(parts=tuple(parts), shape=shape, pieces=sum(part.pieces for _, part in parts))
    if layout.interleaved:
        turns = len(layout.parts)
        _ordered(isinstance(span.start, int) and (span.length == 1 or span.step % turns == 0))
        assert isinstance(span.start, int)
        start, turn = divmod(span.start, turns)
        return _cut(layout.parts[turn][1], axis, Span(start, span.length, max(span.step // turns, 1)))
    for index in _overlap(layout.parts, span.start, span.start + span.step * (span.length - 1) + 1):
        left, part = layout.parts[index]
        first, last = _taken_before(span, left), _taken_before(span, left + part.shape[axis])
        if first != last:
            taken = Span(first, last - first).within(span._replace(start=span.start - left))
            parts += _shifted(_cut(part, axis, taken), axis, first)
    _ordered(bool(parts))
    return _joined(axis, parts, shape, sum(part.pieces for _, part in parts))


def _taken_before(span: Span, edge: Dim) -> Dim:
    """Count the positions of a span that lie before an edge."""
    count = ceil_div(edge - span.start, span.step)
    if at_most(count, 0):
        return 0
    if at_most(span.length, count):
        return span.length
    _ordered(at_most(0, count) and at_most(count, span.length))
    return count
