"""What each op is, in one table: the sets of ops that share a property, and a few figures for each op.

The sets are declared first, and each row of the table puts its ops into some of them. An op has one row at most. One
that has none is in no set, which is always safe: it is then taken to compute something unknown, in float or float16.
"""

from collections.abc import Container
from typing import NamedTuple

from onnx import TensorProto

from folding.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16, INT32, INT64, STRING

# Ops that move elements and compute nothing.
RESHAPES: set[str] = set()  # The elements keep their order, and get another shape.
COPIES: set[str] = set()  # The result is a copy of elements, of which no more are read than written.
FILLS: set[str] = set()  # The result repeats fewer elements than it has.
PICKING: set[str] = set()  # Each element of a result is one of the first input's.
GATHERS: set[str] = set()  # The second input has the positions that are read.
SCATTERS: set[str] = set()  # The result is the first input, with updates written into it.
INDEXED: set[str] = set()  # An address is worked out for each index.
FREE: set[str] = set()  # A runtime touches no element.

# Ops that compute.
UNARY: set[str] = set()  # Each element of the result is a function of the one input's.
BROADCASTING: set[str] = set()  # Each is a function of those of several inputs, which broadcast.
ELEMENTWISE: set[str] = set()  # Those two kinds, and ops that are elementwise in their first input.
STRETCHING: set[str] = set()  # An input axis of size 1 is stretched. Any other op needs the result's size there.
VARIADIC: set[str] = set()  # Any number of inputs broadcast, but only from opset 8.
COMPARISONS: set[str] = set()  # They give a bool for each pair of elements.
REDUCTIONS: set[str] = set()  # They have `axes` and `keepdims`.
ALONG_AXIS: set[str] = set()  # They work along the one axis that `axis` names, wherever that lies.
PRODUCTS: set[str] = set()  # They multiply matrices.
RECURRENT: set[str] = set()  # They carry a state along a sequence, and their first output may be left out.
WEIGHTED: set[str] = set()  # They sum their input times weights, which are one of the first two inputs.
QUANTIZATION: set[str] = set()  # Runtimes pick their integer kernels by these nodes.

# How ops round. `folding/analysis/sensitivity.py` says how they react to the rounding of their inputs.
SELECTING: set[str] = set()  # The result has only numbers that the inputs have, up to their sign.
ROUNDED_ONCE: set[str] = set()  # In float and double, every runtime gives the same bits.
ALGEBRAIC: set[str] = set()  # With small integers in and out, every runtime computes exactly.
TRUNCATING: set[str] = set()  # Integers are computed in floats, and then cut off.
SATURATING: set[str] = set()  # Whole ranges of inputs give one exact number.

# What ops accept.
TOTAL: set[str] = set()  # They run on any tensor of their types.
TOTAL_BY_RANK: set[str] = set()  # They do so once their axes are known to fit the rank.
TAKES_EMPTY: set[str] = set()  # onnxruntime runs them on an empty tensor.

# The dtypes for which onnxruntime has long had a kernel on the CPU, which are fewer than the schemas allow.
_SINGLE = frozenset({FLOAT, FLOAT16})  # float16 is widened where it has no kernel of its own
_FLOATS = _SINGLE | {DOUBLE}
_NUMBERS = _FLOATS | {INT32, INT64}
_BYTES = frozenset({TensorProto.INT8, TensorProto.UINT8})
_PLAIN = _NUMBERS | _BYTES | {TensorProto.INT16, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64, BOOL}
_ANY = _PLAIN | {TensorProto.BFLOAT16, STRING, 0}
_QUANTIZED = _BYTES | {INT32, TensorProto.INT16, TensorProto.UINT16, TensorProto.INT4, TensorProto.UINT4}
_PADDED = {1: _FLOATS, 11: _NUMBERS | _BYTES, 13: _NUMBERS | _BYTES | {BOOL}}
_COMPARED = {1: _FLOATS, 9: _NUMBERS}


class Figures(NamedTuple):
    """What a row says of its ops beside their sets."""

    dtypes: dict[int, frozenset[int]]  # of the data that runtimes take, from each opset on
    sizing: Container[int] = ()  # the inputs whose values, and not just their shapes, decide the result's shape
    lists_from: int = 0  # the opset from which its lists, such as `axes`, are inputs and no longer attributes
    weights: int = 0  # the input that holds the weights of a convolution


_FIGURES: dict[str, Figures] = {}
_NO_FIGURES = Figures({1: _SINGLE})


def _row(
    kinds: str,
    *traits: set[str],
    dtypes: frozenset[int] | dict[int, frozenset[int]] = _SINGLE,
    sizing: Container[int] = (),
    lists_from: int = 0,
    weights: int = 0,
) -> None:
    figures = Figures(dtypes if isinstance(dtypes, dict) else {1: dtypes}, sizing, lists_from, weights)
    for kind in kinds.split():
        assert kind not in _FIGURES
        _FIGURES[kind] = figures
        for trait in traits:
            trait.add(kind)


_RESHAPE = (RESHAPES, PICKING, FREE)
_EACH = (ELEMENTWISE, STRETCHING, TAKES_EMPTY)
_UNARY = (UNARY, TOTAL, *_EACH)
_BINARY = (BROADCASTING, *_EACH)

_row("Identity", PICKING, FREE, TOTAL, *_EACH, dtypes=_ANY)
_row("Reshape", *_RESHAPE, dtypes=_ANY, sizing=(1,))
_row("Squeeze", *_RESHAPE, dtypes=_ANY, sizing=(1,), lists_from=13)
_row("Unsqueeze", *_RESHAPE, TOTAL_BY_RANK, dtypes=_ANY, sizing=(1,), lists_from=13)
_row("Flatten", *_RESHAPE, TOTAL_BY_RANK, dtypes=_ANY)
_row("Transpose", COPIES, PICKING, TOTAL_BY_RANK, TAKES_EMPTY, dtypes=_ANY)
_row("Slice", COPIES, PICKING, dtypes=_ANY, sizing=range(1, 5), lists_from=10)
_row("Split", COPIES, PICKING, ALONG_AXIS, dtypes=_ANY, sizing=(1,), lists_from=13)
_row("Concat", COPIES, ALONG_AXIS, dtypes=_ANY)
_row("Pad", COPIES, dtypes=_PADDED, sizing=(1, 3), lists_from=11)
_row("DepthToSpace SpaceToDepth", COPIES)
_row("Expand Tile", FILLS, PICKING, dtypes=_PLAIN | {STRING}, sizing=(1,))
_row("ConstantOfShape", FILLS, dtypes=_NUMBERS, sizing=(0,))
# onnxruntime gathers only the first string of each block.
_row("Gather", GATHERS, COPIES, PICKING, ALONG_AXIS, dtypes=_ANY - {STRING})
_row("GatherElements GatherND", GATHERS, INDEXED, PICKING, dtypes=_ANY)
_row("ScatterElements ScatterND", SCATTERS, INDEXED, dtypes=_ANY)
_row("Scatter", SCATTERS, INDEXED)
_row("TensorScatter", SCATTERS)
_row("Shape Size", FREE, TOTAL, dtypes=_ANY)
_row("Dropout", FREE)
_row("SequenceInsert", FREE, sizing=(2,))
_row("SequenceErase", FREE, sizing=(1,))
_row("SplitToSequence SequenceAt Compress CenterCropPad AffineGrid", sizing=(1,))

_row("Acos Acosh Asin Asinh Atan Atanh BitwiseNot Celu Cos Cosh Elu Erf Expm1 Gelu HardSwish IsInf LeakyRelu", *_UNARY)
_row("Log1p Mish Reciprocal Selu Shrink Sigmoid Sin Sinh Softplus Softsign Swish Tan ThresholdedRelu", *_UNARY)
_row("Exp Log Tanh", *_UNARY, dtypes=_FLOATS)
_row("Floor Ceil Round", *_UNARY, SATURATING)
_row("Sign", *_UNARY, SATURATING)
_row("HardSigmoid", *_UNARY, SATURATING)
_row("Neg Abs", *_UNARY, SELECTING, ROUNDED_ONCE, dtypes=_NUMBERS)
_row("Relu", *_UNARY, SELECTING, dtypes=_FLOATS)
_row("Sqrt", *_UNARY, ROUNDED_ONCE, dtypes=_FLOATS)
_row("IsNaN", *_UNARY, ROUNDED_ONCE)
_row("Not", *_UNARY, dtypes=frozenset({BOOL}))
_row("Add Sub Mul Div", *_BINARY, ROUNDED_ONCE, ALGEBRAIC, dtypes=_NUMBERS)
_row("Sum Mean", *_BINARY, VARIADIC, ALGEBRAIC)
_row("Min Max", *_BINARY, VARIADIC, SELECTING, dtypes={1: _SINGLE, 8: _FLOATS, 12: _NUMBERS})
_row("Where", *_BINARY, SELECTING, dtypes=_NUMBERS | {TensorProto.UINT8, STRING})
_row("Pow", *_BINARY, ALGEBRAIC)
_row("Mod", *_BINARY, SATURATING, dtypes=_SINGLE | {INT32, INT64})
_row("Equal", *_BINARY, COMPARISONS, ROUNDED_ONCE, dtypes=_NUMBERS | {BOOL})
_row("Less Greater", *_BINARY, COMPARISONS, ROUNDED_ONCE, dtypes=_COMPARED)
_row("LessOrEqual GreaterOrEqual", *_BINARY, COMPARISONS)
_row("And Or Xor", *_BINARY, dtypes=frozenset({BOOL}))
_row("BitShift BitwiseAnd BitwiseOr BitwiseXor StringConcat", *_BINARY)
_row("Cast", *_EACH, ROUNDED_ONCE, dtypes=_ANY)
_row("Clip", *_EACH, SELECTING, SATURATING, dtypes={1: _SINGLE, 12: _FLOATS | {INT64}})
_row("PRelu", *_EACH)

_row("ReduceSum", REDUCTIONS, ALGEBRAIC, dtypes=_NUMBERS, sizing=(1,), lists_from=13)
_row("ReduceMean", REDUCTIONS, ALGEBRAIC, dtypes=_FLOATS, sizing=(1,), lists_from=18)
_row("ReduceProd ReduceL1 ReduceSumSquare", REDUCTIONS, ALGEBRAIC, sizing=(1,), lists_from=18)
_row("ReduceMax", REDUCTIONS, dtypes=_FLOATS, sizing=(1,), lists_from=18)
_row("ReduceMin", REDUCTIONS, sizing=(1,), lists_from=18)
_row("ReduceL2 ReduceLogSum ReduceLogSumExp", REDUCTIONS, TRUNCATING, sizing=(1,), lists_from=18)
_row("ArgMax ArgMin", ALONG_AXIS)
_row("Softmax", ALONG_AXIS, dtypes=_FLOATS)
_row("LogSoftmax", ALONG_AXIS)
_row("Hardmax", SATURATING)
_row("CumSum", ALGEBRAIC)
_row("LayerNormalization RMSNormalization", STRETCHING)

_row("MatMul", PRODUCTS, WEIGHTED, STRETCHING, ALGEBRAIC, dtypes=_NUMBERS)
_row("Gemm", PRODUCTS, WEIGHTED, STRETCHING, ALGEBRAIC, dtypes=_FLOATS)
_row("Einsum", WEIGHTED, STRETCHING, ALGEBRAIC)
_row("MatMulInteger QLinearMatMul", PRODUCTS, dtypes=_BYTES)
_row("com.microsoft::MatMulNBits", PRODUCTS)
_row("Conv ConvTranspose", WEIGHTED, ALGEBRAIC, weights=1)
_row("com.microsoft::FusedConv", WEIGHTED, weights=1)
_row("ConvInteger", weights=1)
_row("QLinearConv", dtypes=_BYTES, weights=3)
_row("MaxPool", dtypes={1: _SINGLE, 12: _SINGLE | _BYTES})
_row("LSTM GRU RNN", RECURRENT, WEIGHTED)
_row("Attention com.microsoft::Attention com.microsoft::FusedGemm com.microsoft::FusedMatMul", WEIGHTED)

_row("QuantizeLinear", QUANTIZATION, ALONG_AXIS, dtypes={1: _SINGLE, 28: frozenset()})
_row(
    "DequantizeLinear",
    QUANTIZATION,
    ALONG_AXIS,
    ROUNDED_ONCE,
    dtypes={1: _BYTES | {INT32}, 21: _QUANTIZED, 28: frozenset()},
)
_row("DynamicQuantizeLinear", QUANTIZATION)

_row("Resize", TRUNCATING, sizing=range(1, 5))
_row("Upsample", TRUNCATING, sizing=(1,))
_row("Range", ALGEBRAIC, dtypes=_NUMBERS, sizing=range(5))
_row("NonZero Unique", sizing=(0,))
_row("TopK OneHot", sizing=(1,))
_row("NonMaxSuppression", sizing=range(5))
_row("StringSplit StringNormalizer ImageDecoder BlackmanWindow HammingWindow HannWindow", sizing=(0,))
_row("MaxUnpool", sizing=(2,))
_row("STFT", sizing=(1, 3))
_row("DFT Col2Im", sizing=range(1, 5))
_row("MelWeightMatrix", sizing=range(5))

VIEWS = RESHAPES | {"Transpose"}  # The result is the input with other axes.
MOVING = RESHAPES | COPIES | {"Identity"}  # The result is made of elements of its inputs, or of a constant.


def figures_of(kind: str) -> Figures:
    return _FIGURES.get(kind, _NO_FIGURES)


def runtime_takes(op_type: str, opset: int, dtype: int) -> bool:
    """Tell whether runtimes have a kernel for data of this dtype, where 0 is an unknown one.

    A rewrite that brings in an op asks here first. The data is the first input, or the values of a Where.
    """
    by_opset = figures_of(op_type).dtypes
    return dtype in by_opset[max((since for since in by_opset if since <= opset), default=1)]
