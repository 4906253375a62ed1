"""Rules for chains of reshapes and transposes."""

from itertools import dropwhile

import numpy as np

from folding.analysis.arguments import axis_of, operand, perm_of, result, shape_of
from folding.analysis.axis_maps import reduced_by
from folding.analysis.permutations import PERMUTING, order_after
from folding.errors import Reason, matched, require, required
from folding.graph.ir import Node, Value
from folding.ops.traits import ELEMENTWISE, REDUCTIONS, RESHAPES, UNARY, VIEWS
from folding.shapes.dims import low
from passes.engine.builder import reshaped, transposed
from passes.engine.price import Policy
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.layout.permuting import block_of, rearranged

_MOST_ELEMENTWISE = 16  # between two Reshapes
_REDUCING = (*REDUCTIONS, "ArgMax", "ArgMin")


@rule("movement", *RESHAPES, after=RESHAPES)
def reshape_chain(node: Node, proposal: Proposal) -> Value | None:
    """Reshape(Reshape(x)) -> Reshape(x), also for Squeeze, Unsqueeze and Flatten"""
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
        new = proposal.copy(node, data, target)
        return new if new.fact.shape == shape else None  # the inner node may be what tells the size of a -1
    return None


@rule("movement", "Transpose", after=["Transpose"], policy=Policy.AS_AT_LOAD)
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


@rule("movement", *PERMUTING, after=PERMUTING)
def transpose_between_reshapes(node: Node, proposal: Proposal) -> Value | None:
    """Any run of Reshapes and Transposes -> one Transpose and the fewest Reshapes, or DepthToSpace or SpaceToDepth"""
    run = [*proposal.sole_sources(operand(node), *PERMUTING)[1], node]
    if shared := proposal.source(operand(run[0]), *RESHAPES):
        run.insert(0, shared)
    moves = sum(each.kind not in RESHAPES for each in run)
    if not moves or len(run) < 2:
        return None
    data, shape = operand(run[0]), shape_of(result(node))
    if len(run) == 2 and moves == 1 and len(shape_of(data)) != len(shape):
        return None  # the most common run by far: one node must change the rank, and the other moves the elements
    return rearranged(proposal, data, order_after(run), shape)


@rule("movement", "Conv", after=VIEWS, exact=False)
def unshuffle_before_conv(node: Node, proposal: Proposal) -> Value | None:
    """Conv(a pixel unshuffle of x, w) -> Conv(SpaceToDepth(x), w with its channels in that op's order)"""
    data, run = proposal.sole_sources(operand(node), *VIEWS)
    if len(run) < 2 or node.operation.attributes["group"] != 1 or not operand(node, 1).tensor:
        return None
    block = matched(block_of("SpaceToDepth", "CRD", shape_of(data), order_after(run), shape_of(operand(node))))
    channels = np.arange(required(operand(node, 1).tensor).shape[1]).reshape(-1, block * block).T.ravel().tolist()
    weights = proposal.emit("Gather", operand(node, 1), proposal.integers(channels), axis=1)
    moved = proposal.emit("SpaceToDepth", data, blocksize=block)
    return proposal.copy(node, moved, weights, *node.inputs[2:]) if proposal.is_constant(weights) else None


@rule("movement", *RESHAPES, after=ELEMENTWISE)
def reshapes_cancel(node: Node, proposal: Proposal) -> Value | None:
    """Reshape(f(Reshape(x))) -> f(x), for a few elementwise ops f whose other inputs fit both shapes"""
    if not proposal.source(operand(node), *ELEMENTWISE):
        return None
    inner, outer, forms = shape_of(operand(node)), shape_of(result(node)), dict[Value, Value]()
    budget = iter(range(_MOST_ELEMENTWISE))

    def form(value: Value) -> Value:
        shape = shape_of(value)
        if shape != inner:  # It is stretched along leading axes, and the others must be the same in both shapes.
            own = tuple(dropwhile(lambda size: size == 1, shape))
            fits = len(shape) <= len(outer) and all(own == each[len(each) - len(own) :] for each in (inner, outer))
            require(fits, Reason.SHAPE_MISMATCH, "an input fits only one shape")
            return value
        if value not in forms:
            maker = matched(proposal.source(value, *RESHAPES, *ELEMENTWISE))
            if maker.kind in RESHAPES:
                forms[value] = matched(reshaped(proposal, operand(maker), outer))
            else:
                matched(next(budget, None))
                require(
                    maker.kind in UNARY or not proposal.run.needs_shape(maker),
                    Reason.INEXACT,
                    "it may round differently",
                )
                forms[value] = proposal.copy(maker, *(each and form(each) for each in maker.inputs))
        return forms[value]

    new = form(operand(node))
    fits = inner and new.fact.shape == outer  # it does not if all inputs are stretched
    return new if fits and not any(each.kind in RESHAPES for each in proposal.nodes) else None


@rule("axes", "Transpose", when=lambda node: any(reader.kind == "Split" for reader in result(node).uses))
def transpose_after_split(node: Node, proposal: Proposal) -> bool:
    """Squeeze(Split(Transpose(x))) for each part -> Transpose(Squeeze(Split(x))), if it then moves one axis alone"""
    split = matched(proposal.sole_reader(result(node), "Split"))
    perm, axis = perm_of(node), axis_of(split)
    rest = [source - (source > perm[axis]) for source in perm if source != perm[axis]]
    parts = proposal.copy_all(split, [operand(node), *split.inputs[1:]], axis=perm[axis])
    for old, part in zip(map(matched, split.outputs), parts):
        shape, squeezed = shape_of(old), result(matched(proposal.sole_reader(old, *RESHAPES)))
        if shape[axis] != 1 or shape_of(squeezed) != shape[:axis] + shape[axis + 1 :]:
            return False
        part = proposal.emit_with_lists("Squeeze", part, axes=[perm[axis]])
        proposal.replace(squeezed, transposed(proposal, part, rest))
    return True


@rule("axes", "Unsqueeze", "Reshape", after=_REDUCING)
def reduce_keeps_axes(node: Node, proposal: Proposal) -> Value | None:
    """Unsqueeze(ReduceSum(x)) that puts the reduced axes back -> ReduceSum(x) with keepdims, for any reduction"""
    inner = proposal.sole_source(operand(node), *_REDUCING)
    if inner is None or inner.operation.attributes["keepdims"]:
        return None
    kept = tuple(1 if axis in reduced_by(inner) else size for axis, size in enumerate(shape_of(operand(inner))))
    return proposal.copy(inner, *inner.inputs, keepdims=1) if kept == result(node).fact.shape else None
