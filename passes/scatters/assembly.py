"""The nodes that put a tensor together from its pieces: Slice, Concat and Pad."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from folding.analysis.arguments import operand, shape_of
from folding.analysis.ranges import fill_of
from folding.analysis.views import Axes, axes_of, inverted, view_of_view
from folding.analysis.windows import Span
from folding.errors import NotChanged, required
from folding.graph.ir import Value
from folding.ops.traits import VIEWS, runtime_takes
from folding.shapes.dims import Dim, Shape
from folding.shapes.facts import Fact, static_shape
from folding.storage.tensors import ArrayTensor
from passes.engine.builder import in_shape, windowed
from passes.engine.proposal import Proposal
from passes.engine.sizes import locator
from passes.next_tools import quirks
from passes.scatters.pieces import Join, Layout, Piece, pieces_in, viewed

_PAD_VALUE_FROM = 11  # the first opset in which Pad takes its value as an input


class Assembly:
    """An emitter of the nodes that compute layouts, for one proposal."""

    def __init__(self, proposal: Proposal) -> None:
        self.proposal = proposal
        self._fills: dict[Value, Fact | None] = {}
        self._pads = True

    def value_of(self, layout: Layout, pads: bool = True) -> Value:
        """Emit the nodes that compute a layout, and give their result. Use no Pad unless `pads` is set."""
        self._pads = pads and "Pad" not in self.proposal.run.options.avoid_ops
        order = self.order_of(layout)
        return self._arranged(self._built(viewed(layout, order)), inverted(order, len(order)))

    def order_of(self, layout: Layout) -> Axes:
        """Choose the order of axes to build a layout in.

        If each piece that is neither a constant nor a fill would need a Transpose, take the order of the first one's
        source, so that the whole gets one Transpose instead.
        """
        order = range(len(layout.shape))
        moving = (piece for piece in pieces_in(layout) if not (piece.value.fact.constant or self._fill(piece)))
        earliest = [[*self._sources(piece)][-1] for piece in moving]
        if not earliest or any(map(_is_in_order, earliest)):
            return tuple(order)
        return tuple(sorted(order, key=lambda axis: earliest[0].axes[axis] or 0))

    def _built(self, layout: Layout) -> Value:
        """Emit a Slice for a piece, and a Pad or a Concat of its parts for a join."""
        if isinstance(layout, Piece):
            piece = self._nearest(layout)
            return self._arranged(windowed(self.proposal, piece.value, piece.sizes, piece.spans), piece.axes)
        if layout.interleaved:
            return self._woven(layout)
        return self._padded(layout) or self._concat([self._built(part) for _, part in layout.parts], layout.axis)

    def _concat(self, parts: list[Value], axis: int) -> Value:
        return self.proposal.emit("Concat", *parts, axis=axis)

    def _woven(self, join: Join) -> Value:
        """Emit an interleaved join: stack its parts on a new axis, and merge that into the joined axis."""
        axis, parts = join.axis, [self._built(part) for _, part in join.parts]
        stack = self._concat([self.proposal.emit_with_lists("Unsqueeze", p, axes=[axis + 1]) for p in parts], axis + 1)
        sizes = shape_of(stack)
        return self._reshaped(stack, (*sizes[:axis], sizes[axis] * len(parts), *sizes[axis + 2 :]))

    def _reshaped(self, data: Value, shape: Shape) -> Value:
        return in_shape(self.proposal, data, shape, locator(self.proposal, data, shape_of(data)))

    def _arranged(self, data: Value, axes: Axes) -> Value:
        """Emit a view of the data: a Transpose if axes change order, and a reshape for axes of size 1."""
        sizes = shape_of(data)
        shape = tuple(1 if axis is None else sizes[axis] for axis in axes)
        kept = [axis for axis in axes if axis is not None and sizes[axis] != 1]
        if kept != sorted(kept):
            named = [axis for axis in axes if axis is not None]
            data = self.proposal.emit("Transpose", data, perm=named + [a for a in range(len(sizes)) if a not in named])
        return self._reshaped(data, shape)

    def _nearest(self, piece: Piece) -> Piece:
        """Give the same piece of the earliest value from which it needs no Transpose, or else the piece itself."""
        return [piece, *filter(_is_in_order, self._sources(piece))][-1]

    def _sources(self, piece: Piece) -> Iterator[Piece]:
        """Yield the piece, and then the same elements as a piece of each earlier value that its value is a view of."""
        yield piece
        with suppress(NotChanged):
            while node := self.proposal.source(piece.value, *VIEWS):
                axes, data = axes_of(node), operand(node)
                if any(axis is None and span != Span(0, 1) for axis, span in zip(axes, piece.spans)):
                    return
                back = inverted(axes, len(shape_of(data)))
                sizes = tuple(1 if axis is None else piece.sizes[axis] for axis in back)
                spans = tuple(Span(0, 1) if axis is None else piece.spans[axis] for axis in back)
                piece = Piece(data, sizes, spans, view_of_view(piece.axes, axes), piece.shape)
                yield piece

    def _padded(self, join: Join) -> Value | None:
        """Emit a join as a Pad if all its parts but one hold one number, or give None.

        Margins of nested joins that hold the same number go into the same Pad.
        """
        proposal, rank = self.proposal, len(join.shape)
        fill = self._fill(join.parts[0][1]) or self._fill(join.parts[-1][1])
        is_possible = fill and proposal.opset >= _PAD_VALUE_FROM and runtime_takes("Pad", proposal.opset, fill.dtype)
        if not (fill and is_possible and self._pads):
            return None
        inner: Layout = join
        pads: list[Dim] = [0] * (2 * rank)
        while isinstance(inner, Join) and not inner.interleaved:
            others = [(start, part) for start, part in inner.parts if self._fill(part) is not fill]
            if len(others) != 1:
                break
            axis, (start, part) = inner.axis, others[0]
            pads[axis] += start
            pads[rank + axis] += inner.shape[axis] - start - part.shape[axis]
            inner = part
        if inner is join or not quirks.takes_pad_widths(tuple(pads)):
            return None
        core, scalar = self._built(inner), required(fill.tensor)
        value = [proposal.constant(scalar)] if any(scalar.tobytes()) else []
        return proposal.emit(
            "Pad", core, proposal.integers(required(static_shape(tuple(pads)))), *value, mode="constant"
        )

    def _fill(self, layout: Layout) -> Fact | None:
        """Give the scalar that all elements of a layout equal, if there is one and Pad takes its dtype."""
        fills = set()
        for piece in pieces_in(layout):
            if piece.value not in self._fills:
                self._fills[piece.value] = self._scalar_of(piece.value)
            fills.add(self._fills[piece.value])
            if None in fills or len(fills) > 1:
                return None
        return fills.pop()

    def _scalar_of(self, value: Value) -> Fact | None:
        fill = fill_of(value) if runtime_takes("Pad", 13, value.fact.dtype) else None
        return self.proposal.run.sweep.facts.constant(ArrayTensor(fill)) if isinstance(fill, np.ndarray) else None


def _is_in_order(piece: Piece) -> bool:
    """Tell whether a piece needs no Transpose, since its axes that are not of size 1 keep their order."""
    kept = [axis for axis, size in zip(piece.axes, piece.shape) if axis is not None and size != 1]
    return kept == sorted(kept)
