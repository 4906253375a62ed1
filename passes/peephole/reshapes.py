"""Rules for chains of reshapes and transposes."""

import sys

from folding.analysis.arguments import axis_of, operand, perm_of, result, shape_of
from folding.analysis.axis_maps import reduced_by
from folding.analysis.views import merged_runs
from folding.errors import required
from folding.graph.ir import Node, Value
from folding.ops.traits import REDUCTIONS, RESHAPES
from folding.shapes.dims import low
from passes.engine.builder import reshaped, transposed
from passes.engine.proposal import Proposal
from passes.engine.rule import rule


def _one_transpose(merge: Node, turn: Node, part: Node) -> list[int] | None:
    """Give the permutation that equals a reshape that merges axes, a Transpose, and a reshape that parts them again."""
    shape, merged = operand(merge).fact.shape, result(merge).fact.shape
    if shape is None or merged is None or (runs := merged_runs(shape, merged)) is None:
        return None
    perm = [axis for run in perm_of(turn) for axis in runs[run]]
    return perm if tuple(shape[axis] for axis in perm) == result(part).fact.shape else None


@rule("movement", *RESHAPES)
def reshape_chain(node: Node, proposal: Proposal) -> Value | None:
    """Reshape(Reshape(x)) -> Reshape(x), and so for Squeeze, Unsqueeze and Flatten"""
    inner = proposal.source(operand(node), *RESHAPES)
    if inner is None:
        return None
    turn = proposal.sole_reader(result(node), "Transpose")
    if turn and (last := proposal.sole_reader(result(turn), *RESHAPES)) and _one_transpose(node, turn, last):
        return None  # `transpose_between_reshapes` needs the shape that would be lost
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
    proposal.spare_ticks = sys.maxsize  # runtimes join the two anyway, even into one that is slower
    return transposed(proposal, operand(inner), perm)


@rule("movement", "Transpose")
def transpose_of_ones(node: Node, proposal: Proposal) -> Value | None:
    """Transpose(x) that only moves axes of size 1 -> Reshape(x)"""
    data = operand(node)
    shape = shape_of(data)
    moved = [axis for axis in perm_of(node) if shape[axis] != 1]
    return reshaped(proposal, data, shape_of(result(node))) if moved == sorted(moved) else None


@rule("movement", *RESHAPES)
def transpose_between_reshapes(node: Node, proposal: Proposal) -> Value | None:
    """Reshape(Transpose(Reshape(x))) that merges axes only to part them again -> Transpose(x)"""
    middle = proposal.sole_source(operand(node), "Transpose")
    inner = middle and proposal.source(operand(middle), *RESHAPES)
    if not middle or not inner:
        return None
    perm = _one_transpose(inner, middle, node)
    return None if perm is None else transposed(proposal, operand(inner), perm)


@rule("axes", "Transpose")
def transpose_after_split(node: Node, proposal: Proposal) -> bool:
    """Squeeze(Split(Transpose(x))) for each part -> Transpose(Squeeze(Split(x))), if it then moves one axis alone"""
    split = required(proposal.sole_reader(result(node), "Split"))
    perm, axis = perm_of(node), axis_of(split)
    rest = [source - (source > perm[axis]) for source in perm if source != perm[axis]]
    parts = proposal.copy_all(split, [operand(node), *split.inputs[1:]], axis=perm[axis])
    for old, part in zip(map(required, split.outputs), parts):
        shape, squeezed = shape_of(old), result(required(proposal.sole_reader(old, *RESHAPES)))
        if shape[axis] != 1 or shape_of(squeezed) != shape[:axis] + shape[axis + 1 :]:
            return False
        part = proposal.emit_with_lists("Squeeze", part, axes=[perm[axis]])
        proposal.replace(squeezed, transposed(proposal, part, rest))
    return True


@rule("axes", "Unsqueeze", "Reshape")
def reduce_keeps_axes(node: Node, proposal: Proposal) -> Value | None:
    """Unsqueeze(ReduceSum(x)) that puts the reduced axes back -> ReduceSum(x) with keepdims, and so for its kin"""
    inner = proposal.sole_source(operand(node), *REDUCTIONS, "ArgMax", "ArgMin")
    if inner is None or inner.operation.attributes["keepdims"]:
        return None
    kept = tuple(1 if axis in reduced_by(inner) else size for axis, size in enumerate(shape_of(operand(inner))))
    return proposal.copy(inner, *inner.inputs, keepdims=1) if kept == result(node).fact.shape else None
