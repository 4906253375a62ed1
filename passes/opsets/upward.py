"""The old meanings that a newer version of an op no longer has by default.

A function here gets the call in the form of the version before the one that it is registered for.
"""

from __future__ import annotations

import numpy as np

from folding.errors import NotChanged, Reason, require
from folding.kernels.checks import checked_axis
from passes.opsets.calls import UP, Call, change
from passes.opsets.downward import batch_norm_for_inference, mask_is_unread, windows_fit

change(UP, 14, "BatchNormalization")(batch_norm_for_inference)
change(UP, 12, "Dropout")(mask_is_unread)
change(UP, 19, "AveragePool")(windows_fit)


@change(UP, 13, "Softmax", "LogSoftmax", "Hardmax")
def softmax_of_rows(call: Call) -> None:
    """Before opset 13 it works on all axes from `axis` on, as if they were one."""
    if call.attributes["axis"] == -1:
        return
    data, emit, axis = call.operand(), call.proposal.emit, checked_axis(call.attributes["axis"], len(call.shape))
    longer = [other for other in range(axis, len(call.shape)) if call.shape[other] != 1]
    if len(longer) > 1:
        call.inputs[0] = emit("Flatten", data, axis=axis)
        call.afterwards.append(lambda rows: emit("Reshape", rows, emit("Shape", data), allowzero=1))
    call.attributes["axis"] = -1 if len(longer) > 1 else max(longer, default=axis)


@change(UP, 18, "Split")
def count_of_parts(call: Call) -> None:
    if not call.input(1):
        call.attributes["num_outputs"] = len(call.node.outputs)


@change(UP, 16, "RoiAlign")
def roi_align_without_shift(call: Call) -> None:
    call.attributes["coordinate_transformation_mode"] = "output_half_pixel"


@change(UP, 20, "GridSample")
def modes_for_any_rank(call: Call) -> None:
    call.attributes["mode"] = call.attributes["mode"].removeprefix("bi")


@change(UP, 21, "GroupNormalization")
def scale_by_channel(call: Call) -> None:
    """Before opset 21 it has a scale and a bias for each group."""
    channels, groups = call.shape[1], call.attributes["num_groups"]
    if not isinstance(channels, int):
        raise NotChanged(Reason.DYNAMIC_AXIS, "its number of channels is dynamic")
    group_of = call.constant(np.arange(groups).repeat(channels // groups))
    call.inputs[1:] = [call.proposal.emit("Gather", call.operand(position), group_of) for position in (1, 2)]


@change(UP, 9, "Scan")
def scan_without_batch(call: Call) -> None:
    require(False, Reason.UNSUPPORTED_OPSET, "the Scan of opset 8 has a batch axis, which later versions lack")
