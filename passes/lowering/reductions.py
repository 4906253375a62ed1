"""Lowerings of the ops that sum or compare along axes."""

from math import inf, prod
from typing import Any

import numpy as np

from folding import limits
from folding.analysis.arguments import operand
from folding.analysis.axis_maps import reduced_by
from folding.analysis.range_rules import largest_finite
from folding.dtypes import FLOAT16, FLOATS, NUMPY
from folding.errors import NotChanged, Reason, require
from folding.graph.ir import Node
from folding.kernels.checks import checked_axis
from folding.kernels.slicing import Cut
from folding.shapes.facts import static_shape
from folding.storage.tensors import ArrayTensor
from passes.engine.builder import known_shape, reduced, sliced, transposed
from passes.lowering.terms import Term, formula


def _along(op_type: str, x: Term, axes: list[int]) -> Term:
    return x.like(reduced(x.proposal, op_type, x.value, axes))


def _reduced_as(node: Node, op_type: str, x: Term, **changes: Any) -> Term:
    """Emit another reduction over the axes of this one."""
    x.require_floats()
    attributes, inputs = node.operation.given() | changes, node.inputs[1:]
    if axes := attributes.pop("axes", None):
        listed, more = x.proposal.lists(op_type, axes=axes if x.opset >= 11 or min(axes) >= 0 else reduced_by(node))
        inputs, attributes = [*listed], attributes | more
    return x.like(x.proposal.emit(op_type, x.value, *inputs, **attributes))


@formula("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", exact=False, wide=True)
def reduction_as_sum(x: Term, *_: Term | None, node: Node) -> Term:
    """ReduceL2(x) -> Sqrt(ReduceSum(x * x)), also for ReduceL1, ReduceSumSquare and ReduceLogSum"""
    if node.kind == "ReduceLogSum":
        return _reduced_as(node, "ReduceSum", x).apply("Log")
    total = _reduced_as(node, "ReduceSum", x.apply("Abs") if node.kind == "ReduceL1" else x * x)
    return total.apply("Sqrt") if node.kind == "ReduceL2" else total


@formula("ReduceLogSumExp", exact=False, wide=True)
def log_sum_exp_formula(x: Term, *_: Term | None, node: Node) -> Term:
    """ReduceLogSumExp(x) -> Log(ReduceSum(Exp(x - m))) + m, where m is the maximum, made finite"""
    largest = largest_finite(x.dtype)
    most = _reduced_as(node, "ReduceMax", x, keepdims=1).clamped(-largest, largest)
    total = _reduced_as(node, "ReduceSum", (x - most).apply("Exp")).apply("Log")
    return total + (most if node.operation.attributes["keepdims"] else _reduced_as(node, "ReduceMax", most))


@formula("ReduceMean", exact=False, wide=True)
def mean_as_sum(x: Term, *_: Term | None, node: Node) -> Term:
    """ReduceMean(x) over fixed axes -> ReduceSum(x) / their size"""
    shape = known_shape(x.value)
    if (sizes := static_shape(tuple(shape[axis] for axis in reduced_by(node)))) is None:
        raise NotChanged(Reason.DYNAMIC_AXIS, "an axis that it reduces is dynamic")
    return _reduced_as(node, "ReduceSum", x) / max(prod(sizes), 1)


@formula("Softmax", "LogSoftmax", exact=False, wide=True)
def softmax_formula(x: Term, *, node: Node, axis: int) -> Term:
    """Softmax(x) -> Exp(x - ReduceMax(x)) / its ReduceSum, also for LogSoftmax"""
    axes = [axis] if node.operation.version >= 13 else list(range(len(known_shape(x.value))))[axis:]
    shifted = x - _along("ReduceMax", x, axes)
    powers = shifted.apply("Exp")
    total = _along("ReduceSum", powers, axes)
    return powers / total if node.kind == "Softmax" else shifted - total.apply("Log")


@formula("LpNormalization", exact=False, wide=True)
def lp_norm_formula(x: Term, *, axis: int, p: int) -> Term:
    """LpNormalization(x) -> x / norm, or 0 where the norm is 0"""
    require(p in (1, 2), Reason.BAD_ATTRIBUTE, "p is {}", p)
    total = _along("ReduceSum", x.apply("Abs") if p == 1 else x * x, [checked_axis(axis, len(known_shape(x.value)))])
    norm = total if p == 1 else total.apply("Sqrt")
    is_positive = (norm > 0).to(x.dtype)  # there is no Where before opset 9
    return x * is_positive / (norm + (1 - is_positive))


@formula("GlobalAveragePool", "GlobalMaxPool", exact=False)
def global_pool_formula(x: Term, *, node: Node) -> Term:
    """GlobalAveragePool(x) -> ReduceMean(x), and GlobalMaxPool(x) -> MaxPool(x) or ReduceMax(x)"""
    shape, lowest = known_shape(x.value), -inf if x.dtype == FLOAT16 else -largest_finite(x.dtype)
    axes = list(range(2, len(shape)))
    require(axes, Reason.RANK_MISMATCH, "its input has no axis beside batch and channels")
    if node.kind == "GlobalAveragePool":
        return _along("ReduceMean", x, axes)
    if (window := static_shape(shape[2:])) and all(window):
        return x.apply("MaxPool", kernel_shape=list(window))
    return _along("ReduceMax", x.like(lowest).where(x > lowest, x), axes)  # onnxruntime's pools pass over a NaN


def _scanned_axis(node: Node) -> tuple[int, int]:
    """Give the axis of a CumSum and its size."""
    shape, axes = known_shape(operand(node)), operand(node, 1).fact.integers()
    if not axes:
        raise NotChanged(Reason.RUNTIME_INPUT, "its axis is known only at run time")
    axis = checked_axis(axes[0], len(shape))
    if not isinstance(size := shape[axis], int):
        raise NotChanged(Reason.DYNAMIC_AXIS, "the axis that it sums along is dynamic")
    return axis, size


def _summed_by_shifts(x: Term, node: Node, exclusive: int, reverse: int) -> Term:
    """Add the term to itself, shifted by 1, 2, 4 and so on. Unlike a MatMul, this takes no NaN backwards."""
    (axis, size), rank = _scanned_axis(node), len(known_shape(x.value))

    def shifted(x: Term, by: int) -> Term:
        kept = sliced(x.proposal, x.value, {axis: Cut(by, size) if reverse else Cut(0, size - by)})
        pads = [by * (place == axis + rank * bool(reverse)) for place in range(2 * rank)]
        return x.like(x.proposal.emit_with_lists("Pad", kept, pads=pads))

    x = shifted(x, 1) if exclusive and size else x
    for step in range(max(size - 1, 0).bit_length()):
        x += shifted(x, 2**step)
    return x


@formula("CumSum")
def cumsum_as_matmul(x: Term, _: Term, *, node: Node, exclusive: int, reverse: int) -> Term:
    """CumSum(integers) -> MatMul(x, a triangle of ones), or along a long axis as for floats"""
    require(x.dtype not in FLOATS, Reason.INEXACT, "written with other ops, it may round differently")
    (axis, size), dtype = _scanned_axis(node), NUMPY[x.dtype]
    if not 0 < size * size * dtype.itemsize <= limits.LOWERED_BYTES:
        return _summed_by_shifts(x, node, exclusive, reverse)
    triangle = np.tri(size, k=-bool(exclusive), dtype=dtype)
    ones = x.proposal.constant(ArrayTensor(triangle if reverse else triangle.T.copy()), "triangle")
    swap = list(range(len(known_shape(x.value))))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    return x.like(transposed(x.proposal, x.proposal.emit("MatMul", transposed(x.proposal, x.value, swap), ones), swap))


@formula("CumSum", exact=False, wide=True)
def cumsum_as_shifts(x: Term, _: Term, *, node: Node, exclusive: int, reverse: int) -> Term:
    """CumSum(x) -> x + Pad(Slice(x)), for shifts by 1, 2, 4 and so on"""
    return _summed_by_shifts(x, node, exclusive, reverse)
