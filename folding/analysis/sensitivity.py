"""How each input of an op reacts to a rounding error.

This fails closed. The tables name the ops through which a small error stays small, and those that are known to magnify
it only in one way. Any other op, and any op that onnxfold does not know, is taken to jump anywhere, as Floor does.
"""

from enum import Enum, auto
from math import inf

from folding.analysis.ranges import range_of
from folding.dtypes import BOOL, FLOATS, NUMPY
from folding.graph.ir import Node, Value
from folding.kernels.registry import OWN_DOMAINS
from folding.ops.traits import COMPARISONS, FILLS, MOVING, PICKING, RECURRENT, REDUCTIONS, SCATTERS, SELECTING


class Sensitivity(Enum):
    JUMPS = auto()  # The result jumps at many places, so some element always lies near a jump. An example is Floor.
    THRESHOLD = auto()  # The result jumps at one place, as that of Less does. Sin magnifies the error of a large angle.
    TIES = auto()  # A threshold at which two computed values are equal on purpose, as in `x == MaxPool(x)`.
    ZERO = auto()  # The op has the edge of its domain at 0, as Sqrt and Log have.
    EDGE = auto()  # It has another edge, as Acos has at 1.


def _kinds(names: str, domain: str = "") -> set[str]:
    return {f"{domain}::{name}" if domain else name for name in names.split()}


# A small error in any input gives a small error in the result. `_of_input` has the exceptions among their inputs.
STABLE = MOVING | PICKING | FILLS | SCATTERS | SELECTING | RECURRENT | (REDUCTIONS - {"ReduceLogSum"})
STABLE |= _kinds("""
    Add Sub Mul Div Pow Sum Mean MatMul Gemm Einsum Det CumSum CumProd Trilu Cast CastLike Dropout DequantizeLinear
    Asinh Atan Celu Cosh Elu Erf Exp Expm1 Gelu HardSigmoid HardSwish LeakyRelu LogSoftmax Mish PRelu Selu Sigmoid Sinh
    Softmax Softplus Softsign Swish Tanh IsInf IsNaN And Or Xor Not Shape Size EyeLike RandomNormalLike
    RandomUniformLike Conv ConvTranspose DeformConv AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool
    MaxPool MaxUnpool BatchNormalization GroupNormalization InstanceNormalization LayerNormalization LpNormalization
    LRN MeanVarianceNormalization RMSNormalization SimplifiedLayerNormalization Attention RotaryEmbedding AffineGrid
    GridSample RoiAlign MaxRoiPool Resize Upsample CenterCropPad Col2Im Compress ReverseSequence DFT STFT OneHot
    NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss If Loop Scan SequenceMap SequenceAt SequenceConstruct
    SequenceErase SequenceInsert SequenceLength SplitToSequence ConcatFromSequence Optional OptionalGetElement
    OptionalHasElement""")
STABLE |= _kinds(
    """Gelu FastGelu BiasGelu QuickGelu SkipLayerNormalization SkipSimplifiedLayerNormalization EmbedLayerNormalization
    FusedMatMul FusedGemm FusedConv Attention MultiHeadAttention GroupQueryAttention RotaryEmbedding MatMulNBits
    MatMulBnb4 GatherBlockQuantized MatMulIntegerToFloat DequantizeLinear NhwcMaxPool""",
    "com.microsoft",
)
STABLE |= _kinds(
    "Conv MaxPool AveragePool GlobalMaxPool GlobalAveragePool Upsample ReorderInput ReorderOutput",
    "com.microsoft.nchwc",
)
STABLE |= _kinds(
    "ArrayFeatureExtractor FeatureVectorizer LinearRegressor Normalizer Scaler SVMRegressor ZipMap", "ai.onnx.ml"
)

PERIODIC = _kinds("Sin Cos Tan")
_THRESHOLDS = PERIODIC | _kinds("""
    ArgMax ArgMin Hardmax TopK NonMaxSuppression NonZero Range Shrink Sign ThresholdedRelu Bernoulli Multinomial""")
_THRESHOLDS |= _kinds(
    """Binarizer Imputer LabelEncoder LinearClassifier OneHotEncoder SVMClassifier TreeEnsemble TreeEnsembleClassifier
    TreeEnsembleRegressor""",
    "ai.onnx.ml",
)

# For each op whose first input has an edge, the interval on which it is defined.
DOMAINS = {
    **dict.fromkeys(("Sqrt", "Log", "ReduceLogSum"), (0, inf)),
    **dict.fromkeys(("Acos", "Asin", "Atanh"), (-1, 1)),
    "Acosh": (1, inf),
    "Log1p": (-1, inf),
}
_MARGIN = 2**-7  # So far from an edge, none of these ops magnifies an error much more than a hundred times.
_INT8_ACCURACY = 4  # the `accuracy_level` at which MatMulNBits quantizes its input


def may_be_float(value: Value) -> bool:
    return value.fact.dtype in FLOATS or not value.fact.dtype


def sensitive_inputs(node: Node) -> list[tuple[Value, Sensitivity]]:
    """List the float inputs in which a rounding error could grow, each with the way in which it could."""
    if node.kind in _WITHOUT_EXCEPTIONS and node.operation.known:
        return []
    floats = [(position, value) for position, value in enumerate(node.inputs) if value and may_be_float(value)]
    return [(value, found) for position, value in floats if (found := _of_input(node, position, value))]


def _of_input(node: Node, position: int, value: Value) -> Sensitivity | None:
    kind, attributes = node.kind, node.operation.attributes
    if not node.operation.known:
        return Sensitivity.JUMPS
    match kind, position:
        case "Cast" | "CastLike", 0:
            return _of_cast(node)
        case ("Div", 1) | ("Reciprocal", 0):
            bounds = range_of(value)
            return None if bounds.low >= _MARGIN or bounds.high <= -_MARGIN else Sensitivity.ZERO
        case "Pow", 0:
            return None if _has_natural_exponent(node) else _near_edge(value, 0, inf)
        case "GridSample", 1:
            return Sensitivity.JUMPS if attributes.get("mode") == "nearest" else None
        case ("RoiAlign" | "MaxRoiPool", 1) | ("OneHot", 0 | 1):
            return Sensitivity.JUMPS
        case "Resize" | "Upsample", 1 | 2:
            return Sensitivity.THRESHOLD
        case "MaxPool", 0:
            return Sensitivity.THRESHOLD if any(node.outputs[1:]) else None  # it also says where each maximum lies
        case "com.microsoft::MatMulNBits", 0:
            return Sensitivity.JUMPS if attributes.get("accuracy_level") == _INT8_ACCURACY else None
    if kind in DOMAINS:
        return _near_edge(value, *DOMAINS[kind])
    if kind in COMPARISONS:
        return Sensitivity.TIES if _looks_for_ties(node) else Sensitivity.THRESHOLD
    if kind in _THRESHOLDS:
        return Sensitivity.THRESHOLD
    return None if kind in STABLE or node.operation.domain in OWN_DOMAINS else Sensitivity.JUMPS


_WITHOUT_EXCEPTIONS = STABLE - _kinds("""
    Cast CastLike Div Pow GridSample RoiAlign MaxRoiPool OneHot Resize Upsample MaxPool com.microsoft::MatMulNBits""")


def _of_cast(node: Node) -> Sensitivity | None:
    """Tell how a Cast reacts. A float of 8 bits or fewer has as few numbers as an integer type."""
    to = node.outputs[0].fact.dtype if node.outputs[0] else 0
    if to in FLOATS and NUMPY[to].itemsize > 1:
        return None
    return Sensitivity.THRESHOLD if to == BOOL else Sensitivity.JUMPS


def _near_edge(value: Value, lowest: float, highest: float) -> Sensitivity | None:
    bounds = range_of(value)
    if bounds.low >= lowest + _MARGIN and bounds.high <= highest - _MARGIN:
        return None
    return Sensitivity.ZERO if lowest == 0 else Sensitivity.EDGE


def _has_natural_exponent(power: Node) -> bool:
    exponent = range_of(power.inputs[1]).number if power.inputs[1] else None
    return exponent is not None and exponent >= 0 and float(exponent).is_integer()


def _looks_for_ties(comparison: Node) -> bool:
    """Tell whether a comparison is an Equal, or compares two computed values. No rounding reaches an infinity."""
    constants = [value for value in comparison.inputs if value and value.fact.constant]
    if comparison.kind == "Equal":
        return not any(range_of(value).number in (inf, -inf) for value in constants)
    return not constants
