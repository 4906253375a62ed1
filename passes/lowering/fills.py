"""Lowerings of the ops that repeat elements, or set them by their positions."""

import numpy as np

from folding import limits
from folding.analysis.arguments import operand, optional, result
from folding.analysis.ranges import range_of
from folding.dtypes import BOOL, FLOATS, INT32, INT64, NUMPY, STRING
from folding.errors import Reason, require
from folding.graph.ir import Node, Value
from folding.kernels.checks import checked_axis
from folding.kernels.creation import attribute_array
from folding.kernels.slicing import Cut
from folding.shapes.facts import static_shape
from folding.storage.elements import proto_of
from folding.storage.tensors import ArrayTensor
from passes.engine.builder import cast, dtype_of, in_shape, known_shape, sliced
from passes.engine.proposal import Proposal
from passes.engine.rule import lowering
from passes.lowering.terms import Term, formula


def _positions(proposal: Proposal, data: Value, axis: int) -> Value:
    """Emit 0, 1, 2 and so on for an axis of the data."""
    size = known_shape(data)[axis]
    if isinstance(size, int) and 8 * size <= limits.LOWERED_BYTES:
        return proposal.constant(ArrayTensor(np.arange(size, dtype=np.int64)), "positions")
    length = proposal.emit("Gather", proposal.emit("Shape", data), proposal.integers(axis), axis=0)
    return proposal.emit("Range", proposal.integers(0), length, proposal.integers(1))


@lowering("Expand")
def expand_formula(node: Node, proposal: Proposal) -> list[Value]:
    """Expand(x) -> Tile(x) if the counts are fixed, or else x * ConstantOfShape(1)"""
    x, before, after = operand(node), operand(node).fact.shape, result(node).fact.shape
    if before is not None and after is not None:
        padded = (1,) * (len(after) - len(before)) + before
        counts = static_shape(tuple(1 if had == size else size for had, size in zip(padded, after)))
        if counts is not None and all(had == 1 or had == size for had, size in zip(padded, after)):
            x = in_shape(proposal, x, padded)
            return [x if padded == after else proposal.emit("Tile", x, proposal.integers(counts))]
    dtype = dtype_of(x)
    require(dtype != STRING, Reason.DYNAMIC_AXIS, "it repeats strings, and the counts are not fixed")
    x = x if dtype in (*FLOATS, INT32) else cast(proposal, x, INT32 if NUMPY[dtype].itemsize < 4 else INT64)
    ones = proposal.emit("ConstantOfShape", operand(node, 1), value=proto_of(np.ones(1, NUMPY[dtype_of(x)])))
    return [cast(proposal, proposal.emit("Mul", x, ones), dtype)]


def _copies(proposal: Proposal, x: Value, count: int, axis: int) -> Value:
    if count > limits.LOWERED_SLICES:
        half = _copies(proposal, x, count // 2, axis)
        return proposal.emit("Concat", half, half, *[x] * (count % 2), axis=axis)
    return proposal.emit("Concat", *[x] * count, axis=axis) if count else sliced(proposal, x, {axis: Cut(0, 0)})


@lowering("Tile")
def tile_formula(node: Node, proposal: Proposal) -> list[Value]:
    """Tile(x) -> Concat(x, x, ...) for each fixed count, and a Gather of repeated positions for each other"""
    emit, x, repeats = proposal.emit, operand(node), operand(node, 1)
    for axis in range(len(known_shape(x))):
        count = sliced(proposal, repeats, {0: Cut(axis, axis + 1)})
        if (fixed := count.fact.integers()) is None:
            rows = emit("Expand", _positions(proposal, x, axis), emit("Concat", count, proposal.integers([1]), axis=0))
            x = emit("Gather", x, emit("Reshape", rows, proposal.integers([-1])), axis=axis)
        elif fixed != [1]:
            x = _copies(proposal, x, fixed[0], axis)
    return [x]


@lowering("ConstantOfShape")
def constant_as_expand(node: Node, proposal: Proposal) -> list[Value]:
    """ConstantOfShape(shape) -> Expand(its value, shape)"""
    given = node.operation.attributes.get("value")
    fill = np.zeros((), np.float32) if given is None else attribute_array(given).reshape(())
    return [proposal.emit("Expand", proposal.constant(ArrayTensor(fill)), operand(node))]


@formula("Range")
def range_as_nonzero(start: Term, limit: Term, delta: Term) -> Term:
    """Range(start, limit, delta) of integers -> NonZero(ones) * delta + start, as exporters wrote it before opset 11"""
    step = range_of(delta.value).number
    require(step and start.dtype not in FLOATS, Reason.NO_LOWERING, "its step is no constant integer")
    assert step
    count = ((limit - start + (step - 1 if step > 0 else step + 1)) / step).to(INT64).reshaped([1])
    ones = count.where(count < 0, 0).apply("ConstantOfShape", value=proto_of(np.ones(1, np.float32)))
    return ones.apply("NonZero").reshaped([-1]).to(start.dtype) * delta + start


@lowering("Trilu")
def trilu_as_where(node: Node, proposal: Proposal) -> list[Value]:
    """Trilu(x, k) -> Where(columns - rows < k, 0, x), also for the lower triangle"""
    x, rank = Term(proposal, operand(node)), len(known_shape(operand(node)))
    require(rank >= 2, Reason.RANK_MISMATCH, "its input is no matrix")
    rows, columns = (_positions(proposal, x.value, axis) for axis in (rank - 2, rank - 1))
    diagonals = x.like(columns) - x.like(proposal.emit_with_lists("Unsqueeze", rows, axes=[1]))
    k = diagonals.like(optional(node, 1) or 0)
    dropped = diagonals < k if node.operation.attributes["upper"] else diagonals > k
    return [(x & dropped.apply("Not") if x.dtype == BOOL else x.where(dropped, 0)).value]


@formula("OneHot")
def one_hot_formula(indices: Term, depth: Term, values: Term, *, axis: int) -> Term:
    """OneHot(i, constant, values) -> Gather(values, Cast(i == 0, 1, 2, ...))"""
    proposal, rank, size = indices.proposal, len(known_shape(indices.value)), range_of(depth.value).number
    require(size is not None, Reason.RUNTIME_INPUT, "its depth is known only at run time")
    assert size is not None
    require(1 <= size <= limits.LOWERED_BYTES // 8, Reason.TOO_MUCH_WORK, "its depth is {}", size)
    wraps, detail = range_of(indices.value).low < 0, "an index may be negative, and runtimes differ on that here"
    require(not wraps or (indices.dtype not in FLOATS and indices.opset >= 11), Reason.RUNTIMES_DISAGREE, detail)
    axis = checked_axis(axis, rank + 1)
    picked = indices.like(proposal.emit_with_lists("Unsqueeze", indices.to(INT64).value, axes=[axis]))
    picked = picked.where(picked < 0, picked + int(size)) if wraps else picked
    classes = proposal.constant(ArrayTensor(np.arange(int(size), dtype=np.int64).reshape(-1, *[1] * (rank - axis))))
    return values.apply("Gather", picked.apply("Equal", picked.like(classes)).to(INT64), axis=0)
