"""Rules for scatters whose indices are known."""

from math import prod

import numpy as np

from folding import limits
from folding.descriptions.arguments import (
    constant_of,
    operand,
    shape_of,
)
from folding.errors import required
from folding.graph.ir import Node, Value
from folding.kernels.slicing import element_coordinates, tuple_coordinates
from folding.shapes.facts import static_shape
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.rules.layout import reshaped

_SCATTERS = ("Scatter", "ScatterElements", "ScatterND")


@rule("movement", *_SCATTERS)
def scatter_of_nothing(node: Node, proposal: Proposal) -> Value | None:
    """Scatter(x, indices, no updates) -> x"""
    return operand(node) if 0 in shape_of(operand(node, 2)) else None


@rule("movement", *_SCATTERS)
def scatter_of_everything(node: Node, proposal: Proposal) -> Value | None:
    """Scatter(x, every index in order, updates) -> updates"""
    indices, updates = required(constant_of(operand(node, 1))), operand(node, 2)
    shape, attributes = shape_of(operand(node)), node.operation.attributes
    if attributes.get("reduction", "none") != "none" or indices.nbytes > limits.RESULT_BYTES or not indices.shape:
        return None
    depth = indices.shape[-1] if node.kind == "ScatterND" else len(shape)
    covered = required(static_shape(shape[:depth]))
    places = indices.shape[:-1] if node.kind == "ScatterND" else indices.shape
    if not depth or not prod(covered) or prod(places) != prod(covered) or updates.fact.shape != places + shape[depth:]:
        return None
    if node.kind == "ScatterND":
        coordinates = tuple_coordinates(covered, indices.array())
    else:
        coordinates = element_coordinates(covered, indices.array(), attributes["axis"])
    in_order = np.array_equal(np.ravel_multi_index(coordinates, covered).ravel(), np.arange(prod(covered)))
    return reshaped(proposal, updates, shape) if in_order else None
