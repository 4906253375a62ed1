"""Rules for scatters whose indices are known."""

from math import prod

import numpy as np

from folding import limits
from folding.descriptions.arguments import constant_of, operand, shape_of
from folding.descriptions.copying import copy_time
from folding.descriptions.selection import SCATTERS, flat_positions, reduction_of, updates_of
from folding.errors import Declined, Reason, required
from folding.graph.ir import Node, Value
from folding.shapes.facts import static_shape, static_size
from passes.engine.pricing import quote
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.rules.layout import reshaped
from passes.rules.writes import Writes

_INDEXED = ("Scatter", "ScatterElements", "ScatterND")


@rule("movement", *SCATTERS)
def scatter_of_nothing(node: Node, proposal: Proposal) -> Value | None:
    """Scatter(x, indices, no updates) -> x"""
    return operand(node) if 0 in shape_of(updates_of(node)) else None


@rule("movement", *_INDEXED)
def scatter_of_everything(node: Node, proposal: Proposal) -> Value | None:
    """Scatter(x, every index in order, updates) -> updates"""
    indices, updates, shape = required(constant_of(operand(node, 1))), updates_of(node), shape_of(operand(node))
    if reduction_of(node) != "none" or not indices.shape:
        return None
    depth, places = (indices.shape[-1], indices.shape[:-1]) if node.kind == "ScatterND" else (len(shape), indices.shape)
    if prod(places) != prod(required(static_shape(shape[:depth]))) or updates.fact.shape != places + shape[depth:]:
        return None
    return reshaped(proposal, updates, shape) if np.array_equal(flat_positions(node), np.arange(prod(places))) else None


@rule("indices", *SCATTERS)
def scatter_to_concat(node: Node, proposal: Proposal) -> bool:
    """Scatter(Scatter(x, a window, a), a window, b) ... -> Concat(Slice(x), a, b), or Pad where the rest is a fill"""
    writes = Writes(proposal)
    writes.follow(node)
    writes.propose()
    if proposal.run.avoids(node):
        return True
    # A scatter copies its data once. What a write leaves is copied twice: by a Slice, and again by the Concat.
    offer, sizes = quote(proposal), [static_size(value.fact.shape) for value in writes.views]
    is_small = all(size is not None and size <= limits.SMALL_ELEMENTS for size in sizes)
    if not is_small and sum(map(copy_time, offer.nodes)) > sum(map(copy_time, offer.dying)):
        detail = f"Slices and a Concat would take longer; --avoid-ops {node.kind} rewrites it all the same"
        raise Declined(Reason.SLOWER, detail)
    return True


@rule("indices", *_INDEXED)
def scatter_chain(node: Node, proposal: Proposal) -> Value | None:
    """Scatter(Scatter(x, indices, a), indices, b) -> Scatter(x, indices, b)"""
    inner = proposal.source(operand(node), node.kind)
    if inner is None or reduction_of(node) != "none" or operand(inner, 1).fact is not operand(node, 1).fact:
        return None
    same_axis = inner.operation.attributes.get("axis") == node.operation.attributes.get("axis")
    return proposal.copy(node, operand(inner), *node.inputs[1:]) if same_axis else None
