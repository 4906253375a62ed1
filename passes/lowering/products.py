"""Lowerings that end in a sum."""

from math import prod

import numpy as np

from folding import limits
from folding.analysis.arguments import axis_of, constant_of, operand, optional, shape_of
from folding.dtypes import NUMPY, Array, is_float
from folding.errors import NotChanged, Reason, require
from folding.graph.ir import Node, Value
from folding.kernels.slicing import element_coordinates, tuple_coordinates
from folding.shapes.dims import Shape
from folding.shapes.facts import static_shape
from folding.storage.tensors import ArrayTensor
from passes.engine.builder import cast, dtype_of, in_shape, known_shape, number, transposed, widened
from passes.engine.proposal import Proposal
from passes.engine.rule import lowering
from passes.lowering.einsum import spelled_einsum


@lowering("Gemm", exact=False)
def gemm_as_matmul(node: Node, proposal: Proposal) -> list[Value]:
    """Gemm(a, b, c) -> MatMul(a, b) * alpha + c * beta"""
    attributes, dtype = node.operation.attributes, dtype_of(operand(node))
    alpha, beta = attributes["alpha"], attributes["beta"]
    is_scaled = alpha != 1 or beta not in (0, 1)
    require(is_float(NUMPY[dtype]) or not is_scaled, Reason.UNDEFINED_RESULT, "it scales integers by a float")

    def term(position: int, is_turned: bool = False) -> Value:
        value = transposed(proposal, operand(node, position), [1, 0] if is_turned else [])
        return widened(proposal, value) if is_scaled else value

    def scaled(value: Value, factor: float) -> Value:
        return value if factor == 1 else proposal.emit("Mul", value, number(proposal, factor, value))

    total = scaled(proposal.emit("MatMul", term(0, attributes["transA"]), term(1, attributes["transB"])), alpha)
    if optional(node, 2) and beta:
        total = proposal.emit("Add", total, scaled(term(2), beta))
    return [cast(proposal, total, dtype)]


@lowering("Einsum", exact=False)
def einsum_as_matmul(node: Node, proposal: Proposal) -> list[Value]:
    """Einsum(a, b, ...) -> MatMul(a, b) for each pair, with Transposes, Reshapes and sums around it"""
    return [spelled_einsum(node, proposal)]


def _fixed(sizes: Shape) -> tuple[int, ...]:
    if (static := static_shape(sizes)) is None:
        raise NotChanged(Reason.DYNAMIC_AXIS, "an axis that it scatters along is dynamic")
    return static


@lowering("ScatterElements", "ScatterND", exact=False)
def scatter_as_sum(node: Node, proposal: Proposal) -> list[Value]:
    """Scatter(x, constant, updates) that adds -> x + ReduceSum(Gather(Pad(updates), those of each target))"""
    data, given, updates = operand(node), operand(node, 1), operand(node, 2)
    spread = given.producer if node.kind == "ScatterElements" and given.producer else None
    indices = constant_of(operand(spread) if spread and spread.kind == "Expand" else given)
    adds = node.operation.attributes.get("reduction") == "add"
    require(adds, Reason.NO_LOWERING, "it does not add, and its indices are not evenly spaced")
    if indices is None:
        raise NotChanged(Reason.RUNTIME_INPUT, "its indices are known only at run time")
    too_large = f"as a Gather it would need indices of over {limits.LOWERED_BYTES:,} bytes"
    require(indices.nbytes <= limits.LOWERED_BYTES, Reason.TOO_MUCH_WORK, too_large)
    shape, places = known_shape(data), indices.array()
    require(places.size, Reason.NO_LOWERING, "it scatters nothing")
    # The sum mixes the axes from `start` to `stop`, and treats all positions along the others alike.
    if node.kind == "ScatterND":
        start, stop = 0, places.shape[-1]
        coordinates = tuple_coordinates(_fixed(shape[:stop]), places)
    else:
        axis, extent = axis_of(node), known_shape(given)
        places = places.reshape((1,) * (len(extent) - places.ndim) + places.shape)
        alike = [
            other != axis and size == shape[other] and bool((places == places.take([0], other)).all())
            for other, size in enumerate(extent)
        ]
        start, stop = alike.index(False), len(alike) - alike[::-1].index(False)
        require(prod(_fixed(extent[start:stop])) <= limits.LOWERED_BYTES, Reason.TOO_MUCH_WORK, too_large)
        line = places[(0,) * start + (...,) + (0,) * (len(alike) - stop)]
        places = np.broadcast_to(line, _fixed(extent[start:stop]))
        coordinates = element_coordinates(_fixed(shape[start:stop]), places, axis - start)
    sizes = _fixed(shape[start:stop])
    require(sizes and prod(sizes) and places.size, Reason.NO_LOWERING, "it scatters along no axis, or nothing")
    targets = np.ravel_multi_index(coordinates, sizes).ravel()
    most = int(np.unique(targets, return_counts=True)[1].max())
    require(8 * prod(sizes) * most <= limits.LOWERED_BYTES, Reason.TOO_MUCH_WORK, too_large)
    lines = in_shape(proposal, updates, (*shape[:start], len(targets), *shape[stop:]))
    widths = [int(axis == len(shape_of(lines)) + start) for axis in range(2 * len(shape_of(lines)))]
    padded = proposal.emit("Pad", lines, proposal.integers(widths))
    table = proposal.constant(ArrayTensor(_updates_by_target(targets, prod(sizes), most)), "updates_by_target")
    terms = proposal.emit("Gather", padded, table, axis=start)
    sums = proposal.emit("ReduceSum", terms, proposal.integers([start + 1]), keepdims=0)
    return [proposal.emit("Add", data, in_shape(proposal, sums, shape))]


def _updates_by_target(targets: Array, count: int, most: int) -> Array:
    """List the updates of each target in a row. The position after the last update, a zero, fills the rows up."""
    order = np.argsort(targets, kind="stable")
    ranked = targets[order]
    table = np.full((count, most), len(targets), np.int64)
    table[ranked, np.arange(len(ranked)) - np.searchsorted(ranked, ranked)] = order
    return table
