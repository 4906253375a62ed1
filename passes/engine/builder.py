"""The builder: the nodes that many rules emit, each in the form that suits the opset and the next tool.

Each function takes the proposal to emit into, and emits nothing where nothing needs doing. `sizes.py` has those that
compute with symbolic sizes.
"""

from collections.abc import Sequence

import numpy as np
from onnx import FunctionProto

from folding.analysis.arguments import optional, shape_of
from folding.analysis.views import constant_target, extra_ones
from folding.analysis.windows import Spans
from folding.dtypes import FLOAT, FLOAT16, NUMPY
from folding.errors import NotChanged, Reason, require
from folding.graph.ir import Node, Value
from folding.kernels.slicing import Cut
from folding.ops.traits import runtime_takes
from folding.shapes.calculus import unless_zero
from folding.shapes.dims import Expr, Shape, low
from folding.storage.tensors import ArrayTensor
from passes.engine.proposal import Proposal
from passes.engine.sizes import Locator, Places, constant_cuts, locator, size_vector, slice_bounds_of
from passes.next_tools import default_session, quirks


def dtype_of(value: Value) -> int:
    require(value.fact.dtype in NUMPY, Reason.UNKNOWN_SHAPE, 'the dtype of "{}" is not known', value.name)
    return value.fact.dtype


def number(proposal: Proposal, value: float, like: Value) -> Value:
    """Give a scalar constant that has the dtype of `like`."""
    return proposal.constant(ArrayTensor(np.array(value, NUMPY[dtype_of(like)])))


def cast(proposal: Proposal, value: Value, dtype: int) -> Value:
    return value if value.fact.dtype == dtype else proposal.emit("Cast", value, to=dtype)


def widened(proposal: Proposal, value: Value) -> Value:
    """Cast float16 to float32. Kernels keep their sums in float32, and a float16 sum between nodes would overflow."""
    return cast(proposal, value, FLOAT) if value.fact.dtype == FLOAT16 else value


def known_shape(value: Value) -> Shape:
    """Give the shape of a value, or refuse and name the flag that may tell its rank."""
    flag = "--inline-functions" if isinstance(value.graph.root.proto, FunctionProto) else "--trust-shapes"
    detail = 'the rank of "{}" is not known ({} may tell it)'
    require(value.fact.shape is not None, Reason.DYNAMIC_AXIS, detail, value.name, flag)
    return shape_of(value)


def reduced(proposal: Proposal, op_type: str, data: Value, axes: list[int]) -> Value:
    """Emit a reduction that keeps its axes."""
    return proposal.emit_with_lists(op_type, data, axes=axes)


def sliced(proposal: Proposal, data: Value, cuts: dict[int, Cut]) -> Value:
    if not cuts:
        return data
    axes = sorted(cuts)
    starts, ends, steps = zip(*(cuts[axis] for axis in axes))
    lists = {"starts": starts, "ends": ends, "axes": axes} | ({"steps": steps} if set(steps) != {1} else {})
    return proposal.emit_with_lists("Slice", data, **lists)


def transposed(proposal: Proposal, data: Value, perm: Sequence[int]) -> Value:
    return data if list(perm) == sorted(perm) else proposal.emit("Transpose", data, perm=list(perm))


def reshaped(proposal: Proposal, data: Value, shape: Shape) -> Value | None:
    """Reshape the data by nodes with constant arguments, or give None if none would do for every size."""
    source = data.fact.shape
    if source == shape:
        return data
    added = extra_ones(shape, source) if source is not None else None
    if source is not None and (dropped := extra_ones(source, shape)):
        return proposal.emit_with_lists("Squeeze", data, axes=dropped)
    target = constant_target(source, shape)
    if added and (len(added) == 1 or target is None):
        for axes in quirks.unsqueeze_steps(added):
            data = proposal.emit_with_lists("Unsqueeze", data, axes=axes)
        return data
    return None if target is None else proposal.emit("Reshape", data, proposal.integers(target))


def in_shape(proposal: Proposal, data: Value, shape: Shape, locate: Locator | None = None) -> Value:
    """Reshape the data, with a computed target if no constant one will do and `locate` can find the sizes for that."""
    if direct := reshaped(proposal, data, shape):
        return direct
    if locate is None:
        raise NotChanged(Reason.DYNAMIC_AXIS, "too many of its axes are dynamic for a Reshape with a constant target")
    # A 0 copies a size for free. That is right for a computed entry too, if it is 0 only where the data's size is.
    pairs = list(zip(shape, data.fact.shape or ()))
    if len(pairs) == len(shape) and all(unless_zero(size, own) == size for size, own in pairs):
        target = tuple(0 if size == own and isinstance(size, Expr) else size for size, own in pairs)
        return proposal.emit(
            "Reshape", data, safe_target(proposal, size_vector(proposal, target, locate), target, shape)
        )
    zeros = {} if all(low(size) > 0 for size in shape) else {"allowzero": 1}  # or a size of 0 would ask for a copy
    require(proposal.opset >= 14 or not zeros, Reason.DYNAMIC_AXIS, "a size may be 0, which needs opset 14")
    return proposal.emit("Reshape", data, size_vector(proposal, shape, locate), **zeros)


def safe_target(proposal: Proposal, vector: Value, target: Shape, shape: Shape) -> Value:
    """Give a vector with these entries as the target of a Reshape that gives this shape.

    Where a Concat would not be safe in a default session, a Where builds it from its one computed entry.
    """
    if not default_session.fails_as_minus_one(target, shape):
        return vector
    proposal.forget(vector)
    is_computed = proposal.constant(ArrayTensor(np.array([isinstance(entry, Expr) for entry in target])))
    computed = size_vector(proposal, tuple(entry for entry in target if isinstance(entry, Expr)), _within(vector))
    others = proposal.integers([entry if isinstance(entry, int) else 0 for entry in target])
    return proposal.emit("Where", is_computed, computed, others)


def _within(vector: Value) -> Locator:
    """Find sizes in the parts that a Concat joins, so that it is no longer needed, or else in the vector itself."""
    parts = vector.producer.inputs if vector.producer and vector.producer.kind == "Concat" else []
    return Places(*(part for part in parts if part), vector).get


def windowed(proposal: Proposal, data: Value, shape: Shape, spans: Spans) -> Value:
    """Take these spans, whose steps are positive, from data that has this shape. The bounds may be symbolic."""
    if (cuts := constant_cuts(spans, shape)) is not None:
        return sliced(proposal, data, cuts)
    axes = [axis for axis, span in enumerate(spans) if not span.covers(shape[axis])]
    starts, ends = zip(*(slice_bounds_of(spans[axis], shape[axis]) for axis in axes))
    bounds = [size_vector(proposal, sizes, locator(proposal, data, shape)) for sizes in (starts, ends)]
    steps = proposal.integers([spans[axis].step for axis in axes])
    return proposal.emit("Slice", data, *bounds, proposal.integers(axes), steps)


def stretched(proposal: Proposal, data: Value, shape: Shape, locate: Locator | None = None) -> Value:
    """Expand the data to a shape that it broadcasts to. By default the sizes come from the inputs of the graph."""
    own = shape_of(data)
    if own == shape:
        return data
    padded = (1,) * (len(shape) - len(own)) + own
    target = tuple(1 if size == had else size for size, had in zip(shape, padded))
    return proposal.emit("Expand", data, size_vector(proposal, target, locate or locator(proposal, data, own)))


def resized(proposal: Proposal, resize: Node, data: Value, shape: Shape, locate: Locator) -> Value:
    """Emit a Resize on other data, which differs only in axes that it leaves alone. The result gets this shape."""
    inputs = [data, *resize.inputs[1:]]
    if (sizes := optional(resize, 3)) and sizes.fact.shape != (0,):
        axes = resize.operation.attributes.get("axes") or range(len(shape))
        inputs[3] = size_vector(proposal, tuple(shape[axis] for axis in axes), locate)
    require(
        runtime_takes("Resize", proposal.opset, data.fact.dtype), Reason.DTYPE_MISMATCH, "runtimes lack that Resize"
    )
    return proposal.copy(resize, *inputs)
