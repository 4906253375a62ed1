"""Lowerings of the ops that only move or count elements."""

from functools import reduce
from itertools import accumulate, pairwise
from operator import mul

from folding import limits
from folding.analysis.arguments import axis_of, constant_of, operand, optional, result
from folding.analysis.ranges import range_of
from folding.analysis.views import constant_target
from folding.dtypes import INT64, INT64_MAX
from folding.errors import NotChanged, Reason, require
from folding.graph.ir import Node, Value
from folding.kernels.checks import checked_axis
from folding.kernels.slicing import Cut
from folding.shapes.dims import product
from folding.shapes.facts import static_shape
from passes.engine.builder import in_shape, known_shape, sliced, transposed
from passes.engine.proposal import Proposal
from passes.engine.rule import lowering
from passes.engine.sizes import locator, size_vector
from passes.lowering.terms import Term, formula


@lowering("Identity")
def identity_as_cast(node: Node, proposal: Proposal) -> list[Value]:
    """Identity(x) that gives an output its name -> Cast(x) to the dtype that it has"""
    return [operand(node)]  # the proposal makes the copy


@lowering("Squeeze", "Unsqueeze", "Flatten")
def as_reshape(node: Node, proposal: Proposal) -> list[Value]:
    """Unsqueeze(x) -> Reshape(x), with a Transpose if that would move two dynamic axes; so for Squeeze and Flatten"""
    data = operand(node)
    before, after = known_shape(data), known_shape(result(node))
    if (target := constant_target(before, after)) is not None:
        return [proposal.emit("Reshape", data, proposal.integers(target))]
    # A 0 in the target copies a size, of which any may be 0 itself. So axes of size 1 come and go at the end.
    first, last = (
        sorted(range(len(shape)), key=[size == 1 for size in shape].__getitem__) for shape in (before, after)
    )
    sizes = [size for size in after if size != 1]
    detail = "too many of its axes are dynamic for a Reshape with a constant target"
    require(sizes == [size for size in before if size != 1], Reason.DYNAMIC_AXIS, detail)
    target = [int(after[axis] == 1) for axis in last]
    data = proposal.emit("Reshape", transposed(proposal, data, first), proposal.integers(target))
    return [transposed(proposal, data, [last.index(axis) for axis in range(len(last))])]


@lowering("Split")
def split_as_slices(node: Node, proposal: Proposal) -> list[Value]:
    """Split(x) -> Slice(x), Slice(x), ..."""
    data, axis, count = operand(node), node.operation.attributes["axis"], len(node.outputs)
    shapes = [value.fact.shape if value else None for value in node.outputs[:-1]]
    sizes = static_shape(tuple(shape[axis] for shape in shapes if shape))
    if sizes is not None and len(sizes) == len(shapes):
        spans = pairwise((0, *accumulate(sizes), INT64_MAX))
        return [sliced(proposal, data, {axis_of(node): Cut(start, end, 1)}) for start, end in spans]

    require(proposal.opset >= 10, Reason.UNSUPPORTED_OPSET, "before opset 10 a Slice takes only constant bounds")
    if listed := optional(node, 1):
        lengths = [sliced(proposal, listed, {0: Cut(part, part + 1, 1)}) for part in range(count - 1)]
    elif given := node.operation.attributes.get("split"):
        lengths = [proposal.integers([size]) for size in given[:-1]]
    else:
        size = sliced(proposal, proposal.emit("Shape", data), {0: Cut(axis, axis + 1 or INT64_MAX, 1)})
        rounded_up = proposal.emit("Add", size, proposal.integers([count - 1]))
        lengths = [proposal.emit("Div", rounded_up, proposal.integers([count]))] * (count - 1)
    inner = accumulate(lengths, lambda start, length: proposal.emit("Add", start, length))
    edges = (proposal.integers([0]), *inner, proposal.integers([INT64_MAX]))
    return [proposal.emit("Slice", data, *span, proposal.integers([axis])) for span in pairwise(edges)]


def _runs(indices: list[int], with_steps: bool) -> list[Cut]:
    """List cuts that take these positions in turn. No cut mixes positions counted from the end with the others."""
    runs: list[range] = []
    for index in indices:
        last = runs[-1] if runs else None
        step = 0 if last is None else index - last[-1]
        fits = last and (step == last.step or (len(last) == 1 and with_steps)) and (index < 0) == (last.start < 0)
        if last and fits and step > 0:
            runs[-1] = range(last.start, index + 1, step)
        else:
            runs.append(range(index, index + 1))
    return [Cut(run.start, run.stop or INT64_MAX, run.step) for run in runs]


@lowering("Gather")
def gather_as_slices(node: Node, proposal: Proposal) -> list[Value]:
    """Gather(x, constant) -> Concat(Slice(x), Slice(x), ...), reshaped"""
    data, indices = operand(node), constant_of(operand(node, 1))
    if indices is None:
        raise NotChanged(Reason.RUNTIME_INPUT, "its indices are known only at run time")
    known_shape(data)
    axis, detail = axis_of(node), "its indices would take more than {} Slices"
    require(indices.nbytes <= limits.LOWERED_BYTES, Reason.TOO_MUCH_WORK, "it has too many indices to make Slices of")
    cuts = _runs(indices.array().ravel().tolist(), proposal.opset >= 10) or [Cut(0, 0, 1)]
    require(len(cuts) <= limits.LOWERED_SLICES, Reason.TOO_MUCH_WORK, detail, limits.LOWERED_SLICES)
    parts = [sliced(proposal, data, {axis: cut}) for cut in cuts]
    joined = proposal.emit("Concat", *parts, axis=axis) if parts[1:] else parts[0]
    if not indices.shape:
        return [proposal.emit_with_lists("Squeeze", joined, axes=[axis])]
    return [in_shape(proposal, joined, known_shape(result(node))) if indices.shape[1:] else joined]


def _from_front(indices: Term, size: Term) -> Term:
    return indices.where(indices < 0, indices + size) if range_of(indices.value).low < 0 else indices


def _positions(like: Term, axis: int, rank: int) -> Term:
    """Give the positions along one axis of a term, shaped to broadcast to so many axes."""
    return like.size(axis).counted().reshaped([-1] + [1] * (rank - axis - 1))


@formula("GatherElements")
def elements_as_gather(x: Term, indices: Term, *, axis: int) -> Term:
    """GatherElements(x, i) -> Gather(x as a vector, i * stride + the place along the other axes)"""
    rank, indices = len(x.shape), indices.to(INT64)
    axis, offsets, stride, step = checked_axis(axis, rank), indices.like(0), indices.like(1), indices.like(1)
    for other in reversed(range(rank)):
        if other == axis:
            step = stride
        else:
            offsets += _positions(indices, other, rank) * stride
        stride *= x.size(other)
    return x.reshaped([-1]).at(_from_front(indices, x.size(axis)) * step + offsets)


@formula("GatherND")
def tuples_as_gather(x: Term, indices: Term, *, batch_dims: int = 0) -> Term:
    """GatherND(x, tuples) -> Gather(x with its indexed axes as one, the flat position of each tuple)"""
    rank, depth, indices = len(indices.shape) - 1, batch_dims + indices.fixed(-1), indices.to(INT64)
    require(depth > batch_dims, Reason.NO_LOWERING, "its tuples are empty")
    rows = indices.like(0)
    for axis in range(depth):
        if axis < batch_dims:
            own = _positions(indices, axis, rank)
        else:
            own = _from_front(indices.at(axis - batch_dims, rank), x.size(axis))
        rows = rows * x.size(axis) + own if axis else own
    with x.proposal.at(max(x.opset, 14)):
        sizes = x.apply("Shape")
        count = reduce(mul, map(x.size, range(depth))).reshaped([1])
        return x.apply("Reshape", count.joined(sizes.cut(0, depth), axis=0), allowzero=1).at(rows)


@lowering("DepthToSpace", "SpaceToDepth")
def blocks_as_transpose(node: Node, proposal: Proposal) -> list[Value]:
    """DepthToSpace(x), SpaceToDepth(x) -> Reshape(Transpose(Reshape(x)))"""
    emit, side = proposal.emit, node.operation.attributes["blocksize"]
    # Each of the two forms has six axes. The Reshapes keep that rank, so a size of 0 is copied from the right axis.
    if node.operation.attributes.get("mode", "DCR") == "DCR":
        deep, perm = ([1, 2], [1, 1, 1, side * side, 1, 1]), [0, 3, 4, 1, 5, 2]
    else:
        deep, perm = ([2, 3], [1, side * side, 1, 1, 1, 1]), [0, 1, 4, 2, 5, 3]
    forms = [deep, ([3, 5], [1, 1, side, 1, side, 1])]  # the axes within a block, and the factors that they come from
    if node.kind == "SpaceToDepth":
        forms, perm = forms[::-1], [perm.index(axis) for axis in range(6)]
    (added, parted), (dropped, merged) = forms

    def regrouped(x: Value, times: list[int], over: list[int]) -> Value:
        sizes = emit("Div", emit("Mul", emit("Shape", x), proposal.integers(times)), proposal.integers(over))
        return emit("Reshape", x, sizes)

    made, gone = ([side if axis in axes else 1 for axis in range(6)] for axes in (added, dropped))
    x = regrouped(proposal.emit_with_lists("Unsqueeze", operand(node), axes=added), made, parted)
    return [proposal.emit_with_lists("Squeeze", regrouped(transposed(proposal, x, perm), merged, gone), axes=dropped)]


@lowering("Size")
def size_as_product(node: Node, proposal: Proposal) -> list[Value]:
    """Size(x) -> the product of the elements of Shape(x)"""
    shape = known_shape(operand(node))
    size = size_vector(proposal, (product(shape),), locator(proposal, operand(node), shape))
    return [proposal.emit("Reshape", size, proposal.integers([]))]
