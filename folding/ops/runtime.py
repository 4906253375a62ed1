"""The dtypes for which runtimes have a kernel, which are fewer than the schemas allow.

A rewrite that brings in an op asks here first. The table is what onnxruntime runs on the CPU, less what it gained
only lately.
"""

from onnx import TensorProto

from folding.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16, INT32, INT64, STRING

_SINGLE = frozenset({FLOAT, FLOAT16})  # float16 is widened where it has no kernel of its own
_FLOATS = _SINGLE | {DOUBLE}
_NUMBERS = _FLOATS | {INT32, INT64}
_BYTES = frozenset({TensorProto.INT8, TensorProto.UINT8})
_PLAIN = _NUMBERS | _BYTES | {TensorProto.INT16, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64, BOOL}
_ANY = _PLAIN | {TensorProto.BFLOAT16, STRING, 0}

# By op: the dtypes of its data, from which opset on. An op that is not listed takes float and float16.
_DTYPES: dict[str, dict[int, frozenset[int]]] = {
    op_type: dtypes
    for op_types, dtypes in (
        ("Identity Reshape Squeeze Unsqueeze Flatten Transpose Slice Split Concat Shape Size", {1: _ANY}),
        ("Gather", {1: _ANY - {STRING}}),  # onnxruntime copies only the first string of each block
        ("Cast ScatterElements ScatterND GatherElements GatherND", {1: _ANY}),
        ("Expand Tile", {1: _PLAIN | {STRING}}),
        ("Pad", {1: _FLOATS, 11: _NUMBERS | _BYTES, 13: _NUMBERS | _BYTES | {BOOL}}),
        ("Where", {1: _NUMBERS | {TensorProto.UINT8, STRING}}),
        ("Add Sub Mul Div Neg Abs MatMul ReduceSum Range ConstantOfShape", {1: _NUMBERS}),
        ("Min Max", {1: _SINGLE, 8: _FLOATS, 12: _NUMBERS}),
        ("Less Greater", {1: _FLOATS, 9: _NUMBERS}),
        ("Equal", {1: _NUMBERS | {BOOL}}),
        ("And Or Not Xor", {1: frozenset({BOOL})}),
        ("Gemm Sqrt Exp Log Tanh Softmax ReduceMean ReduceMax Relu", {1: _FLOATS}),
    )
    for op_type in op_types.split()
}


def runtime_takes(op_type: str, opset: int, dtype: int) -> bool:
    """For Where the dtype is that of the values, and for any other op that of its first input. 0 is an unknown one."""
    by_opset = _DTYPES.get(op_type, {1: _SINGLE})
    return dtype in by_opset[max((since for since in by_opset if since <= opset), default=1)]
