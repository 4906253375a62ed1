"""Element types. Outside the kernels a dtype is its `TensorProto` number, and 0 means unknown."""

from collections.abc import Sequence
from math import prod
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

Array = NDArray[Any]
DType = np.dtype[Any]

BOOL: int = TensorProto.BOOL
INT32: int = TensorProto.INT32
INT64: int = TensorProto.INT64
FLOAT16: int = TensorProto.FLOAT16
FLOAT: int = TensorProto.FLOAT
DOUBLE: int = TensorProto.DOUBLE
STRING: int = TensorProto.STRING
FLOAT8E8M0 = 24

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1

# Spelled out, since the installed onnx may not know the newer ones: the name in ONNX, and the dtype.
_TYPES: dict[int, tuple[str, Any]] = {
    1: ("float", np.float32),
    2: ("uint8", np.uint8),
    3: ("int8", np.int8),
    4: ("uint16", np.uint16),
    5: ("int16", np.int16),
    6: ("int32", np.int32),
    7: ("int64", np.int64),
    8: ("string", object),
    9: ("bool", bool),
    10: ("float16", np.float16),
    11: ("double", np.float64),
    12: ("uint32", np.uint32),
    13: ("uint64", np.uint64),
    14: ("complex64", np.complex64),
    15: ("complex128", np.complex128),
    16: ("bfloat16", ml_dtypes.bfloat16),
    17: ("float8e4m3fn", ml_dtypes.float8_e4m3fn),
    18: ("float8e4m3fnuz", ml_dtypes.float8_e4m3fnuz),
    19: ("float8e5m2", ml_dtypes.float8_e5m2),
    20: ("float8e5m2fnuz", ml_dtypes.float8_e5m2fnuz),
    21: ("uint4", ml_dtypes.uint4),
    22: ("int4", ml_dtypes.int4),
    23: ("float4e2m1", ml_dtypes.float4_e2m1fn),
    24: ("float8e8m0", ml_dtypes.float8_e8m0fnu),
    25: ("uint2", ml_dtypes.uint2),
    26: ("int2", ml_dtypes.int2),
    27: ("float6e2m3", ml_dtypes.float6_e2m3fn),
    28: ("float6e3m2", ml_dtypes.float6_e3m2fn),
}

NUMPY: dict[int, DType] = {code: np.dtype(dtype) for code, (_, dtype) in _TYPES.items()}
CODES: dict[DType, int] = {dtype: code for code, dtype in NUMPY.items()}
NAMES: dict[int, str] = {0: "undefined"} | {code: name for code, (name, _) in _TYPES.items()}

FLOATS = frozenset(code for code, name in NAMES.items() if "float" in name or name == "double")
INTEGERS = frozenset(code for code, name in NAMES.items() if "int" in name)

# Types narrower than a byte: packed in a file, one to a byte in NumPy.
PACKED_BITS = {
    code: bits
    for code, name in NAMES.items()
    for bits in (2, 4, 6)
    if name.removeprefix("u") == f"int{bits}" or name.startswith(f"float{bits}e")
}


def is_float(dtype: DType) -> bool:
    return CODES.get(dtype) in FLOATS


def is_integer(dtype: DType) -> bool:
    return CODES.get(dtype) in INTEGERS


def integer_range(dtype: DType) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)


def stored_bytes(dtype: int, shape: Sequence[int]) -> int:
    """Give the length of `raw_data` for a numeric tensor."""
    return (prod(shape) * PACKED_BITS.get(dtype, 8 * NUMPY[dtype].itemsize) + 7) // 8


def is_lossless(source: int, target: int) -> bool:
    """Tell whether a Cast keeps every value of the source type. Only types that all runtimes cast alike count."""
    if source == target:
        return source != 0
    if not all(code in NUMPY and (NUMPY[code].kind in "biu" or code in _IEEE) for code in (source, target)):
        return False
    if source in FLOATS:
        return target in (FLOAT, DOUBLE) and NUMPY[target].itemsize > NUMPY[source].itemsize
    return holds_range(target, *integer_range(NUMPY[source]))


def holds_range(dtype: int, low: float, high: float) -> bool:
    """Tell whether a type has every integer between these bounds."""
    if dtype in FLOATS:
        return bool(max(-low, high) <= 2 ** (ml_dtypes.finfo(NUMPY[dtype]).nmant + 1))
    lowest, highest = integer_range(NUMPY[dtype])
    return lowest <= low and high <= highest


_IEEE = (FLOAT16, TensorProto.BFLOAT16, FLOAT, DOUBLE)
