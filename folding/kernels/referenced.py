"""Rare ops, which `onnx.reference` evaluates.

An op is listed only with a guard. The guard refuses the forms on which the reference and onnxruntime differ, and
gives the cost: the elements of the largest array that the reference makes, and its work.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from folding.dtypes import Array, is_float
from folding.errors import NotChanged, Reason, require
from folding.kernels.checks import checked_axis, inexact, integers, reserve, scalar, spend
from folding.kernels.registry import kernel
from folding.kernels.rounding import finite, rounded, wide
from folding.ops.operations import Operation

Effort = tuple[int, int]
Guard = Callable[..., Effort]  # of the attributes, then the inputs
Attributes = dict[str, Any]

_STEP = 3000  # one step of a loop in Python, in element visits


def _referenced(*op_types: str, since: int = 1) -> Callable[[Guard], Guard]:
    def register(guard: Guard) -> Guard:
        def evaluate(*inputs: Array | None, operation: Operation) -> tuple[Array, ...]:
            inexact(operation.op_type)
            given = [array for array in inputs if array is not None]
            require(all(array.size for array in given), Reason.UNDEFINED_RESULT, "an input is empty")
            elements, work = guard(operation.attributes, *inputs)
            reserve([elements], np.float32)
            spend(work + 20 * elements)
            dtype = next((array.dtype for array in given if is_float(array.dtype)), np.dtype(np.float32))
            return tuple(rounded(finite(wide(result)), dtype) for result in _run(operation, inputs))

        for op_type in op_types:
            kernel(op_type, since=since)(evaluate)
        return guard

    return register


def _run(operation: Operation, inputs: tuple[Array | None, ...]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    names = ["" if array is None else f"in{i}" for i, array in enumerate(inputs)]
    outputs = [f"out{i}" if named else "" for i, named in enumerate(operation.outputs)]
    node = NodeProto(op_type=operation.op_type, input=names, output=outputs, attribute=operation.protos)
    # The reference would fill in the defaults of the newest schema, not of the one in force.
    defaults = {name: value for name, value in operation.attributes.items() if name not in operation.given()}
    node.attribute.extend(helper.make_attribute(*item) for item in defaults.items() if isinstance(item[1], int))
    feeds = {name: wide(a) if is_float(a.dtype) else a for name, a in zip(names, inputs) if a is not None}
    try:
        evaluator: Any = ReferenceEvaluator(node, opsets={"": operation.opset})
        results = dict(zip(filter(None, outputs), evaluator.run([*filter(None, outputs)], feeds)))
    except MemoryError:
        raise
    except Exception as error:  # it has no checks of its own, and fails on an invalid node in any way
        raise NotChanged(Reason.BAD_ARGUMENT, f"onnx.reference rejects it: {str(error)[:200]}") from None
    return [np.asarray(results.get(name, 0.0)) for name in outputs]


def _agrees(condition: object, what: str) -> None:
    require(condition, Reason.RUNTIMES_DISAGREE, "onnx.reference and onnxruntime differ on {}", what)


def _ranked(array: Array, *ranks: int) -> tuple[int, ...]:
    require(array.ndim in ranks, Reason.RANK_MISMATCH, "an input has rank {}", array.ndim)
    return array.shape


@_referenced("RotaryEmbedding")
def rotary_embedding(
    attributes: Attributes, x: Array, cos: Array, sin: Array, positions: Array | None = None
) -> Effort:
    shape = _ranked(x, 3, 4)
    tokens = (shape[0], shape[-2])
    fits = cos.shape == sin.shape and (cos.shape[:-1] if positions is None else positions.shape) == tokens
    require(fits, Reason.SHAPE_MISMATCH, "the caches or the positions do not fit X")
    if positions is not None:
        inside = ((positions >= 0) & (positions < _ranked(cos, 2)[0])).all()
        require(inside, Reason.OUT_OF_BOUNDS, "a position is outside the cache")
    return x.size + prod(tokens) * cos.shape[-1], 0


@_referenced("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")
def loss(attributes: Attributes, scores: Array, labels: Array, weights: Array | None = None) -> Effort:
    fits = scores.ndim >= 2 and labels.shape == scores.shape[:1] + scores.shape[2:]
    require(fits, Reason.SHAPE_MISMATCH, "the labels do not fit the scores")
    require(weights is None or weights.shape == scores.shape[1:2], Reason.SHAPE_MISMATCH, "the weights do not fit")
    require(attributes["reduction"] in ("none", "sum", "mean"), Reason.BAD_ATTRIBUTE, "an unknown reduction")
    counted = labels[labels != attributes.get("ignore_index")]
    require(((counted >= 0) & (counted < scores.shape[1])).all(), Reason.OUT_OF_BOUNDS, "a label is no class")
    finite(scores)
    return scores.size, _STEP * labels.size


@_referenced("GridSample", since=20)
def grid_sample(attributes: Attributes, x: Array, grid: Array) -> Effort:
    rank = len(_ranked(x, 4, 5)) - 2
    require(grid.shape[:1] + grid.shape[rank + 1 :] == (len(x), rank), Reason.SHAPE_MISMATCH, "the grid does not fit X")
    finite(x)
    sizes = np.array(x.shape[:1:-1])
    corners, mode, padding = attributes["align_corners"], attributes["mode"], attributes["padding_mode"]
    places = (finite(grid) + 1) / 2 * (sizes - 1) if corners else ((finite(grid) + 1) * sizes - 1) / 2
    _agrees(sizes.min() > 1 and np.abs(places).max() < 1000, "an axis of size 1, and places far outside")
    _agrees(mode != "cubic" or padding == "zeros", "cubic sampling past the border")
    if mode == "nearest":
        gap = np.abs(places % 1 - 0.5)
        _agrees(
            ((gap > 1e-3) | ((gap == 0) & (padding != "reflection"))).all(), "the nearer of two equally near places"
        )
    elements = grid.size // rank * x.shape[1]
    return elements, elements * 4**rank * 10 * _STEP


@_referenced("AffineGrid")
def affine_grid(attributes: Attributes, theta: Array, size: Array) -> Effort:
    batch, _, *sizes = shape = integers(size, "size") + [0] * (2 - size.size)
    fits = len(sizes) in (2, 3) and theta.shape == (batch, len(sizes), len(sizes) + 1)
    require(fits, Reason.SHAPE_MISMATCH, "theta does not fit the size {}", shape)
    _agrees(min(sizes) > 1, "an axis of size 1")
    return 4 * batch * prod(sizes), 0


@_referenced("DFT")
def fourier(attributes: Attributes, x: Array, length: Array | None = None, axis: Array | None = None) -> Effort:
    require(
        x.ndim >= 2 and x.shape[-1] <= 2, Reason.SHAPE_MISMATCH, "the last axis does not hold real or complex numbers"
    )
    along = checked_axis(attributes.get("axis", -2) if axis is None else int(scalar(axis, "axis")), x.ndim)
    require(along < x.ndim - 1, Reason.BAD_AXIS, "the last axis cannot be transformed")
    points = x.shape[along] if length is None else int(scalar(length, "dft_length"))
    _agrees(points > 0 and not (attributes["onesided"] and (attributes["inverse"] or x.shape[-1] == 2)), "this half")
    elements = 4 * x.size // x.shape[along] * max(points, x.shape[along])
    return elements, 50 * elements


@_referenced("Col2Im")
def columns_to_image(attributes: Attributes, x: Array, image: Array, block: Array) -> Effort:
    require(is_float(x.dtype), Reason.NO_KERNEL, "only floats are summed")
    sizes, taps = integers(image, "image_shape"), integers(block, "block_shape")
    require(len(sizes) == len(taps) and min(sizes + taps) > 0, Reason.BAD_ARGUMENT, "an invalid image or block")
    return prod(_ranked(x, 3)[:2]) // prod(taps) * prod(sizes), 10 * _STEP * x.size


@_referenced("Det")
def determinant(attributes: Attributes, x: Array) -> Effort:
    require(x.ndim >= 2 and x.shape[-1] == x.shape[-2], Reason.SHAPE_MISMATCH, "the matrices are not square")
    return x.size, x.size * x.shape[-1]


@_referenced("CausalConvWithState")
def causal_convolution(attributes: Attributes, x: Array, weights: Array, *others: Array | None) -> Effort:
    batch, channels, length = _ranked(x, 3)
    require(weights.shape[:-1] == (channels, 1), Reason.SHAPE_MISMATCH, "the weights do not fit the channels")
    elements = batch * channels * (length + weights.shape[2] * abs(attributes.get("dilation", 1)))
    return elements * weights.shape[2], _STEP * channels * weights.shape[2] * (10 + batch * length)
