"""Rules for scatters and gathers whose indices are known."""

from math import prod

import numpy as np

from folding.analysis.arguments import constant_of, operand, result, shape_of
from folding.errors import Declined, Reason, required
from folding.graph.ir import Node, Value
from folding.ops.traits import GATHERS, INDEXED, RESHAPES, SCATTERS
from folding.shapes.facts import static_shape
from passes.engine.builder import reshaped, windowed
from passes.engine.price import Policy
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.engine.sizes import constant_cuts
from passes.peephole.cuts import cut_from_concat, cut_from_slice
from passes.scatters.selection import flat_positions, reduction_of, selection_of, updates_of
from passes.scatters.writes import Writes

_INDEXED_SCATTERS = SCATTERS & INDEXED


@rule("movement", *SCATTERS)
def scatter_of_nothing(node: Node, proposal: Proposal) -> Value | None:
    """Scatter(x, indices, no updates) -> x"""
    return operand(node) if 0 in shape_of(updates_of(node)) else None


@rule("movement", *_INDEXED_SCATTERS)
def scatter_of_everything(node: Node, proposal: Proposal) -> Value | None:
    """Scatter(x, every index in order, updates) -> updates"""
    indices, updates, shape = required(constant_of(operand(node, 1))), updates_of(node), shape_of(operand(node))
    if reduction_of(node) != "none" or not indices.shape:
        return None
    depth, places = (indices.shape[-1], indices.shape[:-1]) if node.kind == "ScatterND" else (len(shape), indices.shape)
    if prod(places) != prod(required(static_shape(shape[:depth]))) or updates.fact.shape != places + shape[depth:]:
        return None
    return reshaped(proposal, updates, shape) if np.array_equal(flat_positions(node), np.arange(prod(places))) else None


@rule("indices", *SCATTERS, policy=Policy.PORTABLE)
def scatter_to_concat(node: Node, proposal: Proposal) -> bool:
    """Scatters that write slices of x -> Concat(Slice(x), a, b), or a Pad if the rest of x is one number"""
    writes = Writes(proposal)
    writes.follow(node)
    writes.propose()
    proposal.if_slower = f"Slices and a Concat would take longer; --avoid-ops {node.kind} rewrites it all the same"
    return True


@rule("indices", *_INDEXED_SCATTERS)
def scatter_chain(node: Node, proposal: Proposal) -> Value | None:
    """Scatter(Scatter(x, indices, a), indices, b) -> Scatter(x, indices, b)"""
    inner = proposal.source(operand(node), node.kind)
    if inner is None or reduction_of(node) != "none" or operand(inner, 1).fact is not operand(node, 1).fact:
        return None
    same_axis = inner.operation.attributes.get("axis") == node.operation.attributes.get("axis")
    return proposal.copy(node, operand(inner), *node.inputs[1:]) if same_axis else None


def _as_slice(node: Node, proposal: Proposal) -> Value | None:
    """Take what a gather reads with a Slice, if that is a window. The result may lack the gather's shape."""
    data = operand(node)
    # Quantizers and fusions know a table by its Gather, and shape values have a pass of their own.
    if data.fact.constant or data.fact.symbols:
        return None
    try:
        spans, _, axes = selection_of(node)
    except Declined as refusal:
        if node.kind == "Gather" and refusal.reason != Reason.OUT_OF_BOUNDS:
            return None  # such as `x[:, 0]` on a dynamic axis, which is at its best as it is
        raise
    kept = [axis for axis in axes if axis is not None]
    if kept != sorted(kept) or any(span.step < 0 for span in spans):
        return None
    cuts = constant_cuts(spans, shape_of(data))
    earlier = cuts and (cut_from_concat(proposal, data, cuts) or cut_from_slice(proposal, data, cuts))
    return earlier or windowed(proposal, data, shape_of(data), spans)


@rule("indices", *GATHERS)
def gather_to_slice(node: Node, proposal: Proposal) -> bool:
    """Gather(x, evenly spaced indices) -> Slice(x), with a reshape that follows it, as in Unsqueeze(Gather(x, 4))"""
    reader = proposal.sole_reader(result(node), *RESHAPES)
    if (taken := _as_slice(node, proposal)) is None:
        return False
    for old in (result(reader), result(node)) if reader and operand(reader) is result(node) else (result(node),):
        if old.fact.shape is not None and (new := reshaped(proposal, taken, old.fact.shape)):
            proposal.replace(old, new)
            if node.kind in INDEXED:
                proposal.policy = Policy.PORTABLE
            return True
    return False
