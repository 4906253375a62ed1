"""The slice of its data that a scatter writes or a gather reads, if its indices are evenly spaced."""

from math import prod
from typing import NamedTuple

import numpy as np

from folding import limits
from folding.analysis.arguments import axis_of, constant_of, list_of, operand, shape_of
from folding.analysis.modelled import Modelled
from folding.analysis.views import Axes
from folding.analysis.windows import Span, Spans, same
from folding.dtypes import Array
from folding.errors import Declined, NotChanged, Reason, require, required
from folding.graph.ir import Node, Value
from folding.kernels.slicing import element_coordinates, tuple_coordinates
from folding.ops.traits import SCATTERS, VIEWS
from folding.shapes.calculus import at_most
from folding.shapes.dims import Dim, Shape, independent_atoms, low
from folding.shapes.facts import Ramp, static_shape
from passes.scatters.grid import columns, grid_of

_INDEXING = Modelled("axis batch_dims reduction mode", inputs=3)


class Selection(NamedTuple):
    """The window of its data that a node addresses, and how its updates or its result lie in that window."""

    spans: Spans  # of the data
    shape: Shape  # of the updates, or of what is gathered
    axes: Axes  # for each axis of the window, the axis of `shape` that runs along it, or None


def updates_of(node: Node) -> Value:
    return operand(node, 1 if node.kind == "TensorScatter" else 2)


def reduction_of(node: Node) -> str:
    return str(node.operation.attributes.get("reduction", "none"))


def selection_of(node: Node) -> Selection:
    """Give the window that a scatter or gather addresses. Raise `Declined` if known indices name no window."""
    _INDEXING.require(node)
    sizes, (ramps, shape) = shape_of(operand(node)), _coordinates(node)
    require(len(ramps) == len(sizes) and 0 not in shape, Reason.SHAPE_MISMATCH, "the indices are empty or do not fit")
    axes = tuple(None if ramp.axis is None or shape[ramp.axis] == 1 else ramp.axis for ramp in ramps)
    for axis, size in enumerate(shape):
        if size != 1 and axis not in axes:
            raise _repeats(node)
        if axes.count(axis) > 1:
            raise Declined(Reason.IRREGULAR_INDICES, "its indices run along a diagonal, which no Slice takes")
    spans = [Span(r.start, 1) if axis is None else Span(r.start, shape[axis], r.step) for r, axis in zip(ramps, axes)]
    return Selection(tuple(map(_placed, spans, sizes, range(len(sizes)))), shape, axes)


def _coordinates(node: Node) -> tuple[list[Ramp], Shape]:
    """Give a ramp for each axis of the data, and the shape of the selected elements.

    The ramp says where on that axis each selected element lies.
    """
    sizes = shape_of(operand(node))

    def along(start: int, stop: int) -> list[Ramp]:
        return [Ramp(0, 1, axis) for axis in range(start, stop)]

    if node.kind == "TensorScatter":
        axis, shape = axis_of(node), shape_of(updates_of(node))
        starts = set(list_of(node, 2, "write_indices") or [0])
        if len(starts) > 1 or min(starts) < 0:
            raise Declined(Reason.IRREGULAR_INDICES, "the rows of its batch are not written at one position")
        (start,), size = starts, sizes[axis]
        if node.operation.attributes["mode"] == "circular" and isinstance(size, int) and size:
            start %= size
            start -= 0 if at_most(start + shape[axis], size) else size  # so it is seen to wrap, not to leave the axis
        return [*along(0, axis), Ramp(start, 1, axis), *along(axis + 1, len(shape))], shape
    indices = operand(node, 1)
    grid, shape = grid_of(indices), shape_of(indices)
    if node.kind.endswith("ND") and (tuples := columns(grid, shape)):
        batch = node.operation.attributes.get("batch_dims", 0)
        require(shape[:-1][:batch] == sizes[:batch], Reason.SHAPE_MISMATCH, "the batch axes may differ")
        selected = shape[:-1] + sizes[batch + len(tuples) :]
        return [*along(0, batch), *tuples, *along(len(shape) - 1, len(selected))], selected
    if node.kind.endswith("ND") or len(grid) != 1:
        raise _no_grid(node)
    axis, (ramp,) = axis_of(node), grid
    if node.kind != "Gather":
        return [*along(0, axis), ramp, *along(axis + 1, len(shape))], shape
    ramp = ramp if ramp.axis is None else ramp._replace(axis=axis + ramp.axis)
    selected = sizes[:axis] + shape + sizes[axis + 1 :]
    return [*along(0, axis), ramp, *along(axis + len(shape), len(selected))], selected


def _placed(span: Span, size: Dim, axis: int) -> Span:
    """Give the span with its start counted from the front of the axis.

    Refuse one that does not fit at every size: where an index fails, a Slice would quietly take less.
    """
    if span.step == 1 and span.start == 0 and same(span.length, size):
        return Span(0, size)
    first, last = (span.start, span.start + span.step * (span.length - 1))[:: 1 if span.step > 0 else -1]
    if at_most(0, first) and at_most(last + 1, size):
        return span
    if at_most(-size, first) and at_most(last, -1):
        return span._replace(start=span.start + size)
    if any(atom.kind == "element" for end in (first, last) for atom in independent_atoms(end)):
        raise NotChanged(Reason.RUNTIME_INPUT, "its indices depend on the values of an input")
    if low(span.length) > 0 and (at_most(size, last) or at_most(first + 1, -size)):
        raise Declined(Reason.OUT_OF_BOUNDS, f"its indices leave axis {axis}")
    if at_most(first, -1) and at_most(0, last):
        raise Declined(Reason.IRREGULAR_INDICES, f"its indices wrap around the end of axis {axis}")
    raise Declined(Reason.DYNAMIC_AXIS, f"its indices are not known to fit axis {axis} at every size")


def flat_positions(node: Node) -> Array:
    """Give the row-major positions that a scatter's constant indices name among the axes that they address."""
    indices, sizes = required(constant_of(operand(node, 1))), shape_of(operand(node))
    require(indices.shape and indices.nbytes <= limits.RESULT_BYTES, Reason.TOO_LARGE, "the indices are too many")
    addressed = required(static_shape(sizes[: indices.shape[-1]] if node.kind == "ScatterND" else sizes))
    require(addressed and 0 < prod(addressed) < 2**63, Reason.TOO_LARGE, "the data is empty or too large")
    if node.kind == "ScatterND":
        coordinates = tuple_coordinates(addressed, indices.array())
    else:
        coordinates = element_coordinates(addressed, indices.array(), axis_of(node))
    return np.ravel(np.ravel_multi_index(coordinates, addressed))


def _repeats(node: Node) -> Declined:
    if node.kind in SCATTERS and reduction_of(node) == "none":
        return Declined(Reason.DUPLICATE_INDICES, "its indices repeat, and no reduction combines their updates")
    return Declined(Reason.IRREGULAR_INDICES, "its indices repeat, as those of a Slice do not")


def _no_grid(node: Node) -> NotChanged:
    """Give the reason why a node's indices are no grid. If they are not known, refuse without a remark."""
    indices = operand(node, 1)
    while indices.producer and indices.producer.kind in ("Expand", "Tile", *VIEWS):
        indices = operand(indices.producer)
    required(constant_of(indices))
    try:
        if node.kind in SCATTERS and np.unique(positions := flat_positions(node)).size < positions.size:
            return _repeats(node)
    except NotChanged as refusal:
        if refusal.reason == Reason.OUT_OF_BOUNDS:
            return Declined(refusal.reason, refusal.detail)
    return Declined(Reason.IRREGULAR_INDICES, "its indices are known but are no evenly spaced grid, as a Slice takes")
