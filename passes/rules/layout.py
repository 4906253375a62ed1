"""Rules for chains of reshapes and transposes."""

from collections.abc import Sequence

from folding.descriptions.arguments import (
    RESHAPES,
    operand,
    perm_of,
    result,
    shape_of,
)
from folding.descriptions.axes import reduced_by
from folding.errors import required
from folding.graph.ir import Node, Value
from folding.shapes.dims import Dim, Shape, low
from folding.shapes.elementwise import REDUCTIONS
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.rules.targets import constant_target


def _extra_ones(longer: Shape, shorter: Shape) -> list[int] | None:
    """The axes of size 1 without which one shape is the other."""
    axes, rest = [], list(shorter)
    for axis, size in enumerate(longer):
        if rest and size == rest[0]:
            del rest[0]
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def reshaped(proposal: Proposal, data: Value, shape: Shape) -> Value | None:
    """The data in this shape by nodes with constant arguments, if that can be done for every size."""
    source = data.fact.shape
    if source == shape:
        return data
    added = _extra_ones(shape, source) if source is not None else None
    if source is not None and (dropped := _extra_ones(source, shape)):
        return proposal.emit_with_lists("Squeeze", data, axes=dropped)
    target = constant_target(source, shape)
    if added and (len(added) == 1 or target is None):
        for axis in added:  # one at a time, as exporters write them: OpenCV 4 takes no more
            data = proposal.emit_with_lists("Unsqueeze", data, axes=[axis])
        return data
    return None if target is None else proposal.emit("Reshape", data, proposal.integers(target))


@rule("movement", *RESHAPES)
def reshape_chain(node: Node, proposal: Proposal) -> Value | None:
    """Reshape(Reshape(x)) -> Reshape(x), and so for Squeeze, Unsqueeze and Flatten"""
    inner = proposal.source(operand(node), *RESHAPES)
    if inner is None:
        return None
    data, shape = operand(inner), shape_of(result(node))
    if direct := reshaped(proposal, data, shape):
        return direct
    if node.kind != "Reshape":
        return None
    target = operand(node, 1)
    entries = required(proposal.run.sweep.facts.elements(target.fact))
    # A 0 would copy a size from the inner node's result, and beside one, -1 depends on that result too.
    allowzero = node.operation.attributes.get("allowzero") and all(low(entry) >= 0 for entry in entries)
    if allowzero or all(entry == -1 or low(entry) > 0 for entry in entries):
        return proposal.copy(node, data, target)
    return None


def transposed(proposal: Proposal, data: Value, perm: Sequence[int]) -> Value:
    return data if list(perm) == sorted(perm) else proposal.emit("Transpose", data, perm=list(perm))


@rule("movement", "Transpose")
def transpose_chain(node: Node, proposal: Proposal) -> Value | None:
    """Transpose(Transpose(x)) -> Transpose(x)"""
    inner = proposal.source(operand(node), "Transpose")
    if inner is None:
        return None
    first = perm_of(inner)
    perm = [first[axis] for axis in perm_of(node)]
    if perm != sorted(perm) and not proposal.sole_source(operand(node), "Transpose"):
        return None
    return transposed(proposal, operand(inner), perm)


@rule("movement", "Transpose")
def transpose_of_ones(node: Node, proposal: Proposal) -> Value | None:
    """Transpose(x) that only moves axes of size 1 -> Reshape(x)"""
    data = operand(node)
    shape = shape_of(data)
    moved = [axis for axis in perm_of(node) if shape[axis] != 1]
    return reshaped(proposal, data, shape_of(result(node))) if moved == sorted(moved) else None


def _runs(fine: Shape, coarse: Shape) -> list[range] | None:
    """For each axis of the coarse shape, the consecutive axes of the fine one that it merges."""
    runs, axis = [], 0
    for size in coarse:
        start = axis
        merged: Dim = 1
        while merged != size and axis < len(fine):
            merged, axis = merged * fine[axis], axis + 1
        if merged != size:
            return None
        runs.append(range(start, axis))
    if not runs or 0 in fine or any(size != 1 for size in fine[axis:]):
        return None
    runs[-1] = range(runs[-1].start, len(fine))
    return runs


@rule("movement", *RESHAPES)
def transpose_between_reshapes(node: Node, proposal: Proposal) -> Value | None:
    """Reshape(Transpose(Reshape(x))) that merges axes only to part them again -> Transpose(x)"""
    middle = proposal.sole_source(operand(node), "Transpose")
    inner = middle and proposal.source(operand(middle), *RESHAPES)
    if not middle or not inner:
        return None
    data = operand(inner)
    shape = shape_of(data)
    runs = required(_runs(shape, shape_of(result(inner))))
    perm = [axis for merged in perm_of(middle) for axis in runs[merged]]
    return transposed(proposal, data, perm) if tuple(shape[axis] for axis in perm) == result(node).fact.shape else None


@rule("axes", "Unsqueeze", "Reshape")
def reduce_keeps_axes(node: Node, proposal: Proposal) -> Value | None:
    """Unsqueeze(ReduceSum(x)) that puts the reduced axes back -> ReduceSum(x) with keepdims, and so for its kin"""
    inner = proposal.sole_source(operand(node), *REDUCTIONS, "ArgMax", "ArgMin")
    if inner is None or inner.operation.attributes["keepdims"]:
        return None
    kept = tuple(1 if axis in reduced_by(inner) else size for axis, size in enumerate(shape_of(operand(inner))))
    return proposal.copy(inner, *inner.inputs, keepdims=1) if kept == result(node).fact.shape else None
