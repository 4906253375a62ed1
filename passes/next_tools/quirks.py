"""Forms that are valid ONNX but trip one tool. Each costs a node or two to avoid, so no rule makes them by default.

`idioms.py` has the forms that tools look for, and `default_session.py` and `inference_guard.py` what onnxruntime
needs of its optimizer and of shape inference.
"""

from collections.abc import Collection, Sequence

from onnx import TensorProto

from folding.dtypes import BOOL, DOUBLE, INT32, INT32_MAX, INT64
from folding.errors import Declined, Reason
from folding.graph.ir import Node, Value
from folding.limits import NEWEST_OPSET
from folding.shapes.dims import Shape, is_static

_SPLIT_WITH_COUNT = 18  # the opset
_INTEGERS = (INT32, INT64, TensorProto.UINT32, TensorProto.UINT64)
# The ops and types that onnxruntime runs only at some of the opsets that have them. No types stands for all.
_RUNS_ONLY_AT = {
    (op_type, dtype): opsets
    for op_types, dtypes, opsets in (
        ("Bernoulli GlobalLpPool MaxRoiPool Multinomial RandomNormalLike RandomUniformLike RoiAlign", (), range(22)),
        ("QuantizeLinear DequantizeLinear", (), range(28)),
        ("Swish", (), range(25)),
        ("Elu HardSigmoid HardSwish Mish Selu Softplus Softsign ThresholdedRelu", (DOUBLE,), range(18, 19)),
        ("Relu", (INT64,), range(18, 19)),
        ("ReduceLogSumExp", (TensorProto.UINT32, TensorProto.UINT64), range(18, 19)),
        ("MeanVarianceNormalization", (TensorProto.FLOAT16,), {*range(11, NEWEST_OPSET + 1)} - {13, 18}),
        ("LeakyRelu PRelu", (DOUBLE, *_INTEGERS), range(16, 19)),
        ("Clip", (DOUBLE,), range(12, INT32_MAX)),
        ("Clip", (TensorProto.INT16, TensorProto.UINT16), range(13, INT32_MAX)),
        ("DepthToSpace", (TensorProto.INT8, TensorProto.UINT8), range(11, INT32_MAX)),
        ("DepthToSpace SpaceToDepth", (*_INTEGERS, TensorProto.INT16, TensorProto.UINT16, BOOL), range(28, INT32_MAX)),
        ("GridSample", (DOUBLE,), range(20, INT32_MAX)),
        ("IsNaN", (TensorProto.BFLOAT16,), range(20, INT32_MAX)),
        ("Pad", (TensorProto.BFLOAT16,), range(21, INT32_MAX)),
    )
    for op_type in op_types.split()
    for dtype in dtypes or (None,)
}


def wants_node_behind_outputs(avoided: Collection[str]) -> bool:
    """Tell whether a folded output should be a Constant node. onnx2torch takes no initializer there."""
    return "Constant" not in avoided


def unsqueeze_steps(axes: Sequence[int]) -> list[list[int]]:
    """Give the axes of each Unsqueeze that adds these. OpenCV 4 takes one axis at a time, as exporters write them."""
    return [[axis] for axis in axes]


def takes_split_for(slices: Sequence[Node]) -> bool:
    """Tell whether a Split may replace these Slices. onnx2torch takes a model's Slices at opset 18, but no Split."""
    sources = (node.proto or node.template for node in slices)
    return slices[0].graph.opset != _SPLIT_WITH_COUNT or not all(each and each.op_type == "Slice" for each in sources)


def takes_pad_widths(widths: Shape) -> bool:
    """Tell whether a new Pad may have these widths. tract takes none that are computed."""
    return is_static(widths)


def takes_pad_before(value: Value) -> bool:
    """Tell whether a new Pad may give this value. onnxruntime makes it some readers' own padding, which is no zeros."""
    return not any(reader.kind in ("MaxPool", "AveragePool", "Cast") for reader in value.uses)


def takes_padding(old: Sequence[int], new: Sequence[int]) -> bool:
    """Tell whether a window may get this padding. Along a single axis, OpenCV 4 pads both ends alike."""
    return len(new) != 2 or new[0] == new[1] or old[0] != old[1]


def require_pool_may_count_padding(avoided: Collection[str]) -> None:
    """Refuse to make a Pad the padding of an AveragePool, unless Pad must go. OpenCV 4 would be silently wrong."""
    if "Pad" not in avoided:
        detail = "OpenCV 4 would not count the padding; --avoid-ops Pad merges it all the same"
        raise Declined(Reason.RUNTIMES_DISAGREE, detail)


def takes_flipped(gemm: Node, flag: str) -> bool:
    """Tell whether `transA` or `transB` of a Gemm may be flipped. MNN gives wrong results once `transA` is set."""
    return flag != "transA" or bool(gemm.operation.attributes[flag])


def needs_stored_state(recurrent: Node) -> bool:
    """Tell whether a stored state of zeros, which costs no node, must stay. OpenCV 4 takes no GRU without one."""
    return recurrent.kind == "GRU"


def needs_dynamic_state(recurrent: Node) -> bool:
    """Tell whether a state of zeros for a dynamic batch must stay, since tract loads no such node without one.

    tract runs a bidirectional LSTM on such a state only for a batch of 1, where the axis can be fixed instead.
    """
    return recurrent.kind != "LSTM" or recurrent.operation.attributes["direction"] != "bidirectional"


def loses_kernel(node: Node, dtype: int) -> bool:
    """Tell whether onnxruntime runs a node's op on this type at the node's own opset, but not at that of its graph."""
    opsets = _RUNS_ONLY_AT.get((node.kind, dtype)) or _RUNS_ONLY_AT.get((node.kind, None))
    return opsets is not None and node.operation.opset in opsets and node.graph.opset not in opsets
