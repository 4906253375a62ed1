"""The versions of Resize, which was called Upsample before opset 10, in both directions."""

from __future__ import annotations

import numpy as np

from folding.analysis.arguments import result
from folding.analysis.ranges import range_of
from folding.dtypes import FLOAT
from folding.errors import Reason, require
from folding.graph.ir import Value
from folding.shapes.calculus import exact_quotient
from folding.shapes.facts import static_shape
from passes.engine.builder import dtype_of
from passes.opsets.calls import DOWN, UP, Call, change
from passes.opsets.downward import for_all_axes

_ROI, _SCALES, _SIZES = 1, 2, 3  # among the inputs, from opset 11
_TRANSFORMATION = "coordinate_transformation_mode"


def _given(call: Call, position: int) -> Value | None:
    """Give an input, unless it is left out or empty."""
    value = call.input(position)
    return value if value and value.fact.shape != (0,) else None


@change(DOWN, 19, "Resize")
def without_symmetric_mode(call: Call) -> None:
    """`half_pixel_symmetric` makes up for a length that was rounded, also for nothing if the sizes are given."""
    if call.attributes[_TRANSFORMATION] == "half_pixel_symmetric":
        is_whole = _given(call, _SIZES) and call.attributes["keep_aspect_ratio_policy"] == "stretch"
        call.require(is_whole and call.attributes["mode"] != "nearest", "half_pixel_symmetric")
        require(not call.proposal.run.options.exact, Reason.INEXACT, "in another mode it may round differently")
        call.attributes[_TRANSFORMATION], call.proposal.rounds_anew = "half_pixel", True


@change(DOWN, 18, "Resize")
def resize_every_axis(call: Call) -> None:
    if not (axes := list(call.attributes.pop("axes", ()))):
        return
    rank, emit = len(call.shape), call.proposal.emit
    if roi := _given(call, _ROI):
        is_read = call.attributes[_TRANSFORMATION] == "tf_crop_and_resize"
        whole = call.constant([0] * rank + [1] * rank, dtype_of(roi))
        call.inputs[_ROI] = for_all_axes(call, roi, axes, whole) if is_read else None
    if scales := _given(call, _SCALES):
        call.inputs[_SCALES] = for_all_axes(call, scales, axes, call.constant([1] * rank, FLOAT))
    if sizes := _given(call, _SIZES):
        call.inputs[_SIZES] = for_all_axes(call, sizes, axes, emit("Shape", call.operand()))


@change(DOWN, 13, "Resize")
def empty_for_omitted(call: Call) -> None:
    crops = call.attributes[_TRANSFORMATION] == "tf_crop_and_resize"
    if crops and not _given(call, _ROI):
        call.set_input(_ROI, call.constant([0] * len(call.shape) + [1] * len(call.shape), FLOAT))
    for position in (_ROI, _SCALES):
        call.set_input(position, call.input(position) or call.constant([], FLOAT))


@change(DOWN, 11, "Resize")
def asymmetric_only(call: Call) -> None:
    """Resize of opset 10 takes only scales, and samples as the `asymmetric` mode does with `floor`."""
    mode, transformation = call.attributes["mode"], call.attributes[_TRANSFORMATION]
    scales = _given(call, _SCALES) or _whole_scales(call)
    rounding = call.attributes["nearest_mode"]
    if mode == "nearest" and transformation in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round"):
        is_same = not (call.array(_SCALES) % 1).any() if _given(call, _SCALES) else True  # each element is repeated
    else:
        is_same = transformation == "asymmetric" and (mode == "linear" or (mode == "nearest" and rounding == "floor"))
    call.require(is_same, f'the mode "{mode}" with the transformation "{transformation}"')
    call.require(mode == "linear" or range_of(scales).low >= 1, "this way of making a tensor smaller")
    call.inputs, call.attributes = [call.operand(), scales], {"mode": mode}


def _whole_scales(call: Call) -> Value:
    """Give the scales of a Resize that lists its sizes. They must be whole numbers, or the sizes could be rounded."""
    ratios = [exact_quotient(*pair) for pair in zip(result(call.node).fact.shape or (), call.shape)]
    scales = static_shape(tuple(ratio for ratio in ratios if ratio is not None)) or ()
    is_whole = len(scales) == len(call.shape) and min(scales) > 0
    call.require(is_whole, "a list of sizes that are no fixed multiples of the input's", Reason.DYNAMIC_AXIS)
    return call.constant(scales, FLOAT)


@change(DOWN, 10, "Resize")
def as_upsample(call: Call) -> None:
    call.require(range_of(call.operand(1)).low >= 1, "a scale that may be below 1")


@change(UP, 11, "Resize")
def as_asymmetric(call: Call) -> None:
    """onnxruntime takes the element before a position if the axis grows, and the one after it if it shrinks."""
    rounding = "floor"
    if call.node.kind == "Resize" and call.attributes["mode"] == "nearest" and range_of(call.operand(1)).low < 1:
        detail = "it makes some axes longer and others shorter, for which no later version has a nearest_mode"
        require(np.all(call.array(1) <= 1), Reason.UNSUPPORTED_OPSET, detail)
        rounding = "ceil"
    call.inputs.insert(_ROI, call.constant([], FLOAT))
    call.attributes |= {_TRANSFORMATION: "asymmetric", "nearest_mode": rounding}


@change(UP, 13, "Resize")
def omitted_for_empty(call: Call) -> None:
    is_known = call.attributes[_TRANSFORMATION] != "tf_half_pixel_for_nn"
    require(is_known, Reason.UNSUPPORTED_OPSET, "tf_half_pixel_for_nn exists only before opset 13")
    call.inputs[1:] = [_given(call, position) for position in range(1, len(call.inputs))]
