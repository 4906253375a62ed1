"""The index grid: an integer tensor whose elements are `start + step * position` along one axis.

It is one such ramp, or a stack of them with one for each position on the last axis. It is worked out from the node
that makes the tensor when a rule first asks, and kept with the fact. Only a stored tensor is ever read.
"""

from contextlib import suppress
from math import prod

import numpy as np

from folding import limits
from folding.analysis.arguments import axis_of, constant_of, list_of, operand, result, shape_of
from folding.analysis.modelled import ANY_NUMBER, Modelled
from folding.analysis.ranges import fill_of
from folding.analysis.views import axes_of
from folding.analysis.windows import same, spans_of
from folding.dtypes import INT32, INT32_MAX, INT64
from folding.errors import NotChanged, matched, required
from folding.graph.ir import Node, Value
from folding.ops.traits import VIEWS
from folding.shapes.dims import Dim, Shape, high, low
from folding.shapes.facts import Grid, Ramp
from folding.storage.tensors import Tensor, block_indices, window_of

_MAKER = Modelled("value to saturate axis starts ends axes perm allowzero", inputs=ANY_NUMBER)


def grid_of(value: Value, reach: int = limits.GRID_NODES) -> Grid:
    """Give the grid of a value, or an empty tuple if it is no grid. Look at most `reach` nodes back."""
    fact, node = value.fact, value.producer
    if fact.grid is None:
        grid = None
        if fact.dtype in (INT32, INT64) and fact.shape is not None:
            if fact.symbols and prod(size for size in fact.shape[:-1] if isinstance(size, int)) == 1:
                grid = tuple(map(Ramp, fact.symbols))
            elif node and reach and not node.frozen and not node.operation.fault:
                with suppress(NotChanged):
                    grid = _made_by(node, reach - 1)
            if not grid and (tensor := constant_of(value)):
                grid = _stored(tensor)
        fact.grid = _simplest(grid, shape_of(value)) if grid else ()
    return fact.grid


def columns(grid: Grid, shape: Shape) -> Grid | None:
    """Give one ramp for each position on the last axis, as the index tuples of ScatterND need."""
    if not grid or not shape or not isinstance(shape[-1], int) or shape[-1] > limits.RANK:
        return None
    if len(grid) > 1:
        return grid
    (ramp,) = grid
    return tuple(Ramp(ramp.start + ramp.step * i) if ramp.axis == len(shape) - 1 else ramp for i in range(shape[-1]))


def _simplest(grid: Grid, shape: Shape) -> Grid:
    ramps = [
        ramp if ramp.axis is not None and ramp.step and shape[ramp.axis] != 1 else Ramp(ramp.start) for ramp in grid
    ]
    if len(set(ramps)) == 1:
        return (ramps[0],)
    start, step = ramps[0].start, ramps[1].start - ramps[0].start
    if isinstance(step, int) and all(ramp == Ramp(start + step * i) for i, ramp in enumerate(ramps)):
        return (Ramp(start, step, len(shape) - 1),)
    return tuple(ramps)


def _stored(tensor: Tensor) -> Grid | None:
    """Give the grid that a stored tensor is, or None.

    The first two positions on each axis say which grid it would be, and one pass says whether it is.
    """
    shape = tensor.shape
    if 0 in shape or (tensor.nbytes > limits.RESULT_BYTES and not tensor.at_hand):
        return None
    is_stack = bool(shape) and shape[-1] <= limits.RANK
    corner = tensor.part(
        tuple(slice(limits.RANK if is_stack and i == len(shape) - 1 else 2) for i in range(len(shape)))
    )
    ramps = []
    for own in np.moveaxis(corner, -1, 0) if is_stack else [corner]:
        start = int(own.flat[0])
        steps = [int(own.take(-1, axis).flat[0]) - start for axis in range(own.ndim)]
        ramps.append(next((Ramp(start, step, axis) for axis, step in enumerate(steps) if step), Ramp(start)))
    if any(abs(ramp.step) > INT32_MAX for ramp in ramps):
        return None
    for index, block in zip(block_indices(shape, corner.itemsize), tensor.blocks()):
        window = window_of(index, shape)
        for column, ramp in enumerate(ramps):
            own, expected = block[..., column] if is_stack else block, np.array(ramp.start)
            if ramp.axis is not None:
                positions = np.arange(window[ramp.axis].start, window[ramp.axis].stop)
                expected = (expected + ramp.step * positions).reshape(-1, *[1] * (own.ndim - 1 - ramp.axis))
            if (own != expected).any():
                return None
    return tuple(ramps)


def _made_by(node: Node, reach: int) -> Grid | None:
    """Work out the grid of a node's result from the grids of its inputs."""

    def given(place: int = 0) -> Grid:
        return matched(grid_of(operand(node, place), reach) or None)

    def broadcast(place: int) -> Grid:
        return _broadcast(given(place), shape_of(operand(node, place)), shape)

    _MAKER.require(node)
    kind, shape = node.kind, shape_of(result(node)) if node.outputs[0] else ()
    match kind:
        case "Range":
            return (Ramp(given()[0].start, required(list_of(node, 2, "delta"))[0], 0),)
        case "ConstantOfShape":
            fill = fill_of(result(node))
            return (Ramp(int(fill)),) if isinstance(fill, np.ndarray) else None
        case "Expand" | "Tile" | "Identity":
            return broadcast(0)
        case "Cast":
            return given() if all(_fits_int32(ramp, shape) for ramp in given()) else None
        case "Add" | "Sub" | "Mul":
            left, right = broadcast(0), broadcast(1)
            if len(left) > 1 or len(right) > 1:
                left, right = matched(columns(left, shape)), matched(columns(right, shape))
            return tuple(matched(_combined(kind, a, b)) for a, b in zip(left, right))
        case "Concat" if axis_of(node) == len(shape) - 1:
            parts = [columns(given(place), shape_of(operand(node, place))) for place in range(len(node.inputs))]
            return tuple(ramp for part in parts for ramp in matched(part))
        case "Slice":
            spans, ramps = spans_of(node), []
            for start, step, axis in given():
                if axis is not None:
                    start, step = start + step * spans[axis].start, step * spans[axis].step
                ramps.append(Ramp(start, step, axis))
            return tuple(ramps) if len(ramps) == 1 or spans[-1].covers(len(ramps)) else None
        case _ if kind in VIEWS:
            grid, axes = given(), axes_of(node)
            if len(grid) == 1 or axes[-1] == len(shape_of(operand(node))) - 1:
                return tuple(ramp if ramp.axis is None else ramp._replace(axis=axes.index(ramp.axis)) for ramp in grid)
    return None


def _broadcast(grid: Grid, source: Shape, shape: Shape) -> Grid:
    """Broadcast a grid to a shape.

    Refuse unless the axis of each ramp provably keeps its size, since a dynamic axis may turn out to be 1 and be
    repeated.
    """
    lead = len(shape) - len(source)
    ramps = tuple(ramp if ramp.axis is None else ramp._replace(axis=ramp.axis + lead) for ramp in grid)
    keeps_sizes = all(ramp.axis is None or same(source[ramp.axis - lead], shape[ramp.axis]) for ramp in ramps)
    return matched(ramps if keeps_sizes and (len(grid) == 1 or shape[-1] == len(grid)) else None)


def _combined(kind: str, a: Ramp, b: Ramp) -> Ramp | None:
    if kind == "Mul":
        ramp, factor = (a, b) if b.axis is None else (b, a)
        step = ramp.step * factor.start
        return Ramp(a.start * b.start, step, ramp.axis) if factor.axis is None and isinstance(step, int) else None
    if None not in (a.axis, b.axis) and a.axis != b.axis:
        return None
    sign = 1 if kind == "Add" else -1
    return Ramp(a.start + sign * b.start, a.step + sign * b.step, b.axis if a.axis is None else a.axis)


def _fits_int32(ramp: Ramp, shape: Shape) -> bool:
    """Tell whether all elements of a ramp provably fit int32.

    Only a Cast needs this. Sums and products wrap alike in any order, so a grid that ends up within its axis is right.
    """
    last: Dim = ramp.start if ramp.axis is None else ramp.start + ramp.step * (shape[ramp.axis] - 1)
    return all(low(end) >= -INT32_MAX and high(end) <= INT32_MAX for end in (ramp.start, last))
