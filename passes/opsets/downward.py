"""What each version of an op brought, written in the terms of the version before it.

A function here gets the call in the form of the version that it is registered for. It either edits the call, or gives
the values that replace it. If it refuses, the op's lowering is tried. Its own nodes are converted in turn.
"""

from __future__ import annotations

import numpy as np
from onnx import GraphProto, TensorProto

from folding.analysis.arguments import result
from folding.analysis.range_rules import largest_finite
from folding.analysis.ranges import is_all, range_of
from folding.analysis.views import constant_target
from folding.dtypes import BOOL, FLOAT16, FLOATS, INT64, INT64_MAX, NUMPY
from folding.errors import NotChanged, Reason, require
from folding.graph.ir import Value
from folding.kernels.checks import checked_axis
from folding.kernels.slicing import Cut
from folding.ops.traits import REDUCTIONS
from folding.shapes.calculus import exact_quotient, unless_zero
from folding.shapes.dims import high, low
from folding.shapes.facts import static_shape, static_size
from passes.engine.builder import cast, dtype_of, safe_target, sliced, transposed
from passes.lowering.terms import Term
from passes.next_tools.inference_guard import have_different_shapes
from passes.opsets.calls import DOWN, Call, change

_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_INT64_MIN = -INT64_MAX - 1

# Axes and indices


@change(DOWN, 11, "ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Split", "Squeeze", "Unsqueeze")
@change(DOWN, 11, *_SOFTMAXES, *REDUCTIONS)
def axes_from_front(call: Call) -> None:
    """Before opset 11, no axis is counted from the end."""
    axis, axes = call.attributes.get("axis", 0), call.attributes.get("axes", ())
    if axis < 0:
        call.attributes["axis"] = axis + len(call.shape)
    if min(axes, default=0) < 0:
        rank = len(call.shape) + (len(axes) if call.op_type == "Unsqueeze" else 0)
        call.attributes["axes"] = tuple(checked_axis(axis, rank) for axis in axes)


@change(DOWN, 11, "Slice")
def slice_axes_from_front(call: Call) -> None:
    if (axes := call.input(3)) and range_of(axes).low < 0:
        call.inputs[3] = call.constant(call.array(3) % len(call.shape), dtype_of(axes))


@change(DOWN, 10, "Slice")
def without_steps(call: Call) -> list[Value] | None:
    """A Slice with steps becomes a Gather along each such axis."""
    if not (steps := call.input(4)) or is_all(steps, 1):
        del call.inputs[4:]
        return None
    data, starts, ends, strides = call.operand(), *(call.array(position).tolist() for position in (1, 2, 4))
    axes = call.array(3).tolist() if call.input(3) else range(len(starts))
    for axis, start, end, step in zip(axes, starts, ends, strides):
        if step == 1:
            data = sliced(call.proposal, data, {axis: Cut(start, end)})
            continue
        size = call.shape[axis]
        call.require(isinstance(size, int) and size < 2**20, "a step along a dynamic axis", Reason.DYNAMIC_AXIS)
        positions = sliced(call.proposal, call.constant(np.arange(high(size))), {0: Cut(start, end, step)})
        data = call.proposal.emit("Gather", data, positions, axis=axis)
    return [data]


@change(DOWN, 11, "Gather", "ScatterElements")
def indices_from_front(call: Call) -> None:
    """Before opset 11, no index is counted from the end either. ScatterElements was called Scatter."""
    axes_from_front(call)
    indices, axis = Term(call.proposal, call.operand(1)), call.attributes["axis"]
    if range_of(indices.value).low < 0:
        shape = call.proposal.emit("Shape", call.operand())
        size = indices.like(call.proposal.emit("Gather", shape, call.constant(axis))).to(indices.dtype)
        call.inputs[1] = indices.where(indices < 0, indices + size).value


@change(DOWN, 11, "OneHot")
def one_hot_from_front(call: Call) -> None:
    call.require(range_of(call.operand()).low >= 0, "an index that may be negative")
    if call.attributes["axis"] < -1:
        call.attributes["axis"] += len(call.shape) + 1


@change(DOWN, 11, "TopK")
def largest_only(call: Call) -> None:
    if call.attributes["axis"] < -1:
        axes_from_front(call)
    if not call.attributes["largest"] and dtype_of(call.operand()) in FLOATS and call.node.outputs[0]:
        call.inputs[0], call.attributes["largest"] = call.proposal.emit("Neg", call.operand()), 1
        call.afterwards.append(lambda values: call.proposal.emit("Neg", values))


@change(DOWN, 10, "TopK")
def at_least_one(call: Call) -> None:
    call.require(call.array(1).all(), "a k of 0")


@change(DOWN, 11, "Scan")
def scan_axes_from_front(call: Call) -> None:
    axes = (*call.attributes.get("scan_input_axes", ()), *call.attributes.get("scan_output_axes", ()))
    call.require(min(axes, default=0) >= 0, "a negative axis")


@change(DOWN, 13, "If", "Loop")
def control_flow_on_tensors(call: Call) -> None:
    bodies = [graph.proto for graph in call.node.subgraphs.values() if isinstance(graph.proto, GraphProto)]
    passes_sequence = any(info.type.HasField("sequence_type") for body in bodies for info in body.output)
    call.require(not passes_sequence, "a sequence among its results")


@change(DOWN, 11, "If")
def branches_of_one_shape(call: Call) -> None:
    call.require(not have_different_shapes(call.node), "an If whose branches give different shapes")


@change(DOWN, 13, *_SOFTMAXES)
def softmax_along_last_axis(call: Call) -> None:
    """Before opset 13 it works on all axes from `axis` on, so that axis must be the last."""
    if call.attributes["axis"] == -1:
        return
    axis, order = checked_axis(call.attributes["axis"], len(call.shape)), list(range(len(call.shape)))
    if set(call.shape[axis + 1 :]) - {1}:
        order[axis], order[-1] = order[-1], axis
        call.inputs[0], call.attributes["axis"] = transposed(call.proposal, call.operand(), order), -1
        call.afterwards.append(lambda value: transposed(call.proposal, value, order))


@change(DOWN, 12, "ArgMax", "ArgMin")
def first_index_only(call: Call) -> None:
    """The last extreme is the first one of the reversed axis."""
    if call.attributes.pop("select_last_index"):
        emit, axis = call.proposal.emit, call.attributes["axis"]
        last = emit("Sub", emit("Gather", emit("Shape", call.operand()), call.constant(axis)), call.constant(1))
        call.inputs[0] = sliced(call.proposal, call.operand(), {axis: Cut(-1, _INT64_MIN, -1)})
        call.afterwards.append(lambda index: emit("Sub", last, index))


@change(DOWN, 13, "ReduceSum")
@change(DOWN, 18, *(REDUCTIONS - {"ReduceSum"}))
def reduce_some_axis(call: Call) -> None:
    """To reduce no axis is to reduce a new one of size 1."""
    is_empty = not (call.input(1) and call.array(1).size)
    if is_empty:
        del call.inputs[1:]
    if call.attributes.pop("noop_with_empty_axes") and is_empty:
        call.inputs = [call.proposal.emit_with_lists("Unsqueeze", call.operand(), axes=[0]), call.constant([0])]
        call.attributes["keepdims"] = 0


@change(DOWN, 13, "Squeeze")
def squeeze_without_empty_list(call: Call) -> None:
    if call.input(1) and not call.array(1).size:
        del call.inputs[1:]


@change(DOWN, 20, "DFT")
def dft_axis(call: Call) -> None:
    axis = call.array(2).item() if call.input(2) else -2
    call.set_input(2, call.constant(checked_axis(axis, len(call.shape))))


# Shapes


@change(DOWN, 15, "Shape")
def whole_shape(call: Call) -> None:
    cut = Cut(call.attributes.pop("start"), call.attributes.pop("end", INT64_MAX))
    if cut != Cut(0, INT64_MAX):
        call.afterwards.append(lambda shape: sliced(call.proposal, shape, {0: cut}))


@change(DOWN, 14, "Reshape")
def zero_copies_a_size(call: Call) -> None:
    """Without `allowzero`, a 0 in the target copies the size of the data. So that size must then be 0 too."""
    if not call.attributes.pop("allowzero"):
        return
    proposal, (data, target) = call.proposal, (call.operand(), call.operand(1))
    source, shape, entries = (
        data.fact.shape,
        result(call.node).fact.shape,
        proposal.run.sweep.facts.elements(target.fact),
    )
    if entries is not None and (-1 in entries or all(low(entry) > 0 for entry in entries)):
        return  # the spec allows no 0 beside a -1
    if shape is not None and (constant := constant_target(source, shape)) is not None:
        call.inputs[1] = call.constant(constant)
        return
    count = static_size(target.fact.shape)
    call.require(count is not None, "allowzero with a target of unknown length", Reason.DYNAMIC_AXIS)
    own = (*(source or ()), *(1,) * (count or 0))
    if entries is None or any(low(size) < 0 or unless_zero(size, had) != size for size, had in zip(entries, own)):
        # Empty data gets a 0 wherever the target has one. Other data is only copied.
        flat = proposal.emit("Reshape", data, call.constant([1] * (count or 0) + [-1]))
        flags = proposal.emit("Concat", cast(proposal, cast(proposal, target, BOOL), INT64), call.constant([1]), axis=0)
        call.inputs[0] = proposal.emit("Expand", flat, flags)
    if entries is not None and shape is not None:
        call.inputs[1] = safe_target(proposal, target, entries, shape)


@change(DOWN, 18, "Split")
def split_by_sizes(call: Call) -> None:
    """Without `num_outputs`, the parts must be equal or their sizes be listed."""
    if (count := call.attributes.pop("num_outputs", None)) is None or call.input(1):
        return
    size = call.shape[call.attributes["axis"]]
    if exact_quotient(size, count) is None:
        call.require(isinstance(size, int), "an uneven split of a dynamic axis", Reason.DYNAMIC_AXIS)
        part = -(-high(size) // count)
        call.set_input(1, call.constant([part] * (count - 1) + [high(size) - part * (count - 1)]))


@change(DOWN, 19, "Pad")
def pad_without_wrapping(call: Call) -> None:
    call.require(call.attributes["mode"] != "wrap", 'the mode "wrap"')


@change(DOWN, 18, "Pad")
def pad_every_axis(call: Call) -> None:
    if call.input(3):
        rank = len(call.shape)
        call.inputs[1] = for_all_axes(call, call.operand(1), call.array(3).tolist(), call.constant([0] * 2 * rank))
        del call.inputs[3:]


def for_all_axes(call: Call, listed: Value, axes: list[int], defaults: Value) -> Value:
    """Turn a list with one or two entries for each of some axes into one for all axes. The others take the defaults."""
    rank, length = len(call.shape), static_size(defaults.fact.shape) or 0
    places = np.arange(length).reshape(-1, rank)
    places[:, axes] = length + np.arange(len(places) * len(axes)).reshape(len(places), -1)
    joined = call.proposal.emit("Concat", defaults, listed, axis=0)
    return call.proposal.emit("Gather", joined, call.constant(places.ravel()))


# Windows


@change(DOWN, 22, "AveragePool", "LpPool", "MaxPool")
def windows_start_inside(call: Call) -> None:
    """Before opset 22, `ceil_mode` may add a window that starts in the padding, on which runtimes then differ."""
    if call.attributes["ceil_mode"] and any(end + stride > span for _, end, stride, span in _windows(call)):
        _pad_for_last_window(call)


@change(DOWN, 19, "AveragePool")
@change(DOWN, 18, "LpPool")
@change(DOWN, 10, "AveragePool", "MaxPool")
def plain_windows(call: Call) -> None:
    if call.signature.version == 19:
        windows_fit(call)
        has_gaps = call.attributes["auto_pad"].startswith("SAME") and any(
            step > span for *_, step, span in _windows(call)
        )
        call.require(not has_gaps, "auto_pad with a stride that is longer than the window")
    if set(call.attributes.get("dilations", ())) <= {1}:
        call.drop("dilations")
    if call.attributes["ceil_mode"] and call.signature.version != 19:
        _pad_for_last_window(call)


def windows_fit(call: Call) -> None:
    """Refuse an AveragePool whose window is longer than its padded input. onnxruntime's versions differ on that."""
    for (begin, end, _, span), size in zip(_windows(call), (call.operand().fact.shape or ())[2:]):
        is_padded = call.attributes["auto_pad"].startswith("SAME")
        require(
            is_padded or high(size) + begin + end >= span, Reason.RUNTIMES_DISAGREE, "its window does not fit its input"
        )


def _windows(call: Call) -> list[tuple[int, int, int, int]]:
    """List the padding at both ends, the stride and the extent of a window, for each axis of a pooling."""
    kernel = call.attributes["kernel_shape"]
    pads = call.attributes.get("pads") or (0,) * 2 * len(kernel)
    strides, dilations = (call.attributes.get(name) or (1,) * len(kernel) for name in ("strides", "dilations"))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
    return list(zip(pads, pads[len(kernel) :], strides, spans))


def _pad_for_last_window(call: Call) -> None:
    """Replace `ceil_mode` by as much padding at the end as the last window needs."""
    if not (sizes := static_shape(call.shape[2:])):
        raise NotChanged(Reason.DYNAMIC_AXIS, "it has ceil_mode, and an axis that it pools is dynamic")
    windows, ends = _windows(call), []
    for (begin, end, stride, span), size in zip(windows, sizes):
        last = -(-(begin + size + end - span) // stride) * stride  # where the last window starts
        ends.append(end if last >= begin + size else max(end, last + span - size - begin))
    is_padded = ends != [end for _, end, _, _ in windows]
    fits = all(end < size for end, size in zip(ends, call.attributes["kernel_shape"]))
    is_possible = call.attributes["auto_pad"] == "NOTSET" and fits and not call.attributes.get("count_include_pad")
    call.require(is_possible or (not is_padded and call.attributes["auto_pad"] == "NOTSET"), "this use of ceil_mode")
    call.attributes |= {"ceil_mode": 0, "pads": (*(begin for begin, _, _, _ in windows), *ends)}


@change(DOWN, 20, "GridSample")
def grid_of_two_axes(call: Call) -> None:
    call.require(len(call.shape) == 4, "a grid for other than two axes")
    mode = call.attributes["mode"]
    call.attributes["mode"] = mode if mode == "nearest" else f"bi{mode}"


@change(DOWN, 16, "RoiAlign")
def roi_align_without_shift(call: Call) -> None:
    mode = call.attributes.pop("coordinate_transformation_mode")
    call.require(mode == "output_half_pixel", f'the mode "{mode}"')


# Arithmetic


@change(DOWN, 12, "Clip")
def clip_to_finite_numbers(call: Call) -> None:
    """A bound that is left out is the largest finite number. Older kernels take that of float32 for float16."""
    for position, sign in ((1, -1), (2, 1)):
        if call.operand().fact.dtype == FLOAT16 and not call.input(position):
            call.set_input(position, call.constant(sign * largest_finite(FLOAT16), FLOAT16))


@change(DOWN, 11, "Clip")
def clip_with_ordered_bounds(call: Call) -> None:
    """If the lower bound is above the upper one, the upper one wins. The old version takes no such pair."""
    if call.input(1) and call.input(2) and not call.array(1) <= call.array(2):
        call.require(call.array(1) > call.array(2), "a bound that is NaN")
        call.inputs[1] = call.inputs[2]


@change(DOWN, 29, "Gemm")
def gemm_of_matrices(call: Call) -> None:
    call.require(len(call.shape) == 2, "a Gemm whose first input is no matrix")


@change(DOWN, 11, "Gemm")
def gemm_with_bias(call: Call) -> None:
    if not call.input(2):
        call.set_input(2, call.constant([-0.0], dtype_of(call.operand())))
        call.attributes["beta"] = 1.0


@change(DOWN, 28, "Mod")
def mod_of_floats(call: Call) -> None:
    """The remainder with the sign of the divisor is that of C, plus the divisor where their signs differ."""
    if dtype_of(call.operand()) in FLOATS and not call.attributes["fmod"]:
        call.attributes["fmod"], divisor = 1, Term(call.proposal, call.operand(1))

        def shifted(value: Value) -> Value:
            rest = divisor.like(value)
            moved = rest.where(((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0)), rest + divisor)
            return (moved.apply("Abs") * divisor.like(1).where(divisor < 0, -1)).value  # a zero has that sign too

        call.afterwards.append(shifted)


@change(DOWN, 28, "BitShift")
def shift_within_width(call: Call) -> None:
    bounds, width = range_of(call.operand(1)), 8 * NUMPY[dtype_of(call.operand())].itemsize
    call.require(bounds.low >= 0 and bounds.high < width, "a shift that may be as large as the type is wide")


@change(DOWN, 18, "ScatterElements", "ScatterND")
def scatter_without_extremes(call: Call) -> None:
    call.require(call.attributes["reduction"] not in ("min", "max"), f'the reduction "{call.attributes["reduction"]}"')


@change(DOWN, 29, "ScatterND")
def scatter_with_indices(call: Call) -> None:
    call.require((call.operand(1).fact.shape or (1,))[-1] != 0, "an empty tuple of indices")


@change(DOWN, 14, "BatchNormalization")
def batch_norm_for_inference(call: Call) -> None:
    require(len(call.node.outputs) == 1, Reason.UNSUPPORTED_OPSET, "its outputs for training changed in opset 14")


@change(DOWN, 12, "Dropout")
def dropout_for_inference(call: Call) -> None:
    call.require(not (training := call.input(2)) or is_all(training, 0), "training_mode")
    mask_is_unread(call)
    call.drop("seed")
    del call.inputs[1:]


def mask_is_unread(call: Call) -> None:
    is_read = any(mask and (mask.uses or mask.pinned) for mask in call.node.outputs[1:])
    require(not is_read, Reason.RUNTIMES_DISAGREE, "its mask is read, which onnxruntime fills only from opset 12")


@change(DOWN, 27, "Range")
def range_without_stash(call: Call) -> None:
    call.drop("stash_type")


# Small types


@change(DOWN, 19, "Cast", "CastLike")
def cast_without_float8(call: Call) -> None:
    call.drop("saturate")


@change(DOWN, 24, "Cast", "CastLike")
def cast_without_exponent_type(call: Call) -> None:
    call.drop("round_mode")


@change(DOWN, 23, "QuantizeLinear", "DequantizeLinear")
def type_of_scale(call: Call) -> None:
    """Before opset 23 the floats all have the type of the scale."""
    name = "precision" if call.op_type == "QuantizeLinear" else "output_dtype"
    if call.attributes[name] == call.operand(1).fact.dtype:
        call.drop(name)


@change(DOWN, 21, "QuantizeLinear")
def type_of_zero_point(call: Call) -> None:
    dtype = call.attributes.pop("output_dtype")
    if not call.input(2) and dtype not in (0, TensorProto.UINT8):
        shape = call.proposal.emit("Shape", call.operand(1))
        call.set_input(2, call.proposal.emit("Expand", call.constant(0, dtype), shape))


@change(DOWN, 19, "QuantizeLinear")
def quantize_without_float8(call: Call) -> None:
    call.drop("saturate")


@change(DOWN, 13, "QuantizeLinear", "DequantizeLinear")
def one_scale(call: Call) -> None:
    call.require(call.operand(1).fact.shape in ((), (1,)), "a scale for each channel")
    call.drop("axis")
