"""Descriptions fail closed: each declares what it models of a node, and refuses a node that has anything else.

ONNX adds attributes and inputs to old ops, and a description that does not know one would be wrong in silence. An
attribute counts as modelled if the description reads it, or holds whatever its value. One that has its default is
always accepted.
"""

from folding.errors import NotChanged, Reason
from folding.graph.ir import Node
from folding.ops.traits import REDUCTIONS

ANY_NUMBER = 2**31  # of inputs
WINDOW = "auto_pad dilations kernel_shape pads strides"
INTERPOLATION = "mode nearest_mode cubic_coeff_a exclude_outside antialias coordinate_transformation_mode"


class Modelled:
    """The attributes, and how many leading inputs, one description takes into account."""

    def __init__(self, attributes: str = "", inputs: int = 1) -> None:
        self._attributes = frozenset(attributes.split())
        self._inputs = inputs

    def covers(self, node: Node) -> bool:
        fits = len(node.inputs) <= self._inputs or not any(node.inputs[self._inputs :])
        return fits and node.operation.settings <= self._attributes

    def require(self, node: Node) -> None:
        if not self.covers(node):
            other = min(node.operation.settings - self._attributes, default=None)
            what = f"attribute {other}" if other else f"inputs after the first {self._inputs}"
            raise NotChanged(Reason.BAD_ATTRIBUTE, f"onnxfold does not model its {what}")


_RECURRENCE = "activation_alpha activation_beta activations clip direction hidden_size layout"
_HEADS = "is_causal kv_num_heads q_num_heads left_window_size right_window_size"

# What rules and lowerings model of the ops that they read by themselves, without another description.
READ_BY_RULES = {
    kind: Modelled(attributes, inputs)
    for kinds, attributes, inputs in (
        ("Identity Not Relu HardSwish Mish Softplus Softsign SequenceLength SequenceEmpty", "", 1),
        ("Abs Neg Sign Floor Ceil Round Exp Log Sin Cos Tanh Erf Sigmoid IsNaN", "", 1),
        ("Sqrt Reciprocal Tan Sinh Cosh NonZero Size", "", 1),
        ("IsInf", "detect_negative detect_positive", 1),
        ("Add Sub Mul Div Pow MatMul PRelu Expand Tile StringConcat SequenceAt SequenceErase", "", 2),
        ("And Or Xor BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual", "", 2),
        ("Where Range SequenceInsert", "", 3),
        ("Max Min Mean Sum SequenceConstruct", "", ANY_NUMBER),
        ("BitShift Mod", "direction fmod", 2),
        ("Cast CastLike", "to saturate round_mode", 2),
        ("Celu Elu HardSigmoid LeakyRelu Selu Swish ThresholdedRelu com.microsoft::QuickGelu", "alpha beta gamma", 1),
        ("Gelu Shrink", "approximate bias lambd", 1),
        ("Clip", "min max", 3),
        ("ConstantOfShape", "value", 1),
        ("Dropout", "ratio seed", 3),
        ("Concat ConcatFromSequence", "axis new_axis", ANY_NUMBER),
        ("Reshape Squeeze Unsqueeze Flatten", "allowzero axes axis", 2),
        ("Transpose", "perm", 1),
        ("Slice", "starts ends axes", 5),
        ("Split SplitToSequence", "axis split num_outputs keepdims", 2),
        ("Pad", "mode pads value", 4),
        ("Gather GatherElements GatherND", "axis batch_dims", 2),
        ("Scatter ScatterElements ScatterND TensorScatter", "axis reduction mode", 3),
        ("Softmax LogSoftmax", "axis", 1),
        (" ".join(REDUCTIONS), "axes keepdims noop_with_empty_axes", 2),
        ("CumSum", "exclusive reverse", 2),
        ("Trilu", "upper", 2),
        ("DepthToSpace SpaceToDepth", "blocksize mode", 1),
        ("Einsum", "equation", ANY_NUMBER),
        ("Gemm", "alpha beta transA transB", 3),
        ("Conv ConvTranspose", f"{WINDOW} group output_padding output_shape", 3),
        ("GlobalAveragePool GlobalMaxPool", "", 1),
        ("LpNormalization", "axis p", 1),
        ("OneHot", "axis", 3),
        ("MaxPool", f"{WINDOW} ceil_mode storage_order", 1),
        ("STFT", "onesided", 4),
        ("GridSample", "align_corners mode padding_mode", 2),
        ("DynamicQuantizeLinear", "", 1),
        ("Resize Upsample", f"{INTERPOLATION} axes scales extrapolation_value keep_aspect_ratio_policy", 4),
        ("AveragePool", f"{WINDOW} ceil_mode count_include_pad", 1),
        ("BatchNormalization", "epsilon momentum spatial", 5),
        ("LayerNormalization RMSNormalization SimplifiedLayerNormalization", "axis epsilon stash_type", 3),
        ("GroupNormalization InstanceNormalization", "num_groups epsilon stash_type", 3),
        ("QuantizeLinear DequantizeLinear", "axis block_size output_dtype precision saturate", 3),
        ("LSTM GRU RNN", f"{_RECURRENCE} input_forget linear_before_reset", 8),
        ("Attention", f"{_HEADS} qk_matmul_output_mode scale softcap softmax_precision", 7),
        ("RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", 4),
    )
    for kind in kinds.split()
}


# Reasons for not folding a node that say nothing against its being valid.
HARMLESS = (Reason.RUNTIME_INPUT, Reason.GROWTH, Reason.INEXACT, Reason.TOO_LARGE, Reason.NOT_STORABLE, Reason.RANDOM)


def is_open(node: Node) -> bool:
    """Tell whether rules may touch a node: the user allows it, they model all of it, and nothing is wrong with it."""
    if node.frozen or (node.refusal and node.refusal.reason not in HARMLESS):
        return False
    return node.kind not in READ_BY_RULES or READ_BY_RULES[node.kind].covers(node)
