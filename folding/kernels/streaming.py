"""Which results of weights can be computed a part at a time, and from which parts of the operands."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from folding.dtypes import CODES, DOUBLE, FLOAT, NUMPY, STRING, Array, is_lossless
from folding.kernels.checks import Poisoned, broadcast_shape, checked_axis, checked_indices, integers
from folding.kernels.linear import einsum_labels
from folding.kernels.movement import permutation
from folding.kernels.reductions import reduced_axes
from folding.kernels.registry import Kernel
from folding.kernels.slicing import Ranges, slice_window, take
from folding.ops.operations import Operation
from folding.ops.traits import RESHAPES
from folding.storage.rearranged import GatheredTensor, JoinedTensor, ReshapedTensor, SlicedTensor
from folding.storage.tensors import ComputedTensor, Labels, StreamedTensor, Tensor

Call = Callable[..., list[Any]]  # from the arrays of the inputs that are given, to the outputs

_REREAD_WORK = 8  # for each element of a product's operand, which is computed again for each block of the result


class View(ComputedTensor):
    """The result of a kernel that only picks or rearranges elements, made anew for each use."""

    def __init__(self, shape: tuple[int, ...], call: Call, position: int, operands: Sequence[Tensor]) -> None:
        data = operands[0]
        super().__init__(data.dtype, shape, operands)
        self._call, self._position = call, position
        self.streams = self.at_hand = data.at_hand
        self.is_weight, self.work = data.is_weight, data.work

    def array(self) -> Array:
        return np.asarray(self._call(*(operand.array() for operand in self.operands))[self._position])


def rearranged(operation: Operation, call: Call, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    """Give the outputs of a kernel that is a view, without reading an element of its data."""
    data, *others = operands = [tensor for tensor in inputs if tensor]
    blank = np.broadcast_to(np.zeros((), NUMPY[data.dtype]), data.shape)
    shapes = [result.shape for result in call(blank, *(tensor.array() for tensor in others))]
    kind, attributes = operation.kind, operation.attributes
    if (
        (kind in RESHAPES or kind == "Identity")
        and data.streams
        and not (data.at_hand and data.array().flags.c_contiguous)
    ):
        return [ReshapedTensor(data, shapes[0])]
    if data.streams and not data.at_hand:
        if kind == "Transpose":
            order = permutation(attributes.get("perm"), blank.ndim)
            return [StreamedTensor(data.dtype, shapes[0], lambda x: x.transpose(order), [data], [sorted(order), order])]
        if kind == "Expand":
            return [StreamedTensor(data.dtype, shapes[0], lambda x: x, [data])]
        if kind == "Slice":
            bounds: Any = [tensor and tensor.array() for tensor in inputs[1:]]
            bounds = bounds or [attributes.get(name) for name in ("starts", "ends", "axes")]
            return [SlicedTensor(data, slice_window(data.shape, *bounds, version=operation.version))]
    if kind == "Split" and data.streams:
        axis = checked_axis(attributes["axis"], blank.ndim)
        windows = [list(map(range, shape)) for shape in shapes]
        for window, end in zip(windows, accumulate(shape[axis] for shape in shapes)):
            window[axis] = range(end - len(window[axis]), end)
        if not data.at_hand:
            return [SlicedTensor(data, window) for window in windows]
        return [View(shape, partial(_piece, window), 0, [data]) for shape, window in zip(shapes, windows)]
    return [View(shape, call, position, operands) for position, shape in enumerate(shapes)]


def _piece(window: Ranges, data: Array) -> list[Array]:
    """Take one output of a Split, without making the thousand others that it may have."""
    return [take(data, window)]


def streamed(
    operation: Operation, kernel: Kernel, call: Call, again: Call, operands: Sequence[Tensor]
) -> ComputedTensor | None:
    """Give the result as a tensor that is computed when it is read, or None if the kernel needs whole operands.

    `call` tries a corner now, at the run's expense. `again` computes the parts later.
    """
    if not all(tensor.streams and tensor.dtype != STRING for tensor in operands):
        return None
    if operation.kind == "Concat":
        axis = checked_axis(operation.attributes["axis"], len(operands[0].shape))
        others = {(len(t.shape), t.shape[:axis], t.shape[axis + 1 :]) for t in operands}
        return JoinedTensor(operands, axis) if len(others) == 1 else None
    if operation.kind == "Gather" and len(operands[1].shape) == 1 and operands[0].nbytes and operands[1].nbytes:
        axis = checked_axis(operation.attributes["axis"], len(operands[0].shape))
        positions = np.array(checked_indices(operands[1].array(), operands[0].shape[axis])) % operands[0].shape[axis]
        return GatheredTensor(operands[0], axis, positions) if (np.diff(positions) >= 0).all() else None
    labels = _labels(operation, kernel, operands)
    if labels is None or not all(prod(tensor.shape) for tensor in operands):
        return None
    *given, kept = labels
    sizes = dict.fromkeys(kept, 1)
    for own, tensor in zip(given, operands):
        for label, size in zip(own, tensor.shape):
            if label in sizes:
                sizes[label] = broadcast_shape([sizes[label]], [size])[0]
    # Two positions on each axis show the kernel which axes broadcast.
    cuts = [tuple(slice(2 if label in sizes else None) for label in own) for own in given]
    if max(prod(len(range(n)[c]) for n, c in zip(t.shape, cut)) for t, cut in zip(operands, cuts)) > 1 << 22:
        return None
    corner = call(*(tensor.part(cut) for tensor, cut in zip(operands, cuts)))[0]
    if isinstance(corner, Poisoned) or corner.dtype == object:
        return None
    return StreamedTensor(CODES[corner.dtype], tuple(sizes.values()), _defined(again), operands, labels)


class Undefined(Exception):
    """A part has undefined elements, of which only a whole result keeps track."""


def _defined(call: Call) -> Callable[..., Array]:
    def compute(*parts: Array) -> Array:
        result = call(*parts)[0]
        if isinstance(result, Poisoned):
            raise Undefined
        return np.asarray(result)

    return compute


def may_refuse(operation: Operation, source: int, result: int) -> bool:
    """Tell whether it takes all the values to know that the kernel accepts them."""
    if operation.kind in ("Concat", "Gather"):
        return False
    plain = operation.kind in ("Add", "Sub", "Mul", "Div", "MatMul")
    return not (result in (FLOAT, DOUBLE) and (plain or (operation.kind == "Cast" and is_lossless(source, result))))


def _labels(operation: Operation, kernel: Kernel, operands: Sequence[Tensor]) -> Sequence[Labels] | None:
    """Label the axes of each operand and of the result as Einsum does, or give None if the op cannot be streamed."""
    kind, attributes, ranks = operation.kind, operation.attributes, [len(tensor.shape) for tensor in operands]
    if kernel.elementwise:
        return [range(-rank, 0) for rank in (*ranks, max(ranks))]
    if kind.startswith("Reduce") or kind in ("ArgMax", "ArgMin"):
        return _reduction_labels(attributes, operands)
    if any(tensor.work > _REREAD_WORK * prod(tensor.shape) for tensor in operands):
        return None
    if kind == "Einsum":
        given, kept = einsum_labels(attributes["equation"], ranks)
        return [*given, kept]
    if kind == "Gemm" and ranks[:2] == [2, 2] and max(ranks) == 2:
        a, b = "ki" if attributes["transA"] else "ik", "jk" if attributes["transB"] else "kj"
        return [a, b, *("ij"[2 - rank :] for rank in ranks[2:]), "ij"]
    if kind == "MatMul" and min(ranks):
        a, b = "ik"[-ranks[0] :], "kj"[: ranks[1]]
        last = (a, b, (a + b).replace("k", ""))
        return [[*range(2 - rank, 0), *own] for rank, own in zip((*ranks, max(ranks)), last)]
    return None


def _reduction_labels(attributes: dict[str, Any], operands: Sequence[Tensor]) -> Sequence[Labels]:
    rank = len(operands[0].shape)
    axes = operands[1].array() if operands[1:] else [attributes["axis"]] if "axis" in attributes else None
    listed = integers(attributes.get("axes", ()) if axes is None else axes, "axes")
    over = reduced_axes(listed, rank, attributes.get("noop_with_empty_axes", 0))
    kept: list[Hashable] = [axis for axis in range(rank) if axis not in over]
    if attributes["keepdims"]:
        kept = [("reduced", axis) if axis in over else axis for axis in range(rank)]
    return [range(rank), *(["axes"] for _ in operands[1:]), kept]
